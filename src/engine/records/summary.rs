//! What the closing report is made from.

use std::time::Duration;

use super::Records;
use crate::backlog::{Story, StoryId};
use crate::base::text;
use crate::engine::scheduler::Scheduler;
use crate::journal::{Forecast, OpenStory, Parking, Remark, StoryStatus, Summary, Unchecked};
use crate::report::view;
use crate::stop::Stop;

/// The forecast at the moment when this story passes. `None` if nothing is left, or the agent reports no tokens.
pub fn forecast(records: &Records, passed: &StoryId) -> Option<Forecast> {
    let (run, backlog) = (&records.run, records.backlog());
    let mut spent = run.worked_on.get(passed)?.spent.filter(|usage| usage.tokens > 0)?;
    run.spent_by_ended.iter().for_each(|usage| spent.add(*usage));
    let is_left = |story: &&Story| !backlog.needs_person(story) && run.parked(&story.id).is_none();
    let stories = backlog.open().filter(is_left).count();
    let usage = spent.times(stories as f64 / (run.spent_by_ended.len() + 1) as f64);
    (stories > 0).then_some(Forecast { stories, usage })
}

/// The stories that are not done, each with why.
pub fn open_stories(records: &Records) -> Vec<OpenStory> {
    let backlog = records.backlog();
    let describe = |story: &Story| {
        let record = records.record(&records.name_of(story));
        let why = (records.run.parked(&story.id).map(why_parked))
            .or(view::in_progress(&record))
            .or_else(|| view::waits_for(backlog, story))
            .or(record.failure.map(|failure| format!("last failure: {}", failure.summary)));
        let unreached = why.is_none();
        OpenStory {
            story: story.id.clone(),
            title: story.title.clone(),
            why: why.unwrap_or("not reached".into()),
            unreached,
        }
    };
    backlog.open().map(describe).collect()
}

fn why_parked(Parking { reason, shelf, files }: &Parking) -> String {
    match (shelf, text::listed(files, 20)) {
        _ if files.is_empty() => format!("parked: {reason}"),
        (Some(id), files) => format!("parked: {reason}\nOn the shelf as {id}: {files}"),
        (None, files) => format!("parked: {reason}\nLeft in the tree: {files}"),
    }
}

pub fn summarise(records: &Records, scheduler: &Scheduler, stop: Stop, elapsed: Duration) -> Summary {
    let run = &records.run;
    let backlog = records.backlog();
    let is_approved = |story: &&Story| {
        story.done
            && records.known().record(story).is_some_and(|record| record.status == StoryStatus::Approved)
    };
    let skipped = |story: &Story| {
        Some(Remark {
            story: story.id.clone(),
            text: format!("{} ({})", text::one_line(&story.title, 100), story.skipped()?),
        })
    };
    let mut unchecked = run.unchecked.clone();
    for (story, record) in records.known().awaiting_approval() {
        let all = record
            .evidence
            .unchecked
            .iter()
            .map(|it| Unchecked { story: story.id.clone(), criterion: it.clone() });
        unchecked.extend(all.filter(|it| !run.unchecked.contains(it)));
    }
    Summary {
        reason: stop.reason,
        exit_code: stop.exit_code(),
        was_cut_short: !stop.is_out_of_work,
        message: stop.message,
        next_step: stop.next_step,
        iterations: scheduler.iterations,
        max_iterations: scheduler.policy.max_iterations,
        usage: run.spent,
        seconds: elapsed.as_secs_f64(),
        stories: backlog.stories.len(),
        open: open_stories(records),
        skipped: backlog.stories.iter().filter_map(skipped).collect(),
        unchecked,
        concerns: run.concerns.clone(),
        assumptions: run.assumptions.clone(),
        approved: backlog.stories.iter().filter(is_approved).map(|story| story.id.clone()).collect(),
        last_result: run.last_result.clone(),
        remarks: records.remarks.clone(),
    }
}
