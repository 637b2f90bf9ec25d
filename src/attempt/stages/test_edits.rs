//! Edits of tests are tried by running the old tests on the new source. The reviewer must vouch for any doubt left.

use crate::attempt::finding::{Ask, Finding, Standing};
use crate::attempt::stage_order::Stage;
use crate::attempt::suite::{Suite, SuiteOutcome};
use crate::attempt::{Attempt, CheckPhase, old_tests};
use crate::base::text;
use crate::git::RepoPath;
use crate::stop;
use crate::verify::proof::TestedLanguages;
use crate::verify::test_edits::{self, EditKind};
use crate::verify::test_files::is_named_as_test;
use crate::verify::{Check, CheckResult, Edit, Failure, Texts, output};

/// More than this many files, tests or doubts make a question that no reviewer would read.
const MOST_LISTED: usize = 20;
/// How many bytes the reviewer gets of the old tests' failure.
const SHOWN_OUTPUT: usize = 1500;

pub fn run(attempt: &mut Attempt) -> stop::Result<()> {
    if attempt.input.rules.allow_test_edits {
        return Ok(());
    }
    let ledger = attempt.cx.tree.ledger();
    // What the checks wrote counts here too, since a test can be gutted at run time.
    let (differences, change) = (ledger.differences()?, ledger.change()?);
    let foundations = old_tests::foundations(attempt);
    let texts = old_tests::read(attempt, &foundations, &differences);
    let edits: Vec<Edit> = texts.iter().map(Texts::edit).collect();
    let mut doubts = foundations.doubts(&edits);

    let edited = old_tests::edited(&foundations, &texts);
    let mut suite = suite_for(attempt, &edited);
    let is_in_copy = attempt.cx.tree.as_copy().is_some();
    let (triable, others): (Vec<_>, Vec<_>) = edited.into_iter().partition(|(kind, file)| {
        let is_run = !suite.is_empty()
            && (*kind == EditKind::Settings || TestedLanguages::may_run(&suite.identities, &file.path));
        is_in_copy && is_run && change.contains(file.delta)
    });
    let untried: Vec<_> =
        others.into_iter().filter(|(_, file)| !test_edits::only_adds(&file.edit())).collect();
    if !untried.is_empty() {
        doubts.push(format!("These edits could not be tried: {}.", listed(&untried)));
    }

    let weighty: Vec<_> = triable
        .iter()
        .copied()
        .filter(|(kind, _)| matches!(kind, EditKind::Test | EditKind::Settings))
        .collect();
    let failure = match weighty.is_empty() {
        true => None,
        false => suite.then_rebuild(attempt, |suite, attempt| try_old_tests(attempt, suite, &triable))?,
    };
    let changes_old_tests = triable.iter().any(|(_, file)| !test_edits::only_adds(&file.edit()));
    if changes_old_tests && suite.skips_more(attempt) {
        doubts.push(format!("More tests are skipped than before, after these edits: {}.", listed(&triable)));
    }
    let fall = match failure {
        Some(_) => failure,
        None => fewer_tests(attempt, &edits)?,
    };
    let files = if weighty.is_empty() { String::new() } else { format!(" The edits: {}.", listed(&weighty)) };
    doubts.extend(fall.map(|why| why + &files));

    if doubts.is_empty() {
        return Ok(());
    }
    doubts.truncate(MOST_LISTED);
    let failure = Failure {
        summary: format!("tests or checks were changed: {}", text::one_line(&doubts.join(" "), 200)),
        detail: doubts.iter().map(|doubt| format!("- {doubt}\n")).collect(),
        next_fix: "restore them and fix the code (--allow-test-edits permits such edits)".to_owned(),
        // The signature is fixed, so that trying one such edit after another does not count as progress.
        signature: "TestEdits".to_owned(),
        ..Failure::default()
    };
    let statement = format!(
        "These edits are called for by the story, and do not weaken a test or a check to get past it: {}",
        doubts.join(" ")
    );
    let standing = Standing::AskReviewer(Ask::MustVouch(failure));
    attempt.findings.all.push(Finding::new(Stage::TestEdits, statement, standing));
    Ok(())
}

/// The checks that the edits may bear on. A gate that the story has made had no old tests or settings.
fn suite_for(attempt: &Attempt, edited: &[(EditKind, &Texts)]) -> Suite {
    let is_old = |check: &Check| {
        check.gate.is_none()
            || attempt.input.tooling.every_command().any(|it| *it == check.command)
            || !check.implied && check.own
    };
    let runs_tests = attempt.plan().checks.iter().any(Check::runs_tests);
    let is_for_all = !runs_tests || edited.iter().any(|(kind, _)| *kind == EditKind::Settings);
    Suite::of(attempt, "old-tests", |check| is_old(check) && (is_for_all || check.runs_tests()))
}

