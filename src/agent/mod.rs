//! Calling a coding agent: building its command line, and reading its activity and outcome from its output.
//!
//! Each CLI is one file in `cli/` that implements [`cli::Cli`]. [`Agent`] launches it, reads its stream, and
//! takes the fallbacks that should cost no attempt.

mod answer;
mod budget;
mod chain;
mod cli;
mod commands;
mod doctor;
mod facts;
mod fault;
pub mod hooks;
mod placeholders;
mod ready;
#[cfg(test)]
mod recordings;
mod reset;
mod sessions;
mod stream;
mod usage;
mod waits;

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use chrono::{DateTime, Local, Utc};
use serde::{Deserialize, Serialize};

pub use budget::Budget;
pub use chain::{AgentChain, Lineup};
pub use doctor::diagnose;
pub use ready::Agent;
pub use usage::{Usage, Window};

use crate::base::relocation::Relocation;
use crate::process::{self, Cancel, Fence};

/// An agent CLI with built-in support.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum AgentKind {
    Codex,
    Claude,
    Gemini,
    Opencode,
}

impl AgentKind {
    fn cli(self) -> &'static dyn cli::Cli {
        match self {
            Self::Codex => &cli::codex::Codex,
            Self::Claude => &cli::claude::Claude,
            Self::Gemini => &cli::gemini::Gemini,
            Self::Opencode => &cli::opencode::Opencode,
        }
    }

    /// The program that `CODEX_BIN` or its like names, else the one on PATH.
    pub fn locate(self) -> Option<PathBuf> {
        process::which(self.named_program().unwrap_or_else(|| self.to_string().into()))
    }

    /// The agent of a run that names none. A wrong `CODEX_BIN` still means Codex, so that the mistake gets reported.
    pub fn by_default() -> Option<Self> {
        let is_there = |kind: &Self| kind.named_program().is_some() || kind.locate().is_some();
        [Self::Codex, Self::Claude].into_iter().find(is_there)
    }

    fn variable(self) -> String {
        format!("{}_BIN", self.to_string().to_uppercase())
    }

    fn named_program(self) -> Option<PathBuf> {
        std::env::var_os(self.variable()).filter(|name| !name.is_empty()).map(Into::into)
    }
}

impl fmt::Display for AgentKind {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(self.cli().facts().name)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum SandboxMode {
    ReadOnly,
    #[default]
    WorkspaceWrite,
    DangerFullAccess,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Program {
    /// Codex if it is installed, else Claude Code.
    Auto,
    Known(AgentKind),
    Shell(String),
    /// A shell command that speaks the Agent Client Protocol.
    Acp(String),
}

impl Program {
    /// The user's own shell command, if it is one.
    pub fn command(&self) -> Option<&str> {
        match self {
            Self::Shell(command) | Self::Acp(command) => Some(command),
            Self::Auto | Self::Known(_) => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct AgentConfig {
    pub program: Program,
    pub model: Option<String>,
    /// The effort for a story's first attempt, its second and so on. The last one holds for all later attempts.
    pub efforts: Vec<String>,
    /// Whether every call starts a conversation of its own.
    pub is_always_fresh: bool,
    /// The percentage of a subscription's window that counts as its limit.
    pub max_usage: Option<f64>,
    pub sandbox: SandboxMode,
    pub dangerous: bool,
    pub network: bool,
    pub browser_tools: bool,
    pub args: Vec<String>,
    pub timeout: Duration,
    pub idle_timeout: Duration,
}

/// Reviewers and planners are read-only wherever the CLI can be, even with `--dangerous`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Role {
    Implement,
    Review,
    Plan,
}

impl fmt::Display for Role {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(match self {
            Self::Implement => "implement",
            Self::Review => "review",
            Self::Plan => "plan",
        })
    }
}

/// The agent can't work at all. Holds the cause and the fix.
#[derive(Debug)]
pub struct Unavailable(pub String);

impl fmt::Display for Unavailable {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Unavailable {}

#[derive(Clone)]
pub struct AgentRequest<'a> {
    pub role: Role,
    pub prompt: &'a str,
    /// The line of the prompt at which its story begins. What comes before is the same for every story.
    pub heading: Option<&'a str>,
    /// A shorter prompt, which is used instead if the agent that gets the call can continue its conversation.
    pub sequel: Option<Sequel<'a>>,
    /// Which of a story's attempts it is, from 1. That decides an implementer's effort.
    pub attempt: u32,
    /// How many more stories the run has that will need a call like this one.
    pub stories_to_come: usize,
    /// The folder that the agent works in.
    pub dir: &'a Path,
    /// Set if `dir` is in a copy of the project.
    pub relocation: Option<&'a Relocation>,
    pub env: &'a [(&'static str, String)],
    /// The JSON Schema of the answer, in the strict form: no other keys allowed, and only those at its top optional.
    pub schema: Option<&'a str>,
    /// The story's model. [`AgentConfig::model`] wins over it.
    pub model: Option<&'a str>,
    /// The commands that Claude Code may run where it has no sandbox.
    pub checks: &'a [String],
    /// These images are attached where the CLI can do that, and else made readable. The prompt should name them.
    pub images: &'a [PathBuf],
    /// Paths that the agent may not write to, where its sandbox can see to that.
    pub sealed: &'a [PathBuf],
    /// Confines an agent whose own sandbox can't start. It is given the places where that agent keeps its state.
    pub confine: &'a dyn Fn(Vec<PathBuf>) -> anyhow::Result<Fence>,
    /// The prompt, the schema and the log are kept in files whose names start with this.
    pub log_stem: &'a Path,
    /// The story is close to being parked, so the stronger agent takes the call, if there is one.
    pub escalates: bool,
    pub cancel: Cancel,
}

/// A prompt that continues an earlier conversation, and so says only what is new.
#[derive(Clone, Copy)]
pub struct Sequel<'a> {
    /// See [`Reply::conversation`].
    pub conversation: &'a str,
    pub prompt: &'a str,
}

