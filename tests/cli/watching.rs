//! Leaving a run and coming back: `--wait`, `--detach` and `watch`.

use serde_json::json;

use crate::pty::Terminal;
use crate::world::*;

/// An agent's script that asks a question until a prompt has brought the answer, and then does the work.
fn asking() -> String {
    format!(r#"if grep -qs euros "$SIDE"/prompt-implement-*; then {HONEST}; else {ASK}; fi"#)
}

fn question_then_person() -> Project {
    Project::new(&[story(1, json!({})), story(2, json!({ "type": "HITL", "blockedBy": ["US-001"] }))], &[])
}

#[test]
fn a_waiting_run_notifies_and_goes_on_when_it_is_answered() {
    let p = question_then_person();
    let run = p.start(&["--wait", "--commit", "--notify", r#"cat >> "$SIDE/notified""#], &asking());
    let waits = || p.trace("notified").matches("waiting_for_person").count();
    wait_until(|| waits() == 1);
    assert_has(&p.cli(&["status"]).out, &["A run is waiting for you."]);
    p.cli(&["answer", "US-001", "euros"]).exits(0);
    wait_until(|| waits() == 2);
    p.cli(&["approve", "US-002"]).exits(0);
    run.finish().stops("complete", 2);
}

#[test]
fn the_wait_ends_at_the_timeout() {
    let p = Project::new(&[story(1, json!({ "type": "HITL" }))], &[]);
    assert_has(&p.run(&["--wait", "--timeout=1"], HONEST).exits(1).out, &["US-001"]);
}

/// Cancels a detached run, so that a failing test leaves no process behind.
struct Detached<'a>(&'a Project);

impl Drop for Detached<'_> {
    fn drop(&mut self) {
        self.0.cli(&["cancel"]);
    }
}

#[test]
fn a_detached_run_is_followed_from_its_start_to_its_exit_code() {
    let p = Project::new(&stories(2), &[]);
    assert_has(&p.cli(&["watch"]).exits(2).err, &["no run is live"]);
    assert_has(&p.run(&["--detach", "--story=US-009"], HONEST).exits(2).err, &["there is no story US-009"]);

    let _detached = Detached(&p);
    let agent = format!("{HONEST}; {WAIT_FOR_GO}");
    assert_has(&p.run(&["--detach", "--max-iterations=1"], &agent).exits(0).err, &["in the background"]);
    let watch = p.spawn(&["watch", "--json"], "");
    watch.wait_for("attempt_started");
    p.go();
    let seen = watch.finish().stops("max_iterations", 1);
    assert_eq!(["run_started", "story_passed"].map(|kind| seen.events(kind).len()), [1, 1]);
    wait_until(|| p.status()["running"] == false);
    assert_has(&p.read(".git/ralph-flow/runs/detached.log"), &["Stopped: max iterations."]);
    p.cli(&["watch"]).stops("max_iterations", 1);
}

#[test]
fn a_watcher_learns_that_the_run_was_killed() {
    let p = Project::new(&stories(1), &[]);
    let run = p.start(&[], WAIT_FOR_GO);
    p.wait_for_trace("waiting");
    let watch = p.spawn(&["watch"], "");
    watch.wait_for("US-001");
    p.end(run, libc::SIGKILL);
    assert_has(&watch.finish().exits(1).err, &["ended with no report"]);
}

#[test]
fn the_screen_takes_an_answer_a_pause_and_an_approval() {
    let p = question_then_person();
    let run = p.start(&["--wait"], &asking());
    wait_until(|| p.cli(&["status"]).out.contains("waiting for you"));

    let mut left = Terminal::open(p.command(BINARY).arg("watch"), libc::SIG_DFL);
    left.wait_for_screen(&["waiting for you", "parked   US-001", "Which currency?"]);
    left.press("q");
    assert_eq!(left.exit_code(), Some(0));
    assert!(left.is_restored());

    let mut screen = Terminal::open(p.command(BINARY).arg("watch"), libc::SIG_DFL);
    screen.wait_for_screen(&["Press a to answer."]);
    // A pasted line break must not send the answer, nor its `q` leave.
    screen.press("a\x1b[200~In euros,\rquite so\x1b[201~\r");
    screen.wait_for_screen(&["passed   US-001", "This story is for a person.", "waiting for you"]);
    assert_has(&p.prompt("implement", 2), &["In euros,\nquite so"]);
    screen.press("p");
    screen.wait_for_screen(&["paused", "p resume"]);
    screen.press("p");
    screen.wait_for_screen(&["waiting for you"]);
    screen.press("o\r");
    assert_eq!(screen.exit_code(), Some(0));
    assert!(screen.is_restored());
    screen.wait_for_screen(&["approved by a person: US-002", COMPLETE]);
    run.finish().exits(0);
}

#[test]
fn a_late_watcher_sees_what_is_running_and_ends_with_its_terminal() {
    let p = Project::new(&[story(1, json!({ "verify": format!("true; {WAIT_FOR_GO}") }))], &[]);
    let run = p.start(&[], HONEST);
    p.wait_for_trace("waiting");
    let mut screen = Terminal::open(p.command(BINARY).arg("watch"), libc::SIG_IGN);
    screen.wait_for_screen(&["attempt 1", "check: true"]);
    screen.close();
    assert_eq!(screen.exit_code(), Some(0));
    p.go();
    run.finish().exits(0);
}
