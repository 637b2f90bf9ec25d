//! The user's stash, which all the worktrees of a repository share.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::first_scan::{Stamp, stamp};
use super::{CommitId, Delta, Objects, Project, TreeId};
use crate::base::{files, locked};

/// How many of the latest entries are looked after.
const MOST_ENTRIES: &str = "-n100";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stashed {
    pub commit: CommitId,
    message: String,
}

/// What all the trees of a run know of the stash.
#[derive(Debug, Default)]
pub(super) struct KnownStash {
    /// Of the file that holds it, which saves asking git while that is unchanged.
    stamp: Option<Stamp>,
    entries: Vec<Stashed>,
    seen: Vec<Stashed>,
    /// When each of those was last known to be there.
    last_there: HashMap<CommitId, SystemTime>,
    /// How many of them have a ref of ours.
    kept: usize,
}

impl Project {
    /// Its entries, oldest first.
    pub fn stash(&self) -> Vec<Stashed> {
        let known = &mut *locked(&self.stash);
        let now = SystemTime::now();
        known.last_there.extend(known.entries.iter().map(|entry| (entry.commit.clone(), now)));
        let stamp = ["logs/refs/stash", "reftable/tables.list"]
            .iter()
            .find_map(|name| stamp(&self.common_dir.join(name)));
        if stamp != known.stamp {
            let log =
                ["log", "-g", MOST_ENTRIES, "--no-show-signature", "--format=%H %gs", "refs/stash", "--"];
            let listing = self.git.command(log).run().unwrap_or_default();
            known.entries = listing.lines().rev().filter_map(Stashed::parse).collect();
            known.stamp = stamp;
            let is_new = |entry: &&Stashed| !known.seen.contains(entry) && entry.may_be_users();
            let new: Vec<Stashed> = known.entries.iter().filter(is_new).cloned().collect();
            known.seen.extend(new);
        }
        known.entries.clone()
    }

    /// The entries that it has had at any time in this run. Another tree's agent may have one just now.
    pub fn stashes_seen(&self) -> Vec<Stashed> {
        locked(&self.stash).seen.clone()
    }

    /// Takes the entries that were made after this time for seen, even if they have been popped.
    pub fn look_for_stashes(&self, since: SystemTime) {
        let made = self.stashes_made_since(since);
        let mut known = locked(&self.stash);
        for entry in made.into_iter().filter(Stashed::may_be_users) {
            if known.seen.iter().all(|seen| seen.commit != entry.commit) {
                known.last_there.insert(entry.commit.clone(), SystemTime::now());
                known.seen.push(entry);
            }
        }
    }

    /// Whether the entry has been on the stash since this time.
    pub fn has_held(&self, entry: &Stashed, since: SystemTime) -> bool {
        locked(&self.stash).last_there.get(&entry.commit).is_some_and(|time| *time >= since)
    }

    /// The result of the latest merge that git made here, which is how `git stash apply` does its work.
    pub fn last_merge(&self) -> Option<TreeId> {
        self.git.command(["rev-parse", "-q", "--verify", "AUTO_MERGE^{tree}"]).id().ok()
    }

    /// Keeps the entries that were seen safe from `git gc`, and on record for the run that follows a kill.
    pub fn keep_stash(&self) -> Result<()> {
        self.stash();
        let mut known = locked(&self.stash);
        if known.kept == known.seen.len() {
            return Ok(());
        }
        known.kept = known.seen.len();
        let empty = self.git.command(["mktree"]).run()?;
        let parents = known.seen.iter().flat_map(|entry| ["-p", &entry.commit]);
        let holder = self
            .git
            .command(["commit-tree", "--no-gpg-sign", "-m", "The stash", &empty].into_iter().chain(parents));
        // It fails only if the user has dropped an entry and pruned it, and then they no longer want it.
        if let Ok(holder) = holder.by_ourselves().run() {
            self.pin_until_tidied("stash", &holder)?;
        }
        files::store(&self.kept_stash_file(), &serde_json::to_vec(&known.seen)?)
    }

    /// The entries that a killed run had seen, and that are gone.
    pub fn lost_stash_entries(&self) -> Vec<Stashed> {
        let mut seen: Vec<Stashed> =
            serde_json::from_slice(&std::fs::read(self.kept_stash_file()).unwrap_or_default())
                .unwrap_or_default();
        let mut found = self.stashes_seen();
        found.retain(|entry| seen.iter().all(|known| known.commit != entry.commit));
        seen.extend(found);
        let now = self.stash();
        seen.into_iter().filter(|entry| !now.contains(entry)).collect()
    }

    /// The entries that were made after this time. One that has been popped is still a loose object.
    pub fn stashes_made_since(&self, time: SystemTime) -> Vec<Stashed> {
        let is_later = |path: &PathBuf| stamp(path).is_some_and(|(written, _)| written > time);
        let folders = files::entries(&self.common_dir.join("objects")).into_iter().filter(is_later);
        let id = |path: PathBuf| {
            Some(format!("{}{}", path.parent()?.file_name()?.to_str()?, path.file_name()?.to_str()?))
        };
        let ids: Vec<String> =
            folders.flat_map(|folder| files::entries(&folder)).filter(is_later).filter_map(id).collect();
        if ids.is_empty() {
            return Vec::new();
        }
        let log = [
            "log",
            "--no-walk",
            "--ignore-missing",
            "--min-parents=2",
            "--no-show-signature",
            "--format=%H %s",
            "--stdin",
        ];
        let listing = self.git.command(log).input(ids.join("\n").into_bytes()).run().unwrap_or_default();
        let is_stash =
            |entry: &Stashed| ["WIP on ", "On "].iter().any(|start| entry.message.starts_with(start));
        listing.lines().filter_map(Stashed::parse).filter(is_stash).collect()
    }

    fn kept_stash_file(&self) -> PathBuf {
        self.scratch().join("stash.json")
    }
}

impl Stashed {
    fn parse(line: &str) -> Option<Self> {
        line.split_once(' ').map(|(id, message)| Self { commit: id.into(), message: message.into() })
    }

    /// Our worktrees are on no branch, so such an entry is an agent's own.
    fn may_be_users(&self) -> bool {
        !self.message.contains("(no branch)")
    }

    /// What was staged when it was made, which it records even in the files that it left in the tree.
    pub fn staged(&self, objects: &Objects) -> Vec<Delta> {
        objects.diff_commits(Some(&self.parent(1)), Some(&self.parent(2))).unwrap_or_default()
    }

    fn parent(&self, number: u8) -> CommitId {
        format!("{}^{number}", self.commit).into()
    }

    /// The work that it holds, with any untracked files. There is none if `git gc` has taken it.
    pub fn deltas(&self, objects: &Objects) -> Vec<Delta> {
        let parts = [
            objects.diff_commits(Some(&self.parent(1)), Some(&self.commit)),
            objects.diff_commits(None, Some(&self.parent(3))),
        ];
        parts.into_iter().flatten().flatten().collect()
    }

    /// Puts an entry that was dropped on top of the stash again, and says whether it could.
    pub fn put_back(&self, project: &Project) -> bool {
        let store = project.git.command(["stash", "store", "-q", "-m", &self.message, &self.commit]);
        // Another tree may hold git's lock on the stash for a moment.
        let is_back = (0..3).any(|_| project.stash().contains(self) || store.run().is_ok());
        // It may take the entry off again before anyone has seen it there.
        locked(&project.stash).last_there.insert(self.commit.clone(), SystemTime::now());
        is_back
    }
}
