//! What a tree asks of the run that it belongs to.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Base, OwnChanges, Slot};
use crate::git::{Delta, RepoPath};

/// Whoever keeps the journal and the files that all trees share. A tree asks, and waits for the answer.
pub trait Owner {
    /// Puts back the PRD, progress.txt, the config and git's hooks, and says what that undid.
    fn restore_shared_files(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Takes over an edit that was made to a shared file in a copy. Says whether it could.
    fn adopt(&mut self, _edit: SharedEdit) -> Result<bool> {
        Ok(false)
    }

    /// Records that the story in this slot has a new base.
    fn base_moved(&mut self, _slot: Slot, _base: Base) -> Result<()> {
        Ok(())
    }

    /// Records that checks, `setup` or hooks wrote these files in the user's tree.
    fn byproducts_written(&mut self, _deltas: Vec<Delta>) -> Result<()> {
        Ok(())
    }

    /// The uncommitted changes in the user's tree that are not the user's.
    fn own_changes(&mut self) -> Result<OwnChanges> {
        Ok(OwnChanges::default())
    }

    /// Marks the story whose files have just reached the user's tree. Says whether its landing may go on.
    fn mark_landing(&mut self) -> Result<bool> {
        Ok(true)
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
