//! Telling a story's change from the user's uncommitted work in the same files.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;

use super::Ledger;
use crate::git::{self, Delta, RepoPath};

/// A story's change, told apart from the user's uncommitted work in the same files.
#[derive(Default)]
pub struct Separated {
    /// The change as it applies to files without the user's work.
    pub change: Vec<Delta>,
    /// The user's files where the two can't be told apart, so that no commit can hold only the story.
    pub overlaps: Vec<RepoPath>,
    /// Those of the overlaps in which none of the user's lines are left.
    pub replaced: Vec<RepoPath>,
}

impl Ledger {
    pub fn separate(&mut self, change: &[Delta]) -> Result<Separated> {
        self.note_renames(change);
        let head = self.checkout.head_tree()?;
        let mut separated = Separated::default();
        for delta in change {
            // If the story has renamed a file of the user's, a commit would take in their work under the new name.
            separated.overlaps.extend(self.story.renamed.get(&delta.path).cloned());
            let is_only_untracked = self.story.untracked.iter().any(|it| it.path == delta.path);
            let Some(theirs) = self.users.get(&delta.path).filter(|_| !is_only_untracked) else {
                let old = match self.own.passed.get(&delta.path) {
                    Some(passed) => passed.new.clone(),
                    None => self.checkout.objects.file(&head, &delta.path)?,
                };
                separated.change.push(Delta { old, ..delta.clone() });
                continue;
            };
            if let Some(carried) = git::merge::carry(&self.checkout, delta, &theirs.old)? {
                separated.change.push(carried);
                continue;
            }
            separated.overlaps.push(delta.path.clone());
            if git::merge::has_lost(&self.checkout, theirs, &delta.new) {
                separated.replaced.push(delta.path.clone());
            }
        }
        separated.change.retain(|delta| delta.old != delta.new);
        Ok(separated)
    }

    /// Counts only these files as the user's, for a base that is older than some of the branch's commits.
    pub fn limit_users_files(&mut self, paths: &BTreeSet<RepoPath>) {
        self.users.retain(|path, _| paths.contains(path));
    }

    /// Notes which of the story's `edits` only move a file of the user's to another name.
    pub(super) fn note_renames(&mut self, edits: &[Delta]) {
        let is_empty = |edit: &&Delta| self.checkout.objects.text(edit.old.as_ref()).as_deref() == Some("");
        let gone = edits.iter().filter(|edit| edit.new.is_none() && self.users.contains_key(&edit.path));
        let gone: HashMap<_, _> =
            gone.filter(|edit| !is_empty(edit)).map(|edit| (&edit.old, &edit.path)).collect();
        for added in edits.iter().filter(|edit| edit.old.is_none()) {
            if let Some(&old_name) = gone.get(&added.new) {
                self.story.renamed.insert(added.path.clone(), old_name.clone());
            }
        }
    }
}
