//! Where every story stands. Pure.

use serde::Serialize;

use crate::backlog::{Backlog, Story, StoryId};
use crate::base::text;
use crate::journal::{History, StoryName, StoryRecord, StoryStatus};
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
    Skipped,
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
            Self::Skipped => "skipped",
        }
    }
}

pub struct StoryView {
    /// With the criteria that people have added.
    pub story: Story,
    pub state: State,
    /// Why it is not done, where the state alone doesn't say.
    pub why: Option<String>,
    pub record: StoryRecord,
}

impl StoryView {
    /// `is_live` says whether a run is.
    pub fn new(backlog: &Backlog, story: &Story, record: StoryRecord, is_live: bool) -> Self {
        let waits = waits_for(backlog, story);
        let (state, why) = match &record.status {
            _ if story.done => (State::Passed, None),
            _ if story.skip.is_some() => (State::Skipped, story.skip.clone()),
            _ if is_live && record.is_running() => (State::Running, None),
            _ if backlog.needs_person(story) => (State::Human, waits),
            _ if waits.is_some() => (State::Blocked, waits),
            StoryStatus::Parked(reason) => (State::Parked, Some(text::safe(reason))),
            _ => (State::Ready, record.start.as_ref().map(|_| IN_PROGRESS.to_owned())),
        };
        Self { story: record.amend(story), state, why, record }
    }

    /// Whether it is done because ralph-flow passed it, and not on somebody's word.
    pub fn is_proven(&self) -> bool {
        self.story.done && matches!(self.record.status, StoryStatus::Passed(_))
    }

    pub fn is_approved(&self) -> bool {
        self.story.done && self.record.status == StoryStatus::Approved
    }

    pub fn proof(&self) -> Proof {
        if self.is_proven() { self.record.proof } else { Proof::None }
    }
}

pub struct Overview {
    pub backlog: String,
    pub project: String,
    pub running: bool,
    pub next: Option<StoryId>,
    pub stories: Vec<StoryView>,
    /// The notes that `steer` has given while any of these stories was open.
    pub steering: Vec<String>,
    /// What the backlog holds that no run will act on.
    pub notices: Vec<String>,
}

impl Overview {
    /// `name` is what the journal knows the backlog by.
    pub fn new(name: String, backlog: &Backlog, history: &History, running: bool) -> Self {
        let record = |story: &Story| history.get(&StoryName::new(name.clone(), story));
        let view = |story: &Story| {
            StoryView::new(backlog, story, record(story).cloned().unwrap_or_default(), running)
        };
        let mut ready = backlog.ready();
        // A live run does not take up a parked story again by itself.
        let is_taken = |it: &StoryRecord| it.is_running() || matches!(it.status, StoryStatus::Parked(_));
        ready.retain(|story| !running || !record(story).is_some_and(is_taken));
        Self {
            project: backlog.project.clone(),
            next: history.first_of(&name, &ready).map(|story| story.id.clone()),
            stories: backlog.stories.iter().map(view).collect(),
            steering: history.steering(&name, backlog, |_| true),
            notices: history.notices(&name, backlog),
            backlog: name.clone(),
            running,
        }
    }
}

pub const IN_PROGRESS: &str = "in progress; its edits are in the tree";

/// Who or what an open story waits for, if anything.
pub fn waits_for(backlog: &Backlog, story: &Story) -> Option<String> {
    let named = |id: StoryId| match backlog.by_id(&id).map(Story::skipped) {
        Some(None) => id.to_string(),
        Some(Some(why)) => format!("{id} ({why})"),
        None => format!("{id} (not found)"),
    };
    let person = backlog.needs_person(story).then(|| "a person (HITL)".to_owned());
    let awaited: Vec<String> = backlog.waiting_for(story).into_iter().map(named).chain(person).collect();
    (!awaited.is_empty()).then(|| format!("waits for {}", text::listed(&awaited, 8)))
}
