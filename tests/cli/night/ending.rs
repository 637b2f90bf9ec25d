//! Judging how a run ended.

use super::log::Log;
use super::model::{self, Fault, ensure};
use super::plan::{Plan, Signal};
use super::run::Ended;
use crate::world::Project;

/// Words by which a run says that it stopped for something that the user did.
const USERS_DOING: &[&str] = &["your uncommitted work"];

/// Checks that the run said why it ended, and gives whether it printed a report. A signal excuses a run that had not
/// yet begun from having a report, and one that had just ended from exiting with the report's code.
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
    let code_matches = summary["exit_code"] == ended.code || signal.is_some();
    ensure(code_matches, "a run's exit code is not the one in its report", ended.code.to_string())?;
    Ok(true)
}

/// Whether a run in place stopped because somebody else used git. The night then goes on with another run.
pub fn gave_way(ended: &Ended) -> bool {
    ended.summary().is_some_and(|summary| summary["message"].to_string().contains("worked in place"))
}

/// Checks the last run, which got no signal: it must land every story that the agent can do, unless the user is in
/// its way.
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
        for line in ended.err.lines() {
            log.note(format!("    ! {line}"));
        }
    }
}
