//! What every kind of tree keeps track of: where its story began, and what has changed since.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{OwnChanges, Reserved};
use crate::base::text;
use crate::git::{
    self, Checkout, CommitId, Delta, Head, Leak, Project, RepoPath, Snapshot, Transplant, TreeId,
};
use crate::toolchain;

/// What a story's change is measured from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Base {
    pub snapshot: Snapshot,
    /// The user's branch and commit. For a story in the queue, the commit also holds the stories ahead of it.
    pub head: Head,
}

pub struct Ledger {
    pub(super) checkout: Checkout,
    pub(super) reserved: Reserved,
    pub(super) base: Base,
    pub(super) own: OwnChanges,
    /// The user's uncommitted work, as the base has it.
    pub(super) users: BTreeMap<RepoPath, Delta>,
    pub(super) story: SinceBase,
    /// The files as they were when `setup` last succeeded here.
    pub(super) set_up_for: Option<TreeId>,
    /// The files as they were when `setup` last failed here, unless it has succeeded since.
    failed_set_up_for: Option<TreeId>,
}

/// What snapshots don't show of the time since the base.
#[derive(Default)]
pub(super) struct SinceBase {
    /// The user's files that the agent has overwritten, and that are on the shelf for that reason.
    pub rescued: HashSet<RepoPath>,
    /// The new names that the agent gave to files with the user's work in them, each with the old name.
    pub renamed: BTreeMap<RepoPath, RepoPath>,
    /// The files that the story has stopped tracking, and that are still on disk.
    pub untracked: Vec<Delta>,
    /// What checks had written before the story began, which a rollback brings back.
    pub written_before: BTreeMap<RepoPath, Delta>,
}

impl Ledger {
    /// `own` holds the uncommitted changes that were not the user's. The user may since have committed or discarded
    /// some of them.
    pub(super) fn new(checkout: Checkout, reserved: Reserved, own: &OwnChanges) -> Result<Self> {
        let base = Base { snapshot: checkout.last_snapshot().clone(), head: checkout.head()? };
        let own = own.still_in(&checkout.objects.diff(&checkout.head_tree()?, &base.snapshot.tree)?);
        let (users, story) = Default::default();
        let mut ledger = Self {
            checkout,
            reserved,
            base: base.clone(),
            own,
            users,
            story,
            set_up_for: None,
            failed_set_up_for: None,
        };
        ledger.measure_from(base).map(|()| ledger)
    }

    /// The checkout, for reading snapshots and objects.
    pub fn checkout(&self) -> &Checkout {
        &self.checkout
    }

    pub fn project(&self) -> &Project {
        &self.checkout.project
    }

    pub fn base(&self) -> &Base {
        &self.base
    }

    #[cfg(feature = "temporal")]
    pub fn reserved(&self) -> &Reserved {
        &self.reserved
    }

    pub fn own_changes(&self) -> &OwnChanges {
        &self.own
    }

    pub fn own_changes_mut(&mut self) -> &mut OwnChanges {
        &mut self.own
    }

    /// The files with uncommitted work of the user's.
    pub fn users_files(&self) -> impl Iterator<Item = &RepoPath> {
        self.users.keys()
    }

    /// The files as they were last seen.
    pub fn snapshot(&self) -> &Snapshot {
        self.checkout.last_snapshot()
    }

    /// The tree as it is, for when no child has run in it since it was last seen.
    pub fn now(&mut self) -> Result<Base> {
        Ok(Base { snapshot: self.checkout.recent_snapshot()?, head: self.checkout.head()? })
    }

    /// Looks at every file again, for when something has written to them unwatched.
    pub fn rescan(&mut self) -> Result<Snapshot> {
        self.checkout.snapshot()
    }

    /// Starts a story at `base`, and works out which of the uncommitted changes there are the user's.
    pub fn measure_from(&mut self, base: Base) -> Result<()> {
        self.base = base;
        self.story = SinceBase { written_before: self.own.written.clone(), ..SinceBase::default() };
        self.users.clear();
        // Outside git nothing is committed, so nothing marks the user's latest work off from the rest.
        if self.project().in_git {
            let objects = &self.checkout.objects;
            let committed = objects.tree_of(self.base.head.commit.as_ref())?;
            let mut users = self.own.users_part(objects.diff(&committed, &self.base.snapshot.tree)?);
            users.retain(|path, _| !self.is_run_file(path));
            self.users = users;
        }
        Ok(())
    }

    /// Gives each path of the base its `new` content, which makes that no part of the story.
    pub(super) fn add_to_base(&mut self, deltas: &[Delta]) -> Result<()> {
        let mut base = self.base.clone();
        base.snapshot.tree = self.checkout.build(&base.snapshot.tree, deltas)?;
        self.measure_from(base)
    }

    /// A change from elsewhere as it applies to the files here, less the run's own. `None` if the two conflict.
    pub fn fit(&mut self, change: &[Delta]) -> Result<Option<Vec<Delta>>> {
        let (_, carried) = self.carry_here(change)?;
        Ok(carried.conflicts.is_empty().then_some(carried.clean))
    }

    /// Gives the change without the run's own files, and how that applies to the files here.
    pub(super) fn carry_here(&mut self, change: &[Delta]) -> Result<(Vec<Delta>, Transplant)> {
        let change: Vec<Delta> =
            change.iter().filter(|delta| !self.is_run_file(&delta.path)).cloned().collect();
        let mut carried = git::merge::transplant_here(&mut self.checkout, &change)?;
        git::conflicts::settle_additions(&self.checkout, &change, &mut carried)?;
        Ok((change, carried))
    }

