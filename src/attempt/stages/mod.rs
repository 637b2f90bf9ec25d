//! The stages that judge an attempt. Each is one file with one function, which adds findings.

mod audit;
mod browser;
mod change;
mod commands;
mod criteria;
mod earlier;
mod promise;
mod proof;
mod review;
mod submodules;
mod test_edits;

use serde::{Deserialize, Serialize};

pub(super) use self::review::bare_context as bare_review_context;
use super::Attempt;
use crate::stop;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    Submodules,
    Commands,
    Browser,
    Promise,
    Criteria,
    Change,
    TestEdits,
    Proof,
    Earlier,
    Review,
    Audit,
}

impl Stage {
    /// In the order in which they run. A stage runs only if those before it found no failure.
    pub const ALL: &[Self] = &[
        Self::Submodules,
        Self::Commands,
        Self::Browser,
        Self::Promise,
        Self::Criteria,
        Self::Change,
        Self::TestEdits,
        Self::Proof,
        Self::Earlier,
        Self::Review,
    ];

    /// Those that run again when a story that has passed is put on top of other stories.
    pub const ON_NEW_TIP: &[Self] = &[Self::Commands, Self::Browser];

    /// Those that judge a story which something else has marked done.
    pub const AUDIT: &[Self] = &[Self::Criteria, Self::Audit, Self::Review];

    pub(super) fn run(self, attempt: &mut Attempt) -> stop::Result<()> {
        match self {
            Self::Submodules => submodules::run(attempt),
            Self::Commands => commands::run(attempt),
            Self::Browser => browser::run(attempt),
            Self::Promise => promise::run(attempt),
            Self::Criteria => criteria::run(attempt),
            Self::Change => change::run(attempt),
            Self::TestEdits => test_edits::run(attempt),
            Self::Proof => proof::run(attempt),
            Self::Earlier => earlier::run(attempt),
            Self::Review => review::run(attempt),
            Self::Audit => audit::run(attempt),
        }
    }
}

/// Why a check was run. It is the `stage` of a `check_finished` event.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckPhase {
    Setup,
    Baseline,
    Story,
    /// Without the story's change to the source.
    OldSource,
    Mutant,
    /// Between or after those two, with the source as the story left it.
    TrueSource,
    Landing,
    Closing,
}

impl CheckPhase {
    /// Whether the code is not the story's, so that a failure is no fault.
    pub fn is_on_other_code(self) -> bool {
        matches!(self, Self::OldSource | Self::Mutant)
    }

    /// What the terminal prints before the command.
    pub fn label(self) -> &'static str {
        match self {
            Self::Setup => "setup: ",
            Self::Baseline => "before any work: ",
            Self::OldSource => "on the old source: ",
            Self::Mutant => "on a mutant: ",
            Self::TrueSource => "on the true source: ",
            Self::Landing => "on the new tip: ",
            Self::Story | Self::Closing => "",
        }
    }
}