impl<'a> AgentRequest<'a> {
    /// The prompt in two parts, of which the first is the same for every story.
    fn rules_and_story(&self) -> Option<(&'a str, &'a str)> {
        let at = self.prompt.find(&format!("\n{}\n", self.heading?))?;
        Some(self.prompt.split_at(at + 1)).filter(|(rules, _)| !rules.trim().is_empty())
    }

    /// The path of one of the call's files. The extension is added, because a story's id may hold a dot. The path is
    /// absolute, because the agent runs in another folder.
    fn file(&self, extension: &str) -> PathBuf {
        let path = self.log_stem.with_added_extension(extension);
        std::path::absolute(&path).unwrap_or(path)
    }
}

#[derive(Serialize, Deserialize)]
pub enum Activity {
    /// One short line: a command, an edit, a message or a retry.
    Doing(String),
    /// A fallback was taken.
    Warning(String),
    /// What the call that is under way has spent so far.
    Spending(Usage),
    /// One call has ended.
    Finished { role: Role, agent: String, model: Option<String>, usage: Usage },
    /// A usage limit or an outage is being waited out.
    Waiting { reason: String, until: DateTime<Local> },
}

#[derive(Debug)]
pub struct Reply {
    pub outcome: Outcome,
    /// The final message, or its end if it is very long.
    pub message: String,
    /// The JSON answer. It fits the request's schema, except that keys may be missing or extra.
    pub answer: Option<serde_json::Value>,
    pub usage: Usage,
    /// The tool calls that the CLI refused.
    pub denied: Vec<String>,
    /// The model that was asked for, if one was.
    pub model: Option<String>,
    /// The id by which a later call may continue this one.
    pub conversation: Option<String>,
    /// What the CLI has said of the subscription's windows.
    pub windows: Vec<Window>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// The call ended normally, which says nothing of the quality of the work.
    Finished,
    Failed(String),
    TimedOut(String),
    Halted,
    /// A usage limit, and when it resets.
    Limited(Option<DateTime<Utc>>),
    /// An overload, or a server or network error.
    Outage(String),
    /// The agent can't work at all. Holds the cause and the fix.
    Unavailable(String),
}

/// One finding of `doctor`.
#[derive(Debug)]
pub struct Diagnosis {
    pub topic: &'static str,
    pub ok: bool,
    pub detail: String,
    pub fix: String,
}

impl AgentConfig {
    /// Whether the user has let the agent use the network. An agent with no sandbox can do so regardless.
    pub fn may_use_network(&self) -> bool {
        self.network || self.dangerous || self.sandbox == SandboxMode::DangerFullAccess
    }
}
