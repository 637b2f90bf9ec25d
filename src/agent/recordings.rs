//! Every recording of a real CLI, played through its reader.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::ValueEnum;
use serde_json::{Value, json};

use super::stream::Stream;
use super::{Activity, AgentKind, Outcome, Reply, answer};
use crate::process::{Ending, OutputLine};

/// Each recording, its outcome, words that the outcome must hold, its tokens and its denials.
const CASES: &[(&str, &str, &str, u64, usize)] = &[
    ("claude/auto-mode-unavailable", "Failed", "Auto mode", 6250, 2),
    ("claude/background-task", "Finished", "", 3750, 0),
    ("claude/bad-key", "Unavailable", "claude auth login", 0, 0),
    ("claude/command-failed", "Finished", "", 2500, 0),
    ("claude/connection-refused", "Outage", "ECONNREFUSED", 0, 0),
    ("claude/context-too-long", "Failed", "too long", 0, 0),
    ("claude/fail-after-work", "Outage", "500", 1250, 0),
    ("claude/max-budget", "Failed", "budget", 2500, 0),
    ("claude/max-turns", "Failed", "turns", 2500, 0),
    ("claude/no-credit", "Unavailable", "no credit", 0, 0),
    ("claude/not-logged-in", "Unavailable", "claude auth login", 0, 0),
    ("claude/overloaded", "Outage", "529", 0, 0),
    ("claude/permission-denied", "Finished", "", 3750, 2),
    ("claude/rate-limit", "Outage", "429", 0, 0),
    ("claude/recovered", "Finished", "", 1250, 0),
    ("claude/root-refused", "Unavailable", "another user", 0, 0),
    ("claude/sandbox-unavailable", "Unavailable", "socat", 0, 0),
    ("claude/server-error", "Outage", "500", 0, 0),
    ("claude/sigint", "Failed", "", 1250, 0),
    ("claude/sigterm", "Failed", "143", 1250, 0),
    ("claude/stop-hook", "Finished", "", 2500, 0),
    ("claude/structured", "Finished", "", 1250, 0),
    ("claude/structured-ignored", "Finished", "", 2500, 0),
    ("claude/structured-invalid", "Failed", "structured output", 6250, 0),
    ("claude/success", "Finished", "", 3750, 0),
    ("claude/unknown-model", "Unavailable", "--model", 0, 0),
    ("claude/usage-limit", "Limited", "2026-12-25T09:00:00Z", 0, 0),
    ("claude/usage-warning", "Finished", "", 1250, 0),
    ("codex/bad-key", "Unavailable", "codex login", 0, 0),
    ("codex/command-failed", "Finished", "", 2500, 0),
    ("codex/commit-denied", "Finished", "", 2500, 0),
    ("codex/connection-refused", "Outage", "Connection failed", 0, 0),
    ("codex/connection-refused-waiting", "Outage", "waiting for network", 0, 0),
    ("codex/context-too-long", "Failed", "context window", 0, 0),
    ("codex/fail-after-work", "Outage", "high demand", 0, 0),
    ("codex/full-auto-rejected", "Unavailable", "--full-auto", 0, 0),
    ("codex/mcp-denied", "Finished", "", 3750, 2),
    ("codex/no-credit", "Unavailable", "no credit", 0, 0),
    ("codex/not-a-git-repo", "Unavailable", "trusted directory", 0, 0),
    ("codex/not-logged-in", "Unavailable", "codex login", 0, 0),
    ("codex/overloaded", "Outage", "capacity", 0, 0),
    ("codex/permission-denied", "Finished", "", 3750, 1),
    ("codex/prompt-too-big", "Failed", "maximum length", 0, 0),
    ("codex/rate-limit", "Outage", "429", 0, 0),
    ("codex/rate-limit-in-stream", "Outage", "Rate limit", 0, 0),
    ("codex/recovered", "Finished", "", 1250, 0),
    ("codex/server-error", "Outage", "high demand", 0, 0),
    ("codex/sigint", "Failed", "exit 1", 0, 0),
    ("codex/sigterm", "Failed", "exit 1", 0, 0),
    ("codex/stop-hook", "Finished", "", 2500, 0),
    ("codex/structured", "Finished", "", 1250, 0),
    ("codex/structured-ignored", "Finished", "", 1250, 0),
    ("codex/success", "Finished", "", 3750, 0),
    ("codex/unknown-model", "Unavailable", "--model", 0, 0),
    ("codex/usage-limit", "Limited", "", 0, 0),
    ("codex/usage-limit-weekly", "Limited", "", 0, 0),
    ("gemini/bad-key", "Unavailable", "GEMINI_API_KEY", 0, 0),
    ("gemini/not-logged-in", "Unavailable", "log in", 0, 0),
    ("gemini/overloaded", "Outage", "overloaded", 0, 0),
    ("gemini/success", "Finished", "", 3750, 0),
    ("gemini/unknown-model", "Unavailable", "--model", 0, 0),
    ("gemini/usage-limit", "Limited", "None", 0, 0),
    ("opencode/bad-key", "Unavailable", "opencode auth login", 0, 0),
    ("opencode/no-credit", "Unavailable", "no credit", 0, 0),
    ("opencode/permission-denied", "Finished", "", 2500, 1),
    ("opencode/success", "Finished", "", 3750, 0),
    ("opencode/unknown-model", "Unavailable", "--model", 0, 0),
];

