//! In an audit, passing commands don't show that a story was ever built, so the reviewer is always asked.

use crate::attempt::Attempt;
use crate::attempt::finding::{Ask, Finding, Standing};
use crate::attempt::stage_order::Stage;
use crate::stop;

pub fn run(attempt: &mut Attempt) -> stop::Result<()> {
    if !attempt.findings.need_review() {
        let question =
            Finding::new(Stage::Audit, &attempt.input.story.title, Standing::AskReviewer(Ask::Must));
        attempt.findings.all.push(Finding { is_proof: true, ..question });
    }
    Ok(())
}
