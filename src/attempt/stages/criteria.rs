//! The criteria that no command has settled become questions for the reviewer.

use super::Stage;
use crate::attempt::Attempt;
use crate::attempt::finding::{Finding, Standing};
use crate::stop;

pub fn run(attempt: &mut Attempt) -> stop::Result<()> {
    let findings = &mut attempt.findings;
    for (index, criterion) in findings.plan.criteria.iter().enumerate() {
        if !findings.commands_settle(criterion) {
            let question = Finding::new(
                Stage::Criteria,
                &criterion.text,
                Standing::AskReviewer { unless_vouched: None },
            );
            findings.all.push(Finding { criterion: Some(index), is_proof: true, ..question });
        }
    }
    Ok(())
}
