//! The first look at a working tree: our own copy of the index, and what git says of it.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Result, bail};

use super::Site;
use super::unseen::Unseen;
use crate::base::files;

/// An untracked file above this size is treated like an ignored one, not hashed into the repository.
const LARGEST_UNTRACKED: u64 = 64 << 20;

/// Tells one version of an index file from another.
pub(super) type Stamp = (SystemTime, u64);

pub(super) fn stamp(path: &Path) -> Option<Stamp> {
    let metadata = std::fs::metadata(path).ok()?;
    Some((metadata.modified().ok()?, metadata.len()))
}

pub(super) struct Survey {
    /// Submodules and nested repositories.
    pub nested: BTreeSet<String>,
    /// The user's index, if it holds nothing but `HEAD`: no staged change and no special bit.
    pub plain_index: Option<Stamp>,
    /// Whether git may convert files on their way in.
    pub has_attributes: bool,
    has_changes: bool,
}

impl Survey {
    pub fn take(site: &Site, index: &Path, unseen: &mut Unseen) -> Result<Self> {
        let real = site.git_dir.join("index");
        let has_attributes =
            site.common_dir.join("info/attributes").exists() || site.root.join(".gitattributes").exists();
        let mut survey =
            Self { nested: BTreeSet::new(), plain_index: stamp(&real), has_attributes, has_changes: false };
        files::remove(&index.with_extension("lock"))?;
        // The copy keeps the time, by which git knows which files it must compare by content.
        if real.exists() { files::copy(&real, index) } else { files::remove(index) }?;
        survey.read_index(site, index)?;
        survey.read_status(site, index, unseen)?;
        Ok(survey)
    }

    /// Whether the tree is simply `HEAD`, so that it needs no snapshot.
    pub fn is_clean(&self) -> bool {
        self.plain_index.is_some() && !self.has_changes && self.nested.is_empty()
    }

    /// Clears the bits that would hide a file's edits from a snapshot.
    fn read_index(&mut self, site: &Site, index: &Path) -> Result<()> {
        let mut flagged = Vec::new();
        for record in site.git.command(["ls-files", "-s", "-v", "-z"]).index(index).list()? {
            let Some((fields, path)) = record.split_once('\t') else { continue };
            if !fields.ends_with(" 0") {
                bail!("{path} has an unresolved merge conflict; resolve it and `git add` it, then try again");
            }
            self.has_attributes |= path.ends_with(".gitattributes");
            if fields.contains(" 160000 ") {
                self.nested.insert(path.to_owned());
            }
            if !fields.starts_with('H') {
                self.plain_index = None;
                flagged.extend(site.absolute(path).symlink_metadata().is_ok().then(|| path.to_owned()));
            }
        }
        if !flagged.is_empty() {
            for flag in ["--no-assume-unchanged", "--no-skip-worktree"] {
                site.git
                    .command(["update-index", flag, "-z", "--stdin"])
                    .index(index)
                    .records(&flagged)
                    .run()?;
            }
        }
        Ok(())
    }

    fn read_status(&mut self, site: &Site, index: &Path, unseen: &mut Unseen) -> Result<()> {
        let status = "status --porcelain -z -uall --ignored=matching --no-renames --ignore-submodules=dirty";
        for record in site.git.command(status.split(' ')).setting(unseen.setting()).index(index).list()? {
            let Some((state, path)) = record.split_at_checked(3) else { continue };
            let is_huge =
                || site.absolute(path).symlink_metadata().is_ok_and(|m| m.len() > LARGEST_UNTRACKED);
            self.has_changes |= state != "!! ";
            match (state, path.strip_suffix('/')) {
                ("!! ", _) => unseen.remember(path),
                ("?? ", Some(repository)) => {
                    unseen.leave_out(repository)?;
                    self.nested.insert(repository.to_owned());
                }
                ("?? ", None) if is_huge() => unseen.leave_out(path)?,
                // Git does not list an ignored folder that has taken a tracked file's place.
                (" D ", _) if site.absolute(path).is_dir() => {
                    let ignored = site
                        .git
                        .command(["check-ignore", "--no-index", "-z", "--stdin"])
                        .records([format!("./{path}")]);
                    if ignored.run().is_ok() {
                        unseen.remember(path);
                    }
                }
                ("?? " | " M " | " D " | " T ", _) => {}
                _ => self.plain_index = None,
            }
        }
        Ok(())
    }
}
