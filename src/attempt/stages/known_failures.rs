//! Tests may go on failing only where the story means them to, and the reviewer is the judge of that.

use crate::attempt::Attempt;
use crate::attempt::finding::{Ask, Finding, Seen, Standing};
use crate::attempt::stage_order::Stage;
use crate::backlog::TestGate;
use crate::base::text;
use crate::stop;
use crate::verify::{CheckResult, Failure};

const MOST_NAMES: usize = 20;

pub fn run(attempt: &mut Attempt) -> stop::Result<()> {
    let may_leave_failing = attempt.input.story.test_gate == TestGate::Later;
    let is_named = |result: &CheckResult| {
        attempt.plan().checks.iter().any(|it| it.command == result.command && !it.implied)
    };
    let question = |finding: &Finding| {
        let (result, statement) = match &finding.evidence {
            // If a command names no tests, `TestGate::Later` alone can't show that the old ones still pass.
            Seen::LeftFailing(result, left)
                if !may_leave_failing || left.tests.is_empty() && attempt.input.rules.has_reviewer =>
            {
                let names = text::listed(&left.tests, MOST_NAMES);
                let which = if names.is_empty() { format!("`{}` fails", left.command) } else { names };
                (
                    result,
                    format!(
                        "The story asks for new tests that fail until later work, and these fail for that reason: {which}"
                    ),
                )
            }
            Seen::Check(result) if result.is_excused && is_named(result) && !attempt.input.is_repair => {
                let names = text::listed(&result.summary.failed, MOST_NAMES);
                (
                    result,
                    format!(
                        "It is not this story's job to make these tests pass, which failed before it too: {names}"
                    ),
                )
            }
            _ => return None,
        };
        let failure = Failure::of_check(&CheckResult { is_excused: false, ..result.clone() });
        Some(Finding::new(Stage::KnownFailures, statement, Standing::AskReviewer(Ask::MustVouch(failure))))
    };
    let questions: Vec<Finding> = attempt.findings.of(Stage::Commands).filter_map(question).collect();
    attempt.findings.all.extend(questions);
    Ok(())
}
