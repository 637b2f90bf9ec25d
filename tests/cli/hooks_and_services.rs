//! What writes in a tree besides the agent: commit hooks, `setup`, services, and a log of ralph-flow's own output.

use serde_json::json;

use crate::world::*;

const MINE: &str = "one\ntwo\nthree\nprecious\n";

#[test]
fn work_that_a_hook_had_stashed_when_it_was_ended_comes_back() {
    let hook = format!(
        r#"git diff > "$SIDE/patch"; git checkout -q -- .; [ -e "$SIDE/go" ] || {{ {WAIT_FOR_GO}; }}
        [ ! -s "$SIDE/patch" ] || git apply "$SIDE/patch""#
    );
    for (mode, signal) in [(IN_PLACE, libc::SIGKILL), (IN_COPY, libc::SIGKILL), (IN_COPY, libc::SIGINT)] {
        let project = Project::new(&stories(1), &[]);
        project.hook("pre-commit", &hook);
        project.write("app.txt", MINE);
        let run = project.start(mode, HONEST);
        project.wait_for_trace("waiting");
        project.end(run, signal);
        project.run(mode, HONEST).exits(0);
        assert_eq!(project.read("app.txt"), MINE);
        assert_eq!(project.sh("git status --porcelain"), " M app.txt");
    }
}

