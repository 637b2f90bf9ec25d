//! Where every story stands, worked out from the backlog and the journal's records. It does no I/O.

use std::collections::HashSet;

use serde::Serialize;

use crate::backlog::{Backlog, Story, StoryId};
use crate::base::text;
use crate::journal::{Doing, History, Stamped, StoryName, StoryRecord, StoryStatus};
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

/// The criterion that asks for a concern about a story to be dealt with.
pub fn as_mended(story: &StoryId, concern: &str) -> String {
    format!("This concern about {story} no longer holds: {}", concern.trim())
}

pub struct StoryView {
    /// The story, with the criteria that people have added.
    pub story: Story,
    pub state: State,
    /// Why the story is not done, where the state alone doesn't say.
    pub why: Option<String>,
    pub record: StoryRecord,
    /// Whether the story waits for one that is skipped or missing, and so will never be done.
    pub is_stranded: bool,
}

impl StoryView {
    /// `is_live` says whether a run is live.
    pub fn new(backlog: &Backlog, story: &Story, mut record: StoryRecord, is_live: bool) -> Self {
        // Reports match the evidence with the criteria in events, which are masked.
        let evidence = &mut record.evidence;
        for text in evidence.reviewed.iter_mut().map(|it| &mut it.criterion).chain(&mut evidence.unchecked) {
            *text = Stamped::safe(text);
        }
        let waits = waits_for(backlog, story);
        let (state, why) = match &record.status {
            _ if story.done => (State::Passed, None),
            _ if story.skip.is_some() => (State::Skipped, story.skip.clone()),
            _ if is_live && record.is_running() => (State::Running, None),
            _ if backlog.open_blockers(story).next().is_some() => (State::Blocked, waits),
            _ if backlog.needs_person(story) => (State::Human, waits),
            StoryStatus::Parked(reason) => (State::Parked, Some(text::safe(reason))),
            _ => (State::Ready, in_progress(&record)),
        };
        let is_lost = |id: &StoryId| backlog.by_id(id).is_none_or(|blocker| blocker.skipped().is_some());
        let is_stranded = state == State::Blocked && backlog.open_blockers(story).any(is_lost);
        Self { story: record.amend(story), state, why, record, is_stranded }
    }

    /// Whether the story is done because ralph-flow passed it, and not on somebody's word.
    pub fn is_proven(&self) -> bool {
        self.story.done && matches!(self.record.status, StoryStatus::Passed(_))
    }

    pub fn awaits_approval(&self) -> bool {
        self.story.done && self.record.awaits_approval()
    }

    /// Whether the story keeps the backlog from being complete until the user acts, and they can act on it now.
    pub fn needs_person(&self) -> bool {
        matches!(self.state, State::Parked | State::Human) || self.is_stranded || self.awaits_approval()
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
    pub owes_closing_pass: bool,
    /// What the live run is doing.
    pub doing: Doing,
}

impl Overview {
    /// `name` is the backlog's name in the journal.
    pub fn new(name: String, backlog: &Backlog, history: &History, running: bool) -> Self {
        let record = |story: &Story| history.get(&StoryName::new(name.clone(), story));
        let criteria = backlog.stories.iter().flat_map(|story| &story.criteria);
        let taken_up: HashSet<&str> = criteria.map(|it| it.text.as_str()).collect();
        let view = |story: &Story| {
            let mut record = record(story).cloned().unwrap_or_default();
            record.concerns.retain(|concern| !taken_up.contains(&*as_mended(&story.id, concern)));
            StoryView::new(backlog, story, record, running)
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
            owes_closing_pass: history.unaudited.contains(&name),
            doing: Doing::default(),
            backlog: name.clone(),
            running,
        }
    }

    pub fn is_running(&self, id: &StoryId) -> bool {
        self.stories.iter().any(|view| view.story.id == *id && view.state == State::Running)
    }
}

/// Says where a story's edits are, if a run has left the story unfinished.
pub fn in_progress(record: &StoryRecord) -> Option<String> {
    match (&record.start, &record.shelf) {
        (Some(start), _) if start.slot.is_copy() && record.landing.is_none() => {
            Some("in progress, in a copy".to_owned())
        }
        (Some(_), _) => Some("in progress; its edits are in the tree".to_owned()),
        (None, Some(shelf)) if record.is_unfinished => {
            Some(format!("in progress; the next run goes on with {shelf} from the shelf"))
        }
        (None, _) => None,
    }
}

/// Who or what an open story waits for, if anything.
pub fn waits_for(backlog: &Backlog, story: &Story) -> Option<String> {
    let named = |id: StoryId| match backlog.by_id(&id).map(Story::skipped) {
        Some(None) => id.to_string(),
        Some(Some(why)) => format!("{id} ({why})"),
        None => format!("{id} (not found)"),
    };
    let person = backlog.needs_person(story).then(|| "a person".to_owned());
    let awaited: Vec<String> = backlog.waiting_for(story).into_iter().map(named).chain(person).collect();
    (!awaited.is_empty()).then(|| format!("waits for {}", text::listed(&awaited, 8)))
}
