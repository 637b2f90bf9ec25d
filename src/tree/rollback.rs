//! Taking changes out of a tree. Whatever goes is put on the shelf first.

use std::collections::HashSet;

use anyhow::Result;

use super::{Ledger, Written};
use crate::base::text;
use crate::git::{self, Delta, RepoPath, ShelfId, TreeId, shelf};

#[derive(Default)]
pub struct RolledBack {
    pub shelf: Option<ShelfId>,
    pub paths: Vec<RepoPath>,
    /// Where the files are that the shelf can't hold, in words.
    pub remarks: Vec<String>,
}

impl Ledger {
    /// Shelves all that differs from the base, and restores the base.
    pub(super) fn roll_back(&mut self, name: &str, reason: &str) -> Result<RolledBack> {
        let untracked: Vec<Delta> =
            std::mem::take(&mut self.story.untracked).iter().map(Delta::reversed).collect();
        self.checkout.track_again(&untracked)?;
        let (mut shelved, mut id) = (Vec::new(), None);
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
            id = self.shelve(name, reason, &self.base.snapshot.tree, &shelved)?;
            self.take_back(&deltas)?;
        }
        self.own.written.clone_from(&self.story.written_before);
        Ok(RolledBack { shelf: id, paths: Delta::paths(&shelved), remarks: Vec::new() })
    }

    /// Shelves a change to `base` that the tree need not hold. `None` if it is empty, or some of it is no longer
    /// stored.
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

    /// Shelves `deltas`, which were made to the tree `base`, and takes them back.
    pub(super) fn undo(
        &mut self,
        name: &str,
        reason: &str,
        base: &TreeId,
        deltas: &[Delta],
    ) -> Result<Option<ShelfId>> {
        let shelf = self.shelve(name, reason, base, deltas)?;
        self.take_back(deltas).map(|()| shelf)
    }

    /// Takes back `deltas`, which must be stored somewhere else already unless they are nobody's work.
    pub(super) fn take_back(&mut self, deltas: &[Delta]) -> Result<()> {
        self.checkout.write(&deltas.iter().map(Delta::reversed).collect::<Vec<_>>())?;
        self.checkout.current_snapshot().map(drop)
    }

    /// Shelves the user's uncommitted work wherever these `edits`, which stay, have left nothing of it.
    pub(super) fn shelve_lost_work(&self, edits: &[Delta], written: &mut Written) -> Result<()> {
        let lost = |edit: &Delta| {
            self.users
                .get(&edit.path)
                .filter(|theirs| git::merge::has_lost(&self.checkout, theirs, &edit.new))
        };
        let lost: Vec<Delta> = edits.iter().filter_map(lost).cloned().collect();
        self.shelve_users_work(&lost).map(|remark| written.remarks.extend(remark))
    }

    /// Gives a remark that says where the work is, unless there was none.
    pub(super) fn shelve_users_work(&self, theirs: &[Delta]) -> Result<Option<String>> {
        let paths = text::listed(&Delta::paths(theirs), 10);
        // The version that their work was made to may be one that was never committed, and is gone.
        let undone = |it: &Delta| Delta {
            new: it.old.clone().filter(|old| self.checkout.has_file(Some(old))),
            ..it.reversed()
        };
        let without =
            self.checkout.build(&self.snapshot().tree, &theirs.iter().map(undone).collect::<Vec<_>>())?;
        let reason = format!("your uncommitted {paths}, before it was changed");
        let shelf = self.shelve("yours", &reason, &without, theirs)?;
        Ok(shelf.map(|id| {
            format!("The user's uncommitted lines in {paths} were changed; theirs are on the shelf as {id}.")
        }))
    }
}
