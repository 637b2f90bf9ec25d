//! The options of a run. Each is also a key of `ralph-flow.toml`, which is parsed through this same type.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser as NonEmpty;
use clap::{Args, ValueEnum, value_parser};

use crate::agent::{Kind, Program, Sandbox};

/// Which project, and which files in it.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Project")]
pub struct ProjectArgs {
    /// The project's folder [default: .]
    #[arg(long, value_name = "DIR")]
    pub project: Option<PathBuf>,
    /// The PRD, from the project's folder [default: prd.json]
    #[arg(long, value_name = "FILE")]
    pub prd: Option<PathBuf>,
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

    /// The agent [default: codex if it is installed, else claude]
    #[arg(
        long,
        value_name = "NAME",
        ignore_case = true,
        conflicts_with = "agent_cmd",
        help_heading = "Agent"
    )]
    pub agent: Option<Kind>,
    /// Any other agent: a shell command that reads the prompt on stdin
    #[arg(long, value_name = "SHELL", value_parser = command, help_heading = "Agent")]
    pub agent_cmd: Option<String>,
    /// Pass an argument on to the agent (repeatable)
    #[arg(long = "agent-arg", value_name = "ARG", allow_hyphen_values = true, help_heading = "Agent")]
    pub agent_args: Vec<String>,
    /// The model [default: the story's own `model`, else the agent's]
    #[arg(long, value_name = "M", value_parser = NonEmpty::new(), help_heading = "Agent")]
    pub model: Option<String>,
    /// What the agent may write [default: workspace-write]
    #[arg(long, value_name = "MODE", ignore_case = true, help_heading = "Agent")]
    pub sandbox: Option<Sandbox>,
    /// No sandbox and no approvals
    #[arg(long, help_heading = "Agent")]
    pub dangerous: bool,
    /// Let the sandboxed agent install packages
    #[arg(long, help_heading = "Agent")]
    pub network: bool,
    /// Give the agent Playwright MCP
    #[arg(long, help_heading = "Agent")]
    pub browser_tools: bool,

    /// A command that must pass for every story (repeatable)
    #[arg(long = "check", value_name = "SHELL", value_parser = command, help_heading = "Verifying")]
    pub checks: Vec<String>,
    /// The agent that reviews [default: the same one]
    #[arg(
        long,
        value_name = "NAME",
        ignore_case = true,
        conflicts_with = "reviewer_cmd",
        help_heading = "Verifying"
    )]
    pub reviewer: Option<Kind>,
    /// Any other reviewer, as a shell command
    #[arg(long, value_name = "SHELL", value_parser = command, help_heading = "Verifying")]
    pub reviewer_cmd: Option<String>,
    /// The reviewer's model
    #[arg(long, value_name = "M", value_parser = NonEmpty::new(), help_heading = "Verifying")]
    pub reviewer_model: Option<String>,
    /// Let commands alone decide
    #[arg(long, help_heading = "Verifying")]
    pub no_review: bool,
    /// Park a story that has an unchecked criterion
    #[arg(long, help_heading = "Verifying")]
    pub strict: bool,
    /// Put these files back if the agent changes them (repeatable)
    #[arg(long, value_name = "GLOB", value_parser = NonEmpty::new(), help_heading = "Verifying")]
    pub protect: Vec<String>,
    /// Let the agent change existing tests and check scripts
    #[arg(long, help_heading = "Verifying")]
    pub allow_test_edits: bool,
    /// Run checks in a sandbox that can write only to the project
    #[arg(long, help_heading = "Verifying")]
    pub confine_checks: bool,

    /// Make one commit for each story that passes
    #[arg(long, help_heading = "Git")]
    pub commit: bool,
    /// Switch to the PRD's branchName, creating it if need be
    #[arg(long, help_heading = "Git")]
    pub checkout_branch: bool,
    /// Whether the next attempt keeps a failed one's edits, or starts clean [default: repair]
    #[arg(long, value_name = "MODE", ignore_case = true, help_heading = "Git")]
    pub on_fail: Option<OnFail>,
    /// Run this many stories at once; above 1, implies --worktree [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=64), help_heading = "Git")]
    pub jobs: Option<u32>,
    /// Work in a worktree, away from your own files; implies --commit
    #[arg(long, help_heading = "Git")]
    pub worktree: bool,
    /// Treat stories with no dependency keys as independent of each other
    #[arg(long, help_heading = "Git")]
    pub independent: bool,

    /// Attempts in the whole run; 0 is no limit [default: 3 for each open story, at least 10]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    pub max_iterations: Option<u32>,
    /// Attempts at one story [default: 5]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Limits")]
    pub max_attempts: Option<u32>,
    /// Park a story after the same failure this many times in a row [default: 3]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Limits")]
    pub stall: Option<u32>,
    /// The whole run, such as 90s, 30m or 2h [default: 12h]
    #[arg(long, value_name = "D", value_parser = duration, help_heading = "Limits")]
    pub timeout: Option<Duration>,
    /// One agent call [default: 45m]
    #[arg(long, value_name = "D", value_parser = duration, help_heading = "Limits")]
    pub agent_timeout: Option<Duration>,
    /// An agent's silence [default: 15m]
    #[arg(long, value_name = "D", value_parser = duration, help_heading = "Limits")]
    pub idle_timeout: Option<Duration>,
    /// One check [default: 15m]
    #[arg(long, value_name = "D", value_parser = duration, help_heading = "Limits")]
    pub check_timeout: Option<Duration>,
    /// Make no agent call once this many tokens are spent
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..), help_heading = "Limits")]
    pub max_tokens: Option<u64>,
    /// Make no agent call once this many dollars are spent
    #[arg(long, value_name = "USD", value_parser = dollars, help_heading = "Limits")]
    pub max_cost: Option<f64>,

    /// Show the first story, its checks and its prompt, and do nothing
    #[arg(long, help_heading = "Output")]
    pub dry_run: bool,
    /// Print events as JSON lines on stdout
    #[arg(long, help_heading = "Output")]
    pub json: bool,
    /// Run this when a story is parked and when the run ends, with the event as JSON on stdin
    #[arg(long, value_name = "SHELL", value_parser = command, help_heading = "Output")]
    pub notify: Option<String>,
}

