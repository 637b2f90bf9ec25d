//! Why a run ends, and what to do next.

use serde::{Deserialize, Serialize};

use crate::process::Cancel;
use crate::process::halt::{self, Halt};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Complete,
    MaxIterations,
    Timeout,
    Budget,
    Cancelled,
    Convergence,
    Blocked,
    AgentUnavailable,
    Interrupted,
}

impl std::fmt::Display for Reason {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::Complete => "complete",
            Self::MaxIterations => "max iterations",
            Self::Timeout => "timeout",
            Self::Budget => "budget",
            Self::Cancelled => "cancelled",
            Self::Convergence => "stalled",
            Self::Blocked => "blocked",
            Self::AgentUnavailable => "agent unavailable",
            Self::Interrupted => "interrupted",
        })
    }
}

/// An expected end of a run. It is deliberately not an error type, so `?` can't turn it into a fault.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stop {
    pub reason: Reason,
    pub message: String,
    pub next_step: String,
    /// Whether the project has been shown not to work in a copy. The run then goes on in place, if it may.
    #[serde(default)]
    pub is_immovable: bool,
    /// Whether nothing was left to run. The message then tells only how the stories stood, which may soon change.
    #[serde(default)]
    pub is_out_of_work: bool,
}

impl Stop {
    pub fn new(reason: Reason, message: impl Into<String>, next_step: impl Into<String>) -> Self {
        Self {
            reason,
            message: message.into(),
            next_step: next_step.into(),
            is_immovable: false,
            is_out_of_work: false,
        }
    }

    pub fn resumable(reason: Reason, message: impl Into<String>) -> Self {
        Self::new(reason, message, "Run the same command again to carry on.")
    }

    pub fn unavailable(cause: impl Into<String>) -> Self {
        let next_step = "Fix that and run again; `ralph-flow doctor` checks the set-up.";
        Self::new(Reason::AgentUnavailable, cause, next_step)
    }

    /// The stop for a switch of branch during the run. `now` is the branch that is checked out.
    pub fn branch_changed(now: Option<&str>) -> Self {
        let now = now.map_or("a detached HEAD".to_owned(), |branch| format!("branch {branch}"));
        let message = format!("The project is on {now}, and no longer on the branch that the run began on.");
        Self::new(Reason::Blocked, message, "Switch back, and run again.")
    }

    /// `why` completes the sentence "The project can't work in a copy, because …".
    pub fn immovable(why: impl std::fmt::Display) -> Self {
        let message = format!("The project can't work in a copy, because {why}.");
        let next_step = "Run one story at a time on this machine, with --in-place.";
        Self { is_immovable: true, ..Self::new(Reason::Blocked, message, next_step) }
    }

    /// The stop that a signal, `cancel` or the deadline has asked for, if any has.
    pub fn halted() -> Option<Self> {
        Some(match halt::requested()? {
            Halt::Signal(signal) => Self::resumable(Reason::Interrupted, format!("Signal {signal} arrived.")),
            Halt::Cancelled => Self::resumable(Reason::Cancelled, "Somebody ran `ralph-flow cancel`."),
            Halt::Deadline => Self::resumable(Reason::Timeout, "The run reached its --timeout."),
        })
    }

    /// Fails if this job, or the whole run, has been asked to stop.
    pub fn if_cancelled(cancel: &Cancel) -> std::result::Result<(), Self> {
        if !cancel.is_requested() {
            return Ok(());
        }
        Err(Self::halted().unwrap_or_else(|| Self::resumable(Reason::Cancelled, "The job was cancelled.")))
    }

    pub fn exit_code(&self) -> u8 {
        match (self.reason, halt::requested()) {
            (Reason::Complete, _) => 0,
            (Reason::AgentUnavailable, _) => 3,
            (Reason::Interrupted, Some(Halt::Signal(signal))) => 128 + signal as u8,
            _ => 1,
        }
    }
}

/// The two ways in which work can end early.
#[derive(Debug)]
pub enum StopOrFault {
    Stop(Stop),
    /// Something that should have worked did not, such as a write to a full disk.
    Fault(anyhow::Error),
}

pub type Result<T> = std::result::Result<T, StopOrFault>;

/// Tells a stop from a fault: a stop becomes a value, and a fault stays an error.
pub fn as_value<T>(result: Result<T>) -> anyhow::Result<std::result::Result<T, Stop>> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(StopOrFault::Stop(stop)) => Ok(Err(stop)),
        Err(StopOrFault::Fault(error)) => Err(error),
    }
}

impl From<Stop> for StopOrFault {
    fn from(stop: Stop) -> Self {
        Self::Stop(stop)
    }
}

impl From<anyhow::Error> for StopOrFault {
    fn from(error: anyhow::Error) -> Self {
        Self::Fault(error)
    }
}
