//! Linked worktrees, one for each story that runs beside others.
//!
//! They live in the user's cache folder: in the project, its tools would find a second copy of every
//! file, and in the git directory, the agents' sandboxes would refuse to write.

use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::Result;

use super::{Checkout, Project, project};
use super::{CommitId, TreeId};
use crate::base::{files, locked};

impl Project {
    fn worktrees(&self) -> PathBuf {
        project::cache_for(&self.git_dir).join("worktrees")
    }

    fn worktree_root(&self, slot: usize) -> PathBuf {
        self.worktrees().join(format!("ralph-flow-{slot}"))
    }

    /// The worktree that a killed run left for this slot.
    pub fn existing_worktree(&self, slot: usize) -> Option<Self> {
        let root = self.worktree_root(slot);
        let mut project = Self::find(&root.join(self.prefix())).ok()?;
        project.stories = self.stories.clone();
        (project.root == root && project.common_dir == self.common_dir).then_some(project)
    }

    /// Adds a worktree with `commit` checked out and no branch.
    pub fn add_worktree(&self, slot: usize, commit: &CommitId) -> Result<Self> {
        let root = self.worktree_root(slot);
        // Git reads every worktree's record, and fails on one that another `add` has half written.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let turn = locked(&ONE_AT_A_TIME);
        self.git
            .command(["worktree", "add", "-q", "-f", "-f", "--detach"])
            .arg(&root)
            .arg(&**commit)
            .run()?;
        drop(turn);
        let project = root.join(self.prefix());
        std::fs::create_dir_all(&project)?;
        let mut worktree = Self::find(&project)?;
        worktree.settings = self.settings.clone();
        worktree.stories = self.stories.clone();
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
        let _ = std::fs::remove_dir(project::cache_for(&self.git_dir));
        Ok(())
    }
}

impl Checkout {
    /// Makes a worktree of ours hold exactly `commit`. Ignored files stay, so build caches are warm.
    pub fn reset_worktree(&mut self, commit: &CommitId) -> Result<()> {
        let (now, tree) = (self.recent_snapshot()?, self.objects.tree_of(Some(commit))?);
        if now.tree != tree || self.project.head()?.commit.as_ref() != Some(commit) {
            self.check_out(commit, "--force")?;
            self.last.tree = tree;
        }
        Ok(())
    }

    /// Moves a worktree of ours to `commit` with its edits, unless that touches an edited file.
    pub fn carry_worktree(&mut self, commit: &CommitId) -> Result<bool> {
        self.recent_snapshot()?;
        self.edited = true;
        Ok(self.check_out(commit, "--no-force").is_ok())
    }

    fn check_out(&self, commit: &CommitId, force: &str) -> Result<()> {
        self.git(&["checkout", "-q", "--no-recurse-submodules", force, "--detach", commit]).run()?;
        files::copy(&self.index, &self.project.git_dir.join("index"))
    }

    /// Gives the files on disk the content of `tree`, in one process. They must be as in the last snapshot.
    pub fn fast_forward(&mut self, tree: &TreeId) -> Result<()> {
        self.git(&["read-tree", "--no-recurse-submodules", "-m", "-u", &self.last.tree, tree]).run()?;
        tree.clone_into(&mut self.last.tree);
        Ok(())
    }
}
