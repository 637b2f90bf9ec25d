//! What the journal's events say of the runs so far.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use chrono::{DateTime, Local};
use itertools::Itertools;
use serde::Serialize;

use super::view::{State, StoryView};
use crate::agent::Usage;
use crate::backlog::{Story, StoryId};
use crate::git::{CommitId, ShelfId};
use crate::journal::{
    AttemptReport, Event, Journal, Pass, RunState, Stamped, StoryRecord, StoryStatus, Summary,
};

pub struct PastAttempt {
    pub title: String,
    /// The attempt's number among those at its story in its run.
    pub number: u32,
    pub started: DateTime<Local>,
    pub logs: String,
    /// The agent that was called last to do the work, and its model. Empty in the journal of an older release.
    pub agent: String,
    /// When the attempt ended, and its report. `None` while it runs, or if its run was killed.
    pub finished: Option<(DateTime<Local>, AttemptReport)>,
    pub spent: Usage,
    pub commit: Option<CommitId>,
    pub shelf: Option<ShelfId>,
    /// Why the story was parked after this attempt, if it was.
    pub parked: Option<String>,
}

/// The journal's events for one backlog.
#[derive(Default)]
pub struct RunHistory {
    attempts: HashMap<StoryId, Vec<PastAttempt>>,
    /// Each run's start, and its summary unless the run is still live or was killed.
    pub runs: Vec<(DateTime<Local>, Option<Summary>)>,
    pub spent: Usage,
    /// How the latest of these runs stands.
    pub latest_run: RunState,
    /// Whether the latest run of all was on this backlog.
    pub is_latest: bool,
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
        // Every backlog's history is collected, since an `Archived` event may move one of them to the name that is
        // wanted.
        let mut all: HashMap<String, Self> = HashMap::new();
        let mut latest = String::new();
        Journal::events(journal, |stamped| {
            match &stamped.event {
                Event::RunStarted { backlog, .. } => latest.clone_from(backlog),
                Event::Archived { backlog, to } => {
                    let moved = all.remove(backlog).unwrap_or_default();
                    all.insert(to.clone(), moved);
                    latest.clear();
                    return;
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
            StoryView { story, state, why, record, is_stranded: false }
        };
        latest.into_iter().map(view).collect()
    }

    /// The attempts at a story, oldest first. Those at an earlier PRD's story with the same id do not count.
    pub fn attempts_at(&self, StoryView { story, record, .. }: &StoryView) -> Vec<&PastAttempt> {
        let attempts = self.attempts.get(&*Stamped::safe(&story.id)).into_iter().flatten();
        let titles = record.earlier_titles.iter().chain([&record.name.title, &story.title]);
        let titles: Vec<String> = titles.map(|title| Stamped::safe(title)).collect();
        attempts.filter(|attempt| titles.contains(&attempt.title)).collect()
    }

    /// The report that is shown as the story's evidence: its last full pass if it is proven, or else its latest
    /// attempt.
    pub fn judged(&self, view: &StoryView) -> Option<&AttemptReport> {
        let mut finished =
            self.attempts_at(view).into_iter().filter_map(|attempt| Some(&attempt.finished.as_ref()?.1));
        // A repair after the closing pass is judged only by what was broken, so the pass before it has the criteria.
        let full_pass = finished
            .clone()
            .rfind(|it| view.is_proven() && it.passed && !it.is_repair && !it.criteria.is_empty());
        full_pass.or(finished.next_back())
    }

    pub fn sign_off(&self, view: &StoryView) -> SignOff {
        if !view.is_proven() {
            return SignOff::default();
        }
        let judged = self.judged(view).filter(|attempt| attempt.passed);
        let evidence = &view.record.evidence;
        let was_judged = |text: &String| {
            judged.iter().flat_map(|it| &it.criteria).any(|it| it.text.trim() == text.trim())
                || evidence.of(text).is_some()
        };
        let criteria = view.story.criteria.iter().map(|criterion| Stamped::safe(&criterion.text));
        let listed = judged.iter().flat_map(|attempt| attempt.unchecked.clone());
        // The closing pass may have settled a criterion since, or have been unable to.
        let listed = listed.filter(|text| evidence.of(text).is_none() || evidence.unchecked.contains(text));
        let unjudged = criteria.filter(|text| !was_judged(text));
        let unchecked = listed.chain(unjudged).chain(evidence.unchecked.clone()).unique();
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
        self.latest_run.add(&event, time);
        match event {
            Event::RunStarted { .. } => self.runs.push((time, None)),
            Event::RunFinished(summary) => self.runs.last_mut()?.1 = Some(summary),
            Event::AttemptStarted { story, title, logs, attempt: number, .. } => {
                let attempt = PastAttempt {
                    title,
                    number,
                    started: time,
                    logs,
                    finished: None,
                    spent: Usage::default(),
                    commit: None,
                    shelf: None,
                    parked: None,
                    agent: String::new(),
                };
                self.attempts.entry(story).or_default().push(attempt);
            }
            Event::AgentFinished { story, role, agent, model, usage } => {
                self.spent.add(usage);
                let attempt = self.latest(&story)?;
                if role == "implement" {
                    attempt.agent = model.map_or(agent.clone(), |model| format!("{agent} with {model}"));
                }
                attempt.spent.add(usage);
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
