//! Continuing conversations, and what they spend, with stand-in CLIs that replay recorded output.

use serde_json::json;

use crate::limits::{launches, stand_in};
use crate::world::*;

const THREAD: &str = "01a2abdf-fb9d-71b2-977a-4f272cdc45db";
const SUCCEED: &str = "touch $RALPH_STORY_ID.txt; replay success";

fn project(agent: &str, count: usize, body: &str) -> Project {
    let mut p = Project::new(
        &stories(count),
        &[("ralph-flow.toml", &format!("no_review = true\nagent = '{agent}'"))],
    );
    stand_in(&mut p, agent, body);
    p
}

fn resumed(p: &Project) -> Vec<bool> {
    launches(p).iter().map(|line| line.contains("resume")).collect()
}

#[test]
fn two_repairs_continue_a_conversation_and_the_third_starts_afresh() {
    for agent in ["codex", "claude"] {
        let p = project(agent, 1, "echo $n > draft.txt; [ $n != 4 ] || touch US-001.txt; replay success");
        p.cli(&["--stall=9"]).stops("complete", 4);
        assert_eq!(resumed(&p), [false, true, true, false]);
        assert_has(&p.prompt("any", 2), &["# Repair US-001", "test -f US-001.txt"]);
        assert_lacks(&p.prompt("any", 2), &["Story 1", "## Rules"]);
        assert_has(&p.prompt("any", 4), &["Story 1", "draft.txt"]);
    }
}

#[test]
fn a_conversation_is_not_continued_when_its_work_or_its_agent_is_another() {
    for option in ["--fresh", "--on-fail=revert", "--escalate=stronger"] {
        let p = project("codex", 1, "touch draft.txt; [ $n != 2 ] || touch US-001.txt; replay success");
        p.cli(&["--max-attempts=2", option]).stops("complete", 2);
        assert_eq!(resumed(&p), [false, false], "{option}");
    }
}

#[test]
fn a_conversation_that_is_lost_or_full_costs_no_attempt() {
    let full = json!({ "type": "turn.failed", "error": { "message": "Codex ran out of room in the model's context window." } });
    for trouble in [
        "echo 'Error: no rollout found' >&2; exit 1".to_owned(),
        format!("replay success | sed s/{THREAD}/another/; exit"),
        format!("replay success | head -6; cat <<'END'\n{full}\nEND\nexit 1"),
    ] {
        let body = format!("case $n in 1) replay success;; 2) {trouble};; *) {SUCCEED};; esac");
        let p = project("codex", 1, &body);
        p.cli(&[]).stops("complete", 2);
        assert_eq!(resumed(&p), [false, true, false]);
        assert_has(&p.prompt("any", 3), &["Story 1", "The last attempt failed"]);
    }
}

#[test]
fn a_sessions_total_is_counted_once_and_reported_by_kind() {
    let second = "touch US-001.txt; replay success | sed 's/:3600/:5000/; s/:600/:1800/; s/:150/:200/'";
    let p = project("codex", 1, &format!("if [ $n = 1 ]; then replay success; else {second}; fi"));
    let kinds = "5,200 (3,200 uncached, 1,800 cached, 200 output)";
    assert_has(&p.cli(&[]).stops("complete", 2).out, &[kinds]);
    assert_has(&p.cli(&["status"]).out, &[kinds]);
    assert_has(&p.cli(&["report", "--format=markdown"]).out, &[kinds]);
}

#[test]
fn a_live_run_says_what_the_rest_will_take() {
    let run = project("codex", 3, SUCCEED).cli(&[]).exits(0);
    assert_has(
        &run.err,
        &["the remaining 2 stories will take about 7,500 tokens", "1 story will take about 3,750"],
    );
}

#[test]
fn only_the_option_that_a_cli_refuses_is_left_out() {
    let refuse = |word: &str, error: &str| {
        format!(r#"case "$*" in *{word}*) echo "{error}" >&2; exit 1;; esac; {SUCCEED}"#)
    };
    let p = project(
        "codex",
        2,
        &refuse("features.goals", r"Error: unknown configuration field \`features.goals\`"),
    );
    p.cli(&[]).stops("complete", 2);
    assert!(launches(&p).len() == 3 && launches(&p)[2].contains("sleep_tool"));

    let p = project(
        "claude",
        1,
        &refuse("system-prompt-file", "error: unknown option '--append-system-prompt-file'"),
    );
    p.cli(&[]).stops("complete", 1);
    assert_lacks(&p.prompt("any", 1), &["## Rules"]);
    assert_has(&p.prompt("any", 2), &["## Rules", "Story 1"]);

    let p = project("claude", 1, &refuse("--effort", "error: unknown option '--effort'"));
    assert_has(&p.cli(&["--effort=low"]).stops("complete", 1).err, &["claude refuses --effort low"]);
}

/// A script for Codex's stand-in. It notes in its thread's file that `percent` of a usage window is used, and that the
/// window resets in `seconds`. Then it does the work.
fn having_used(percent: u32, seconds: u32) -> String {
    format!(
        r#"mkdir -p ~/.codex/sessions/2027/01/01
        printf '{{"payload":{{"rate_limits":{{"secondary":{{"used_percent":{percent},"resets_at":%s}}}}}}}}\n' \
            $(($(date +%s) + {seconds})) > ~/.codex/sessions/2027/01/01/rollout-1-{THREAD}.jsonl; {SUCCEED}"#
    )
}

#[test]
fn at_max_usage_the_run_ends_waits_or_falls_back() {
    let limits = ["--max-usage=80", "--timeout=1h"];
    project("codex", 2, &having_used(79, 7200)).cli(&limits).stops("complete", 2);

    let run = project("codex", 2, &having_used(85, 7200)).cli(&limits).stops("timeout", 1);
    assert_has(&run.out, &["codex has used 85% of its window"]);

    let p = project("codex", 2, &having_used(85, 600));
    let live = p.spawn(&limits, "");
    live.wait_for("reaches --max-usage");
    p.cli(&["resume"]).exits(0);
    live.finish().stops("complete", 2);

    let mut p = project("codex", 2, &having_used(85, 7200));
    stand_in(&mut p, "claude", SUCCEED);
    let run = p.cli(&[&limits[..], &["--fallback=claude"]].concat()).stops("complete", 2);
    assert_has(&run.err, &["so claude takes over"]);

    let p = Project::new(&stories(1), &[]);
    assert_has(&p.run(&limits, HONEST).exits(2).err, &["reports no usage window"]);
}

#[test]
fn a_limit_on_spending_is_never_retried_as_an_outage() {
    for (agent, case, words) in
        [("codex", "overloaded", "Selected model is at capacity"), ("claude", "rate-limit", "API Error")]
    {
        let p = project(
            agent,
            1,
            &format!(
                r#"replay {case} | sed "s/{words}/You have reached your monthly spend limit/g"; exit 1"#
            ),
        );
        assert_has(&p.cli(&[]).exits(3).out, &["limit on spending"]);
        assert_eq!(launches(&p).len(), 1);
    }
}
