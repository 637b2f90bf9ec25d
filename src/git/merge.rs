//! Carrying a change over to files that have changed in other ways.

use std::collections::HashSet;

use anyhow::Result;
use git2::{MergeFileInput, MergeFileOptions, MergeFileResult};
use similar::DiffTag;

use super::delta::Entry;
use super::{Checkout, Delta, TreeId};
use crate::base::{diff, files};

const LARGEST_MERGED: usize = 16 << 20;

/// A change as it applies to another tree.
#[derive(Default)]
pub struct Transplant {
    pub clean: Vec<Delta>,
    /// The paths where the two overlap, each as a plain replacement by the change's version.
    pub conflicts: Vec<Delta>,
}

/// Two versions of a file, and the one that both come from.
pub(super) struct Sides {
    /// The common ancestor, and then the two versions.
    pub texts: [Vec<u8>; 3],
    /// The mode that the merged file gets.
    mode: u32,
}

impl Sides {
    /// Merges the two versions. It works on bytes alone, so it also serves repositories that git2 can't open.
    pub fn merge(&self, options: &mut MergeFileOptions) -> Result<MergeFileResult> {
        let [old, one, other] = &self.texts;
        Ok(git2::merge_file(
            MergeFileInput::new().content(old),
            MergeFileInput::new().content(one),
            MergeFileInput::new().content(other),
            Some(options),
        )?)
    }
}

/// Works out how a change applies to the tree `onto`, file by file. Nothing on disk is changed.
pub fn transplant(checkout: &Checkout, deltas: &[Delta], onto: &TreeId) -> Result<Transplant> {
    let removed: HashSet<&str> = deltas.iter().filter(|d| d.new.is_none()).map(|d| &*d.path).collect();
    let mut result = Transplant::default();
    for delta in deltas {
        let current = checkout.objects.file(onto, &delta.path)?;
        let blocked =
            current.is_none() && delta.new.is_some() && is_obstructed(checkout, onto, &delta.path, &removed)?;
        match carry(checkout, delta, &current)?.filter(|_| !blocked) {
            Some(carried) if carried.old == carried.new => {}
            Some(carried) => result.clean.push(carried),
            None => result.conflicts.push(Delta { old: current, ..delta.clone() }),
        }
    }
    Ok(result)
}

/// Like [`transplant`] onto the files on disk, where an ignored file can be in the way too.
pub fn transplant_here(checkout: &mut Checkout, deltas: &[Delta]) -> Result<Transplant> {
    if checkout.look_at(deltas.iter().map(|delta| &delta.path))? {
        let carried = transplant_to_disk(checkout, deltas)?;
        // What seems to be in the way elsewhere may have gone since the last scan.
        if carried.conflicts.is_empty() {
            return Ok(carried);
        }
    }
    checkout.snapshot()?;
    transplant_to_disk(checkout, deltas)
}

fn transplant_to_disk(checkout: &Checkout, deltas: &[Delta]) -> Result<Transplant> {
    let mut result = transplant(checkout, deltas, &checkout.last.tree)?;
    // On a disk that ignores case, a file that is only renamed seems to be in its own way.
    let removed: HashSet<String> =
        deltas.iter().filter(|delta| delta.new.is_none()).map(|delta| delta.path.to_lowercase()).collect();
    let is_removed = |path: &str| removed.contains(&path.to_lowercase());
    let is_taken = |delta: &mut Delta| {
        let mut places =
            delta.path.match_indices('/').map(|(end, _)| &delta.path[..end]).chain([&*delta.path]);
        let is_in_the_way = |place: &str| match checkout.project.absolute(place).symlink_metadata() {
            Ok(found) if !found.is_dir() => !is_removed(place),
            // A folder may make way for a file if the change removes what git knows of it.
            Ok(_) if place == &*delta.path => {
                let inside = format!("{place}/").to_lowercase();
                !removed.iter().any(|path| path.starts_with(&inside))
                    && !files::walk(&checkout.project.absolute(place), 1).is_empty()
            }
            _ => false,
        };
        delta.old.is_none() && places.any(is_in_the_way)
    };
    result.conflicts.extend(result.clean.extract_if(.., is_taken));
    Ok(result)
}

