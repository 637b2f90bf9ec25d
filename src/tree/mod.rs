//! A working tree that takes one story at a time, and knows whose every change in it is.
//!
//! [`Tree::watch`] runs a child in it and then sorts out what the child wrote.

mod after_kill;
mod backups;
mod change;
mod commit;
mod guard;
mod ignored;
mod left_out;
mod own_changes;
mod person;
mod pool;
#[cfg(feature = "temporal")]
mod remote;
mod reserved;
mod resume;
mod rollback;
mod stash;
mod swap;
mod tracker;
mod watch;
mod worktree;

use std::collections::HashSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use self::backups::{Copies, reject};
pub use self::commit::{CommitOutcome, NewCommit};
pub use self::guard::{Nobody, Owner, SharedEdit};
pub use self::own_changes::OwnChanges;
pub use self::pool::{Loan, Pool, Slot};
pub use self::reserved::Reserved;
pub use self::resume::salvage;
pub use self::rollback::RolledBack;
pub use self::swap::undo_swap;
use self::tracker::ChangeTracker;
pub use self::watch::{Author, Writes, Written};
use self::worktree::Worktree;
use crate::base::text;
use crate::verify::toolchain;
use crate::workspace::{Checkout, CommitId, Delta, Head, Project, RepoPath, Snapshot, TreeId};

/// What a story's change is measured from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Base {
    pub snapshot: Snapshot,
    pub head: Head,
}

enum Kind {
    /// The user's own tree, which a run has to itself.
    Users,
    /// The user's own tree while they may be working in it. The guard leaves it alone.
    InUse,
    Worktree(Box<Worktree>),
}

pub struct Tree {
    checkout: Checkout,
    kind: Kind,
    reserved: Reserved,
    tracker: ChangeTracker,
    /// The files as they were when `setup` last succeeded here.
    set_up_for: Option<TreeId>,
    /// The ignored files whose earlier version has been stored.
    stored_ignored: HashSet<RepoPath>,
    /// Whether no child has run since files were swapped back, so that none has seen them in this second.
    has_just_swapped: bool,
}

impl Tree {
    /// The user's own tree, for a run that has it to itself.
    pub fn users(project: &Project, reserved: Reserved, own: OwnChanges) -> Result<Self> {
        Self::new(Checkout::open(project.clone())?, Kind::Users, reserved, own)
    }

    /// The user's own tree while they may be working in it: in a conversation, or beside worktrees.
    pub fn in_use(project: &Project, reserved: Reserved, own: OwnChanges) -> Result<Self> {
        Self::new(Checkout::open(project.clone())?, Kind::InUse, reserved, own)
    }

    fn new(checkout: Checkout, kind: Kind, reserved: Reserved, own: OwnChanges) -> Result<Self> {
        let base = Base { snapshot: checkout.last_snapshot().clone(), head: checkout.project.head()? };
        let tracker = ChangeTracker::new(&checkout, &reserved, base, own)?;
        Ok(Self {
            checkout,
            kind,
            reserved,
            tracker,
            set_up_for: None,
            stored_ignored: HashSet::new(),
            has_just_swapped: false,
        })
    }

    /// For reading snapshots and objects.
    pub fn checkout(&self) -> &Checkout {
        &self.checkout
    }

    pub fn project(&self) -> &Project {
        &self.checkout.project
    }

    pub fn slot(&self) -> Slot {
        match &self.kind {
            Kind::Worktree(worktree) => Slot::worktree(worktree.number),
            Kind::Users | Kind::InUse => Slot::USERS,
        }
    }

    pub fn base(&self) -> &Base {
        &self.tracker.base
    }

    pub fn own_changes(&self) -> &OwnChanges {
        &self.tracker.own
    }

    pub fn own_changes_mut(&mut self) -> &mut OwnChanges {
        &mut self.tracker.own
    }

    /// The files with uncommitted work of the user's.
    pub fn users_files(&self) -> impl Iterator<Item = &RepoPath> {
        self.tracker.users.keys()
    }

    /// The files as they were last seen.
    pub fn snapshot(&self) -> &Snapshot {
        self.checkout.last_snapshot()
    }

    /// The tree as it is, for when no child has run in it since it was last seen.
    pub fn now(&mut self) -> Result<Base> {
        Ok(Base { snapshot: self.checkout.recent_snapshot()?, head: self.project().head()? })
    }

    /// Looks at every file again, for when something has written to them unwatched.
    pub fn rescan(&mut self) -> Result<Snapshot> {
        self.checkout.snapshot()
    }

