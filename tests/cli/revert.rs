//! `reopen --revert`, which takes a story's commits back.

use serde_json::json;

use crate::world::*;

#[test]
fn every_commit_of_one_story_goes_and_the_rest_stays() {
    let p = Project::new(&stories(2), &[]);
    p.run(&["--commit"], HONEST).exits(0);
    p.cli(&["reopen", "US-001", "More"]).exits(0);
    p.run(&["--commit"], "echo more > more.txt").exits(0);
    p.sh("echo staged > mine.txt && git add mine.txt && echo four >> app.txt");

    p.cli(&["reopen", "--revert", "US-001", "Start again"]).exits(0);
    assert_eq!(p.subjects().last().unwrap(), "revert: [US-001] - Story 1");
    assert_eq!(p.sh("git ls-tree --name-only HEAD"), "US-002.txt\napp.txt\nprd.json\nprogress.txt");
    assert_eq!(p.sh("git status --porcelain"), " M app.txt\nA  mine.txt");
    assert_eq!(p.passed(), ["US-002"]);
    assert_has(&p.cli(&["reopen", "--revert", "US-001"]).exits(2).err, &["no work to take out"]);

    p.run(&["--commit"], HONEST).stops("complete", 1);
    assert_has(&p.prompt("implement", 4), &["Start again"]);
}

#[test]
fn a_refusal_names_its_cause_and_changes_nothing() {
    let edit = format!("{HONEST}; echo $RALPH_STORY_ID > app.txt");
    let cases = [
        (json!({ "blockedBy": ["US-001"] }), HONEST, "true", "US-002"),
        (json!({}), &*edit, "true", "later work overlaps it in app.txt"),
        (json!({}), HONEST, "echo mine >> US-001.txt", "uncommitted work overlaps it in US-001.txt"),
        (
            json!({}),
            HONEST,
            "printf '#!/bin/sh\necho not today; false' > .git/hooks/pre-commit; chmod +x .git/hooks/*",
            "not today",
        ),
    ];
    for (second, agent, then, complaint) in cases {
        let p = Project::new(&[story(1, json!({})), story(2, second)], &[]);
        p.run(&["--commit"], agent).exits(0);
        p.sh(then);
        let state = || p.sh("git rev-parse HEAD; git status --porcelain; cat *.txt prd.json");
        let before = state();
        assert_has(&p.cli(&["reopen", "--revert", "US-001", "why"]).exits(2).err, &[complaint]);
        assert_eq!(state(), before);
    }
}

#[test]
fn work_that_was_never_committed_is_not_reverted() {
    let p = Project::new(&stories(1), &[]);
    p.run(&[], HONEST).exits(0);
    assert_has(&p.cli(&["reopen", "--revert", "US-001"]).exits(2).err, &["no commit to revert"]);
    assert!(p.has("US-001.txt") && p.passed() == ["US-001"]);
}

fn held_in_second_story(p: &Project, mode: &[&str]) -> Running {
    let run = p.start(mode, &format!("{HONEST}; if [ $RALPH_STORY_ID = US-002 ]; then {WAIT_FOR_GO}; fi"));
    p.wait_for_trace("waiting");
    wait_until(|| p.status()["stories"][0]["state"] == "passed");
    run
}

#[test]
fn a_live_run_goes_on_from_the_revert_and_does_the_story_again() {
    let p = Project::new(&stories(2), &[]);
    let run = held_in_second_story(&p, IN_COPY);
    p.cli(&["reopen", "--revert", "US-001"]).exits(0);
    assert!(!p.has("US-001.txt"));
    p.go();
    run.finish().stops("complete", 3);
    assert_eq!(p.calls("implement"), ["US-001", "US-002", "US-001"]);
    assert_lacks(&p.sh("git show --name-only --format= @~"), &["US-001.txt"]);
    assert_eq!(p.sh("git status --porcelain"), "");
}

#[test]
fn in_place_a_revert_is_refused_during_an_attempt() {
    let p = Project::new(&stories(2), &[]);
    let run = held_in_second_story(&p, IN_PLACE);
    assert_has(&p.cli(&["reopen", "--revert", "US-001"]).exits(2).err, &["working in your tree"]);
    p.go();
    run.finish().stops("complete", 2);
    assert!(p.has("US-001.txt"));
}

#[test]
fn work_on_another_branch_is_not_reverted() {
    let p = Project::new(&stories(1), &[]);
    p.run(&["--commit", "--checkout-branch"], HONEST).exits(0);
    p.sh("git switch -q main && git checkout ralph/demo -- prd.json && git commit -qm marks");
    assert_has(&p.cli(&["reopen", "--revert", "US-001"]).exits(2).err, &["no work on this branch"]);
    assert_eq!(p.subjects(), ["marks"]);
}
