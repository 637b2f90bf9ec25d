//! The reasons for which a check is run.

use serde::{Deserialize, Serialize};

/// Why a check was run. It is the `stage` of a `check_finished` event.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckPhase {
    Setup,
    Baseline,
    Story,
    /// Without the story's change to the source.
    OldSource,
    /// With the tests and settings as they were before the story.
    OldTests,
    Mutant,
    /// With nonsense in some files, to see whether the tests load them.
    Garbled,
    /// With the files as the story left them, between or after the runs on other code.
    TrueSource,
    Landing,
    Closing,
}

impl CheckPhase {
    /// Whether the code is not the story's, so that a failure is no fault.
    pub fn is_on_other_code(self) -> bool {
        matches!(self, Self::OldSource | Self::OldTests | Self::Mutant | Self::Garbled)
    }

    /// What the terminal prints before the command.
    pub fn label(self) -> &'static str {
        match self {
            Self::Setup => "setup: ",
            Self::Baseline => "before any work: ",
            Self::OldSource => "on the old source: ",
            Self::OldTests => "with the old tests: ",
            Self::Mutant => "on a mutant: ",
            Self::Garbled => "with a file garbled: ",
            Self::TrueSource => "on the true source: ",
            Self::Landing => "on the new tip: ",
            Self::Story | Self::Closing => "",
        }
    }
}
