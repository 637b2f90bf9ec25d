//! Exact copies of files whose snapshot holds only what git's filters and line-ending rules leave of them.

use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Result;

use super::first_scan::stamp;
use super::{Checkout, Delta};
use crate::base::{files, text};

/// How many bytes of committed files are copied. Past it, a rollback writes what a checkout would.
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

    /// Finds the files that git calls unchanged although their bytes differ from its own, such as a
    /// notebook whose output a filter strips.
    pub fn find_converted(&mut self) -> Result<()> {
        let converts = |(key, value): &(String, String)| {
            key == "core.attributesfile" || (key == "core.autocrlf" && value != "false")
        };
        if !self.first_scan.has_attributes && !self.project.config()?.iter().any(converts) {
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

    /// Those of `uncommitted` and of the converted files that the last snapshot has in that version.
    pub fn unchanged_among<'a>(&'a self, uncommitted: impl Iterator<Item = &'a Delta>) -> Vec<&'a Delta> {
        let is_there = |delta: &&Delta| {
            self.objects.file(&self.last.tree, &delta.path).is_ok_and(|now| now == delta.new)
        };
        uncommitted.chain(&self.converted).filter(is_there).collect()
    }

    /// Whether the file has an edit that git's conversions hide from snapshots.
    pub fn differs_from_exact(&self, delta: &Delta) -> bool {
        let path = self.project.absolute(&delta.path);
        let is_same = |copy: &PathBuf| {
            [(copy, &path), (&path, copy)].iter().all(|(a, b)| files::starts_with(a, b).unwrap_or(true))
        };
        self.exact_copy(delta).is_some_and(|copy| !is_same(&copy))
    }

    pub fn restore_exact(&self, delta: &Delta) -> Result<()> {
        if let Some(copy) = self.exact_copy(delta).filter(|copy| copy.exists()) {
            let path = self.project.absolute(&delta.path);
            files::copy(&copy, &path)?;
            // An old time would make build tools miss the change.
            std::fs::File::open(&path)?.set_modified(SystemTime::now())?;
        }
        Ok(())
    }

    fn exact_copy(&self, delta: &Delta) -> Option<PathBuf> {
        let entry = delta.new.as_ref().filter(|entry| entry.is_file())?;
        let name = format!("{}-{:o}-{}", entry.id, entry.mode, text::digest(&*delta.path));
        Some(self.project.scratch().join("exact").join(name))
    }
}
