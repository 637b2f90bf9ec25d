//! Gates that were green before the story show nothing of its work. Without other evidence, its title is reviewed.

use crate::attempt::finding::{Ask, Finding, Standing};
use crate::attempt::stage_order::Stage;
use crate::attempt::{Attempt, Task};
use crate::stop;
use crate::verify::proof::Proof;

pub fn run(attempt: &mut Attempt) -> stop::Result<()> {
    let (input, findings) = (attempt.input, &attempt.findings);
    let is_evidence = |finding: &Finding| {
        let may_be_met = finding.standing == Standing::Met || finding.ask().is_some();
        finding.is_proof
            && may_be_met
            && !(finding.stage == Stage::Commands && attempt.was_green_gate(&finding.subject))
    };
    let is_proven =
        findings.proof() == Proof::Tested && findings.of(Stage::Proof).all(|it| it.ask().is_none());
    let is_story = matches!(input.rules.task, Task::Story) && !input.is_repair;
    if is_story && input.rules.has_reviewer && !is_proven && !findings.all.iter().any(is_evidence) {
        attempt.findings.all.push(Finding::of_criterion(&input.story.title, None, Ask::Must));
    }
    Ok(())
}
