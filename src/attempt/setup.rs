//! The project's `setup` command, which installs what the checks need.

use super::{CheckPhase, Context, Rules};
use crate::stop;
use crate::tree::{Writes, Written};
use crate::verify::{Check, CheckResult, toolchain};

/// Runs `setup` between stories, where what it writes is nobody's change. Gives its result if it failed.
pub fn between_stories(rules: &Rules, cx: &mut Context) -> stop::Result<Option<CheckResult>> {
    if rules.setup.is_some() && cx.tree.needs_setup()? {
        cx.tree.begin_here()?;
    }
    Ok(if_due(rules, Writes::Setup, cx)?.0)
}

/// Runs `setup` if the tree needs it. Gives its result if it failed, and what it wrote.
pub fn if_due(
    rules: &Rules,
    writes: Writes,
    cx: &mut Context,
) -> stop::Result<(Option<CheckResult>, Written)> {
    let command = match &rules.setup {
        Some(command) if cx.tree.needs_setup()? => command.clone(),
        _ => return Ok(Default::default()),
    };
    let check = [Check::new(&command)];
    let log = format!("setup-{}", cx.tree.slot().number());
    let (results, written) = cx.watch(writes, |tools, project| {
        tools.run_checks(project, &check, rules.check_timeout, CheckPhase::Setup, &log)
    })?;
    // A project that has yet to be created has nothing to install.
    let is_excused =
        |result: &CheckResult| toolchain::is_empty_project(&cx.tree.project().dir) && needs_manifest(result);
    let failed = results?.into_iter().find(|result| !result.passed && !is_excused(result));
    cx.tree.note_setup(failed.is_none())?;
    Ok((failed, written))
}

/// Whether it failed as an install would where there is no manifest, and not for a reason of its own.
fn needs_manifest(setup: &CheckResult) -> bool {
    const INSTALLING: &[&str] =
        &["install", "i", "ci", "fetch", "sync", "download", "restore", "get", "yarn"];
    let said = format!("{} {}", setup.command, setup.output);
    let mut words = said.split(|c: char| c.is_whitespace() || "'\"`:,;".contains(c));
    setup.command.split_whitespace().any(|word| INSTALLING.contains(&word))
        || words.any(toolchain::is_manifest)
}
