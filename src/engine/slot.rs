//! A working tree that takes one story at a time.

use anyhow::Result;

use crate::workspace::{Checkout, Delta, OwnChanges, TreeId, shelf};

pub struct Tree {
    /// From 1.
    pub number: usize,
    /// Otherwise it is the user's own tree.
    pub is_worktree: bool,
    pub checkout: Checkout,
    pub own_changes: OwnChanges,
    /// The tree as it was when `setup` last succeeded here.
    pub set_up_for: Option<TreeId>,
    /// What `setup` wrote in a worktree. `None` once it has run on a story's edits, which may never land.
    pub prepared: Option<Vec<Delta>>,
}

impl Tree {
    pub fn in_users_tree(checkout: Checkout, own_changes: OwnChanges) -> Self {
        Self { number: 1, is_worktree: false, checkout, own_changes, set_up_for: None, prepared: None }
    }

    pub fn in_worktree(checkout: Checkout, number: usize) -> Self {
        Self { number, is_worktree: true, ..Self::in_users_tree(checkout, OwnChanges::default()) }
    }

    /// Takes `deltas` back. They go on the shelf first, since they might be a person's edits.
    pub fn undo(&mut self, owner: &str, reason: &str, base: &TreeId, deltas: &[Delta]) -> Result<()> {
        if self.checkout.project.in_git && !deltas.is_empty() {
            shelf::put(&self.checkout, owner, reason, base, deltas)?;
        }
        self.checkout.write(&deltas.iter().map(Delta::reversed).collect::<Vec<_>>())
    }
}
