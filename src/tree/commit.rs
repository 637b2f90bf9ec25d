//! Bringing a story's change into the user's tree and into a commit, without the user's own work.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;

use super::{Owner, Tree, Writes, Written};
use crate::base::text;
use crate::workspace::{Commit, Committed, Delta, RepoPath, TreeId};

/// A story's change, told apart from the user's uncommitted work in the same files.
#[derive(Default)]
pub struct Separated {
    /// The change as it applies to files without the user's work.
    pub storys: Vec<Delta>,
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
            let Some(theirs) = self.tracker.users.get(&delta.path) else {
                let old = match self.tracker.own.passed.get(&delta.path) {
                    Some(passed) => passed.new.clone(),
                    None => self.checkout.objects.file(&head, &delta.path)?,
                };
                separated.storys.push(Delta { old, ..delta.clone() });
                continue;
            };
            if let Some(carried) = self.checkout.carry(delta, &theirs.old)? {
                separated.storys.push(carried);
                continue;
            }
            separated.overlaps.push(delta.path.clone());
            if self.checkout.has_lost(theirs, &delta.new) {
                separated.replaced.push(delta.path.clone());
            }
        }
        separated.storys.retain(|delta| delta.old != delta.new);
        Ok(separated)
    }

    /// Counts only these files as the user's, for a base that is older than some of the branch's commits.
    pub fn limit_users_files(&mut self, paths: &BTreeSet<RepoPath>) {
        self.tracker.users.retain(|path, _| paths.contains(path));
    }

    /// A change from another tree as it applies to the files here, or else the paths where it can't.
    pub fn fit(&mut self, change: &[Delta]) -> Result<Result<Vec<Delta>, Vec<RepoPath>>> {
        let carried = self.checkout.transplant_here(change)?;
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

    /// Commits `deltas`, and ralph-flow's own files as they are on disk.
    pub fn commit(
        &mut self,
        owner: &mut dyn Owner,
        message: &str,
        deltas: &[Delta],
        timeout: Duration,
    ) -> Result<(Committed, Written)> {
        // In a tree that is in use, what changes meanwhile is more likely the user's doing than a hook's.
        let is_watched = self.is_guarded() && self.checkout.has_hooks();
        let message = &text::safe(message);
        let commit = |tree: &mut Self| {
            let committed =
                tree.checkout.commit(&Commit { message, deltas, from_disk: &tree.reserved.own, timeout })?;
            deltas.iter().for_each(|delta| _ = tree.tracker.own.written.remove(&delta.path));
            if is_watched && matches!(committed, Committed::Made(_)) {
                // The guard must not take our own commit for something to undo.
                tree.project().save_index()?;
                tree.tracker.follow_commits(&tree.checkout, &tree.reserved, tree.checkout.project.head()?)?;
            }
            anyhow::Ok(committed)
        };
        if !is_watched {
            return Ok((commit(self)?, Written::default()));
        }
        let (committed, written) = self.watch_mut(Writes::Byproduct, owner, commit)?;
        Ok((committed?, written))
    }
}
