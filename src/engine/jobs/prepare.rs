//! What comes before a run's first attempt: `setup`, and a first try of the gates.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, anyhow};

use crate::attempt::{CheckPhase, Context, Host, Progress, Rules, Task, Tools, probes, setup};
use crate::backlog::{Backlog, Story, StoryKey};
use crate::base::text;
use crate::browser::Browser;
use crate::engine::records::Records;
use crate::git::Project;
use crate::settings::Options;
use crate::stop::{self, StopOrFault};
use crate::toolchain::gate::Gate;
use crate::toolchain::{self, Tooling};
use crate::tree::hindered::Code;
use crate::tree::{Author, Reserved, Tree, Writes};
use crate::verify::{self, Baseline, Check, CheckResult};

pub struct Preparation {
    rules: Rules,
    /// The open stories that name a gate.
    stories: Vec<Story>,
    /// The gates that they name.
    named: BTreeSet<Gate>,
    /// Whether a story's browser check looks at a server that shows the user's tree, wherever the story works.
    pub uses_outside_server: bool,
    needs_browser: bool,
    /// The baseline of the first story, if an earlier run began it in the user's tree. The story's edits would spoil a
    /// new baseline, and may well make `setup` fail.
    continued: Option<Baseline>,
    code: Code,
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
            if plan.named_gates().next().is_some() {
                stories.push(story.clone());
            }
            needs_browser |= plan.needs_browser();
        }
        let configured = rules.browser.as_ref().filter(|browser| needs_browser && browser.is_configured());
        configured.map(Browser::locate).transpose()?;
        let start = backlog.by_key(first).and_then(|story| records.record(&records.name_of(story)).start);
        let is_untouched = options.project.users_code().is_some_and(|code| code.written.is_empty())
            && records.history().in_progress().flat_map(|it| &it.start).all(|it| it.slot.is_copy());
        Ok(Self {
            uses_outside_server: configured.is_some_and(Browser::uses_outside_server),
            needs_browser,
            rules,
            stories,
            named,
            code: if is_untouched { Code::Users } else { Code::Landed },
            continued: start.filter(|start| !start.slot.is_copy()).map(|start| start.baseline),
        })
    }
}

pub fn run(preparation: &Preparation, cx: &mut Context) -> stop::Result<Baseline> {
    let rules = &preparation.rules;
    cx.tree.ledger_mut().find_logs();
    if let Some(baseline) = &preparation.continued {
        return Ok(baseline.clone());
    }
    let has_site = || rules.tooling_in(&cx.tools.host.project.dir).site.is_some();
    if preparation.needs_browser && rules.browser.is_some() && !rules.may_browse() && has_site() {
        cx.tools.tell(Progress::Remark(
            "Stories ask for the browser, and no Chromium is installed, so those criteria will be unchecked."
                .to_owned(),
        ));
    }
    cx.tools.code = preparation.code;
    cx.refresh()?;
    if rules.setup_in(&cx.tree.project().dir, &[]).is_some() {
        try_before_setup(rules, cx)?;
    }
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
    if is_offline
        && rules.setup.is_none()
        && let Some(warning) = offline_warning(&cx.tree.project().dir)
    {
        cx.tools.tell(Progress::Warning(warning));
    }
    take_baseline(preparation, cx)
}

/// Finds out, before `setup` runs, whether the tests in a copy read the user's tree through an environment outside the
/// project. An install from the copy could point that environment at the copy.
fn try_before_setup(rules: &Rules, cx: &mut Context) -> stop::Result<()> {
    let tooling = rules.tooling_in(&cx.tree.project().dir);
    let tests = tooling.gates.get(&Gate::Test).filter(|_| cx.tree.as_copy().is_some());
    tests.map_or(Ok(()), |command| probes::probe(cx, &gate_check(Gate::Test, command), rules.check_timeout))
}

/// A warning for a run whose agent has no network, if the project is empty or its packages are not installed.
fn offline_warning(folder: &Path) -> Option<String> {
    if toolchain::is_empty_project(folder) {
        return Some(
            "The project is empty, and the agent's sandbox has no network. It can't run a scaffolder such as `npm create`, \
             so it must write every file itself. Pass --network to change that."
                .to_owned(),
        );
    }
    let fix = format!(
        "Pass --network, or set `setup = \"{}\"` in ralph-flow.toml.",
        toolchain::missing_install(folder)?
    );
    Some(format!("The project's packages are not installed, and the agent's sandbox has no network. {fix}"))
}

