//! The conflicts that a story was given must be resolved: no marker is left, and no edit is simply dropped.

use crate::attempt::Attempt;
use crate::attempt::finding::{Ask, Finding, Standing};
use crate::attempt::stage_order::Stage;
use crate::base::text;
use crate::git::Delta;
use crate::git::conflicts::{CONFLICT_END, CONFLICT_MIDDLE, CONFLICT_START};
use crate::stop;
use crate::verify::Failure;

pub fn run(attempt: &mut Attempt) -> stop::Result<()> {
    let (ledger, unresolved) = (attempt.cx.tree.ledger(), &attempt.input.briefing.unresolved);
    let has_markers = |delta: &Delta| {
        // The middle marker has no label, so in a file that had no conflict it may be the line under a heading.
        let was_given = unresolved.marked.contains(&delta.path);
        let is_marker = |line: &&str| {
            [CONFLICT_START, CONFLICT_END].contains(line) || was_given && *line == CONFLICT_MIDDLE
        };
        let count = |entry: &Option<_>| {
            let text = ledger.checkout().objects.text(entry.as_ref()).unwrap_or_default();
            text.lines().map(str::trim).filter(is_marker).count()
        };
        matches!(count(&delta.new), left @ 1.. if left > count(&delta.old))
    };
    let marked: Vec<Delta> = ledger.change()?.into_iter().filter(has_markers).collect();
    if !marked.is_empty() {
        let failure = Failure::new(
            format!("conflict markers are left in {}", text::listed(&Delta::paths(&marked), 10)),
            format!(
                "Keep what both sides mean, and remove every `{CONFLICT_START}`, `{CONFLICT_MIDDLE}` and `{CONFLICT_END}` line."
            ),
            "resolve the conflicts",
        );
        attempt.findings.all.push(Finding::new(
            Stage::Conflicts,
            "No conflict marker is left.",
            Standing::NotMet(failure),
        ));
    }
    for edits in &unresolved.unmerged {
        let standing = match attempt.agent_error {
            Some(_) => Standing::NotMet(Failure::new(
                "edits that could not be merged are still missing",
                edits,
                "make them again",
            )),
            None => Standing::AskReviewer(Ask::IfAble),
        };
        let statement = format!("Nothing was lost in a conflict with other work. {edits}");
        attempt.findings.all.push(Finding::new(Stage::Conflicts, statement, standing));
    }
    Ok(())
}
