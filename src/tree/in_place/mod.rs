//! The user's own tree, while a run has it to itself.
//!
//! The contract is short. Everything is stored first. Whatever changes during an attempt is the story's. The agent's
//! own commits are undone. If anything else moves the branch or changes the stash, nothing is undone and the run stops.

mod ignored;
mod repository;

use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use self::ignored::IgnoredFiles;
use super::{
    Base, Ledger, Nobody, OwnChanges, Owner, Reserved, RolledBack, Slot, Tree, Writes, Written, backups,
};
use crate::base::{note, text};
use crate::git::{self, Checkout, Delta, Project, RepoPath, Stashed, TreeId};

pub struct InPlace {
    ledger: Ledger,
    ignored: IgnoredFiles,
}

/// How things stood when a child started. It is on disk while the child runs, so that after a kill the next run can
/// finish the watch.
#[derive(Serialize, Deserialize)]
struct WatchStart {
    writes: Writes,
    base: Base,
    before: TreeId,
    stash: Vec<Stashed>,
}

fn watch_file(project: &Project) -> PathBuf {
    project.scratch().join("watch.json")
}

impl InPlace {
    pub fn open(project: &Project, reserved: Reserved, own: &OwnChanges) -> Result<Self> {
        let mut checkout = Checkout::open(project.clone())?;
        checkout.find_converted()?;
        Ok(Self { ledger: Ledger::new(checkout, reserved, own)?, ignored: IgnoredFiles::default() })
    }

    /// Finishes the watch that a killed run had here. `story` is the base of the story that was running, if one was,
    /// and `died` is when the run was killed. Gives the tree and remarks for the user, unless there was nothing to do.
    pub fn recover(
        project: &Project,
        reserved: Reserved,
        own: OwnChanges,
        story: Option<Base>,
        died: Option<SystemTime>,
    ) -> Result<Option<(Ledger, Vec<String>)>> {
        let stored = note::read(&watch_file(project));
        let between_children = |base: Base| WatchStart {
            writes: Writes::Story,
            before: base.snapshot.tree.clone(),
            stash: git::stash::entries(project),
            base,
        };
        let Some(mut watch) = stored.or(story.map(between_children)) else { return Ok(None) };
        // What was ignored then stays so, even if the agent has changed the rules since.
        let checkout = Checkout::reopen(project.clone(), &ignored::listed(project))?;
        if !checkout.has_tree(&watch.base.snapshot.tree) {
            return Self::forget_watch(project).map(|()| None);
        }
        if !checkout.has_tree(&watch.before) {
            watch.before = checkout.last_snapshot().tree.clone();
        }
        let mut tree =
            Self { ledger: Ledger::new(checkout, reserved, &own)?, ignored: IgnoredFiles::default() };
        tree.ledger.own = own;
        tree.ledger.measure_from(watch.base.clone())?;
        let written = tree.finish(&watch, &mut Nobody, died)?;
        Ok(Some((tree.ledger, written.remarks)))
    }

    /// Drops the record of the watch: when it is finished, or when the user has moved on and the tree is no longer the
    /// one that was watched.
    pub fn forget_watch(project: &Project) -> Result<()> {
        note::clear(&watch_file(project))
    }

    fn finish(
        &mut self,
        watch: &WatchStart,
        owner: &mut dyn Owner,
        died: Option<SystemTime>,
    ) -> Result<Written> {
        let Self { ledger, ignored } = self;
        ledger.project().ensure_present()?;
        let mut written = Written { remarks: owner.restore_shared_files()?, ..Written::default() };
        ledger.checkout.reopen_if_lost()?;
        repository::guard(ledger, watch, died, &mut written)?;
        if watch.writes == Writes::Story {
            ledger.checkout.follow_letter_case()?;
        }
        let put_back = ignored.check(ledger, &mut written)?;
        ledger.rescan_after(watch.writes)?;
        if let Some(died) = died {
            keep_later_edits(ledger, &watch.before, died, &mut written)?;
        }
        if written.stop.is_some() {
            repository::give_way(ledger, watch, &mut written)?;
            owner.base_moved(Slot::USERS, ledger.base.clone())?;
        } else {
            ledger.undo_protected(&ledger.protected_changes(watch.writes)?, put_back, &mut written)?;
            self.sort_out(watch, owner, &mut written)?;
        }
        Self::forget_watch(self.ledger.project()).map(|()| written)
    }

