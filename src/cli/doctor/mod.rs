//! `doctor`: checking that this machine and project are ready for a run.

mod sandboxes;

use anyhow::Result;
use clap::ValueEnum;
use console::style;
use itertools::Itertools;

use crate::agent::{self, AgentKind, Program};
use crate::base::text;
use crate::engine::commands::preview;
use crate::git;
use crate::github::gh::TESTED_VERSION;
use crate::process::{Child, Ending};
use crate::report::out;
use crate::settings::{Options, ProjectArgs};
use crate::toolchain;
use crate::verify;

const OLDEST_GIT: [u32; 2] = [2, 34];

#[derive(Default)]
struct Checkup {
    problems: usize,
}

impl Checkup {
    fn ok(&self, topic: &str, detail: &str) {
        out(&format!("{} {topic:16} {}", style("ok     ").green(), clean(detail)));
    }

    /// Reports something that is missing. It counts as a problem only if a run would need it.
    fn lacks(&mut self, is_needed: bool, topic: &str, detail: &str, fix: &str) {
        self.problems += usize::from(is_needed);
        let word = if is_needed { style("problem").red().bold() } else { style("note   ").yellow() };
        out(&format!("{word} {topic:16} {}", clean(detail)));
        if !fix.is_empty() {
            out(&format!("{:25}fix: {}", "", clean(fix)));
        }
    }

    fn judge(&mut self, topic: &str, result: Result<String>) {
        match result {
            Ok(detail) => self.ok(topic, &detail),
            Err(error) => self.lacks(true, topic, &format!("{error:#}"), ""),
        }
    }
}

fn clean(text: &str) -> String {
    text::safe(text).replace('\n', &format!("\n{:25}", ""))
}

pub fn run(project_args: &ProjectArgs) -> Result<u8> {
    let mut checkup = Checkup::default();
    git(&mut checkup);
    gh(&mut checkup);
    match super::options(project_args) {
        Ok(options) => {
            project(&mut checkup, &options);
            agents(&mut checkup, &options);
            checks(&mut checkup, &options);
            sandboxes::try_gates(&mut checkup, &options)?;
        }
        Err(error) => checkup.judge("project", Err(error)),
    }
    match checkup.problems {
        0 => out("\nReady. `ralph-flow --dry-run` shows what a run would do first."),
        count => out(&format!("\n{} to fix before a run.", text::counted(count, "problem"))),
    }
    Ok(u8::from(checkup.problems > 0))
}

/// The first line of what a program says of its version, and whether that is at least `oldest`.
fn version(program: &str, oldest: [u32; 2]) -> (String, bool) {
    let said = Child::new(program)
        .args(["--version"])
        .probe()
        .ok()
        .filter(|(ending, _)| *ending == Ending::Exited(0));
    let said = said
        .and_then(|(_, said)| said.lines().next().map(str::to_owned))
        .unwrap_or("not installed".to_owned());
    let version: Vec<u32> = said.split([' ', '.']).filter_map(|part| part.parse().ok()).take(2).collect();
    (said, version[..] >= oldest[..])
}

fn git(checkup: &mut Checkup) {
    match version("git", OLDEST_GIT) {
        (said, true) => checkup.ok("git", &said),
        (said, false) => checkup.lacks(true, "git", &said, "install git 2.34 or later"),
    }
}

fn gh(checkup: &mut Checkup) {
    let [major, minor] = TESTED_VERSION;
    match version("gh", TESTED_VERSION) {
        (said, true) => checkup.ok("gh", &said),
        (said, false) => checkup.lacks(
            false,
            "gh",
            &said,
            &format!("install {major}.{minor} or later for `pr` and `add --from`"),
        ),
    }
}