/// The change that takes `deltas` out of a later `tree`. In a list of lines, others may have been added
/// right beside theirs.
pub fn take_out(checkout: &Checkout, deltas: &[Delta], tree: &TreeId) -> Result<Transplant> {
    let mut carried = transplant(checkout, &deltas.iter().map(Delta::reversed).collect::<Vec<_>>(), tree)?;
    for conflict in std::mem::take(&mut carried.conflicts) {
        let without = match deltas.iter().find(|delta| delta.path == conflict.path) {
            Some(delta) if is_list(checkout, delta)? => without_lines(checkout, delta, &conflict.old)?,
            _ => None,
        };
        match without {
            Some(without) => carried.clean.push(Delta { new: Some(without), ..conflict }),
            None => carried.conflicts.push(conflict),
        }
    }
    Ok(carried)
}

/// Whether the file is a list of independent lines: it has `merge=union`, or it holds agents' notes and only gains
/// lines.
pub(super) fn is_list(checkout: &Checkout, delta: &Delta) -> Result<bool> {
    let is_notes = ["AGENTS.md", "CLAUDE.md"].contains(&delta.path.rsplit('/').next().unwrap_or_default());
    if is_notes && count_kept(checkout, &delta.reversed(), &None).is_some_and(|(removed, _)| removed == 0) {
        return Ok(true);
    }
    Ok(checkout.attribute("merge", &[&delta.path])? == ["union"])
}

/// `tree` with `deltas`, which win wherever the two overlap.
pub fn overlay(checkout: &Checkout, tree: &TreeId, deltas: &[Delta]) -> Result<TreeId> {
    let Transplant { clean, conflicts } = transplant(checkout, deltas, tree)?;
    checkout.build(tree, &[clean, conflicts].concat())
}

/// Whether a folder is where the file should go, or a file where one of its folders should.
fn is_obstructed(checkout: &Checkout, tree: &TreeId, path: &str, removed: &HashSet<&str>) -> Result<bool> {
    for (end, _) in path.match_indices('/') {
        if checkout.objects.file(tree, &path[..end])?.is_some() {
            return Ok(!removed.contains(&path[..end]));
        }
    }
    let Some(folder) = checkout.objects.lookup(tree, path)? else { return Ok(false) };
    let inside = checkout.objects.diff(&checkout.objects.tree_of(None)?, &folder.id.into())?;
    Ok(inside.iter().any(|file| !removed.contains(&*format!("{path}/{}", file.path))))
}

/// One file's change, applied to the version `onto`. `None` if the change overlaps what differs there.
pub fn carry(checkout: &Checkout, delta: &Delta, onto: &Option<Entry>) -> Result<Option<Delta>> {
    let carried = |new: Option<Entry>| Delta { path: delta.path.clone(), old: onto.clone(), new };
    match (&delta.old, &delta.new, onto) {
        (old, new, _) if old == onto || new == onto => Ok(Some(carried(new.clone()))),
        (old, new, _) if old == new => Ok(Some(carried(onto.clone()))),
        (Some(base), Some(ours), Some(theirs)) => {
            let Some(sides) = sides(checkout, Some(base), ours, theirs)? else { return Ok(None) };
            let merged = sides.merge(&mut MergeFileOptions::new())?;
            let entry =
                merged.is_automergeable().then(|| store_merged(checkout, &sides, &merged)).transpose()?;
            Ok(entry.map(Some).map(carried))
        }
        _ => Ok(None),
    }
}

