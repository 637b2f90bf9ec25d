//! `doctor`.

mod sandboxes;

use anyhow::Result;
use clap::ValueEnum;
use console::style;

use crate::agent::{self, Kind, Program};
use crate::base::text;
use crate::engine::preview;
use crate::github::gh::TESTED_VERSION;
use crate::process::confine::Confinement;
use crate::process::{Child, Ending};
use crate::report::out;
use crate::settings::Options;
use crate::settings::ProjectArgs;
use crate::verify::{self, browser, toolchain};

const OLDEST_GIT: [u32; 2] = [2, 34];

#[derive(Default)]
struct Findings {
    problems: usize,
}

impl Findings {
    fn ok(&self, topic: &str, detail: &str) {
        out(&format!("{} {topic:16} {}", style("ok     ").green(), clean(detail)));
    }

    /// Something that is missing, and counts as a problem only if a run would need it.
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
    let mut findings = Findings::default();
    git(&mut findings);
    gh(&mut findings);
    match super::options(project_args) {
        Ok(options) => {
            project(&mut findings, &options);
            agents(&mut findings, &options);
            checks(&mut findings, &options);
            sandboxes::try_gates(&mut findings, &options)?;
        }
        Err(error) => findings.judge("project", Err(error)),
    }
    match findings.problems {
        0 => out("\nReady. `ralph-flow --dry-run` shows what a run would do first."),
        count => out(&format!("\n{} to fix before a run.", text::counted(count, "problem"))),
    }
    Ok(u8::from(findings.problems > 0))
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

fn git(findings: &mut Findings) {
    match version("git", OLDEST_GIT) {
        (said, true) => findings.ok("git", &said),
        (said, false) => findings.lacks(true, "git", &said, "install git 2.34 or later"),
    }
}

fn gh(findings: &mut Findings) {
    let [major, minor] = TESTED_VERSION;
    match version("gh", TESTED_VERSION) {
        (said, true) => findings.ok("gh", &said),
        (said, false) => findings.lacks(
            false,
            "gh",
            &said,
            &format!("install {major}.{minor} or later for `pr` and `add --from`"),
        ),
    }
}

fn project(findings: &mut Findings, options: &Options) {
    let project = &options.project;
    if !project.in_git {
        findings.lacks(
            options.git.commit,
            "repository",
            "none, so no commits and no rollback",
            "run `git init`",
        );
    } else if let Err(error) = project.refuse_unknown_committer() {
        findings.lacks(options.git.commit, "repository", &error.to_string(), "");
    } else {
        findings.judge(
            "repository",
            project.refuse_unfinished_operation().map(|()| project.root.display().to_string()),
        );
    }
    match options.load_backlog() {
        Ok(backlog) => findings.ok("PRD", &text::counted(backlog.stories.len(), "story")),
        Err(error) => findings.lacks(options.backlog_path().exists(), "PRD", &format!("{error:#}"), ""),
    }
    if let Err(error) = preview::checked_templates(options, options.load_backlog().ok().as_ref()) {
        findings.judge("templates", Err(error));
    }
}

fn agents(findings: &mut Findings, options: &Options) {
    let programs: Vec<&Program> = options.agents.all().map(|config| &config.program).collect();
    let default = Kind::by_default().unwrap_or(Kind::Codex);
    for &kind in Kind::value_variants() {
        let is_used = programs.contains(&&Program::Known(kind))
            || (kind == default && programs.contains(&&Program::Auto));
        if !is_used && !matches!(kind, Kind::Codex | Kind::Claude) && kind.locate().is_none() {
            continue;
        }
        for diagnosis in agent::diagnose(kind) {
            let topic = format!("{kind} {}", diagnosis.topic);
            // Claude Code can work without its sandbox, with fewer rights.
            let is_needed = is_used
                && !(diagnosis.topic == "sandbox"
                    && (kind != Kind::Codex || options.agents.implementer.dangerous));
            if diagnosis.ok {
                findings.ok(&topic, &diagnosis.detail);
            } else {
                findings.lacks(is_needed, &topic, &diagnosis.detail, &diagnosis.fix);
            }
        }
    }
    let mut commands: Vec<&str> = programs.iter().filter_map(|program| program.command()).collect();
    commands.dedup();
    commands.into_iter().for_each(|line| command(findings, options, "agent command", line));
}

fn command(findings: &mut Findings, options: &Options, topic: &str, command: &str) {
    match verify::missing_tool(command, &options.project.dir) {
        None => findings.ok(topic, command),
        Some(program) => findings.lacks(
            true,
            topic,
            command,
            &format!("install `{program}`, or change the command in ralph-flow.toml"),
        ),
    }
}

fn checks(findings: &mut Findings, options: &Options) {
    let gates = options.tooling().combined();
    if gates.is_empty() {
        findings.lacks(
            false,
            "gates",
            "none found, so the reviewer judges \"Tests pass\"",
            "set [gates] in ralph-flow.toml",
        );
    }
    gates.iter().for_each(|(gate, line)| command(findings, options, &format!("{gate} gate"), line));
    options.verifying.basic.checks.iter().for_each(|line| command(findings, options, "check", line));
    if let Some(install) =
        toolchain::missing_install(&options.project.dir).filter(|_| options.config.setup.is_none())
    {
        findings.lacks(
            false,
            "dependencies",
            "not installed",
            &format!("run `{install}`, or make it `setup` in ralph-flow.toml"),
        );
    }
    if options.verifying.confine_checks {
        findings.judge("confined checks", Confinement::new(&options.project.dir).map(|_| "work".to_owned()));
    }
    match (&options.config.browser, browser::find_chromium()) {
        (Some(browser), _) => {
            findings.judge("browser", browser.locate().map(|path| path.display().to_string()))
        }
        (None, Some(path)) => findings
            .ok("browser", &format!("{}, unused until ralph-flow.toml has a [browser]", path.display())),
        (None, None) => {
            findings.lacks(false, "browser", "no Chromium", "install it if stories say \"Verify in browser\"")
        }
    }
}
