//! What comes before a run's first attempt: `setup`, and a first try of the gates.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, anyhow};

use super::records::Records;
use crate::attempt::{CheckPhase, Context, Progress, Rules, setup};
use crate::backlog::StoryKey;
use crate::base::text;
use crate::settings::Options;
use crate::stop;
use crate::tree::{Author, Reserved, Tree, Writes};
use crate::verify::gate::{Baseline, Gate, Gates};
use crate::verify::{self, Check, CheckResult, toolchain};

pub struct Preparation {
    rules: Rules,
    /// The gates that the open stories name.
    named: BTreeSet<Gate>,
    /// The baseline of the first story, if an earlier run began it. Its edits would spoil a new one, and may
    /// well make `setup` fail.
    continued: Option<Baseline>,
}

impl Preparation {
    /// Fails if a story needs a browser and there is none.
    pub fn new(options: &Options, records: &Records, first: &StoryKey) -> Result<Self> {
        let backlog = records.backlog();
        let rules = options.rules(backlog);
        let mut named = BTreeSet::new();
        let mut needs_browser = false;
        for story in options.open_stories(backlog)? {
            let plan = rules.plan(story, &Gates::new(), &Baseline::new());
            named.extend(plan.named_gates());
            needs_browser |= plan.needs_browser();
        }
        if let Some(browser) = rules.browser.as_ref().filter(|_| needs_browser) {
            browser.locate()?;
        }
        let start = backlog.by_key(first).and_then(|story| records.record(&records.name_of(story)).start);
        Ok(Self { rules, named, continued: start.map(|start| start.baseline) })
    }
}

pub fn run(preparation: &Preparation, cx: &mut Context) -> stop::Result<Baseline> {
    let rules = &preparation.rules;
    cx.tree.find_logs();
    if let Some(baseline) = &preparation.continued {
        return Ok(baseline.clone());
    }
    cx.tree.move_to_tip()?;
    if let Some(failed) = setup::between_stories(rules, cx)? {
        let output = text::tail(&failed.output, 2000);
        return Err(anyhow!(
            "setup, `{}`, {}; fix it in ralph-flow.toml\n{output}",
            failed.command,
            failed.outcome()
        )
        .into());
    }
    let is_offline = cx.tools.agents.is_some_and(|agents| agents.implementer.is_offline());
    if is_offline && rules.setup.is_none() {
        nothing_installed(&cx.tree.project().dir)
            .into_iter()
            .for_each(|it| cx.tools.tell(Progress::Warning(it)));
    }
    take_baseline(preparation, cx)
}

fn nothing_installed(folder: &Path) -> Option<String> {
    let fix = match toolchain::missing_install(folder) {
        Some(install) => format!("Pass --network, or set `setup = \"{install}\"` in ralph-flow.toml."),
        None if toolchain::is_empty_project(folder) => {
            "If a story must install packages, pass --network.".to_owned()
        }
        None => return None,
    };
    Some(format!("The project has nothing installed, and the agent's sandbox has no network. {fix}"))
}

/// Tries the gates that the run will use, and undoes what they wrote.
fn take_baseline(Preparation { rules, named, .. }: &Preparation, cx: &mut Context) -> stop::Result<Baseline> {
    let mut gates = rules.gates_in(&cx.tree.project().dir);
    gates.retain(|gate, _| named.contains(gate) || rules.always.contains(gate));
    if gates.is_empty() {
        return Ok(Baseline::new());
    }
    cx.tree.begin_here()?;
    let writes = Writes::Undo(Author::Baseline);
    let (baseline, _) = cx.watch(writes, |tools, project| {
        let mut baseline = Baseline::new();
        let mut results: Vec<CheckResult> = Vec::new();
        for (gate, command) in &gates {
            if results.iter().all(|result| result.command != *command) {
                let check = [Check { command: command.clone(), implied: true, own: false }];
                let log = format!("baseline-{gate}");
                results.extend(tools.run_checks(project, &check, rules.check_timeout, CheckPhase::Baseline, &log)?);
            }
            let failed = results.iter().find(|result| result.command == *command && !result.passed);
            if let Some(result) = failed {
                if named.contains(gate) && is_missing(result, &project.dir) {
                    return Err(not_installed(*gate, result).into());
                }
                tools.tell(Progress::Remark(format!(
                    "The {gate} gate, `{command}`, failed before any work. Only stories that name it must pass it."
                )));
            }
            baseline.insert(*gate, failed.map(CheckResult::signature));
        }
        Ok(baseline)
    })?;
    baseline
}

/// Whether the gate's program is not installed. One that a story is yet to install or write does not count.
fn is_missing(result: &CheckResult, folder: &Path) -> bool {
    let may_appear = || toolchain::missing_install(folder).is_some() || result.command.starts_with("./");
    result.exit_code == Some(127)
        && (verify::missing_program(&result.command, folder).is_some() || !may_appear())
}

fn not_installed(gate: Gate, result: &CheckResult) -> anyhow::Error {
    anyhow!(
        "a story names the {gate} gate, but `{}` can't run ({}); install the program, or set `{gate}` under [gates] \
         in ralph-flow.toml",
        result.command,
        text::one_line(&result.output, 200)
    )
}

/// Names the user's uncommitted work now, which is better than after a story has overlapped it in the night.
pub fn name_users_work(records: &mut Records, users_tree: &Tree, reserved: &Reserved) {
    let is_worth_naming = |path: &&_| !reserved.is_protected(path) && !path.contains(".ralph-flow/");
    let paths: Vec<_> = users_tree.users_files().filter(is_worth_naming).collect();
    // The edits of a story in progress would be taken for the user's here.
    if !paths.is_empty() && records.history().in_progress().next().is_none() {
        records.note(format!(
            "Your uncommitted work stays out of the commits, and a story that edits the same lines ends the run: {}",
            text::listed(&paths, 5)
        ));
    }
}
