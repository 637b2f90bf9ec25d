//! A story in progress in a slot: beginning it, and the ways of putting it down.

use std::collections::HashSet;

use anyhow::Result;

use super::run::Run;
use super::slot::Tree;
use super::tracker::{self, ChangeTracker, Restored};
use super::{gates, slots};
use crate::backlog::Story;
use crate::base::{locked, text};
use crate::journal::{Event, Start, Step, StoryName, StoryRecord, StoryStatus};
use crate::verify::gate::Gates;
use crate::verify::{Failure, toolchain};
use crate::workspace::{Checkout, Delta, Objects, Project, RepoPath, ShelfId, Snapshot, patch, shelf};

const SHELVED_PATCH: usize = 12_000;

pub struct ActiveStory {
    pub story: Story,
    pub name: StoryName,
    pub slot: Tree,
    pub tracker: ChangeTracker,
    /// As they were when the story began, so that an agent can't swap one for a weaker one.
    pub gates: Gates,
    pub failure: Option<Failure>,
    /// The shelf entry with earlier work that the tree does not have.
    pub shelf: Option<ShelfId>,
    /// It passed once, so its commands alone decide now.
    pub is_repair: bool,
    pinned: bool,
}

impl ActiveStory {
    pub fn begin(run: &Run, mut slot: Tree, story: Story) -> Result<Self> {
        slots::refresh(run, &mut slot)?;
        if let Some(failed) = gates::set_up_between_stories(run, &mut slot)? {
            run.warn(format!("setup {}; it runs again before the checks.", failed.outcome()));
        }
        let (past, fresh) = (run.past_of(&story), fresh_start(run, &mut slot)?);
        let earlier = continued(&slot.checkout, &past, &fresh).ok().flatten();
        let start = earlier.unwrap_or(fresh);
        let mut work = Self {
            gates: gates::with_config(run.options, start.detected.clone()),
            tracker: ChangeTracker::new(&slot, &run.guard, start)?,
            name: run.name_of(&story),
            failure: past.failure,
            shelf: past.shelf,
            is_repair: past.status == StoryStatus::Broken,
            pinned: past.start.is_some(),
            story,
            slot,
        };
        work.tracker.keep_users_files(&work.slot, &run.guard)?;
        work.record_start(run)?;
        Ok(work)
    }

    /// Starts a worktree's story from the tip of the branch, with `change` made to it already.
    pub fn move_to_tip(&mut self, run: &Run, change: &[Delta]) -> Result<()> {
        let (checkout, base) = (&mut self.slot.checkout, &self.tracker.start.snapshot);
        let holds_only_the_story =
            base.tree == checkout.head_tree()? && self.slot.own_changes.written.is_empty();
        let start = if holds_only_the_story && !change.is_empty() && checkout.carry_worktree(&run.tip()?)? {
            let snapshot = Snapshot { tree: checkout.head_tree()?, ..base.clone() };
            Start { snapshot, ..fresh_start(run, &mut self.slot)? }
        } else {
            slots::refresh(run, &mut self.slot)?;
            let start = fresh_start(run, &mut self.slot)?;
            let carried = self.slot.checkout.transplant(change, &start.snapshot.tree)?;
            self.slot.checkout.write(&[carried.clean, carried.conflicts].concat())?;
            start
        };
        self.tracker = ChangeTracker::new(&self.slot, &run.guard, start)?;
        self.gates = gates::with_config(run.options, self.tracker.start.detected.clone())
            .into_iter()
            .chain(self.gates.clone())
            .collect();
        self.record_start(run)
    }

    fn record_start(&mut self, run: &Run) -> Result<()> {
        let (checkout, start) = (&self.slot.checkout, &self.tracker.start);
        if start.snapshot.tree != checkout.objects.tree_of(start.head.commit.as_ref())? {
            tracker::pin(checkout, &self.name, Some(&start.snapshot.tree), None)?;
            self.pinned = true;
        }
        checkout.project.save_index()?;
        run.step(Step::Began { story: self.name.clone(), start: start.clone() })
    }

    /// Applies the guard, and tells what it undid.
    pub fn restore(&mut self, run: &Run) -> Result<Restored> {
        let head = self.tracker.start.head.clone();
        let restored = self.tracker.restore(&mut self.slot, &run.guard)?;
        if self.tracker.start.head != head {
            self.record_start(run)?;
        }
        restored.remarks.iter().for_each(|remark| run.remark(format!("{}: {remark}", self.story.id)));
        Ok(restored)
    }

    pub fn change(&self, run: &Run, now: &Snapshot) -> Result<Vec<Delta>> {
        self.tracker.change(&self.slot, &run.guard, now)
    }

    pub fn has_edits(&mut self, run: &Run) -> Result<bool> {
        let now = self.slot.checkout.recent_snapshot()?;
        Ok(!self.change(run, &now)?.is_empty())
    }

    /// Moves the story's edits to the shelf, and gives their paths. Outside git they stay.
    pub fn roll_back(&mut self, run: &Run, reason: &str) -> Result<Vec<RepoPath>> {
        let now = self.slot.checkout.recent_snapshot()?;
        if !self.slot.checkout.project.in_git {
            return Ok(Delta::paths(&self.change(run, &now)?));
        }
        self.name_nested_changes(run, &now, "shelved");
        let (id, paths) = self.tracker.roll_back(&mut self.slot, &run.guard, &self.story.id, reason)?;
        if id.is_some() && !self.slot.is_worktree {
            run.step(Step::OwnChanges(self.slot.own_changes.clone()))?;
        }
        self.shelf = id.or(self.shelf.take());
        Ok(paths)
    }

