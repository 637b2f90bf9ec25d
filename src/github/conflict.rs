//! A conflict with the base, as a story.
//!
//! The story gives each file in conflict its merged text, as an ordinary commit. Only then is the base merged, so the
//! branch never holds a conflict marker or half a merge.

use crate::backlog::convert::DraftStory;
use crate::base::text;
use crate::git::base_branch::Conflict;

pub const MOST_FILES: usize = 20;
/// How many bytes of the base's changes the story quotes.
const QUOTED: usize = 12_000;

pub fn story(conflict: &Conflict, base: &str, pull_url: &str) -> DraftStory {
    let (Conflict { theirs, ancestor, paths, patch }, base) = (conflict, text::one_line(base, 100));
    let criterion = |path: &String| {
        format!(
            "{} has what {base} has changed in it, as well as what this branch has",
            text::one_line(path, 200)
        )
    };
    DraftStory {
        title: format!("Resolve the conflict with {base}"),
        description: format!(
            "This branch conflicts with {base}, which is at commit {theirs}. Make each of these files what it should be once \
             the two are merged: {}. Don't run `git merge`. ralph-flow merges afterwards, and takes these files from you as \
             they are. If they need another of {base}'s files, copy it unchanged with `git show {theirs}:PATH`.\n\n\
             This is what {base} has changed in them, as `git diff {ancestor} {theirs}` shows:\n{}",
            text::listed(paths, MOST_FILES),
            text::fenced(&text::abridged(&text::safe(patch), QUOTED), "diff")
        ),
        acceptance_criteria: paths.iter().map(criterion).collect(),
        source: Some(format!("{pull_url}/conflicts#{theirs}")),
        ..DraftStory::default()
    }
}
