//! Moving a worktree's finished story onto a branch that has moved on.

use anyhow::Result;

use super::run::Run;
use super::work;
use super::work::ActiveStory;
use crate::base::text;
use crate::verify::Failure;
use crate::workspace::Delta;
use crate::workspace::patch;

/// Puts a worktree's finished change on top of the branch. Gives the failure if the two conflict.
pub fn onto_tip(run: &Run, work: &mut ActiveStory, change: &[Delta]) -> Result<Option<Failure>> {
    let (checkout, old_tip) =
        (&work.slot.checkout, work.tracker.start.head.commit.clone().unwrap_or_default());
    let tip = checkout.objects.tree_of(Some(&run.tip()?))?;
    let carried = checkout.transplant(change, &tip)?;
    if carried.conflicts.is_empty() {
        work.move_to_tip(run, &carried.clean)?;
        return Ok(None);
    }
    let paths = text::listed(&Delta::paths(&carried.conflicts), 10);
    let landed: String = run
        .options
        .project
        .subjects_since(&old_tip)?
        .iter()
        .map(|subject| format!("- {subject}\n"))
        .collect();
    let mut theirs = checkout.objects.diff(&work.tracker.start.snapshot.tree, &tip)?;
    theirs.retain(|delta| carried.conflicts.iter().any(|conflict| conflict.path == delta.path));
    let theirs = patch::render(&checkout.objects, &theirs, 8000, work::is_shown_by_name);
    let detail = format!(
        "The work passed, but these landed first, and the tree now has them:\n\n{landed}\n{}",
        text::fenced(&theirs, "diff")
    );
    let failure = Failure::new(
        format!("it conflicts with other stories in {paths}"),
        detail,
        "make the change again on the new tip",
    );
    work.roll_back(run, &failure.summary)?;
    work.move_to_tip(run, &[])?;
    Ok(Some(failure))
}
