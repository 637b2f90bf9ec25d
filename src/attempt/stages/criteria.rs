//! The criteria that no command has settled become questions for the reviewer.

use itertools::Itertools;

use crate::attempt::finding::{Ask, Finding, Findings};
use crate::attempt::{Attempt, Task};
use crate::base::text;
use crate::stop;
use crate::verify::{Failure, PlannedCriterion, output};

pub fn run(attempt: &mut Attempt) -> stop::Result<()> {
    let findings = &mut attempt.findings;
    for (index, criterion) in findings.plan.criteria.iter().enumerate() {
        if !findings.commands_settle(criterion) {
            let ask = match attempt.input.rules.task {
                Task::Story => warned(findings, criterion).map_or(Ask::Must, Ask::MustVouch),
                // A loop's agent may be a script that knows nothing of reviews.
                Task::Prompt { .. } => Ask::IfAble,
            };
            findings.all.push(Finding::of_criterion(&criterion.text, Some(index), ask));
        }
    }
    Ok(())
}

/// The failure of a criterion that forbids warnings, if its commands have printed any.
fn warned(findings: &Findings, criterion: &PlannedCriterion) -> Option<Failure> {
    let mut results =
        findings.checks().filter(|it| criterion.no_warnings && criterion.commands.contains(&it.command));
    let result = results.find(|result| output::warnings(&result.output).next().is_some())?;
    let warnings = output::warnings(&result.output).join("\n");
    let summary = format!("`{}` printed warnings", text::one_line(&result.command, 120));
    Some(Failure::new(summary, text::fenced(&warnings, ""), "fix what it warns of"))
}
