//! The extra runs of checks that the [trial](super::trial) makes, to see whether a copy's checks test the copy.

use std::time::Duration;

use anyhow::Result;

use super::trial::immovable;
use super::{Context, Progress, Tools};
use crate::base::{files, locked, text};
use crate::git::Allowance;
use crate::stop::{self, Stop};
use crate::toolchain::{self, file_name, is_shell};
use crate::tree::{Author, PrivateCopy, Replacement, Tree, Writes};
use crate::verify::test_files::{has_test_path, is_code};
use crate::verify::{Check, CheckResult, Runner};

/// Runs a check only to see whether it reads the user's tree.
pub fn probe(cx: &mut Context, check: &Check, timeout: Duration) -> stop::Result<()> {
    let Some(trial) = &cx.tools.host.trial else { return Ok(()) };
    cx.tools.tell(Progress::Doing(format!("trying whether `{}` tests the copy", check.command)));
    cx.watch(Writes::Undo(Author::Baseline), |tools, project| {
        trial.run(&tools.runner(project, timeout), check, None, true)
    })?
    .0?;
    // The trial forgets the check, because it may fail for a new reason once its packages are installed.
    trial.forget(check);
    Ok(())
}

/// Stops the run if a gate fails in a copy but passes in the user's tree. The gate can't write to the user's tree.
pub fn compare_with_users_tree(cx: &Context, check: &Check, timeout: Duration) -> stop::Result<()> {
    let (tools, copy) = (&cx.tools, cx.tree.project());
    if tools.host.trial.is_none() || copy.relocation.is_none() {
        return Ok(());
    }
    tools.tell(Progress::Doing(format!("check, in your own tree: {}", check.command)));
    let users = tools.runner(&tools.host.project, timeout);
    let users = Runner { reach: Allowance::NoWriting, env: Vec::new(), ..users };
    if users.run(check, None)?.is_evidence() && !tools.runner(copy, timeout).run(check, None)?.passed {
        Stop::if_cancelled(&tools.cancel)?;
        return Err(immovable(&check.command, "passes only in the project's own folder"));
    }
    Ok(())
}

/// Runs a test command that has just passed again on garbled code, where it must fail. This is done once for each
/// command and state of the manifests.
pub fn garble(cx: &mut Context, check: &Check, result: &CheckResult, timeout: Duration) -> stop::Result<()> {
    // The summary's size is no guide, because those of Go, CTest and Dart don't count the tests that passed.
    let reports_tests = |result: &CheckResult| result.is_evidence() && result.summary.is_printed;
    let (Some(trial), Some(copy)) = (&cx.tools.host.trial, cx.tree.as_copy()) else { return Ok(()) };
    if !reports_tests(result) {
        return Ok(());
    }
    let (manifests, replacements) = garbled_files(copy, &check.command)?;
    let digest = text::digest(format!("{}\0{manifests}", check.command));
    // This marker file lasts as long as the copy, so that a later run does not garble again and spoil a warm build.
    let note = copy.ledger().project().scratch().join("garbled").join(&digest);
    if replacements.is_empty() || note.exists() || !locked(&trial.garbled).insert(digest) {
        return Ok(());
    }
    cx.tools.tell(Progress::Doing(format!("trying whether `{}` tests the copy", check.command)));
    let run = |tools: &Tools, project: &_| {
        Runner { reach: trial.usual_reach(project, &check.command), ..tools.runner(project, timeout) }
            .run(check, None)
    };
    let garbled = cx.with_files(&replacements, run)?.0?;
    Stop::if_cancelled(&cx.tools.cancel)?;
    if reports_tests(&garbled) {
        return Err(immovable(&check.command, "reports passing tests even when the copy's code is garbled"));
    }
    Ok(files::store(&note, b"")?)
}

/// The text of the manifests, and a garbled replacement for every file of code. There are no replacements if none of
/// those files could hold a test.
fn garbled_files(copy: &PrivateCopy, command: &str) -> Result<(String, Vec<Replacement>)> {
    let (project, mut paths) = (copy.ledger().project(), copy.source_files()?);
    let is_recipe = |path: &str| {
        toolchain::is_manifest(path) || toolchain::matches("Makefile justfile Taskfile.*", file_name(path))
    };
    let read = |path: &_| files::read_text(&project.absolute(path)).unwrap_or_default();
    let manifests: String = paths.iter().filter(|path| is_recipe(path)).map(|path| read(path)).collect();
    // A script that starts the tests is not garbled, because it must still get as far as the container or the daemon.
    let is_launcher = |path: &str| {
        is_shell(path, "") && [command, &manifests].iter().any(|it| it.contains(file_name(path)))
    };
    paths.retain(|path| is_code(path) && !is_recipe(path) && !is_launcher(path));
    if !paths.iter().any(|path| has_test_path(path) || path.ends_with(".rs")) {
        paths.clear();
    }
    Ok((manifests, paths.iter().map(PrivateCopy::garbled).collect()))
}
