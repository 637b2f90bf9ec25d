//! What becomes of the files in which two changes overlap: both sides' lines are kept, or conflict markers are written.

use anyhow::Result;
use git2::{FileFavor, MergeFileOptions, MergeFileResult};

use super::merge::{Sides, Transplant};
use super::objects::LARGEST_TEXT;
use super::{Checkout, Delta, merge};

/// The lines around a conflict. Their labels tell them from the markers in a fixture or a manual.
pub const CONFLICT_START: &str = "<<<<<<< the project now";
pub const CONFLICT_MIDDLE: &str = "=======";
pub const CONFLICT_END: &str = ">>>>>>> this story";

/// Markers of this length are not mistaken for a file's own lines.
const LONG_MARKER: usize = 61;

/// Settles the conflicts in files that are lists of lines, by keeping the lines of both sides. Those are
/// the files with `merge=union`, and the notes that every story is asked to add to.
pub fn settle_lists(checkout: &Checkout, deltas: &[Delta], carried: &mut Transplant) -> Result<()> {
    settle(checkout, deltas, carried, |delta, sides| {
        let union = || sides.merge(MergeFileOptions::new().favor(FileFavor::Union));
        Ok(merge::is_list(checkout, delta)?
            .then(union)
            .transpose()?
            .filter(MergeFileResult::is_automergeable))
    })
}

/// Keeps the lines of both sides in those lists, and also in every file where both sides only add lines. Checks
/// must run on the result.
pub fn settle_additions(checkout: &Checkout, deltas: &[Delta], carried: &mut Transplant) -> Result<()> {
    settle_lists(checkout, deltas, carried)?;
    settle(checkout, deltas, carried, |delta, sides| {
        // Two new files of one name are rivals, and not parts of one file.
        if delta.old.is_none() {
            return Ok(None);
        }
        end_last_lines(sides);
        // In the diff3 style, lines that both additions share are kept twice, and not merged into one.
        let mut options = MergeFileOptions::new();
        let marked = sides.merge(options.style_diff3(true).marker_size(LONG_MARKER as u16))?;
        let union = sides.merge(options.favor(FileFavor::Union))?;
        let is_sound = |bytes: &[u8]| is_well_formed(&delta.path, bytes);
        let is_kept = union.is_automergeable()
            && replaces_nothing(marked.content())
            && (is_sound(union.content()) || !sides.texts.iter().all(|side| is_sound(side)));
        Ok(is_kept.then_some(union))
    })
}

/// Settles every conflict in a text file by writing both sides between markers.
pub fn mark(checkout: &Checkout, deltas: &[Delta], carried: &mut Transplant) -> Result<()> {
    settle(checkout, deltas, carried, |_, sides| {
        let label = |marker: &'static str| marker.split_once(' ').unwrap_or_default().1;
        let mut options = MergeFileOptions::new();
        options.our_label(label(CONFLICT_START)).their_label(label(CONFLICT_END));
        // Markers that are left must be found again, which they would not be in a file that is too large to read.
        let is_text = sides.texts.iter().all(|side| !side.contains(&0) && side.len() < LARGEST_TEXT / 3);
        is_text.then(|| sides.merge(&mut options)).transpose()
    })
}

/// Moves each conflict for which `merge` has a result to the clean changes. The version that is there already is
/// the first side of the merge.
fn settle(
    checkout: &Checkout,
    deltas: &[Delta],
    carried: &mut Transplant,
    merge: impl Fn(&Delta, &mut Sides) -> Result<Option<MergeFileResult>>,
) -> Result<()> {
    for conflict in std::mem::take(&mut carried.conflicts) {
        let delta = deltas.iter().find(|delta| delta.path == conflict.path);
        if let (Some(delta), Some(there), Some(ours)) = (delta, &conflict.old, &conflict.new)
            && let Some(mut sides) = merge::sides(checkout, delta.old.as_ref(), there, ours)?
            && let Some(merged) = merge(delta, &mut sides)?
        {
            carried
                .clean
                .push(Delta { new: Some(merge::store_merged(checkout, &sides, &merged)?), ..conflict });
        } else {
            carried.conflicts.push(conflict);
        }
    }
    carried.clean.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(())
}

/// Ends the last line of each side. Adding to a file whose last line has no ending would otherwise count as changing
/// that line.
fn end_last_lines(sides: &mut Sides) {
    for side in sides.texts.iter_mut().filter(|side| side.last().is_some_and(|byte| *byte != b'\n')) {
        let has_crlf = side.windows(2).any(|pair| pair == b"\r\n");
        side.extend_from_slice(if has_crlf { b"\r\n" } else { b"\n" });
    }
}

/// Whether each conflict of a merge in the diff3 style has nothing where the common version's lines go.
fn replaces_nothing(marked: &[u8]) -> bool {
    let lines: Vec<&[u8]> = marked.split(|byte| *byte == b'\n').collect();
    lines
        .windows(2)
        .all(|pair| !pair[0].starts_with(&[b'|'; LONG_MARKER]) || pair[1].starts_with(&[b'='; LONG_MARKER]))
}

/// A project may have no check that reads its data files, so JSON and TOML must still parse and have no key twice.
fn is_well_formed(path: &str, bytes: &[u8]) -> bool {
    match path.rsplit_once('.') {
        // The parser keeps only one of two equal keys, so a duplicate shows as a colon that is missing when it is
        // written again.
        Some((_, "json")) => serde_json::from_slice::<serde_json::Value>(bytes).is_ok_and(|value| {
            value.to_string().matches(':').count() >= bytes.iter().filter(|byte| **byte == b':').count()
        }),
        Some((_, "toml")) => toml::from_slice::<toml::Table>(bytes).is_ok(),
        _ => true,
    }
}
