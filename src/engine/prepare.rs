//! What comes before a run's first attempt: `setup`, and a first try of the gates.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, anyhow};

use super::records::Records;
use crate::attempt::{CheckPhase, Context, Progress, Rules, Task, Tools, setup};
use crate::backlog::{Story, StoryKey};
use crate::base::text;
use crate::settings::Options;
use crate::stop;
use crate::tree::{Author, Reserved, Tree, Writes};
use crate::verify::gate::Gate;
use crate::verify::toolchain::{self, Tooling};
use crate::verify::{self, Baseline, Check, CheckResult};
use crate::workspace::Project;

pub struct Preparation {
    rules: Rules,
    /// The open stories that name a gate.
    stories: Vec<Story>,
    /// The gates that they name.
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
        let mut stories = Vec::new();
        for story in options.open_stories(backlog)? {
            let story = &records.known().amended(story);
            let plan = rules.plan(story, &Tooling::default(), &Baseline::default());
            named.extend(plan.named_gates());
            stories.extend(plan.named_gates().next().map(|_| story.clone()));
            needs_browser |= plan.needs_browser();
        }
        if let Some(browser) = rules.browser.as_ref().filter(|_| needs_browser) {
            browser.locate()?;
        }
        let start = backlog.by_key(first).and_then(|story| records.record(&records.name_of(story)).start);
        Ok(Self { rules, stories, named, continued: start.map(|start| start.baseline) })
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
    let is_offline = cx.tools.agents.is_some_and(|agents| agents.implementer().is_offline());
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

/// Tries the gates that the run will use, and the checks of a loop that has nothing else to go by.
fn take_baseline(
    Preparation { rules, named, stories, .. }: &Preparation,
    cx: &mut Context,
) -> stop::Result<Baseline> {
    let folder = cx.tree.project().dir.clone();
    let tooling = rules.tooling_in(&folder);
    if let Task::Prompt { promise } = &rules.task {
        let checks = rules.checks.iter().filter(|_| promise.is_none());
        return try_commands(
            checks.map(|command| Check::new(command)).collect(),
            rules,
            &tooling,
            cx,
            |result| Ok(result.passed),
        );
    }
    let is_required = |gate: Gate| {
        named.contains(&gate) || tooling.commands(gate).any(|command| rules.checks.contains(command))
    };
    let used = Gate::ALL.into_iter().filter(|gate| is_required(*gate) || rules.always.contains(gate));
    let checks: Vec<Check> =
        used.flat_map(|gate| tooling.commands(gate).map(move |it| gate_check(gate, it))).collect();
    let mut failed = Vec::new();
    let baseline = try_commands(checks.clone(), rules, &tooling, cx, |result| {
        let of_gates = checks.iter().filter(|check| check.command == result.command && !result.passed);
        for gate in of_gates.filter_map(|check| check.gate) {
            let is_first_language = tooling.gates.get(&gate) == Some(&result.command);
            if is_required(gate) && is_first_language && is_missing(result, &folder) {
                return Err(not_installed(gate, result).into());
            }
            failed.push((gate, result.clone()));
        }
        Ok(true)
    })?;
    for (gate, result) in failed {
        let CheckResult { command, .. } = &result;
        let naming =
            stories.iter().filter(|story| rules.plan(story, &tooling, &baseline).names(command, &tooling));
        let bound = match naming.count() {
            _ if rules.checks.contains(command) => "Every story must pass it".to_owned(),
            0 => "No open story names it, so none must pass it".to_owned(),
            1 => "1 open story names it, and must pass it".to_owned(),
            count => format!("{count} open stories name it, and must pass it"),
        };
        let why = result.lacks_program().then(|| format!(" ({})", text::one_line(&result.output, 200)));
        cx.tools.tell(Progress::Remark(format!(
            "The {gate} gate, `{command}`, failed before any work{}. {bound}.",
            why.unwrap_or_default()
        )));
    }
    Ok(baseline)
}

/// Tries the gates again that failed in the `earlier` baseline.
pub fn try_red_gates(rules: &Rules, earlier: &Baseline, cx: &mut Context) -> stop::Result<Baseline> {
    cx.tree.move_to_tip()?;
    setup::between_stories(rules, cx)?;
    let tooling = rules.tooling_in(&cx.tree.project().dir);
    let all =
        Gate::ALL.into_iter().flat_map(|gate| tooling.commands(gate).map(move |it| gate_check(gate, it)));
    let is_red = |check: &Check| {
        earlier.passed(&check.command) == Some(false) || check.gate.is_some_and(|gate| earlier.is_red(gate))
    };
    let red = all.filter(is_red).collect();
    try_commands(red, rules, &tooling, cx, |_| Ok(true))
}

fn gate_check(gate: Gate, command: &str) -> Check {
    Check { implied: true, gate: Some(gate), ..Check::new(command) }
}

/// Runs each distinct command for as long as `go_on` says so, and undoes what they wrote.
fn try_commands(
    checks: Vec<Check>,
    rules: &Rules,
    tooling: &Tooling,
    cx: &mut Context,
    mut go_on: impl FnMut(&CheckResult) -> stop::Result<bool>,
) -> stop::Result<Baseline> {
    let mut baseline = Baseline::default();
    if checks.is_empty() {
        return Ok(baseline);
    }
    cx.tree.begin_here()?;
    let run = |tools: &Tools, project: &Project| {
        for (check, number) in checks.iter().zip(1..) {
            if baseline.passed(&check.command).is_none() {
                let log = format!("baseline-{number}");
                let result =
                    tools.run_check(project, check, rules.check_timeout, CheckPhase::Baseline, &log)?;
                baseline.record(&check.command, &result, &tooling.gates);
                if !go_on(&result)? {
                    break;
                }
            }
        }
        Ok(baseline)
    };
    cx.watch(Writes::Undo(Author::Baseline), run)?.0
}

/// Whether the gate's program is not installed. One that a story is yet to install or write does not count.
fn is_missing(result: &CheckResult, folder: &Path) -> bool {
    let may_appear = || toolchain::missing_install(folder).is_some() || result.command.starts_with("./");
    result.lacks_program() && (verify::missing_program(&result.command, folder).is_some() || !may_appear())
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
    let is_worth_naming = |path: &&_| {
        !reserved.is_protected(path) && !path.contains(".ralph-flow/") && !records.history().is_archived(path)
    };
    let paths: Vec<_> = users_tree.users_files().filter(is_worth_naming).collect();
    // The edits of a story in progress would be taken for the user's here.
    if !paths.is_empty() && records.history().in_progress().next().is_none() {
        records.note(format!(
            "Your uncommitted work stays out of the commits, and a story that edits the same lines ends the run: {}",
            text::listed(&paths, 5)
        ));
    }
}
