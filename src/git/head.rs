//! Where a tree stands: on which branch and commit.

use serde::{Deserialize, Serialize};

use super::CommitId;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    /// The full name of the branch; `None` when detached.
    pub branch: Option<String>,
    /// `None` on a branch with no commit yet.
    pub commit: Option<CommitId>,
}

impl Head {
    pub(super) fn reference(&self) -> &str {
        self.branch.as_deref().unwrap_or("HEAD")
    }

    pub fn branch_name(&self) -> Option<&str> {
        self.branch.as_deref()?.strip_prefix("refs/heads/")
    }
}
