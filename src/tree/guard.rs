//! Undoing what no child may do: to the shared files, the branch, the index, protected paths and the
//! user's uncommitted work.

use anyhow::Result;

use super::{Base, Slot, Tree, Written, ignored};
use crate::base::text;
use crate::workspace::{Delta, RepoPath, shelf};

/// Whoever keeps the journal and the files that all trees share. A tree asks, and waits for the answer.
pub trait Owner {
    /// Puts back the PRD, progress.txt, the config and git's hooks, and says what that undid.
    fn restore_shared_files(&mut self) -> Result<Vec<String>>;

    /// Takes over an edit of a worktree's copy of a shared file. Says whether it could.
    fn adopt(&mut self, edit: SharedEdit) -> Result<bool>;

    /// Records that somebody's commit has moved the base of the story in this slot.
    fn base_moved(&mut self, slot: Slot, base: Base) -> Result<()>;

    /// Records that checks wrote these files in the user's tree.
    fn byproducts_written(&mut self, deltas: Vec<Delta>) -> Result<()>;
}

#[derive(Clone)]
pub struct SharedEdit {
    pub path: RepoPath,
    pub old: String,
    pub new: String,
}

/// The owner of a tree that is part of no run, and so shares nothing.
pub struct Nobody;

impl Owner for Nobody {
    fn restore_shared_files(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn adopt(&mut self, _: SharedEdit) -> Result<bool> {
        Ok(false)
    }

    fn base_moved(&mut self, _: Slot, _: Base) -> Result<()> {
        Ok(())
    }

    fn byproducts_written(&mut self, _: Vec<Delta>) -> Result<()> {
        Ok(())
    }
}

impl Tree {
    /// Puts back all but the user's work, which [`Self::restore_users_work`] does last.
    pub(super) fn guard(&mut self, owner: &mut dyn Owner, written: &mut Written) -> Result<()> {
        written.remarks.extend(owner.restore_shared_files()?);
        self.checkout.reopen_if_lost()?;
        if self.project().in_git && !self.reserved.keeps_agent_commits {
            self.reclaim_branch(owner, written)?;
        }
        let mut protected = ignored::put_back(self.project(), &self.reserved, &mut written.remarks)?;
        self.checkout.snapshot()?;

        let changed = self.protected_changes(owner)?;
        written.tampered = !protected.is_empty() || changed.iter().any(|delta| delta.old.is_some());
        self.undo("guard", "changes to protected files", &self.base().snapshot.tree.clone(), &changed)?;
        protected.extend(Delta::paths(&changed));
        if !protected.is_empty() {
            let paths = text::listed(&protected, 10);
            written.remarks.push(format!("Protected files were changed, and are put back: {paths}"));
        }
        Ok(())
    }

    fn reclaim_branch(&mut self, owner: &mut dyn Owner, written: &mut Written) -> Result<()> {
        let old = self.base().head.clone();
        let (head, undone) = self.checkout.reclaim_branch(&old)?;
        self.project().restore_index()?;
        if undone {
            let remark = "The agent's commits or change of branch are undone; its edits are kept.";
            written.remarks.push(remark.to_owned());
        }
        if head == old {
            return Ok(());
        }
        self.checkout.advance_index(old.commit.as_ref(), head.commit.as_ref())?;
        self.project().save_index()?;
        self.tracker.follow_commits(&self.checkout, &self.reserved, head)?;
        owner.base_moved(self.slot(), self.base().clone())
    }

    /// The changes that must be undone. A worktree has its own copy of the PRD and of progress.txt, and
    /// harmless edits of those move to the real ones instead.
    fn protected_changes(&mut self, owner: &mut dyn Owner) -> Result<Vec<Delta>> {
        let objects = &self.checkout.objects;
        let mut forbidden = Vec::new();
        let mut adopted = Vec::new();
        for delta in objects.diff(&self.base().snapshot.tree, &self.snapshot().tree)? {
            if !self.reserved.is_own(&delta.path) {
                forbidden.extend(self.reserved.is_protected(&delta.path).then_some(delta));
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
        for edit in &edits {
            let Some(theirs) = self.tracker.users.get(&edit.path) else { continue };
            let carried = match edit.new {
                None => Some(edit.reversed()),
                Some(_) => self.checkout.carry(theirs, &edit.new)?,
            };
            match carried {
                Some(carried) if carried.old == carried.new => {}
                Some(carried) => discarded.push(carried),
                None if self.tracker.rescued.insert(edit.path.clone()) => {
                    written.remarks.push(self.shelve_users_version(theirs)?);
                }
                None => {}
            }
        }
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

    fn shelve_users_version(&self, theirs: &Delta) -> Result<String> {
        let path = &theirs.path;
        let without = self.checkout.build(&self.base().snapshot.tree, &[theirs.reversed()])?;
        let reason = format!("your uncommitted {path}, before an agent edited it");
        let id = shelf::put(&self.checkout, "yours", &reason, &without, std::slice::from_ref(theirs))?;
        Ok(format!(
            "The agent edited the user's uncommitted lines in {path}; theirs are on the shelf as {id}."
        ))
    }
}
