//! The project's own commands: which they are, `setup`, and how the gates stood before any work.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, bail};

use super::run::Run;
use super::slot::Tree;
use super::tracker::ChangeTracker;
use super::{Options, work};
use crate::backlog::{Backlog, Story, StoryId};
use crate::base::{locked, text};
use crate::journal::{Baseline, CheckPhase, Step};
use crate::verify::gate::{Gate, Gates};
use crate::verify::{self, Check, CheckResult, Plan, Rules, toolchain};
use crate::workspace::Delta;

/// The config's gates, and the detected ones for the rest.
pub fn resolve(options: &Options, project: &Path) -> Gates {
    with_config(options, toolchain::detect(project))
}

pub fn with_config(options: &Options, mut gates: Gates) -> Gates {
    gates.extend(options.gates.clone());
    gates.retain(|_, command| !command.trim().is_empty());
    gates
}

pub fn plan(options: &Options, backlog: &Backlog, story: &Story, gates: &Gates, baseline: &Baseline) -> Plan {
    if options.is_prompt_loop() {
        return Plan::of_commands(&options.checks);
    }
    let always: Vec<Gate> = options.always.iter().copied().filter(|gate| !is_red(baseline, gate)).collect();
    Plan::new(
        story,
        backlog,
        &Rules { checks: &options.checks, gates, always: &always, has_browser: options.browser.is_some() },
    )
}

fn is_red(baseline: &Baseline, gate: &Gate) -> bool {
    baseline.get(gate).is_some_and(Option::is_some)
}

pub fn red(gates: &Gates, baseline: &Baseline) -> Vec<String> {
    gates.iter().filter(|(gate, _)| is_red(baseline, gate)).map(|(_, command)| command.clone()).collect()
}