impl Flags {
    pub(super) fn named_agent(&self) -> Option<Program> {
        self.agent_cmd.clone().map(Program::Shell).or(self.agent.map(Program::Known))
    }

    pub(super) fn named_reviewer(&self) -> Option<Program> {
        self.reviewer_cmd.clone().map(Program::Shell).or(self.reviewer.map(Program::Known))
    }

    /// Fills in from the config file what was not given as a flag.
    pub(super) fn over(mut self, mut file: Self) -> Self {
        let configured = file.named_reviewer().or(file.named_agent());
        let chosen = self.named_reviewer().or(file.named_reviewer()).or(self.named_agent());
        if configured.zip(chosen).is_some_and(|(configured, chosen)| configured != chosen) {
            file.reviewer_model = None;
        }
        if self.agent.is_some() || self.agent_cmd.is_some() {
            let is_another = (&self.agent, &self.agent_cmd) != (&file.agent, &file.agent_cmd);
            if is_another && (file.agent.is_some() || file.agent_cmd.is_some()) {
                (file.model, file.agent_args) = (None, Vec::new());
            }
            (file.agent, file.agent_cmd) = (None, None);
        }
        if self.reviewer.is_some() || self.reviewer_cmd.is_some() {
            (file.reviewer, file.reviewer_cmd, file.no_review) = (None, None, false);
        }
        file.dangerous &= self.sandbox.is_none();
        if self.agent_args.is_empty() {
            self.agent_args = file.agent_args;
        }
        // A flag adds to these two, so that it never drops a safeguard by surprise.
        self.checks.splice(..0, file.checks);
        self.protect.extend(file.protect);

        macro_rules! fill {
            (values: $($($value:ident).+),+; switches: $($switch:ident),+) => {
                $(self.$($value).+ = self.$($value).+.or(file.$($value).+);)+
                $(self.$switch |= file.$switch;)+
            };
        }
        fill!(
            values: project_args.prd, project_args.progress, agent, agent_cmd, model, sandbox, reviewer, reviewer_cmd,
                reviewer_model, on_fail, jobs, max_iterations, max_attempts, stall, timeout, agent_timeout,
                idle_timeout, check_timeout, max_tokens, max_cost, notify;
            switches: dangerous, network, browser_tools, no_review, strict, allow_test_edits, confine_checks,
                commit, checkout_branch, worktree, independent
        );
        self
    }
}

pub fn command(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("the command is empty") } else { Ok(text.to_owned()) }
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    // In lower case, because humantime takes `5M` for five months.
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
