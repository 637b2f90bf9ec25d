//! The checks that every project has, whatever command it uses for them.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Gate {
    Typecheck,
    Test,
    Lint,
    Build,
    Format,
}

/// The shell command of each gate that has one.
pub type Gates = BTreeMap<Gate, String>;

/// For each gate that was tried before any work: `None` if it passed, else the signature of its failure.
pub type Baseline = BTreeMap<Gate, Option<String>>;

impl Gate {
    pub const ALL: [Gate; 5] = [Gate::Typecheck, Gate::Test, Gate::Lint, Gate::Build, Gate::Format];

    /// Whether it failed before any work.
    pub fn is_red(self, baseline: &Baseline) -> bool {
        baseline.get(&self).is_some_and(Option::is_some)
    }
}

impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Gate::Typecheck => "typecheck",
            Gate::Test => "test",
            Gate::Lint => "lint",
            Gate::Build => "build",
            Gate::Format => "format",
        })
    }
}