/// Runs `setup` if it has not run in this tree, or a manifest or lock file has changed since.
pub fn set_up(run: &Run, slot: &mut Tree, story: Option<&StoryId>) -> Result<Option<CheckResult>> {
    let Some(command) = run.options.setup.clone() else { return Ok(None) };
    if let Some(earlier) = slot.set_up_for.clone() {
        let now = slot.checkout.recent_snapshot()?;
        let matters =
            |delta: &Delta| toolchain::is_manifest(&delta.path) || toolchain::is_lock_file(&delta.path);
        if !slot.checkout.objects.diff(&earlier, &now.tree)?.iter().any(matters) {
            return Ok(None);
        }
    }
    slot.prepared = None;
    let log = run.logs.join(format!("setup-{}.log", slot.number));
    let result = run.check(slot, &Check { command, ..Check::default() }, CheckPhase::Setup, story, &log)?;
    let now = slot.checkout.snapshot()?;
    // A project that has yet to be created has nothing to install.
    let settled =
        result.passed || (toolchain::is_empty_project(&slot.checkout.project.dir) && needs_manifest(&result));
    slot.set_up_for = settled.then_some(now.tree);
    Ok(Some(result).filter(|_| !settled))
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

/// Runs `setup` between stories, where what it writes is nobody's change. Gives its failure.
pub fn set_up_between_stories(run: &Run, slot: &mut Tree) -> Result<Option<CheckResult>> {
    if run.options.setup.is_none() {
        return Ok(None);
    }
    let failed = set_up_noting_what_is_written(run, slot)?;
    slot.prepared = slot.is_worktree.then(|| slot.own_changes.written.values().cloned().collect());
    Ok(failed)
}

/// What `setup` writes stays in the tree, and is known not to be the user's.
fn set_up_noting_what_is_written(run: &Run, slot: &mut Tree) -> Result<Option<CheckResult>> {
    let before = slot.checkout.recent_snapshot()?;
    let users =
        slot.own_changes.users_part(slot.checkout.objects.diff(&slot.checkout.head_tree()?, &before.tree)?);
    let outcome = set_up(run, slot, None);
    run.restore_shared_files()?;
    let after = slot.checkout.snapshot()?;
    let mut written = slot.checkout.objects.diff(&before.tree, &after.tree)?;
    written.retain(|delta| !run.guard.is_bookkeeping(&delta.path) && !users.contains_key(&delta.path));
    note_written(run, slot, written)?;
    outcome
}

/// Runs checks between stories, under the guard. Gives their outcome, and what they wrote.
pub fn guarded<T>(
    run: &Run,
    slot: &mut Tree,
    checks: impl FnOnce(&Tree) -> T,
) -> Result<(T, ChangeTracker, Vec<Delta>)> {
    let start = work::fresh_start(run, slot)?;
    let mut tracker = ChangeTracker::new(slot, &run.guard, start)?;
    tracker.keep_users_files(slot, &run.guard)?;
    slot.checkout.project.save_index()?;
    let outcome = checks(slot);
    let mut remarks = Vec::new();
    tracker.restore_around_tree(slot, &run.guard, &mut remarks)?;
    remarks.into_iter().for_each(|remark| run.remark(remark));
    let after = slot.checkout.snapshot()?;
    let written = tracker.differences(slot, &run.guard, &after)?;
    Ok((outcome, tracker, written))
}

pub fn note_written(run: &Run, slot: &mut Tree, deltas: Vec<Delta>) -> Result<()> {
    slot.own_changes.add_written(&deltas);
    if slot.is_worktree || deltas.is_empty() { Ok(()) } else { run.step(Step::Written { deltas }) }
}

/// Tries the gates that the run will use, and undoes what they wrote.
pub fn take_baseline(run: &Run, slot: &mut Tree, named: &BTreeSet<Gate>) -> Result<()> {
    let mut gates = resolve(run.options, &slot.checkout.project.dir);
    gates.retain(|gate, _| {
        !run.options.is_prompt_loop() && (named.contains(gate) || run.options.always.contains(gate))
    });
    if gates.is_empty() {
        return Ok(());
    }
    let (tried, tracker, written) = guarded(run, slot, |slot| try_gates(run, slot, &gates, named))?;
    slot.undo(
        "baseline",
        "written while the gates were first tried",
        &tracker.start.snapshot.tree,
        &written,
    )?;
    *locked(&run.baseline) = tried?;
    Ok(())
}

fn try_gates(run: &Run, slot: &Tree, gates: &Gates, named: &BTreeSet<Gate>) -> Result<Baseline> {
    let (mut baseline, mut results) = (Baseline::new(), Vec::<CheckResult>::new());
    for (gate, command) in gates {
        let check = Check { command: command.clone(), implied: true, own: false };
        let result = match results.iter().find(|result| result.command == *command) {
            Some(result) => result.clone(),
            None => run.check(
                slot,
                &check,
                CheckPhase::Baseline,
                None,
                &run.logs.join(format!("baseline-{gate}.log")),
            )?,
        };
        if named.contains(gate) && is_missing(&result, &slot.checkout.project.dir) {
            bail!(
                "a story names the {gate} gate, but `{command}` can't run ({}); install the program, or set `{gate}` \
                 under [gates] in ralph-flow.toml",
                text::one_line(&result.output, 200)
            );
        }
        if !result.passed {
            run.remark(format!("The {gate} gate, `{command}`, failed before any work. Only stories that name it must pass it."));
        }
        baseline.insert(*gate, (!result.passed).then(|| result.signature()));
        results.push(result);
    }
    Ok(baseline)
}

/// A program that a story is yet to install or write does not count.
fn is_missing(result: &CheckResult, project: &Path) -> bool {
    let may_appear = || toolchain::missing_install(project).is_some() || result.command.starts_with("./");
    result.exit_code == Some(127)
        && (verify::missing_program(&result.command, project).is_some() || !may_appear())
}

/// A gate that a passing story has fixed guards every story from then on.
pub fn note_fixed(run: &Run, gates: &Gates, results: &[CheckResult]) {
    let has_passed =
        |command: &String| results.iter().any(|result| result.command == *command && result.passed);
    locked(&run.baseline)
        .extend(gates.iter().filter(|(_, command)| has_passed(command)).map(|(gate, _)| (*gate, None)));
}
