//! The story's commands must pass.

use crate::attempt::finding::{Finding, Seen, Standing};
use crate::attempt::flaky::{self, Retrial};
use crate::attempt::stage_order::Stage;
use crate::attempt::{Attempt, CheckPhase, EarlierStory, old_tests, own_failures, probes, setup};
use crate::backlog::TestGate;
use crate::base::text;
use crate::stop;
use crate::toolchain;
use crate::tree::{Writes, Written};
use crate::verify::{Check, CheckResult, Failure, Reviewed, output};

const MOST_BROKEN_CRITERIA: usize = 10;
const OWN_TEST_IS_FLAKY: &str = "\n\nIt then passed on the same files, so a test of this story is flaky. Make it give the same result every time.";
const NOT_INSTALLED: &str = "what it needs is not installed";

pub fn run(attempt: &mut Attempt) -> stop::Result<()> {
    let rules = &attempt.input.rules;
    let (failed_setup, written) = setup::in_story(rules, attempt.cx)?;
    fail_if_tampered(attempt, Stage::Commands, &written);
    attempt.remarks.extend(written.remarks);
    let place = attempt.findings.all.len();
    if !failed_setup.as_ref().is_some_and(|failed| failed.is_decisive) {
        run_checks(attempt)?;
    }
    if let Some(failed) = failed_setup.filter(|failed| failed.is_decisive || attempt.findings.have_failed()) {
        let offline = output::is_offline(&failed.result.output).then(|| {
            let summary =
                format!("`{}` could not reach the network", text::one_line(&failed.result.command, 120));
            Standing::NotMet(Failure::stopped(summary, "run again once it can"))
        });
        let finding = Finding::of_check(Stage::Commands, failed.result);
        attempt
            .findings
            .all
            .insert(place, Finding { standing: offline.unwrap_or(finding.standing), ..finding });
    }
    Ok(())
}

fn run_checks(attempt: &mut Attempt) -> stop::Result<()> {
    let rules = &attempt.input.rules;
    let checks = attempt.plan().checks.clone();
    if checks.is_empty() {
        return Ok(());
    }
    let phase = attempt.phase;
    let (results, written) = attempt.watch(Writes::Byproduct, |tools, project| {
        tools.run_checks(project, &checks, rules.check_timeout, phase, "check")
    })?;
    fail_if_tampered(attempt, Stage::Commands, &written);
    for (at, (check, mut result)) in checks.iter().zip(results).enumerate() {
        let mut is_own_test_flaky = false;
        // Once another check has failed for good, the agent is called whatever this one would do.
        if !check.accepts(&result)
            && !attempt.findings.have_failed()
            && flaky::may_be_flaky(attempt, check, &result)
        {
            let (retrial, written) =
                flaky::run_again(attempt, check, &result, &format!("check-{}-again", at + 1))?;
            fail_if_tampered(attempt, Stage::Commands, &written);
            match retrial {
                Retrial::Passes(second) => result = *second,
                Retrial::OwnTestIsFlaky => is_own_test_flaky = true,
                Retrial::FailsAgain => {}
            }
        }
        if phase == CheckPhase::Story {
            probes::garble(attempt.cx, check, &result, rules.check_timeout)?;
        }
        let finding = if is_own_test_flaky {
            let mut failure = Failure::of_check(&result);
            failure.detail += OWN_TEST_IS_FLAKY;
            Finding { standing: Standing::NotMet(failure), ..Finding::of_check(Stage::Commands, result) }
        } else if check.accepts(&result) {
            Finding::of_check(Stage::Commands, result)
        } else {
            failed(attempt, check, result)?
        };
        attempt.findings.all.push(finding);
    }
    Ok(())
}

fn failed(attempt: &mut Attempt, check: &Check, result: CheckResult) -> stop::Result<Finding> {
    let mut finding = Finding::of_check(Stage::Commands, result.clone());
    if let Some(excuse) = excuse(attempt, check, &result)? {
        attempt.warn(format!("`{}` is not held against the story, because {excuse}.", check.command));
        return Ok(Finding { standing: Standing::Unchecked, ..finding });
    }
    if let Some(left) = own_failures::find(attempt, check, &result)? {
        // With `TestGate::Later`, new tests that fail beside old ones that pass are just what the story asks for.
        let may_leave_failing = attempt.input.story.test_gate == TestGate::Later;
        let standing = if may_leave_failing { Standing::Met } else { Standing::Unchecked };
        return Ok(Finding { standing, evidence: Seen::LeftFailing(result, left), ..finding });
    }
    if let Standing::NotMet(failure) = &mut finding.standing {
        failure.detail += &broken_criteria(&attempt.input.passed, check, &result);
    }
    Ok(finding)
}

/// Names the criteria whose guarding tests are among the check's new failures.
pub fn broken_criteria(stories: &[EarlierStory], check: &Check, result: &CheckResult) -> String {
    let failed = check.new_failures(result).unwrap_or_else(|| result.summary.failed.clone());
    let lines = stories.iter().flat_map(|story| {
        story.reviewed.iter().filter_map(|Reviewed { criterion, test, .. }| {
            let test = test.as_ref().filter(|test| failed.iter().any(|name| test.is_called(name)))?;
            Some(format!(
                "\n\n{test} guards this criterion of {}: {}",
                story.id,
                text::one_line(criterion, 500)
            ))
        })
    });
    lines.take(MOST_BROKEN_CRITERIA).collect()
}

/// Why a failed check of a second language or a nested project is no fault of the story's, if it isn't. Nobody has
/// asked for such checks by their command, and a nested project has no baseline.
fn excuse(attempt: &mut Attempt, check: &Check, result: &CheckResult) -> stop::Result<Option<&'static str>> {
    let Some(folder) = &check.part else { return Ok(None) };
    let tree = &attempt.cx.tree;
    let cannot_run =
        result.lacks_program() || toolchain::missing_install(&tree.project().dir.join(folder)).is_some();
    let failed_before = match attempt.input.baseline.passed(&check.command) {
        _ if !check.implied && !cannot_run => return Ok(None),
        Some(passed) => !passed && check.known_failures.is_none(),
        // A project that the story has just made has nothing to compare with.
        None if is_new(attempt, folder)? => cannot_run,
        None => {
            let Some(old) = old_tests::all_taken_back(attempt)? else {
                return Ok(cannot_run.then_some(NOT_INSTALLED));
            };
            let timeout = attempt.input.rules.check_timeout;
            let before = attempt.with_files(&old, |tools, project| {
                tools.run_check(project, check, timeout, CheckPhase::OldSource, "before")
            })?;
            let known =
                Check { known_failures: before.failed_tests().map(<[String]>::to_vec), ..check.clone() };
            !before.passed && (known.known_failures.is_none() || known.accepts(result))
        }
    };
    Ok(failed_before.then_some(if cannot_run { NOT_INSTALLED } else { "it failed before too" }))
}

fn is_new(attempt: &Attempt, folder: &str) -> stop::Result<bool> {
    let tree = &attempt.cx.tree;
    let is_its_manifest = |path: String| {
        path.rsplit_once('/').is_some_and(|(above, name)| above == folder && toolchain::is_manifest(name))
    };
    let change = tree.ledger().change()?;
    Ok(change
        .iter()
        .any(|delta| delta.old.is_none() && is_its_manifest(tree.project().path_from_folder(&delta.path))))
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