    fn name_nested_changes(&self, run: &Run, now: &Snapshot, verb: &str) {
        let nested = now.nested_changes(&self.tracker.start.snapshot);
        if !nested.is_empty() {
            let (id, paths) = (&self.story.id, text::listed(&nested, 10));
            run.remark(format!(
                "{id}: edits inside {paths} are another repository's, so they could not be {verb}."
            ));
        }
    }

    /// Gives up on the story for this run. Gives the reason with where its edits are.
    pub fn park(mut self, run: &Run, reason: &str) -> Result<(Tree, String)> {
        let earlier = self.shelf.take();
        let files = self.roll_back(run, reason)?;
        let (story, title, shelf) = (self.story.id.clone(), self.story.title.clone(), self.shelf.clone());
        run.step(Step::Parked {
            story: self.name.clone(),
            reason: reason.to_owned(),
            shelf: shelf.clone().or(earlier),
        })?;
        let place =
            shelf.as_ref().map_or("Left in the tree".to_owned(), |id| format!("On the shelf as {id}"));
        let told = if files.is_empty() {
            reason.to_owned()
        } else {
            format!("{reason}\n{place}: {}", text::listed(&files, 20))
        };
        run.emit(Event::StoryParked { story, title, reason: reason.to_owned(), shelf, files });
        Ok((self.finish()?, told))
    }

    /// Puts the story down for a later run to continue.
    pub fn leave(mut self, run: &Run) -> Result<Tree> {
        if self.slot.is_worktree && run.past_of(&self.story).landing.is_some() {
            // It has passed and its files are in the user's tree, where the next run lands it.
            let tree = self.slot.checkout.last_snapshot().tree.clone();
            run.step(Step::Left { story: self.name.clone(), tree })?;
            return self.finish();
        }
        if run.options.worktree {
            if !self.roll_back(run, "the run stopped before it was done")?.is_empty() {
                let id = self.shelf.clone().unwrap_or_default();
                run.remark(format!("{}: its unfinished work is on the shelf as {id}.", self.story.id));
            }
            return self.abandon(run);
        }
        let now = self.slot.checkout.snapshot()?;
        let is_untouched = self.tracker.differences(&self.slot, &run.guard, &now)?.is_empty();
        if is_untouched && now.nested == self.tracker.start.snapshot.nested {
            return self.abandon(run);
        }
        tracker::pin(
            &self.slot.checkout,
            &self.name,
            Some(&self.tracker.start.snapshot.tree),
            Some(&now.tree),
        )?;
        run.step(Step::Left { story: self.name, tree: now.tree })?;
        Ok(self.slot)
    }

    /// Frees the slot of a story that has landed.
    pub fn pass(self, run: &Run) -> Result<Tree> {
        if run.options.commit {
            self.name_nested_changes(run, self.slot.checkout.last_snapshot(), "committed");
        }
        self.finish()
    }

    fn abandon(self, run: &Run) -> Result<Tree> {
        run.step(Step::Dropped { story: self.name.clone(), shelf: self.shelf.clone() })?;
        self.finish()
    }

    fn finish(self) -> Result<Tree> {
        if self.pinned {
            tracker::pin(&self.slot.checkout, &self.name, None, None)?;
        }
        Ok(self.slot)
    }
}

pub fn shelved_patch(project: &Project, id: &str) -> Option<String> {
    let objects = Objects::open(project);
    let deltas = shelf::find(project, id).ok()?.deltas(&objects).ok()?;
    Some(patch::render(&objects, &deltas, SHELVED_PATCH, is_shown_by_name))
}

pub fn is_shown_by_name(path: &str) -> bool {
    toolchain::is_lock_file(path) || toolchain::is_generated(path)
}

pub fn fresh_start(run: &Run, slot: &mut Tree) -> Result<Start> {
    Ok(Start {
        snapshot: slot.checkout.recent_snapshot()?,
        head: slot.checkout.project.head()?,
        worktree: slot.is_worktree.then_some(slot.number),
        baseline: locked(&run.baseline).clone(),
        detected: toolchain::detect(&slot.checkout.project.dir),
    })
}

/// The start of a story that an earlier run left, moved past what the user has done since.
fn continued(checkout: &Checkout, past: &StoryRecord, now: &Start) -> Result<Option<Start>> {
    let (Some(earlier), Some(left), None) = (&past.start, &past.left, now.worktree) else { return Ok(None) };
    let objects = &checkout.objects;
    let touched: HashSet<RepoPath> =
        Delta::paths(&objects.diff(&earlier.snapshot.tree, left)?).into_iter().collect();
    let committed = objects.diff(&objects.tree_of(earlier.head.commit.as_ref())?, &checkout.head_tree()?)?;
    let base = checkout.overlay(&earlier.snapshot.tree, &committed)?;
    let mut users = objects.diff(&base, &now.snapshot.tree)?;
    users.retain(|delta| !touched.contains(&delta.path));
    let snapshot = Snapshot { tree: checkout.build(&base, &users)?, nested: earlier.snapshot.nested.clone() };
    let detected = now.detected.clone().into_iter().chain(earlier.detected.clone()).collect();
    Ok(Some(Start { snapshot, detected, baseline: earlier.baseline.clone(), ..now.clone() }))
}
