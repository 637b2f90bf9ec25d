//! Looking after the user's index, which holds what they have staged.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use super::first_scan::stamp;
use super::{Checkout, CommitId, Delta, Project, RepoPath};
use crate::base::files;

impl Checkout {
    /// Brings the user's index up to a commit that we have just made from `index`.
    pub(super) fn index_own_commit(
        &mut self,
        index: &Path,
        parent: Option<&CommitId>,
        made: &CommitId,
    ) -> Result<()> {
        let real = self.project.git_dir.join("index");
        if self.first_scan.plain_index.is_none() || self.first_scan.plain_index != stamp(&real) {
            return self.advance_index(parent, Some(made));
        }
        self.project.install_index(index)?;
        self.first_scan.plain_index = stamp(&real);
        Ok(())
    }

    /// Brings the user's index from one commit to another, keeping what they have staged.
    pub fn advance_index(&self, old: Option<&CommitId>, new: Option<&CommitId>) -> Result<()> {
        let [old, new] = [&self.objects.tree_of(old)?, &self.objects.tree_of(new)?];
        let real = self.project.git_dir.join("index");
        let staged =
            Delta::parse_raw(&self.project.git.command(["diff-index", "--cached", "-z", old]).list()?);
        let staged: HashMap<&RepoPath, &Delta> = staged.iter().map(|delta| (&delta.path, delta)).collect();
        let mut deltas = self.objects.diff(old, new)?;
        for delta in &mut deltas {
            if let Some(staged) = staged.get(&delta.path)
                && let Some(merged) = self.carry(delta, &staged.new)?
            {
                *delta = merged;
            }
        }
        self.project.wait_for_index();
        self.update_index(&real, &deltas)
    }
}

impl Project {
    /// An editor's `git status` holds the lock for a moment now and then.
    fn wait_for_index(&self) {
        let is_locked = |_: &u32| self.git_dir.join("index.lock").exists();
        (0..100).take_while(is_locked).for_each(|_| std::thread::sleep(Duration::from_millis(20)));
    }

    /// Takes no lock of its own, because one that a crash left behind would stop the user's git.
    pub(super) fn install_index(&self, from: &Path) -> Result<()> {
        self.wait_for_index();
        link_or_copy(from, &self.git_dir.join("index"))
    }

    fn saved_index(&self) -> PathBuf {
        self.scratch().join("users-index")
    }

    /// Remembers what the user has staged. An empty file stands for no index.
    pub fn save_index(&self) -> Result<()> {
        let real = self.git_dir.join("index");
        if real.exists() {
            link_or_copy(&real, &self.saved_index())
        } else {
            files::store(&self.saved_index(), b"")
        }
    }

    /// Undoes whatever was staged or unstaged since [`Self::save_index`].
    pub fn restore_index(&self) -> Result<()> {
        let (real, saved) = (self.git_dir.join("index"), self.saved_index());
        match stamp(&saved) {
            same if same == stamp(&real) => Ok(()),
            Some((_, 0)) => files::remove(&real),
            Some(_) => self.install_index(&saved),
            None => Ok(()),
        }
    }
}

/// Git replaces an index file and never edits one, so a hard link is as good as a copy.
fn link_or_copy(from: &Path, to: &Path) -> Result<()> {
    let draft = to.with_extension("ralph-flow");
    files::remove(&draft)?;
    if std::fs::hard_link(from, &draft).is_err() {
        return files::copy(from, to);
    }
    std::fs::rename(&draft, to).with_context(|| format!("cannot write {}", to.display()))?;
    // Renaming onto another link to the same file leaves both.
    files::remove(&draft)
}
