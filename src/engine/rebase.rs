//! Moving a worktree's finished story onto a branch that has moved on.

use anyhow::Result;

use super::records::Records;
use super::story::ActiveStory;
use crate::base::text;
use crate::tree::Tree;
use crate::verify::{self, Failure};
use crate::workspace::{CommitId, Delta, ShelfId, patch};

pub struct Conflict {
    pub failure: Failure,
    /// Where the story's change is now.
    pub shelf: Option<ShelfId>,
}

/// Puts the story's change on top of `tip`. If the two conflict, the story starts afresh from there.
pub fn onto(
    tip: &CommitId,
    active: &ActiveStory,
    records: &mut Records,
    tree: &mut Tree,
    change: &[Delta],
) -> Result<Option<Conflict>> {
    let conflicts = try_onto(tip, active, records, tree, change)?;
    if conflicts.is_empty() {
        return Ok(None);
    }
    let failure = describe(tree, tip, &conflicts)?;
    let (shelf, _) = active.roll_back(records, tree, &failure.summary)?;
    tree.rebase(tip, &[])?;
    active.begin_again(records, tree)?;
    Ok(Some(Conflict { failure, shelf }))
}

/// The same, but if they conflict, it gives the conflicts and leaves the story where it is.
pub fn try_onto(
    commit: &CommitId,
    active: &ActiveStory,
    records: &mut Records,
    tree: &mut Tree,
    change: &[Delta],
) -> Result<Vec<Delta>> {
    let mut carried = tree.checkout().transplant(change, &tree.checkout().objects.tree_of(Some(commit))?)?;
    tree.checkout().settle_lists(change, &mut carried)?;
    if carried.conflicts.is_empty() {
        tree.rebase(commit, &carried.clean)?;
        active.begin_again(records, tree)?;
    }
    Ok(carried.conflicts)
}

fn describe(tree: &Tree, tip: &CommitId, conflicts: &[Delta]) -> Result<Failure> {
    let objects = &tree.checkout().objects;
    let old_tip = tree.base().head.commit.clone().unwrap_or_default();
    let subjects = tree.project().subjects_between(&old_tip, tip)?;
    let landed: String = subjects.iter().map(|subject| format!("- {subject}\n")).collect();
    let mut theirs = objects.diff(&tree.base().snapshot.tree, &objects.tree_of(Some(tip))?)?;
    theirs.retain(|delta| conflicts.iter().any(|conflict| conflict.path == delta.path));
    let theirs = text::fenced(&patch::render(objects, &theirs, 8000, verify::weight_in_diff), "diff");
    Ok(Failure::new(
        format!("it conflicts with other stories in {}", text::listed(&Delta::paths(conflicts), 10)),
        format!("The work passed, but these landed first, and the tree now has them:\n\n{landed}\n{theirs}"),
        "make the change again on the new tip",
    ))
}
