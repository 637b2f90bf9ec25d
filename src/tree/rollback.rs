//! Taking changes out of the tree. Whatever goes is put on the shelf first.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{Kind, Tree, ignored, set_aside};
use crate::workspace::{Delta, RepoPath, ShelfId, TreeId, shelf};

impl Tree {
    /// Shelves all that the story did, and restores the base. Gives the shelf entry and its paths.
    /// Outside git there is no shelf, so the files stay.
    pub fn roll_back(&mut self, name: &str, reason: &str) -> Result<(Option<ShelfId>, Vec<RepoPath>)> {
        if !self.project().in_git {
            self.checkout.recent_snapshot()?;
            return Ok((None, Delta::paths(&self.change()?)));
        }
        let mut shelved = Vec::new();
        let mut id = None;
        self.checkout.snapshot()?;
        // Undoing an ignore file can bring more of the story's files to light.
        for _ in 0..3 {
            let mut deltas = self.differences()?;
            deltas.retain(|delta| !shelved.contains(delta));
            if deltas.is_empty() {
                break;
            }
            shelved.extend(deltas.iter().cloned());
            id = Some(shelf::put(&self.checkout, name, reason, &self.base().snapshot.tree, &shelved)?);
            self.take_back(&deltas)?;
        }
        self.tracker.own.written.clone_from(&self.tracker.written_before);
        self.undo_hidden_edits()?;
        if matches!(self.kind, Kind::Users) {
            ignored::roll_back(self.project(), &BTreeSet::new())?;
        }
        Ok((id, Delta::paths(&shelved)))
    }

    /// Undoes the edits that git's filters and line-ending rules hide from snapshots.
    fn undo_hidden_edits(&self) -> Result<()> {
        for delta in self.checkout.unchanged_among(self.tracker.users.values()) {
            if self.checkout.differs_from_exact(delta) {
                set_aside(self.project(), &self.project().absolute(&delta.path))?;
                self.checkout.restore_exact(delta)?;
            }
        }
        Ok(())
    }

    /// Shelves `deltas`, which were made to the tree `base`, and takes them back.
    pub(super) fn undo(&mut self, name: &str, reason: &str, base: &TreeId, deltas: &[Delta]) -> Result<()> {
        if self.project().in_git && !deltas.is_empty() {
            shelf::put(&self.checkout, name, reason, base, deltas)?;
        }
        self.take_back(deltas)
    }

    /// Takes back `deltas`, which must be stored somewhere else already.
    pub fn take_back(&mut self, deltas: &[Delta]) -> Result<()> {
        self.checkout.write(&deltas.iter().map(Delta::reversed).collect::<Vec<_>>())?;
        self.checkout.current_snapshot().map(drop)
    }
}
