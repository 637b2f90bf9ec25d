//! Linked worktrees, one for each story that runs beside others.
//!
//! They live in the user's cache folder: in the project, its tools would find a second copy of every
//! file, and in the git directory, the agents' sandboxes would refuse to write.

use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::{Context, Result};

use super::git::Git;

use super::{Checkout, Project, project};
use super::{CommitId, TreeId};
use crate::base::{files, locked};

/// The file in git's record of a worktree that says which working tree's run added it.
const OWNER: &str = "ralph-flow-owner";

impl Project {
    fn worktrees(&self) -> PathBuf {
        project::cache_for(&self.git_dir).join("worktrees")
    }

    fn worktree_root(&self, slot: usize) -> PathBuf {
        self.worktrees().join(format!("ralph-flow-{slot}"))
    }

    /// The worktrees that a killed run left, each with its slot. The project may have been moved or copied
    /// since, so they are found through git's records and not by where they should be.
    pub fn leftover_worktrees(&self) -> Vec<(usize, Self)> {
        let open = |record: PathBuf| {
            let link =
                files::resolved(&record.join(files::read_text(&record.join("gitdir")).ok()?.trim_end()));
            let root = link.parent()?.to_owned();
            let slot = root.file_name()?.to_str()?.strip_prefix("ralph-flow-")?.parse().ok()?;
            // Other working trees of this repository have runs of their own.
            let owner = files::read_text(&record.join(OWNER)).ok();
            let is_ours =
                owner.map_or(root.starts_with(self.worktrees()), |owner| owner == self.name_in_repository());
            let mut worktree = self.clone();
            worktree.git = Git::apart(&root, &record);
            worktree.dir = root.join(self.prefix());
            worktree.git_dir = record;
            worktree.root = root;
            is_ours.then_some((slot, worktree))
        };
        files::entries(&self.common_dir.join("worktrees")).into_iter().filter_map(open).collect()
    }

    pub(super) fn is_own_worktree(&self) -> bool {
        self.git_dir.join(OWNER).exists()
    }

    /// Tells this working tree from the repository's others, wherever the repository is.
    pub(super) fn name_in_repository(&self) -> String {
        self.git_dir.strip_prefix(&self.common_dir).unwrap_or(&self.git_dir).display().to_string()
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
        files::store(&worktree.git_dir.join(OWNER), self.name_in_repository().as_bytes())?;
        worktree.settings = self.settings.clone();
        worktree.stories = self.stories.clone();
        worktree.stash = self.stash.clone();
        Ok(worktree)
    }

    /// Frees the place of a worktree in which something went wrong, and keeps its files beside it.
    #[cfg(feature = "temporal")]
    pub fn set_worktree_aside(&self, slot: usize) -> Result<()> {
        let root = self.worktree_root(slot);
        let aside = root.with_extension(chrono::Local::now().format("faulty-%Y%m%d-%H%M%S%3f").to_string());
        if root.exists() {
            std::fs::rename(&root, aside).with_context(|| format!("cannot move {}", root.display()))?;
        }
        Ok(())
    }

    /// Removes our worktrees, and git's record of them. What they held must be stored first.
    pub fn remove_worktrees(&self) -> Result<()> {
        // Not `git worktree prune`, which would also forget the user's worktrees on an unplugged disk.
        for (_, worktree) in self.leftover_worktrees() {
            // In a copy of the project, the record leads to a worktree that is the original's.
            let link = files::read_text(&worktree.root.join(".git")).unwrap_or_default();
            let record = link
                .trim_end()
                .strip_prefix("gitdir: ")
                .map(|path| files::resolved(&worktree.root.join(path)));
            if record.is_none_or(|record| record == worktree.git_dir || !record.exists()) {
                files::remove_with_empty_folders(&worktree.root, 2)?;
            }
            files::remove(&worktree.git_dir)?;
        }
        Ok(())
    }

    /// Moves aside the worktrees of a repository that was here before this one, and says where to.
    pub fn move_orphaned_worktrees(&self) -> Result<Option<PathBuf>> {
        let folder = self.worktrees();
        if files::entries(&folder).is_empty() {
            return Ok(None);
        }
        let aside =
            folder.with_file_name(chrono::Local::now().format("orphaned-%Y%m%d-%H%M%S%.3f").to_string());
        std::fs::rename(&folder, &aside).with_context(|| format!("cannot move {}", folder.display()))?;
        Ok(Some(aside))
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
        files::copy(&self.index, &self.project.real_index())
    }

    /// Gives the files on disk the content of `tree`, in one process. They must be as in the last snapshot.
    pub fn fast_forward(&mut self, tree: &TreeId) -> Result<()> {
        self.git(&["read-tree", "--no-recurse-submodules", "-m", "-u", &self.last.tree, tree]).run()?;
        tree.clone_into(&mut self.last.tree);
        Ok(())
    }
}
