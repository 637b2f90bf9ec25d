//! Changes as text of a bounded size, for prompts and reports.

use std::collections::HashMap;
use std::time::Duration;

use similar::TextDiff;

use super::{Delta, Objects};
use crate::base::text;

/// The fewest bytes that a file's diff is cut down to. Once the limit is reached, the other files are only named.
const SMALLEST_SHARE: usize = 1500;
/// How many unchanged lines are shown on each side of a change.
const NEAR_LINES: usize = 4;
const ALL_LINES: usize = 100_000;

/// How much of a file's change is worth showing, the most first.
#[derive(Clone, Copy, PartialEq)]
pub enum Weight {
    Code,
    /// Settings, templates and data.
    Other,
    Prose,
    NameOnly,
}

/// A unified diff of about `limit` bytes at most. Each weight gets the room that those before it have left, and
/// what was only deleted comes last, because its name says most of what there is to know.
pub fn render(objects: &Objects, deltas: &[Delta], limit: usize, weigh: fn(&str) -> Weight) -> String {
    render_with_whole(objects, deltas, limit, weigh, &[])
}

/// Like [`render`], but the `whole` files are shown with all their lines, and not only those near a change.
pub fn render_with_whole(
    objects: &Objects,
    deltas: &[Delta],
    limit: usize,
    weigh: fn(&str) -> Weight,
    whole: &[&Delta],
) -> String {
    let file =
        |delta: &Delta| file(objects, delta, if whole.contains(&delta) { ALL_LINES } else { NEAR_LINES });
    let (moves, deltas) = without_moves(deltas);
    let of_weight = |weight| deltas.iter().copied().filter(move |delta| weigh(&delta.path) == weight);
    // Each weight gets at least a tenth of the limit, because a short change to a manifest or a README is worth more
    // than the end of a long change to code.
    let room = |patch: &String| limit.saturating_sub(patch.len()).max(limit / 10);
    let (mut patch, mut unshown, mut deleted) = (String::new(), Vec::new(), Vec::new());
    for weight in [Weight::Code, Weight::Other, Weight::Prose] {
        let (gone, changed): (Vec<_>, Vec<_>) = of_weight(weight).partition(|delta| delta.new.is_none());
        let mut patches = diffs(&file, changed, room(&patch), &mut unshown);
        let is_large_deletion = |(_, diff): &mut (_, String)| {
            diff.len() > room(&patch) / 10 && !diff.lines().skip(2).any(|line| line.starts_with('+'))
        };
        deleted.extend(patches.extract_if(.., is_large_deletion).map(|(delta, _)| delta).chain(gone));
        patch += &join_within(patches, room(&patch), &mut unshown);
    }
    // A file that is still there matters more than one that is not.
    deleted.sort_by_key(|delta| delta.new.is_none());
    let patches = diffs(&file, deleted, room(&patch), &mut unshown);
    patch += &join_within(patches, room(&patch), &mut unshown);
    unshown.extend(of_weight(Weight::NameOnly));
    let paths = |is_gone| {
        let chosen = unshown.iter().filter(|delta| delta.new.is_none() == is_gone);
        chosen.map(|delta| delta.path.to_string()).collect()
    };
    for (heading, names) in [
        ("Moved, with no other change", moves),
        ("Also changed, and not shown here", paths(false)),
        ("Also deleted, and not shown here", paths(true)),
    ] {
        if !names.is_empty() {
            patch += &format!("{heading}: {}\n", text::listed(&names, 100));
        }
    }
    patch
}

/// Splits the changes into the files that have only moved, each as "old to new", and all the others.
fn without_moves(deltas: &[Delta]) -> (Vec<String>, Vec<&Delta>) {
    let mut gone: HashMap<_, Vec<&Delta>> = HashMap::new();
    for delta in deltas.iter().rev().filter(|delta| delta.new.is_none()) {
        gone.entry(&delta.old).or_default().push(delta);
    }
    let (mut moves, mut others) = (Vec::new(), Vec::new());
    for delta in deltas.iter().filter(|delta| delta.new.is_some()) {
        match gone.get_mut(&delta.new).filter(|_| delta.old.is_none()).and_then(Vec::pop) {
            Some(from) => moves.push(format!("{} to {}", from.path, delta.path)),
            None => others.push(delta),
        }
    }
    others.extend(gone.into_values().flatten());
    others.sort_by_key(|delta| &delta.path);
    (moves, others)
}

/// The diffs of as many of these changes as could have a place within the limit.
fn diffs<'a>(
    file: &dyn Fn(&Delta) -> String,
    mut shown: Vec<&'a Delta>,
    limit: usize,
    unshown: &mut Vec<&'a Delta>,
) -> Vec<(&'a Delta, String)> {
    unshown.extend(shown.split_off(shown.len().min(limit.div_ceil(200))));
    shown.into_iter().map(|delta| (delta, file(delta))).collect()
}

/// Joins the diffs within the limit. Small ones are shown whole, and large ones share the rest of the room.
fn join_within<'a>(diffs: Vec<(&'a Delta, String)>, limit: usize, unshown: &mut Vec<&'a Delta>) -> String {
    let (shown, patches): (Vec<_>, Vec<_>) =
        diffs.into_iter().map(|(delta, diff)| (delta, text::abridged(&diff, limit))).unzip();

    let mut sizes: Vec<usize> = patches.iter().map(String::len).collect();
    sizes.sort_unstable();
    let (mut left, mut share) = (limit, limit);
    for (index, size) in sizes.iter().enumerate() {
        share = left / (sizes.len() - index);
        if *size > share {
            break;
        }
        left -= size;
    }

    let mut patch = String::new();
    for (delta, whole) in shown.into_iter().zip(patches) {
        if patch.len() < limit {
            patch += &text::abridged(&whole, share.max(SMALLEST_SHARE));
        } else {
            unshown.push(delta);
        }
    }
    patch
}

fn file(objects: &Objects, delta: &Delta, context: usize) -> String {
    let name =
        |side: &str, exists: bool| if exists { format!("{side}/{}", delta.path) } else { "/dev/null".into() };
    let mut patch =
        format!("--- {}\n+++ {}\n", name("a", delta.old.is_some()), name("b", delta.new.is_some()));
    if let (Some(old), Some(new)) = (&delta.old, &delta.new)
        && old.mode != new.mode
    {
        patch += &format!("(mode {:o} became {:o})\n", old.mode, new.mode);
    }
    let (Some(old), Some(new)) = (objects.text(delta.old.as_ref()), objects.text(delta.new.as_ref())) else {
        return patch + "(binary, very large or no longer stored)\n";
    };
    let diff = TextDiff::configure().timeout(Duration::from_millis(500)).diff_lines(&old, &new);
    patch + &diff.unified_diff().context_radius(context).to_string()
}
