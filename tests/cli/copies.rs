//! A story works in a private copy, whose checks test that copy and nothing else.

use serde_json::json;

use crate::world::*;

const ONLY_THE_STORY: &str = "US-001.txt\nprd.json\nprogress.txt";
/// An agent's script that adds its working folder to the trace `where`.
const NOTE_FOLDER: &str = r#"pwd -P >> "$SIDE/where""#;

#[test]
fn what_the_user_does_during_a_run_stays_put_and_out_of_the_commit() {
    let p = Project::new(&stories(1), &[(".gitignore", "*.db\n"), ("notes.md", "old\n")]);
    p.write("dev.db", "1 row\n");
    let agent = format!("echo migrated > dev.db; {HONEST}; {WAIT_FOR_GO}");
    let run = p.start(&["--commit", "--check", "echo emptied > dev.db"], &agent);
    p.wait_for_trace("waiting");
    assert_eq!(p.sh("git status --porcelain; cat dev.db"), "1 row");
    p.sh("echo stashed > notes.md; git stash -q; echo edited >> app.txt; echo '2 rows' > dev.db
        echo staged > new.txt; git add new.txt; echo later >> new.txt; echo loose > loose.txt");
    let state =
        "git status --porcelain; git diff --cached; git stash list -p; cat app.txt new.txt loose.txt dev.db";
    let before = p.sh(state);
    p.go();
    run.finish().stops("complete", 1);
    assert_eq!(p.sh(state), before);
    assert_eq!(p.sh(FILES_OF_HEAD), ONLY_THE_STORY);
}

#[test]
fn a_copy_has_the_users_work_and_only_they_can_enter_it() {
    let mut p = Project::new(&stories(1), &[(".gitignore", ".env\n")]);
    let state = p.home.join("state");
    p.env.insert("XDG_STATE_HOME".into(), state.display().to_string());
    p.sh("echo mine > app.txt; echo new > new.txt; echo KEY=1 > .env");
    let look = r#"(git checkout -q .; cat app.txt new.txt .env; git status --porcelain
        ls -ld "$XDG_STATE_HOME"/ralph-flow/* | cut -c-10) > "$SIDE/seen""#;
    p.run(IN_COPY, &format!("{NOTE_FOLDER}; {look}; {HONEST}")).stops("complete", 1);
    assert_eq!(p.trace("seen"), "mine\nnew\nKEY=1\ndrwx------\n");
    assert!(p.trace("where").starts_with(state.join("ralph-flow").to_str().unwrap()));
    assert_eq!(p.sh("ls ~/state/ralph-flow"), "", "a complete PRD leaves no copy");
}

#[test]
fn an_agents_git_commands_do_not_reach_the_users_repository() {
    let p = Project::new(&stories(1), &[]);
    p.sh("git branch keep; git tag v1; git commit -q --allow-empty -m second
        echo stashed > app.txt; git stash -q; echo staged > new.txt; git add new.txt");
    let state = "git for-each-ref refs/heads/keep refs/heads/other refs/tags; git stash list -p; git config --local -l
        git status --porcelain; cat new.txt";
    let before = p.sh(state);
    let agent = format!(
        "git stash clear; git branch -D keep; git tag -d v1; git branch other; git config user.name Agent
        echo x > app.txt; git stash; git reset --hard HEAD~; git clean -fdx; git gc -q --prune=now; {HONEST}"
    );
    p.run(IN_COPY, &agent).stops("complete", 1);
    assert_eq!(p.sh(state), before);
    assert_eq!(p.subjects(), ["second", "feat: [US-001] - Story 1"]);
    assert_eq!(p.sh(FILES_OF_HEAD), ONLY_THE_STORY);
}

#[test]
fn the_projects_own_path_in_a_check_or_an_ignored_link_means_the_copy() {
    for is_linked in [false, true] {
        let p = Project::new(&stories(1), &[(".gitignore", "link\n")]);
        p.sh(r#"ln -s "$PWD" link"#);
        let folder = if is_linked { "link".to_owned() } else { p.dir.display().to_string() };
        let check = format!("grep -q three '{folder}/app.txt'");
        let args = ["--worktree", "--max-attempts=1", "--check", &check];
        p.run(&args, &format!("echo broken > app.txt; {HONEST}")).stops("blocked", 1);
        p.run(&args, HONEST).stops("complete", 1);
    }
}

/// These tests run only on Linux, because only Landlock can stop a check from reading the user's tree.
#[cfg(target_os = "linux")]
mod a_check_that_reads_the_users_tree {
    use super::*;

    /// Two projects whose test gate reads the user's `app.txt`, by a path that is not rewritten to the copy's.
    fn projects() -> [Project; 2] {
        [false, true].map(|is_linked| {
            let p = Project::new(&stories(1), &[("ralph-flow.toml", "[gates]\ntest = 'suite'\n")]);
            p.link_users_tree();
            let folder = if is_linked { p.side.join("users") } else { p.dir.clone() };
            p.program(&p.bin.join("suite"), &format!("grep -q three '{}/app.txt'", folder.display()));
            p
        })
    }

    #[test]
    fn moves_the_run_in_place_where_it_fails_broken_work() {
        for p in projects() {
            let run = p.run(&["--commit", "--max-attempts=1"], &format!("echo broken > app.txt; {HONEST}"));
            assert_has(&run.stops("blocked", 1).out, &["`suite` reads the project's own folder", "in place"]);
            assert!(p.subjects().is_empty() && p.read("app.txt").ends_with("three\n"));
            p.run(IN_COPY, HONEST).stops("complete", 1);
        }
    }

    #[test]
    fn is_refused_where_copies_were_asked_for() {
        for p in projects() {
            assert_has(&p.run(&["--jobs=2"], HONEST).exits(2).err, &["reads the project's own folder"]);
            assert_eq!(p.trace("calls"), "");
        }
    }

    #[test]
    fn has_the_work_judged_in_place_if_it_is_found_in_mid_story() {
        for (edit, passed) in [("echo broken > app.txt", 0), ("echo four >> app.txt", 1)] {
            let check = r#"test -f US-001.txt && grep -q three "$SIDE/users/app.txt""#;
            let p = Project::new(&[story(1, json!({ "verify": [check] }))], &[]);
            p.link_users_tree();
            let run = p.run(&["--commit", "--max-attempts=1"], &format!("{edit}; {HONEST}"));
            assert_has(&run.out, &["in place"]);
            assert_eq!((p.passed().len(), p.subjects().len()), (passed, passed), "{edit}");
            assert_eq!(p.calls("implement").len(), 1);
        }
    }
}

#[test]
fn tests_that_pass_on_garbled_code_are_not_believed_in_a_copy() {
    let files = [
        ("shop.py", "x = 1\n"),
        ("test_shop.py", "pass\n"),
        ("ralph-flow.toml", "[gates]\ntest = 'suite'\n"),
    ];
    // The suite that only runs `true` stands for a daemon that tests another tree, and never sees the copy's code.
    for (reads, code) in [("grep -q 'x = 1' shop.py", 0), ("true", 2)] {
        let p = Project::new(&stories(1), &files);
        p.program(&p.bin.join("suite"), &format!("{reads} && echo '===== 3 passed in 0.01s ====='"));
        let run = p.run(&["--worktree"], HONEST).exits(code);
        assert_eq!(run.err.contains("even when the copy's code is garbled"), code == 2);
        assert_eq!(p.read("shop.py"), "x = 1\n");
    }
}

#[test]
fn git_gc_in_the_users_repository_ends_no_run() {
    let gc = "git reflog expire --expire=now --all; git gc -q --prune=now";
    for waiter in ["agent", "check", "hook"] {
        let wait = |who| if who == waiter { WAIT_FOR_GO } else { "true" };
        let p = Project::new(&stories(2), &[]);
        p.sh("echo mine >> app.txt; echo new > new.txt");
        p.hook("pre-commit", wait("hook"));
        let run = p.start(&["--commit", "--check", wait("check")], &format!("{HONEST}; {}", wait("agent")));
        p.wait_for_trace("waiting");
        // After the amend, the commit that the copy started from is on no branch, so git may prune it.
        p.sh(&format!("git commit -qn --amend --only -m reworded; {gc}"));
        p.go();
        run.finish().stops("complete", 2);
        assert_eq!(
            p.sh("git fsck --no-dangling; git status --porcelain"),
            " M app.txt\n?? new.txt",
            "{waiter}"
        );
        assert_eq!(p.sh("git show HEAD:US-001.txt"), "work on US-001");
    }
}

#[test]
fn unfinished_work_waits_on_the_shelf_for_the_next_run() {
    let p = Project::new(&stories(1), &[]);
    p.run(&["--commit", "--max-iterations=1"], "echo half > half.txt").stops("max_iterations", 1);
    assert!(!p.has("half.txt"));
    p.run(IN_COPY, &format!("test -f half.txt && {HONEST}")).stops("complete", 1);
    assert_eq!(p.sh("git show HEAD:half.txt"), "half");
}

#[test]
fn unfinished_work_reaches_no_other_story_of_the_same_id() {
    let other = story(1, json!({ "title": "Another feature", "acceptanceCriteria": ["It is new"] }));
    for elsewhere in ["replaced", "file", "worktree"] {
        let p = Project::new(&stories(1), &[]);
        p.run(&["--max-iterations=1"], "echo half-done > half.txt").stops("max_iterations", 1);
        let linked = p.side.join("linked");
        let args = match elsewhere {
            "replaced" => {
                p.write_prd(std::slice::from_ref(&other));
                vec![]
            }
            "file" => {
                p.sh("git show HEAD:prd.json > other.json");
                vec!["--prd=other.json"]
            }
            _ => {
                p.sh(r#"git worktree add -q "$SIDE/linked""#);
                vec!["--project", linked.to_str().unwrap()]
            }
        };
        p.cli(&[&["shelf", "show", "US-001"], &args[..]].concat()).exits(2);
        p.run(&args, &format!("test ! -e half.txt && {HONEST}")).stops("complete", 1);
        assert_lacks(&p.prompt("implement", 2), &["half-done"]);
        assert_has(&p.cli(&["shelf", "show", "s1"]).out, &["+half-done"]);
    }
}

#[test]
fn a_later_run_keeps_the_copys_build_and_sees_the_users_changes() {
    let p = Project::new(&stories(2), &[(".gitignore", "*.env\ntarget/\n")]);
    p.sh("echo old | tee changed.env > removed.env");
    let build = "mkdir -p target; touch target/CACHEDIR.TAG; echo warm > target/built";
    p.run(&["--commit", "--story=US-001", "--check", build], &format!("{NOTE_FOLDER}; {HONEST}")).exits(0);
    p.sh("echo new > changed.env; rm removed.env; echo added > added.env; echo mine > app.txt");
    let look = r#"cat *.env app.txt target/built > "$SIDE/seen""#;
    p.run(IN_COPY, &format!("{NOTE_FOLDER}; {look}; {HONEST}")).stops("complete", 1);
    assert_eq!(p.trace("seen"), "added\nnew\nmine\nwarm\n");
    assert_eq!(p.sh(r#"uniq "$SIDE/where""#).lines().count(), 1);
    assert!(!p.has("target"));
}
