//! A story must change something, unless its own `verify` or the reviewer shows that it was done already. Nothing
//! can show that of a story which a person has sent back.

use crate::attempt::finding::{Ask, Finding, Standing};
use crate::attempt::stage_order::Stage;
use crate::attempt::{Attempt, Task};
use crate::stop;
use crate::verify::Failure;

pub fn run(attempt: &mut Attempt) -> stop::Result<()> {
    let tree = &attempt.cx.tree;
    let needs_change = matches!(attempt.input.rules.task, Task::Story) && !attempt.input.is_repair;
    let has_changed = !tree.ledger().change()?.is_empty() || !tree.ledger().nested_changes().is_empty();
    let shows_it = |command: &str| {
        attempt.findings.has_passed(command)
            && !(attempt.input.rules.has_reviewer && attempt.was_green_gate(command))
    };
    let was_done = attempt.plan().checks.iter().any(|check| check.own && shows_it(&check.command));
    if attempt.input.must_change && !has_changed {
        let detail = "A person has sent the story back, and no file was changed.";
        let failure = Failure::new("the attempt changed nothing", detail, "do what the person has asked");
        attempt.findings.all.push(Finding::new(
            Stage::Change,
            "The story has changed.",
            Standing::NotMet(failure),
        ));
    } else if needs_change && !has_changed && !was_done {
        let detail = "No file was changed. Nobody is here to answer questions: make the change.";
        let failure = Failure::new("the attempt changed nothing", detail, "implement the story");
        let question = Finding::new(
            Stage::Change,
            "The attempt changed no file, because the project already did all that the story asks.",
            Standing::AskReviewer(Ask::MustVouch(failure)),
        );
        attempt.findings.all.push(Finding { is_proof: true, ..question });
    }
    Ok(())
}
