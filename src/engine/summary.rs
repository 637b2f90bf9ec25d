//! What the closing report is made from.

use std::time::Duration;

use super::run::Run;
use super::stop::Stop;
use super::tally::Tally;
use crate::backlog::{Backlog, Story};
use crate::base::{locked, text};
use crate::journal::{OpenStory, Summary};

pub fn summarise(run: &Run, tally: &Tally, stop: Stop, elapsed: Duration) -> Summary {
    let (books, spent) = (run.guard.books(), run.caller.spent());
    let describe = |story: &Story| {
        let why = match (tally.parked.get(&story.key), run.past_of(story)) {
            (Some(reason), _) => format!("parked: {reason}"),
            (None, past) if past.start.is_some() => "in progress; its edits are in the tree".to_owned(),
            (None, past) => waits_for(&books.backlog, story)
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
        iterations: tally.iterations,
        max_iterations: tally.max_iterations,
        tokens: spent.tokens,
        cost_usd: spent.cost_usd,
        seconds: elapsed.as_secs_f64(),
        stories: books.backlog.stories.len(),
        open: books.backlog.stories.iter().filter(|story| !story.done).map(describe).collect(),
        unchecked: tally.unchecked.clone(),
        last_result: tally.last_result.clone(),
        remarks: locked(&run.remarks).clone(),
    }
}

/// Who or what an open story waits for, if anything.
pub fn waits_for(backlog: &Backlog, story: &Story) -> Option<String> {
    let mut awaited = backlog.waiting_for(story);
    if story.human {
        awaited.push("a person (HITL)".to_owned());
    }
    (!awaited.is_empty()).then(|| format!("waits for {}", text::listed(&awaited, 8)))
}
