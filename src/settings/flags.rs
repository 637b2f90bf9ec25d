//! The options of a run. Each is also a key of `ralph-flow.toml`, which is parsed through this same type.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser as NonEmpty;
use clap::{Args, ValueEnum, value_parser};

use super::who::{ProgramParser, Who};
use crate::agent::{Program, SandboxMode};
use crate::verify::proof;

/// Which project, and which files in it.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Project")]
pub struct ProjectArgs {
    /// The project's folder [default: .]
    #[arg(long, value_name = "DIR")]
    pub project: Option<PathBuf>,
    /// The PRD or another tool's backlog, from the project's folder [default: prd.json]
    #[arg(long, value_name = "FILE")]
    pub prd: Option<PathBuf>,
    /// The tag of a task-master file [default: its current one]
    #[arg(long, value_name = "NAME", value_parser = NonEmpty::new())]
    pub tag: Option<String>,
    /// The notes that each attempt adds to [default: progress.txt]
    #[arg(long, value_name = "FILE")]
    pub progress: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum OnFail {
    Repair,
    Revert,
}

#[derive(Args, Clone, Debug, Default)]
pub struct Flags {
    #[command(flatten)]
    pub project_args: ProjectArgs,
    /// Run only this story
    #[arg(long, value_name = "ID", help_heading = "Project")]
    pub story: Option<String>,
    #[command(flatten)]
    pub agent: AgentArgs,
    #[command(flatten)]
    pub verifying: VerifyArgs,
    #[command(flatten)]
    pub git: GitArgs,
    #[command(flatten)]
    pub remote: RemoteArgs,
    #[command(flatten)]
    pub limits: LimitArgs,
    #[command(flatten)]
    pub output: OutputArgs,
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Agent")]
pub struct AgentArgs {
    /// The agent, or acp:SHELL for one that speaks the Agent Client Protocol [default: codex if it is installed, else claude]
    #[arg(long, value_name = "NAME", value_parser = ProgramParser, ignore_case = true, conflicts_with = "agent_cmd")]
    pub agent: Option<Program>,
    /// Any other agent: a shell command that reads the prompt on stdin
    #[arg(long, value_name = "SHELL", value_parser = command)]
    pub agent_cmd: Option<String>,
    /// Pass an argument on to the agent (repeatable)
    #[arg(long = "agent-arg", value_name = "ARG", allow_hyphen_values = true)]
    pub agent_args: Vec<String>,
    /// The model [default: the story's own `model`, else the agent's]
    #[arg(long, value_name = "M", value_parser = NonEmpty::new())]
    pub model: Option<String>,
    /// The effort for a story's first attempt, its second and so on, as in low,high [default: the agent's]
    #[arg(long, value_name = "LEVEL,...", value_delimiter = ',', value_parser = effort)]
    pub effort: Vec<String>,
    /// Start a new conversation for every call, repairs and second reviews too
    #[arg(long)]
    pub fresh: bool,
    /// Treat this share of a subscription's usage window as its limit
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    pub max_usage: Option<f64>,
    /// Who takes over at a usage limit or a lasting outage: AGENT, MODEL, AGENT:MODEL or acp:SHELL (repeatable)
    #[arg(long = "fallback", value_name = "WHO", value_parser = Who::parse)]
    pub fallbacks: Vec<Who>,
    /// Who takes over a story that is about to stall or to run out of attempts
    #[arg(long, value_name = "WHO", value_parser = Who::parse)]
    pub escalate: Option<Who>,
    /// What the agent may write [default: workspace-write]
    #[arg(long, value_name = "MODE", ignore_case = true)]
    pub sandbox: Option<SandboxMode>,
    /// No sandbox and no approvals
    #[arg(long)]
    pub dangerous: bool,
    /// Let the sandboxed agent install packages
    #[arg(long)]
    pub network: bool,
    /// Give the agent Playwright MCP
    #[arg(long)]
    pub browser_tools: bool,
}

/// The part of [`VerifyArgs`] that a loop under the Stop hook takes too.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Verifying")]
pub struct CheckArgs {
    /// A command that must pass, for every story or turn (repeatable)
    #[arg(long = "check", value_name = "SHELL", value_parser = command)]
    pub checks: Vec<String>,
    /// Let the agent change existing tests and check scripts
    #[arg(long)]
    pub allow_test_edits: bool,
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Verifying")]
pub struct VerifyArgs {
    #[command(flatten)]
    pub basic: CheckArgs,
    /// The agent that reviews, or acp:SHELL [default: the same one]
    #[arg(long, value_name = "NAME", value_parser = ProgramParser, ignore_case = true, conflicts_with = "reviewer_cmd")]
    pub reviewer: Option<Program>,
    /// Any other reviewer, as a shell command
    #[arg(long, value_name = "SHELL", value_parser = command)]
    pub reviewer_cmd: Option<String>,
    /// The reviewer's model
    #[arg(long, value_name = "M", value_parser = NonEmpty::new())]
    pub reviewer_model: Option<String>,
    /// Let commands alone decide
    #[arg(long)]
    pub no_review: bool,
    /// Whether a story's tests must notice its change; auto: if it names or adds tests [default: auto]
    #[arg(long, value_name = "MODE", ignore_case = true)]
    pub proof: Option<proof::Mode>,
    /// Park a story that has an unchecked criterion
    #[arg(long)]
    pub strict: bool,
    /// Put these files back if the agent changes them (repeatable)
    #[arg(long, value_name = "GLOB", value_parser = NonEmpty::new())]
    pub protect: Vec<String>,
    #[command(flatten)]
    pub confining: ConfineArgs,
}

#[derive(Args, Clone, Debug, Default)]
pub struct ConfineArgs {
    /// Let checks, setup and hooks write here too (repeatable)
    #[arg(long, value_name = "PATH")]
    pub writable: Vec<PathBuf>,
    /// Stop, rather than run a command that can't work confined
    #[arg(long)]
    pub confine_checks: bool,
    /// Let checks, setup and hooks write anywhere. No proof is tried
    #[arg(long, conflicts_with = "confine_checks")]
    pub no_confine: bool,
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Git")]
pub struct GitArgs {
    /// Make one commit for each story that passes
    #[arg(long)]
    pub commit: bool,
    /// Switch to the PRD's branchName, creating it if need be
    #[arg(long)]
    pub checkout_branch: bool,
    /// Whether the next attempt keeps a failed one's edits, or starts clean [default: repair]
    #[arg(long, value_name = "MODE", ignore_case = true)]
    pub on_fail: Option<OnFail>,
    /// Run this many stories at once; above 1, implies --worktree [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=64))]
    pub jobs: Option<u32>,
    /// Work in copies of the project or not at all, never in place; implies --commit
    #[arg(long)]
    pub worktree: bool,
    /// Work in your own tree, and not in a copy of it
    #[arg(long, conflicts_with = "worktree")]
    pub in_place: bool,
    /// Treat stories with no dependency keys as independent of each other
    #[arg(long)]
    pub independent: bool,
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Several machines")]
pub struct RemoteArgs {
    /// Run attempts on the workers of this Temporal server, such as localhost:7233; implies --worktree
    #[arg(long, value_name = "ADDRESS", value_parser = NonEmpty::new())]
    pub temporal: Option<String>,
    /// The workers' queue [default: ralph-flow]
    #[arg(long, value_name = "NAME", value_parser = NonEmpty::new())]
    pub queue: Option<String>,
    /// The git remote through which the work travels [default: origin]
    #[arg(long, value_name = "NAME", value_parser = NonEmpty::new())]
    pub remote: Option<String>,
}

/// The part of [`LimitArgs`] that a loop under the Stop hook takes too.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Limits")]
pub struct LoopLimitArgs {
    /// Attempts or turns in all; 0 is no limit [default: 10, or 3 for each open story if that is more]
    #[arg(long, value_name = "N")]
    pub max_iterations: Option<u32>,
    /// Give up on a story or loop after the same failure this many times in a row [default: 3]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub stall: Option<u32>,
    /// The whole run or loop, such as 90s, 30m or 2h [default: 12h]
    #[arg(long, value_name = "D", value_parser = duration)]
    pub timeout: Option<Duration>,
    /// One check [default: 15m]
    #[arg(long, value_name = "D", value_parser = duration)]
    pub check_timeout: Option<Duration>,
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Limits")]
pub struct LimitArgs {
    #[command(flatten)]
    pub basic: LoopLimitArgs,
    /// Attempts at one story [default: 5]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub max_attempts: Option<u32>,
    /// Split a story that stalls or runs out of attempts, once, instead of parking it
    #[arg(long)]
    pub auto_split: bool,
    /// One agent call [default: 45m]
    #[arg(long, value_name = "D", value_parser = duration)]
    pub agent_timeout: Option<Duration>,
    /// An agent's silence [default: 15m]
    #[arg(long, value_name = "D", value_parser = duration)]
    pub idle_timeout: Option<Duration>,
    /// Make no agent call once this many tokens are spent
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub max_tokens: Option<u64>,
    /// Make no agent call once this many dollars are spent
    #[arg(long, value_name = "USD", value_parser = dollars)]
    pub max_cost: Option<f64>,
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// Show the first story, its checks and its prompt, and do nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Print events as JSON lines on stdout
    #[arg(long)]
    pub json: bool,
    /// Carry on in the background once the run has started; `watch` follows it
    #[arg(long)]
    pub detach: bool,
    /// When only a person can unblock what is left, notify and wait for them, up to --timeout
    #[arg(long)]
    pub wait: bool,
    /// Run this when a story is parked, when the run waits for a person and when it ends, with the event as JSON on stdin
    #[arg(long, value_name = "SHELL", value_parser = command)]
    pub notify: Option<String>,
}

/// What a worker decides for itself. How a story is judged comes with each attempt.
#[derive(Args)]
pub struct WorkerArgs {
    /// The Temporal server, such as localhost:7233
    #[arg(long, value_name = "ADDRESS", value_parser = NonEmpty::new())]
    temporal: String,
    /// A repository to work on, by the URL of its remote (repeatable)
    #[arg(long = "repo", value_name = "URL", required = true, value_parser = NonEmpty::new())]
    pub repos: Vec<String>,
    /// How many attempts to run at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..=64))]
    pub slots: u8,
    /// The queue to take them from [default: ralph-flow]
    #[arg(long, value_name = "NAME", value_parser = NonEmpty::new())]
    queue: Option<String>,
    /// The agent that reviews, or acp:SHELL [default: the same one]
    #[arg(long, value_name = "NAME", value_parser = ProgramParser, ignore_case = true, conflicts_with = "reviewer_cmd")]
    reviewer: Option<Program>,
    /// Any other reviewer, as a shell command
    #[arg(long, value_name = "SHELL", value_parser = command)]
    reviewer_cmd: Option<String>,
    /// The reviewer's model
    #[arg(long, value_name = "M", value_parser = NonEmpty::new())]
    reviewer_model: Option<String>,
    #[command(flatten)]
    confining: ConfineArgs,
    /// One agent call [default: 45m]
    #[arg(long, value_name = "D", value_parser = duration)]
    agent_timeout: Option<Duration>,
    /// An agent's silence [default: 15m]
    #[arg(long, value_name = "D", value_parser = duration)]
    idle_timeout: Option<Duration>,
    #[command(flatten)]
    agent: AgentArgs,
}

impl WorkerArgs {
    pub fn into_flags(self) -> Flags {
        let Self { reviewer, reviewer_cmd, reviewer_model, confining, agent_timeout, idle_timeout, .. } =
            self;
        Flags {
            agent: self.agent,
            verifying: VerifyArgs { reviewer, reviewer_cmd, reviewer_model, confining, ..Default::default() },
            remote: RemoteArgs { temporal: Some(self.temporal), queue: self.queue, remote: None },
            limits: LimitArgs { agent_timeout, idle_timeout, ..Default::default() },
            ..Flags::default()
        }
    }
}

impl AgentArgs {
    pub(super) fn program(&self) -> Option<Program> {
        self.agent_cmd.clone().map(Program::Shell).or(self.agent.clone())
    }
}

impl VerifyArgs {
    pub(super) fn program(&self) -> Option<Program> {
        self.reviewer_cmd.clone().map(Program::Shell).or(self.reviewer.clone())
    }
}

impl GitArgs {
    pub fn jobs(&self) -> usize {
        self.jobs.unwrap_or(1) as usize
    }
}

impl LimitArgs {
    pub fn max_attempts(&self) -> u32 {
        self.max_attempts.unwrap_or(5)
    }

