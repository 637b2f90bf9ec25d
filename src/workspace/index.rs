//! Looking after the user's index, which holds what they have staged.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use super::first_scan::{FirstScan, stamp};
use super::{Checkout, CommitId, Delta, Project, RepoPath, TreeId};
use crate::base::files;
use crate::process::Child;

impl Checkout {
    /// Brings the user's index up to a commit that we have just made from `index`.
    pub(super) fn index_own_commit(
        &mut self,
        index: &Path,
        parent: Option<&CommitId>,
        made: &CommitId,
    ) -> Result<()> {
        let real = self.project.real_index();
        let is_plain = |first_scan: &FirstScan| {
            first_scan.plain_index.is_some() && first_scan.plain_index == stamp(&real)
        };
        if self.project.is_index_behind() || !self.project.wait_for_index() || !is_plain(&self.first_scan) {
            return self.advance_index(parent, Some(made));
        }
        link_or_copy(index, &real)?;
        self.first_scan.plain_index = stamp(&real);
        Ok(())
    }

    /// Brings the user's index from one commit to another, keeping what they have staged. While another
    /// program holds git's lock on it, that is put off until [`Self::catch_up_index`] can do it.
    pub fn advance_index(&self, old: Option<&CommitId>, new: Option<&CommitId>) -> Result<()> {
        if !self.project.is_index_behind() {
            if self.project.wait_for_index() && self.move_index(old, new).is_ok() {
                return Ok(());
            }
            files::store(&self.project.index_behind(), old.map_or("", |old| old).as_bytes())?;
        }
        self.catch_up_index()
    }

    pub fn catch_up_index(&self) -> Result<()> {
        let Ok(old) = std::fs::read_to_string(self.project.index_behind()) else { return Ok(()) };
        let old = (!old.is_empty()).then(|| CommitId::from(old));
        match self.move_index(old.as_ref(), self.project.head()?.commit.as_ref()) {
            Err(_) if self.project.is_index_locked() => Ok(()),
            moved => files::remove(&self.project.index_behind()).and(moved),
        }
    }

    fn move_index(&self, old: Option<&CommitId>, new: Option<&CommitId>) -> Result<()> {
        anyhow::ensure!(!self.project.is_index_locked(), "another git process holds the index");
        let real = self.project.real_index();
        let staged = self.staged_in(&real, old)?;
        let staged: HashMap<&RepoPath, &Delta> = staged.iter().map(|delta| (&delta.path, delta)).collect();
        let mut deltas = self.objects.diff_commits(old, new)?;
        for delta in &mut deltas {
            if let Some(staged) = staged.get(&delta.path)
                && let Some(merged) = self.carry(delta, &staged.new)?
            {
                *delta = merged;
            }
        }
        self.update_index(&real, &deltas)
    }

    fn staged_in(&self, index: &Path, commit: Option<&CommitId>) -> Result<Vec<Delta>> {
        let diff = ["diff-index", "--cached", "-z", &self.objects.tree_of(commit)?];
        Ok(Delta::parse_raw(&self.project.git.command(diff).index(index).list()?))
    }

    /// What has been staged on top of `commit` since [`Self::save_index`].
    pub fn newly_staged(&self, commit: Option<&CommitId>) -> Result<Vec<Delta>> {
        let [real, saved] = [self.project.real_index(), self.project.saved_index()];
        if !self.project.has_index_changed() {
            return Ok(Vec::new());
        }
        let earlier: HashSet<Delta> =
            self.staged_in(&saved, commit).unwrap_or_default().into_iter().collect();
        Ok(self.staged_in(&real, commit)?.into_iter().filter(|delta| !earlier.contains(delta)).collect())
    }

    /// A git hook, set to run here as if the last snapshot were about to be committed.
    pub fn hook(&self, program: &Path) -> Result<Child> {
        let index = self.project.scratch().join("commit-index");
        files::copy(&self.index, &index)?;
        Ok(Child::shell(r#""$0""#).args([program]).dir(&self.project.root).env("GIT_INDEX_FILE", index))
    }

    /// Makes these changes in the user's index, where they then count as saved.
    pub fn stage(&self, deltas: &[Delta]) -> Result<()> {
        if deltas.is_empty() || !self.project.wait_for_index() {
            return Ok(());
        }
        self.update_index(&self.project.real_index(), deltas)?;
        self.save_index()
    }

    /// Remembers what the user has staged. An empty file stands for no index.
    pub fn save_index(&self) -> Result<()> {
        let project = &self.project;
        let [real, saved] = [project.real_index(), project.saved_index()];
        if !real.exists() {
            return files::store(&saved, b"");
        }
        let is_known = [stamp(&saved), self.first_scan.plain_index].contains(&stamp(&real));
        if !is_known && !project.is_own_worktree() {
            // Once an agent has unstaged a version, nothing else may keep it from `git gc`.
            let copy = project.scratch().join("build-index");
            files::copy(&real, &copy)?;
            if let Ok(tree) = project.git.command(["write-tree"]).index(&copy).id::<TreeId>()
                && tree != self.head_tree()?
            {
                project.pin_until_tidied("staged", &tree)?;
            }
        }
        link_or_copy(&real, &saved)
    }

    /// What was staged on top of `commit` when the index was saved, and no longer is.
    pub fn no_longer_staged(&self, commit: Option<&CommitId>) -> Result<Vec<Delta>> {
        let now: HashSet<Delta> = self.staged_in(&self.project.real_index(), commit)?.into_iter().collect();
        let earlier = self.staged_in(&self.project.saved_index(), commit).unwrap_or_default();
        Ok(earlier.into_iter().filter(|delta| !now.contains(delta)).collect())
    }
}

impl Project {
    pub fn real_index(&self) -> PathBuf {
        self.git_dir.join("index")
    }

    /// While it exists, this file names the commit that the user's index still stands at.
    fn index_behind(&self) -> PathBuf {
        self.git_dir.join("ralph-flow/index-behind")
    }

    pub fn is_index_behind(&self) -> bool {
        self.index_behind().exists()
    }

    /// Whether anybody has written the index since it was saved.
    pub fn has_index_changed(&self) -> bool {
        self.real_index().exists() && stamp(&self.real_index()) != stamp(&self.saved_index())
    }

    /// Whether the index has been given unresolved conflicts since it was saved.
    pub fn has_new_conflicts(&self) -> bool {
        self.has_index_changed()
            && self.git.command(["ls-files", "--unmerged"]).run().is_ok_and(|listed| !listed.is_empty())
    }

    fn is_index_locked(&self) -> bool {
        self.git_dir.join("index.lock").exists()
    }

    /// Says whether the index is free. An editor's `git status` holds the lock for a moment now and then.
    /// We take no lock of our own, because one that a crash left behind would stop the user's git.
    fn wait_for_index(&self) -> bool {
        (0..100)
            .take_while(|_| self.is_index_locked())
            .for_each(|_| std::thread::sleep(Duration::from_millis(20)));
        !self.is_index_locked()
    }

    fn saved_index(&self) -> PathBuf {
        self.scratch().join("users-index")
    }

    /// Undoes whatever was staged or unstaged since [`Checkout::save_index`].
    pub fn restore_index(&self) -> Result<()> {
        let [real, saved] = [self.real_index(), self.saved_index()];
        match stamp(&saved) {
            same if same == stamp(&real) => Ok(()),
            Some((_, 0)) => files::remove(&real),
            Some(_) if self.wait_for_index() => link_or_copy(&saved, &real),
            _ => Ok(()),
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
