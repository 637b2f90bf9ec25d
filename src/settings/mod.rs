//! Flags and `ralph-flow.toml`, resolved once into [`Options`]. Flags beat the file.

mod file;
mod flags;
mod merge;
mod options;
mod who;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
pub use flags::{CheckArgs, Flags, LimitArgs, LoopLimitArgs, OnFail, ProjectArgs, WorkerArgs};
pub use options::{DEFAULT_ITERATIONS, ITERATIONS_PER_STORY, Options, PROMPT_NAME, Source};

use self::flags::ConfineArgs;
use self::who::Who;
use crate::agent::{self, Lineup, Program};
use crate::backlog::Format;
use crate::base::files;
use crate::git::Project;
use crate::sandbox::{self, Sandbox};

pub const CONFIG_FILE: &str = "ralph-flow.toml";

pub fn resolve(mut project: Project, flags: &Flags) -> Result<Options> {
    let (configured, config) = file::load(&project.dir.join(CONFIG_FILE))?;
    let flags = flags.clone().over(configured);
    let agents = agents(&flags);
    let Flags { project_args, story, agent: _, verifying, git, remote, limits, output } = flags;
    if remote.temporal.is_none() && (remote.queue.is_some() || remote.remote.is_some()) {
        bail!("--queue and --remote are for workers, so they need --temporal ADDRESS");
    }
    if git.in_place && git.worktree {
        bail!(
            "--in-place runs one story at a time in your own tree, so it can't go with --jobs, --worktree or --temporal"
        );
    }
    if limits.basic.max_iterations == Some(0) && limits.basic.timeout.is_none() {
        bail!("--max-iterations 0 means no limit, so it needs an explicit --timeout");
    }
    project.sandbox = Sandbox::new(confinement(&verifying.confining, &project.dir)).into();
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
        agents,
        verifying,
        git,
        remote,
        limits,
        output,
        config,
    })
}

fn confinement(
    ConfineArgs { writable, confine_checks, no_confine }: &ConfineArgs,
    project: &Path,
) -> sandbox::SandboxSettings {
    let absolute = |path: &PathBuf| {
        let in_home = ["~", "$HOME"].iter().find_map(|home| path.strip_prefix(home).ok());
        std::env::home_dir().zip(in_home).map_or_else(|| project.join(path), |(home, rest)| home.join(rest))
    };
    sandbox::SandboxSettings {
        writable: writable.iter().map(absolute).collect(),
        confine_checks: *confine_checks,
        no_confine: *no_confine,
    }
}

fn agents(Flags { agent: args, verifying, limits, .. }: &Flags) -> Lineup {
    let agent = agent::AgentConfig {
        program: args.program().unwrap_or(Program::Auto),
        model: args.model.clone(),
        efforts: args.effort.clone(),
        is_always_fresh: args.fresh,
        max_usage: args.max_usage,
        sandbox: args.sandbox.unwrap_or_default(),
        dangerous: args.dangerous,
        network: args.network,
        browser_tools: args.browser_tools,
        args: args.agent_args.clone(),
        timeout: limits.agent_timeout.unwrap_or(Duration::from_mins(45)),
        idle_timeout: limits.idle_timeout.unwrap_or(Duration::from_mins(15)),
    };
    let reviewer = Who { program: verifying.program(), model: verifying.reviewer_model.clone() };
    Lineup {
        reviewer: (!verifying.no_review).then(|| reviewer.in_place_of(&agent)),
        escalation: args.escalate.as_ref().map(|who| who.in_place_of(&agent)),
        fallbacks: args.fallbacks.iter().map(|who| who.in_place_of(&agent)).collect(),
        implementer: agent,
    }
}
