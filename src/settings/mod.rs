//! Flags and `ralph-flow.toml`, resolved once into [`Options`]. Flags beat the file.

mod file;
mod flags;
mod merge;
mod options;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
pub use flags::{CheckArgs, Flags, LimitArgs, LoopLimitArgs, OnFail, ProjectArgs};
pub use options::{ITERATIONS_PER_STORY, Options, PROMPT_NAME, Source};

use crate::agent::{self, Program};
use crate::backlog::Format;
use crate::base::files;
use crate::workspace::Project;

pub const CONFIG_FILE: &str = "ralph-flow.toml";

pub fn resolve(project: Project, flags: &Flags) -> Result<Options> {
    let (configured, config) = file::load(&project.dir.join(CONFIG_FILE))?;
    let flags = flags.clone().over(configured);
    let (agent, reviewer) = agents(&flags);
    let Flags { project_args, story, agent: _, verifying, git, limits, output } = flags;
    if limits.basic.max_iterations == Some(0) && limits.basic.timeout.is_none() {
        bail!("--max-iterations 0 means no limit, so it needs an explicit --timeout");
    }
    let in_project = |path: &Option<PathBuf>, default: &str| {
        files::resolved(&project.dir.join(path.as_deref().unwrap_or(Path::new(default))))
    };
    let (format, path) =
        Format::detect(in_project(&project_args.prd, "prd.json"), project_args.tag.as_deref())?;
    Ok(Options {
        source: Source::File(format, path),
        progress: in_project(&project_args.progress, "progress.txt"),
        instructions: String::new(),
        project,
        story,
        agent,
        reviewer,
        verifying,
        git,
        limits,
        output,
        config,
    })
}

fn agents(Flags { agent: args, verifying, limits, .. }: &Flags) -> (agent::Config, Option<agent::Config>) {
    let agent = agent::Config {
        program: args.program().unwrap_or(Program::Auto),
        model: args.model.clone(),
        sandbox: args.sandbox.unwrap_or_default(),
        dangerous: args.dangerous,
        network: args.network,
        browser_tools: args.browser_tools,
        args: args.agent_args.clone(),
        timeout: limits.agent_timeout.unwrap_or(Duration::from_mins(45)),
        idle_timeout: limits.idle_timeout.unwrap_or(Duration::from_mins(15)),
    };
    // One agent's model and arguments mean nothing to another.
    let mut reviewer = match verifying.program().filter(|other| *other != agent.program) {
        Some(program) => agent::Config { program, model: None, args: Vec::new(), ..agent.clone() },
        None => agent.clone(),
    };
    reviewer.model = verifying.reviewer_model.clone().or(reviewer.model);
    (agent, (!verifying.no_review).then_some(reviewer))
}
