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

use self::who::Who;
use crate::agent::{self, Lineup, Program};
use crate::backlog::Format;
use crate::base::files;
use crate::workspace::Project;

pub const CONFIG_FILE: &str = "ralph-flow.toml";

pub fn resolve(project: Project, flags: &Flags) -> Result<Options> {
    let (configured, config) = file::load(&project.dir.join(CONFIG_FILE))?;
    let flags = flags.clone().over(configured);
    let agents = agents(&flags);
    let Flags { project_args, story, agent: _, verifying, git, remote, limits, output } = flags;
    if remote.temporal.is_none() && (remote.queue.is_some() || remote.remote.is_some()) {
        bail!("--queue and --remote are for workers, so they need --temporal ADDRESS");
    }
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
        agents,
        verifying,
        git,
        remote,
        limits,
        output,
        config,
    })
}

fn agents(Flags { agent: args, verifying, limits, .. }: &Flags) -> Lineup {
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
    let reviewer = Who { program: verifying.program(), model: verifying.reviewer_model.clone() };
    Lineup {
        reviewer: (!verifying.no_review).then(|| reviewer.in_place_of(&agent)),
        escalation: args.escalate.as_ref().map(|who| who.in_place_of(&agent)),
        fallbacks: args.fallbacks.iter().map(|who| who.in_place_of(&agent)).collect(),
        implementer: agent,
    }
}
