//! What comes before a run's first attempt: the agents, `setup` and the baseline.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use super::gates;
use super::run::Run;
use super::slot::Tree;
use super::slots::{self, Slots};
use crate::backlog::Story;
use crate::base::{locked, text};
use crate::verify::toolchain;
use crate::workspace::Project;

pub fn prepare(run: &Run, slots: &mut Slots, first: &Story) -> Result<()> {
    let (options, backlog) = (run.options, run.guard.trusted_files().backlog.clone());
    let agents = run.caller.agents(options)?;
    agents
        .all()
        .flat_map(|agent| agent.warnings())
        .collect::<BTreeSet<_>>()
        .into_iter()
        .for_each(|warning| run.warn(warning));

    let (mut named, mut needs_browser) = (BTreeSet::new(), false);
    for story in options.open_stories(&backlog)? {
        let plan = gates::plan(options, &backlog, story, &Default::default(), &Default::default());
        named.extend(plan.named_gates());
        needs_browser |= plan.needs_browser();
    }
    options.browser.iter().filter(|_| needs_browser).try_for_each(|browser| browser.locate().map(drop))?;

    if let Some(home) = slots.home.as_ref().filter(|_| options.commit) {
        name_users_work(run, home)?;
    }
    let mut slot = slots.take()?;
    let mut prepare = || {
        slots::refresh(run, &mut slot)?;
        if let Some(failed) = gates::set_up_between_stories(run, &mut slot)? {
            bail!(
                "setup, `{}`, {}; fix it in ralph-flow.toml\n{}",
                failed.command,
                failed.outcome(),
                text::tail(&failed.output, 2000)
            );
        }
        if agents.implementer.is_offline() && options.setup.is_none() {
            warn_of_nothing_installed(run, &slot.checkout.project);
        }
        match run.past_of(first).start {
            Some(continued) => *locked(&run.baseline) = continued.baseline,
            None => gates::take_baseline(run, &mut slot, &named)?,
        }
        Ok(())
    };
    let prepared = prepare();
    slots.give_back(slot);
    prepared
}

fn warn_of_nothing_installed(run: &Run, project: &Project) {
    let fix = match toolchain::missing_install(&project.dir) {
        Some(install) => format!("Pass --network, or set `setup = \"{install}\"` in ralph-flow.toml."),
        None if toolchain::is_empty_project(&project.dir) => {
            "If a story must install packages, pass --network.".to_owned()
        }
        None => return,
    };
    run.warn(format!("The project has nothing installed, and the agent's sandbox has no network. {fix}"));
}

/// Better heard now than after a story has overlapped it in the night.
fn name_users_work(run: &Run, home: &Tree) -> Result<()> {
    let checkout = &home.checkout;
    let uncommitted = checkout.objects.diff(&checkout.head_tree()?, &checkout.last_snapshot().tree)?;
    let mut paths: Vec<_> = home.own_changes.users_part(uncommitted).into_keys().collect();
    paths.retain(|path| {
        !run.guard.is_bookkeeping(path) && !run.guard.is_protected(path) && !path.contains(".ralph-flow/")
    });
    // Those of a story in progress would be taken for the user's here.
    if !paths.is_empty() && run.session.journal().history.in_progress().next().is_none() {
        run.note(format!(
            "Your uncommitted work stays out of the commits, and a story that edits the same lines ends the run: {}",
            text::listed(&paths, 5)
        ));
    }
    Ok(())
}
