//! The state that the journal's steps add up to. Nothing here does I/O.

use std::collections::{HashMap, HashSet};

use super::{Steering, Step, StoryName, StoryRecord, StoryStatus, Watched};
use crate::attempt::WordsKind;
use crate::backlog::{Backlog, Format, Story, StoryKey};
use crate::git::{Delta, RepoPath, ShelfId};
use crate::tree::OwnChanges;

/// How many of a story's attempts are remembered.
const MOST_ATTEMPTS: usize = 50;

#[derive(Debug, Default)]
pub struct History {
    stories: HashMap<(String, StoryKey), StoryRecord>,
    /// The edits that each stopped story has left in the tree. They are kept apart from its record, which another PRD's
    /// story can replace.
    left_edits: Vec<(StoryName, Vec<Delta>)>,
    passes: u64,
    steering: Vec<Steering>,
    /// Whether the run that the steering notes were for has been cancelled, so that they no longer hold.
    pub is_steering_cancelled: bool,
    /// The backlogs with a story that passed or was approved since their last closing pass.
    pub unaudited: HashSet<String>,
    /// Set if a run is guarding these files, or was killed while it did.
    pub watched: Option<Watched>,
    /// The story that was begun last.
    pub latest: Option<StoryName>,

    /// The format in which each backlog was last run.
    pub formats: HashMap<String, Format>,
    pub own_changes: OwnChanges,

    /// The files that have moved to the archive.
    archived: Vec<RepoPath>,
    /// How many of `archived` had moved there by ralph-flow's last commit.
    committed_archive: usize,
}

impl History {
    pub fn get(&self, story: &StoryName) -> Option<&StoryRecord> {
        let record = self.stories.get(&(story.backlog.clone(), story.key.clone()));
        record.filter(|record| record.name.is_same(story))
    }

    /// The records of the stories that the backlog still has. `name` is what the journal knows it by.
    pub fn of_backlog<'a, 'b>(
        &'a self,
        name: &'a str,
        backlog: &'b Backlog,
    ) -> impl Iterator<Item = (&'b Story, &'a StoryRecord)> {
        let records = self.stories.values().filter(move |record| record.name.backlog == name);
        records.filter_map(|record| Some((record.name.find_in(backlog)?, record)))
    }

    /// Notices of what the backlog holds that no run will act on. Boxes under stories that ralph-flow has passed are
    /// left out.
    pub fn notices(&self, name: &str, backlog: &Backlog) -> Vec<String> {
        let record = |story: &Story| self.get(&StoryName::new(name.to_owned(), story));
        backlog.notices(|story| record(story).is_some_and(|it| matches!(it.status, StoryStatus::Passed(_))))
    }

    /// Hands to the agent each story that the backlog keeps for a person, once a person has answered it.
    pub fn hand_over(&self, name: &str, backlog: &mut Backlog) {
        let is_answered =
            |record: &StoryRecord| record.words.iter().any(|said| said.kind == WordsKind::Answer);
        let answered =
            self.of_backlog(name, backlog).filter(|(story, record)| story.human && is_answered(record));
        let answered: Vec<Story> = answered.map(|(story, _)| story.clone()).collect();
        answered.into_iter().for_each(|story| backlog.hand_over(story));
    }

    /// The notes from `steer` that still hold. A note holds if `counts` accepts one of this backlog's stories that were
    /// open when it was given.
    pub fn steering(&self, name: &str, backlog: &Backlog, counts: impl Fn(&Story) -> bool) -> Vec<String> {
        let is_here =
            |story: &StoryName| story.backlog == name && story.find_in(backlog).is_some_and(&counts);
        self.steering
            .iter()
            .filter(|note| note.stories.iter().any(is_here))
            .map(|note| note.text.clone())
            .collect()
    }

