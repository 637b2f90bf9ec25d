//! The tests must notice the change: those that the story added fail on the old source, and a mutant is killed.

use std::time::Duration;

use super::Stage;
use crate::attempt::finding::{Finding, Standing};
use crate::attempt::suite::{Outcome, Suite};
use crate::attempt::{Attempt, CheckPhase, Task};
use crate::base::swap::Replacement;
use crate::base::text;
use crate::stop;
use crate::verify::proof::{self, AddedTests, Mode, Mutant, NewCode, OldSource, Reach};
use crate::verify::test_files::is_code;
use crate::verify::{self, Edit, Failure, Texts};

const MUTANTS: usize = 3;
/// A mutant that does not build counts for nothing, and another takes its place.
const MOST_TRIES: usize = 6;
const NOTICED: &str = "The tests notice this change";
const OR_ELSE: &str =
    "If no test could notice it, answer `blocked`: a person can then give the story `\"proof\": false`.";

/// What is to be tried.
struct Trial<'a> {
    /// `None` if the story added no test, or asks for no new behaviour.
    old_source: Option<Vec<Replacement>>,
    mutants: Vec<(Mutant<'a>, &'a Texts<'a>)>,
    added: AddedTests,
    may_exit: bool,
}

pub fn run(attempt: &mut Attempt) -> stop::Result<()> {
    let input = attempt.input;
    let mode = input.rules.proof;
    let is_waived =
        mode == Mode::Off || input.story.waives_proof || verify::wants_failing_tests(&input.story);
    let suite = Suite::of(attempt);
    if is_waived
        || input.is_repair
        || !matches!(input.rules.task, Task::Story)
        || suite.is_empty() && mode == Mode::Auto
    {
        return Ok(());
    }
    let change = attempt.cx.tree.change()?;
    let texts = Texts::read(attempt.cx.tree.checkout(), &change, is_code);
    let edits: Vec<Edit> = texts.iter().map(Texts::edit).collect();
    let mut code = NewCode::of(&edits);
    let added = AddedTests::of(&edits, &suite.identities);
    let is_asked_for =
        added.exist || mode == Mode::Require || attempt.plan().names_tests && suite.has_run_tests();
    if code.is_empty() || !is_asked_for {
        return Ok(());
    }

    let is_new_behaviour = !proof::asks_for_no_new_behaviour(&input.story);
    code.keep_within(&Reach::of(&suite.identities, &added));
    let standing = if suite.is_empty() || code.is_empty() {
        None
    } else {
        let with_file = |mutant| {
            let Mutant { path, .. } = mutant;
            Some((mutant, texts.iter().find(|file| file.path == path)?))
        };
        let mutants =
            code.mutants(&added, is_new_behaviour).into_iter().filter_map(with_file).take(MOST_TRIES);
        let old_source = (added.exist && is_new_behaviour).then(|| old_source(attempt, &texts));
        judge(
            attempt,
            suite,
            &Trial { old_source, mutants: mutants.collect(), added, may_exit: code.may_exit() },
        )?
    };
    let is_required = mode == Mode::Require && is_new_behaviour;
    let standing = standing.or_else(|| is_required.then(|| Standing::NotMet(untested())));
    attempt.findings.all.extend(standing.map(|standing| Finding::new(Stage::Proof, NOTICED, standing)));
    Ok(())
}

fn old_source(attempt: &Attempt, texts: &[Texts]) -> Vec<Replacement> {
    let tree = &attempt.cx.tree;
    let replacement = |file: &Texts| match proof::old_source(&file.edit()) {
        OldSource::AsNow => None,
        OldSource::AsBefore => tree.as_before(file.delta),
        OldSource::Text(text) => tree.replacement(file.delta, Some(text.into())),
    };
    texts.iter().filter_map(replacement).collect()
}

/// `None` if there was nothing to try.
fn judge(attempt: &mut Attempt, mut suite: Suite, trial: &Trial) -> stop::Result<Option<Standing>> {
    if trial.old_source.is_none() && trial.mutants.is_empty() {
        return Ok(None);
    }
    let built = attempt.cx.tree.built_files()?;
    suite.narrow_if_slow(attempt, &trial.added)?;
    let mut standing = try_all(attempt, &mut suite, trial)?;
    // Tests that run what a build has written see no change until it runs again.
    if matches!(standing, Some(Standing::NotMet(_))) && built.exist() && suite.build_first(attempt)? {
        standing = try_all(attempt, &mut suite, trial)?;
    }
    if attempt.cx.tree.built_files()? != built {
        suite.rebuild(attempt)?;
    }
    Ok(standing)
}