    /// Whether two commits differ in nothing but the run's own files.
    pub fn hold_same_work(&self, one: &CommitId, other: &CommitId) -> Result<bool> {
        Ok(self
            .checkout
            .objects
            .diff_commits(Some(one), Some(other))?
            .iter()
            .all(|it| self.is_run_file(&it.path)))
    }

    /// The files that others have changed since the base was `earlier`.
    pub fn changed_since(&self, earlier: &TreeId) -> Result<Vec<RepoPath>> {
        let mut paths = Delta::paths(&self.checkout.objects.diff(earlier, &self.base.snapshot.tree)?);
        paths.retain(|path| !self.is_run_file(path));
        Ok(paths)
    }

    /// Notes work that has passed and stays uncommitted. The user may have committed some of what passed before.
    pub fn add_passed(&mut self, change: &[Delta]) -> Result<()> {
        let still_uncommitted = self.own.uncommitted_passes(self.project())?;
        self.own.passed.retain(|path, _| still_uncommitted.contains(path));
        self.own.add_passed(change);
        Ok(())
    }

    /// Writes edits into the tree. A file that they only stop tracking, such as a `.env`, stays on disk.
    pub(super) fn apply(&mut self, edits: &[Delta]) -> Result<()> {
        self.checkout.write(edits)?;
        let untracked = self.checkout.ignored_removals(edits);
        self.checkout.write(&untracked.iter().map(Delta::reversed).collect::<Vec<_>>())?;
        self.story.untracked.extend(self.checkout.adopt_staged(&untracked)?);
        self.checkout.recent_snapshot().map(drop)
    }

    /// Everything that differs from the base, apart from ralph-flow's own files.
    pub fn differences(&self) -> Result<Vec<Delta>> {
        self.differences_in(&self.snapshot().tree)
    }

    fn differences_in(&self, files: &TreeId) -> Result<Vec<Delta>> {
        let mut deltas = self.checkout.objects.diff(&self.base.snapshot.tree, files)?;
        deltas.retain(|delta| !self.is_run_file(&delta.path));
        Ok(deltas)
    }

    /// The story's change: the differences, less what checks wrote.
    pub fn change(&self) -> Result<Vec<Delta>> {
        self.change_in(&self.snapshot().tree)
    }

    pub(super) fn change_in(&self, files: &TreeId) -> Result<Vec<Delta>> {
        let mut deltas = self.differences_in(files)?;
        deltas.retain(|delta| !self.own.is_byproduct(delta));
        Ok(deltas)
    }

    /// The secrets that these changes to the base would add to the repository.
    pub fn leaks_in(&self, change: &[Delta]) -> Vec<Leak> {
        let committed = self.base.head.commit.as_deref().filter(|_| self.project().in_git);
        git::leaks::in_change(&self.checkout, change, committed.unwrap_or(&self.base.snapshot.tree))
    }

    /// The submodules and nested repositories that the story has edited.
    pub fn nested_changes(&self) -> Vec<RepoPath> {
        self.snapshot().nested_changes(&self.base.snapshot)
    }

    /// A short name for the state of the story's work, which is equal when the work is.
    pub fn fingerprint(&self) -> Result<String> {
        Ok(text::digest(serde_json::to_vec(&(self.change()?, &self.snapshot().nested))?))
    }

    /// The manifests and lock files that have changed since `setup` last succeeded here, or `None` if none has. If
    /// `setup` has not succeeded here, it gives those that the story has changed.
    pub fn changed_since_setup(&mut self) -> Result<Option<Vec<String>>> {
        Ok(match self.set_up_for.clone() {
            Some(earlier) => Some(self.manifests_changed_since(&earlier)?).filter(|paths| !paths.is_empty()),
            None => Some(self.manifests_among(&self.change()?)),
        })
    }

    /// Whether `setup` has failed here on the manifests as they are.
    pub fn has_setup_failed(&mut self) -> Result<bool> {
        let Some(earlier) = self.failed_set_up_for.clone() else { return Ok(false) };
        Ok(self.manifests_changed_since(&earlier)?.is_empty())
    }

    fn manifests_changed_since(&mut self, earlier: &TreeId) -> Result<Vec<String>> {
        let now = self.checkout.recent_snapshot()?;
        Ok(self.manifests_among(&self.checkout.objects.diff(earlier, &now.tree)?))
    }

    /// The manifests and lock files among these changes, by their paths from the project's folder.
    pub fn manifests_among(&self, deltas: &[Delta]) -> Vec<String> {
        let manifests = deltas.iter().filter(|delta| toolchain::names_packages(&delta.path));
        manifests.map(|delta| self.project().path_from_folder(&delta.path)).collect()
    }

    /// Notes that `setup` has just run.
    pub fn note_setup(&mut self, succeeded: bool) {
        self.set_up_for = succeeded.then(|| self.snapshot().tree.clone());
        self.failed_set_up_for = (!succeeded).then(|| self.snapshot().tree.clone());
    }

    /// Whether the file is one that the run itself writes: the backlog, progress.txt or a log of its output.
    pub(super) fn is_run_file(&self, path: &RepoPath) -> bool {
        self.reserved.is_run_file(path) || self.checkout.logs.contains(path)
    }

    /// Looks again for the files that the run's output goes to.
    pub fn find_logs(&mut self) {
        self.checkout.find_logs();
    }

    /// Names the files that snapshots have left out for their size since the last call.
    pub(super) fn too_large(&mut self) -> Option<String> {
        let paths = std::mem::take(&mut self.checkout.too_large);
        (!paths.is_empty())
            .then(|| format!("Files of over 64 MiB are never committed: {}", text::listed(&paths, 10)))
    }
}
