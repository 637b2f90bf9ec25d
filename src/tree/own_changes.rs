//! Telling the user's uncommitted work from our own.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::git::{Delta, Objects, Project, RepoPath};

/// The uncommitted changes that are not the user's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OwnChanges {
    /// Work that passed and was not committed, each file as a change to `HEAD`.
    pub passed: BTreeMap<RepoPath, Delta>,
    /// What checks and `setup` wrote.
    pub written: BTreeMap<RepoPath, Delta>,
    /// The ids of versions that checks and `setup` wrote and later replaced. The base of a story in progress may still
    /// hold one.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub rewritten: BTreeSet<String>,
}

impl OwnChanges {
    pub fn add_passed(&mut self, deltas: &[Delta]) {
        for delta in deltas {
            self.written.remove(&delta.path);
            let earlier = self.passed.remove(&delta.path).filter(|earlier| earlier.new == delta.old);
            let old = earlier.map_or_else(|| delta.old.clone(), |earlier| earlier.old);
            self.passed.insert(delta.path.clone(), Delta { old, ..delta.clone() });
        }
    }

    /// The files with work that has passed and that nobody has committed since.
    pub fn uncommitted_passes(&self, project: &Project) -> Result<Vec<RepoPath>> {
        let objects = Objects::open(project);
        let head = objects.tree_of(project.head()?.commit.as_ref())?;
        let is_uncommitted =
            |delta: &&Delta| objects.file(&head, &delta.path).is_ok_and(|file| file == delta.old);
        Ok(self.passed.values().filter(is_uncommitted).map(|delta| delta.path.clone()).collect())
    }

    pub fn add_written(&mut self, deltas: &[Delta]) {
        for delta in deltas {
            let earlier = self.written.remove(&delta.path);
            let old = earlier.as_ref().map_or(&delta.old, |earlier| &earlier.old).clone();
            self.written.insert(delta.path.clone(), Delta { old, ..delta.clone() });
            self.rewritten.extend(earlier.and_then(|earlier| Some(earlier.new?.id)));
        }
    }

    fn was_ever_written(&self, delta: &Delta) -> bool {
        let is_rewritten = || delta.new.as_ref().is_some_and(|file| self.rewritten.contains(&file.id));
        self.is_written(delta) || (self.written.contains_key(&delta.path) && is_rewritten())
    }

    /// Whether the file is now just as a check left it.
    fn is_written(&self, delta: &Delta) -> bool {
        self.written.get(&delta.path).is_some_and(|written| written.new == delta.new)
    }

    /// Whether this change to a file is only a check's writing it, or the removal of what a check wrote.
    pub fn is_byproduct(&self, delta: &Delta) -> bool {
        let is_as_before = self.written.get(&delta.path).is_some_and(|written| written.old == delta.new);
        self.is_written(delta) || (is_as_before && self.was_ever_written(&delta.reversed()))
    }

    /// What is left of these changes, given all that differs from `HEAD`. The user may have committed or discarded
    /// some.
    pub fn still_in(&self, uncommitted: &[Delta]) -> Self {
        let by_path: HashMap<&str, &Delta> = uncommitted.iter().map(|delta| (&*delta.path, delta)).collect();
        let mut left = self.clone();
        left.passed.retain(|path, passed| by_path.get(&**path).is_some_and(|now| now.old == passed.old));
        left.written.retain(|path, _| by_path.contains_key(&**path));
        left
    }

    /// The user's share of all that differs from `HEAD`, each file as a change to our version of it.
    pub fn users_part(&self, uncommitted: Vec<Delta>) -> BTreeMap<RepoPath, Delta> {
        let users = uncommitted.into_iter().filter(|delta| !self.was_ever_written(delta)).map(|delta| {
            match self.passed.get(&delta.path).filter(|passed| passed.old == delta.old) {
                Some(passed) => Delta { old: passed.new.clone(), ..delta },
                None => delta,
            }
        });
        users.filter(|delta| delta.old != delta.new).map(|delta| (delta.path.clone(), delta)).collect()
    }
}