fn project(checkup: &mut Checkup, options: &Options) {
    let project = &options.project;
    if !project.in_git {
        checkup.lacks(
            options.git.commit,
            "repository",
            "none, so no commits and no rollback",
            "run `git init`",
        );
    } else if let Err(error) = git::readiness::refuse_unknown_committer(project) {
        checkup.lacks(options.git.commit, "repository", &error.to_string(), "");
    } else {
        checkup.judge(
            "repository",
            git::readiness::refuse_unfinished_operation(project).map(|()| project.root.display().to_string()),
        );
    }
    match options.load_backlog() {
        Ok(backlog) => checkup.ok("PRD", &text::counted(backlog.stories.len(), "story")),
        Err(error) => checkup.lacks(options.backlog_path().exists(), "PRD", &format!("{error:#}"), ""),
    }
    if let Err(error) = preview::checked_templates(options, options.load_backlog().ok().as_ref()) {
        checkup.judge("templates", Err(error));
    }
}

fn agents(checkup: &mut Checkup, options: &Options) {
    let programs: Vec<&Program> = options.agents.all().map(|config| &config.program).collect();
    let default = AgentKind::by_default().unwrap_or(AgentKind::Codex);
    for &kind in AgentKind::value_variants() {
        let is_used = programs.contains(&&Program::Known(kind))
            || (kind == default && programs.contains(&&Program::Auto));
        if !is_used && !matches!(kind, AgentKind::Codex | AgentKind::Claude) && kind.locate().is_none() {
            continue;
        }
        for diagnosis in agent::diagnose(kind) {
            let topic = format!("{kind} {}", diagnosis.topic);
            // Claude Code can work without its sandbox, with fewer rights.
            let is_needed = is_used
                && !(diagnosis.topic == "sandbox"
                    && (kind != AgentKind::Codex || options.agents.implementer.dangerous));
            if diagnosis.ok {
                checkup.ok(&topic, &diagnosis.detail);
            } else {
                checkup.lacks(is_needed, &topic, &diagnosis.detail, &diagnosis.fix);
            }
        }
    }
    for line in programs.iter().filter_map(|program| program.command()).unique() {
        command(checkup, options, "agent command", line);
    }
}

fn command(checkup: &mut Checkup, options: &Options, topic: &str, command: &str) {
    match verify::missing_tool(command, &options.project.dir) {
        None => checkup.ok(topic, command),
        Some(program) => checkup.lacks(
            true,
            topic,
            command,
            &format!("install `{program}`, or change the command in ralph-flow.toml"),
        ),
    }
}

fn checks(checkup: &mut Checkup, options: &Options) {
    let gates = options.tooling().combined();
    if gates.is_empty() {
        checkup.lacks(
            false,
            "gates",
            "none found, so the reviewer judges \"Tests pass\"",
            "set [gates] in ralph-flow.toml",
        );
    }
    gates.iter().for_each(|(gate, line)| command(checkup, options, &format!("{gate} gate"), line));
    options.verifying.basic.checks.iter().for_each(|line| command(checkup, options, "check", line));
    let has_setup = options.rules(&Default::default()).setup_in(&options.project.dir, &[]).is_some();
    if let Some(install) = toolchain::missing_install(&options.project.dir).filter(|_| !has_setup) {
        checkup.lacks(
            false,
            "dependencies",
            "not installed",
            &format!("run `{install}`, or make it `setup` in ralph-flow.toml"),
        );
    }
    let sandbox = &options.project.sandbox;
    match sandbox.why_off() {
        None => checkup.ok(
            "confinement",
            "checks, setup and hooks write only to the project, temporary folders and caches",
        ),
        Some(why) => checkup.lacks(
            sandbox.settings().confine_checks,
            "confinement",
            &format!("none, because {why}"),
            "without it, the agent's code can write anywhere, and no proof is tried",
        ),
    }
    let Some(browser) = &options.config.browser else { return };
    let what = browser.with_site(options.tooling().site.as_ref()).map_or_else(
        || "unused until the project has a dev script or an index.html".to_owned(),
        |browser| format!("to {}", browser.describe()),
    );
    match browser.locate() {
        Err(_) if !browser.is_configured() => {
            checkup.lacks(false, "browser", "no Chromium", "install it if stories say \"Verify in browser\"")
        }
        found => checkup.judge("browser", found.map(|path| format!("{}, {what}", path.display()))),
    }
}
