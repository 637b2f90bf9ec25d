//! Where every story stands. Pure.

use serde::Serialize;

use crate::backlog::{Backlog, Story, StoryId};
use crate::base::text;
use crate::journal::{History, StoryName, StoryStatus};
use crate::verify::proof::Proof;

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
    /// Whether it is done because ralph-flow passed it, and not on somebody's word.
    pub is_proven: bool,
    pub proof: Proof,
}

pub struct Overview {
    pub backlog: String,
    pub project: String,
    pub running: bool,
    pub next: Option<StoryId>,
    pub stories: Vec<StoryView>,
}

impl Overview {
    /// `name` is what the journal knows the backlog by.
    pub fn new(name: String, backlog: &Backlog, history: &History, running: bool) -> Self {
        let record = |story: &Story| history.get(&StoryName::new(name.clone(), story));
        let is_running = |story: &Story| running && record(story).is_some_and(|record| record.is_running());
        let view = |story: &Story| {
            let record = record(story).cloned().unwrap_or_default();
            let waits = waits_for(backlog, story);
            let is_proven = story.done && matches!(record.status, StoryStatus::Passed(_));
            let (state, why) = match record.status {
                _ if story.done => (State::Passed, None),
                _ if is_running(story) => (State::Running, None),
                _ if story.human => (State::Human, waits),
                _ if waits.is_some() => (State::Blocked, waits),
                StoryStatus::Parked(reason) => (State::Parked, Some(text::safe(&reason))),
                _ => (State::Ready, record.start.map(|_| IN_PROGRESS.to_owned())),
            };
            StoryView {
                story: story.clone(),
                state,
                why,
                is_proven,
                proof: if is_proven { record.proof } else { Proof::None },
            }
        };
        let mut ready = backlog.ready();
        ready.retain(|story| !is_running(story));
        Self {
            project: backlog.project.clone(),
            next: history.first_of(&name, &ready).map(|story| story.id.clone()),
            stories: backlog.stories.iter().map(view).collect(),
            backlog: name.clone(),
            running,
        }
    }
}

pub const IN_PROGRESS: &str = "in progress; its edits are in the tree";

/// Who or what an open story waits for, if anything.
pub fn waits_for(backlog: &Backlog, story: &Story) -> Option<String> {
    let blockers = backlog.waiting_for(story);
    let awaited: Vec<&str> =
        blockers.iter().map(|id| &**id).chain(story.human.then_some("a person (HITL)")).collect();
    (!awaited.is_empty()).then(|| format!("waits for {}", text::listed(&awaited, 8)))
}
