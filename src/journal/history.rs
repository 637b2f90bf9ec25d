//! What the steps so far add up to. Pure.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{Landing, Start, Step, StoryName, Watched};
use crate::backlog::{Story, StoryKey};
use crate::tree::OwnChanges;
use crate::verify::Failure;
use crate::verify::proof::Proof;
use crate::workspace::{Delta, RepoPath, ShelfId, TreeId};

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
    /// The files that it changed when it passed.
    pub files: Vec<RepoPath>,
    pub proof: Proof,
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
    /// Every edit that a stopped story has left. They outlast its record, which another PRD's story can replace.
    left_edits: HashMap<StoryName, Vec<Delta>>,
    passes: u64,
    /// The backlogs with a story that passed since their last closing pass.
    pub unaudited: HashSet<String>,
    /// Set if a run is guarding these files, or was killed while it did.
    pub watched: Option<Watched>,
    pub own_changes: OwnChanges,
    pub delivered: BTreeSet<RepoPath>,
}

impl History {
    pub fn get(&self, story: &StoryName) -> Option<&StoryRecord> {
        let record = self.stories.get(&(story.backlog.clone(), story.key.clone()));
        record.filter(|record| record.name.title == story.title)
    }

    /// The first of these stories, unless another was left in progress.
    pub fn first_of<'a>(&self, backlog: &str, ready: &[&'a Story]) -> Option<&'a Story> {
        let left: Vec<&StoryName> =
            self.in_progress().map(|record| &record.name).filter(|name| name.backlog == backlog).collect();
        let was_left = |story: &&&Story| left.iter().any(|name| name.key == story.key);
        ready.iter().find(was_left).or(ready.first()).copied()
    }

    pub fn in_progress(&self) -> impl Iterator<Item = &StoryRecord> {
        self.stories.values().filter(|record| record.start.is_some())
    }

    pub fn left_edits(&self, story: &StoryName) -> &[Delta] {
        self.left_edits.get(story).map_or(&[], Vec::as_slice)
    }

    pub fn shelf_ids(&self) -> impl Iterator<Item = &ShelfId> {
        self.stories.values().filter_map(|record| record.shelf.as_ref())
    }

    fn record(&mut self, name: StoryName) -> &mut StoryRecord {
        let record = self.stories.entry((name.backlog.clone(), name.key.clone())).or_default();
        if record.name.title != name.title {
            *record = StoryRecord::default();
        }
        record.name = name;
        record
    }

    pub fn apply(&mut self, step: Step) {
        match step {
            Step::Guarding(watched) => self.watched = Some(watched),
            Step::StoodDown => self.watched = None,
            Step::Began { story, start } => {
                let record = self.record(story);
                record.end(if record.status == StoryStatus::Broken {
                    StoryStatus::Broken
                } else {
                    StoryStatus::Open
                });
                record.start = Some(start);
            }
            Step::Failed { story, failure, shelf } => {
                let record = self.record(story);
                (record.failure, record.landing, record.shelf) = (Some(failure), None, shelf);
            }
            Step::Verified { story, landing } => {
                let record = self.record(story);
                record.landing = Some(landing);
                record.left = None;
            }
            Step::Passed { story, uncommitted } => {
                self.passes += 1;
                self.left_edits.remove(&story);
                self.own_changes.add_passed(&uncommitted);
                self.unaudited.insert(story.backlog.clone());
                let status = StoryStatus::Passed(self.passes);
                let record = self.record(story);
                if let Some(landing) = record.landing.take() {
                    record.files.extend(Delta::paths(&landing.on_disk));
                    // A repair is judged by its commands alone, which leaves the first pass standing.
                    if record.status != StoryStatus::Broken {
                        record.proof = landing.proof;
                    }
                }
                record.end(status);
                (record.failure, record.shelf) = (None, None);
            }
            Step::Parked { story, reason, shelf } => {
                let record = self.record(story);
                record.end(StoryStatus::Parked(reason));
                record.shelf = shelf.or(record.shelf.take());
            }
            Step::Left { story, tree, edits } => {
                let known = self.left_edits.entry(story.clone()).or_default();
                let again: HashSet<&Delta> = edits.iter().collect();
                known.retain(|edit| !again.contains(edit));
                known.extend(edits);
                self.record(story).left = Some(tree);
            }
            Step::Dropped { story, shelf } => {
                let record = self.record(story);
                record.end(record.status.clone());
                record.shelf = shelf.or(record.shelf.take());
            }
            Step::Broke { story, failure } => {
                let record = self.record(story);
                (record.status, record.failure) = (StoryStatus::Broken, Some(failure));
            }
            Step::Overruled { story } => self.record(story).status = StoryStatus::Open,
            Step::Audited { backlog } => _ = self.unaudited.remove(&backlog),
            Step::Written { deltas } => self.own_changes.add_written(&deltas),
            Step::Delivered { paths } => self.delivered.extend(paths),
            Step::OwnChanges(own_changes) => self.own_changes = own_changes,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The record of one story after these steps. A word that starts with `other-` is for another title.
    fn after(steps: &str) -> (StoryRecord, History) {
        let mut history = History::default();
        let name = |title| json!({ "backlog": "prd.json", "key": "a", "id": "a", "title": title });
        for word in steps.split(' ') {
            let (title, step) = word.strip_prefix("other-").map_or(("A", word), |step| ("B", step));
            let head = json!({ "branch": null, "commit": null });
            let fields = json!({
                "step": step, "story": name(title), "backlog": "prd.json", "tree": "t", "reason": "why",
                "start": { "snapshot": { "tree": "t" }, "head": head, "worktree": null, "baseline": {} },
                "landing": { "head": head, "on_disk": [], "to_commit": [], "entry": "" },
                "failure": {}, "uncommitted": [], "shelf": (step == "parked").then_some("s1"),
            });
            history.apply(serde_json::from_value(fields).unwrap());
        }
        (history.get(&serde_json::from_value(name("A")).unwrap()).cloned().unwrap_or_default(), history)
    }

    #[test]
    fn steps_add_up_to_where_a_story_stands() {
        use StoryStatus::*;
        for (steps, status, flags) in [
            ("began", Open, "running"),
            ("began failed left", Open, "left failure"),
            ("began left began", Open, "running"),
            ("began verified", Open, "running landing"),
            ("began verified left verified", Open, "running landing"),
            ("began verified failed", Open, "running failure"),
            ("began failed verified passed", Passed(1), ""),
            ("began failed parked", Parked("why".into()), "failure shelf"),
            ("began parked began dropped", Open, "shelf"),
            ("began passed broke began", Broken, "running failure"),
            ("began passed broke overruled", Open, "failure"),
            ("began failed parked other-began", Open, ""),
        ] {
            let (record, _) = after(steps);
            let found = [
                ("running", record.is_running()),
                ("left", record.left.is_some()),
                ("landing", record.landing.is_some()),
                ("failure", record.failure.is_some()),
                ("shelf", record.shelf.is_some()),
            ];
            let found: Vec<&str> =
                found.iter().filter(|(_, is_set)| *is_set).map(|(name, _)| *name).collect();
            assert_eq!((record.status, &*found.join(" ")), (status, flags), "{steps}");
        }
    }

    #[test]
    fn a_pass_calls_for_a_closing_pass_until_there_has_been_one() {
        assert!(after("began passed").1.unaudited.contains("prd.json"));
        assert!(after("began passed audited").1.unaudited.is_empty());
    }
}
