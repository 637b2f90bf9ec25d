//! The proof stage fails a story whose tests are shown to notice nothing, and tells the reviewer of lesser doubts.

use crate::attempt::finding::{Ask, Finding, NOTICED, Standing};
use crate::attempt::stage_order::Stage;
use crate::attempt::suite::Suite;
use crate::attempt::witness::{Shown, Testimony, Witness};
use crate::attempt::{Attempt, Task};
use crate::base::text;
use crate::stop;
use crate::verify::proof::{AddedTests, Mode, NewCode, TestedLanguages};
use crate::verify::test_files::is_code;
use crate::verify::{Check, Edit, Failure, Texts};

const WAIVER_ADVICE: &str =
    "If no test could notice it, answer `blocked`: a person can then give the story `\"proof\": false`.";

pub fn run(attempt: &mut Attempt) -> stop::Result<()> {
    let input = attempt.input;
    let is_required = input.rules.proof == Mode::Require;
    let is_waived = input.rules.proof == Mode::Off
        || input.story.waives_proof
        || attempt.findings.left_failing().next().is_some();
    let mut suite = Suite::of(attempt, "proof", Check::runs_tests);
    if is_waived
        || input.is_repair
        || !matches!(input.rules.task, Task::Story)
        || suite.is_empty() && !is_required
    {
        return Ok(());
    }

    let change = attempt.cx.tree.ledger().change()?;
    let texts = Texts::read(attempt.cx.tree.ledger().checkout(), &change, is_code);
    let edits: Vec<Edit> = texts.iter().map(Texts::edit).collect();
    let mut code = NewCode::of(&edits);
    let added = AddedTests::of(&edits, &suite.identities);
    if code.is_empty() || !added.exist && !added.are_only_strays() && !is_required {
        return Ok(());
    }

    // Wrong code is never put in the user's tree, nor run unconfined.
    let sandbox = attempt.cx.tree.project().sandbox.clone();
    if attempt.cx.tree.as_copy().is_none() || !suite.is_confined(&sandbox) {
        if !suite.is_confined(&sandbox) && sandbox.why_off().is_none() {
            attempt.warn("No proof is tried, because its tests run unconfined.".to_owned());
        }
        if is_required {
            attempt.findings.all.push(Finding::new(Stage::Proof, NOTICED, Standing::Unchecked));
        }
        return Ok(());
    }

    code.keep_within(&TestedLanguages::of(&suite.identities, &added));
    let Testimony { shown, doubts, untried } = match suite.is_empty() || code.is_empty() {
        true => Testimony::default(),
        false => Witness { texts: &texts, code: &code, added: &added }.testify(attempt, &mut suite)?,
    };
    let standing = match shown {
        Shown::Noticed => Some(Standing::Met),
        Shown::OutOfTime => Some(Standing::Unchecked),
        Shown::NotNoticed => Some(Standing::NotMet(not_noticed(&suite, &doubts))),
        Shown::EndsEarly => Some(Standing::NotMet(ends_early())),
        Shown::NeverRun => Some(Standing::NotMet(never_run(&doubts))),
        Shown::Nothing => is_required.then(|| Standing::NotMet(untested(&doubts))),
    };
    attempt.findings.all.extend(standing.map(|standing| Finding::new(Stage::Proof, NOTICED, standing)));
    if !attempt.findings.have_failed() {
        tell(attempt, doubts, &untried);
    }
    Ok(())
}

/// Passes what the proof could not settle to the reviewer, or to the user if there is no reviewer.
fn tell(attempt: &mut Attempt, mut doubts: Vec<String>, untried: &[String]) {
    if !attempt.input.rules.has_reviewer {
        return doubts.into_iter().for_each(|doubt| attempt.warn(doubt));
    }
    let ask = if doubts.is_empty() { Ask::InPassing } else { Ask::IfAble };
    if !untried.is_empty() {
        doubts.push(format!("No mutant was tried in {}.", text::listed(untried, 20)));
    }
    if !doubts.is_empty() {
        let statement = format!(
            "What the tests are not shown to notice hides no missing or wrong work. Code without a test is no fault by itself. {}",
            doubts.join(" ")
        );
        attempt.findings.all.push(Finding::new(Stage::Proof, statement, Standing::AskReviewer(ask)));
    }
}

/// The summary is the signature, so that trying one empty test after another does not count as progress.
fn failure(summary: &str, detail: &str, doubts: &[String], next_fix: &str) -> Failure {
    let list: String = doubts.iter().map(|doubt| format!("- {doubt}\n")).collect();
    Failure {
        signature: summary.to_owned(),
        ..Failure::new(summary, format!("{detail}\n\n{list}\n{WAIVER_ADVICE}"), next_fix)
    }
}

fn not_noticed(suite: &Suite, doubts: &[String]) -> Failure {
    let detail = format!(
        "Your code was made wrong on purpose, and is now as you wrote it. The tests passed every time:\n{}\nAdd tests \
         that call the real code, with no copy or mock in its place, and assert its exact results.",
        suite.shown()
    );
    failure(
        "the tests still pass when the new code is made wrong",
        &detail,
        doubts,
        "test what the new code does",
    )
}

fn ends_early() -> Failure {
    let detail = "More tests run on the old source than on the new, which has a call that ends the process. \
        Return a result instead, or test that code in a process of its own.";
    failure("the new code ends the tests before they have all run", detail, &[], "let every test run")
}

fn never_run(doubts: &[String]) -> Failure {
    let detail = "Give the file and its tests names that the project's runner finds, and see that they pass.";
    failure("the story's tests never run", detail, doubts, "make the new tests run")
}

fn untested(doubts: &[String]) -> Failure {
    let detail = "This run requires a test that notices the change. No command here ran one: add a test, \
        and a way to run it if the project has none.";
    failure("no test notices the change", detail, doubts, "add a test that notices the change")
}
