//! What agents are told when a story's work conflicts with later commits or with the user's edits.

use anyhow::Result;

use crate::base::text;
use crate::git::{self, CommitId, Delta, patch};
use crate::tree::{Conflicts, Ledger};
use crate::verify::{self, Failure};

/// The failure of a story that conflicts with the commits up to `tip`.
pub fn conflict_with_commits(
    ledger: &Ledger,
    tip: Option<&CommitId>,
    conflicts: &[Delta],
) -> Result<Failure> {
    let old_tip = ledger.base().head.commit.as_ref();
    let subjects = old_tip
        .zip(tip)
        .map(|(old, new)| git::branch::subjects_between(ledger.project(), old, new))
        .transpose()?;
    let landed: String = subjects.iter().flatten().map(|subject| format!("- {subject}\n")).collect();
    Ok(Failure::new(
        format!("it conflicts with other stories in {}", text::listed(&Delta::paths(conflicts), 10)),
        format!(
            "The work passed, but these landed first, and the tree now has them:\n\n{}",
            landed.trim_end()
        ),
        "resolve the conflicts",
    ))
}

/// The failure of a story that conflicts with `theirs`, the edits that the user has saved since it began.
pub fn conflict_with_user(ledger: &Ledger, theirs: &[Delta]) -> Failure {
    Failure::new(
        format!("it conflicts with the user's edits of {}", text::listed(&Delta::paths(theirs), 10)),
        format!(
            "The work passed, but the user has changed this meanwhile, and the tree now has it:\n\n{}",
            shown(ledger, theirs)
        ),
        "resolve the conflicts, and leave the user's lines as they are",
    )
}

/// What an agent is told of the files that have conflict markers, if there are any.
pub fn about_markers(ledger: &Ledger, conflicts: &Conflicts) -> Option<String> {
    let marked: Vec<String> =
        conflicts.marked.iter().map(|path| ledger.project().path_from_folder(path)).collect();
    (!marked.is_empty()).then(|| {
        format!(
            "The story's work is in the tree, with conflict markers in {}. Resolve them so that both sides' work stays.",
            text::listed(&marked, 30)
        )
    })
}

/// What both agents are told of the edits that could not be merged, if there are any.
pub fn about_unmerged(ledger: &Ledger, Conflicts { unmerged, theirs, .. }: &Conflicts) -> Option<String> {
    (!unmerged.is_empty()).then(|| {
        format!(
            "These edits of the story could not be merged, and were left out. What they were for must still be done:\n\n{}\n\
             Other work has changed the same files like this, and that must stay, even where a file moves:\n\n{}",
            shown(ledger, unmerged),
            shown(ledger, theirs)
        )
    })
}

fn shown(ledger: &Ledger, deltas: &[Delta]) -> String {
    text::fenced(&patch::render(&ledger.checkout().objects, deltas, 8000, verify::weight_in_diff), "diff")
}