/// Reads the three versions for a merge. `None` if one of them is not a regular file, or is too large to merge.
pub(super) fn sides(
    checkout: &Checkout,
    base: Option<&Entry>,
    first: &Entry,
    second: &Entry,
) -> Result<Option<Sides>> {
    let content = |entry: &Entry| -> Result<_> {
        Ok(checkout.objects.blob(entry, LARGEST_MERGED)?.filter(|_| entry.is_file()))
    };
    let (Some(old), Some(one), Some(other)) =
        (base.map_or(Ok(Some(Vec::new())), content)?, content(first)?, content(second)?)
    else {
        return Ok(None);
    };
    let mode = if base.is_some_and(|base| base.mode == first.mode) { second.mode } else { first.mode };
    Ok(Some(Sides { texts: [old, one, other], mode }))
}

pub(super) fn store_merged(checkout: &Checkout, sides: &Sides, merged: &MergeFileResult) -> Result<Entry> {
    Ok(Entry { id: checkout.objects.write_blob(merged.content().to_vec())?, mode: sides.mode })
}

/// Takes `delta` out of the `later` version, if the lines that it wrote are all intact there. Unlike a merge, this
/// still works when other lines were added right beside them.
pub fn without_lines(checkout: &Checkout, delta: &Delta, later: &Option<Entry>) -> Result<Option<Entry>> {
    let content = |entry: &Option<Entry>| match entry {
        Some(entry) => checkout.objects.blob(entry, LARGEST_MERGED).ok()?,
        None => Some(Vec::new()),
    };
    let (Some(file), [Some(old), Some(new), Some(later)]) =
        (later, [&delta.old, &delta.new, later].map(content))
    else {
        return Ok(None);
    };
    let [old, new, mut later] =
        [&old, &new, &later].map(|text| text.split_inclusive(|byte| *byte == b'\n').collect::<Vec<_>>());

    let since = diff::steps(&new, &later);
    for (_, removed, added) in
        diff::steps(&old, &new).into_iter().rev().filter(|step| step.0 != DiffTag::Equal)
    {
        let intact = since.iter().find(|(tag, same, _)| {
            *tag == DiffTag::Equal && same.start <= added.start && added.end <= same.end
        });
        let Some((_, same, there)) = intact.filter(|_| !added.is_empty()) else { return Ok(None) };
        let start = there.start + added.start - same.start;
        later.splice(start..start + added.len(), old[removed].iter().copied());
    }
    Ok(Some(Entry { id: checkout.objects.write_blob(later.concat())?, mode: file.mode }))
}

/// Whether `later` has none of the lines that `delta` added.
pub fn has_lost(checkout: &Checkout, delta: &Delta, later: &Option<Entry>) -> bool {
    count_kept(checkout, delta, later).is_none_or(|(added, kept)| added > 0 && kept == 0)
}

/// Whether `later` has all that `delta` added.
pub fn has_kept(checkout: &Checkout, delta: &Delta, later: &Option<Entry>) -> bool {
    delta.new == *later
        || count_kept(checkout, delta, later).is_some_and(|(added, kept)| added > 0 && kept == added)
}

pub fn has_kept_some(checkout: &Checkout, delta: &Delta, later: &Option<Entry>) -> bool {
    delta.new == *later
        || count_kept(checkout, delta, later).is_some_and(|(added, kept)| kept > 0 || added == 0)
}

pub fn has_kept_most(checkout: &Checkout, delta: &Delta, later: &Option<Entry>) -> bool {
    count_kept(checkout, delta, later).is_some_and(|(added, kept)| kept > 0 && kept * 2 >= added)
}

/// How many distinct lines `delta` added, and how many of them `later` has. `None` if one is not text.
fn count_kept(checkout: &Checkout, delta: &Delta, later: &Option<Entry>) -> Option<(usize, usize)> {
    let texts = [&delta.old, &delta.new, later].map(|entry| checkout.objects.text(entry.as_ref()));
    let [Some(old), Some(new), Some(later)] = texts else { return None };
    let [old, new, later] =
        [&old, &new, &later].map(|text| text.lines().map(str::trim).collect::<HashSet<_>>());
    let added: Vec<_> = new.difference(&old).filter(|line| !line.is_empty()).collect();
    Some((added.len(), added.iter().filter(|line| later.contains(**line)).count()))
}
