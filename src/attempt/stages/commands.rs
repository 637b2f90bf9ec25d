//! The story's commands must pass.

use super::Stage;
use crate::attempt::finding::{Finding, Standing};
use crate::attempt::{Attempt, CheckPhase, setup};
use crate::stop;
use crate::tree::{Writes, Written};
use crate::verify::{Check, CheckResult, Failure, toolchain};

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
    for (check, result) in checks.iter().zip(results) {
        let excuse = if result.passed { None } else { excuse(attempt, check, &result)? };
        let mut finding = Finding::of_check(Stage::Commands, result);
        if let Some(excuse) = excuse {
            attempt.warn(format!("`{}` is not held against the story, because {excuse}.", check.command));
            finding.standing = Standing::Unchecked;
        }
        attempt.findings.all.push(finding);
    }
    Ok(())
}

/// Why a failed check of a second language or a nested project is no fault of the story's, if it isn't. Nobody
/// has asked for these by their command, and a nested one has no baseline.
fn excuse(attempt: &mut Attempt, check: &Check, result: &CheckResult) -> stop::Result<Option<&'static str>> {
    let Some(folder) = &check.part else { return Ok(None) };
    let tree = &attempt.cx.tree;
    let cannot_run =
        result.lacks_program() || toolchain::missing_install(&tree.project().dir.join(folder)).is_some();
    let failed_before = match attempt.input.baseline.passed(&check.command) {
        _ if !check.implied && !cannot_run => return Ok(None),
        Some(passed) => !passed,
        // A project that the story has just made has nothing to compare with.
        None if is_new(attempt, folder)? => cannot_run,
        None => {
            let old: Vec<_> = tree.change()?.iter().filter_map(|delta| tree.as_before(delta)).collect();
            let timeout = attempt.input.rules.check_timeout;
            let before = attempt.with_files(&old, |tools, project| {
                tools.run_check(project, check, timeout, CheckPhase::OldSource, "before")
            })?;
            !before.passed
        }
    };
    Ok(failed_before.then_some(if cannot_run {
        "what it needs is not installed"
    } else {
        "it failed before too"
    }))
}

fn is_new(attempt: &Attempt, folder: &str) -> stop::Result<bool> {
    let tree = &attempt.cx.tree;
    let is_its_manifest = |path: String| {
        path.rsplit_once('/').is_some_and(|(above, name)| above == folder && toolchain::is_manifest(name))
    };
    let change = tree.change()?;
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
