//! Attempts on workers, through a real Temporal server.

use serde_json::json;

use crate::parallel::together;
use crate::temporal::Temporal;
use crate::world::*;

#[test]
fn a_missing_remote_or_server_is_named_before_any_work() {
    let p = Project::new(&stories(1), &[]);
    let said = |code| {
        let run = p.cli(&["--temporal", "127.0.0.1:1"]).exits(code);
        run.out + &run.err
    };
    assert_has(&said(2), &["git remote `origin`, and there is none"]);
    p.sh(r#"git remote add origin "$SIDE/remote""#);
    assert_has(&said(3), &["cannot reach the remote `origin`"]);
    p.sh(r#"git init -q --bare "$SIDE/remote""#);
    assert_has(&said(3), &["cannot reach Temporal at 127.0.0.1:1", "temporal server start-dev"]);
    assert_eq!(p.sh("git status --porcelain"), "");
}

#[test]
#[ignore = "needs $TEMPORAL_PROGRAM"]
fn two_workers_share_a_backlog_and_their_evidence_comes_back() {
    let last = story(
        3,
        json!({ "blockedBy": ["US-001", "US-002"], "verify": "test -f US-001.txt -a -f US-002.txt -a -d deps" }),
    );
    let files =
        [("ralph-flow.toml", "setup = 'mkdir -p deps'\ncopy = ['private']"), (".gitignore", "deps\n")];
    let p = Project::new(&[story(1, json!({})), story(2, json!({})), last], &files);
    p.write("private", "only here\n");
    let temporal = Temporal::start(&p);
    let agent = format!(
        "{}; echo said-$RALPH_STORY_ID; echo note-$RALPH_STORY_ID >> progress.txt; test ! -f private && {HONEST}",
        together(2)
    );
    let _workers = [(); 2].map(|()| temporal.worker(&p, &[], &agent));
    let run = temporal.run(&p, &["--jobs=2"]).finish().stops("complete", 3);

    assert_eq!((p.subjects().len(), run.events("agent_finished").len()), (3, 6));
    assert!(run.events("check_finished").iter().any(|check| check["stage"] == "landing"));
    assert_eq!(p.sh("git status --porcelain; git ls-remote origin; git log --merges"), "?? private");
    assert_has(&p.cli(&["status", "US-002", "--log"]).out, &["said-US-002"]);
    assert_has(&p.cli(&["report", "--format=markdown"]).out, &["seen in the diff"]);
    assert_has(&p.read("progress.txt"), &["note-US-001", "note-US-002", "note-US-003"]);
}

#[test]
#[ignore = "needs $TEMPORAL_PROGRAM"]
fn a_second_attempt_has_the_firsts_edits_and_the_guard_holds() {
    let check = "test -x a/run -a ! -e app.txt -a ! -e secret.env && test -f US-001.txt";
    let files = [("apps/web/app.txt", "app\n"), ("apps/web/golden", "true\n"), (".gitignore", "*.env\n")];
    let p = Project::new(&[story(1, json!({ "verify": check }))], &files);
    p.sh("git mv prd.json apps/web; git commit -qm move");
    let temporal = Temporal::start(&p);
    let first = "mkdir a; echo 'true' > a/run; chmod +x a/run; rm app.txt; ln -s a 'a link'; touch dropped";
    let agent = format!(
        "echo false > golden; touch secret.env; if [ $RALPH_ATTEMPT = 1 ]; then {first}; else rm dropped; {HONEST}; fi"
    );
    let _worker = temporal.worker(&p, &[], &agent);
    let run = temporal.run(&p, &["--project=apps/web", "--protect=golden"]).finish().stops("complete", 2);
    assert_has(&run.out, &["Protected files were changed", "can't come back from a worker"]);
    let changed =
        p.sh("git show --format= --name-status --relative=apps/web | grep -v 'prd.json\\|progress'");
    assert_eq!(changed, "A\tUS-001.txt\nA\ta link\nA\ta/run\nD\tapp.txt");
}

#[test]
#[ignore = "needs $TEMPORAL_PROGRAM"]
fn the_story_of_a_worker_that_is_killed_moves_and_lands_once() {
    let p = Project::new(&stories(1), &[]);
    let temporal = Temporal::start(&p);
    let first = temporal.worker(&p, &[], HANG);
    let run = temporal.run(&p, &[]);
    p.wait_for_trace("hanging");
    first.signal(libc::SIGKILL);
    let _second = temporal.worker(&p, &[], HONEST);
    run.finish().stops("complete", 1);
    assert_eq!((p.subjects().len(), p.survivors().len()), (1, 0));
}

#[test]
#[ignore = "needs $TEMPORAL_PROGRAM"]
fn three_deaths_fail_the_attempt_and_what_each_spent_is_counted() {
    let mut p = Project::new(&stories(1), &[]);
    let calls = r#"replay success | grep -v '"type":"result"'; touch "$SIDE/spent-$n"; sleep 600"#;
    crate::limits::stand_in(&mut p, "claude", calls);
    let temporal = Temporal::start(&p);
    let run = temporal.run(&p, &["--no-review", "--max-attempts=1"]);
    for number in 1..=3 {
        let worker = p.spawn(
            &["worker", "--agent=claude", "--temporal", &temporal.address, "--repo", &temporal.remote],
            "",
        );
        p.wait_for_trace(&format!("spent-{number}"));
        // The worker needs a moment to send the heartbeat that says what it has spent.
        std::thread::sleep(std::time::Duration::from_secs(2));
        worker.signal(libc::SIGKILL);
        worker.finish();
    }
    let run = run.finish().exits(1);
    assert_has(&run.out, &["fell silent", "cut off on a worker 3 times"]);
    assert!(run.events("agent_finished").len() == 3 && run.json()["tokens"].as_u64() > Some(0));
}

#[test]
#[ignore = "needs $TEMPORAL_PROGRAM and Chromium"]
fn a_worker_plays_browser_steps_and_its_screenshots_come_back() {
    let p = Project::new(&[story(1, json!({ "browser": [{ "expect": "Hello" }] }))], &[]);
    let temporal = Temporal::start(&p);
    let _worker =
        temporal.worker(&p, &[], &format!("{HONEST}; echo $RALPH_ATTEMPT | sed s/2/Hello/ > index.html"));
    temporal.run(&p, &[]).finish().stops("complete", 2);
    assert_has(&p.cli(&["report", "--output=-"]).out, &["data:image/png"]);
}

#[test]
#[ignore = "needs $TEMPORAL_PROGRAM and git-lfs"]
fn files_in_lfs_stay_whole() {
    let p = Project::new(&stories(2), &[("a.dat", "large\n")]);
    p.lend(&["git-lfs"]);
    p.sh("git lfs install --skip-repo; git lfs track '*.dat'; git add .; git add --renormalize .; git commit -qm lfs");
    let temporal = Temporal::start(&p);
    let _worker =
        temporal.worker(&p, &[], &format!("{HONEST}; [ $RALPH_STORY_ID = US-001 ] || echo new > a.dat"));
    let run = temporal.run(&p, &["--max-attempts=1"]).finish().stops("blocked", 2);
    assert_has(&run.out, &["Git LFS"]);
    assert_eq!((p.passed(), p.read("a.dat")), (vec!["US-001".to_owned()], "large\n".to_owned()));
}

#[test]
#[ignore = "needs $TEMPORAL_PROGRAM"]
fn a_worker_that_is_stopped_hands_on_what_it_has_done() {
    let p = Project::new(&stories(1), &[]);
    let temporal = Temporal::start(&p);
    let first = temporal.worker(&p, &[], &format!("touch half; {HANG}"));
    let run = temporal.run(&p, &[]);
    p.wait_for_trace("hanging");
    first.signal(libc::SIGTERM);
    first.finish().exits(0);
    let _second = temporal.worker(&p, &[], &format!("test -f half && {HONEST}"));
    run.finish().stops("complete", 1);
    assert!(p.has("half"));
}

#[test]
#[ignore = "needs $TEMPORAL_PROGRAM"]
fn a_run_that_is_stopped_ends_the_agent_and_shelves_its_work() {
    let p = Project::new(&stories(2), &[]);
    let temporal = Temporal::start(&p);
    let _worker = temporal.worker(&p, &[], &format!("echo so far > half; {HANG}"));
    let run = temporal.run(&p, &["--jobs=2"]);
    p.wait_for_trace("hanging");
    run.signal(libc::SIGINT);
    assert_eq!(run.finish().exits(130).json()["reason"], "interrupted");
    assert_has(&p.cli(&["shelf", "show", "s1"]).out, &["+so far"]);
    assert_eq!((p.survivors().len(), p.sh("git ls-remote origin")), (0, String::new()));
}

#[test]
#[ignore = "needs $TEMPORAL_PROGRAM"]
fn after_a_kill_no_attempt_is_paid_for_twice_whether_it_was_running_or_waiting_to_land() {
    for (agent, hook) in
        [(WAIT_FOR_GO, "true"), ("true", &*format!(r#"[ -e "$SIDE/go" ] || {{ {WAIT_FOR_GO}; false; }}"#))]
    {
        let p = Project::new(&stories(2), &[]);
        p.hook("pre-commit", hook);
        let temporal = Temporal::start(&p);
        let _worker = temporal.worker(&p, &["--slots=2"], &format!("{}; {agent}; {HONEST}", together(2)));
        let killed = temporal.run(&p, &["--jobs=2"]);
        p.wait_for_trace("waiting");
        killed.signal(libc::SIGKILL);
        killed.finish();
        p.go();
        p.sh("echo mine > mine; git add mine; git commit -qnm mine mine");
        temporal.run(&p, &["--jobs=2"]).finish().exits(0);
        assert_eq!((p.calls("implement").len(), p.passed().len()), (2, 2));
        assert_eq!(p.sh("git status --porcelain; git ls-remote origin"), "");
    }
}

#[test]
#[ignore = "needs $TEMPORAL_PROGRAM"]
fn a_verdict_on_a_story_that_has_since_changed_is_not_taken() {
    let p = Project::new(&stories(1), &[]);
    let temporal = Temporal::start(&p);
    let _worker = temporal.worker(&p, &[], &format!("{WAIT_FOR_GO}; echo once >> calls; {HONEST}"));
    let killed = temporal.run(&p, &[]);
    p.wait_for_trace("waiting");
    killed.signal(libc::SIGKILL);
    killed.finish();
    p.go();
    temporal.run(&p, &["--check", "test $(wc -l < calls) = 2"]).finish().stops("complete", 1);
    assert_eq!(p.read("calls"), "once\nonce\n");
}

#[test]
#[ignore = "needs $TEMPORAL_PROGRAM"]
fn costs_count_towards_the_budget_and_an_agent_that_reports_none_is_refused() {
    let mut p = Project::new(&stories(2), &[]);
    crate::limits::stand_in(&mut p, "claude", r#"touch "$RALPH_STORY_ID.txt"; replay success"#);
    let temporal = Temporal::start(&p);
    let worker = temporal.worker(&p, &[], HONEST);
    let args = ["--no-review", "--max-tokens=1"];
    assert_has(&temporal.run(&p, &args).finish().exits(3).out, &["reports no tokens"]);
    worker.signal(libc::SIGTERM);
    worker.finish();
    let _worker = p.spawn(
        &["worker", "--agent=claude", "--temporal", &temporal.address, "--repo", &temporal.remote],
        "",
    );
    assert!(temporal.run(&p, &args).finish().stops("budget", 1).json()["cost_usd"].is_number());
}

#[test]
#[ignore = "needs $TEMPORAL_PROGRAM"]
fn a_worker_takes_nothing_from_a_repository_that_it_was_not_given() {
    let p = Project::new(&stories(1), &[]);
    let temporal = Temporal::start(&p);
    let _worker = temporal.worker(&p, &[], HONEST);
    p.sh(r#"git init -q --bare "$SIDE/other"; git remote add other "$SIDE/other""#);
    assert_has(
        &temporal.run(&p, &["--remote=other"]).finish().exits(3).out,
        &["no worker takes from the queue"],
    );
    assert!(p.calls("implement").is_empty());
    temporal.run(&p, &[]).finish().stops("complete", 1);
    assert_eq!(p.sh("git ls-remote origin; git ls-remote other"), "");
}

#[test]
#[ignore = "needs $TEMPORAL_PROGRAM"]
fn a_server_that_goes_away_ends_the_run_with_its_name() {
    let p = Project::new(&stories(1), &[]);
    let temporal = Temporal::start(&p);
    let _worker = temporal.worker(&p, &[], WAIT_FOR_GO);
    let (run, address) = (temporal.run(&p, &[]), temporal.address.clone());
    p.wait_for_trace("waiting");
    drop(temporal);
    assert_has(
        &run.finish().exits(3).out,
        &[&format!("Temporal at {address} does not answer"), "Nothing is lost"],
    );
    p.go();
}

#[test]
#[ignore = "needs $TEMPORAL_PROGRAM"]
fn a_story_is_split_on_a_worker() {
    let p = Project::new(&stories(1), &[]);
    let temporal = Temporal::start(&p);
    let agent =
        format!("[ $RALPH_ROLE != plan ] || {{ {}; }}", drafting(&["First half", "Second half"], json!({})));
    let _worker = temporal.worker(&p, &[], &agent);
    let run = temporal.run(&p, &["--auto-split", "--max-attempts=1", "--max-iterations=1"]).finish();
    assert_eq!(run.events("story_split")[0]["parts"].as_array().unwrap().len(), 2);
}

#[test]
#[ignore = "needs $TEMPORAL_PROGRAM"]
fn a_story_may_edit_a_file_that_setup_writes_and_wreck_the_copys_repository() {
    let config = "setup = 'grep -q set-up app.txt || echo set-up >> app.txt'";
    let p = Project::new(&stories(1), &[("ralph-flow.toml", config)]);
    let temporal = Temporal::start(&p);
    let wreck = r#"mkdir "$SIDE/wrecked" && rm -r "$(git rev-parse --git-dir)""#;
    let _worker = temporal.worker(&p, &[], &format!("{wreck}; echo mine >> app.txt; {HONEST}"));
    temporal.run(&p, &[]).finish().stops("complete", 1);
    assert!(p.read("app.txt").ends_with("set-up\nmine\n"));
}

#[test]
#[ignore = "needs $TEMPORAL_PROGRAM"]
fn an_earlier_result_that_cannot_be_used_is_given_up() {
    let p = Project::new(&stories(1), &[]);
    let temporal = Temporal::start(&p);
    let _worker = temporal.worker(&p, &[], &format!("{WAIT_FOR_GO}; touch golden; {HONEST}"));
    let killed = temporal.run(&p, &[]);
    p.wait_for_trace("waiting");
    killed.signal(libc::SIGKILL);
    killed.finish();
    p.go();
    assert_has(&temporal.run(&p, &["--protect=golden"]).finish().stops("complete", 1).out, &["starts anew"]);
    assert!(!p.has("golden"));
}

#[test]
#[ignore = "needs $TEMPORAL_PROGRAM"]
fn a_worker_confines_its_checks_and_pushes_no_secret() {
    let mut p =
        Project::outside_tmp(&[story(1, json!({ "verify": "touch ~/escaped; test -f US-001.txt" }))], &[]);
    p.env.insert("PAY_KEY".into(), "made-up-value-81723".into());
    let temporal = Temporal::start(&p);
    let agent = format!("{HONEST}; echo $PAY_KEY; [ $RALPH_ATTEMPT = 2 ] || echo $PAY_KEY > pay");
    let _worker = temporal.worker(&p, &[], &agent);
    assert_has(&temporal.run(&p, &[]).finish().stops("complete", 2).out, &["pay holds the value of PAY_KEY"]);
    assert_lacks(
        &p.sh(r#"git -C "$(git remote get-url origin)" cat-file --batch-all-objects --batch"#),
        &["made-up-value"],
    );
    assert!(!p.home.join("escaped").exists());
}
