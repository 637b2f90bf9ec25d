//! The user's stash, which all the worktrees of a repository share.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::first_scan::{Stamp, stamp};
use super::{CommitId, Delta, Objects, Project};

#[derive(Clone, Serialize, Deserialize)]
pub struct Stashed {
    pub commit: CommitId,
    message: String,
}

/// The stash as it was last read, newest first.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Stash {
    pub entries: Vec<Stashed>,
    /// Of the file that holds it, which saves asking git while that is unchanged.
    stamp: Option<Stamp>,
}

impl Stash {
    pub fn read_again(&self, project: &Project) -> Self {
        let stamp = ["logs/refs/stash", "reftable/tables.list"]
            .iter()
            .find_map(|name| stamp(&project.common_dir.join(name)));
        if stamp == self.stamp {
            return self.clone();
        }
        let listing = project
            .git
            .command(["log", "-g", "--no-show-signature", "--format=%H %gs", "refs/stash", "--"])
            .run();
        let listing = listing.unwrap_or_default();
        let entries = listing.lines().filter_map(|line| line.split_once(' '));
        Self {
            entries: entries
                .map(|(id, message)| Stashed { commit: id.into(), message: message.into() })
                .collect(),
            stamp,
        }
    }

    pub fn has(&self, entry: &Stashed) -> bool {
        self.entries.iter().any(|known| known.commit == entry.commit)
    }
}

impl Stashed {
    /// The work that it holds, with any untracked files.
    pub fn deltas(&self, objects: &Objects) -> Result<Vec<Delta>> {
        let parent = |number: u8| CommitId::from(format!("{}^{number}", self.commit));
        let mut deltas = objects.diff_commits(Some(&parent(1)), Some(&self.commit))?;
        deltas.extend(objects.diff_commits(None, Some(&parent(3))).unwrap_or_default());
        Ok(deltas)
    }

    /// Puts an entry that was dropped on top of the stash again.
    pub fn put_back(&self, project: &Project) -> Result<()> {
        project.git.command(["stash", "store", "-q", "-m", &self.message, &self.commit]).run().map(drop)
    }
}
