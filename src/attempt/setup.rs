//! Running the project's `setup` command, or else its lock file's install command, to install what the checks need.

use super::{CheckPhase, Context, Progress, Rules};
use crate::base::text;
use crate::stop;
use crate::toolchain;
use crate::toolchain::install::Install;
use crate::tree::{Writes, Written};
use crate::verify::{Check, CheckResult};

pub struct Failed {
    pub result: CheckResult,
    /// Whether the story fails even if its checks pass.
    pub is_decisive: bool,
}

/// Runs `setup` between stories, where what it writes is nobody's change. Gives its result if it failed.
pub fn between_stories(rules: &Rules, cx: &mut Context) -> stop::Result<Option<CheckResult>> {
    let Some(install) = due(rules, cx)? else { return Ok(None) };
    cx.tree.begin_here()?;
    Ok(run(&install, rules, Writes::Setup, cx)?.0.map(|failed| failed.result))
}

/// Installs what the next attempt's agent will need, unless that has just failed. The checks report any failure.
pub fn before_retry(rules: &Rules, cx: &mut Context) -> stop::Result<()> {
    if rules.has_setup() && !cx.tree.ledger_mut().has_setup_failed()? {
        in_story(rules, cx)?;
    }
    Ok(())
}

/// Runs `setup` if the story's tree needs it. Also gives what it wrote.
pub fn in_story(rules: &Rules, cx: &mut Context) -> stop::Result<(Option<Failed>, Written)> {
    match due(rules, cx)? {
        Some(install) => run(&install, rules, Writes::StorySetup, cx),
        None => Ok(Default::default()),
    }
}

fn due(rules: &Rules, cx: &mut Context) -> stop::Result<Option<Install>> {
    let ledger = cx.tree.ledger_mut();
    if !rules.has_setup() {
        return Ok(None);
    }
    let Some(changed) = ledger.changed_since_setup()? else { return Ok(None) };
    let install = rules.setup_in(&ledger.project().dir, &changed);
    if install.is_none() {
        ledger.note_setup(true);
    }
    Ok(install)
}

fn run(
    install: &Install,
    rules: &Rules,
    writes: Writes,
    cx: &mut Context,
) -> stop::Result<(Option<Failed>, Written)> {
    let check = [Check::new(&install.command)];
    let log = format!("setup-{}", cx.tree.slot().number());
    let (results, written) = cx.watch(writes, |tools, project| {
        tools.run_checks(project, &check, rules.check_timeout, CheckPhase::Setup, &log)
    })?;
    // A project that has yet to be created has nothing to install.
    let is_excused =
        |result: &CheckResult| toolchain::is_empty_project(&cx.tree.project().dir) && needs_manifest(result);
    let mut failed = results?.into_iter().find(|result| !result.passed && !is_excused(result));

    // Nobody asked for a detected install command, so its failure counts only against a story that changes a manifest.
    let is_storys = writes == Writes::StorySetup
        && cx.tree.ledger().change()?.iter().any(|it| toolchain::names_packages(&it.path));
    if let Some(result) = failed.take_if(|_| rules.setup.is_none() && !is_storys) {
        cx.tools.tell(Progress::Remark(format!(
            "`{}` {}, so packages may be missing. Set `setup` in ralph-flow.toml to another command, or to false.",
            text::one_line(&result.command, 200),
            result.outcome()
        )));
    }
    cx.tree.ledger_mut().note_setup(failed.is_none());
    Ok((failed.map(|result| Failed { result, is_decisive: install.must_succeed }), written))
}

/// Whether `setup` failed as an install would where there is no manifest, and not for a reason of its own.
fn needs_manifest(setup: &CheckResult) -> bool {
    const INSTALLING: &[&str] =
        &["install", "i", "ci", "fetch", "sync", "download", "restore", "get", "yarn"];
    let said = format!("{} {}", setup.command, setup.output);
    let mut words = said.split(|c: char| c.is_whitespace() || "'\"`:,;".contains(c));
    setup.command.split_whitespace().any(|word| INSTALLING.contains(&word))
        || words.any(toolchain::is_manifest)
}
