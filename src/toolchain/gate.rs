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

impl Gate {
    pub const ALL: [Gate; 5] = [Gate::Typecheck, Gate::Test, Gate::Lint, Gate::Build, Gate::Format];
}

impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
