//! Signals, timeouts and closed pipes. No process outlives a run.

use std::os::unix::process::CommandExt;
use std::process::Stdio;

use serde_json::json;

use crate::world::*;

#[test]
fn a_signal_ends_the_run_at_any_stage_with_everything_it_started() {
    let stages = [
        (libc::SIGINT, "agent_cmd"),
        (libc::SIGTERM, "checks"),
        (libc::SIGHUP, "reviewer_cmd"),
        (libc::SIGQUIT, "setup"),
        (libc::SIGTERM, "gates.test"),
    ];
    for (signal, key) in stages {
        let agent = if key == "agent_cmd" { String::new() } else { format!("agent_cmd = '{HONEST}'") };
        let p = Project::new(&stories(1), &[("ralph-flow.toml", &format!("{agent}\n{key} = '{HANG}'"))]);
        let run = p.spawn(&["--json"], "");
        p.wait_for_trace("hanging");
        run.signal(signal);
        assert_eq!(run.finish().exits(128 + signal).json()["reason"], "interrupted", "{key}");
        assert_eq!((p.survivors(), p.passed()), (vec![], vec![]), "{key}");
    }
}

#[test]
fn a_second_ctrl_c_ends_an_agent_that_shrugs_off_the_first() {
    let p = Project::new(&stories(1), &[]);
    let stubborn = r#"trap 'touch "$SIDE/asked"' INT TERM; echo $$ > "$SIDE/pids"; touch "$SIDE/up"; while :; do sleep 0.05; done"#;
    let run = p.start(&[], stubborn);
    for trace in ["up", "asked"] {
        p.wait_for_trace(trace);
        run.signal(libc::SIGINT);
    }
    run.finish().exits(130);
    wait_until(|| p.survivors().is_empty());
    p.run(&[], HONEST).stops("complete", 1);
}

#[test]
fn a_hangup_that_was_ignored_at_the_start_stays_ignored() {
    let p = Project::new(&stories(1), &[]);
    p.program(&p.bin.join("agent"), &format!(r#"kill -HUP "$(cat "$SIDE/run")"; {HONEST}"#));
    let said = p
        .sh(&format!(r#"trap '' HUP; echo $$ > "$SIDE/run"; exec '{BINARY}' --no-review --agent-cmd agent"#));
    assert!(said.ends_with(COMPLETE));
}

#[test]
fn a_closed_stdout_and_stderr_stop_no_work() {
    for args in [&["--json"][..], &[]] {
        let p = Project::new(&stories(2), &[]);
        let mut command = p.command(BINARY);
        command.args(args).args(["--no-review", "--agent-cmd", &format!("{WAIT_FOR_GO}; {HONEST}")]);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        drop((child.stdout.take(), child.stderr.take()));
        p.go();
        assert!(child.wait().unwrap().success());
        assert_eq!(p.passed().len(), 2);
    }
}

#[test]
fn work_is_verified_after_the_agents_own_timeouts() {
    for limit in ["--agent-timeout=1", "--idle-timeout=1s"] {
        let p = Project::new(&stories(1), &[("US-001.txt", "")]);
        p.run(&[limit, "--no-review"], HANG).stops("complete", 1);
        assert_eq!(p.survivors(), [""; 0]);
    }
}

#[test]
fn work_is_left_unverified_when_the_run_times_out() {
    let p = Project::new(&stories(1), &[("US-001.txt", "")]);
    assert_eq!(p.run(&["--timeout=1", "--json"], HANG).exits(1).json()["reason"], "timeout");
    assert_eq!((p.survivors(), p.passed()), (vec![], vec![]));
}

#[test]
fn a_check_that_times_out_fails_even_if_it_then_exits_0() {
    let p = Project::new(&[story(1, json!({ "verify": format!("trap 'exit 0' TERM; {HANG}") }))], &[]);
    p.run(&["--check-timeout=1", "--stall=1"], HONEST).stops("convergence", 1);
    assert_has(&p.read("progress.txt"), &["timed out"]);
    assert_eq!(p.survivors(), [""; 0]);
}

#[test]
fn what_agents_and_checks_leave_running_is_ended() {
    let linger =
        r#"sleep 300 & echo $! >> "$SIDE/pids"; (nohup sleep 300 >/dev/null 2>&1 & echo $! >> "$SIDE/pids")"#;
    let p = Project::new(&stories(1), &[]);
    p.run(&["--check", linger], &format!("{HONEST}; {linger}")).stops("complete", 1);
    assert_eq!(p.survivors(), [""; 0]);
}

#[test]
fn an_agent_need_not_read_its_prompt() {
    let p = Project::new(&[story(1, json!({ "description": "long ".repeat(30_000) }))], &[]);
    p.cli(&["--no-review", "--agent-cmd", &format!("seq 100000; {HONEST}")]).stops("complete", 1);
}

#[test]
fn ctrl_z_stops_every_child_and_requests_say_so() {
    let p = Project::new(&stories(1), &[]);
    // Job control puts the `sleep` in a group of its own.
    let escape = r#"bash -c 'set -m; sleep 300 & echo $! >> "$SIDE/pids"; wait' &"#;
    let agent = format!(
        r#"echo $$ >> "$SIDE/pids"; mkfifo "$SIDE/gate"; {escape} read line < "$SIDE/gate"; {HONEST}"#
    );
    let mut command = p.command(BINARY);
    command.args(["--no-review", "--agent-cmd", &agent]).stdout(Stdio::null()).stderr(Stdio::null());
    // SAFETY: `signal` is async-signal-safe.
    unsafe { command.pre_exec(|| Ok(_ = libc::signal(libc::SIGTSTP, libc::SIG_DFL))) };
    let mut run = command.process_group(0).spawn().unwrap();
    let pid = run.id();
    let stopped = || {
        let states = p.sh(&format!(r#"for pid in {pid} $(cat "$SIDE/pids"); do ps -o stat= -p $pid; done"#));
        states.lines().filter(|state| state.trim().starts_with('T')).count()
    };
    wait_until(|| p.trace("pids").lines().count() == 2);
    p.sh(&format!("kill -TSTP {pid}"));
    wait_until(|| stopped() == 3);
    let answers = [&["cancel"][..], &["approve", "US-001"]].map(|request| p.cli(request));
    p.sh(&format!("kill -CONT {pid}"));
    wait_until(|| stopped() == 0);
    p.sh(r#"echo > "$SIDE/gate""#);
    assert!(run.wait().unwrap().success());
    for answer in answers {
        assert_has(&answer.exits(2).err, &["suspended"]);
    }
    assert_eq!(p.survivors(), [""; 0]);
}
