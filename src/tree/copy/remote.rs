//! Carrying a story between a copy here and one on a worker, as a commit and a change to it.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, bail};

use super::PrivateCopy;
use crate::git::{CommitId, Delta, RepoPath};
use crate::tree::{Owner, Reserved, Tree, backups};

impl PrivateCopy {
    /// Drops all that the last job left, and begins from `commit` with the paths that another machine has reserved.
    pub fn start_over(&mut self, commit: &CommitId, reserved: Reserved) -> Result<()> {
        self.ledger.reserved = reserved.protecting([])?;
        self.put_away_left_out()?;
        if let Some(repository) = &mut self.repository {
            repository.renew(&self.ledger.checkout)?;
        }
        self.move_to(Some(commit), &[]).map(drop)
    }

    /// Stores these files for good, and says where.
    pub fn keep_files(&self, paths: &[RepoPath]) -> Result<PathBuf> {
        backups::store(&self.files.source.users, "unsent", paths, |path| self.ledger.project().absolute(path))
    }

    /// Replaces the story's change by one that another machine has made to the commit `base`.
    pub fn take_change(&mut self, base: &CommitId, change: &[Delta], owner: &mut dyn Owner) -> Result<()> {
        let is_plain =
            |part: Component| matches!(part, Component::Normal(name) if !name.eq_ignore_ascii_case(".git"));
        for Delta { path, .. } in change {
            if !Path::new(&**path).components().all(is_plain)
                || self.ledger.reserved.is_protected(path)
                || self.ledger.is_run_file(path)
            {
                bail!("another machine has sent a change to {path}, which no story may make");
            }
        }
        if self.ledger.base.head.commit.as_ref() != Some(base) {
            self.move_to(Some(base), &[])?;
            owner.base_moved(self.slot(), self.ledger.base.clone())?;
        }
        let earlier = self.ledger.change()?;
        let (had, paths): (HashSet<_>, HashSet<_>) =
            (earlier.iter().collect(), change.iter().map(|it| &it.path).collect());
        let undone = earlier.iter().filter(|delta| !paths.contains(&delta.path)).map(Delta::reversed);
        let mut deltas: Vec<Delta> =
            undone.chain(change.iter().filter(|delta| !had.contains(delta)).cloned()).collect();
        // A file must go before a folder can take its name.
        deltas.sort_by_key(|delta| delta.new.is_some());
        self.apply(&deltas)
    }
}
