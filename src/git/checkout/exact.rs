//! Exact copies of files whose snapshot holds only what git's filters and line-ending rules leave of them.

use std::path::PathBuf;

use anyhow::Result;

use crate::base::{files, text};
use crate::git::first_scan::stamp;
use crate::git::{Checkout, Delta, TreeId};

/// How many bytes of committed files are copied. For the files past this limit, a rollback writes what a checkout
/// would.
const MOST_CONVERTED: u64 = 256 << 20;

impl Checkout {
    /// Copies these files as they are now, for whenever their `new` content is written again.
    pub fn keep_exact<'a>(&self, deltas: impl IntoIterator<Item = &'a Delta>) -> Result<()> {
        for delta in deltas {
            let path = self.project.absolute(&delta.path);
            if let Some(copy) = self.exact_copy(delta)
                && path.is_file()
                && stamp(&copy) != stamp(&path)
            {
                files::copy(&path, &copy)?;
            }
        }
        Ok(())
    }

    /// Whether a file's bytes on disk may differ from those that git stores.
    pub fn may_convert(&self) -> Result<bool> {
        let converts = |(key, value): &(String, String)| {
            key == "core.attributesfile" || (key == "core.autocrlf" && value != "false")
        };
        Ok(self.first_scan.has_attributes || self.project.config()?.all().iter().any(converts))
    }

    /// Finds the files that git calls unchanged although their bytes differ from its own, such as a
    /// notebook whose output a filter strips.
    pub fn find_converted(&mut self) -> Result<()> {
        if !self.may_convert()? {
            return Ok(());
        }
        let mut budget = MOST_CONVERTED;
        let mut all = self.objects.diff(&self.objects.tree_of(None)?, &self.last.tree)?;
        all.retain(|delta| {
            let (Some(entry), Some((_, size))) = (&delta.new, stamp(&self.project.absolute(&delta.path)))
            else {
                return false;
            };
            let is_in_lfs = || {
                let pointer = self.objects.blob(entry, 200).ok().flatten();
                pointer.is_some_and(|pointer| pointer.starts_with(b"version https://git-lfs"))
            };
            let differs = self.objects.size(entry).is_some_and(|stored| stored != size);
            let is_kept = differs && size <= budget && !is_in_lfs();
            budget -= if is_kept { size } else { 0 };
            is_kept
        });
        self.converted = all;
        self.keep_exact(&self.converted)
    }

    /// Whether `tree` holds the very bytes that the file has on disk.
    pub fn is_stored_exactly(&self, tree: &TreeId, path: &str) -> Result<bool> {
        let stored = self.objects.file(tree, path)?;
        let is_same = stored == self.objects.file(&self.last.tree, path)?;
        let length = self.project.absolute(path).symlink_metadata().ok().map(|file| file.len());
        Ok(is_same && (!self.may_convert()? || stored.and_then(|entry| self.objects.size(&entry)) == length))
    }

    /// The deltas, among `uncommitted` and the converted files, whose `new` version is still the one in the last
    /// snapshot.
    pub fn unchanged_among<'a>(&'a self, uncommitted: impl Iterator<Item = &'a Delta>) -> Vec<&'a Delta> {
        let is_there = |delta: &&Delta| {
            self.objects.file(&self.last.tree, &delta.path).is_ok_and(|now| now == delta.new)
        };
        uncommitted.chain(&self.converted).filter(is_there).collect()
    }

    /// Whether the file has an edit that git's conversions hide from snapshots.
    pub fn differs_from_exact(&self, delta: &Delta) -> bool {
        let path = self.project.absolute(&delta.path);
        self.exact_copy(delta).is_some_and(|copy| copy.exists() && !files::are_same(&copy, &path))
    }

    pub fn restore_exact(&self, delta: &Delta) -> Result<()> {
        if let Some(copy) = self.exact_copy(delta).filter(|copy| copy.exists()) {
            let path = self.project.absolute(&delta.path);
            files::copy(&copy, &path)?;
            files::touch(&path)?;
        }
        Ok(())
    }

    pub(super) fn exact_copy(&self, delta: &Delta) -> Option<PathBuf> {
        let entry = delta.new.as_ref().filter(|entry| entry.is_file())?;
        let name = format!("{}-{:o}-{}", entry.id, entry.mode, text::digest(&*delta.path));
        Some(self.project.own_folder().join("exact").join(name))
    }
}
