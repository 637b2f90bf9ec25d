//! Usage limits, outages, budgets and models, with stand-in CLIs that replay recorded output.

use serde_json::json;

use crate::world::*;

const SUCCEED: &str = "touch US-001.txt US-002.txt; replay success";

/// Installs a script in place of an agent's CLI. In `body`, `$n` is the number of the call, and `replay CASE` prints a
/// recording from `fixtures/recordings`.
pub fn stand_in(p: &mut Project, agent: &str, body: &str) {
    let script = format!(
        r#"case "$*" in *--help*|*--version*|auth*|login*|sandbox*) echo '{{"loggedIn":true}}'; exit;; esac
        replay() {{
            from='{recordings}/{agent}/'$1
            cat "$from.jsonl"; [ ! -f "$from.stderr" ] || cat "$from.stderr" >&2
        }}
        echo "$*" | tr -d '\n' >> "$SIDE/launches"; echo >> "$SIDE/launches"
        n=$(grep -c . "$SIDE/launches"); cat > "$SIDE/prompt-any-$n"
        {body}"#,
        recordings = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/recordings"),
    );
    let program = p.side.join(agent);
    p.program(&program, &script);
    p.env.insert(format!("{}_BIN", agent.to_uppercase()), program.display().to_string());
}

fn project(agent: &str, body: &str) -> Project {
    let mut p =
        Project::new(&stories(2), &[("ralph-flow.toml", &format!("no_review = true\nagent = '{agent}'"))]);
    stand_in(&mut p, agent, body);
    p
}

/// The arguments of each call of a [`stand_in`], oldest first.
pub fn launches(p: &Project) -> Vec<String> {
    p.trace("launches").lines().map(str::to_owned).collect()
}

fn failing_once(case: &str) -> String {
    format!("if [ $n = 1 ]; then replay {case}; exit 1; fi; {SUCCEED}")
}

/// A script for Claude Code's stand-in, whose first call reports a usage limit that lifts in this many seconds.
fn limited_for(seconds: u32) -> String {
    failing_once(&format!(
        r#"usage-limit | sed "s/\"resetsAt\":[0-9]*/\"resetsAt\":$(($(date +%s) + {seconds}))/g""#
    ))
}

#[test]
fn what_only_a_person_can_mend_is_exit_3_after_one_call() {
    for agent in ["codex", "claude"] {
        for case in ["bad-key", "not-logged-in", "no-credit", "unknown-model"] {
            let p = project(agent, &format!("replay {case}; exit 1"));
            assert_eq!(p.cli(&["--json"]).exits(3).json()["reason"], "agent_unavailable");
            assert_eq!(launches(&p).len(), 1, "{agent} {case}");
        }
    }
}

#[test]
fn outages_use_up_no_attempt() {
    let cases = ["overloaded", "server-error", "rate-limit", "connection-refused"];
    let projects = ["codex", "claude"].map(|agent| cases.map(|case| project(agent, &failing_once(case))));
    let runs: Vec<Running> =
        projects.iter().flatten().map(|p| p.spawn(&["--json", "--max-attempts", "1"], "")).collect();
    for run in runs {
        assert_eq!(run.finish().stops("complete", 2).events("waiting").len(), 1);
    }
}

#[test]
fn an_outage_that_lasts_ends_at_the_timeout() {
    let p = project("codex", "replay overloaded; exit 1");
    assert_eq!(p.cli(&["--json", "--timeout", "2", "--stall", "1"]).exits(1).json()["reason"], "timeout");
}