    /// Has the next look read every file, for when something else of ours has written to them.
    pub fn distrust_last_scan(&mut self) {
        self.checkout.distrust_last_scan();
    }

    /// Measures change from `base` from now on, and backs up what a snapshot could not bring back.
    pub fn begin(&mut self, base: Base) -> Result<()> {
        self.measure_from(base)?;
        self.tracker.own.rewritten.clear();
        if !self.slot().is_worktree() {
            self.checkout.keep_exact(self.checkout.unchanged_among(self.tracker.users.values()))?;
        }
        if matches!(self.kind, Kind::Users) {
            self.copy_ignored()?;
            if !self.tracker.users.is_empty() {
                self.project().pin_until_tidied("users-work", &self.base().snapshot.tree)?;
            }
        }
        if self.is_guarded() { self.checkout.save_index() } else { Ok(()) }
    }

    pub fn begin_here(&mut self) -> Result<()> {
        let now = self.now()?;
        self.begin(now)
    }

    /// Like [`Self::begin`], but keeps the backups that were made when the story first began.
    pub fn measure_from(&mut self, base: Base) -> Result<()> {
        self.tracker = ChangeTracker::new(&self.checkout, &self.reserved, base, self.tracker.own.clone())?;
        Ok(())
    }

    /// Makes the tree stand on the commit `base` and hold the files `start`. It does already, unless the
    /// work was planned in another clone.
    pub fn move_to(&mut self, base: Option<&CommitId>, start: &TreeId) -> Result<()> {
        if let Some(commit) = base.filter(|_| base != self.base().head.commit.as_ref()) {
            self.move_to_commit(commit)?;
            self.begin_here()?;
        }
        self.checkout.write(&self.checkout.objects.diff(&self.snapshot().tree, start)?)?;
        self.checkout.current_snapshot().map(drop)
    }

    /// Everything that differs from the base, apart from ralph-flow's own files.
    pub fn differences(&self) -> Result<Vec<Delta>> {
        self.differences_in(&self.snapshot().tree)
    }

    fn differences_in(&self, files: &TreeId) -> Result<Vec<Delta>> {
        let mut deltas = self.checkout.objects.diff(&self.base().snapshot.tree, files)?;
        deltas.retain(|delta| !self.is_run_file(&delta.path));
        Ok(deltas)
    }

    /// The story's change: the differences, less what checks wrote.
    pub fn change(&self) -> Result<Vec<Delta>> {
        self.change_in(&self.snapshot().tree)
    }

    fn change_in(&self, files: &TreeId) -> Result<Vec<Delta>> {
        let mut deltas = self.differences_in(files)?;
        deltas.retain(|delta| !self.tracker.own.is_byproduct(delta));
        Ok(deltas)
    }

    /// The submodules and nested repositories that the story has edited.
    pub fn nested_changes(&self) -> Vec<RepoPath> {
        self.snapshot().nested_changes(&self.base().snapshot)
    }

    /// A short name for the state of the story's work, which is equal when the work is.
    pub fn fingerprint(&self) -> Result<String> {
        Ok(text::digest(serde_json::to_vec(&(self.change()?, &self.snapshot().nested))?))
    }

    /// Whether `setup` has yet to succeed here, or a manifest or lock file has changed since it did.
    pub fn needs_setup(&mut self) -> Result<bool> {
        let Some(earlier) = self.set_up_for.clone() else { return Ok(true) };
        let now = self.checkout.recent_snapshot()?;
        let matters =
            |delta: &Delta| toolchain::is_manifest(&delta.path) || toolchain::is_lock_file(&delta.path);
        Ok(self.checkout.objects.diff(&earlier, &now.tree)?.iter().any(matters))
    }

    /// Notes that `setup` has just run.
    pub fn note_setup(&mut self, succeeded: bool) -> Result<()> {
        self.set_up_for = succeeded.then(|| self.snapshot().tree.clone());
        let is_reusable = self.change()?.is_empty();
        if let Kind::Worktree(worktree) = &mut self.kind {
            worktree.prepared = is_reusable.then(|| self.tracker.own.written.values().cloned().collect());
        }
        Ok(())
    }

    /// Whether the file is one that the run itself writes: the backlog, progress.txt or a log of its output.
    fn is_run_file(&self, path: &RepoPath) -> bool {
        self.reserved.is_run_file(path) || self.checkout.logs.contains(path)
    }

    /// Looks again for the files that the run's output goes to.
    pub fn find_logs(&mut self) {
        self.checkout.find_logs();
    }

    fn is_guarded(&self) -> bool {
        !matches!(self.kind, Kind::InUse)
    }
}
