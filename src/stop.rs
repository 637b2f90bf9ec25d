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
        let name = serde_json::to_value(self).unwrap_or_default();
        formatter.write_str(&name.as_str().unwrap_or_default().replace('_', " "))
    }
}

/// An expected end of a run. It is deliberately not an error type, so `?` can't turn it into a fault.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stop {
    pub reason: Reason,
    pub message: String,
    pub next_step: String,
}

impl Stop {
    pub fn new(reason: Reason, message: impl Into<String>, next_step: impl Into<String>) -> Self {
        Self { reason, message: message.into(), next_step: next_step.into() }
    }

    pub fn resumable(reason: Reason, message: impl Into<String>) -> Self {
        Self::new(reason, message, "Run the same command again to carry on.")
    }

    pub fn unavailable(cause: impl Into<String>) -> Self {
        let next_step = "Fix that and run again; `ralph-flow doctor` checks the set-up.";
        Self::new(Reason::AgentUnavailable, cause, next_step)
    }

    pub fn branch_changed() -> Self {
        let message = "The project is no longer on the branch that the run began on.";
        Self::new(Reason::Blocked, message, "Switch back, and run again.")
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

/// Tells the two apart: a stop becomes a value, and a fault stays an error.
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
