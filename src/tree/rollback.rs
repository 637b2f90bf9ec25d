//! Taking changes out of the tree. Whatever goes is put on the shelf first.

use std::collections::HashSet;

use anyhow::Result;

use super::{Tree, Written, backups};
use crate::base::text;
use crate::workspace::{Delta, RepoPath, ShelfId, TreeId, shelf};

#[derive(Default)]
pub struct RolledBack {
    pub shelf: Option<ShelfId>,
    pub paths: Vec<RepoPath>,
    /// Where the files are that the shelf can't hold, in words.
    pub remarks: Vec<String>,
}

impl Tree {
    /// Shelves all that the story did, and restores the base. Outside git there is no shelf, so the files stay.
    pub fn roll_back(&mut self, name: &str, reason: &str) -> Result<RolledBack> {
        if !self.project().in_git {
            self.checkout.recent_snapshot()?;
            return Ok(RolledBack { paths: Delta::paths(&self.change()?), ..RolledBack::default() });
        }
        let mut remarks = Vec::from_iter(self.roll_back_left_out()?);
        self.track_again()?;
        let mut shelved = Vec::new();
        let mut id = None;
        self.checkout.snapshot()?;
        // Undoing an ignore file can bring more of the story's files to light.
        for _ in 0..3 {
            let known: HashSet<&Delta> = shelved.iter().collect();
            let mut deltas = self.differences()?;
            deltas.retain(|delta| !known.contains(delta));
            if deltas.is_empty() {
                break;
            }
            shelved.extend(deltas.iter().cloned());
            id = Some(shelf::put(&self.checkout, name, reason, &self.base().snapshot.tree, &shelved)?);
            self.take_back(&deltas)?;
        }
        self.tracker.own.written.clone_from(&self.tracker.written_before);
        remarks.extend(self.undo_hidden_edits()?);
        Ok(RolledBack { shelf: id, paths: Delta::paths(&shelved), remarks })
    }

    /// Tracks the files again that the story had stopped tracking. Their content on disk stays.
    fn track_again(&mut self) -> Result<()> {
        let entries: Vec<Delta> =
            std::mem::take(&mut self.tracker.untracked).values().map(Delta::reversed).collect();
        self.checkout.track_again(&entries)?;
        self.checkout.stage(&entries)
    }

    /// Takes a change that was not committed after all out of the user's tree again. What somebody has saved
    /// meanwhile stays, or goes to the shelf where it overlaps. Says if anything did.
    pub fn withdraw(&mut self, change: &[Delta]) -> Result<Option<String>> {
        let head = self.checkout.head_tree()?;
        // The user may have committed it themselves.
        let is_uncommitted =
            |delta: &&Delta| self.checkout.objects.file(&head, &delta.path).is_ok_and(|it| it != delta.new);
        let undone: Vec<Delta> = change.iter().filter(is_uncommitted).map(Delta::reversed).collect();
        let carried = self.checkout.transplant_here(&undone)?;
        self.checkout.write(&carried.clean)?;
        let saved: Vec<Delta> = carried.conflicts.iter().map(Delta::reversed).collect();
        let without = self.checkout.build(&self.snapshot().tree, &carried.conflicts)?;
        let shelf =
            self.undo("yours", "saved while a commit hook ran, over a story's own lines", &without, &saved)?;
        let paths = text::listed(&Delta::paths(&saved), 10);
        Ok(shelf.map(|id| {
            format!("{paths} changed while a commit hook ran, and that version is on the shelf as {id}.")
        }))
    }

    /// Shelves a change to `base` that the tree need not hold. `None` if `git gc` has taken some of it.
    pub fn shelve(
        &self,
        name: &str,
        reason: &str,
        base: &TreeId,
        change: &[Delta],
    ) -> Result<Option<ShelfId>> {
        let is_whole =
            !change.is_empty() && change.iter().all(|delta| self.checkout.has_file(delta.new.as_ref()));
        is_whole.then(|| shelf::put(&self.checkout, name, reason, base, change)).transpose()
    }

    /// Outside git, no commit holds a file that a check or `setup` writes over, and snapshots do not outlast the run.
    pub(super) fn store_overwritten(&self, byproducts: &[Delta], written: &mut Written) -> Result<()> {
        let is_first =
            |delta: &&Delta| delta.old.is_some() && !self.tracker.own.written.contains_key(&delta.path);
        let earlier: Vec<Delta> = byproducts.iter().filter(is_first).map(Delta::reversed).collect();
        if !earlier.is_empty() {
            let folder = backups::new_folder(self.project(), "overwritten");
            self.checkout.export(&earlier, &folder)?;
            let paths = text::listed(&Delta::paths(&earlier), 5);
            written.remarks.push(format!(
                "A command has overwritten {paths}. The earlier version is in {}",
                folder.display()
            ));
        }
        Ok(())
    }

    /// Undoes the edits that git's filters and line-ending rules hide from snapshots.
    fn undo_hidden_edits(&self) -> Result<Option<String>> {
        let mut hidden = self.checkout.unchanged_among(self.tracker.users.values());
        hidden.retain(|delta| self.checkout.differs_from_exact(delta));
        if hidden.is_empty() {
            return Ok(None);
        }
        let paths: Vec<RepoPath> = hidden.iter().map(|delta| delta.path.clone()).collect();
        let folder =
            backups::store(self.project(), "filtered", &paths, |path| self.project().absolute(path))?;
        hidden.into_iter().try_for_each(|delta| self.checkout.restore_exact(delta))?;
        Ok(Some(format!(
            "Edits of {} that git's filters hide are undone, and can be found in {}",
            text::listed(&paths, 5),
            folder.display()
        )))
    }

    /// Shelves `deltas`, which were made to the tree `base`, and takes them back.
    pub(super) fn undo(
        &mut self,
        name: &str,
        reason: &str,
        base: &TreeId,
        deltas: &[Delta],
    ) -> Result<Option<ShelfId>> {
        if deltas.is_empty() {
            return Ok(None);
        }
        let project = self.project();
        let shelf =
            project.in_git.then(|| shelf::put(&self.checkout, name, reason, base, deltas)).transpose()?;
        if shelf.is_none() {
            let present: Vec<RepoPath> =
                deltas.iter().filter(|it| it.new.is_some()).map(|it| it.path.clone()).collect();
            backups::store(project, name, &present, |path| project.absolute(path))?;
        }
        self.take_back(deltas).map(|()| shelf)
    }

    /// Takes back `deltas`, which must be stored somewhere else already.
    pub(super) fn take_back(&mut self, deltas: &[Delta]) -> Result<()> {
        self.checkout.write(&deltas.iter().map(Delta::reversed).collect::<Vec<_>>())?;
        self.checkout.current_snapshot().map(drop)
    }
}
