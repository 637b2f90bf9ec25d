//! Running a failed test command once more, because that costs far less than an agent's call.

use super::{Attempt, Progress};
use crate::backlog::TestGate;
use crate::base::text;
use crate::stop;
use crate::toolchain::file_name;
use crate::toolchain::gate::Gate;
use crate::tree::{Writes, Written};
use crate::verify::test_files::{is_code, is_test};
use crate::verify::{Check, CheckResult, Edit, Texts, declarations};

/// What a second run has shown of a command that failed.
pub enum Retrial {
    FailsAgain,
    /// An older test is flaky. Holds the result that passed.
    Passes(Box<CheckResult>),
    /// A test of the story's own is flaky, which is for the story to mend.
    OwnTestIsFlaky,
}

/// Whether a failure may be a flaky test's. A command that we don't know counts if its output speaks of a test.
pub fn may_be_flaky(attempt: &Attempt, check: &Check, result: &CheckResult) -> bool {
    let runs_tests =
        check.runs_tests() || result.summary.is_printed || result.output.to_lowercase().contains("test");
    let is_expected = attempt.input.story.test_gate == TestGate::Later
        || attempt.input.baseline.failed_alike(&check.command, result);
    runs_tests
        && check.gate.is_none_or(|gate| gate == Gate::Test)
        && result.exit_code.is_some()
        && !(is_expected || result.ran_no_tests || result.lacks_program())
}

pub fn run_again(
    attempt: &mut Attempt,
    check: &Check,
    first: &CheckResult,
    log: &str,
) -> stop::Result<(Retrial, Written)> {
    let (timeout, phase) = (attempt.input.rules.check_timeout, attempt.phase);
    let (second, written) = attempt
        .watch(Writes::Byproduct, |tools, project| tools.run_check(project, check, timeout, phase, log))?;
    if !check.accepts(&second) || second.ran_no_tests {
        return Ok((Retrial::FailsAgain, written));
    }
    let failed = check.new_failures(first).unwrap_or_else(|| first.summary.failed.clone());
    if is_storys_own(attempt, first, &failed)? {
        return Ok((Retrial::OwnTestIsFlaky, written));
    }
    let command = format!("`{}`", text::one_line(&check.command, 200));
    let what = if failed.is_empty() {
        command
    } else {
        format!("{} in {command}", text::one_line(&text::listed(&failed, 5), 400))
    };
    attempt
        .cx
        .tools
        .tell(Progress::Remark(format!("{what} is flaky: it failed, then passed on the same files.")));
    Ok((Retrial::Passes(second.into()), written))
}

/// Whether the test that failed is one that the story has added or changed. If the output names no test, any test of
/// the story's may be the one.
fn is_storys_own(attempt: &Attempt, result: &CheckResult, failed: &[String]) -> stop::Result<bool> {
    let ledger = attempt.cx.tree.ledger();
    let change = ledger.change()?;
    let texts = Texts::read(ledger.checkout(), &change, is_code);
    let edits: Vec<Edit> = texts.iter().map(Texts::edit).collect();
    let names = if failed.is_empty() {
        names_in(&result.output)
    } else {
        failed.iter().map(String::as_str).collect()
    };
    let has_tests = |edit: &&Edit| {
        is_test(edit.path, edit.new.unwrap_or_default())
            || edit.new.is_some_and(|it| declarations::count(it) > 0)
    };
    let is_own = |edit: &Edit, name: &str| {
        let [old, new] = [edit.old, edit.new].map(|text| declarations::find(text?, name));
        new.is_some() && new != old || new.is_none() && name.contains(file_name(edit.path))
    };
    let is_run_by_name = |edit: &Edit| result.command.contains(file_name(edit.path));
    Ok(names.is_empty() && edits.iter().any(is_run_by_name)
        || edits
            .iter()
            .filter(has_tests)
            .any(|edit| names.is_empty() || names.iter().any(|name| is_own(edit, name))))
}

/// The words that look like the name of a test or of its file, in output whose runner we don't know.
fn names_in(output: &str) -> Vec<&str> {
    let words =
        output.split(|c: char| !c.is_alphanumeric() && !"_./".contains(c)).map(|word| word.trim_matches('.'));
    words.filter(|word| word.to_lowercase().contains("test") && word.contains(['_', '.'])).collect()
}
