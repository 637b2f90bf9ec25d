//! A working tree that can be photographed and edited without touching the user's index.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::excluded::{self, Excluded};
use super::first_scan::{FirstScan, LARGEST_UNTRACKED};
use super::git::{self, Command, Git};
use super::objects::Entry;
use super::{Delta, Objects, Project};
use super::{RepoPath, TreeId};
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

    /// Our index. It follows the working tree, and holds `last` unless `edited`.
    pub(super) index: PathBuf,
    pub(super) last: Snapshot,
    pub(super) edited: bool,
    pub(super) scanned: Option<Instant>,
    pub(super) first_scan: FirstScan,
    pub(super) excluded: Excluded,
    /// The files whose bytes on disk are not those that git stores.
    pub(super) converted: Vec<Delta>,
    /// The files that our own output goes to.
    pub logs: Vec<RepoPath>,
    /// The files that were left out for their size, and that nobody has been told of yet.
    pub too_large: Vec<RepoPath>,
    /// The files that have gone from one snapshot to the next.
    deleted: BTreeSet<RepoPath>,
    /// The tree when we first saw it.
    first: TreeId,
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
        let mut excluded = Excluded::new(&project, project.config()?)?;
        ignored_before.iter().for_each(|path| excluded.remember(path));
        let logs = output_files_in(&project);
        logs.iter().try_for_each(|log| excluded.leave_out(log))?;
        let first_scan = FirstScan::take(&project, &index, &mut excluded)?;
        let first = objects.tree_of(project.head()?.commit.as_ref())?;
        let last = Snapshot { tree: first.clone(), nested: BTreeMap::new() };
        let mut checkout = Self {
            project,
            objects,
            index,
            last,
            edited: true,
            scanned: None,
            first_scan,
            excluded,
            converted: Vec::new(),
            logs,
            too_large: Vec::new(),
            deleted: BTreeSet::new(),
            first,
        };
        if checkout.first_scan.is_clean() {
            (checkout.edited, checkout.scanned) = (false, Some(Instant::now()));
        } else {
            checkout.follow_letter_case()?;
            checkout.first = checkout.snapshot()?.tree;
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

    /// Brings back those that were deleted, as by `git clean`. Our output has gone on into the same file.
    pub fn restore_logs(&self) {
        self.logs
            .iter()
            .for_each(|log| _ = std::fs::hard_link(self.link_to_log(log), self.project.absolute(log)));
    }

    fn link_to_log(&self, log: &RepoPath) -> PathBuf {
        self.project.scratch().join("logs").join(text::digest(&**log))
    }

    /// Takes the first look again if somebody has deleted our files.
    pub fn reopen_if_lost(&mut self) -> Result<()> {
        if !self.excluded.is_on_disk() {
            *self = Self::reopen(self.project.clone(), &self.excluded())?;
        }
        Ok(())
    }

    pub(super) fn git(&self, args: &[&str]) -> Command {
        self.project.git.command(args).index(&self.index).setting(self.excluded.setting())
    }

    /// The ignored files and folders, and the others that snapshots leave out.
    pub fn excluded(&self) -> Vec<RepoPath> {
        self.excluded.paths().cloned().collect()
    }

    /// The untracked files and folders that snapshots leave out, as they are now.
    pub fn left_out(&self) -> Result<Vec<RepoPath>> {
        let listed = self
            .git(&["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"])
            .list()?;
        Ok(listed.iter().map(|path| path.trim_end_matches('/').into()).collect())
    }

    pub fn head_tree(&self) -> Result<TreeId> {
        self.objects.tree_of(self.project.head()?.commit.as_ref())
    }

    pub fn last_snapshot(&self) -> &Snapshot {
        &self.last
    }

    /// Skips the scan if there was one a moment ago. For when no child has run since.
    pub fn recent_snapshot(&mut self) -> Result<Snapshot> {
        let is_recent = self.scanned.is_some_and(|time| time.elapsed() < Duration::from_secs(1));
        if !is_recent {
            return self.snapshot();
        }
        if self.edited {
            self.write_tree()?;
        }
        Ok(self.last.clone())
    }

    pub fn distrust_last_scan(&mut self) {
        self.scanned = None;
    }

    /// The last snapshot, unless we have written to the tree since.
    pub fn current_snapshot(&mut self) -> Result<Snapshot> {
        if self.edited { self.snapshot() } else { Ok(self.last.clone()) }
    }

    pub fn snapshot(&mut self) -> Result<Snapshot> {
        self.scanned = Some(Instant::now());
        if self.add_all()? | self.add_revived()? | self.edited {
            self.write_tree()?;
        }
        let photograph = |path: &RepoPath| Some((path.clone(), self.nested_tree(path)?));
        self.last.nested = self.first_scan.nested.iter().filter_map(photograph).collect();
        Ok(self.last.clone())
    }

    fn write_tree(&mut self) -> Result<()> {
        let mut tree = self.git(&["write-tree"]).id()?;
        let deltas = self.objects.diff(&self.last.tree, &tree)?;
        for delta in &deltas {
            _ = if delta.new.is_none() {
                self.deleted.insert(delta.path.clone())
            } else {
                self.deleted.remove(&delta.path)
            };
        }
        let unwanted = if deltas.is_empty() { Vec::new() } else { self.unwanted(&deltas)? };
        if !unwanted.is_empty() {
            self.git(&["update-index", "--force-remove", "-z", "--stdin"]).records(unwanted).run()?;
            tree = self.git(&["write-tree"]).id()?;
        }
        (self.last.tree, self.edited) = (tree, false);
        Ok(())
    }

    /// Brings our index up to date, and says whether that changed it.
    fn add_all(&mut self) -> Result<bool> {
        // The checksum is a third of the cost of writing a large index. The next command adds it.
        let command =
            self.git(&["add", "-A", "-v", "--sparse", "--ignore-errors"]).setting("index.skipHash=true");
        let output = command.output()?;
        let complaints = git::from_bytes(&output.stderr);
        for line in complaints.lines() {
            let repository =
                line.strip_prefix("error: '").and_then(|rest| rest.split_once("/' does not have a commit"));
            if let Some((path, _)) = repository {
                self.excluded.leave_out(path)?;
                self.first_scan.nested.insert(path.into());
            }
        }
        // Git carries on past a file that it can't read. A full disk, though, would falsify the snapshot.
        if !matches!(output.status.code(), Some(0 | 1))
            || complaints.contains("failed to insert into database")
        {
            return command.fail(&output);
        }
        Ok(!output.stdout.is_empty())
    }

    /// Adds committed files that were deleted and are back, which `add_all` misses if they match an ignore rule.
    fn add_revived(&mut self) -> Result<bool> {
        let mut revived = Vec::new();
        for path in &self.deleted {
            let is_back =
                self.project.absolute(path).symlink_metadata().is_ok_and(|metadata| !metadata.is_dir());
            if is_back
                && !self.excluded.covers(path)
                && self.objects.file(&self.head_tree()?, path)?.is_some()
            {
                revived.push(path);
            }
        }
        // It fails for a path that now leads through a symlink, which is rightly left out.
        let add = || self.git(&["update-index", "--add", "-z", "--stdin"]).records(&revived).run().is_ok();
        Ok(!revived.is_empty() && add())
    }

    /// The files that have just appeared and belong in no snapshot.
    fn unwanted(&mut self, deltas: &[Delta]) -> Result<Vec<RepoPath>> {
        let head = self.head_tree()?;
        let mut unwanted = Vec::new();
        for Delta { path, new, .. } in deltas.iter().filter(|delta| delta.old.is_none()) {
            if new.as_ref().is_some_and(Entry::is_repository) {
                self.first_scan.nested.insert(path.clone());
                let submodules = files::read_text(&self.project.root.join(".gitmodules")).unwrap_or_default();
                if !submodules.lines().any(|line| line.trim().strip_prefix("path = ") == Some(path)) {
                    self.excluded.leave_out(path)?;
                }
            }
            if !self.excluded.covers(path)
                && let Some(folder) = excluded::output_folder(&self.project, path)
                && self.objects.lookup(&head, folder)?.is_none()
            {
                self.excluded.leave_out(folder)?;
            }
            let is_huge = || {
                self.project.absolute(path).symlink_metadata().is_ok_and(|it| it.len() > LARGEST_UNTRACKED)
            };
            if is_huge() && self.objects.file(&head, path)?.is_none() {
                self.excluded.leave_out(path)?;
                self.too_large.push(path.clone());
            }
            if self.excluded.covers(path) && self.objects.file(&head, path)?.is_none() {
                unwanted.push(path.clone());
            }
        }
        if self.last.tree != self.first && deltas.iter().any(|delta| delta.path.ends_with(".gitignore")) {
            for path in self.git(&["ls-files", "-c", "-i", "-z", "--exclude-standard"]).list()? {
                if self.objects.file(&self.first, &path)?.or(self.objects.file(&head, &path)?).is_none() {
                    unwanted.push(path.into());
                }
            }
        }
        Ok(unwanted)
    }

    fn nested_tree(&self, path: &str) -> Option<TreeId> {
        let folder = self.project.absolute(path);
        let git = folder.join(".git").exists().then(|| Git::at(&folder))?;
        let index = self.project.scratch().join("nested-index");
        let real = folder.join(git::to_os(&git.command(["rev-parse", "--git-path", "index"]).run().ok()?));
        if real.exists() { files::copy(&real, &index) } else { files::remove(&index) }.ok()?;
        git.command(["add", "-A", "--ignore-errors"])
            .setting(self.excluded.setting())
            .index(&index)
            .output()
            .ok()?;
        git.command(["write-tree"]).index(&index).id().ok()
    }

    /// The changes inside a nested repository, as a patch.
    pub fn nested_patch(&self, path: &str, old: &Snapshot, new: &Snapshot) -> Result<String> {
        let git = Git::at(&self.project.absolute(path));
        let tree = |snapshot: &Snapshot| match snapshot.nested.get(path) {
            Some(tree) => Ok(tree.clone()),
            None => git.command(["mktree"]).id(),
        };
        let prefixes = [format!("--src-prefix=a/{path}/"), format!("--dst-prefix=b/{path}/")];
        git.command(["diff-tree", "-p", &prefixes[0], &prefixes[1], &*tree(old)?, &*tree(new)?]).run()
    }

    /// The files inside a submodule that its own commits do not hold.
    pub fn nested_edits(&self, path: &str) -> Result<Vec<RepoPath>> {
        let git = Git::at(&self.project.absolute(path));
        let edited =
            git.command(["ls-files", "-z", "--modified", "--others", "--exclude-standard"]).list()?;
        Ok(edited.iter().map(|inside| format!("{path}/{inside}").into()).collect())
    }

    /// Makes a submodule hold just its own `HEAD`. Its [edits](Self::nested_edits) must be stored first.
    pub fn reset_nested(&self, path: &str) -> Result<()> {
        let git = Git::at(&self.project.absolute(path));
        git.command(["reset", "-q", "--hard"]).run()?;
        git.command(["clean", "-qfd"]).run().map(drop)
    }

    /// Gives each path its `new` content on disk. What is there now must be in a snapshot.
    pub fn write(&mut self, deltas: &[Delta]) -> Result<()> {
        let is_plain = |delta: &&Delta| !delta.old.iter().chain(&delta.new).any(Entry::is_repository);
        let deltas: Vec<Delta> = deltas.iter().filter(is_plain).cloned().collect();
        if deltas.is_empty() {
            return Ok(());
        }
        self.edited = true;
        self.update_index(&self.index, &deltas)?;
        let folders: BTreeSet<PathBuf> = deltas
            .iter()
            .filter_map(|it| Some(self.project.absolute(&it.path).parent()?.to_owned()))
            .collect();
        let _writable = files::Writable::new(folders);
        let (present, gone): (Vec<&Delta>, Vec<&Delta>) =
            deltas.iter().partition(|delta| delta.new.is_some());
        for delta in gone {
            let path = self.project.absolute(&delta.path);
            if !path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
                files::remove(&path)?;
            }
            let folders = path.ancestors().skip(1).take_while(|folder| !self.project.dir.starts_with(folder));
            folders.take_while(|folder| std::fs::remove_dir(folder).is_ok()).for_each(drop);
        }
        let paths = present.iter().map(|delta| &delta.path);
        self.git(&["checkout-index", "-f", "-u", "-z", "--stdin"]).records(paths).run()?;
        present.into_iter().try_for_each(|delta| self.restore_exact(delta))
    }

    /// Writes each path's `new` content under another folder.
    pub fn export(&self, deltas: &[Delta], folder: &Path) -> Result<()> {
        let index = self.project.scratch().join("build-index");
        files::remove(&index)?;
        self.update_index(&index, deltas)?;
        self.project
            .git
            .command(["checkout-index", "-a", "--prefix"])
            .arg(folder.join(""))
            .index(&index)
            .run()
            .map(drop)
    }

    /// The tree that `tree` becomes with `deltas`.
    pub fn build(&self, tree: &TreeId, deltas: &[Delta]) -> Result<TreeId> {
        if deltas.is_empty() {
            return Ok(tree.to_owned());
        }
        let index = self.project.scratch().join("build-index");
        files::remove(&index.with_extension("lock"))?;
        self.project.git.command(["read-tree", "--no-sparse-checkout", tree]).index(&index).run()?;
        self.update_index(&index, deltas)?;
        self.project.git.command(["write-tree"]).index(&index).id()
    }

    pub(super) fn update_index(&self, index: &Path, deltas: &[Delta]) -> Result<()> {
        if deltas.is_empty() {
            return Ok(());
        }
        let record = |delta: &Delta| match &delta.new {
            Some(entry) => format!("{:o} {}\t{}", entry.mode, entry.id, delta.path),
            None => format!("0 {}\t{}", "0".repeat(self.first.len()), delta.path),
        };
        let command = self.project.git.command(["update-index", "-z", "--index-info"]);
        command.index(index).records(deltas.iter().map(record)).run().map(drop)
    }

    /// Whether this version of a file is still stored. No file needs no storing.
    pub fn has_file(&self, file: Option<&Entry>) -> bool {
        file.is_none_or(|file| self.objects.blob(file, 0).is_ok())
    }

    pub fn has_tree(&self, tree: &TreeId) -> bool {
        self.project.git.command(["cat-file", "-e", tree]).run().is_ok()
    }
}

fn output_files_in(project: &Project) -> Vec<RepoPath> {
    crate::process::output_files().iter().filter_map(|path| project.relative(path)).collect()
}
