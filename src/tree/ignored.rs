//! The user's ignored files, which no snapshot holds.
//!
//! One that has changed is never rewound, since it may be a live database. Its earlier version is stored.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::backups::{self, Copies};
use super::{Tree, Written};
use crate::base::{files, text};
use crate::workspace::{self, Project, RepoPath, Trace};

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
/// Ignored files that programs are expected to keep writing.
const LOGS: &[&str] = &[".log", ".out"];
const DATABASES: &[&str] = &[".db", ".sqlite", ".sqlite3"];

fn copies(project: &Project) -> Copies {
    Copies::new(project, "ignored")
}

/// What was ignored when the run first looked, and what has been copied for the story in progress.
const AT_FIRST: &str = "ignored.json";
const COPIED: &str = "ignored-copied.json";

fn read_list(project: &Project, name: &str) -> Vec<RepoPath> {
    serde_json::from_slice(&std::fs::read(project.scratch().join(name)).unwrap_or_default())
        .unwrap_or_default()
}

fn write_list(project: &Project, name: &str, paths: &[RepoPath]) -> Result<()> {
    if paths == read_list(project, name) {
        Ok(())
    } else {
        files::store(&project.scratch().join(name), &serde_json::to_vec(paths)?)
    }
}

/// What the killed run knew to be ignored.
pub fn listed(project: &Project) -> Vec<RepoPath> {
    read_list(project, AT_FIRST)
}

fn has_ending(path: &Path, endings: &[&str]) -> bool {
    endings.iter().any(|ending| path.as_os_str().as_encoded_bytes().ends_with(ending.as_bytes()))
}

impl Tree {
    /// Copies them as they are now.
    pub(super) fn copy_ignored(&mut self) -> Result<()> {
        let project = &self.checkout.project;
        let mut excluded = self.checkout.excluded();
        write_list(project, AT_FIRST, &excluded)?;
        // Earlier stories may have added some that their checks need.
        excluded.extend(self.checkout.left_out()?);
        excluded.sort();
        excluded.dedup();
        let is_protected = |path: &RepoPath| self.reserved.is_protected(path);
        excluded.retain(|path| {
            is_protected(path)
                || !(workspace::is_installed_or_built(path) || path.split('/').any(|name| name == ".ralph"))
        });
        excluded.retain(|path| !self.is_run_file(path) && !project.absolute(path).join(".git").exists());
        excluded.sort_by_cached_key(|path| (!is_protected(path), project.absolute(path).is_dir()));
        write_list(project, COPIED, &excluded)?;
        let mut kept = Vec::new();
        for path in &excluded {
            let found = files::walk(&project.absolute(path), MOST_IGNORED_FILES - kept.len());
            kept.extend(found.into_iter().filter(|file| !has_ending(file, TRANSIENT)));
        }
        // A file that people edit is stored again for each story, and what a service writes only once.
        let by_itself: HashSet<&RepoPath> = excluded.iter().collect();
        self.stored_ignored
            .retain(|path| !by_itself.contains(path) || has_ending(Path::new(&**path), DATABASES));
        copies(project).keep(&kept)
    }

    /// Brings back the ignored files that were swept away, and stores the earlier version of those that have
    /// changed. Gives the protected ones that had changed, which are put back too.
    pub(super) fn check_ignored(&mut self, trace: &Trace, written: &mut Written) -> Result<Vec<RepoPath>> {
        self.checkout.restore_logs();
        let project = &self.checkout.project;
        let copies = copies(project);
        // In a folder that is still there, it may be a service that has removed a file of its own.
        let copied = read_list(project, COPIED).into_iter().map(|path| project.absolute(&path));
        let folders: Vec<PathBuf> = copied.filter(|path| path.is_dir() && !trace.cleaned).collect();
        let [mut protected, mut deleted, mut changed] = [(); 3].map(|()| Vec::new());
        for path in copies.originals() {
            let Some(name) = project.relative(&path) else { continue };
            if self.reserved.is_protected(&name) && copies.differs(&path) {
                backups::set_aside(project, &path)?;
                protected.push(name);
            } else if path.symlink_metadata().is_err()
                && !folders.iter().any(|folder| path.starts_with(folder))
            {
                deleted.push(name);
            } else if copies.seems_changed(&path)
                && !has_ending(&path, LOGS)
                && self.stored_ignored.insert(name.clone())
            {
                changed.push(name);
            }
        }
        protected.iter().chain(&deleted).try_for_each(|name| copies.put_back(&project.absolute(name)))?;
        if !deleted.is_empty() {
            written.remarks.push(format!(
                "Ignored files were deleted, and are put back: {}",
                text::listed(&deleted, 10)
            ));
        }
        if !changed.is_empty() {
            let folder =
                backups::store(project, "ignored", &changed, |name| copies.copy_of(&project.absolute(name)))?;
            written.remarks.push(format!(
                "Ignored files have changed, and are left as they are: {}. Their earlier versions are in {}",
                text::listed(&changed, 5),
                folder.display()
            ));
        }
        Ok(protected)
    }
}
