//! Where every story stands, and what the journal remembers of the runs so far.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use chrono::{DateTime, Local};
use serde::Serialize;

use crate::backlog::Story;
use crate::journal::{Attempt, Event, Journal, Stamped, Summary};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Passed,
    Ready,
    Blocked,
    Human,
    Parked,
    Running,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Ready => "ready",
            Self::Blocked => "blocked",
            Self::Human => "human",
            Self::Parked => "parked",
            Self::Running => "running",
        }
    }
}

pub struct StoryView {
    pub story: Story,
    pub state: State,
    /// Why it is not done, where the state alone doesn't say.
    pub why: Option<String>,
}

pub struct Overview {
    pub backlog: String,
    pub project: String,
    pub running: bool,
    pub next: Option<String>,
    pub stories: Vec<StoryView>,
}

pub struct PastAttempt {
    pub title: String,
    pub started: DateTime<Local>,
    /// `None` while it runs, or if its run was killed.
    pub finished: Option<(DateTime<Local>, Attempt)>,
    pub tokens: u64,
    pub cost_usd: Option<f64>,
    pub commit: Option<String>,
    pub shelf: Option<String>,
}

/// The journal's events for one backlog.
#[derive(Default)]
pub struct Chronicle {
    attempts: HashMap<String, Vec<PastAttempt>>,
    /// Each run's start, and its summary if it has ended in order.
    pub runs: Vec<(DateTime<Local>, Option<Summary>)>,
    pub tokens: u64,
    pub cost_usd: Option<f64>,
    /// Why and until when the latest run is waiting.
    pub waiting: Option<(String, DateTime<Local>)>,
}

impl Chronicle {
    pub fn read(journal: &Path, backlog: &str) -> Result<Self> {
        let (mut chronicle, mut is_ours) = (Self::default(), false);
        Journal::events(journal, |stamped| {
            if let Event::RunStarted { backlog: name, .. } = &stamped.event {
                is_ours = name == backlog;
            }
            if is_ours {
                chronicle.add(stamped);
            }
        })?;
        Ok(chronicle)
    }

    /// Oldest first. An earlier PRD's story with the same id does not count.
    pub fn attempts_at(&self, story: &Story) -> Vec<&PastAttempt> {
        let attempts = self.attempts.get(&Stamped::safe(&story.id)).into_iter().flatten();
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
            Event::StoryParked { story, shelf, .. } => self.latest(&story)?.shelf = shelf,
            _ => {}
        }
        Some(())
    }
}
