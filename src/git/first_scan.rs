//! The first look at a working tree: our own copy of the index, and what git says of it.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::SystemTime;

use anyhow::Result;

use super::excluded::Excluded;
use super::{Project, RepoPath};
use crate::base::files;

/// An untracked file above this size is treated like an ignored one, not hashed into the repository.
pub(super) const LARGEST_UNTRACKED: u64 = 64 << 20;

/// A file's time of modification and its length, which tell one version of it from another.
pub type Stamp = (SystemTime, u64);

pub fn stamp(path: &Path) -> Option<Stamp> {
    let metadata = std::fs::metadata(path).ok()?;
    Some((metadata.modified().ok()?, metadata.len()))
}

pub(super) struct FirstScan {
    /// Submodules and nested repositories.
    pub nested: BTreeSet<RepoPath>,
    /// The stamp of the user's index, if that holds nothing but `HEAD`: no staged change and no special bit.
    pub plain_index: Option<Stamp>,
    /// Whether git may convert files on their way in.
    pub has_attributes: bool,
    /// Whether some tracked files are left off the disk on purpose.
    pub is_sparse: bool,
    /// One of the files with an unresolved merge conflict.
    pub conflict: Option<RepoPath>,
    has_changes: bool,
    /// Whether some file differs from the index, or is missing from it.
    pub has_unstaged: bool,
}

impl FirstScan {
    pub fn take(project: &Project, index: &Path, excluded: &mut Excluded) -> Result<Self> {
        let has_attributes = project.common_dir.join("info/attributes").exists()
            || project.root.join(".gitattributes").exists()
            || super::users_git_folder().join("attributes").exists();
        let mut first_scan = Self {
            nested: BTreeSet::new(),
            plain_index: stamp(index),
            has_attributes,
            is_sparse: false,
            conflict: None,
            has_changes: false,
            has_unstaged: false,
        };
        files::remove(&index.with_extension("lock"))?;

        first_scan.read_index(project, index)?;
        first_scan.read_status(project, index, excluded)?;
        Ok(first_scan)
    }

    /// Whether the tree is simply `HEAD`, so that it needs no snapshot.
    pub fn is_clean(&self) -> bool {
        self.plain_index.is_some() && !self.has_changes && self.nested.is_empty()
    }

    /// Notes the index's conflicts and submodules, and clears the bits that would hide a file's edits from a snapshot.
    fn read_index(&mut self, project: &Project, index: &Path) -> Result<()> {
        let mut flagged = Vec::new();
        for record in project.git.command(["ls-files", "-s", "-v", "-z"]).index(index).list()? {
            let Some((fields, path)) = record.split_once('\t') else { continue };
            if !fields.ends_with(" 0") {
                self.conflict = Some(path.into());
                self.plain_index = None;
                continue;
            }
            self.has_attributes |= path.ends_with(".gitattributes");
            if fields.contains(" 160000 ") {
                self.nested.insert(path.into());
            }
            self.is_sparse |= fields.starts_with(['S', 's']);
            if !fields.starts_with('H') {
                self.plain_index = None;
                flagged.extend(project.absolute(path).symlink_metadata().is_ok().then(|| path.to_owned()));
            }
        }
        if !flagged.is_empty() {
            for flag in ["--no-assume-unchanged", "--no-skip-worktree"] {
                project
                    .git
                    .command(["update-index", flag, "-z", "--stdin"])
                    .index(index)
                    .records(&flagged)
                    .run()?;
            }
        }
        Ok(())
    }

    fn read_status(&mut self, project: &Project, index: &Path, excluded: &mut Excluded) -> Result<()> {
        let status = "status --porcelain -z -uall --ignored=matching --no-renames --ignore-submodules=dirty";
        for record in
            project.store().command(status.split(' ')).setting(excluded.setting()).index(index).list()?
        {
            let Some((state, path)) = record.split_at_checked(3) else { continue };
            let is_huge =
                || project.absolute(path).symlink_metadata().is_ok_and(|m| m.len() > LARGEST_UNTRACKED);
            self.has_changes |= state != "!! ";
            self.has_unstaged |= !state.ends_with("  ") && state != "!! ";
            match (state, path.strip_suffix('/')) {
                ("!! ", _) => excluded.remember(path),
                ("?? ", Some(repository)) => {
                    excluded.leave_out(repository)?;
                    self.nested.insert(repository.into());
                }
                ("?? ", None) if is_huge() => excluded.leave_out(path)?,
                // Git does not list an ignored folder that has taken a tracked file's place.
                (" D ", _) if project.absolute(path).is_dir() => {
                    let ignored = project
                        .git
                        .command(["check-ignore", "--no-index", "-z", "--stdin"])
                        .records([format!("./{path}")]);
                    if ignored.run().is_ok() {
                        excluded.remember(path);
                    }
                }
                ("?? " | " M " | " D " | " T ", _) => {}
                _ => self.plain_index = None,
            }
        }
        Ok(())
    }
}