/// Tries the gates that the run will use, and the checks of a prompt loop that has no promise to go by.
fn take_baseline(
    Preparation { rules, named, stories, .. }: &Preparation,
    cx: &mut Context,
) -> stop::Result<Baseline> {
    let folder = cx.tree.project().dir.clone();
    let tooling = rules.tooling_in(&folder);

    let is_required = |gate: Gate| {
        named.contains(&gate) || tooling.commands(gate).any(|command| rules.checks.contains(command))
    };
    let used = Gate::ALL.into_iter().filter(|gate| is_required(*gate) || rules.always.contains(gate));
    let gates = used.flat_map(|gate| tooling.commands(gate).map(move |it| gate_check(gate, it)));
    let loop_checks = rules.checks.iter().filter(|_| matches!(rules.task, Task::Prompt { promise: None }));
    let checks: Vec<Check> = gates.chain(loop_checks.map(|command| Check::new(command))).collect();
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
        Ok(())
    })?;
    for (gate, result) in failed {
        let CheckResult { command, .. } = &result;
        let naming =
            stories.iter().filter(|story| rules.plan(story, &tooling, &baseline).names(command, &tooling));
        let bound = match naming.count() {
            _ if rules.checks.contains(command) => "Every story must pass it".to_owned(),
            0 if let Some(tests) = result.failed_tests() => {
                format!(
                    "Only these tests may go on failing: {}",
                    text::one_line(&text::listed(tests, 5), 400)
                )
            }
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
pub fn try_failed_gates_again(rules: &Rules, earlier: &Baseline, cx: &mut Context) -> stop::Result<Baseline> {
    cx.refresh()?;
    setup::between_stories(rules, cx)?;
    let tooling = rules.tooling_in(&cx.tree.project().dir);
    let all =
        Gate::ALL.into_iter().flat_map(|gate| tooling.commands(gate).map(move |it| gate_check(gate, it)));
    let is_red = |check: &Check| {
        earlier.passed(&check.command) == Some(false) || check.gate.is_some_and(|gate| earlier.is_red(gate))
    };
    let red = all.filter(is_red).collect();
    try_commands(red, rules, &tooling, cx, |_| Ok(()))
}

/// Tries the gates that every change must pass, for a loop under the Stop hook. They run in the user's tree and nothing
/// that they write is undone, since the live conversation owns those files.
pub fn try_gates_in_place(options: &Options, deadline: Instant) -> stop::Result<Baseline> {
    let (rules, tooling) = (options.rules(&Backlog::default()), options.tooling());
    let host = Host::new(&options.project);
    let tools = Tools { code: Code::Users, deadline: Some(deadline), ..Tools::new(&host, &|_| {}) };
    let mut baseline = Baseline::default();
    for gate in &rules.always {
        // A gate that is also one of the checks must pass however it stands now, so it needs no baseline.
        for command in tooling.commands(*gate).filter(|command| !rules.checks.contains(command)) {
            let check = gate_check(*gate, command);
            let result =
                tools.run_check(&options.project, &check, rules.check_timeout, CheckPhase::Baseline, "")?;
            baseline.record(command, &result, &tooling.gates);
        }
    }
    Ok(baseline)
}

fn gate_check(gate: Gate, command: &str) -> Check {
    Check { implied: true, gate: Some(gate), known_failures: Some(Vec::new()), ..Check::new(command) }
}

/// Runs each distinct command and undoes what they wrote. `inspect` sees each result, and its error ends the work.
fn try_commands(
    checks: Vec<Check>,
    rules: &Rules,
    tooling: &Tooling,
    cx: &mut Context,
    mut inspect: impl FnMut(&CheckResult) -> stop::Result<()>,
) -> stop::Result<Baseline> {
    let mut baseline = Baseline::default();
    if checks.is_empty() {
        return Ok(baseline);
    }
    cx.tree.begin_here()?;
    let mut results = Vec::new();
    let run = |tools: &Tools, project: &Project| {
        for (check, number) in checks.iter().zip(1..) {
            if baseline.passed(&check.command).is_none() {
                let log = format!("baseline-{number}");
                let result =
                    tools.run_check(project, check, rules.check_timeout, CheckPhase::Baseline, &log)?;
                baseline.record(&check.command, &result, &tooling.gates);
                let inspected = inspect(&result);
                results.push((check, result));
                inspected?;
            }
        }
        Ok(baseline)
    };
    let baseline = cx.watch(Writes::Undo(Author::Baseline), run)?.0;
    if matches!(baseline, Err(StopOrFault::Stop(_))) {
        return baseline;
    }
    // The probes run even after a fault, because a gate that seems not to be installed may be missing only in a copy.
    for (check, result) in &results {
        match result.passed {
            true => probes::garble(cx, check, result, rules.check_timeout)?,
            false if result.exit_code.is_some() => {
                probes::compare_with_users_tree(cx, check, rules.check_timeout)?
            }
            false => {}
        }
    }
    baseline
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

/// Tells the user of their uncommitted work at the start, since a story that overlaps it may end an unattended run.
pub fn tell_of_users_work(records: &mut Records, users_tree: &dyn Tree, reserved: &Reserved) {
    let is_worth_naming = |path: &&_| {
        !reserved.is_protected(path) && !path.contains(".ralph-flow/") && !records.history().is_archived(path)
    };
    let paths: Vec<_> = users_tree.ledger().users_files().filter(is_worth_naming).collect();
    // The edits of a story in progress would be taken for the user's here.
    if !paths.is_empty() && records.history().in_progress().next().is_none() {
        records.note(format!(
            "Your uncommitted work stays out of the commits, and a story that edits the same lines ends the run: {}",
            text::listed(&paths, 5)
        ));
    }
}