fn try_all(attempt: &mut Attempt, suite: &mut Suite, trial: &Trial) -> stop::Result<Option<Standing>> {
    let mut standing = None;
    if let Some(old_source) = &trial.old_source {
        match suite.run_with(attempt, old_source, CheckPhase::OldSource, Duration::MAX)? {
            Outcome::OutOfTime => return Ok(Some(Standing::Unchecked)),
            // Node reports a file whose process has ended as one test that passed.
            Outcome::Failed { now, before } if trial.may_exit && now.summary.size > before.size => {
                return Ok(Some(Standing::NotMet(ends_early())));
            }
            Outcome::Failed { now, before } if !trial.added.passed_anyway(&now.summary, &before) => {}
            // Tests such as doctests go with the source that they are in.
            Outcome::Passed { ran_fewer: true } => {}
            Outcome::Passed { .. } | Outcome::Failed { .. } => {
                return Ok(Some(Standing::NotMet(never_red(suite))));
            }
        }
        standing = Some(Standing::Met);
    }
    let mut survivors = Vec::new();
    for (mutant, file) in &trial.mutants {
        let Some(replacement) = attempt.cx.tree.replacement(file.delta, Some(mutant.file().into())) else {
            continue;
        };
        attempt.doing(format!("mutant: {}", describe(mutant)));
        match suite.run_with(attempt, &[replacement], CheckPhase::Mutant, suite.patience())? {
            Outcome::OutOfTime => return Ok(Some(Standing::Unchecked)),
            Outcome::Failed { now, before } if now.failed_to_build(&before) => {}
            Outcome::Failed { .. } => return Ok(Some(Standing::Met)),
            Outcome::Passed { .. } => survivors.push(mutant),
        }
        if survivors.len() == MUTANTS {
            break;
        }
    }
    Ok(if survivors.is_empty() { standing } else { Some(Standing::NotMet(survived(suite, &survivors))) })
}

fn describe(Mutant { path, line, was, becomes, .. }: &Mutant) -> String {
    format!("{path}:{line}: `{}` became `{}`", text::one_line(was, 160), text::one_line(becomes, 160))
}

/// Failures of one kind are the same failure, so that trying one empty test after another is no progress.
fn failure(summary: &str, detail: &str, next_fix: &str) -> Failure {
    Failure {
        signature: summary.to_owned(),
        ..Failure::new(summary, format!("{detail}\n\n{OR_ELSE}"), next_fix)
    }
}

fn never_red(suite: &Suite) -> Failure {
    let detail = format!(
        "The new tests were run on the source as it was before this story, and none of them failed:\n{}\nSo they \
         do not run, or they do not depend on the change. Each must call the real code, with no copy, mock or \
         patch in its place, and assert what the story asks for.",
        suite.shown()
    );
    failure("the new tests pass without the change", &detail, "write a test that fails on the old source")
}

fn ends_early() -> Failure {
    let detail = "More tests run on the old source than on the new, which has a call that ends the process. \
                  Return a result instead, or test that code in a process of its own.";
    failure("the new code ends the tests before they have all run", detail, "let every test run")
}

fn survived(suite: &Suite, survivors: &[&Mutant]) -> Failure {
    let list: String = survivors.iter().map(|mutant| format!("- {}\n", describe(mutant))).collect();
    let detail = format!(
        "These lines were made wrong on purpose, one at a time, and are now as you wrote them:\n\n{list}\nThe tests \
         passed every time:\n{}\nAdd tests that call the real code and assert its exact results.",
        suite.shown()
    );
    failure("the tests still pass when the new code is made wrong", &detail, "test what the new code does")
}

fn untested() -> Failure {
    let detail = "This run requires a test that fails without the change. No command here ran one: add a test, \
                  and a way to run it if the project has none.";
    failure("no test notices the change", detail, "add a test that notices the change")
}
