//! Another agent takes over at a usage limit or an outage, and a stronger one when a story is getting nowhere.

use serde_json::json;

use crate::limits::stand_in;
use crate::world::*;

const WORK: &str = r#"touch "$RALPH_STORY_ID.txt"; replay success"#;

/// A script for Claude Code's stand-in, which reports a usage limit that lifts in this many seconds.
fn limit_for(seconds: u32) -> String {
    format!(
        r#"replay usage-limit | sed "s/\"resetsAt\":[0-9]*/\"resetsAt\":$(($(date +%s) + {seconds}))/g"; exit 1"#
    )
}

fn project(claude: &str, codex: &str) -> Project {
    let config = "agent = 'claude'\nfallbacks = ['codex:spare']\nmax_attempts = 1";
    let mut p = Project::new(
        &[story(1, json!({ "model": "opus" })), story(2, json!({}))],
        &[("ralph-flow.toml", config)],
    );
    stand_in(&mut p, "claude", claude);
    stand_in(&mut p, "codex", codex);
    p
}

fn agents_called(run: &Finished) -> Vec<String> {
    run.events("agent_finished").iter().map(|call| call["agent"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn the_fallback_works_through_a_limit_that_outlasts_the_run() {
    let p = project(&limit_for(86_400), WORK);
    let run = p.cli(&["--no-review", "--json"]).stops("complete", 2);
    assert_eq!(agents_called(&run), ["claude", "codex", "codex"]);
    assert!(run.events("waiting").is_empty());
    assert_has(&p.cli(&["status", "US-001"]).out, &["codex with spare"]);
}

#[test]
fn work_goes_back_after_the_reset() {
    let claude = format!("if [ $n = 1 ]; then {}; fi; {WORK}", limit_for(2));
    let p = project(&claude, &format!("sleep 6; {WORK}"));
    assert_eq!(
        agents_called(&p.cli(&["--no-review", "--json"]).stops("complete", 2)),
        ["claude", "codex", "claude"]
    );
}

#[test]
fn only_a_lasting_outage_moves_the_work() {
    let p = project("replay overloaded; exit 1", WORK);
    let run = p.cli(&["--no-review", "--json"]).stops("complete", 2);
    assert_eq!(agents_called(&run), ["claude", "claude", "claude", "codex", "codex"]);
}

#[test]
fn a_fallback_reviews_read_only() {
    let review = json!({"type": "item.completed", "item": {"type": "agent_message",
        "text": r#"{"criteria": [{"index": 1, "met": true, "evidence": "seen"}]}"#}});
    let codex = format!(
        r#"if [ $RALPH_ROLE = review ]; then printf '%s\n' '{review}' '{{"type": "turn.completed"}}'; else {WORK}; fi"#
    );
    let p = project(&limit_for(3600), &codex);
    let run = p.cli(&["--story", "US-001", "--strict", "--json"]);
    assert_eq!(p.passed(), ["US-001"]);
    assert_eq!(agents_called(&run), ["claude", "codex", "codex"]);
    assert_has(p.trace("launches").lines().last().unwrap(), &["--sandbox read-only"]);
}

#[test]
fn a_fallback_that_cannot_log_in_is_left_out_and_the_run_waits() {
    let claude = format!("if [ $n = 1 ]; then {}; fi; {WORK}", limit_for(1));
    let p = project(&claude, "replay bad-key; exit 1");
    let run = p.cli(&["--no-review", "--json"]).stops("complete", 2);
    assert_has(&run.out, &["goes on without codex with spare"]);
}

#[test]
fn the_run_ends_if_every_agent_is_limited_past_the_timeout() {
    let p = project(&limit_for(86_400), "exit 1");
    let run = p.cli(&["--fallback", "sonnet", "--no-review", "--json"]).stops("timeout", 1);
    assert_eq!(agents_called(&run), ["claude", "claude"]);
}

#[test]
fn a_less_confined_stand_in_is_refused() {
    let p = project(WORK, WORK);
    for flag in ["--fallback", "--escalate"] {
        assert_has(&p.cli(&[flag, "acp:true"]).exits(2).err, &["has no sandbox", "--dangerous"]);
        assert_has(&p.cli(&[flag, "opencode"]).exits(2).err, &["has no sandbox", "--dangerous"]);
        assert_has(&p.cli(&[flag, "codx"]).exits(2).err, &["did you mean `codex`"]);
    }
    assert_eq!(p.trace("launches"), "");
}

#[test]
fn escalation_lasts_from_the_attempt_that_could_park_the_story_to_its_end() {
    let note = r#"printf '%s ' $RALPH_MODEL >> "$SIDE/models""#;
    for (limits, failure, expected) in [
        (
            ["--stall", "2"],
            "[ $RALPH_MODEL = large ] && echo \"$RALPH_ATTEMPT\" | tr 0-9 a-j > hint",
            "small large large small ",
        ),
        (["--max-attempts", "3"], "echo $RALPH_ATTEMPT | tr 0-9 a-j > hint", "small small large small "),
    ] {
        let first = story(1, json!({ "verify": "cat hint; test -f US-001.txt" }));
        let p = Project::new(&[first, story(2, json!({}))], &[]);
        let agent = format!(
            "{note}; touch try; case $RALPH_STORY_ID$RALPH_ATTEMPT in US-001[12]) {failure};; *) {HONEST};; esac; true"
        );
        p.run(&[&["--model", "small", "--escalate", "large"], &limits[..]].concat(), &agent).exits(0);
        assert_eq!(p.trace("models"), expected);
    }
}
