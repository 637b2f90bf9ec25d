//! What only a worktree does: following the user's branch as other stories land on it.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use super::left_out::LeftOut;
use super::{Base, Kind, OwnChanges, Reserved, Tree};
use crate::base::files;
use crate::workspace::{Checkout, CommitId, Delta, Project, RepoPath, Snapshot, Stamp, TreeId, stamp};

pub struct Worktree {
    /// From 1.
    pub number: usize,
    /// The user's own tree, whose branch this one follows.
    pub users: Project,
    /// The files to copy from there, which no commit holds.
    pub copy: Vec<PathBuf>,
    /// The files that have been copied, each with the state of the user's at that time.
    pub copied: HashMap<RepoPath, Option<Stamp>>,
    pub left_out: LeftOut,
    /// Whether it is on a worker, from where only what a commit can hold comes back.
    pub is_remote: bool,
    /// What `setup` wrote. `None` once it has run on a story's edits, which may never land.
    pub prepared: Option<Vec<Delta>>,
}

pub(super) fn tip_of(project: &Project) -> Result<CommitId> {
    let commit = project.head()?.commit;
    commit.context("worktrees need a commit to start from; make one, or drop --jobs and --worktree")
}

impl Tree {
    /// Adds a worktree to the user's repository.
    pub(super) fn worktree(
        users: &Project,
        number: usize,
        commit: &CommitId,
        reserved: Reserved,
        copy: Vec<PathBuf>,
    ) -> Result<Self> {
        let checkout = Checkout::open(users.add_worktree(number, commit)?)?;
        let worktree = Worktree {
            number,
            users: users.clone(),
            copy,
            copied: HashMap::new(),
            left_out: LeftOut::default(),
            is_remote: false,
            prepared: None,
        };
        Self::new(checkout, Kind::Worktree(Box::new(worktree)), reserved, OwnChanges::default())
    }

    /// The tip of the user's branch, if it has moved on since this tree's story began.
    pub fn newer_tip(&self) -> Result<Option<CommitId>> {
        let Kind::Worktree(worktree) = &self.kind else { return Ok(None) };
        Ok(Some(tip_of(&worktree.users)?).filter(|tip| self.base().head.commit.as_ref() != Some(tip)))
    }

    /// Whether `commit` holds what the tree stands on, apart from the run's own files.
    pub fn stands_on_same_as(&self, commit: &CommitId) -> Result<bool> {
        let objects = &self.checkout.objects;
        self.are_alike(&objects.tree_of(self.base().head.commit.as_ref())?, &objects.tree_of(Some(commit))?)
    }

    /// The same for the commit that is checked out now, and these files.
    pub fn has_same_files_as(&self, files: &TreeId) -> Result<bool> {
        self.are_alike(&self.checkout.head_tree()?, files)
    }

    fn are_alike(&self, one: &TreeId, other: &TreeId) -> Result<bool> {
        Ok(self.checkout.objects.diff(one, other)?.iter().all(|delta| self.is_run_file(&delta.path)))
    }

    /// The commit that the tree stands on, and its files with the story's change and nothing else.
    pub fn as_it_would_land(&mut self) -> Result<(Option<CommitId>, TreeId)> {
        let now = self.checkout.recent_snapshot()?.tree;
        let commit = self.base().head.commit.clone();
        let (committed, change) = (self.checkout.objects.tree_of(commit.as_ref())?, self.change()?);
        let holds_only_the_story = self.checkout.objects.diff(&committed, &now)? == change;
        Ok((commit, if holds_only_the_story { now } else { self.checkout.build(&committed, &change)? }))
    }

    /// Gets ready for new work. A worktree moves to the tip of the user's branch, and their own tree is there.
    pub fn move_to_tip(&mut self) -> Result<()> {
        let Kind::Worktree(worktree) = &mut self.kind else { return Ok(()) };
        worktree.left_out = LeftOut::default();
        let tip = tip_of(&worktree.users)?;
        self.move_to_commit(&tip)
    }

    /// Begins again from `tip`, with `change` made to it already.
    pub fn rebase(&mut self, tip: &CommitId, change: &[Delta]) -> Result<()> {
        let base = self.base().snapshot.clone();
        let holds_only_the_story =
            base.tree == self.checkout.head_tree()? && self.tracker.own.written.is_empty();
        if holds_only_the_story
            && !change.is_empty()
            && change == self.change()?
            && self.checkout.carry_worktree(tip)?
        {
            self.copy_users_files()?;
            let snapshot = Snapshot { tree: self.checkout.head_tree()?, ..base };
            return self.begin(Base { snapshot, head: self.project().head()? });
        }
        self.move_to_commit(tip)?;
        self.begin_here()?;
        let carried = self.checkout.transplant(change, &self.base().snapshot.tree)?;
        self.checkout.write(&[carried.clean, carried.conflicts].concat())
    }

    /// Gives a worktree the files that it needs from the user's tree, which an agent may have cleaned away.
    pub(super) fn copy_users_files(&mut self) -> Result<()> {
        let Kind::Worktree(worktree) = &mut self.kind else { return Ok(()) };
        worktree.copy_files(&self.checkout.project)
    }

    pub(super) fn move_to_commit(&mut self, commit: &CommitId) -> Result<()> {
        let Kind::Worktree(worktree) = &mut self.kind else {
            bail!("only a worktree of ralph-flow's own can be moved to another commit")
        };
        self.checkout.reset_worktree(commit)?;
        self.tracker.own = OwnChanges::default();

        // The reset took away what `setup` wrote and git does not ignore.
        let tip = self.checkout.head_tree()?;
        let still_fits =
            |delta: &Delta| self.checkout.objects.file(&tip, &delta.path).is_ok_and(|now| now == delta.old);
        match worktree.prepared.as_ref().filter(|prepared| prepared.iter().all(still_fits)) {
            Some(prepared) => {
                self.checkout.write(prepared)?;
                self.tracker.own.add_written(prepared);
            }
            None => self.set_up_for = None,
        }
        worktree.copy_files(&self.checkout.project)?;
        if worktree.copy.is_empty() { self.checkout.current_snapshot() } else { self.checkout.snapshot() }
            .map(drop)
    }
}

impl Worktree {
    /// Copies the user's files that are missing here, and those that they have changed since the last copy.
    pub(super) fn copy_files(&mut self, to: &Project) -> Result<()> {
        for original in self.copy.iter().flat_map(|path| files::walk(path, usize::MAX)) {
            let Some(path) = self.users.relative(&original) else { continue };
            let is_outdated = self.copied.get(&path).is_some_and(|copied| *copied != stamp(&original));
            if is_outdated || to.absolute(&path).symlink_metadata().is_err() {
                files::copy(&original, &to.absolute(&path))?;
                self.copied.insert(path, stamp(&original));
            }
        }
        Ok(())
    }
}
