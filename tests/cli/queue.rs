//! The queue in which passed stories are checked on top of each other.

use crate::world::*;

/// A project of four stories, in which nothing can be committed until `count` checks have begun on top of another
/// story. Each check adds the stories' files that it saw to the trace `checked`.
fn project(count: usize) -> Project {
    let p = Project::new(&stories(4), &[]);
    let check = r#"ls US-*.txt | xargs >> "$SIDE/checked"; test ! -f US-001.txt -o ! -f enemy"#;
    p.program(&p.bin.join("suite"), check);
    let wait = format!(r#"until [ $(grep -c ' ' "$SIDE/checked") -ge {count} ]; do sleep 0.02; done"#);
    p.hook("pre-commit", &format!(r#"touch "$SIDE/committing"; {wait}; sh "$SIDE/hook""#));
    p.sh(r#"touch "$SIDE/hook""#);
    p
}

/// Runs the four stories at once, and makes them pass in the order of their numbers. Each attempt also runs `work`.
fn run(p: &Project, work: &str) -> Finished {
    let agent = format!(
        r#"case $RALPH_STORY_ID$RALPH_ATTEMPT in
            US-0021) until [ -e "$SIDE/committing" ]; do sleep 0.02; done;;
            US-0031) until grep -q '1.txt US-002' "$SIDE/checked"; do sleep 0.02; done;;
            US-0041) until grep -q ' US-003' "$SIDE/checked"; do sleep 0.02; done;;
        esac; {HONEST}; {work}"#
    );
    p.run(&["--jobs=4", "--no-review", "--check", "suite", "--json"], &agent).exits(0)
}

fn assert_each_commit_was_checked(p: &Project) {
    let checked = p.trace("checked");
    for commit in p.sh("git rev-list -4 HEAD").lines() {
        let files = p.sh(&format!("git ls-tree --name-only {commit} | grep ^US- | xargs"));
        assert!(checked.lines().any(|line| line == files.trim()), "{files} is not in\n{checked}");
    }
}

#[test]
fn stories_are_checked_while_those_ahead_have_yet_to_land_and_not_again() {
    let p = project(3);
    let run = run(&p, "true");
    let landing = run
        .events("check_finished")
        .into_iter()
        .filter(|it| it["stage"] == "landing" && it["command"] == "suite");
    assert_eq!((landing.count(), p.calls("implement").len()), (3, 4));
    assert_each_commit_was_checked(&p);
    let closing = run.events("check_finished").into_iter().filter(|it| it["stage"] == "closing");
    let closing: Vec<_> = closing.map(|it| it["command"].clone()).collect();
    assert_eq!(closing, ["test -f US-001.txt", "test -f US-002.txt", "test -f US-003.txt"]);
    assert_eq!(p.sh("git status --porcelain; git log --merges"), "");
}

#[test]
fn a_story_that_fails_in_the_queue_costs_the_others_no_attempt() {
    let p = project(3);
    run(&p, "rm -f enemy; [ $RALPH_STORY_ID$RALPH_ATTEMPT != US-0021 ] || touch enemy");
    let mut calls = p.calls("implement");
    calls.sort();
    assert_eq!(calls, ["US-001", "US-002", "US-002", "US-003", "US-004"]);
    assert_has(&p.prompt("implement", 5), &["It passed alone, but not on top of"]);
    assert_each_commit_was_checked(&p);
}

#[test]
fn when_the_first_story_is_refused_the_rest_keep_only_their_own_changes() {
    let p = project(3);
    p.sh(r#"echo '! test -f refused' > "$SIDE/hook""#);
    // The second story makes one of the same files as the first.
    run(
        &p,
        "case $RALPH_STORY_ID$RALPH_ATTEMPT in US-0011) touch refused same;; US-0012) rm refused same;; US-0021) touch same;; esac",
    );
    assert_eq!(p.calls("implement").len(), 5);
    assert_eq!(p.sh("git log --format=%s -- same refused").trim(), "feat: [US-002] - Story 2");
    assert_each_commit_was_checked(&p);
}

#[test]
fn a_story_that_is_shelved_from_the_queue_keeps_what_another_did_too() {
    let p = Project::new(&stories(2), &[]);
    p.hook("pre-commit", WAIT_FOR_GO);
    let agent = format!(
        r#"[ $RALPH_STORY_ID = US-001 ] || until [ -e "$SIDE/waiting" ]; do sleep 0.02; done; echo help > helper; {HONEST}"#
    );
    let check = format!("[ ! -f US-001.txt -o ! -f US-002.txt ] || {{ {HANG}; }}");
    let run = p.start(&["--jobs=2", "--no-review", "--check", &check], &agent);
    p.wait_for_trace("hanging");
    run.signal(libc::SIGINT);
    run.wait_for("US-002: its unfinished work is on the shelf as s1");
    p.go();
    run.finish();
    assert_has(&p.cli(&["shelf", "show", "s1"]).out, &["+help", "US-002.txt"]);
}

#[test]
fn an_ignored_file_of_a_story_ahead_reaches_neither_later_checks_nor_the_user() {
    let p = Project::new(&stories(3), &[(".gitignore", "*.env\n")]);
    p.hook("pre-commit", r#"touch "$SIDE/committing"; until [ -e "$SIDE/all" ]; do sleep 0.02; done"#);
    let agent = format!(
        r#"case $RALPH_STORY_ID in
            US-002) until [ -e "$SIDE/committing" ]; do sleep 0.02; done; touch test.env;;
            US-003) until [ -e "$SIDE/two" ]; do sleep 0.02; done;;
        esac; {HONEST}"#
    );
    let check = r#"case $(ls US-* | wc -l) in *2) touch "$SIDE/two";; *3) touch "$SIDE/all"; test ! -f test.env;; esac"#;
    p.run(&["--jobs=3", "--no-review", "--max-attempts=1", "--check", check], &agent).stops("complete", 3);
    assert!(!p.has("test.env"));
}
