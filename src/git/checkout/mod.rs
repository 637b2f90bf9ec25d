//! A working tree that we can take snapshots of and edit, without touching the user's index.

mod exact;
mod scan;
mod staging;
mod writing;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::command::GitCommand;
use super::excluded::Excluded;
use super::first_scan::{FirstScan, Stamp};
use super::{CommitId, Delta, Entry, Head, Objects, Project, RepoPath, TreeId};
use crate::base::{files, text};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub tree: TreeId,
    /// A tree for each submodule and nested repository, in that repository's own store.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub nested: BTreeMap<RepoPath, TreeId>,
}

impl Snapshot {
    /// The nested repositories whose files differ from `earlier`.
    pub fn nested_changes(&self, earlier: &Self) -> Vec<RepoPath> {
        let changed = self.nested.iter().filter(|(path, tree)| earlier.nested.get(*path) != Some(tree));
        changed.map(|(path, _)| path.clone()).collect()
    }
}

pub struct Checkout {
    pub project: Project,
    pub objects: Objects,

    /// Our own index, which follows the working tree. Its entries are those of `last`, unless `edited` is set.
    pub(super) index: PathBuf,
    pub(super) last: Snapshot,
    /// Whether our index may have changed since `last` was made from it.
    pub(super) edited: bool,
    /// The changes that [`Self::look_at`] has put in `last`, and that our index does not have yet.
    pub(super) unindexed: Vec<Delta>,
    pub(super) scanned: Option<Instant>,
    pub(super) first_scan: FirstScan,
    /// The user's index when it was last known to have nothing staged, and the files that it held then.
    pub(super) plain_index: Option<(Stamp, TreeId)>,
    pub(super) excluded: Excluded,
    /// The files whose bytes on disk are not those that git stores.
    pub(super) converted: Vec<Delta>,
    /// The files that our own output goes to.
    pub logs: Vec<RepoPath>,
    /// The files that were left out for their size, and that nobody has been told of yet.
    pub too_large: Vec<RepoPath>,
    /// The first unsigned commit that git has made here. Later commits take their author and committer from it.
    pub(super) first_unsigned: OnceCell<CommitId>,
    /// In a copy, the user's branch and commit that it stands on. The user's own tree stands on `HEAD`.
    stands_on: Option<Head>,
    /// The tree when we first saw it.
    pub(super) first: TreeId,
}

impl Checkout {
    pub fn open(project: Project) -> Result<Self> {
        let checkout = Self::reopen(project, &[])?;
        if let Some(path) = &checkout.first_scan.conflict {
            bail!("{path} has an unresolved merge conflict; resolve it and `git add` it, then try again");
        }
        Ok(checkout)
    }

    /// Opens a tree in whatever state an agent has left it. `ignored_before` is what [`Self::excluded`] gave then.
    pub fn reopen(project: Project, ignored_before: &[RepoPath]) -> Result<Self> {
        project.prepare()?;
        let (index, objects) = (project.scratch().join("index"), Objects::open(&project));
        let mut excluded = Excluded::new(&project)?;
        ignored_before.iter().for_each(|path| excluded.remember(path));
        let logs = output_files_in(&project);
        logs.iter().try_for_each(|log| excluded.leave_out(log))?;
        // A copy keeps its index between runs, since the user's has the wrong time for every file.
        if project.relocation.is_none() || !index.exists() {
            project.copy_real_index(&index)?;
        }
        let first_scan = FirstScan::take(&project, &index, &mut excluded)?;
        let first = objects.tree_of(project.head()?.commit.as_ref())?;
        let last = Snapshot { tree: first.clone(), nested: BTreeMap::new() };
        let mut checkout = Self {
            project,
            objects,
            index,
            last,
            edited: true,
            unindexed: Vec::new(),
            scanned: None,
            first_unsigned: OnceCell::new(),
            first_scan,
            plain_index: None,
            excluded,
            converted: Vec::new(),
            logs,
            too_large: Vec::new(),
            stands_on: None,
            first,
        };
        checkout.plain_index = checkout.first_scan.plain_index.map(|stamp| (stamp, checkout.first.clone()));
        if checkout.first_scan.is_clean() && checkout.project.relocation.is_none() {
            (checkout.edited, checkout.scanned) = (false, Some(Instant::now()));
        } else if checkout.first_scan.has_unstaged || checkout.has_unusual_disk()? {
            checkout.follow_letter_case()?;
            checkout.first = checkout.snapshot()?.tree;
        } else {
            checkout.scanned = Some(Instant::now());
            checkout.first = checkout.snapshot_of_index()?.tree;
        }
        Ok(checkout)
    }