#[test]
fn resume_ends_the_wait_for_a_usage_limit() {
    let p = project("claude", &limited_for(3600));
    let run = p.spawn(&["--json"], "");
    run.wait_for(r#""waiting""#);
    p.cli(&["resume"]).exits(0);
    run.finish().stops("complete", 2);
}

#[test]
fn a_wait_gives_way_to_a_signal_and_never_outlasts_the_timeout() {
    let p = project("claude", &limited_for(3600));
    let run = p.spawn(&["--json"], "");
    run.wait_for(r#""waiting""#);
    run.signal(libc::SIGTERM);
    run.finish().exits(143);
    assert_has(
        &project("claude", &limited_for(3600)).cli(&["--timeout", "30m"]).exits(1).out,
        &["timeout", "usage limit"],
    );
}

#[test]
fn a_reviewers_outage_does_not_repeat_the_work() {
    let mut p = Project::new(&stories(1), &[]);
    let answer = json!({ "criteria": [{ "index": 1, "met": true, "evidence": "a:1" }] }).to_string();
    let message = json!({ "type": "item.completed", "item": { "type": "agent_message", "text": answer } });
    let body = format!(
        "[ $n = 1 ] && replay overloaded && exit 1; printf '%s\\n' '{message}'; replay success | tail -n 1"
    );
    stand_in(&mut p, "codex", &body);
    p.run(&["--reviewer", "codex", "--reviewer-model", "careful", "--model", "quick"], HONEST)
        .stops("complete", 1);
    assert_has(&launches(&p)[1], &["--sandbox read-only", "--model careful"]);
}

#[test]
fn other_errors_leave_work_to_be_verified() {
    for (agent, case) in
        [("codex", "context-too-long"), ("claude", "context-too-long"), ("claude", "max-turns")]
    {
        project(agent, &format!("touch US-001.txt US-002.txt; replay {case}; exit 1"))
            .cli(&[])
            .stops("complete", 2);
    }
}

#[test]
fn a_failed_attempt_names_denied_tool_calls() {
    let p = project("claude", "replay permission-denied");
    p.cli(&["--max-iterations", "2"]).stops("max_iterations", 2);
    assert_has(&p.read("progress.txt"), &["denied", "b.txt"]);
    assert_has(&p.prompt("any", 2), &["denied", "b.txt"]);
}

#[test]
fn budgets_stop_between_calls_and_keep_what_passed() {
    for (agent, budget) in
        [("codex", "--max-tokens=3000"), ("claude", "--max-tokens=3000"), ("claude", "--max-cost=0.01")]
    {
        let p = project(agent, SUCCEED);
        assert_eq!(p.cli(&["--json", budget]).stops("budget", 1).json()["tokens"], 3750);
        assert_eq!(p.passed(), ["US-001"]);
        p.cli(&[budget]).stops("complete", 1);
    }
}

#[test]
fn a_budget_that_the_agent_cannot_report_is_refused() {
    let p = project("codex", SUCCEED);
    assert_has(&p.cli(&["--max-cost", "5"]).exits(2).err, &["--max-tokens"]);
    p.run(&["--max-tokens", "5"], HONEST).exits(2);
    assert_eq!(p.trace("launches") + &p.trace("calls"), "");
}

#[test]
fn a_rejected_full_auto_is_tried_once_and_costs_nothing() {
    let p = project(
        "codex",
        &format!(r#"case "$*" in *--full-auto*) replay full-auto-rejected; exit 2;; esac; {SUCCEED}"#),
    );
    p.cli(&["--agent-arg", "--oss", "--agent-arg=-v"]).stops("complete", 2);
    assert_eq!(launches(&p).len(), 3);
    assert_has(&launches(&p)[2], &["--sandbox workspace-write -c approval_policy=never", "--oss -v"]);
}

#[test]
fn a_storys_model_yields_to_the_flag_and_to_an_agent_that_does_not_know_it() {
    let p = project(
        "codex",
        &format!(r#"case "$*" in *no-such-model*) replay unknown-model; exit 1;; esac; {SUCCEED}"#),
    );
    p.write_prd(&[1, 2].map(|n| story(n, json!({ "model": "no-such-model" }))));
    assert_has(&p.cli(&["--story", "US-001"]).exits(0).err, &["warning", "no-such-model"]);
    p.cli(&["--model", "chosen"]).stops("complete", 1);
    assert_lacks(&launches(&p)[1], &["--model"]);
    assert_has(&launches(&p)[2], &["--model chosen"]);
}

#[test]
fn a_run_names_its_agent_and_warns_of_a_billed_key() {
    let mut p = project("claude", SUCCEED);
    p.env.insert("ANTHROPIC_API_KEY".into(), "made-up".into());
    assert_has(&p.cli(&["--story", "US-001"]).exits(0).err, &["Agent: claude", "ANTHROPIC_API_KEY"]);
    stand_in(&mut p, "codex", SUCCEED);
    p.write("ralph-flow.toml", "no_review = true");
    let said = p.cli(&["--sandbox", "danger-full-access", "--network"]).exits(0).err;
    assert_has(&said, &["Agent: codex"]);
    assert_lacks(&(said + &p.trace("launches")), &["ANTHROPIC_API_KEY", "dangerously"]);
}

#[test]
fn agents_without_a_sandbox_need_dangerous() {
    for agent in ["gemini", "opencode"] {
        let p = project(agent, SUCCEED);
        assert_has(&p.cli(&["--agent", agent]).exits(2).err, &["--dangerous"]);
        p.cli(&["--agent", agent, "--dangerous"]).stops("complete", 2);
    }
}

#[test]
fn what_a_reviewer_says_before_it_dies_or_works_on_is_no_verdict() {
    let remark = json!({"type": "item.completed", "item": {"type": "agent_message",
        "text": r#"{"criteria": [{"index": 1, "met": true, "evidence": "I will look first."}]}"#}});
    let works_on = r#"echo '{"type": "item.started", "item": {"type": "command_execution", "command": "ls"}}'
        echo '{"type": "turn.completed"}'"#;
    for ending in ["exit 1", works_on] {
        let body = format!(
            "if [ $RALPH_ROLE = review ]; then printf '%s\\n' '{remark}'; {ending}; else {SUCCEED}; fi"
        );
        let p = project("codex", &body);
        p.cli(&["--reviewer", "codex", "--strict", "--max-iterations", "1"]);
        assert!(p.passed().is_empty() && launches(&p).len() > 1);
    }
}

#[test]
fn codex_is_not_idle_while_it_waits_for_a_sub_agent_but_may_be_after() {
    let event = |stage: &str| json!({"type": stage, "item": {"type": "collab_tool_call", "tool": "wait"}});
    let (start, end) = (event("item.started"), event("item.completed"));
    let p = project(
        "codex",
        &format!("echo '{start}'; sleep 4; touch \"$SIDE/waited\"; echo '{end}'; sleep 600"),
    );
    let run = p.cli(&["--idle-timeout", "2s", "--max-iterations", "1", "--json"]);
    assert!(p.side.join("waited").exists());
    assert_has(&run.out, &["silent for"]);
}

#[test]
fn a_limit_in_the_log_of_opencode_costs_no_attempt() {
    let log = r#"level=ERROR message="stream error" small=false error.error="You have hit your usage limit. Try again in 30 hours.""#;
    let p = project("opencode", &format!("echo '{log}' >&2; sleep 600"));
    p.cli(&["--dangerous", "--max-attempts", "1", "--json"]).stops("timeout", 1);
}

#[test]
fn gemini_gets_a_backslash_only_before_the_name_of_a_file() {
    let mut p =
        Project::new(&[story(1, json!({ "description": "As in @app.txt, mail sales@example.com" }))], &[]);
    stand_in(&mut p, "gemini", SUCCEED);
    p.cli(&["--agent", "gemini", "--dangerous", "--no-review"]).exits(0);
    assert_has(&p.prompt("any", 1), &[r"As in \@app.txt, mail sales@example.com"]);
}