    fn sort_out(
        &mut self,
        WatchStart { writes, before, base, .. }: &WatchStart,
        owner: &mut dyn Owner,
        written: &mut Written,
    ) -> Result<()> {
        let ledger = &mut self.ledger;
        // What the user saved after a kill has gone into the base, and no child wrote it.
        let saved_later = ledger.checkout.objects.diff(&base.snapshot.tree, &ledger.base.snapshot.tree)?;
        let before = &git::merge::overlay(&ledger.checkout, before, &saved_later)?;
        let sorted = ledger.sort_out(*writes, before, written)?;
        ledger.shelve_unwanted(*writes, before, &sorted.unwanted, written)?;
        ledger.undo(
            "checks",
            "a lock file, written with no change to go with",
            before,
            &sorted.lone_locks,
        )?;
        if let Some(id) =
            ledger.undo("checks", "written over your uncommitted files", before, &sorted.over_users)?
        {
            let paths = text::listed(&Delta::paths(&sorted.over_users), 10);
            written.remarks.push(format!(
                "The user's uncommitted work in {paths} was overwritten, and is put back. What replaced it is on the shelf as {id}."
            ));
        }
        ledger.keep_byproducts(&sorted.byproducts, written)?;
        if !sorted.byproducts.is_empty() {
            owner.byproducts_written(sorted.byproducts)?;
        }
        let overwritten = ledger.restore_users_work(written)?;
        ledger.shelve_users_work(&overwritten).map(|remark| written.remarks.extend(remark))
    }

    /// Undoes the edits that git's filters and line-ending rules hide from snapshots.
    fn undo_hidden_edits(&self) -> Result<Option<String>> {
        let mut hidden = self.ledger.checkout.unchanged_among(self.ledger.users.values());
        hidden.retain(|delta| self.ledger.checkout.differs_from_exact(delta));
        if hidden.is_empty() {
            return Ok(None);
        }
        let paths: Vec<RepoPath> = hidden.iter().map(|delta| delta.path.clone()).collect();
        let folder = backups::store(self.ledger.project(), "filtered", &paths, |path| {
            self.ledger.project().absolute(path)
        })?;
        hidden.into_iter().try_for_each(|delta| self.ledger.checkout.restore_exact(delta))?;
        Ok(Some(format!(
            "Edits of {} that git's filters hide are undone, and can be found in {}",
            text::listed(&paths, 5),
            folder.display()
        )))
    }
}

/// Counts what was saved after the run `died` as the user's work. `known` are the files as they were last seen before
/// that.
fn keep_later_edits(
    ledger: &mut Ledger,
    known: &TreeId,
    died: SystemTime,
    written: &mut Written,
) -> Result<()> {
    let saved_at =
        |delta: &Delta| ledger.project().absolute(&delta.path).symlink_metadata().ok()?.modified().ok();
    let mut later = ledger.differences()?;
    let moved = repository::removed_or_moved(ledger, died)?;
    later.retain(|delta| saved_at(delta).is_some_and(|time| time > died) || moved.contains(&delta.path));
    ledger.shelve_lost_work(&later, written)?;
    for delta in &mut later {
        let storys = Delta { new: ledger.checkout.objects.file(known, &delta.path)?, ..delta.clone() };
        let (without, remark) = ledger.without_edit(&storys, delta.new.take(), storys.old.clone())?;
        delta.new = without.new;
        written.remarks.extend(remark);
    }
    later.retain(|delta| delta.old != delta.new);
    if !later.is_empty() {
        let paths = text::listed(&Delta::paths(&later), 10);
        written
            .remarks
            .push(format!("These were saved after the run ended, so they count as yours: {paths}"));
    }
    ledger.add_to_base(&later)
}

impl Tree for InPlace {
    fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    fn ledger_mut(&mut self) -> &mut Ledger {
        &mut self.ledger
    }

    /// Measures change from `base`, and stores whatever a snapshot could not bring back.
    fn begin(&mut self, base: Base) -> Result<()> {
        let ledger = &mut self.ledger;
        ledger.measure_from(base)?;
        ledger.own.rewritten.clear();
        ledger.checkout.keep_exact(ledger.checkout.unchanged_among(ledger.users.values()))?;
        if !ledger.users.is_empty() {
            git::pins::keep_until_tidied(ledger.project(), "users-work", &ledger.base.snapshot.tree)?;
        }
        self.ignored.store(ledger)?;
        git::index::save(&ledger.checkout)
    }

    fn around(
        &mut self,
        writes: Writes,
        owner: &mut dyn Owner,
        child: &mut dyn FnMut(&Project),
    ) -> Result<Written> {
        let project = self.ledger.project().clone();
        project.ensure_present()?;
        let before = self.ledger.checkout.current_snapshot()?.tree;
        let watch = WatchStart {
            writes,
            base: self.ledger.base.clone(),
            before,
            stash: git::stash::entries(&project),
        };
        git::index::save(&self.ledger.checkout)?;
        note::write(&watch_file(&project), &watch)?;
        child(&project);
        self.finish(&watch, owner, None)
    }

    fn roll_back(&mut self, name: &str, reason: &str) -> Result<RolledBack> {
        let untracked: Vec<Delta> = self.ledger.story.untracked.iter().map(Delta::reversed).collect();
        git::index::write(&self.ledger.checkout, &untracked)?;
        let mut rolled_back = self.ledger.roll_back(name, reason)?;
        rolled_back.remarks.extend(self.undo_hidden_edits()?);
        Ok(rolled_back)
    }

    fn after_hooks(&mut self, mut written: Vec<Delta>, owner: &mut dyn Owner) -> Result<()> {
        written.retain(|delta| !self.ledger.users.contains_key(&delta.path));
        self.ledger.own.add_written(&written);
        if written.is_empty() { Ok(()) } else { owner.byproducts_written(written) }
    }
}
