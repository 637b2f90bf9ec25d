//! What only a worktree does: following the user's branch as other stories land on it.

use anyhow::{Context, Result, bail};

use super::{Base, Kind, OwnChanges, Reserved, Tree};
use crate::base::files;
use crate::workspace::{Checkout, CommitId, Delta, Project, Snapshot};

pub struct Worktree {
    /// From 1.
    pub number: usize,
    /// The user's own tree, whose branch this one follows.
    users: Project,
    /// The files to copy from there, which no commit holds.
    copy: Vec<String>,
    /// What `setup` wrote. `None` once it has run on a story's edits, which may never land.
    pub prepared: Option<Vec<Delta>>,
}

fn tip_of(project: &Project) -> Result<CommitId> {
    let commit = project.head()?.commit;
    commit.context("worktrees need a commit to start from; make one, or drop --jobs and --worktree")
}

impl Tree {
    /// Adds a worktree to the user's repository.
    pub(super) fn worktree(
        users: &Project,
        number: usize,
        reserved: Reserved,
        copy: Vec<String>,
    ) -> Result<Self> {
        let checkout = Checkout::open(users.add_worktree(number, &tip_of(users)?)?, &[])?;
        let worktree = Worktree { number, users: users.clone(), copy, prepared: None };
        Self::new(checkout, Kind::Worktree(Box::new(worktree)), reserved, OwnChanges::default())
    }

    /// The tip of the user's branch, if it has moved on since this tree's story began.
    pub fn newer_tip(&self) -> Result<Option<CommitId>> {
        let Kind::Worktree(worktree) = &self.kind else { return Ok(None) };
        Ok(Some(tip_of(&worktree.users)?).filter(|tip| self.base().head.commit.as_ref() != Some(tip)))
    }

    /// Gets ready for new work. A worktree moves to the tip of the user's branch, and their own tree is there.
    pub fn move_to_tip(&mut self) -> Result<()> {
        let Kind::Worktree(worktree) = &self.kind else { return Ok(()) };
        self.move_to_commit(&tip_of(&worktree.users)?)
    }

    /// Begins again from `tip`, with `change` made to it already.
    pub fn rebase(&mut self, tip: &CommitId, change: &[Delta]) -> Result<()> {
        let base = self.base().snapshot.clone();
        let holds_only_the_story =
            base.tree == self.checkout.head_tree()? && self.tracker.own.written.is_empty();
        if holds_only_the_story && !change.is_empty() && self.checkout.carry_worktree(tip)? {
            let snapshot = Snapshot { tree: self.checkout.head_tree()?, ..base };
            return self.begin(Base { snapshot, head: self.project().head()? });
        }
        self.move_to_commit(tip)?;
        self.begin_here()?;
        let carried = self.checkout.transplant(change, &self.base().snapshot.tree)?;
        self.checkout.write(&[carried.clean, carried.conflicts].concat())
    }

    pub(super) fn move_to_commit(&mut self, commit: &CommitId) -> Result<()> {
        let Kind::Worktree(worktree) = &self.kind else {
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
        worktree.copy_files(self.project())?;
        if worktree.copy.is_empty() { self.checkout.current_snapshot() } else { self.checkout.snapshot() }
            .map(drop)
    }
}

impl Worktree {
    fn copy_files(&self, to: &Project) -> Result<()> {
        let from = &self.users.dir;
        for original in self.copy.iter().flat_map(|name| files::walk(&from.join(name), usize::MAX)) {
            let place = original.strip_prefix(from).map(|relative| to.dir.join(relative));
            if let Some(place) = place.ok().filter(|place| place.symlink_metadata().is_err()) {
                files::copy(&original, &place)?;
            }
        }
        Ok(())
    }
}