#[test]
fn an_edit_that_is_saved_while_a_hook_refuses_is_kept() {
    for edit in
        [r#"text=$(cat app.txt); printf 'precious\n%s\n' "$text" > app.txt"#, "echo precious >> app.txt"]
    {
        let project = Project::new(&stories(1), &[]);
        project.hook("pre-commit", &format!("{WAIT_FOR_GO}; exit 1"));
        let run =
            project.start(&["--worktree", "--max-attempts=1"], &format!("echo four >> app.txt; {HONEST}"));
        project.wait_for_trace("waiting");
        project.sh(edit);
        project.go();
        run.finish().exits(1);
        assert_has(&project.read("app.txt"), &["precious"]);
        assert_lacks(&project.read("app.txt"), &["four"]);
    }
}

#[test]
fn what_a_hook_fixes_before_it_refuses_is_checked_and_committed() {
    for mode in MODES {
        for (check, passed) in [("test -f US-001.txt", 1), ("grep untidy US-001.txt", 0)] {
            let project = Project::new(&[story(1, json!({ "verify": [check] }))], &[]);
            project.hook("pre-commit", "grep -q untidy US-001.txt || exit 0; echo tidy > US-001.txt; exit 1");
            project.run(&[mode, &["--max-attempts=1"]].concat(), "echo untidy > US-001.txt");
            assert_eq!(project.passed().len(), passed, "{mode:?} {check}");
            assert_eq!(project.sh("git show HEAD:US-001.txt 2>&- | grep -c ^tidy || :"), passed.to_string());
        }
    }
}

#[test]
fn in_place_a_hook_cannot_change_the_config_for_later_stories() {
    let project = Project::new(&stories(1), &[("ralph-flow.toml", "stall = 2\n")]);
    project.hook("post-commit", "echo 'stall = 9' > ralph-flow.toml");
    project.run(IN_PLACE, HONEST).exits(0);
    assert_eq!(project.read("ralph-flow.toml"), "stall = 2\n");
}

#[test]
fn setup_does_not_destroy_the_users_work() {
    for mode in MODES {
        let project =
            Project::new(&stories(1), &[("ralph-flow.toml", "setup = 'echo generated > app.txt'\n")]);
        project.write("app.txt", MINE);
        project.run(mode, HONEST).exits(0);
        assert_eq!(project.read("app.txt"), MINE);
    }
}

#[test]
fn a_live_database_is_neither_rewound_nor_given_back_a_file_that_it_removed() {
    for mode in MODES {
        let project = Project::new(&[story(1, json!({ "verify": ["false"] }))], &[(".gitignore", "data/\n")]);
        project.sh("mkdir data; echo 1 > data/rows; echo 1 > data/segment");
        let run = project.start(&[mode, &["--stall=1"]].concat(), &format!("{WAIT_FOR_GO}; {HONEST}"));
        project.wait_for_trace("waiting");
        project.sh("echo 100 > data/rows; rm data/segment");
        project.go();
        run.finish().exits(1);
        assert_eq!(project.sh("cat data/*"), "100");
    }
}

#[test]
fn in_place_an_earlier_storys_ignored_file_survives_the_next_agents_clean() {
    // If the file's folder is still there, a service may have removed the file, so it is stored and not put back.
    for (then, place) in [("true", "."), ("mkdir lib", ".git/ralph-flow/kept/*")] {
        let project = Project::new(&stories(2), &[(".gitignore", "lib/\n")]);
        let agent = format!(
            "case $RALPH_STORY_ID in *1) mkdir lib; echo precious > lib/code;; *) git clean -fdxq; {then};; esac"
        );
        project.run(IN_PLACE, &format!("{agent}; {HONEST}")).stops("complete", 2);
        assert_eq!(project.sh(&format!("cat {place}/lib/code")), "precious");
    }
}

#[test]
fn a_log_of_our_own_output_belongs_to_no_story() {
    let mut commands = vec![r#""$0" "$@" >> night.out 2>&1"#];
    commands.extend(cfg!(target_os = "linux").then_some(r#""$0" "$@" 2>&1 | tee night.out"#));
    for (mode, command) in MODES.into_iter().flat_map(|mode| commands.iter().map(move |it| (mode, *it))) {
        let project = Project::new(&stories(2), &[]);
        let review = verdict(Some(true), "seen");
        let agent = format!("if [ $RALPH_ROLE = review ]; then {review}; else git clean -fdq; {HONEST}; fi");
        project
            .command("/bin/sh")
            .args(["-c", command, BINARY, "--agent-cmd", &agent])
            .args(mode)
            .output()
            .unwrap();
        assert_has(&project.read("night.out"), &["US-001", COMPLETE]);
        assert_eq!(project.sh("git status --porcelain; git for-each-ref refs/ralph-flow"), "?? night.out");
    }
}

#[test]
fn a_huge_file_and_a_file_managers_litter_are_not_committed() {
    for mode in MODES {
        let project = Project::new(&stories(1), &[]);
        let agent = format!("dd if=/dev/null of=core.dump bs=1048576 seek=65; touch .DS_Store; {HONEST}");
        assert_has(&project.run(mode, &agent).exits(0).out, &["64 MiB", "core.dump"]);
        assert_lacks(&project.sh("git ls-files"), &[".DS_Store", "core.dump"]);
        let place = if mode == IN_PLACE { "." } else { ".git/ralph-flow/kept/*" };
        assert_has(&project.sh(&format!("ls -A {place}")), &[".DS_Store", "core.dump"]);
    }
}

#[test]
fn outside_git_setup_overwrites_a_file_only_in_place_and_it_is_stored() {
    let project = Project::empty();
    project.write_prd(&stories(1));
    project.write("app.txt", MINE);
    project.write("ralph-flow.toml", "setup = 'echo generated > app.txt'\n");
    project.run(&["--max-attempts=1"], "true").exits(1);
    assert_eq!(project.read("app.txt"), MINE);
    assert_has(&project.run(&["--in-place"], HONEST).exits(0).out, &["overwritten app.txt"]);
    assert_has(&project.sh("find .. -path '*kept*' -name app.txt -exec cat {} +"), &["precious"]);
}

#[test]
fn a_rollback_reaches_into_a_read_only_folder() {
    for mode in MODES {
        let project = Project::new(&[story(1, json!({ "verify": ["false"] }))], &[("locked/old", "old\n")]);
        project
            .run(&[mode, &["--stall=1"]].concat(), "echo new > locked/new; rm locked/old; chmod a-w locked")
            .exits(1);
        assert_eq!(project.sh("chmod u+w locked; git status --porcelain locked"), "");
    }
}
