//! Judging how a run ended.

use super::log::Log;
use super::model::{self, Fault, ensure};
use super::plan::{Plan, Signal};
use super::run::Ended;
use crate::world::Project;

/// Words by which a run says that it stopped for something that the user did.
const USERS_DOING: &[&str] = &["your uncommitted work"];

/// Fails unless the run said why it ended. A signal may also end one that has not yet begun, or has just ended.
pub fn was_in_order(ended: &Ended, signal: Option<Signal>) -> Result<bool, Fault> {
    let Some(summary) = ended.summary() else {
        let had_not_begun = signal.is_some() && ended.events.is_empty();
        let error = ended.err.rfind("error:").map_or(ended.err.as_str(), |at| &ended.err[at..]);
        let detail = format!("exit {}: {}", ended.code, error.trim());
        return ensure(had_not_begun, "a run ended without its report", detail).map(|()| false);
    };
    let says = |field: &str| summary[field].as_str().is_some_and(|text| !text.is_empty());
    let is_explained = summary["reason"] == "complete" || (says("message") && says("next_step"));
    ensure(is_explained, "a run did not say why it ended", summary.to_string())?;
    let is_true = summary["exit_code"] == ended.code || signal.is_some();
    ensure(is_true, "a run's exit code is not the one in its report", ended.code.to_string())?;
    Ok(true)
}

/// A run that is left alone lands every story that the agent can do, unless the user is in its way.
pub fn check_last(plan: &Plan, project: &Project, ended: &Ended, log: &mut Log) -> Result<(), Fault> {
    let summary = ended.summary().cloned().unwrap_or_default();
    let landed = model::landed(project);
    let open: Vec<&String> = plan.stories.iter().filter(|story| !landed.contains(story)).collect();
    let said = format!("{} {}", summary["message"], summary["open"]);
    ensure((summary["reason"] == "complete") == open.is_empty(), "a run gave the wrong reason", &said)?;
    if open.is_empty() {
        log.count("end: complete");
    } else if open.iter().all(|story| plan.hopeless.as_ref() == Some(story)) {
        log.count("end: only the hopeless story is open");
    } else {
        ensure(USERS_DOING.iter().any(|words| said.contains(words)), "a run gave up", said)?;
        let lines = if plan.may_overlap { "the agent's lines" } else { "other lines" };
        log.count(format!("end: the user was in the way, having edited {lines}"));
    }
    Ok(())
}

/// Adds the run's own account to the log.
pub fn describe(ended: &Ended, log: &mut Log) {
    log.note(format!("run: exits with {}, having said", ended.code));
    for event in &ended.events {
        let fields = ["story", "reason", "message", "failure/summary", "shelf"];
        let values = fields.iter().filter_map(|field| event.pointer(&format!("/{field}")));
        let said: Vec<String> =
            values.map(ToString::to_string).filter(|text| text != "null" && text != "[]").collect();
        let kind = event["event"].as_str().unwrap_or_default();
        if !["run_started", "activity", "agent_finished", "check_finished", "attempt_started"].contains(&kind)
        {
            log.note(format!("    > {kind} {}", said.join(" ")));
        }
    }
    if ended.code > 0 && ended.summary().is_none() {
        ended.err.lines().for_each(|line| log.note(format!("    ! {line}")));
    }
}
