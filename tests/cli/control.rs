//! A live run, seen and steered from another terminal.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};

use crate::world::*;

/// Starts a run, and holds it in its first attempt until [`Project::go`] is called.
fn start_and_hold(p: &Project, args: &[&str]) -> Running {
    let run = p.start(args, &format!("{HONEST}; {WAIT_FOR_GO}"));
    p.wait_for_trace("waiting");
    run
}

/// Checks that work which has not passed is in the user's tree after a run in place, and else on the shelf.
#[track_caller]
fn assert_work_is_kept(p: &Project, mode: &[&str]) {
    assert_eq!(p.has("US-001.txt"), mode == IN_PLACE);
    if mode == IN_COPY {
        assert_has(&p.cli(&["shelf", "show", "US-001"]).out, &["+work on US-001"]);
    }
}

#[test]
fn status_shows_the_run_and_a_second_run_names_it() {
    let p = Project::new(&stories(2), &[]);
    let run = start_and_hold(&p, &[]);
    assert_eq!(
        (&p.status()["running"], &p.status()["stories"][0]["state"]),
        (&json!(true), &json!("running"))
    );
    assert_has(&p.run(&[], HONEST).exits(2).err, &[&run.pid().to_string()]);
    p.cli(&["--dry-run"]).exits(0);
    run.signal(libc::SIGKILL);
    run.finish();
    wait_until(|| p.status()["running"] == false);
    assert_eq!(p.status()["stories"][0]["state"], "ready");
}

#[test]
fn pause_lets_the_attempt_finish_and_notes_reach_every_later_prompt() {
    let p = Project::new(&stories(3), &[]);
    let run = start_and_hold(&p, &["--commit"]);
    p.cli(&["pause"]).exits(0);
    p.cli(&["steer", "Use \"$HOME\" and {{ tabs }}"]).exits(0);
    p.go();
    run.wait_for("Paused.");
    assert_eq!((p.passed().len(), p.calls("implement").len()), (1, 1));
    p.write("mine.txt", "written during the pause");
    p.cli(&["resume"]).exits(0);
    run.finish().stops("complete", 3);
    for number in [2, 3] {
        assert_has(&p.prompt("implement", number), &["Use \"$HOME\" and {{ tabs }}"]);
    }
    assert_eq!(p.sh("git status --porcelain"), "?? mine.txt");
}

#[test]
fn a_cancelled_run_shelves_its_work_and_leaves_no_request_behind() {
    let p = Project::new(&stories(2), &[]);
    let run = start_and_hold(&p, &["--json"]);
    for request in [&["steer", "stale note"][..], &["pause"], &["cancel"]] {
        p.cli(request).exits(0);
    }
    run.finish().stops("cancelled", 1);
    assert!(!p.has("US-001.txt") && p.passed().is_empty());
    assert_has(&p.cli(&["shelf", "show", "US-001"]).out, &["+work on US-001"]);
    assert_has(&p.run(&[], HONEST).stops("complete", 2).err, &["was cancelled: stale note"]);
    assert_lacks(&p.prompt("implement", 2), &["stale note"]);
}

#[test]
fn a_paused_run_can_be_cancelled() {
    let p = Project::new(&stories(2), &[]);
    let run = start_and_hold(&p, &[]);
    p.cli(&["pause"]).exits(0);
    p.go();
    run.wait_for("Paused.");
    p.cli(&["cancel"]).exits(0);
    run.finish().stops("cancelled", 1);
}

#[test]
fn a_prd_that_was_broken_during_a_pause_ends_the_run_and_is_not_put_back() {
    let p = Project::new(&stories(2), &[]);
    let run = start_and_hold(&p, &[]);
    p.cli(&["pause"]).exits(0);
    p.go();
    run.wait_for("Paused.");
    p.write("prd.json", "{ half edited");
    p.cli(&["resume"]).exits(0);
    run.finish().stops("blocked", 1);
    assert_eq!(p.read("prd.json"), "{ half edited");
}

