//! Reading the user's stash.

use serde::{Deserialize, Serialize};

use super::{CommitId, Delta, Objects, Project};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stashed {
    pub commit: CommitId,
}

/// The entries of the user's stash, oldest first.
pub fn entries(project: &Project) -> Vec<Stashed> {
    if !["logs/refs/stash", "reftable"].iter().any(|name| project.common_dir.join(name).exists()) {
        return Vec::new();
    }
    let log = ["log", "-g", "--no-show-signature", "--format=%H", "refs/stash", "--"];
    let listing = project.git.command(log).run().unwrap_or_default();
    listing.lines().rev().map(|commit| Stashed { commit: commit.into() }).collect()
}

impl Stashed {
    /// The work that this entry holds, with any untracked files. There is none if `git gc` has removed the entry.
    pub fn deltas(&self, objects: &Objects) -> Vec<Delta> {
        let untracked = format!("{}^3", self.commit).into();
        [objects.change_of(&self.commit), objects.diff_commits(None, Some(&untracked))]
            .into_iter()
            .flatten()
            .flatten()
            .collect()
    }
}
