//! Naming one of a run's trees.

use serde::{Deserialize, Serialize};

/// Which of a run's trees: the user's own, or a copy by its number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Slot(Option<usize>);

impl Slot {
    pub const USERS: Self = Self(None);

    pub fn copy(number: usize) -> Self {
        Self(Some(number))
    }

    pub fn is_copy(self) -> bool {
        self.0.is_some()
    }

    /// The slot's number from 1, as `RALPH_SLOT` gives it. The user's tree counts as 1.
    pub fn number(self) -> usize {
        self.0.unwrap_or(1)
    }
}