    /// The first of the `ready` stories that was left in progress, or else the first of them all.
    pub fn first_of<'a>(&self, backlog: &str, ready: &[&'a Story]) -> Option<&'a Story> {
        let left: Vec<&StoryName> =
            self.begun().map(|record| &record.name).filter(|name| name.backlog == backlog).collect();
        let was_left = |story: &&&Story| left.iter().any(|name| name.key == story.key);
        ready.iter().find(was_left).or(ready.first()).copied()
    }

    pub fn in_progress(&self) -> impl Iterator<Item = &StoryRecord> {
        self.stories.values().filter(|record| record.start.is_some())
    }

    /// The stories in progress, and those whose unfinished work is on the shelf.
    pub fn begun(&self) -> impl Iterator<Item = &StoryRecord> {
        self.stories.values().filter(|record| record.start.is_some() || record.is_unfinished)
    }

    pub fn left_edits(&self, story: &StoryName) -> &[Delta] {
        self.left_edits.iter().find(|(name, _)| name.is_same(story)).map_or(&[], |(_, edits)| edits)
    }

    pub fn all_left_edits(&self) -> impl Iterator<Item = &Delta> {
        self.left_edits.iter().flat_map(|(_, edits)| edits)
    }

    /// The notes from `steer` for the story that was steered last on this backlog. It serves a backlog that has no file
    /// from which to tell the open stories.
    pub fn latest_steering(&self, name: &str) -> Vec<String> {
        let mut names = self.steering.iter().rev().flat_map(|note| &note.stories);
        let Some(latest) = names.find(|story| story.backlog == name) else { return Vec::new() };
        let notes =
            self.steering.iter().filter(|note| note.stories.iter().any(|story| story.is_same(latest)));
        notes.map(|note| note.text.clone()).collect()
    }

    pub fn is_archived(&self, path: &RepoPath) -> bool {
        self.archived.contains(path)
    }

    /// The files that have moved to the archive since our last commit. They go into the next.
    pub fn uncommitted_archive(&self) -> &[RepoPath] {
        &self.archived[self.committed_archive..]
    }

    pub fn shelf_ids(&self) -> impl Iterator<Item = &ShelfId> {
        self.stories.values().filter_map(|record| record.shelf.as_ref())
    }

    fn record(&mut self, name: StoryName) -> &mut StoryRecord {
        let record = self.stories.entry((name.backlog.clone(), name.key.clone())).or_default();
        if !record.name.is_same(&name) {
            *record = StoryRecord::default();
        } else if record.name.title != name.title {
            record.earlier_titles.push(std::mem::take(&mut record.name.title));
        }
        record.name = name;
        record
    }

    fn take_left_edits(&mut self, story: &StoryName) -> Vec<Delta> {
        self.left_edits.extract_if(.., |(name, _)| name.is_same(story)).flat_map(|(_, edits)| edits).collect()
    }

    /// Forgets the story's left edits of the files that have landed. The others stay the story's, since they may be in
    /// the stash while it passed on another branch.
    fn forget_landed_edits(&mut self, story: &StoryName) {
        let mut edits = self.take_left_edits(story);
        let landing = self.get(story).and_then(|record| record.landing.as_ref());
        let landed: HashSet<_> = landing.iter().flat_map(|it| &it.on_disk).map(|delta| &delta.path).collect();
        edits.retain(|edit| !landed.contains(&edit.path));
        if !edits.is_empty() {
            self.left_edits.push((story.clone(), edits));
        }
    }

    fn rename(&mut self, backlog: &str, to: &str) {
        let moved: Vec<_> = self.stories.extract_if(|(name, _), _| name == backlog).collect();
        for ((_, key), mut record) in moved {
            to.clone_into(&mut record.name.backlog);
            self.stories.insert((to.to_owned(), key), record);
        }
        let steered = self.steering.iter_mut().flat_map(|note| &mut note.stories);
        let names = steered.chain(self.left_edits.iter_mut().map(|(name, _)| name));
        names.filter(|name| name.backlog == backlog).for_each(|name| to.clone_into(&mut name.backlog));
        self.unaudited.remove(backlog);
    }

    pub fn apply(&mut self, step: Step) {
        match step {
            Step::Guarding(watched) => {
                self.formats.extend(watched.backlog.clone().map(|(format, name)| (name, format)));
                self.watched = Some(watched);
            }
            Step::StoodDown => self.watched = None,
            Step::Began { story, start } => {
                self.latest = Some(story.clone());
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
                record.is_unfinished &= record.shelf == shelf;
                (record.failure, record.landing, record.shelf) = (Some(failure), None, shelf);
            }
            Step::Attempted { story, handover } => {
                let attempts = &mut self.record(story).attempts;
                attempts.drain(..attempts.len().saturating_sub(MOST_ATTEMPTS - 1));
                attempts.push(handover);
            }
            Step::Conflicted { story, unresolved } => {
                let known = &mut self.record(story).unresolved;
                known.marked.extend(unresolved.marked);
                known.unmerged.extend(unresolved.unmerged);
            }
            Step::Verified { story, landing } => {
                let record = self.record(story);
                record.landing = Some(landing);
                record.left = None;
            }
            Step::Passed { story, uncommitted, commit } => {
                self.passes += 1;

                self.forget_landed_edits(&story);
                self.own_changes.add_passed(&uncommitted);
                self.unaudited.insert(story.backlog.clone());
                if commit.is_some() {
                    self.committed_archive = self.archived.len();
                }
                let place = self.passes;
                self.record(story).pass(place, commit);
            }
            Step::Parked { story, reason, shelf } => {
                let record = self.record(story);
                record.parked_baseline = record.start.take().map(|start| start.baseline);
                record.end(StoryStatus::Parked(reason));
                record.is_unfinished = false;
                record.shelf = shelf.or(record.shelf.take());
            }
            Step::Left { story, tree, edits } => {
                let mut known = self.take_left_edits(&story);
                let again: HashSet<&Delta> = edits.iter().collect();
                known.retain(|edit| !again.contains(edit));
                known.extend(edits);
                self.left_edits.push((story.clone(), known));
                self.record(story).left = Some(tree);
            }
            Step::Dropped { story, shelf } => {
                let record = self.record(story);
                record.end(record.status.clone());
                record.is_unfinished |= shelf.is_some();
                record.shelf = shelf.or(record.shelf.take());
            }
            Step::Broke { story, failure, broken } => {
                let record = self.record(story);
                (record.status, record.failure, record.broken) = (StoryStatus::Broken, Some(failure), broken);
            }
            Step::Reviewed { story, evidence } => self.record(story).add_evidence(evidence),
            Step::Overruled { story, done } => {
                if done == Some(true) && self.passes > 0 {
                    self.unaudited.insert(story.backlog.clone());
                }
                let status = if done == Some(false) { StoryStatus::Open } else { StoryStatus::Approved };
                self.record(story).status = status;
            }
            Step::Said { story, words } => {
                let record = self.record(story);
                record.must_change |= words.kind == WordsKind::Feedback;
                record.words.push(words);
                record.unpark();
            }
            Step::SignedOff { story } => {
                // If the run's COMPLETE waited for this sign-off, another closing pass is due, because the person may
                // have changed any file meanwhile.
                if self.get(&story).is_some_and(StoryRecord::awaits_approval) {
                    self.unaudited.insert(story.backlog.clone());
                }
                let record = self.record(story);
                (record.concerns, record.assumptions, record.is_signed_off) = (Vec::new(), Vec::new(), true);
            }
            Step::Reverted { story } => {
                self.unaudited.insert(story.backlog.clone());
                self.committed_archive = self.archived.len();
                let record = self.record(story);
                (record.concerns, record.assumptions, record.passes) = Default::default();
            }
            Step::Unshelved { story } => {
                let record = self.record(story);
                (record.shelf, record.is_unfinished) = (None, false);
            }
            Step::Split { story, parts } => {
                let parent = self.record(story);
                let (key, shelf) = (parent.name.key.clone(), parent.shelf.clone());
                parent.was_split = true;
                parent.start_afresh();
                parent.unpark();
                for name in parts {
                    let part = StoryRecord {
                        part_of: Some(key.clone()),
                        shelf: shelf.clone(),
                        ..Default::default()
                    };
                    *self.record(name.clone()) = StoryRecord { name: name.clone(), ..part };
                }
            }
            Step::Steered(note) => self.steering.push(note),
            Step::SteeringCleared => (self.steering, self.is_steering_cancelled) = Default::default(),
            Step::Cancelled => self.is_steering_cancelled = !self.steering.is_empty(),
            Step::Archived { backlog, to, files } => {
                self.rename(&backlog, &to);
                self.archived.extend(files);
            }
            Step::Audited { backlog } => _ = self.unaudited.remove(&backlog),
            Step::Written { deltas } => self.own_changes.add_written(&deltas),
            Step::Delivered { .. } => {}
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
            ("began passed broke overruled", Approved, "failure"),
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
