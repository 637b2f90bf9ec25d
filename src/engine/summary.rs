//! What the closing report is made from.

use std::collections::HashMap;
use std::time::Duration;

use super::records::Records;
use super::scheduler::Scheduler;
use crate::agent::Usage;
use crate::backlog::{Story, StoryId};
use crate::base::text;
use crate::journal::{Event, OpenStory, Remark, StoryStatus, Summary, Unchecked};
use crate::report::view;
use crate::stop::Stop;

/// What this run's events add up to.
#[derive(Default)]
pub struct Results {
    pub remarks: Vec<String>,
    spent: Usage,
    /// Why each parked story is parked, and where its edits are.
    parked: HashMap<StoryId, String>,
    unchecked: Vec<Unchecked>,
    concerns: Vec<Remark>,
    assumptions: Vec<Remark>,
    last_result: Option<String>,
}

impl Results {
    pub fn note(&mut self, event: &Event) {
        match event {
            Event::AgentFinished { tokens, cost_usd, .. } => {
                self.spent.add(Usage { tokens: *tokens, cost_usd: *cost_usd })
            }
            Event::AttemptFinished(report) => {
                let story = &report.story;
                self.last_result = Some(match &report.failure {
                    Some(failure) => format!("{story}: {}", failure.summary),
                    None => format!("{story} passed"),
                });
                let unchecked = report.unchecked.iter().cloned();
                self.unchecked
                    .extend(unchecked.map(|criterion| Unchecked { story: story.clone(), criterion }));
                let remark = |text: &String| Remark { story: story.clone(), text: text.clone() };
                if report.passed {
                    self.concerns.extend(report.concerns.iter().map(remark));
                    self.assumptions.extend(report.assumptions.iter().map(remark));
                }
            }
            Event::StorySignedOff { story } => {
                self.unchecked.retain(|it| it.story != *story);
                self.concerns.retain(|it| it.story != *story);
                self.assumptions.retain(|it| it.story != *story);
            }
            Event::StoryAnswered { story, .. } | Event::StoryApproved { story } => {
                _ = self.parked.remove(story)
            }
            Event::StoryParked { story, reason, shelf, files, .. } => {
                let edits = match (shelf, text::listed(files, 20)) {
                    _ if files.is_empty() => String::new(),
                    (Some(id), files) => format!("\nOn the shelf as {id}: {files}"),
                    (None, files) => format!("\nLeft in the tree: {files}"),
                };
                self.parked.insert(story.clone(), format!("parked: {reason}{edits}"));
            }
            _ => {}
        }
    }
}

/// The stories that are not done, each with why.
pub fn open_stories(records: &Records) -> Vec<OpenStory> {
    let backlog = records.backlog();
    let describe = |story: &Story| {
        let record = records.record(&records.name_of(story));
        let why = (records.results.parked.get(&story.id).cloned())
            .or(record.start.map(|_| view::IN_PROGRESS.to_owned()))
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

pub fn summarise(records: &Records, scheduler: &Scheduler, stop: Stop, elapsed: Duration) -> Summary {
    let results = &records.results;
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
    Summary {
        reason: stop.reason,
        exit_code: stop.exit_code(),
        message: stop.message,
        next_step: stop.next_step,
        iterations: scheduler.iterations,
        max_iterations: scheduler.rules.max_iterations,
        tokens: results.spent.tokens,
        cost_usd: results.spent.cost_usd,
        seconds: elapsed.as_secs_f64(),
        stories: backlog.stories.len(),
        open: open_stories(records),
        skipped: backlog.stories.iter().filter_map(skipped).collect(),
        unchecked: results.unchecked.clone(),
        concerns: results.concerns.clone(),
        assumptions: results.assumptions.clone(),
        approved: backlog.stories.iter().filter(is_approved).map(|story| story.id.clone()).collect(),
        last_result: results.last_result.clone(),
        remarks: results.remarks.clone(),
    }
}
