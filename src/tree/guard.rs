//! Undoing what no child may do: to the shared files, the branch, the index, protected paths and the
//! user's uncommitted work.

use std::time::SystemTime;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::watch::Watch;
use super::{Base, Slot, Tree, Writes, Written};
use crate::base::text;
use crate::workspace::{Delta, RepoPath, Trace, stamp};

/// Whoever keeps the journal and the files that all trees share. A tree asks, and waits for the answer.
pub trait Owner {
    /// Puts back the PRD, progress.txt, the config and git's hooks, and says what that undid.
    fn restore_shared_files(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Takes over an edit of a worktree's copy of a shared file. Says whether it could.
    fn adopt(&mut self, _edit: SharedEdit) -> Result<bool> {
        Ok(false)
    }

    /// Records that somebody's commit has moved the base of the story in this slot.
    fn base_moved(&mut self, _slot: Slot, _base: Base) -> Result<()> {
        Ok(())
    }

    /// Records that checks wrote these files in the user's tree.
    fn byproducts_written(&mut self, _deltas: Vec<Delta>) -> Result<()> {
        Ok(())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SharedEdit {
    pub path: RepoPath,
    pub old: String,
    pub new: String,
}

/// The owner of a tree that is part of no run, and so shares nothing.
pub struct Nobody;

impl Owner for Nobody {}

impl Tree {
    /// Puts back all but the user's work, which [`Self::restore_users_work`] does last.
    pub(super) fn guard(
        &mut self,
        watch: &Watch,
        owner: &mut dyn Owner,
        died: Option<SystemTime>,
        written: &mut Written,
    ) -> Result<()> {
        written.remarks.extend(owner.restore_shared_files()?);
        self.checkout.reopen_if_lost()?;
        let trace = self.project().trace();
        written.stop = self.persons_operation(&trace)?;
        if written.stop.is_some() {
            return self.give_way(&trace, owner, written);
        }
        let person_ran_git = !trace.ran_git && self.project().has_index_changed();
        let mut staged_by_person = Vec::new();
        if self.project().in_git && !self.reserved.keeps_agent_commits {
            staged_by_person = self.reclaim_branch_and_index(watch.writes, &trace, died, owner, written)?;
        }
        if watch.writes == Writes::Story {
            self.checkout.follow_letter_case()?;
        }
        let mut protected =
            if self.slot().is_worktree() { Vec::new() } else { self.check_ignored(&trace, written)? };
        self.checkout.snapshot()?;
        if let Some(died) = died {
            self.keep_later_edits(&watch.before, died, owner, written)?;
        }
        self.keep_staged_work(watch, staged_by_person, died.is_some(), owner)?;
        self.follow_stash(watch, &trace, person_ran_git, owner, written)?;

        let changed = self.protected_changes(watch.writes, owner)?;
        written.tampered = !protected.is_empty() || changed.iter().any(|delta| delta.old.is_some());
        let shelf =
            self.undo("guard", "changes to protected files", &self.base().snapshot.tree.clone(), &changed)?;
        protected.extend(Delta::paths(&changed));
        if !protected.is_empty() {
            let paths = text::listed(&protected, 10);
            let shelf =
                shelf.map(|id| format!(" (the changes are on the shelf as {id})")).unwrap_or_default();
            written.remarks.push(format!("Protected files were changed, and are put back: {paths}{shelf}"));
        }
        Ok(())
    }

    /// Gives what a person has staged meanwhile, which stays staged.
    fn reclaim_branch_and_index(
        &mut self,
        writes: Writes,
        trace: &Trace,
        died: Option<SystemTime>,
        owner: &mut dyn Owner,
        written: &mut Written,
    ) -> Result<Vec<Delta>> {
        let old = self.base().head.clone();
        self.project().quit_unfinished_operation()?;
        let found = self.project().head()?;
        let is_later = |died| stamp(&self.project().real_index()).is_some_and(|(time, _)| time > died);
        let is_index_theirs = died.is_some_and(is_later);
        let (head, undone) = self.checkout.reclaim_branch(&old)?;
        if undone {
            written
                .remarks
                .push("The agent's commits or change of branch are undone; its edits are kept.".to_owned());
        }
        let staged = self.checkout.newly_staged(head.commit.as_ref())?;
        let (by_child, by_person): (Vec<Delta>, Vec<Delta>) =
            staged.into_iter().partition(|delta| undone || trace.may_have_staged(&delta.path));
        if is_index_theirs {
            // The user has worked with the index since the kill, so it can't simply be put back.
            if trace.staged() {
                self.shelve_unstaged_work(written)?;
            }
            if undone {
                self.checkout.advance_index(found.commit.as_ref(), head.commit.as_ref())?;
            }
        } else if undone || trace.staged() {
            self.project().restore_index()?;
            if head != old {
                self.checkout.advance_index(old.commit.as_ref(), head.commit.as_ref())?;
            }
            let untracked =
                self.checkout.adopt_staged(if writes == Writes::Story { &by_child } else { &[] })?;
            self.checkout.stage(&[&by_person[..], &untracked].concat())?;
            self.tracker.untracked.extend(untracked.into_iter().map(|delta| (delta.path.clone(), delta)));
        }
        self.checkout.catch_up_index()?;
        self.checkout.save_index()?;
        if head != old {
            self.follow_commits(head, written)?;
            owner.base_moved(self.slot(), self.base().clone())?;
        }
        Ok(if self.slot().is_worktree() { Vec::new() } else { by_person })
    }

    /// The changes that must be undone. A worktree has its own copy of the PRD and of progress.txt, and
    /// harmless edits of those move to the real ones instead.
    fn protected_changes(&mut self, writes: Writes, owner: &mut dyn Owner) -> Result<Vec<Delta>> {
        let objects = &self.checkout.objects;
        let mut forbidden = Vec::new();
        let mut adopted = Vec::new();
        for delta in objects.diff(&self.base().snapshot.tree, &self.snapshot().tree)? {
            if !self.reserved.is_run_file(&delta.path) {
                let is_forbidden = writes != Writes::Setup
                    && self.reserved.is_protected(&delta.path)
                    && !self.is_run_file(&delta.path);
                forbidden.extend(is_forbidden.then_some(delta));
            } else if self.slot().is_worktree() {
                let texts = objects.text(delta.old.as_ref()).zip(objects.text(delta.new.as_ref()));
                let edit = texts.map(|(old, new)| SharedEdit { path: delta.path.clone(), old, new });
                match edit.map(|edit| owner.adopt(edit)).transpose()? {
                    Some(true) => adopted.push(delta),
                    _ => forbidden.push(delta),
                }
            }
        }
        self.take_back(&adopted)?;
        Ok(forbidden)
    }

    /// Writes the user's uncommitted work into the tree again, wherever it has gone missing.
    pub(super) fn restore_users_work(&mut self, written: &mut Written) -> Result<()> {
        let edits = self.differences()?;
        self.tracker.note_renames(&self.checkout, &edits);
        let mut discarded = Vec::new();
        let mut overwritten = Vec::new();
        for edit in edits.iter().filter(|edit| !self.tracker.untracked.contains_key(&edit.path)) {
            let Some(theirs) = self.tracker.users.get(&edit.path) else { continue };
            let carried = match edit.new {
                None => Some(edit.reversed()),
                Some(_) => self.checkout.carry(theirs, &edit.new)?,
            };
            match carried {
                Some(carried) if carried.old == carried.new => {}
                Some(carried) => discarded.push(carried),
                None if self.tracker.rescued.insert(edit.path.clone()) => overwritten.push(theirs.clone()),
                None => {}
            }
        }
        self.shelve_users_work(&overwritten, written)?;
        if !discarded.is_empty() {
            self.checkout.write(&discarded)?;
            self.checkout.snapshot()?;
            let paths = text::listed(&Delta::paths(&discarded), 10);
            written
                .remarks
                .push(format!("The user's uncommitted work was discarded, and is put back: {paths}"));
        }
        Ok(())
    }
}
