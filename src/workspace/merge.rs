//! Carrying a change over to files that have changed in other ways.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use git2::{FileFavor, MergeFileInput, MergeFileOptions};
use similar::{Algorithm, DiffTag};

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
        let removed: HashSet<&str> = deltas.iter().filter(|d| d.new.is_none()).map(|d| &*d.path).collect();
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
        // On a disk that ignores case, a file that is only renamed seems to be in its own way.
        let removed: HashSet<String> = deltas
            .iter()
            .filter(|delta| delta.new.is_none())
            .map(|delta| delta.path.to_lowercase())
            .collect();
        let is_taken = |delta: &mut Delta| {
            delta.old.is_none()
                && self.project.absolute(&delta.path).is_file()
                && !removed.contains(&delta.path.to_lowercase())
        };
        result.conflicts.extend(result.clean.extract_if(.., is_taken));
        Ok(result)
    }

    /// Settles the conflicts in files that are lists of lines, by keeping the lines of both sides. Those are
    /// the files with `merge=union`, and the notes that every story is asked to add to.
    pub fn settle_lists(&self, deltas: &[Delta], carried: &mut Transplant) -> Result<()> {
        for conflict in std::mem::take(&mut carried.conflicts) {
            let delta = deltas.iter().find(|delta| delta.path == conflict.path);
            let merged = match (delta, &conflict.old, &conflict.new) {
                (Some(delta), Some(there), Some(ours)) if self.is_list(delta)? => {
                    self.merge(delta.old.as_ref(), there, ours, FileFavor::Union)?
                }
                _ => None,
            };
            match merged {
                Some(merged) => carried.clean.push(Delta { new: Some(merged), ..conflict }),
                None => carried.conflicts.push(conflict),
            }
        }
        carried.clean.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(())
    }

    /// The change that takes `deltas` out of a later `tree`. In a list of lines, others may have been added
    /// right beside theirs.
    pub fn take_out(&self, deltas: &[Delta], tree: &TreeId) -> Result<Transplant> {
        let mut carried = self.transplant(&deltas.iter().map(Delta::reversed).collect::<Vec<_>>(), tree)?;
        for conflict in std::mem::take(&mut carried.conflicts) {
            let without = match deltas.iter().find(|delta| delta.path == conflict.path) {
                Some(delta) if self.is_list(delta)? => self.without_lines(delta, &conflict.old)?,
                _ => None,
            };
            match without {
                Some(without) => carried.clean.push(Delta { new: Some(without), ..conflict }),
                None => carried.conflicts.push(conflict),
            }
        }
        Ok(carried)
    }

    fn is_list(&self, delta: &Delta) -> Result<bool> {
        let is_notes =
            ["AGENTS.md", "CLAUDE.md"].contains(&delta.path.rsplit('/').next().unwrap_or_default());
        if is_notes && self.count_kept(&delta.reversed(), &None).is_some_and(|(removed, _)| removed == 0) {
            return Ok(true);
        }
        let attribute = self.git(&["check-attr", "-z", "--stdin", "merge"]).records([&delta.path]).list()?;
        Ok(attribute.last().is_some_and(|value| value == "union"))
    }

    /// `tree` with `deltas`, which win wherever the two overlap.
    pub fn overlay(&self, tree: &TreeId, deltas: &[Delta]) -> Result<TreeId> {
        let Transplant { clean, conflicts } = self.transplant(deltas, tree)?;
        self.build(tree, &[clean, conflicts].concat())
    }

    /// Whether a folder is where the file should go, or a file where one of its folders should.
    fn is_obstructed(&self, tree: &TreeId, path: &str, removed: &HashSet<&str>) -> Result<bool> {
        for (end, _) in path.match_indices('/') {
            if self.objects.file(tree, &path[..end])?.is_some() {
                return Ok(!removed.contains(&path[..end]));
            }
        }
        let Some(folder) = self.objects.lookup(tree, path)? else { return Ok(false) };
        let inside = self.objects.diff(&self.objects.tree_of(None)?, &folder.id.into())?;
        Ok(inside.iter().any(|file| !removed.contains(&*format!("{path}/{}", file.path))))
    }

    /// One file's change, made to `onto` instead. `None` where the two overlap.
    pub fn carry(&self, delta: &Delta, onto: &Option<Entry>) -> Result<Option<Delta>> {
        let carried = |new: Option<Entry>| Delta { path: delta.path.clone(), old: onto.clone(), new };
        match (&delta.old, &delta.new, onto) {
            (old, new, _) if old == onto || new == onto => Ok(Some(carried(new.clone()))),
            (old, new, _) if old == new => Ok(Some(carried(onto.clone()))),
            (Some(base), Some(ours), Some(theirs)) => {
                Ok(self.merge(Some(base), ours, theirs, FileFavor::Normal)?.map(Some).map(carried))
            }
            _ => Ok(None),
        }
    }

    fn merge(
        &self,
        base: Option<&Entry>,
        ours: &Entry,
        theirs: &Entry,
        favor: FileFavor,
    ) -> Result<Option<Entry>> {
        let content = |entry: &Entry| -> Result<_> {
            Ok(self.objects.blob(entry, LARGEST_MERGED)?.filter(|_| entry.is_file()))
        };
        let (Some(old), Some(mine), Some(other)) =
            (base.map_or(Ok(Some(Vec::new())), content)?, content(ours)?, content(theirs)?)
        else {
            return Ok(None);
        };
        // This works on bytes alone, so it also serves repositories that git2 can't open.
        let merged = git2::merge_file(
            MergeFileInput::new().content(&old),
            MergeFileInput::new().content(&mine),
            MergeFileInput::new().content(&other),
            Some(MergeFileOptions::new().favor(favor)),
        )?;
        if !merged.is_automergeable() {
            return Ok(None);
        }
        let id = self.store(merged.content().to_vec())?;
        Ok(Some(Entry {
            mode: if base.is_some_and(|base| base.mode == ours.mode) { theirs.mode } else { ours.mode },
            id,
        }))
    }

    fn store(&self, content: Vec<u8>) -> Result<String> {
        self.project.git.command(["hash-object", "-w", "--stdin"]).input(content).run()
    }

    /// `later` without `delta`, if the lines that `delta` wrote are all intact there. A merge would also give
    /// up on lines that were only added beside them.
    pub fn without_lines(&self, delta: &Delta, later: &Option<Entry>) -> Result<Option<Entry>> {
        let content = |entry: &Option<Entry>| match entry {
            Some(entry) => self.objects.blob(entry, LARGEST_MERGED).ok()?,
            None => Some(Vec::new()),
        };
        let (Some(file), [Some(old), Some(new), Some(later)]) =
            (later, [&delta.old, &delta.new, later].map(content))
        else {
            return Ok(None);
        };
        let [old, new, mut later] =
            [&old, &new, &later].map(|text| text.split_inclusive(|byte| *byte == b'\n').collect::<Vec<_>>());
        let diff = |from: &[&[u8]], to: &[&[u8]]| -> Vec<_> {
            let deadline = Some(Instant::now() + Duration::from_secs(1));
            let steps = similar::capture_diff_slices_deadline(Algorithm::Patience, from, to, deadline);
            steps.iter().map(|step| step.as_tag_tuple()).collect()
        };
        let since = diff(&new, &later);
        for (_, removed, added) in diff(&old, &new).into_iter().rev().filter(|step| step.0 != DiffTag::Equal)
        {
            let intact = since.iter().find(|(tag, same, _)| {
                *tag == DiffTag::Equal && same.start <= added.start && added.end <= same.end
            });
            let Some((_, same, there)) = intact.filter(|_| !added.is_empty()) else { return Ok(None) };
            let start = there.start + added.start - same.start;
            later.splice(start..start + added.len(), old[removed].iter().copied());
        }
        Ok(Some(Entry { id: self.store(later.concat())?, mode: file.mode }))
    }

    /// Whether `later` has none of the lines that `delta` added.
    pub fn has_lost(&self, delta: &Delta, later: &Option<Entry>) -> bool {
        self.count_kept(delta, later).is_none_or(|(added, kept)| added > 0 && kept == 0)
    }

    /// Whether `later` has all that `delta` added.
    pub fn has_kept(&self, delta: &Delta, later: &Option<Entry>) -> bool {
        delta.new == *later
            || self.count_kept(delta, later).is_some_and(|(added, kept)| added > 0 && kept == added)
    }

    pub fn has_kept_most(&self, delta: &Delta, later: &Option<Entry>) -> bool {
        self.count_kept(delta, later).is_some_and(|(added, kept)| kept > 0 && kept * 2 >= added)
    }

    /// How many distinct lines `delta` added, and how many of them `later` has. `None` if one is not text.
    fn count_kept(&self, delta: &Delta, later: &Option<Entry>) -> Option<(usize, usize)> {
        let texts = [&delta.old, &delta.new, later].map(|entry| self.objects.text(entry.as_ref()));
        let [Some(old), Some(new), Some(later)] = texts else { return None };
        let [old, new, later] =
            [&old, &new, &later].map(|text| text.lines().map(str::trim).collect::<HashSet<_>>());
        let added: Vec<_> = new.difference(&old).filter(|line| !line.is_empty()).collect();
        Some((added.len(), added.iter().filter(|line| later.contains(**line)).count()))
    }
}
