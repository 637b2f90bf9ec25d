//! What the journal's events say of the runs so far.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::Result;
use chrono::{DateTime, Local};

use super::view::{State, StoryView};
use crate::backlog::{Story, StoryId};
use crate::journal::{AttemptReport, Event, Journal, Stamped, Summary};
use crate::workspace::{CommitId, ShelfId};

pub struct PastAttempt {
    pub title: String,
    pub started: DateTime<Local>,
    /// `None` while it runs, or if its run was killed.
    pub finished: Option<(DateTime<Local>, AttemptReport)>,
    pub tokens: u64,
    pub cost_usd: Option<f64>,
    pub commit: Option<CommitId>,
    pub shelf: Option<ShelfId>,
    /// Why the story was parked after it.
    pub parked: Option<String>,
}

/// The journal's events for one backlog.
#[derive(Default)]
pub struct RunHistory {
    attempts: HashMap<StoryId, Vec<PastAttempt>>,
    /// Each run's start, and its summary if it has ended in order.
    pub runs: Vec<(DateTime<Local>, Option<Summary>)>,
    pub tokens: u64,
    pub cost_usd: Option<f64>,
    /// Why and until when the latest run is waiting.
    pub waiting: Option<(String, DateTime<Local>)>,
    /// Whether the latest run of all was on this backlog.
    pub is_latest: bool,
    approved: HashSet<StoryId>,
}

impl RunHistory {
    pub fn read(journal: &Path, backlog: &str) -> Result<Self> {
        let mut history = Self::default();
        Journal::events(journal, |stamped| {
            match &stamped.event {
                Event::RunStarted { backlog: name, .. } => history.is_latest = name == backlog,
                // These also come between runs, and name no backlog.
                Event::StoryApproved { story } => _ = history.approved.insert(story.clone()),
                Event::StoryReopened { story, .. } => _ = history.approved.remove(story),
                _ => {}
            }
            if history.is_latest {
                history.add(stamped);
            }
        })?;
        Ok(history)
    }

    pub fn is_approved(&self, story: &Story) -> bool {
        self.approved.contains(&*Stamped::safe(&story.id))
    }

    /// The stories that were attempted, in that order, for a backlog that has no file to read them from.
    pub fn recall(&self, running: bool) -> Vec<StoryView> {
        let mut latest = HashMap::new();
        for (id, attempts) in &self.attempts {
            latest.extend(attempts.iter().map(|attempt| ((id, &attempt.title), attempt)));
        }
        let mut latest: Vec<_> = latest.into_iter().collect();
        latest.sort_by_key(|(_, attempt)| attempt.started);
        let view = |((id, title), attempt): ((&StoryId, &String), &PastAttempt)| {
            let (state, why) = match &attempt.finished {
                _ if attempt.parked.is_some() => (State::Parked, attempt.parked.clone()),
                Some((_, report)) if report.passed => (State::Passed, None),
                Some((_, report)) => (State::Ready, report.failure.as_ref().map(|it| it.summary.clone())),
                None => (if running { State::Running } else { State::Ready }, None),
            };
            let done = state == State::Passed;
            let story = Story { id: id.clone(), title: title.clone(), done, ..Story::default() };
            let proof = attempt.finished.as_ref().filter(|_| done).map(|(_, report)| report.proof);
            StoryView { story, state, why, is_proven: done, proof: proof.unwrap_or_default() }
        };
        latest.into_iter().map(view).collect()
    }

    /// Oldest first. An earlier PRD's story with the same id does not count.
    pub fn attempts_at(&self, story: &Story) -> Vec<&PastAttempt> {
        let attempts = self.attempts.get(&*Stamped::safe(&story.id)).into_iter().flatten();
        let title = Stamped::safe(&story.title);
        attempts.filter(|attempt| attempt.title == title).collect()
    }

    fn latest(&mut self, story: &str) -> Option<&mut PastAttempt> {
        self.attempts.get_mut(story)?.last_mut()
    }

    fn add(&mut self, Stamped { event, time }: Stamped) -> Option<()> {
        let sum = |total: Option<f64>, cost: Option<f64>| total.into_iter().chain(cost).reduce(|a, b| a + b);
        self.waiting = None;
        match event {
            Event::RunStarted { .. } => self.runs.push((time, None)),
            Event::RunFinished(summary) => self.runs.last_mut()?.1 = Some(summary),
            Event::Waiting { reason, until } => self.waiting = Some((reason, until)),
            Event::AttemptStarted { story, title, .. } => {
                let attempt = PastAttempt {
                    title,
                    started: time,
                    finished: None,
                    tokens: 0,
                    cost_usd: None,
                    commit: None,
                    shelf: None,
                    parked: None,
                };
                self.attempts.entry(story).or_default().push(attempt);
            }
            Event::AgentFinished { story, tokens, cost_usd, .. } => {
                (self.tokens, self.cost_usd) =
                    (self.tokens.saturating_add(tokens), sum(self.cost_usd, cost_usd));
                let attempt = self.latest(&story)?;
                (attempt.tokens, attempt.cost_usd) =
                    (attempt.tokens.saturating_add(tokens), sum(attempt.cost_usd, cost_usd));
            }
            Event::AttemptFinished(attempt) => {
                let latest = self.latest(&attempt.story)?;
                latest.finished = Some((time, attempt));
            }
            Event::StoryPassed { story, commit, .. } => self.latest(&story)?.commit = commit,
            Event::StoryParked { story, shelf, reason, .. } => {
                let latest = self.latest(&story)?;
                (latest.shelf, latest.parked) = (shelf, Some(reason));
            }
            _ => {}
        }
        Some(())
    }
}
