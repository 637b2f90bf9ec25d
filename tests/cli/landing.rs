//! Finished work reaches the user's tree and branch, and costs them nothing of their own.

use serde_json::json;

use crate::world::*;

const STORY: &str = "feat: [US-001] - Story 1";

#[test]
fn a_commit_of_the_users_during_any_slow_hook_is_not_undone() {
    for hook in ["pre-commit", "commit-msg", "post-commit"] {
        let p = Project::new(&stories(1), &[]);
        p.hook(hook, WAIT_FOR_GO);
        let run = p.start(IN_COPY, HONEST);
        p.wait_for_trace("waiting");
        p.sh("echo mine >> app.txt; git add app.txt; git -c core.hooksPath=/dev/null commit -qm mine");
        p.go();
        run.finish().stops("complete", 1);
        assert_eq!(p.subjects(), if hook == "post-commit" { [STORY, "mine"] } else { ["mine", STORY] });
        assert_eq!(p.sh("git show --name-only --format= ':/^mine'"), "app.txt", "{hook}");
        assert_eq!(p.sh("git status --porcelain; git show HEAD:app.txt | tail -1"), "mine", "{hook}");
    }
}

#[test]
fn a_kill_during_a_hook_leaves_only_the_users_work_staged() {
    for (mode, hook) in MODES.into_iter().flat_map(|mode| ["pre-commit", "post-commit"].map(|it| (mode, it)))
    {
        let p = Project::new(&stories(1), &[]);
        p.hook(hook, WAIT_FOR_GO);
        p.sh("echo staged > new.txt; git add new.txt");
        p.kill_at("waiting", mode, &format!("echo four >> app.txt; {HONEST}"));
        assert_eq!(p.sh("git diff --cached --name-status"), "A\tnew.txt", "{hook}");
        assert!(!p.has(".git/index.lock"));
        p.run(mode, "false").exits(0);
        assert_eq!(p.sh("git status --porcelain"), "A  new.txt", "{hook}");
        assert_eq!(p.subjects(), [STORY]);
    }
}

#[test]
fn the_users_ignored_folder_is_not_replaced_by_a_link_or_a_file() {
    for swap in [r#"ln -s "$SIDE/users/data" data"#, "echo file > data"] {
        let p = Project::new(&stories(1), &[(".gitignore", "data/\n")]);
        p.link_users_tree();
        p.write("data/rows", "precious\n");
        p.run(&["--commit", "--max-attempts=1"], &format!("rm -r data; {swap}; {HONEST}"))
            .stops("complete", 1);
        assert!(!p.dir.join("data").is_symlink(), "{swap}");
        assert_eq!(p.read("data/rows"), "precious\n", "{swap}");
        assert_eq!(p.sh("git ls-files data"), "", "{swap}");
    }
}

#[test]
fn an_ignored_file_or_folder_that_the_user_makes_meanwhile_is_not_replaced() {
    for theirs in ["local", "local/rows"] {
        let p = Project::new(&stories(1), &[]);
        let agent = format!("echo story > local; {HONEST}; {WAIT_FOR_GO}");
        let run = p.start(&["--commit", "--max-iterations=1"], &agent);
        p.wait_for_trace("waiting");
        p.write(".gitignore", "local\n");
        p.write(theirs, "precious\n");
        p.go();
        assert_has(&run.finish().stops("max_iterations", 1).out, &["conflicts"]);
        assert_eq!(p.read(theirs), "precious\n");
        assert!(p.subjects().is_empty() && !p.has("US-001.txt"));
    }
}

#[test]
fn a_file_with_uncommitted_work_is_stored_before_it_is_merged() {
    let p = Project::new(&stories(1), &[]);
    p.write("app.txt", "mine\ntwo\nthree\n");
    p.run(IN_COPY, &format!("echo four >> app.txt; {HONEST}")).stops("complete", 1);
    assert_eq!(p.read("app.txt"), "mine\ntwo\nthree\nfour\n");
    assert_eq!(p.sh("cat .git/ralph-flow/kept/*/app.txt"), "mine\ntwo\nthree");
}

#[test]
fn an_edit_of_the_same_lines_stays_and_the_next_attempt_is_shown_it() {
    let p = Project::new(&stories(1), &[]);
    let agent = format!(
        "if [ $RALPH_ATTEMPT = 2 ]; then git checkout app.txt; else echo story > app.txt; fi; {HONEST}; {WAIT_FOR_GO}"
    );
    let run = p.start(IN_COPY, &agent);
    p.wait_for_trace("waiting");
    p.write("app.txt", "precious\n");
    p.go();
    run.finish().stops("complete", 2);
    assert_has(&p.prompt("implement", 2), &["+precious"]);
    assert_eq!(p.sh("git status --porcelain; cat app.txt"), " M app.txt\nprecious");
}