/// Runs the old tests on the new source, and gives the doubt that this leaves about the edits, if any.
fn try_old_tests(
    attempt: &mut Attempt,
    suite: &mut Suite,
    edited: &[(EditKind, &Texts)],
) -> stop::Result<Option<String>> {
    let Some(old) = old_tests::taken_back(attempt, edited) else {
        return Ok(Some("The old tests could not be put back.".to_owned()));
    };
    let old_files = edited.iter().filter(|(kind, _)| matches!(kind, EditKind::Test | EditKind::Settings));
    // The run is narrowed only if all the edits are of test files, because any test may use settings, a helper or data.
    if old_files.clone().all(|(kind, file)| *kind == EditKind::Test && is_named_as_test(&file.path)) {
        suite.narrow(old_files.map(|(_, file)| file.path.clone()).collect());
    }
    Ok(match suite.run_with(attempt, &old, CheckPhase::OldTests)? {
        SuiteOutcome::Passed { more: ..=0 } => why_not_run(attempt, suite, edited)?,
        SuiteOutcome::Passed { more } => Some(format!("The number of tests has fallen by {more}.")),
        SuiteOutcome::Failed { now, .. } if is_for_new_tests(attempt, &now) => None,
        SuiteOutcome::Failed { now, .. } => Some(format!(
            "With the old tests and settings, `{}` {} on the new source: {}",
            now.command,
            now.outcome(),
            text::one_line(&output::failing_part(&now.output, SHOWN_OUTPUT), SHOWN_OUTPUT)
        )),
        SuiteOutcome::OutOfTime | SuiteOutcome::OutOfMemory => {
            Some("The old tests took too long or too much memory.".to_owned())
        }
    })
}

/// Gives a doubt if no check is known to run tests and none loads the edited files, since a pass then shows nothing.
fn why_not_run(
    attempt: &mut Attempt,
    suite: &mut Suite,
    edited: &[(EditKind, &Texts)],
) -> stop::Result<Option<String>> {
    let changed =
        edited.iter().filter(|(kind, file)| *kind == EditKind::Test && !test_edits::only_adds(&file.edit()));
    let paths: Vec<RepoPath> = changed.map(|(_, file)| file.delta.path.clone()).collect();
    let is_doubtful = !paths.is_empty() && !attempt.plan().checks.iter().any(Check::runs_tests);
    let is_unloaded = is_doubtful && suite.loads(attempt, &paths)? == Some(false);
    Ok(is_unloaded.then(|| "No check runs the tests that were edited.".to_owned()))
}

/// Whether a command has failed because it finds no test once the story's are gone.
fn is_for_new_tests(attempt: &Attempt, result: &CheckResult) -> bool {
    result.ran_no_tests && !attempt.input.baseline.had_summary(&result.command)
}

/// Gives a doubt if fewer tests run than before the story, whatever has caused that.
fn fewer_tests(attempt: &mut Attempt, edits: &[Edit]) -> stop::Result<Option<String>> {
    let before = |check: &Check| attempt.counts_before(&check.command).map_or(0, |counts| counts.ran);
    let fall = |check: &Check| {
        let result =
            attempt.findings.checks().find(|it| it.command == check.command && it.summary.is_printed)?;
        Some(before(check).saturating_sub(result.summary.size)).filter(|fall| *fall > 0)
    };
    let mut fallen = attempt.plan().checks.iter().filter_map(fall).sum::<u64>() as i64;
    let mut suite = Suite::of(attempt, "before", |check| fall(check).is_some());

    // The baseline may be older than the story's start, so the count is taken again where that can be done.
    if fallen > 0
        && let Some(old) = old_tests::all_taken_back(attempt)?
        && let SuiteOutcome::Passed { more } = suite
            .then_rebuild(attempt, |suite, attempt| suite.run_with(attempt, &old, CheckPhase::OldSource))?
    {
        fallen = more;
    }
    // Not every runner counts its tests, so the tests that the source declares are counted too.
    let [declared_before, declared] = test_edits::declared(edits);
    let is_counted = attempt
        .plan()
        .checks
        .iter()
        .any(|it| attempt.counts_before(&it.command).is_some_and(|it| it.ran >= declared_before as u64));
    if !is_counted || edits.iter().any(|edit| edit.path.ends_with("_test.go")) {
        fallen = fallen.max(declared_before as i64 - declared as i64);
    }
    Ok((fallen > 0).then(|| format!("The number of tests has fallen by {fallen}.")))
}

fn listed(edited: &[(EditKind, &Texts)]) -> String {
    let described: Vec<String> = edited.iter().map(|(_, file)| test_edits::describe(&file.edit())).collect();
    text::listed(&described, MOST_LISTED)
}