    /// Looks again for the files that our output goes to, which `tee` may have been slow to open.
    pub fn find_logs(&mut self) {
        self.logs = output_files_in(&self.project);
        for log in &self.logs {
            let link = self.link_to_log(log);
            // On another disk there can be no link, and then a log that is deleted stays so.
            let _ = files::remove(&link).and_then(|()| {
                Ok(files::make_parent(&link)
                    .and_then(|_| std::fs::hard_link(self.project.absolute(log), &link))?)
            });
        }
    }

    /// Brings back the logs that were deleted, as by `git clean`. The hard link has all our output, even what came
    /// later.
    pub fn restore_logs(&self) {
        self.logs
            .iter()
            .for_each(|log| _ = std::fs::hard_link(self.link_to_log(log), self.project.absolute(log)));
    }

    fn link_to_log(&self, log: &RepoPath) -> PathBuf {
        self.project.scratch().join("logs").join(text::digest(&**log))
    }

    /// Opens the tree afresh if somebody has deleted our scratch files.
    pub fn reopen_if_lost(&mut self) -> Result<()> {
        if !self.excluded.is_on_disk() {
            *self = Self::reopen(self.project.clone(), &self.excluded())?;
        }
        Ok(())
    }

    pub(super) fn git(&self, args: &[&str]) -> GitCommand {
        self.project.store().command(args).index(&self.index).setting(self.excluded.setting())
    }

    /// The ignored files and folders, and the others that snapshots leave out.
    pub fn excluded(&self) -> Vec<RepoPath> {
        self.excluded.paths().cloned().collect()
    }

    /// The branch and commit that the tree stands on.
    pub fn head(&self) -> Result<Head> {
        self.stands_on.clone().map_or_else(|| self.project.head(), Ok)
    }

    pub fn head_tree(&self) -> Result<TreeId> {
        self.objects.tree_of(self.head()?.commit.as_ref())
    }

    /// Moves a copy's [`Self::head`] to another commit of the user's. `ignored` is what git ignores in their tree now,
    /// which stays out of snapshots whatever a story does to the ignore rules.
    pub fn stand_on(&mut self, head: Head, ignored: &[RepoPath]) -> Result<()> {
        let tree = self.objects.tree_of(head.commit.as_ref())?;
        for delta in self.objects.diff(&self.head_tree()?, &tree)?.iter().filter(|it| it.old.is_none()) {
            self.excluded.forget(&delta.path);
        }
        ignored.iter().for_each(|path| self.excluded.remember(path));
        self.stands_on = Some(head);
        Ok(())
    }

    /// Treats the files of `tree` as there from the start, so that an ignore rule which is added later does not hide
    /// them.
    pub fn start_from(&mut self, tree: &TreeId) {
        self.first.clone_from(tree);
    }

    pub fn last_snapshot(&self) -> &Snapshot {
        &self.last
    }

    pub(super) fn catch_up_index(&mut self) -> Result<()> {
        let deltas = std::mem::take(&mut self.unindexed);
        self.objects
            .edit_index(&self.index, &deltas)
            .map_or_else(|| self.update_index(&self.index, &deltas), Ok)
    }

    /// Changes entries of our index, and not the files.
    pub(super) fn edit_index(&mut self, deltas: &[Delta]) -> Result<()> {
        if deltas.is_empty() {
            return Ok(());
        }
        self.unindexed.extend_from_slice(deltas);
        self.edited = true;
        self.catch_up_index()
    }

    /// The value of a git attribute for each of these paths, or `unspecified`.
    pub fn attribute(&self, name: &str, paths: &[&RepoPath]) -> Result<Vec<String>> {
        let records = self.git(&["check-attr", "-z", "--stdin", name]).records(paths).list()?;
        Ok(records.into_iter().skip(2).step_by(3).collect())
    }

    /// Whether this version of a file is still stored. `None`, which stands for no file, always counts as stored.
    pub fn has_file(&self, file: Option<&Entry>) -> bool {
        file.is_none_or(|file| self.objects.blob(file, 0).is_ok())
    }

    pub fn has_tree(&self, tree: &TreeId) -> bool {
        self.tree_named(tree).is_some()
    }

    /// The files of a tree or a commit, by any name that git knows it by.
    pub fn tree_named(&self, name: &str) -> Option<TreeId> {
        self.project.store().command(["rev-parse", "-q", "--verify", &format!("{name}^{{tree}}")]).id().ok()
    }
}

fn output_files_in(project: &Project) -> Vec<RepoPath> {
    crate::process::output_files().iter().filter_map(|path| project.relative(path)).collect()
}
