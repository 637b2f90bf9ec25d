//! Where a tree stands: on which branch and commit.

use std::path::Path;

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
    /// Reads `HEAD` without starting git, which saves two processes. `None` unless the branch is stored as a plain
    /// file.
    pub(super) fn from_files(git_dir: &Path, common_dir: &Path) -> Option<Self> {
        let read = |path| std::fs::read_to_string(path).ok().map(|text| text.trim_end().to_owned());
        let head = read(git_dir.join("HEAD"))?;
        let branch = head.strip_prefix("ref: ").map(str::to_owned);
        let commit = branch.as_ref().map_or(Some(head), |branch| read(common_dir.join(branch)))?;
        let is_id = matches!(commit.len(), 40 | 64) && commit.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_id.then_some(Self { branch, commit: Some(commit.into()) })
    }

    pub(super) fn reference(&self) -> &str {
        self.branch.as_deref().unwrap_or("HEAD")
    }

    pub fn branch_name(&self) -> Option<&str> {
        self.branch.as_deref()?.strip_prefix("refs/heads/")
    }
}
