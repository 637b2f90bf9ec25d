//! The user's ignored files, which no snapshot holds.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Copies, Reserved, set_aside};
use crate::base::{files, text};
use crate::workspace::{self, Checkout, Project, RepoPath};

/// How many ignored files are copied, so that `git clean` does not cost the user their `.env`.
const MOST_IGNORED_FILES: usize = 1000;
/// Ignored files that mean nothing later, or do harm if they come back.
const TRANSIENT: &[&str] = &[
    ".pid",
    ".lock",
    ".tmp",
    ".swp",
    ".pyc",
    ".o",
    ".class",
    "-wal",
    "-shm",
    "-journal",
    ".DS_Store",
    ".tsbuildinfo",
];
/// Ignored files that the user's own programs may be writing.
const LIVE: &[&str] = &[".log", ".db", ".sqlite", ".sqlite3", ".out"];

fn copies(project: &Project) -> Copies {
    Copies::new(project, "ignored")
}

fn list_file(project: &Project) -> PathBuf {
    project.scratch().join("ignored.json")
}

/// What was ignored when the killed run's story began.
pub fn listed(project: &Project) -> Vec<RepoPath> {
    serde_json::from_slice(&std::fs::read(list_file(project)).unwrap_or_default()).unwrap_or_default()
}

/// Copies them as they are now.
pub fn keep(checkout: &Checkout, reserved: &Reserved) -> Result<()> {
    let project = &checkout.project;
    let mut excluded = checkout.excluded();
    if excluded != listed(project) {
        files::store(&list_file(project), &serde_json::to_vec(&excluded)?)?;
    }
    excluded.retain(|path| {
        reserved.is_protected(path) || !(workspace::is_installed_or_built(path) || path.contains(".ralph/"))
    });
    excluded.sort_by_cached_key(|path| (!reserved.is_protected(path), project.absolute(path).is_dir()));
    let mut kept = Vec::new();
    for path in
        excluded.iter().filter(|path| !reserved.is_own(path) && !project.absolute(path).join(".git").exists())
    {
        let found = files::walk(&project.absolute(path), MOST_IGNORED_FILES - kept.len());
        kept.extend(found.into_iter().filter(|file| !has_ending(file, TRANSIENT)));
    }
    copies(project).keep(&kept)
}

fn has_ending(path: &Path, endings: &[&str]) -> bool {
    endings.iter().any(|ending| path.as_os_str().as_encoded_bytes().ends_with(ending.as_bytes()))
}

/// Brings back ignored files that were swept away, and gives the protected ones that had been changed.
pub fn put_back(project: &Project, reserved: &Reserved, remarks: &mut Vec<String>) -> Result<Vec<RepoPath>> {
    let copies = copies(project);
    let mut protected = Vec::new();
    let mut deleted = Vec::new();
    for (path, name) in copies.originals().iter().filter_map(|path| Some((path, project.relative(path)?))) {
        if reserved.is_protected(&name) && copies.differs(path) {
            set_aside(project, path)?;
            protected.push(name);
        } else if path.symlink_metadata().is_err() {
            deleted.push(name);
        } else {
            continue;
        }
        copies.put_back(path)?;
    }
    if !deleted.is_empty() {
        remarks.push(format!("Ignored files were deleted, and are put back: {}", text::listed(&deleted, 10)));
    }
    Ok(protected)
}

/// Those that have been edited since they were copied.
pub fn edited(project: &Project) -> BTreeSet<PathBuf> {
    let copies = copies(project);
    copies.originals().into_iter().filter(|path| !has_ending(path, LIVE) && copies.differs(path)).collect()
}

/// Undoes edits to all but `spared`, saving each edited file first.
pub fn roll_back(project: &Project, spared: &BTreeSet<PathBuf>) -> Result<()> {
    for path in edited(project).difference(spared) {
        set_aside(project, path)?;
        copies(project).put_back(path)?;
    }
    Ok(())
}
