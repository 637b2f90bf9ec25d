//! The story's commands must pass.

use super::Stage;
use crate::attempt::finding::{Finding, Standing};
use crate::attempt::{Attempt, setup};
use crate::stop;
use crate::tree::{Writes, Written};
use crate::verify::Failure;

pub fn run(attempt: &mut Attempt) -> stop::Result<()> {
    let rules = &attempt.input.rules;
    let (failed_setup, written) = setup::if_due(rules, Writes::Byproduct, attempt.cx)?;
    fail_if_tampered(attempt, Stage::Commands, &written);
    attempt.remarks.extend(written.remarks);
    if let Some(result) = failed_setup {
        attempt.findings.all.push(Finding::of_check(Stage::Commands, result));
        return Ok(());
    }

    let checks = attempt.plan().checks.clone();
    if checks.is_empty() {
        return Ok(());
    }
    let phase = attempt.phase;
    let (results, written) = attempt.watch(Writes::Byproduct, |tools, project| {
        tools.run_checks(project, &checks, rules.check_timeout, phase, "check")
    })?;
    fail_if_tampered(attempt, Stage::Commands, &written);
    attempt.findings.all.extend(results.into_iter().map(|result| Finding::of_check(Stage::Commands, result)));
    Ok(())
}

pub fn fail_if_tampered(attempt: &mut Attempt, stage: Stage, written: &Written) {
    if written.tampered {
        let failure = Failure::new(
            "running the checks changed protected files",
            "The checks passed or failed on files that they had changed themselves, which proves nothing.",
            "stop the checks from writing there",
        );
        let subject = "The checks leave protected files alone.";
        attempt.findings.all.push(Finding::new(stage, subject, Standing::NotMet(failure)));
    }
}
