//! Telling whether a check has failed only in tests that the story has added, as in the first step of test-driven work.

use crate::attempt::suite::{Suite, SuiteOutcome};
use crate::attempt::{Attempt, CheckPhase, Task, old_tests};
use crate::backlog::TestGate;
use crate::stop;
use crate::verify::test_edits::EditKind;
use crate::verify::{Check, CheckResult, LeftFailing, criterion};

/// The failing tests, if they are the story's own and the story may be meant to leave them failing. The reviewer has
/// yet to agree.
pub fn find(attempt: &mut Attempt, check: &Check, result: &CheckResult) -> stop::Result<Option<LeftFailing>> {
    let input = attempt.input;
    let story = &input.story;
    let may_leave_failing = story.test_gate == TestGate::Later;
    // A command that the story asks for by name must pass, so it qualifies only if it exited 0.
    let qualifies =
        check.runs_tests() && (check.implied && result.exit_code.is_some() || result.exit_code == Some(0));
    let may_ask = story.test_gate == TestGate::Usual && input.rules.has_reviewer;
    if !qualifies
        || !(may_leave_failing || may_ask)
        || input.is_repair
        || !matches!(input.rules.task, Task::Story)
    {
        return Ok(None);
    }
    let was_allowed = attempt.findings.of(super::Stage::KnownFailures).next().is_some();
    if attempt.phase != CheckPhase::Story && !may_leave_failing && !was_allowed {
        return Ok(None);
    }

    let (foundations, change) = (old_tests::foundations(attempt), attempt.cx.tree.ledger().change()?);
    let texts = old_tests::read(attempt, &foundations, &change);
    let mut edited = old_tests::edited(&foundations, &texts);

    // Old tests that the story has edited count as its own too. The `TestEdits` stage tries their old versions.
    edited.retain(|(kind, file)| *kind != EditKind::Settings || file.old.is_none());
    let has_only_tests = !change.is_empty()
        && edited.len() == change.len()
        && edited.iter().all(|(_, it)| !it.path.ends_with(".rs") || it.old.is_none());
    if !may_leave_failing && !has_only_tests && !criterion::speaks_of_failing_tests(&story.as_text()) {
        return Ok(None);
    }

    let tests = check.new_failures(result);
    let is_own = match old_tests::taken_back(attempt, &edited) {
        // With no edited tests to take back, only a command that names no tests qualifies, because nothing can tell
        // whose its failure is.
        _ if edited.is_empty() => tests.is_none() && !input.baseline.had_summary(&check.command),
        Some(old) => {
            let mut suite = Suite::with(
                attempt,
                "old-tests",
                vec![(Check { implied: true, ..check.clone() }, result.clone())],
            );
            let outcome = suite.then_rebuild(attempt, |suite, attempt| {
                suite.run_with(attempt, &old, CheckPhase::OldTests)
            })?;
            matches!(outcome, SuiteOutcome::Passed { .. })
        }
        // In the user's tree the old tests can't be run alone, so at least as many tests must pass as ran before.
        None => tests.as_ref().zip(attempt.counts_before(&check.command)).is_none_or(|(tests, before)| {
            result.summary.size.saturating_sub(tests.len() as u64) >= before.ran
        }),
    };
    Ok(is_own.then(|| LeftFailing { command: check.command.clone(), tests: tests.unwrap_or_default() }))
}
