//! Carrying a change over to files that have changed in other ways.

use std::collections::HashSet;

use anyhow::Result;
use git2::MergeFileInput;

use super::TreeId;
use super::objects::Entry;
use super::{Checkout, Delta};

const LARGEST_MERGED: usize = 16 << 20;

/// A change as it applies to another tree.
#[derive(Default)]
pub struct Transplant {
    pub clean: Vec<Delta>,
    /// The paths where the two overlap, each as a plain replacement by the change's version.
    pub conflicts: Vec<Delta>,
}

impl Checkout {
    pub fn transplant(&self, deltas: &[Delta], onto: &TreeId) -> Result<Transplant> {
        let removed: Vec<&str> = deltas.iter().filter(|d| d.new.is_none()).map(|d| &*d.path).collect();
        let mut result = Transplant::default();
        for delta in deltas {
            let current = self.objects.file(onto, &delta.path)?;
            let blocked = current.is_none()
                && delta.new.is_some()
                && self.is_obstructed(onto, &delta.path, &removed)?;
            match self.carry(delta, &current)?.filter(|_| !blocked) {
                Some(carried) if carried.old == carried.new => {}
                Some(carried) => result.clean.push(carried),
                None => result.conflicts.push(Delta { old: current, ..delta.clone() }),
            }
        }
        Ok(result)
    }

    /// Like [`Self::transplant`] onto the files on disk, where an ignored file can be in the way too.
    pub fn transplant_here(&mut self, deltas: &[Delta]) -> Result<Transplant> {
        let here = self.snapshot()?;
        let mut result = self.transplant(deltas, &here.tree)?;
        let is_taken =
            |delta: &mut Delta| delta.old.is_none() && self.project.absolute(&delta.path).is_file();
        result.conflicts.extend(result.clean.extract_if(.., is_taken));
        Ok(result)
    }

    /// `tree` with `deltas`, which win wherever the two overlap.
    pub fn overlay(&self, tree: &TreeId, deltas: &[Delta]) -> Result<TreeId> {
        let Transplant { clean, conflicts } = self.transplant(deltas, tree)?;
        self.build(tree, &[clean, conflicts].concat())
    }

    /// Whether a folder is where the file should go, or a file where one of its folders should.
    fn is_obstructed(&self, tree: &TreeId, path: &str, removed: &[&str]) -> Result<bool> {
        for (end, _) in path.match_indices('/') {
            if self.objects.file(tree, &path[..end])?.is_some() {
                return Ok(!removed.contains(&&path[..end]));
            }
        }
        let Some(folder) = self.objects.lookup(tree, path)? else { return Ok(false) };
        let inside = self.objects.diff(&self.objects.tree_of(None)?, &folder.id.into())?;
        Ok(inside.iter().any(|file| !removed.contains(&format!("{path}/{}", file.path).as_str())))
    }

    /// One file's change, made to `onto` instead. `None` where the two overlap.
    pub fn carry(&self, delta: &Delta, onto: &Option<Entry>) -> Result<Option<Delta>> {
        let carried = |new: Option<Entry>| Delta { path: delta.path.clone(), old: onto.clone(), new };
        match (&delta.old, &delta.new, onto) {
            (old, new, _) if old == onto || new == onto => Ok(Some(carried(new.clone()))),
            (old, new, _) if old == new => Ok(Some(carried(onto.clone()))),
            (Some(base), Some(ours), Some(theirs)) => {
                Ok(self.merge(base, ours, theirs)?.map(Some).map(carried))
            }
            _ => Ok(None),
        }
    }

    fn merge(&self, base: &Entry, ours: &Entry, theirs: &Entry) -> Result<Option<Entry>> {
        let content = |entry: &Entry| -> Result<_> {
            Ok(self.objects.blob(entry, LARGEST_MERGED)?.filter(|_| entry.is_file()))
        };
        let (Some(old), Some(mine), Some(other)) = (content(base)?, content(ours)?, content(theirs)?) else {
            return Ok(None);
        };
        // This works on bytes alone, so it also serves repositories that git2 can't open.
        let merged = git2::merge_file(
            MergeFileInput::new().content(&old),
            MergeFileInput::new().content(&mine),
            MergeFileInput::new().content(&other),
            None,
        )?;
        if !merged.is_automergeable() {
            return Ok(None);
        }
        let store = self.project.git.command(["hash-object", "-w", "--stdin"]);
        let id = store.input(merged.content().to_vec()).run()?;
        Ok(Some(Entry { mode: if ours.mode == base.mode { theirs.mode } else { ours.mode }, id }))
    }

    /// Whether `later` has none of the lines that `delta` added.
    pub fn has_lost(&self, delta: &Delta, later: &Option<Entry>) -> bool {
        let texts = [&delta.old, &delta.new, later].map(|entry| self.objects.text(entry.as_ref()));
        let [Some(old), Some(new), Some(later)] = texts else { return true };
        let [old, new, later] =
            [&old, &new, &later].map(|text| text.lines().map(str::trim).collect::<HashSet<_>>());
        let mut added = new.difference(&old).filter(|line| !line.is_empty()).peekable();
        added.peek().is_some() && added.all(|line| !later.contains(line))
    }
}
