//! What the journal's events say of the runs so far.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use chrono::{DateTime, Local};
use serde::Serialize;

use super::view::{State, StoryView};
use crate::backlog::{Story, StoryId};
use crate::journal::{AttemptReport, Event, Journal, Pace, Pass, Stamped, StoryRecord, StoryStatus, Summary};
use crate::workspace::{CommitId, ShelfId};

pub struct PastAttempt {
    pub title: String,
    pub started: DateTime<Local>,
    pub logs: String,
    /// The agent that was called last to do the work, and its model. Empty in the journal of an older release.
    pub agent: String,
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
    /// Whether the latest run has nothing left to do but wait for a person.
    pub is_waiting_for_person: bool,
    pub pace: Pace,
}

/// What a story's pass has left for a person to look at.
#[derive(Default, Serialize)]
pub struct SignOff {
    pub unchecked: Vec<String>,
    pub concerns: Vec<String>,
    pub assumptions: Vec<String>,
}

impl SignOff {
    pub fn is_empty(&self) -> bool {
        self.unchecked.is_empty() && self.concerns.is_empty() && self.assumptions.is_empty()
    }
}

impl RunHistory {
    pub fn read(journal: &Path, backlog: &str) -> Result<Self> {
        // The runs on another file may turn out to be this one's, if it is an archived copy.
        let mut all: HashMap<String, Self> = HashMap::new();
        let mut latest = String::new();
        Journal::events(journal, |stamped| {
            match &stamped.event {
                Event::RunStarted { backlog, .. } => latest.clone_from(backlog),
                Event::Archived { backlog, to } => {
                    let moved = all.remove(backlog).unwrap_or_default();
                    all.insert(to.clone(), moved);
                    return latest.clear();
                }
                _ => {}
            }
            all.entry(latest.clone()).or_default().add(stamped);
        })?;
        let name = Stamped::safe(backlog);
        Ok(Self { is_latest: latest == name, ..all.remove(&name).unwrap_or_default() })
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
            let mut record = StoryRecord::default();
            let (state, why) = match &attempt.finished {
                _ if attempt.parked.is_some() => (State::Parked, attempt.parked.clone()),
                Some((_, report)) if report.passed => {
                    let AttemptReport { files, summary, proof, concerns, assumptions, .. } = report.clone();
                    let passes = vec![Pass { change: files, commit: attempt.commit.clone(), summary }];
                    record = StoryRecord {
                        status: StoryStatus::Passed(0),
                        passes,
                        proof,
                        concerns,
                        assumptions,
                        ..record
                    };
                    (State::Passed, None)
                }
                Some((_, report)) => (State::Ready, report.failure.as_ref().map(|it| it.summary.clone())),
                None => (if running { State::Running } else { State::Ready }, None),
            };
            let story = Story {
                id: id.clone(),
                title: title.clone(),
                done: state == State::Passed,
                ..Story::default()
            };
            StoryView { story, state, why, record }
        };
        latest.into_iter().map(view).collect()
    }

    /// Oldest first. An earlier PRD's story with the same id does not count.
    pub fn attempts_at(&self, StoryView { story, record, .. }: &StoryView) -> Vec<&PastAttempt> {
        let attempts = self.attempts.get(&*Stamped::safe(&story.id)).into_iter().flatten();
        let titles = record.earlier_titles.iter().chain([&record.name.title, &story.title]);
        let titles: Vec<String> = titles.map(|title| Stamped::safe(title)).collect();
        attempts.filter(|attempt| titles.contains(&attempt.title)).collect()
    }

    /// The attempt whose findings stand for the story.
    pub fn judged(&self, view: &StoryView) -> Option<&AttemptReport> {
        let mut finished =
            self.attempts_at(view).into_iter().filter_map(|attempt| Some(&attempt.finished.as_ref()?.1));
        // A repair after the closing pass is judged by commands alone, so the pass before it has the criteria.
        let full_pass = finished.clone().rfind(|it| view.is_proven() && it.passed && !it.criteria.is_empty());
        full_pass.or(finished.next_back())
    }

    pub fn sign_off(&self, view: &StoryView) -> SignOff {
        if !view.is_proven() {
            return SignOff::default();
        }
        let judged = self.judged(view).filter(|attempt| attempt.passed);
        let was_judged =
            |text: &String| judged.iter().flat_map(|it| &it.criteria).any(|it| it.text.trim() == text.trim());
        let criteria = view.story.criteria.iter().map(|criterion| Stamped::safe(&criterion.text));
        let listed = judged.iter().flat_map(|attempt| attempt.unchecked.clone());
        let unchecked = listed.chain(criteria.filter(|text| !was_judged(text)));
        SignOff {
            unchecked: unchecked.filter(|_| !view.record.is_signed_off).collect(),
            concerns: view.record.concerns.iter().map(|text| Stamped::safe(text)).collect(),
            assumptions: view.record.assumptions.iter().map(|text| Stamped::safe(text)).collect(),
        }
    }

    fn latest(&mut self, story: &str) -> Option<&mut PastAttempt> {
        self.attempts.get_mut(story)?.last_mut()
    }

    fn add(&mut self, Stamped { event, time }: Stamped) -> Option<()> {
        let sum = |total: Option<f64>, cost: Option<f64>| total.into_iter().chain(cost).reduce(|a, b| a + b);
        self.waiting = None;
        match event {
            Event::RunStarted { .. } => {
                self.runs.push((time, None));
                (self.pace, self.is_waiting_for_person) = (Pace::Running, false);
            }
            Event::WaitingForPerson { .. } => self.is_waiting_for_person = true,
            Event::PaceChanged { pace } => (self.pace, self.is_waiting_for_person) = (pace, false),
            Event::RunFinished(summary) => self.runs.last_mut()?.1 = Some(summary),
            Event::Waiting { reason, until } => self.waiting = Some((reason, until)),
            Event::AttemptStarted { story, title, logs, .. } => {
                let attempt = PastAttempt {
                    title,
                    started: time,
                    logs,
                    finished: None,
                    tokens: 0,
                    cost_usd: None,
                    commit: None,
                    shelf: None,
                    parked: None,
                    agent: String::new(),
                };
                self.attempts.entry(story).or_default().push(attempt);
            }
            Event::AgentFinished { story, role, agent, model, tokens, cost_usd } => {
                (self.tokens, self.cost_usd) =
                    (self.tokens.saturating_add(tokens), sum(self.cost_usd, cost_usd));
                let attempt = self.latest(&story)?;
                if role == "implement" {
                    attempt.agent = model.map_or(agent.clone(), |model| format!("{agent} with {model}"));
                }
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
