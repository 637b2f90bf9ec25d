//! Why a commit was not made, and how the ending of a hook or a signer tells that.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::Leak;
use crate::base::text;
use crate::process::terminal::{self, Asked};
use crate::process::{Child, Ending, Transcript};

pub enum NotCommitted {
    /// Somebody else committed first.
    BranchMoved,
    /// The `pre-commit` hook objects to the content. Holds its output.
    ContentRefused(String),
    /// Something else went wrong, as with the message or the signature. Holds what was said.
    Failed(String),
    Leaks(Leak),
    /// The run was told to stop, or something killed a hook.
    Halted,
}

const NEEDS_TERMINAL: &str =
    "a hook or the signing key needs a terminal, and this run has none; run it in the foreground of one.";
const UNANSWERED: &str = "a hook or the signing key asked a question in the terminal, and nobody answered.";

/// Runs a hook or a signer, which may ask for the terminal. `refusal` says what its failure means.
pub(super) fn converse(
    child: Child,
    deadline: Instant,
    refusal: impl FnOnce(Ending, String) -> NotCommitted,
) -> Result<Result<String, NotCommitted>> {
    let mut transcript = Transcript::default();
    let child = child.timeout(deadline.saturating_duration_since(Instant::now())).patient();
    let (ending, asked) = child.converse(&mut transcript)?;
    let output = transcript.finish();
    Ok(match (ending, why_a_person_is_needed(ending, asked, &output)) {
        (Ending::Exited(0), _) => Ok(output),
        (Ending::Halted, _) => Err(NotCommitted::Halted),
        (Ending::Exited(code), _) if [libc::SIGKILL, libc::SIGTERM].contains(&(code - 128)) => {
            Err(NotCommitted::Halted)
        }
        (_, Some(why)) => Err(NotCommitted::Failed(format!("{why}\n{}", text::safe_tail(&output, 400)))),
        _ => Err(refusal(ending, output)),
    })
}

/// The message for a commit that failed because nobody could answer its question. No edit by the agent could fix that.
fn why_a_person_is_needed(ending: Ending, asked: Asked, output: &str) -> Option<&'static str> {
    // Only the last lines count. An earlier mention of the terminal is the warning of a hook that went on without one.
    let mut last_words = output.lines().rev().filter(|line| !line.trim().is_empty()).take(5);
    match (asked, ending) {
        (Asked::InVain, _) => Some(NEEDS_TERMINAL),
        (Asked::AndGotIt, Ending::TimedOut(_)) => Some(UNANSWERED),
        _ if last_words.any(|line| line.contains("/dev/tty")) && !terminal::exists() => Some(NEEDS_TERMINAL),
        _ => None,
    }
}

pub(super) fn deadline_after(timeout: Duration) -> Instant {
    Instant::now() + timeout.min(Duration::from_hours(24 * 365))
}
