//! Why a run ends, and what to do next.

use crate::agent::Unavailable;
use crate::journal::Reason;
use crate::process::halt::{self, Halt};

const RUN_AGAIN: &str = "Run the same command again to carry on.";

/// Travels as an error, so that `?` carries it up from wherever the run learns that it must end.
#[derive(Clone, Debug)]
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
        Self::new(reason, message, RUN_AGAIN)
    }

    pub fn unavailable(cause: impl Into<String>) -> Self {
        Self::new(
            Reason::AgentUnavailable,
            cause,
            "Fix that and run again; `ralph-flow doctor` checks the set-up.",
        )
    }

    /// Fails if the run has been asked to stop.
    pub fn if_halted() -> Result<(), Self> {
        match halt::requested() {
            None => Ok(()),
            Some(Halt::Signal(signal)) => {
                Err(Self::resumable(Reason::Interrupted, format!("Signal {signal} arrived.")))
            }
            Some(Halt::Cancelled) => {
                Err(Self::resumable(Reason::Cancelled, "Somebody ran `ralph-flow cancel`."))
            }
            Some(Halt::Deadline) => Err(Self::resumable(Reason::Timeout, "The run reached its --timeout.")),
        }
    }

    /// The stop that an error stands for, or the error if it is a fault.
    pub fn from_error(error: anyhow::Error) -> anyhow::Result<Self> {
        error.downcast().or_else(|error| error.downcast().map(|Unavailable(cause)| Self::unavailable(cause)))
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

impl std::fmt::Display for Stop {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Stop {}
