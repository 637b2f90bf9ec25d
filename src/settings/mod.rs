//! Flags and `ralph-flow.toml`, resolved once into the engine's [`Options`]. Flags beat the file.

mod file;
mod flags;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
pub use flags::{Flags, ProjectArgs, command, duration};

use crate::agent::{self, Program};
use crate::backlog::Format;
use crate::base::files;
use crate::engine::{CONFIG_FILE, Options, Source};
use crate::verify::gate::Gate;
use crate::workspace::Project;

const MINUTE: Duration = Duration::from_secs(60);

pub fn resolve(project: Project, flags: &Flags) -> Result<Options> {
    let config = file::load(&project.dir.join(CONFIG_FILE))?;
    let flags = flags.clone().over(config.flags);
    if flags.max_iterations == Some(0) && flags.timeout.is_none() {
        bail!("--max-iterations 0 means no limit, so it needs an explicit --timeout");
    }
    let in_project = |path: &Option<PathBuf>, default: &str| {
        files::resolved(&project.dir.join(path.as_deref().unwrap_or(Path::new(default))))
    };
    let (agent, reviewer) = agents(&flags);
    let jobs = flags.jobs.unwrap_or(1) as usize;
    let worktree = flags.worktree || jobs > 1;
    Ok(Options {
        source: Source::File(Format::Prd, in_project(&flags.project_args.prd, "prd.json")),
        progress: in_project(&flags.project_args.progress, "progress.txt"),
        instructions: String::new(),
        story: flags.story,
        agent,
        reviewer,
        checks: flags.checks,
        gates: config.gates,
        always: config.always.unwrap_or(vec![Gate::Typecheck, Gate::Test]),
        browser: config.browser,
        setup: config.setup.filter(|command| !command.trim().is_empty()),
        strict: flags.strict,
        protect: flags.protect,
        allow_test_edits: flags.allow_test_edits,
        confine_checks: flags.confine_checks,
        commit: flags.commit || worktree,
        commit_message: config.commit_message.unwrap_or("feat: [{{ id }}] - {{ title }}".to_owned()),
        checkout_branch: flags.checkout_branch,
        revert_on_fail: flags.on_fail == Some(flags::OnFail::Revert),
        jobs,
        worktree,
        independent: flags.independent,
        copy: config.copy,
        max_iterations: flags.max_iterations,
        max_attempts: flags.max_attempts.unwrap_or(5),
        stall: flags.stall.unwrap_or(3),
        timeout: flags.timeout.unwrap_or(12 * 60 * MINUTE),
        check_timeout: flags.check_timeout.unwrap_or(15 * MINUTE),
        max_tokens: flags.max_tokens,
        max_cost: flags.max_cost,
        notify: flags.notify,
        project,
    })
}

fn agents(flags: &Flags) -> (agent::Config, Option<agent::Config>) {
    let agent = agent::Config {
        program: flags.named_agent().unwrap_or(Program::Auto),
        model: flags.model.clone(),
        sandbox: flags.sandbox.unwrap_or_default(),
        dangerous: flags.dangerous,
        network: flags.network,
        browser_tools: flags.browser_tools,
        args: flags.agent_args.clone(),
        timeout: flags.agent_timeout.unwrap_or(45 * MINUTE),
        idle_timeout: flags.idle_timeout.unwrap_or(15 * MINUTE),
    };
    // One agent's model and arguments mean nothing to another.
    let mut reviewer = match flags.named_reviewer().filter(|other| *other != agent.program) {
        Some(program) => agent::Config { program, model: None, args: Vec::new(), ..agent.clone() },
        None => agent.clone(),
    };
    reviewer.model = flags.reviewer_model.clone().or(reviewer.model);
    (agent, (!flags.no_review).then_some(reviewer))
}
