//! Calling a coding agent: argv out, activity and outcome in.
//!
//! Each CLI is one file in `cli/` that implements [`cli::Cli`]. [`Agent`] launches it, reads its stream, and
//! takes the fallbacks that should cost no attempt.

mod answer;
mod budget;
mod call;
mod chain;
mod cli;
mod commands;
mod doctor;
mod fault;
pub mod hooks;
mod placeholders;
#[cfg(test)]
mod recordings;
mod reset;
mod stream;
mod waits;

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use chrono::{DateTime, Local, Utc};
use serde::{Deserialize, Serialize};

pub use budget::Budget;
pub use call::Agent;
pub use chain::{AgentChain, Lineup};
pub use doctor::diagnose;

use crate::process::{self, Cancel};

/// An agent CLI with built-in support.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Codex,
    Claude,
    Gemini,
    Opencode,
}

impl Kind {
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

    /// The agent of a run that names none. A wrong `CODEX_BIN` still means Codex, so that it gets reported.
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

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(self.cli().facts().name)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Sandbox {
    ReadOnly,
    #[default]
    WorkspaceWrite,
    DangerFullAccess,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Program {
    /// Codex if it is installed, else Claude Code.
    Auto,
    Known(Kind),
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
pub struct Config {
    pub program: Program,
    pub model: Option<String>,
    pub sandbox: Sandbox,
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
pub struct Request<'a> {
    pub role: Role,
    pub prompt: &'a str,
    pub dir: &'a Path,
    pub env: &'a [(&'static str, String)],
    /// The JSON Schema of the answer, in the strict form: no other keys allowed, and only those at its top optional.
    pub schema: Option<&'a str>,
    /// The story's model. [`Config::model`] wins over it.
    pub model: Option<&'a str>,
    /// What Claude Code may run where it has no sandbox.
    pub checks: &'a [String],
    /// Attached where the CLI can do that, else made readable. The prompt should name them.
    pub images: &'a [PathBuf],
    /// Paths that the agent may not write to, where its sandbox can see to that.
    pub sealed: &'a [PathBuf],
    /// The prompt, the schema and the log are kept in files whose names start with this.
    pub log_stem: &'a Path,
    /// The story is close to being parked, so the stronger agent takes the call, if there is one.
    pub escalates: bool,
    pub cancel: Cancel,
}

impl Request<'_> {
    /// Not `with_extension`, as a story's id may hold a dot. Absolute, as the agent runs elsewhere.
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
    /// One call has ended.
    Finished { role: Role, agent: String, model: Option<String>, usage: Usage },
    /// A usage limit or an outage is being waited out.
    Waiting { reason: String, until: DateTime<Local> },
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    /// Input, cached or not, plus output.
    pub tokens: u64,
    pub cost_usd: Option<f64>,
}

impl Usage {
    pub fn add(&mut self, more: Self) {
        self.tokens = self.tokens.saturating_add(more.tokens);
        self.cost_usd = self.cost_usd.into_iter().chain(more.cost_usd).reduce(|sum, cost| sum + cost);
    }
}

#[derive(Debug)]
pub struct Reply {
    pub outcome: Outcome,
    /// The final message, or its end if it is very long.
    pub message: String,
    /// Fits the request's schema, except that keys may be missing or extra.
    pub answer: Option<serde_json::Value>,
    pub usage: Usage,
    /// The tool calls that the CLI refused.
    pub denied: Vec<String>,
    /// The model that was asked for, if one was.
    pub model: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// It ended in order, which says nothing of its work.
    Finished,
    Failed(String),
    TimedOut(String),
    Halted,
    /// A usage limit, and when it resets.
    Limited(Option<DateTime<Utc>>),
    /// An overload, or a server or network error.
    Outage(String),
    /// The cause and the fix.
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