pub(super) fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/recordings")
}

fn read(name: &str) -> String {
    std::fs::read_to_string(folder().join(name)).unwrap_or_default()
}

fn index() -> Value {
    serde_json::from_str(&read("index.json")).unwrap()
}

/// The reply and the activity, with `edit` applied to stdout first.
fn play(case: &str, ending: Ending, edit: impl Fn(String) -> String) -> (Reply, Vec<String>) {
    let kind = AgentKind::from_str(case.split_once('/').unwrap().0, false).unwrap();
    let seen = RefCell::new(Vec::new());
    let observe = |activity| {
        if let Activity::Doing(line) | Activity::Warning(line) = activity {
            seen.borrow_mut().push(line);
        }
    };
    let mut stream = Stream::new(kind.cli().facts(), Path::new("/project"), &observe);
    for (output, is_stderr) in
        [(read(&format!("{case}.stderr")), true), (edit(read(&format!("{case}.jsonl"))), false)]
    {
        for text in output.split_inclusive('\n') {
            kind.cli().hear(&OutputLine { text, is_stderr }, &mut stream);
        }
    }
    (stream.finish(ending), seen.take())
}

const IDLE: Ending = Ending::Idle(Duration::from_secs(900));

#[test]
fn every_recording_has_its_outcome() {
    let index = index();
    assert_eq!(index.as_object().unwrap().len(), CASES.len());
    for &(case, outcome, words, tokens, denials) in CASES {
        let exit = index.get(case).unwrap()["exit"].as_i64();
        let (reply, _) = play(case, exit.map_or(IDLE, |code| Ending::Exited(code as i32)), |text| text);
        let shown = format!("{:?}", reply.outcome);
        assert!(shown.starts_with(outcome) && shown.contains(words), "{case}: {shown}");
        assert_eq!((reply.usage.tokens, reply.denied.len()), (tokens, denials), "{case}");
    }
}

#[test]
fn work_shows_as_activity_and_ends_in_a_message() {
    for (case, activity, cost) in [
        ("codex/success", "edit README.md|$ cat README.md|Updated the README.", None),
        (
            "claude/success",
            "read README.md|write README.md|$ cat README.md|Updated the README.",
            Some(1512.0),
        ),
        ("gemini/success", "write_file README.md|$ cat README.md", None),
        ("opencode/success", "write README.md|$ cat README.md|Updated the README.", Some(1143.0)),
    ] {
        let (reply, seen) = play(case, Ending::Exited(0), |text| text);
        assert_eq!((seen.join("|").as_str(), reply.message.as_str()), (activity, "Updated the README."));
        assert_eq!(reply.usage.cost_usd.map(|cost| (cost * 1e5).round()), cost, "{case}");
    }
}

#[test]
fn what_the_model_says_is_never_an_error() {
    let talk = "You've hit your usage limit. API Error: 429, status 401 Unauthorized";
    for case in ["codex/success", "claude/success", "gemini/success", "opencode/success"] {
        let edit = |text: String| text.replace("the README.", talk);
        assert_eq!(play(case, Ending::Exited(0), edit).0.outcome, Outcome::Finished, "{case}");
        let cut_short = |text: String| edit(text).trim_end().rsplit_once('\n').unwrap().0.to_owned();
        assert!(matches!(play(case, Ending::Exited(1), cut_short).0.outcome, Outcome::Failed(_)), "{case}");
    }
}

#[test]
fn the_ending_counts_only_where_the_stream_leaves_room() {
    for (case, lines, ending, outcome) in [
        ("claude/success", 99, Ending::Dismissed, "Finished"),
        ("claude/success", 99, IDLE, "Finished"),
        ("claude/success", 99, Ending::Exited(1), "Failed"),
        ("claude/success", 3, IDLE, "TimedOut"),
        ("claude/overloaded", 2, IDLE, "Outage"),
        ("claude/usage-limit", 2, IDLE, "Limited"),
        ("claude/usage-limit", 99, Ending::Halted, "Halted"),
        ("codex/recovered", 4, IDLE, "TimedOut"),
        ("codex/success", 0, Ending::Exited(0), "Failed"),
        ("codex/success", 0, Ending::Exited(127), "Unavailable"),
    ] {
        let (reply, _) = play(case, ending, |text| text.split_inclusive('\n').take(lines).collect());
        assert!(format!("{:?}", reply.outcome).starts_with(outcome), "{case}: {reply:?}");
    }
}

#[test]
fn answers_are_found_only_where_one_was_given() {
    let schema = json!({"properties": {"status": {"enum": ["done", "blocked"]}}});
    for (case, is_answered) in [
        ("claude/structured", true),
        ("claude/structured-ignored", false),
        ("claude/structured-invalid", false),
        ("codex/structured", true),
        ("codex/structured-ignored", false),
    ] {
        let (reply, _) = play(case, Ending::Exited(0), |text| text);
        assert_eq!(answer::find(reply.answer, &reply.message, &schema).is_some(), is_answered, "{case}");
    }
}
