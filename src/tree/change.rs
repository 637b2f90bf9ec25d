//! Bringing a story's change into the user's tree, and telling it from their own work there.

use std::collections::BTreeSet;

use anyhow::Result;

use super::Tree;
use crate::workspace::{Delta, RepoPath, TreeId};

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

impl Tree {
    pub fn separate(&mut self, change: &[Delta]) -> Result<Separated> {
        self.tracker.note_renames(&self.checkout, change);
        let head = self.checkout.head_tree()?;
        let mut separated = Separated::default();
        for delta in change {
            // A commit would take their work in under its new name.
            separated.overlaps.extend(self.tracker.renamed.get(&delta.path).cloned());
            let is_only_untracked = self.tracker.untracked.contains_key(&delta.path);
            let Some(theirs) = self.tracker.users.get(&delta.path).filter(|_| !is_only_untracked) else {
                let old = match self.tracker.own.passed.get(&delta.path) {
                    Some(passed) => passed.new.clone(),
                    None => self.checkout.objects.file(&head, &delta.path)?,
                };
                separated.change.push(Delta { old, ..delta.clone() });
                continue;
            };
            if let Some(carried) = self.checkout.carry(delta, &theirs.old)? {
                separated.change.push(carried);
                continue;
            }
            separated.overlaps.push(delta.path.clone());
            if self.checkout.has_lost(theirs, &delta.new) {
                separated.replaced.push(delta.path.clone());
            }
        }
        separated.change.retain(|delta| delta.old != delta.new);
        Ok(separated)
    }

    /// Counts only these files as the user's, for a base that is older than some of the branch's commits.
    pub fn limit_users_files(&mut self, paths: &BTreeSet<RepoPath>) {
        self.tracker.users.retain(|path, _| paths.contains(path));
    }

    /// A change from another tree as it applies to the files here, or else the paths where it can't.
    pub fn fit(&mut self, change: &[Delta]) -> Result<Result<Vec<Delta>, Vec<RepoPath>>> {
        let mut carried = self.checkout.transplant_here(change)?;
        self.checkout.settle_lists(change, &mut carried)?;
        if !carried.conflicts.is_empty() {
            return Ok(Err(Delta::paths(&carried.conflicts)));
        }
        self.checkout.keep_exact(&carried.clean.iter().map(Delta::reversed).collect::<Vec<_>>())?;
        Ok(Ok(carried.clean))
    }

    /// Writes a change that [fits](Self::fit). `result` is the tree that the change was made in.
    pub fn receive(&mut self, change: &[Delta], result: Option<&TreeId>) -> Result<()> {
        // With nothing of the user's here, the tree simply becomes the other one, in one git call.
        if let Some(result) = result
            && self.checkout.objects.diff(&self.snapshot().tree, result)? == change
            && self.checkout.fast_forward(result).is_ok()
        {
            return Ok(());
        }
        self.checkout.write(change)
    }
}