#[test]
fn requests_without_a_run_do_not_touch_the_next() {
    let p = Project::new(&stories(1), &[]);
    p.cli(&["pause"]).exits(2);
    p.cli(&["cancel"]).exits(0);
    p.run(&[], HONEST).stops("complete", 1);
}

#[test]
fn approve_and_reopen_take_effect_in_a_live_run() {
    let fields =
        [json!({}), json!({ "type": "HITL" }), json!({ "blockedBy": ["US-002"] }), json!({ "passes": true })];
    let p = Project::new(&(1..).zip(fields).map(|(n, fields)| story(n, fields)).collect::<Vec<_>>(), &[]);
    let run = start_and_hold(&p, &["--commit"]);
    p.cli(&["approve", "US-002"]).exits(0);
    p.cli(&["reopen", "US-004"]).exits(0);
    p.cli(&["approve", "US-404"]).exits(2);
    p.go();
    run.finish().stops("complete", 3);
    assert_eq!(p.calls("implement"), ["US-001", "US-003", "US-004"]);
    assert_has(&p.read("progress.txt"), &["- US-002\n"]);
}

#[test]
fn notify_hears_of_a_parked_story_and_of_the_end() {
    let p = Project::new(&stories(2), &[]);
    p.run(&["--stall", "1", "--notify", r#"cat >> "$SIDE/told"; exit 9"#], "touch US-002.txt")
        .stops("convergence", 2);
    let mut told: Vec<Value> =
        p.trace("told").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    told.sort_by_key(|event| event["event"] == "run_finished");
    assert_eq!(
        (told.len(), &told[0]["story"], &told[1]["reason"]),
        (2, &json!("US-001"), &json!("convergence"))
    );
}

#[test]
fn a_notify_command_that_hangs_is_ended() {
    let p = Project::new(&stories(1), &[]);
    p.run(&["--notify", HANG], HONEST).stops("complete", 1);
    assert_eq!(p.survivors(), [""; 0]);
}

#[test]
fn a_story_that_is_approved_while_it_runs_is_not_parked() {
    for mode in MODES {
        let project = Project::new(&stories(1), &[]);
        let run = project.start(mode, &format!(r#"{HONEST}; {WAIT_FOR_GO}; echo '{{"status":"blocked"}}'"#));
        project.wait_for_trace("waiting");
        project.cli(&["approve", "US-001"]).exits(0);
        project.go();
        run.finish().stops("complete", 1);
        assert_work_is_kept(&project, mode);
    }
}

#[test]
fn a_refused_commit_does_not_undo_an_approval() {
    for mode in MODES {
        let p = Project::new(&stories(1), &[]);
        p.hook("pre-commit", "false");
        let run = start_and_hold(&p, mode);
        p.cli(&["approve", "US-001"]).exits(0);
        p.go();
        run.finish().stops("complete", 1);
        assert_eq!(p.passed(), ["US-001"]);
        assert_work_is_kept(&p, mode);
    }
}

#[test]
fn the_socket_streams_a_runs_events_from_its_start_to_its_end() {
    let p = Project::new(&stories(2), &[]);
    p.run(&["--story=US-001"], HONEST).exits(0);
    let run = start_and_hold(&p, &[]);
    let lock: Value = serde_json::from_str(&p.read(".git/ralph-flow/lock")).unwrap();
    let mut socket = UnixStream::connect(lock["socket"].as_str().unwrap()).unwrap();
    writeln!(socket, "{}", json!({ "request": "follow" })).unwrap();
    let mut events =
        BufReader::new(socket).lines().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let first = events.next().unwrap();
    assert_eq!((&first["open"], &first["story_list"][1]["id"]), (&json!(1), &json!("US-002")));
    p.go();
    assert_eq!(events.last().unwrap()["reason"], "complete");
    run.finish().exits(0);
}
