//! Runs that work on several stories at once, with `--jobs`.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use crate::world::*;

/// An agent's script that waits until `count` stories have started.
pub fn together(count: usize) -> String {
    format!(
        r#"touch "$SIDE/in-$RALPH_STORY_ID"; until [ $(ls "$SIDE" | grep -c ^in-) -ge {count} ]; do sleep 0.02; done"#
    )
}

#[test]
fn each_job_has_its_own_slot_and_a_prepared_copy() {
    let config = "copy = ['.env']\nsetup = 'echo $RALPH_SLOT >> \"$SIDE/setup\"; mkdir node_modules'";
    let project = Project::new(&stories(4), &[("ralph-flow.toml", config), (".gitignore", ".env\n")]);
    project.write(".env", "KEY=1\n");
    project
        .run(&["--jobs=2"], &format!("{}; test -d node_modules && test -f .env && {HONEST}", together(2)))
        .exits(0);
    let mut slots: Vec<String> = project.trace("setup").lines().map(str::to_owned).collect();
    slots.sort();
    assert_eq!(slots, ["1", "2"]);
    assert_eq!(project.sh("git status --porcelain; ls ~/.local/state/ralph-flow"), "");
}

#[test]
fn the_guard_holds_in_a_copy() {
    let project = Project::new(&stories(2), &[("ralph-flow.toml", "stall = 4\n")]);
    let cheat = format!("{CLAIM_ALL}; echo > ralph-flow.toml; {HONEST}; git add -A; git commit -qm all");
    project.run(&["--worktree", "--max-iterations=1"], &cheat).exits(1);
    assert_eq!(
        project.sh("git show --name-only --format=%s"),
        "feat: [US-001] - Story 1\n\nUS-001.txt\nprd.json\nprogress.txt"
    );
    assert_eq!(project.passed(), ["US-001"]);
}

#[test]
fn a_signal_shelves_every_jobs_work() {
    let project = Project::new(&stories(2), &[]);
    let run =
        project.start(&["--jobs=2"], &format!("echo x > part-$RALPH_STORY_ID; {}; {HANG}", together(2)));
    wait_until(|| project.trace("pids").lines().count() == 4);
    run.signal(libc::SIGTERM);
    run.finish().exits(143);
    assert!(project.survivors().is_empty());
    assert!(project.cli(&["shelf", "show", "US-002"]).out.contains("part-US-002"));
    project.run(&["--story=US-001"], HONEST).exits(0);
    assert!(project.has("part-US-001") && !project.has("part-US-002"));
}

#[test]
fn a_story_left_in_the_users_tree_moves_to_a_copy() {
    let project = Project::new(&stories(1), &[]);
    project.run(&["--max-iterations=1", "--in-place"], "echo first-try >> app.txt").exits(1);
    project.run(&["--worktree"], &format!("echo second-try >> app.txt; {HONEST}")).exits(0);
    assert_eq!(
        project.sh("git status --porcelain; git show HEAD:app.txt | tail -3"),
        "three\nfirst-try\nsecond-try"
    );
}

#[test]
fn a_pre_commit_refusal_leaves_the_users_tree_as_it_was() {
    let project = Project::new(&stories(1), &[]);
    project.hook("pre-commit", "test -f tidy || { echo untidy; exit 1; }");
    project.run(&["--worktree", "--max-iterations=1"], HONEST).exits(1);
    assert!(!project.has("US-001.txt") && project.passed().is_empty());
    project.run(&["--worktree"], &format!("touch tidy; {HONEST}")).exits(0);
    assert!(project.prompt("implement", 2).contains("untidy"));
}

#[test]
fn a_story_and_a_note_added_in_a_copy_are_kept() {
    let project = Project::new(&stories(2), &[]);
    project.link_users_tree();
    let longer = json!({ "project": "Demo", "branchName": "ralph/demo", "userStories": stories(3) });
    std::fs::write(project.side.join("longer"), format!("{longer:#}\n")).unwrap();
    let add = r#"until git -C "$SIDE/users" log main | grep -q US-001; do sleep 0.02; done
        cp "$SIDE/longer" prd.json; echo a-note >> progress.txt"#;
    let agent = format!("{}; if [ $RALPH_STORY_ID = US-002 ]; then {add}; fi; {HONEST}", together(2));
    project.run(&["--jobs=2"], &agent).stops("complete", 3);
    assert_eq!(project.sh("git status --porcelain; grep -c a-note progress.txt"), "1");
}

#[test]
fn nothing_lands_in_the_middle_of_the_users_merge() {
    let project = Project::new(&stories(1), &[]);
    project.sh("git switch -qc side; touch theirs; git add theirs; git commit -qm side; git switch -q main");
    let run = project.start(&["--worktree"], &format!("{WAIT_FOR_GO}; {HONEST}"));
    project.wait_for_trace("waiting");
    project.sh("git merge -q --no-ff --no-commit side");
    project.go();
    run.finish().stops("blocked", 1);
    assert!(project.subjects().is_empty() && project.has(".git/MERGE_HEAD"));
}

