//! Linked worktrees, one for each story that runs beside others.
//!
//! They live in the user's cache folder: in the project, its tools would find a second copy of every
//! file, and in the git directory, the agents' sandboxes would refuse to write.

use std::path::PathBuf;

use anyhow::Result;

use super::{Checkout, Site, site};
use crate::base::files;

impl Site {
    fn worktrees(&self) -> PathBuf {
        site::cache_for(&self.git_dir).join("worktrees")
    }

    fn worktree_root(&self, slot: usize) -> PathBuf {
        self.worktrees().join(format!("ralph-flow-{slot}"))
    }

    /// The worktree that a killed run left for this slot.
    pub fn existing_worktree(&self, slot: usize) -> Option<Self> {
        let root = self.worktree_root(slot);
        let site = Self::find(&root.join(self.prefix())).ok()?;
        (site.root == root && site.common_dir == self.common_dir).then_some(site)
    }

    /// Adds a worktree with `commit` checked out and no branch.
    pub fn add_worktree(&self, slot: usize, commit: &str) -> Result<Self> {
        let root = self.worktree_root(slot);
        self.git.command(["worktree", "add", "-q", "-f", "-f", "--detach"]).arg(&root).arg(commit).run()?;
        let project = root.join(self.prefix());
        std::fs::create_dir_all(&project)?;
        let mut worktree = Self::find(&project)?;
        worktree.settings = self.settings.clone();
        Ok(worktree)
    }

    /// Removes our worktrees, and git's record of them.
    pub fn remove_worktrees(&self) -> Result<()> {
        let folder = self.worktrees();
        // Not `git worktree prune`, which would also forget the user's worktrees on an unplugged disk.
        for record in files::entries(&self.common_dir.join("worktrees")) {
            let place = files::read_text(&record.join("gitdir")).unwrap_or_default();
            if files::resolved(&record.join(place.trim_end())).starts_with(&folder) {
                files::remove(&record)?;
            }
        }
        files::remove(&folder)?;
        let _ = std::fs::remove_dir(site::cache_for(&self.git_dir));
        Ok(())
    }
}

impl Checkout {
    /// Makes a worktree of ours hold exactly `commit`. Ignored files stay, so build caches are warm.
    pub fn reset_worktree(&mut self, commit: &str) -> Result<()> {
        let (now, tree) = (self.recent_snapshot()?, self.objects.tree_of(Some(commit))?);
        if self.site.head()?.commit.as_deref() != Some(commit) {
            self.site.git.command(["update-ref", "--no-deref", "HEAD", commit]).run()?;
        }
        if now.tree != tree {
            self.git(&["read-tree", "--reset", "-u", &tree]).run()?;
            self.last.tree = tree;
        }
        files::copy(&self.index, &self.site.git_dir.join("index"))
    }
}
