//! What the steps so far add up to. Pure.

use std::collections::{HashMap, HashSet};

use super::{Landing, Start, Step, StoryName, Watched};
use crate::backlog::{Story, StoryKey};
use crate::verify::Failure;
use crate::workspace::{OwnChanges, ShelfId, TreeId};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum StoryStatus {
    #[default]
    Open,
    /// With its place in the order of passing.
    Passed(u64),
    Parked(String),
    /// It passed once, and later work broke its commands.
    Broken,
}

#[derive(Clone, Debug, Default)]
pub struct StoryRecord {
    pub name: StoryName,
    pub status: StoryStatus,
    /// Set while the story is in progress.
    pub start: Option<Start>,
    /// The tree when a run stopped in order. Without it, a story in progress is running or was killed.
    pub left: Option<TreeId>,
    pub landing: Option<Landing>,
    pub failure: Option<Failure>,
    pub shelf: Option<ShelfId>,
}

impl StoryRecord {
    pub fn is_running(&self) -> bool {
        self.start.is_some() && self.left.is_none()
    }

    fn end(&mut self, status: StoryStatus) {
        (self.status, self.start, self.left, self.landing) = (status, None, None, None);
    }
}

#[derive(Debug, Default)]
pub struct History {
    stories: HashMap<(String, StoryKey), StoryRecord>,
    passes: u64,
    /// The backlogs with a story that passed since their last closing pass.
    pub unaudited: HashSet<String>,
    /// Set if a run is guarding these files, or was killed while it did.
    pub watched: Option<Watched>,
    pub own_changes: OwnChanges,
}

impl History {
    pub fn of(&self, backlog: &str, story: &Story) -> Option<&StoryRecord> {
        self.stories
            .get(&(backlog.to_owned(), story.key.clone()))
            .filter(|past| past.name.title == story.title)
    }

    /// The first of these stories, unless another was left in progress.
    pub fn first_of<'a>(&self, backlog: &str, ready: &[&'a Story]) -> Option<&'a Story> {
        let left: Vec<&StoryName> =
            self.in_progress().map(|past| &past.name).filter(|name| name.backlog == backlog).collect();
        let was_left = |story: &&&Story| left.iter().any(|name| name.key == story.key);
        ready.iter().find(was_left).or(ready.first()).copied()
    }

    pub fn in_progress(&self) -> impl Iterator<Item = &StoryRecord> {
        self.stories.values().filter(|past| past.start.is_some())
    }

    fn past(&mut self, name: StoryName) -> &mut StoryRecord {
        let past = self.stories.entry((name.backlog.clone(), name.key.clone())).or_default();
        if past.name.title != name.title {
            *past = StoryRecord::default();
        }
        past.name = name;
        past
    }

    pub fn apply(&mut self, step: Step) {
        match step {
            Step::Guarding(watched) => self.watched = Some(watched),
            Step::StoodDown => self.watched = None,
            Step::Began { story, start } => {
                let past = self.past(story);
                past.end(if past.status == StoryStatus::Broken {
                    StoryStatus::Broken
                } else {
                    StoryStatus::Open
                });
                past.start = Some(start);
            }
            Step::Failed { story, failure, shelf } => {
                let past = self.past(story);
                (past.failure, past.landing, past.shelf) = (Some(failure), None, shelf);
            }
            Step::Verified { story, landing } => self.past(story).landing = Some(landing),
            Step::Passed { story, uncommitted } => {
                self.passes += 1;
                self.own_changes.add_passed(&uncommitted);
                self.unaudited.insert(story.backlog.clone());
                let status = StoryStatus::Passed(self.passes);
                let past = self.past(story);
                past.end(status);
                (past.failure, past.shelf) = (None, None);
            }
            Step::Parked { story, reason, shelf } => {
                let past = self.past(story);
                past.end(StoryStatus::Parked(reason));
                past.shelf = shelf.or(past.shelf.take());
            }
            Step::Left { story, tree } => self.past(story).left = Some(tree),
            Step::Dropped { story, shelf } => {
                let past = self.past(story);
                past.end(past.status.clone());
                past.shelf = shelf.or(past.shelf.take());
            }
            Step::Broke { story, failure } => {
                let past = self.past(story);
                (past.status, past.failure) = (StoryStatus::Broken, Some(failure));
            }
            Step::Overruled { story } => self.past(story).status = StoryStatus::Open,
            Step::Audited { backlog } => _ = self.unaudited.remove(&backlog),
            Step::Written { deltas } => self.own_changes.add_written(&deltas),
            Step::OwnChanges(own_changes) => self.own_changes = own_changes,
        }
    }
}