#[test]
fn source_in_a_folder_named_build_or_dist_is_committed() {
    for mode in MODES {
        let p = Project::new(&[story(1, json!({ "verify": ["test -f build/webpack.config.js"] }))], &[]);
        let agent =
            "mkdir build dist node_modules; touch build/webpack.config.js dist/index.js node_modules/a.js";
        p.run(mode, agent).stops("complete", 1);
        assert_eq!(p.sh("git ls-files '*.js'"), "build/webpack.config.js\ndist/index.js");
    }
}

#[test]
fn work_lands_in_a_read_only_folder_and_leaves_a_private_file_private() {
    let p = Project::new(&stories(1), &[("locked/old", "old\n"), ("locked/private", "1\n")]);
    p.sh("chmod 600 locked/private; chmod 555 locked");
    let agent = format!("chmod u+w locked; mv locked/old locked/new; echo 2 > locked/private; {HONEST}");
    p.run(IN_COPY, &agent).stops("complete", 1);
    let modes = p.sh("ls -ld locked locked/private | cut -c-10; chmod u+w locked");
    assert_eq!(modes, "dr-xr-xr-x\n-rw-------");
    assert_eq!(p.sh("git status --porcelain; ls locked; cat locked/private"), "new\nprivate\n2");
}

#[test]
fn a_hook_can_read_what_is_staged() {
    for mode in MODES {
        let p = Project::new(&stories(1), &[]);
        p.hook("pre-commit", r#"git show :new.txt > "$SIDE/staged""#);
        p.run(mode, &format!("{HONEST}; echo never stored before > new.txt")).stops("complete", 1);
        assert_eq!(p.trace("staged"), "never stored before\n");
    }
}

#[test]
fn what_a_hook_writes_beside_the_story_is_in_no_commit() {
    let p = Project::new(&stories(2), &[]);
    p.hook("pre-commit", "echo $$ > hook-output");
    p.run(IN_COPY, HONEST).stops("complete", 2);
    assert_eq!(p.sh("git status --porcelain"), "?? hook-output");
}

#[test]
fn the_users_work_comes_back_from_a_hook_that_stashed_it_and_was_killed() {
    let p = Project::new(&stories(1), &[]);
    p.write("app.txt", "mine\ntwo\nthree\n");
    p.hook("pre-commit", "git checkout -q -- app.txt; echo four >> app.txt; kill -9 $$");
    assert_has(&p.run(IN_COPY, HONEST).stops("blocked", 1).out, &["a hook was killed"]);
    assert_eq!(p.read("app.txt"), "mine\ntwo\nthree\nfour\n");
}

#[test]
fn a_file_that_a_hook_had_fixed_when_the_run_was_ended_is_still_the_storys() {
    for signal in [libc::SIGKILL, libc::SIGTERM] {
        let p = Project::new(&stories(1), &[]);
        p.hook("pre-commit", &format!(r#"[ -e "$SIDE/go" ] || echo fixed > US-001.txt; {WAIT_FOR_GO}"#));
        let run = p.start(IN_COPY, HONEST);
        p.wait_for_trace("waiting");
        p.end(run, signal);
        p.run(IN_COPY, "false").exits(0);
        assert_eq!(p.sh("git show HEAD:US-001.txt; git status --porcelain"), "work on US-001", "{signal}");
    }
}

#[test]
fn a_fault_between_the_marker_and_the_commit_leaves_the_story_open() {
    let p = Project::new(&stories(1), &[]);
    p.hook("pre-commit", "true");
    p.run(IN_COPY, &format!("{HONEST}; mkdir '{}/.git/ralph-flow/last-commit.json'", p.dir.display()))
        .exits(1);
    assert!(p.passed().is_empty() && p.subjects().is_empty());
}

#[test]
fn objects_that_a_prune_has_taken_from_under_a_new_commit_are_given_back() {
    let p = Project::new(&stories(1), &[]);
    p.hook("post-commit", "rm -f .git/objects/$(git rev-parse HEAD:US-001.txt | sed 's|..|&/|')");
    p.run(IN_COPY, HONEST).stops("complete", 1);
    assert_eq!(p.sh("git fsck --no-dangling; git show HEAD:US-001.txt"), "work on US-001");
}

#[test]
fn every_commit_of_a_run_has_the_author_and_the_time_that_git_would_give_it() {
    for date in [None, Some("2001-02-03T04:05:06+07:00")] {
        let mut p = Project::new(&stories(2), &[]);
        p.sh("git config author.name Zoë");
        p.env.extend([
            ("TZ".into(), "EAST-3".into()),
            ("GIT_COMMITTER_EMAIL".into(), "bot@example.com".into()),
        ]);
        p.env.extend(date.map(|date| ("GIT_AUTHOR_DATE".into(), date.into())));
        p.run(IN_COPY, HONEST).stops("complete", 2);
        let who =
            p.sh("git fsck --no-dangling; git log -2 --date=format:%z --format='%an %ae %ad %cn %ce %cd'");
        let zone = if date.is_some() { "+0700" } else { "+0300" };
        assert_eq!(
            who,
            [(); 2].map(|()| format!("Zoë test@example.com {zone} Test bot@example.com +0300")).join("\n")
        );
    }
}
