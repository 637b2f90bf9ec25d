//! The user's files that no snapshot holds: ignored ones, and their edits inside submodules.
//!
//! Such a file is never rewound when it has changed, since it may be a live database. Its earlier version is stored.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use walkdir::WalkDir;

use crate::base::{files, text};
use crate::git::{self, Project, RepoPath};
use crate::tree::backups::{self, Backups};
use crate::tree::sources::Sources;
use crate::tree::{Ledger, Written};

/// How many bytes are stored. Each file counts as one block at least.
const BUDGET: u64 = 1 << 30;
const BLOCK: u64 = 4 << 10;

/// Files that a running program keeps beside its data. They do harm if they come back without it.
const TRANSIENT: &[&str] = &[".pid", ".lock", ".swp", "-shm", ".DS_Store"];

#[derive(Default)]
pub(super) struct IgnoredFiles {
    /// The files whose earlier version has been stored. That is done once, since a service may write to a file all
    /// night.
    stored: HashSet<RepoPath>,
    /// What is over the budget, with whether the user has been told.
    too_large: Vec<(RepoPath, bool)>,
    sources: Sources,
    /// All that git has been seen to ignore.
    tops: BTreeSet<RepoPath>,
}

fn backups(project: &Project) -> Backups {
    Backups::new(project, "ignored")
}

fn list_file(project: &Project) -> PathBuf {
    project.scratch().join("ignored.json")
}

/// What was ignored when the story began.
pub(super) fn listed(project: &Project) -> Vec<RepoPath> {
    serde_json::from_slice(&std::fs::read(list_file(project)).unwrap_or_default()).unwrap_or_default()
}

/// The files at or under `top` that no tool could make again, with their size. `None` if that is over the budget.
fn data_in(top: &Path, is_protected: bool) -> Option<(u64, Vec<PathBuf>)> {
    let walk = WalkDir::new(top).follow_root_links(false).into_iter();
    let is_data = |path: &Path| !path.ends_with(".git") && (is_protected || !git::is_installed(path));
    let (mut size, mut found) = (0, Vec::new());
    for entry in walk.filter_entry(|it| !it.file_type().is_dir() || is_data(it.path())).flatten() {
        let name = entry.file_name().as_encoded_bytes();
        let is_file = entry.file_type().is_file() || entry.file_type().is_symlink();
        if is_file && !TRANSIENT.iter().any(|ending| name.ends_with(ending.as_bytes())) {
            size += entry.metadata().map_or(0, |file| file.len()).max(BLOCK);
            found.push(entry.into_path());
        }
        if size > BUDGET {
            return None;
        }
    }
    Some((size, found))
}

impl IgnoredFiles {
    /// All that git ignores now. Earlier stories and the user may have added ignored files since the tree was opened.
    fn ignored_now(&mut self, ledger: &Ledger) -> Result<Vec<RepoPath>> {
        let project = ledger.project();
        let tops = &mut self.tops;
        tops.extend(ledger.checkout.excluded());
        let is_known = |path: &Path| project.relative(path).is_some_and(|path| tops.contains(&path));
        let left_out = self.sources.follow(&ledger.checkout)?.left_out(&project.root, &is_known);
        if !left_out.keys().all(|path| is_known(&project.root.join(path))) {
            // Asking git writes a file of patterns, which must not replace the one that snapshots use.
            let asking = project.clone().with_scratch(project.scratch().join("asking"));
            tops.extend(git::excluded::ignored_now(&asking)?);
        }
        Ok(tops.iter().cloned().collect())
    }

    /// Backs up the ignored files as they are now, the smallest first, within the budget.
    pub fn store(&mut self, ledger: &Ledger) -> Result<()> {
        let (project, checkout) = (ledger.project(), &ledger.checkout);
        let mut tops = self.ignored_now(ledger)?;
        if tops != listed(project) {
            files::store(&list_file(project), &serde_json::to_vec(&tops)?)?;
        }
        for submodule in
            ledger.snapshot().nested.keys().filter(|path| !tops.contains(path)).collect::<Vec<_>>()
        {
            tops.extend(git::nested::edits(checkout, submodule)?);
        }
        tops.retain(|path| !ledger.is_run_file(path) && !path.contains(".ralph/"));
        let measure =
            |top: RepoPath| (data_in(&project.absolute(&top), ledger.reserved.is_protected(&top)), top);
        let mut measured: Vec<_> = tops.into_iter().map(measure).collect();
        measured.sort_by_key(|(data, _)| data.as_ref().map_or(u64::MAX, |(size, _)| *size));
        let (mut room, mut kept) = (BUDGET, Vec::new());
        for (data, top) in measured {
            match data.filter(|(size, _)| *size <= room) {
                Some((size, files)) => {
                    room -= size;
                    kept.extend(files);
                }
                None if self.too_large.iter().any(|(known, _)| *known == top) => {}
                None => self.too_large.push((top, false)),
            }
        }
        backups(project).keep(&kept)
    }

    /// Brings back the files and folders that were swept away whole, and stores the earlier version of those that have
    /// changed. Gives the protected ones that had changed, which are put back too.
    pub fn check(&mut self, ledger: &Ledger, written: &mut Written) -> Result<Vec<RepoPath>> {
        ledger.checkout.restore_logs();
        let project = ledger.project();
        let backups = backups(project);
        // In a folder that is still there, it may be a service that has removed a file of its own.
        let tops = listed(project).into_iter().map(|path| project.absolute(&path));
        let folders: Vec<PathBuf> = tops.filter(|path| path.is_dir()).collect();
        let (mut protected, mut deleted, mut changed) = (Vec::new(), Vec::new(), Vec::new());
        for path in backups.originals().into_iter().filter(|path| backups.differs(path)) {
            let Some(name) = project.relative(&path) else { continue };
            if ledger.reserved.is_protected(&name) {
                backups::set_aside(project, &path)?;
                protected.push(name);
            } else if path.symlink_metadata().is_err()
                && !folders.iter().any(|folder| path.starts_with(folder))
            {
                deleted.push(name);
            } else if self.stored.insert(name.clone()) {
                changed.push(name);
            }
        }
        protected.iter().chain(&deleted).try_for_each(|name| backups.put_back(&project.absolute(name)))?;
        if !deleted.is_empty() {
            written.remarks.push(format!(
                "Ignored files were deleted, and are put back: {}",
                text::listed(&deleted, 10)
            ));
        }
        if !changed.is_empty() {
            let folder = backups::store(project, "ignored", &changed, |name| {
                backups.copy_of(&project.absolute(name))
            })?;
            written.remarks.push(format!(
                "Ignored files have changed, and are left as they are: {}. Their earlier versions are in {}",
                text::listed(&changed, 5),
                folder.display()
            ));
        }
        let untold = self
            .too_large
            .iter_mut()
            .filter_map(|(top, is_told)| (!std::mem::replace(is_told, true)).then_some(&*top));
        let untold: Vec<&RepoPath> = untold.collect();
        if !untold.is_empty() {
            let paths = text::listed(&untold, 10);
            written.remarks.push(format!(
                "No copy is kept of {paths}, since ignored files are stored only up to 1 GiB."
            ));
        }
        Ok(protected)
    }
}
