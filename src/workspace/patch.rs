//! Changes as text of a bounded size, for prompts and reports.

use std::time::Duration;

use similar::TextDiff;

use super::{Delta, Objects, RepoPath};
use crate::base::text;

/// The least that is shown of a file. Past the limit, the rest go by name.
const SMALLEST_SHARE: usize = 1500;

/// How much of a file's change is worth showing, the most first.
#[derive(Clone, Copy, PartialEq)]
pub enum Weight {
    Code,
    /// Settings, templates and data.
    Other,
    Prose,
    NameOnly,
}

/// A unified diff of about `limit` bytes at most. Each weight gets the room that those before it have left.
pub fn render(objects: &Objects, deltas: &[Delta], limit: usize, weigh: fn(&str) -> Weight) -> String {
    let weighing = |weight| deltas.iter().filter(move |delta| weigh(&delta.path) == weight);
    let mut patch = String::new();
    let mut unshown = Vec::new();
    for weight in [Weight::Code, Weight::Other, Weight::Prose] {
        // A short change to a manifest or a README is worth more than the last of a long one to code.
        let room = limit.saturating_sub(patch.len()).max(limit / 10);
        patch += &within(objects, weighing(weight).collect(), room, &mut unshown);
    }
    unshown.extend(weighing(Weight::NameOnly).map(|delta| &delta.path));
    if !unshown.is_empty() {
        patch += &format!("Also changed, and not shown here: {}\n", text::listed(&unshown, 100));
    }
    patch
}

/// Small files are shown whole, and large ones share the rest.
fn within<'a>(
    objects: &Objects,
    mut shown: Vec<&'a Delta>,
    limit: usize,
    unshown: &mut Vec<&'a RepoPath>,
) -> String {
    let rest = shown.split_off(shown.len().min(limit.div_ceil(200)));
    let patches: Vec<String> =
        shown.iter().map(|delta| text::abridged(&file(objects, delta), limit)).collect();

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
            unshown.push(&delta.path);
        }
    }
    unshown.extend(rest.into_iter().map(|delta| &delta.path));
    patch
}

fn file(objects: &Objects, delta: &Delta) -> String {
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
    patch + &diff.unified_diff().context_radius(4).to_string()
}
