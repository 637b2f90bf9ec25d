//! What a child's time in the tree has done to the user's stash, and to the work that it holds.

use anyhow::Result;

use super::{Owner, Tree, Written};
use crate::base::text;
use crate::workspace::{Delta, Stashed, Trace};

impl Tree {
    /// Follows what the user has stashed or popped, and undoes an agent's use of the user's entries.
    pub(super) fn follow_stash(
        &mut self,
        before: &[Stashed],
        trace: &Trace,
        person_ran_git: bool,
        owner: &mut dyn Owner,
        written: &mut Written,
    ) -> Result<()> {
        let now = self.project().stash();
        for entry in now.iter().filter(|entry| !before.contains(entry) && trace.stashed == 0) {
            let mut stashed = entry.deltas(&self.checkout.objects);
            // An entry also records what was staged in the files that it left alone.
            let holds_their_work = |delta: &Delta| {
                self.tracker
                    .users
                    .get(&delta.path)
                    .is_some_and(|theirs| self.checkout.has_kept(theirs, &delta.new))
            };
            stashed.retain(holds_their_work);
            let gone = self.where_file_is(stashed.iter().map(Delta::reversed))?;
            self.add_to_base(&gone, owner)?;
        }
        // Beside a worktree, the user can push an entry between the agent's own push and pop.
        if trace.unstashed_anothers || (trace.unstashed && self.slot().is_worktree()) {
            return self.undo_unstashing(before, trace, written);
        }
        let is_users_tree = !self.slot().is_worktree();
        // An entry that was only applied is still there, and an agent could have written the same lines.
        for entry in before.iter().filter(|entry| is_users_tree && (person_ran_git || !now.contains(entry))) {
            let popped = self.stashed_work_here(entry)?;
            let in_base = popped.iter().map(|(stashed, edit)| {
                Ok(self.checkout.carry(stashed, &edit.old)?.unwrap_or_else(|| edit.clone()))
            });
            self.add_to_base(&in_base.collect::<Result<Vec<_>>>()?, owner)?;
        }
        Ok(())
    }

    fn undo_unstashing(&mut self, before: &[Stashed], trace: &Trace, written: &mut Written) -> Result<()> {
        let mut entries = self.project().stashes_seen();
        entries.retain(|entry| !before.contains(entry));
        for entry in before.iter().chain(&entries) {
            let was_taken = self.take_out_stashed(entry, written)?
                || (trace.unstashed_anothers && before.contains(entry));
            if was_taken && !self.project().stash().contains(entry) {
                let state = if entry.put_back(self.project()) {
                    "it is put back"
                } else {
                    "it could not be put back"
                };
                written
                    .remarks
                    .push(format!("The agent took {} off the user's stash, and {state}.", entry.commit));
            }
        }
        Ok(())
    }

    /// Those of the `deltas` whose result is what the tree has now.
    fn where_file_is(&self, deltas: impl Iterator<Item = Delta>) -> Result<Vec<Delta>> {
        let mut found = Vec::new();
        for delta in deltas {
            if self.checkout.objects.file(&self.snapshot().tree, &delta.path)? == delta.new {
                found.push(delta);
            }
        }
        Ok(found)
    }

    /// The entry's changes that have come into the tree since the story began, each with its file's whole edit.
    fn stashed_work_here(&self, entry: &Stashed) -> Result<Vec<(Delta, Delta)>> {
        let edits = self.differences()?;
        let with_edit = |stashed: Delta| {
            let edit = edits.iter().find(|edit| edit.path == stashed.path)?;
            let has_come =
                self.checkout.has_kept(&stashed, &edit.new) && !self.checkout.has_kept(&stashed, &edit.old);
            has_come.then(|| (stashed, edit.clone()))
        };
        Ok(entry.deltas(&self.checkout.objects).into_iter().filter_map(with_edit).collect())
    }

    /// Says whether any of its work was here.
    fn take_out_stashed(&mut self, entry: &Stashed, written: &mut Written) -> Result<bool> {
        let mut unwanted = Vec::new();
        for (stashed, edit) in self.stashed_work_here(entry)? {
            // Where the two can't be told apart, the agent's edit of that file goes too.
            let without = self.checkout.carry(&stashed.reversed(), &edit.new)?.filter(|it| it.old != it.new);
            unwanted.push(without.map_or(edit, |without| without.reversed()));
        }
        let clean = self
            .checkout
            .build(&self.snapshot().tree, &unwanted.iter().map(Delta::reversed).collect::<Vec<_>>())?;
        if let Some(id) = self.undo("stash", "what an agent brought in from your stash", &clean, &unwanted)? {
            let paths = text::listed(&Delta::paths(&unwanted), 10);
            written.remarks.push(format!(
                "The user's stashed work in {paths} is no part of the story, and is taken out again ({id})."
            ));
        }
        Ok(!unwanted.is_empty())
    }
}
