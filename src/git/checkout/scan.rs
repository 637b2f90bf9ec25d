//! Taking a snapshot of a working tree, with as little work as it takes to be sure.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use walkdir::{DirEntry, WalkDir};

use crate::base::files;
use crate::git::first_scan::LARGEST_UNTRACKED;
use crate::git::{Checkout, Delta, Entry, RepoPath, Snapshot, command, excluded, nested, store};

/// The size of an index of about a thousand files. In a larger tree git's scan is quicker than ours, since it uses
/// several threads.
const SMALL_INDEX: u64 = 100 << 10;
/// A file above this size is left for git to read, so that it need not fit in our memory.
const LARGEST_READ: u64 = 4 << 20;

impl Checkout {
    /// Takes a snapshot, but skips the scan if there was one a moment ago. Call it only if no child has run since then.
    pub fn recent_snapshot(&mut self) -> Result<Snapshot> {
        let is_recent = self.scanned.is_some_and(|time| time.elapsed() < Duration::from_secs(1));
        if !is_recent {
            return self.snapshot();
        }
        if self.edited {
            self.catch_up_index()?;
            self.write_tree()?;
        }
        Ok(self.last.clone())
    }

    /// Brings the last snapshot up to date at these paths alone, whether git ignores them or not. In a large tree that
    /// is far quicker than a scan. Says whether it could, which it can't where git has more to do than read a file.
    pub fn look_at<'a>(&mut self, paths: impl IntoIterator<Item = &'a RepoPath>) -> Result<bool> {
        if self.edited || self.may_convert()? || self.has_unusual_disk()? {
            return Ok(false);
        }
        let mut deltas = Vec::new();
        for path in paths {
            let (file, old) = (self.project.absolute(path), self.objects.lookup(&self.last.tree, path)?);
            let is_rule = [".gitignore", ".gitattributes"].iter().any(|name| path.ends_with(name));
            let is_behind_link =
                || file.ancestors().skip(1).take_while(|it| *it != self.project.root).any(Path::is_symlink);
            let new = match file.symlink_metadata() {
                _ if is_rule || old.as_ref().is_some_and(|old| !old.is_file()) || is_behind_link() => {
                    return Ok(false);
                }
                Ok(found) if found.is_file() && found.len() <= LARGEST_READ => {
                    let Ok(content) = std::fs::read(&file) else { return Ok(false) };
                    let mode = if found.mode() & 0o100 == 0 { 0o100_644 } else { 0o100_755 };
                    Some(Entry { mode, id: self.objects.write_blob(content)? })
                }
                Err(error) if error.kind() == ErrorKind::NotFound && !self.first_scan.is_sparse => None,
                _ => return Ok(false),
            };
            deltas.extend((old != new).then(|| Delta { path: path.clone(), old, new }));
        }
        self.last.tree = self.build(&self.last.tree, &deltas)?;
        self.unindexed.extend(deltas);
        Ok(true)
    }

    /// Takes a snapshot when only these paths can have changed since the last scan. It scans only if [`Self::look_at`]
    /// can't do it.
    pub fn snapshot_of<'a>(&mut self, paths: impl IntoIterator<Item = &'a RepoPath>) -> Result<Snapshot> {
        if self.look_at(paths)? { Ok(self.last.clone()) } else { self.snapshot() }
    }

    pub fn distrust_last_scan(&mut self) {
        self.scanned = None;
    }

    /// The last snapshot, or a new one if we have written to the tree since.
    pub fn current_snapshot(&mut self) -> Result<Snapshot> {
        if self.edited { self.snapshot() } else { Ok(self.last.clone()) }
    }

    /// Takes a snapshot after a child that seldom writes, such as a check. In a small tree, seeing from the files'
    /// times that nothing was written is quicker than a scan.
    pub fn snapshot_if_touched(&mut self) -> Result<Snapshot> {
        if self.edited || !self.unindexed.is_empty() || !self.last.nested.is_empty() || self.is_touched() {
            return self.snapshot();
        }
        self.scanned = Some(Instant::now());
        Ok(self.last.clone())
    }

    /// Whether a file or folder may have changed since git last wrote our index. No program can set `ctime` back.
    fn is_touched(&self) -> bool {
        let Some(index) = self.index.metadata().ok().filter(|index| index.len() <= SMALL_INDEX) else {
            return true;
        };
        let is_left_out = |path: RepoPath| {
            self.excluded.covers(&path)
                && self.objects.lookup(&self.last.tree, &path).is_ok_and(|it| it.is_none())
        };
        let is_seen = |entry: &DirEntry| {
            let is_skipped = || {
                entry.file_name() == ".git" || self.project.relative(entry.path()).is_some_and(is_left_out)
            };
            !entry.file_type().is_dir() || !is_skipped()
        };
        // Another disk may have another clock.
        let is_older = |file: Metadata| {
            file.dev() == index.dev()
                && (file.ctime(), file.ctime_nsec()) < (index.mtime(), index.mtime_nsec())
        };
        let mut entries = WalkDir::new(&self.project.root).into_iter().filter_entry(is_seen);
        !entries.all(|entry| entry.is_ok_and(|entry| entry.path().symlink_metadata().is_ok_and(is_older)))
    }

    pub fn snapshot(&mut self) -> Result<Snapshot> {
        self.scanned = Some(Instant::now());
        // The changes that our index still lacks can be dropped, because the scan finds them again.
        self.edited |= !std::mem::take(&mut self.unindexed).is_empty();
        self.edited |= self.add_all()?;
        self.snapshot_of_index()
    }

    /// Takes a snapshot when our index is known to be up to date.
    pub(super) fn snapshot_of_index(&mut self) -> Result<Snapshot> {
        if self.edited {
            self.write_tree()?;
        }
        if self.add_revived()? {
            self.write_tree()?;
        }
        let nested_snapshot = |path: &RepoPath| Some((path.clone(), nested::tree(self, path)?));
        self.last.nested = self.first_scan.nested.iter().filter_map(nested_snapshot).collect();
        Ok(self.last.clone())
    }

    fn write_tree(&mut self) -> Result<()> {
        let mut tree = self.objects.write_index(&self.index)?;
        let deltas = self.objects.diff(&self.last.tree, &tree)?;
        let unwanted = if deltas.is_empty() { Vec::new() } else { self.unwanted(&deltas)? };
        if !unwanted.is_empty() {
            self.git(&["update-index", "--force-remove", "-z", "--stdin"]).records(unwanted).run()?;
            tree = self.objects.write_index(&self.index)?;
        }
        if self.project.in_git && tree != self.last.tree {
            store::keep(&self.project, &self.objects, &self.head_tree()?, &tree)?;
        }
        (self.last.tree, self.edited) = (tree, false);
        Ok(())
    }

    /// Brings our index up to date, and says whether that changed it.
    fn add_all(&mut self) -> Result<bool> {
        let command = self.git(&["add", "-A", "-v", "--sparse", "--ignore-errors"]);
        let output = command.output()?;
        let complaints = command::from_bytes(&output.stderr);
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

    /// Adds the committed files that our index lacks and the disk has. `add_all` misses those that match an ignore
    /// rule.
    fn add_revived(&mut self) -> Result<bool> {
        let is_back = |delta: &Delta| {
            let is_on_disk =
                || self.project.absolute(&delta.path).symlink_metadata().is_ok_and(|it| !it.is_dir());
            delta.new.is_none() && !self.excluded.covers(&delta.path) && is_on_disk()
        };
        let mut revived = self.objects.diff(&self.head_tree()?, &self.last.tree)?;
        // On a disk that ignores case, a file that is only renamed seems to be back.
        let added: BTreeSet<String> =
            revived.iter().filter(|it| it.old.is_none()).map(|it| it.path.to_lowercase()).collect();
        revived.retain(|delta| is_back(delta) && !added.contains(&delta.path.to_lowercase()));
        // The command fails for a path that now leads through a symlink, which is rightly left out.
        let add = || {
            self.git(&["update-index", "--add", "-z", "--stdin"])
                .records(Delta::paths(&revived))
                .run()
                .is_ok()
        };
        Ok(!revived.is_empty() && add())
    }

    /// The files that have just appeared and belong in no snapshot.
    fn unwanted(&mut self, deltas: &[Delta]) -> Result<Vec<RepoPath>> {
        let head = self.head_tree()?;
        let mut unwanted = Vec::new();
        self.first_scan.has_attributes |= deltas.iter().any(|delta| delta.path.ends_with(".gitattributes"));
        for added in deltas.iter().filter(|delta| delta.old.is_none()) {
            if let Some(generated) = excluded::generated(&self.project, &added.path)
                && self.objects.lookup(&head, generated)?.is_none()
            {
                self.excluded.leave_out(generated)?;
            }
        }
        for Delta { path, new, .. } in deltas.iter().filter(|delta| delta.old.is_none()) {
            if new.as_ref().is_some_and(Entry::is_repository) {
                self.first_scan.nested.insert(path.clone());
                let submodules = files::read_text(&self.project.root.join(".gitmodules")).unwrap_or_default();
                if !submodules.lines().any(|line| line.trim().strip_prefix("path = ") == Some(path)) {
                    self.excluded.leave_out(path)?;
                }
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
}
