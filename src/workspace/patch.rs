//! Changes as text of a bounded size, for prompts and reports.

use std::time::Duration;

use similar::TextDiff;

use super::{Delta, Objects};
use crate::base::text;

/// The least that is shown of a file. Past the limit, the rest go by name.
const SMALLEST_SHARE: usize = 1500;

/// A unified diff of about `limit` bytes at most. Small files are shown whole, and large ones share the rest.
pub fn render(objects: &Objects, deltas: &[Delta], limit: usize, by_name_only: fn(&str) -> bool) -> String {
    let (named, mut shown): (Vec<&Delta>, Vec<&Delta>) =
        deltas.iter().partition(|delta| by_name_only(&delta.path));
    let rest = shown.split_off(shown.len().min(limit / 200));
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

    let (mut patch, mut unshown) = (String::new(), Vec::new());
    for (delta, whole) in shown.into_iter().zip(patches) {
        if patch.len() < limit {
            patch += &text::abridged(&whole, share.max(SMALLEST_SHARE));
        } else {
            unshown.push(&delta.path);
        }
    }
    unshown.extend(named.into_iter().chain(rest).map(|delta| &delta.path));
    if !unshown.is_empty() {
        patch += &format!("Also changed, and not shown here: {}\n", text::listed(&unshown, 100));
    }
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
