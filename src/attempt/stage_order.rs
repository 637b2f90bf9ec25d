//! Which stages there are, and the order in which they run.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    Secrets,
    Submodules,
    Conflicts,
    Commands,
    Browser,
    Promise,
    Criteria,
    KnownFailures,
    Change,
    TestEdits,
    Proof,
    Title,
    Earlier,
    Review,
    Audit,
}

impl Stage {
    /// The stages of an ordinary attempt, in order. A stage runs only if those before it found no failure.
    pub const ALL: &[Self] = &[
        Self::Secrets,
        Self::Submodules,
        Self::Conflicts,
        Self::Commands,
        Self::Browser,
        Self::Promise,
        Self::Criteria,
        Self::KnownFailures,
        Self::Change,
        Self::TestEdits,
        Self::Proof,
        Self::Title,
        Self::Earlier,
        Self::Review,
    ];

    /// The stages that run again when a story that has passed is put on top of other stories.
    pub const ON_NEW_TIP: &[Self] = &[Self::Commands, Self::Browser];

    /// The stages that judge a story which something else has marked done.
    pub const AUDIT: &[Self] = &[Self::Criteria, Self::Audit, Self::Review];
}
