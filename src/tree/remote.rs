//! Carrying a story between a worktree here and one on a worker, as a commit and a change to it.

use std::collections::HashSet;
use std::path::{Component, Path};

use anyhow::{Result, bail};

use super::{Kind, Owner, Reserved, Tree};
use crate::workspace::{CommitId, Delta, Project};

impl Tree {
    /// Adds a worktree to a worker's clone.
    pub fn on_worker(clone: &Project, number: usize, commit: &CommitId) -> Result<Self> {
        clone.set_worktree_aside(number)?;
        let mut tree = Self::worktree(clone, number, commit, Reserved::default(), Vec::new())?;
        if let Kind::Worktree(worktree) = &mut tree.kind {
            worktree.is_remote = true;
        }
        Ok(tree)
    }

    pub fn reserved(&self) -> &Reserved {
        &self.reserved
    }

    /// Drops all that the last job left, and begins from `commit` with the paths that another machine has reserved.
    pub fn start_over(&mut self, commit: &CommitId, reserved: Reserved) -> Result<()> {
        self.reserved = reserved.protecting([])?;
        self.roll_back_left_out()?;
        self.move_to_commit(commit)?;
        self.begin_here()
    }

    /// Makes the story's change this one, on the commit `base`.
    pub fn take_change(&mut self, base: &CommitId, change: &[Delta], owner: &mut dyn Owner) -> Result<()> {
        let is_plain =
            |part: Component| matches!(part, Component::Normal(name) if !name.eq_ignore_ascii_case(".git"));
        for Delta { path, .. } in change {
            if !Path::new(&**path).components().all(is_plain)
                || self.reserved.is_protected(path)
                || self.is_run_file(path)
            {
                bail!("another machine has sent a change to {path}, which no story may make");
            }
        }
        if self.base().head.commit.as_ref() != Some(base) {
            self.move_to_commit(base)?;
            self.begin_here()?;
            owner.base_moved(self.slot(), self.base().clone())?;
        }
        let earlier = self.change()?;
        let (had, paths): (HashSet<_>, HashSet<_>) =
            (earlier.iter().collect(), change.iter().map(|it| &it.path).collect());
        let undone = earlier.iter().filter(|delta| !paths.contains(&delta.path)).map(Delta::reversed);
        let mut deltas: Vec<Delta> =
            undone.chain(change.iter().filter(|delta| !had.contains(delta)).cloned()).collect();
        // A file must go before a folder can take its name.
        deltas.sort_by_key(|delta| delta.new.is_some());
        self.checkout.write(&deltas)?;
        self.checkout.current_snapshot().map(drop)
    }
}