    pub fn stall(&self) -> u32 {
        self.basic.stall.unwrap_or(3)
    }

    pub fn timeout(&self) -> Duration {
        self.basic.timeout.unwrap_or(Duration::from_hours(12))
    }

    pub fn check_timeout(&self) -> Duration {
        self.basic.check_timeout.unwrap_or(Duration::from_mins(15))
    }
}

fn command(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("the command is empty") } else { Ok(text.to_owned()) }
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    // The text is put in lower case, because humantime takes `5M` for five months.
    let parsed = match text.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&text.trim().to_lowercase()).ok(),
    };
    parsed.filter(|duration| !duration.is_zero()).ok_or("give a time above zero, such as 90s, 30m or 2h")
}

fn dollars(text: &str) -> Result<f64, &'static str> {
    let amount = text.trim().trim_start_matches('$').parse::<f64>().ok();
    amount
        .filter(|amount| amount.is_finite() && *amount > 0.0)
        .ok_or("give an amount above zero, such as 5 or 0.50")
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim().trim_end_matches('%').trim_end().parse::<f64>().ok();
    // A share such as 0.8 would stop the run at its first call.
    percent
        .filter(|percent| (1.0..=100.0).contains(percent))
        .ok_or("give a percentage from 1 to 100, such as 80")
}

fn effort(text: &str) -> Result<String, String> {
    const LEVELS: [&str; 9] =
        ["none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra", "persistent"];
    let level = text.trim().to_lowercase();
    if LEVELS.contains(&&*level) { Ok(level) } else { Err(format!("give one of {}", LEVELS.join(", "))) }
}
