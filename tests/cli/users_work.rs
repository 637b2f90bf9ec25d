//! What the user had not committed is neither committed nor lost.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use crate::world::*;

const LONG: &str = "1\n2\n3\n4\n5\n6\n7\n8\n9\n";

fn replace(from: &str, to: &str) -> String {
    format!(r#"sed 's/^{from}$/{to}/' long.txt > "$SIDE/edit"; cat "$SIDE/edit" > long.txt"#)
}

#[test]
fn only_the_storys_hunks_of_a_shared_file_are_committed() {
    for mode in MODES {
        let project = Project::new(&stories(1), &[("long.txt", LONG)]);
        project.sh(&format!("{}; git add long.txt; {}", replace("1", "staged"), replace("5", "unstaged")));
        project.run(mode, &format!("{HONEST}; {}", replace("9", "story"))).exits(0);
        let committed = LONG.replace('9', "story");
        assert_eq!(project.sh("git show HEAD:long.txt") + "\n", committed);
        assert_eq!(project.sh("git show :long.txt") + "\n", committed.replace('1', "staged"));
        assert_eq!(project.read("long.txt"), committed.replace('1', "staged").replace('5', "unstaged"));
    }
}

#[test]
fn an_overlap_ends_the_run_with_both_versions_safe() {
    for mode in [IN_COPY, IN_PLACE, &["--independent"]] {
        let project = Project::new(&stories(2), &[("long.txt", LONG)]);
        project.sh(&replace("5", "mine"));
        let run = project
            .run(mode, &format!("{HONEST}; {}; {}", replace("5", "story"), replace("mine", "story")))
            .exits(1);
        assert!(run.out.contains("long.txt") && project.subjects().is_empty(), "{mode:?}");
        assert_eq!(project.read("long.txt"), LONG.replace('5', "mine"));
        assert!(project.cli(&["shelf", "show", "US-001"]).out.contains("+story"));
    }
}

#[test]
fn work_that_the_agent_discards_is_put_back() {
    let (reset, remove) = ("git reset -q --hard; git clean -fdxq", "git checkout -q .; rm new.txt .env");
    for (mode, discard) in [
        (IN_COPY, "git stash -qu"),
        (IN_COPY, reset),
        (IN_COPY, remove),
        (IN_PLACE, reset),
        (IN_PLACE, remove),
    ] {
        let project = Project::new(&stories(1), &[("long.txt", LONG), (".gitignore", ".env\ndata/\n")]);
        project.sh(&format!(
            "{}; echo n > new.txt; echo s > staged.txt; git add staged.txt; rm app.txt",
            replace("1", "mine")
        ));
        project.sh("echo KEY=1 > .env; chmod 600 .env; mkdir data; echo d > data/x");
        let state = "git status --porcelain; cat new.txt staged.txt .env data/x; ls -l .env | cut -c-10";
        let before = project.sh(state);
        project.run(mode, &format!("{discard}; {HONEST}; {}", replace("9", "story"))).exits(0);
        assert_eq!(project.sh(state), before, "{discard}");
        assert_eq!(project.read("long.txt"), LONG.replace('1', "mine").replace('9', "story"), "{discard}");
    }
}

#[test]
fn edits_that_git_was_told_to_overlook_are_the_users() {
    for mode in MODES {
        let project = Project::new(&[story(1, json!({ "verify": ["false"] })), story(2, json!({}))], &[]);
        project.sh("git update-index --skip-worktree app.txt; echo local > app.txt");
        project
            .run(
                &[mode, &["--stall=1"]].concat(),
                &format!("[ $RALPH_STORY_ID = US-002 ] || echo x > app.txt; {HONEST}"),
            )
            .exits(1);
        assert_eq!(
            project.sh("cat app.txt; git ls-files -v app.txt; git show HEAD:app.txt"),
            "local\nS app.txt\none\ntwo\nthree"
        );
    }
}

#[test]
fn a_story_that_was_left_continues_past_what_the_user_did_meanwhile() {
    for mode in MODES {
        let project = Project::new(&stories(1), &[("long.txt", LONG)]);
        project.run(&[mode, &["--max-iterations=1"]].concat(), "echo half > half.txt").exits(1);
        project.sh(
            "echo fix >> app.txt; git commit -qm fix app.txt; echo mine >> long.txt; git gc -q --prune=now",
        );
        project.run(mode, HONEST).exits(0);
        assert_eq!(project.sh(FILES_OF_HEAD), "US-001.txt\nhalf.txt\nprd.json\nprogress.txt");
        assert_eq!(project.sh("git status --porcelain"), " M long.txt");
    }
}

#[test]
fn in_place_what_git_hides_behind_a_tracked_name_survives_a_rollback() {
    let cases = [
        ("rm app.txt; mkdir app.txt; echo mine > app.txt/in", "rm -r app.txt"),
        ("rm app.txt", "git checkout -q ."),
    ];
    for (users, agents) in cases {
        let project = Project::new(&[story(1, json!({ "verify": ["false"] }))], &[]);
        let before = project.sh(&format!("echo app.txt > .gitignore; {users}; {STATE}"));
        project.run(&["--stall=1", "--in-place"], agents).exits(1);
        assert_eq!(project.sh(STATE), before);
    }
}

#[test]
fn the_shelf_applies_wholly_or_not_at_all() {
    let project = Project::new(&[story(1, json!({ "verify": ["false"] }))], &[("long.txt", LONG)]);
    project.run(&["--stall=1"], &format!("touch draft; {}", replace("9", "story"))).exits(1);
    project.sh(&replace("9", "mine"));
    assert!(
        project.cli(&["shelf", "apply", "US-001"]).exits(2).err.contains("long.txt") && !project.has("draft")
    );
    project.sh(&format!("{}; {}", replace("mine", "9"), replace("1", "mine")));
    project.cli(&["shelf", "apply", "s1"]).exits(0);
    assert_eq!(project.read("long.txt"), LONG.replace('1', "mine").replace('9', "story"));
}

/// A shell command that changes the tree, and may fail. Few names are used, so that they collide.
fn edit() -> impl Strategy<Value = String> {
    let path = prop::sample::select(vec!["a", "d/a", "d", "'s p*ce'", "한글", "x.ign", "d/e/f", "./-n"]);
    let action = prop::sample::select(vec![
        "mkdir -p \"$(dirname P)\"; echo N > P",
        "echo N >> P",
        "printf 'N\\r\\n' > P",
        "printf '\\0N' > P",
        "rm -rf P",
        "rm -rf P; mkdir -p P; echo N > P/in",
        "chmod +x P",
        "rm -rf P; ln -s gone/N P",
        "mv P movedN",
        "git add P",
        "git rm -q --cached P",
        "git checkout -q .",
        "git clean -fdq -e 'p*'",
        "echo P >> .gitignore",
        ": > .gitignore",
    ]);
    (path, action, 0..99_u8).prop_map(|(path, action, number)| {
        format!("({}) 2>/dev/null; ", action.replace('P', path).replace('N', &number.to_string()))
    })
}

/// Every file with its kind, mode and content, and what is staged.
const STATE: &str = r#"find . \( -name .git -o -name .ralph -o -name progress.txt -o -name prd.json \) -prune -o ! -type d -print |
    sort | while IFS= read -r f; do echo "$f $(ls -ld "$f" | cut -c-10) $(readlink "$f" || cksum < "$f")"; done
    git ls-files -s; git rev-parse HEAD"#;

#[test]
fn the_closing_pass_spares_the_users_work_and_protected_files() {
    for mode in MODES {
        let project = Project::new(&stories(1), &[("spec/a.txt", "a\n")]);
        project.write("mine.txt", "mine\r\n");
        let check = "echo formatted >> mine.txt; echo ran > spec/log";
        project.run(&[mode, &["--check", check, "--protect=spec"]].concat(), HONEST).stops("complete", 1);
        assert_eq!(project.read("mine.txt"), "mine\r\n");
        assert!(!project.has("spec/log"));
    }
}

#[test]
fn what_checks_wrote_is_still_not_the_users_after_a_rollback() {
    let project = Project::new(&stories(3), &[]);
    let agent = format!("case $RALPH_STORY_ID in *2) exit 0;; *3) echo new > stamp;; esac; {HONEST}");
    project.run(&["--commit", "--check", "echo $$ > stamp"], &agent).exits(1);
    assert_eq!(project.passed(), ["US-001", "US-003"]);
}

#[test]
fn renaming_the_users_file_does_not_get_their_work_committed() {
    for mode in MODES {
        let project = Project::new(&stories(1), &[]);
        project.write("app.txt", "mine\ntwo\nthree\n");
        let run = project.run(mode, &format!("git mv app.txt new.txt; {HONEST}")).stops("blocked", 1);
        assert_has(&run.out, &["uncommitted work in app.txt"]);
        assert_eq!(
            project.sh("git status --porcelain | grep -v progress; head -1 app.txt"),
            " M app.txt\nmine"
        );
    }
}

#[test]
fn in_place_what_a_hook_writes_is_neither_the_users_nor_the_storys() {
    let project = Project::new(&stories(2), &[]);
    let hook = "echo $$ > hook-output; test -f tidy && echo formatted >> app.txt";
    project.hook("pre-commit", hook);
    let agent = format!("[ $RALPH_ATTEMPT = 2 ] && touch tidy; echo more >> app.txt; {HONEST}");
    project.run(IN_PLACE, &agent).stops("complete", 3);
    assert_lacks(&project.sh("git ls-files"), &["hook-output"]);
}

#[test]
fn in_place_an_ignored_file_that_changed_stays_so_and_its_earlier_version_is_stored() {
    let project = Project::new(&stories(1), &[(".gitignore", "*.env\n")]);
    project.sh("echo mine | tee a.env b.env");
    let review = format!("echo reviewer > a.env; {}", verdict(Some(true), "seen"));
    project.start_with(&["--in-place"], &format!("echo agent > b.env; {HONEST}"), &review).finish().exits(0);
    assert_eq!(project.sh("cat a.env b.env .git/ralph-flow/kept/*/*.env"), "reviewer\nagent\nmine\nmine");
}

#[test]
fn checks_between_stories_neither_commit_nor_clean_the_users_files() {
    for mode in MODES {
        let config = "[gates]\ntest = 'rm -f .env; git add -A; git commit -qm check; true'\n";
        let project = Project::new(&stories(1), &[("ralph-flow.toml", config), (".gitignore", ".env\n")]);
        project.sh("echo mine | tee .env mine.txt");
        project.run(mode, HONEST).stops("complete", 1);
        assert_eq!(project.subjects().len(), 1);
        assert_eq!(project.sh("git status --porcelain; cat .env"), "?? mine.txt\nmine");
    }
}

#[test]
fn a_commit_made_while_the_gates_are_first_tried_is_left_alone() {
    let project =
        Project::new(&stories(1), &[("ralph-flow.toml", &format!("[gates]\ntest = '{WAIT_FOR_GO}'\n"))]);
    let run = project.start(&["--commit"], HONEST);
    project.wait_for_trace("waiting");
    project.sh("echo four >> app.txt; git commit -qam mine");
    project.go();
    run.finish().exits(0);
    assert_eq!(project.sh("git status --porcelain; tail -1 app.txt"), "four");
}

proptest! {
    #![proptest_config(Config { cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 200, ..Config::default() })]

    #[test]
    fn parking_in_place_restores_any_tree_after_any_edits(
        committed in prop::collection::vec(edit(), 0..8),
        users in prop::collection::vec(edit(), 0..6),
        agents in prop::collection::vec(edit(), 1..8),
    ) {
        let files = [(".gitignore", "*.ign\n"), (".gitattributes", "a text=auto\n"), ("a", "a\n"), ("d/a", "d\n")];
        let project = Project::new(&[story(1, json!({ "verify": ["false"] }))], &files);
        project.sh(&format!("{} git add -A; git commit -qm more --allow-empty; {} :", committed.concat(), users.concat()));
        let before = project.sh(STATE);
        project.run(&["--stall=1", "--commit", "--in-place"], &format!("{} :", agents.concat())).exits(1);
        // Ignored files that the agent made are in no snapshot, so they stay.
        let is_new_and_ignored = |line: &&str| {
            let path = line.split(" -r").next().unwrap().split(" l").next().unwrap();
            let ignored = || project.command("git").args(["check-ignore", "-q", path]).status().unwrap().success();
            path.starts_with("./") && !before.contains(&format!("{path} ")) && ignored()
        };
        // An ignored file that changed is never rewound, but the user can do that from the stored version.
        project.sh(r#"for kept in .git/ralph-flow/kept/*-ignored; do [ ! -d "$kept" ] ||
            (cd "$kept"; find . ! -type d) | while IFS= read -r f; do rm -rf "$f"; cp -pP "$kept/$f" "$f"; done; done"#);
        let after = project.sh(STATE);
        prop_assert_eq!(after.lines().filter(|line| !is_new_and_ignored(line)).collect::<Vec<_>>().join("\n"), before.clone());
    }
}
