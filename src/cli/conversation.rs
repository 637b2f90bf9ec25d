//! What the commands that start a loop inside a live conversation share.

use anyhow::{Context, Result};

use super::say;
use crate::agent::hooks;
use crate::git::Project;
use crate::hook::Started;
use crate::report::err;

/// The session that a new loop belongs to.
pub fn session(given: Option<&str>) -> Result<String> {
    let found = ids(&[CONVERSATION_IDS, TERMINAL_IDS].concat());
    given.map(str::to_owned).into_iter().chain(found).next().context(
        "there is no session to bind the loop to; type /ralph-loop in the conversation, or pass --session ID",
    )
}

/// Prints the task, for an agent that started the loop from its shell.
pub fn announce(project: &Project, started: &Started) {
    say(&started.briefing);
    err(&started.notice);
    if !hooks::is_installed(&project.dir) {
        err("This project's settings have no Stop hook of ours; add it with `ralph-flow hook install`.");
    }
}

/// What a slash command leads to.
pub enum SlashOutcome {
    Started(Started),
    /// A message for the user. The agent gets no turn.
    Told(String),
}

/// The values of those environment `variables` that are set and not empty.
pub fn ids(variables: &[&str]) -> Vec<String> {
    variables.iter().filter_map(|name| std::env::var(name).ok()).filter(|id| !id.is_empty()).collect()
}

pub const CONVERSATION_IDS: [&str; 2] = ["CLAUDE_CODE_SESSION_ID", "CODEX_THREAD_ID"];

pub const TERMINAL_IDS: [&str; 2] = ["TERM_SESSION_ID", "ITERM_SESSION_ID"];