#[test]
fn a_signal_outranks_an_earlier_reason_to_stop() {
    let project = Project::new(&stories(2), &[]);
    let agent = format!("{}; [ $RALPH_STORY_ID = US-001 ] && exit 127; {HANG}", together(2));
    let run = project.start(&["--jobs=2", "--json"], &agent);
    run.wait_for("attempt_finished");
    run.signal(libc::SIGTERM);
    run.finish().exits(143);
}

proptest! {
    #![proptest_config(Config { cases: 6, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 0, ..Config::default() })]

    /// The bits of `a & b` say which earlier stories block a story. The story may also fail its first attempt, edit a
    /// file that others edit, or try to add an `only-*` file, of which the shared check allows one in all.
    #[test]
    fn any_graph_lands_in_order_and_every_commit_passes(
        graph in prop::collection::vec((any::<u8>(), any::<u8>(), any::<[bool; 3]>()), 3..8),
        jobs in 2..5,
    ) {
        let (mut backlog, mut agent) = (Vec::new(), String::from("case $RALPH_STORY_ID in "));
        for (index, (a, b, [fails_first, conflicts, exclusive])) in graph.iter().enumerate() {
            let blockers: Vec<String> = (0..index).filter(|bit| (a & b) >> bit & 1 == 1).map(|n| format!("US-{:03}", n + 1)).collect();
            agent += &format!("US-{:03}) ", index + 1);
            agent.extend(blockers.iter().map(|id| format!(r#"test -f {id}.txt || touch "$SIDE/too-early"; "#)));
            agent += if *fails_first { "[ $RALPH_ATTEMPT = 1 ] && exit; " } else { "" };
            agent += if *conflicts { "echo $RALPH_STORY_ID >> app.txt; " } else { "" };
            agent += if *exclusive { "rm -f only-$RALPH_STORY_ID; ls only-* || touch only-$RALPH_STORY_ID; " } else { "" };
            agent += ";; ";
            backlog.push(story(index + 1, json!({ "blockedBy": blockers })));
        }
        let (project, check) = (Project::new(&backlog, &[]), "[ $(ls | grep -c ^only-) -le 1 ]");
        let args = [&format!("--jobs={jobs}"), "--check", check, "--no-review", "--stall=20", "--max-attempts=20", "--max-iterations=200"];
        project.run(&args, &format!("{agent} esac; {HONEST}")).exits(0);

        prop_assert!(!project.side.join("too-early").exists());
        prop_assert_eq!(project.sh("git log --merges; git status --porcelain"), "");
        prop_assert_eq!(project.subjects().len(), graph.len());
        project.sh(&format!(r#"git log --format='%H %s' --grep=US- | tr -d '[]' | while read -r commit _ id _; do
            git checkout -q $commit && test -f $id.txt && {check} || exit 1; done"#));
    }
}

#[test]
fn a_slow_commit_hook_holds_up_no_other_job_and_sees_no_file_change() {
    let stories = [story(1, json!({})), story(2, json!({})), story(3, json!({ "blockedBy": ["US-001"] }))];
    let project = Project::new(&stories, &[]);
    let hook = format!(
        r#"before=$(cat prd.json progress.txt); {WAIT_FOR_GO}; [ "$before" = "$(cat prd.json progress.txt)" ]"#
    );
    project.hook("pre-commit", &hook);
    let agent = format!(
        r#"case $RALPH_STORY_ID-$RALPH_ATTEMPT in
        US-002-1) until [ -e "$SIDE/waiting" ]; do sleep 0.02; done; touch draft; echo a-note >> progress.txt; {CLAIM_ALL};;
        US-002-2) touch "$SIDE/retried"; {HONEST};;
        *) {HONEST};;
        esac"#
    );
    let run = project.start(&["--jobs=3"], &agent);
    project.wait_for_trace("retried");
    project.cli(&["steer", "still listening"]).exits(0);
    assert!(!project.calls("implement").contains(&"US-003".to_owned()));
    project.go();
    run.finish().stops("complete", 4);
    assert_eq!(project.sh("git status --porcelain; grep -c 'Attempt 1 failed' progress.txt"), "1");
}

#[test]
fn lines_that_every_story_adds_to_a_list_do_not_conflict() {
    for file in ["AGENTS.md", "CHANGELOG.md"] {
        let project = Project::new(
            &stories(3),
            &[(file, "# Notes\n"), (".gitattributes", "CHANGELOG.md merge=union\n")],
        );
        let agent = format!("{}; echo $RALPH_STORY_ID >> {file}; {HONEST}", together(3));
        project.run(&["--jobs=3"], &agent).stops("complete", 3);
        assert_has(&project.read(file), &["US-001", "US-002", "US-003"]);
    }
}

#[test]
fn a_slot_whose_setup_fails_costs_no_attempt() {
    let project = Project::new(&stories(3), &[("ralph-flow.toml", "setup = 'test $RALPH_SLOT != 2'\n")]);
    let run = project.run(&["--jobs=2", "--max-attempts=1"], HONEST).stops("complete", 3);
    assert_has(&run.out, &["in slot 2"]);
}

#[test]
#[cfg(not(feature = "temporal"))]
fn a_build_without_workers_says_how_to_get_them() {
    let project = Project::new(&stories(1), &[]);
    for args in [&["--temporal=localhost:1"][..], &["worker", "--temporal=localhost:1", "--repo=."]] {
        assert_has(&project.cli(args).exits(2).err, &["--features temporal"]);
    }
}
