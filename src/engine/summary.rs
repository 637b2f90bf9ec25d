//! What the closing report is made from.

use std::time::Duration;

use super::run::Run;
use super::scheduler::Scheduler;
use super::stop::Stop;
use crate::backlog::{Backlog, Story};
use crate::base::{locked, text};
use crate::journal::{OpenStory, Summary};

pub fn summarise(run: &Run, scheduler: &Scheduler, stop: Stop, elapsed: Duration) -> Summary {
    let (trusted_files, spent) = (run.guard.trusted_files(), run.caller.spent());
    let describe = |story: &Story| {
        let why = match (scheduler.parked.get(&story.key), run.past_of(story)) {
            (Some(reason), _) => format!("parked: {reason}"),
            (None, past) if past.start.is_some() => "in progress; its edits are in the tree".to_owned(),
            (None, past) => waits_for(&trusted_files.backlog, story)
                .or(past.failure.map(|failure| format!("last failure: {}", failure.summary)))
                .unwrap_or("not reached".to_owned()),
        };
        OpenStory { story: story.id.clone(), title: story.title.clone(), why }
    };
    Summary {
        reason: stop.reason,
        exit_code: stop.exit_code(),
        message: stop.message,
        next_step: stop.next_step,
        iterations: scheduler.iterations,
        max_iterations: scheduler.max_iterations,
        tokens: spent.tokens,
        cost_usd: spent.cost_usd,
        seconds: elapsed.as_secs_f64(),
        stories: trusted_files.backlog.stories.len(),
        open: trusted_files.backlog.stories.iter().filter(|story| !story.done).map(describe).collect(),
        unchecked: scheduler.unchecked.clone(),
        last_result: scheduler.last_result.clone(),
        remarks: locked(&run.remarks).clone(),
    }
}

/// Who or what an open story waits for, if anything.
pub fn waits_for(backlog: &Backlog, story: &Story) -> Option<String> {
    let mut awaited = backlog.waiting_for(story);
    if story.human {
        awaited.push("a person (HITL)".into());
    }
    (!awaited.is_empty()).then(|| format!("waits for {}", text::listed(&awaited, 8)))
}
