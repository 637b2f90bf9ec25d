//! What a child's time in the tree has done to the user's stash, and to the work that it holds.

use std::time::Duration;

use anyhow::Result;

use super::watch::Watch;
use super::{Owner, Tree, Written};
use crate::base::text;
use crate::workspace::{Delta, Stashed, Trace};

impl Tree {
    /// Follows what the user has stashed or popped, and undoes an agent's use of the user's entries.
    pub(super) fn follow_stash(
        &mut self,
        watch: &Watch,
        trace: &Trace,
        person_ran_git: bool,
        owner: &mut dyn Owner,
        written: &mut Written,
    ) -> Result<()> {
        let before = &watch.stash;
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
            return self.undo_unstashing(watch, trace, written);
        }
        if self.slot().is_worktree() {
            return Ok(());
        }
        for entry in before.iter().filter(|entry| person_ran_git || !now.contains(entry)) {
            let popped = self.stashed_work_here(entry, watch)?;
            if now.contains(entry) && !self.was_applied(&popped) {
                continue;
            }
            let in_base = popped.iter().map(|(stashed, edit)| {
                Ok(self.checkout.carry(stashed, &edit.old)?.unwrap_or_else(|| edit.clone()))
            });
            self.add_to_base(&in_base.collect::<Result<Vec<_>>>()?, owner)?;
        }
        Ok(())
    }

    /// An entry that was only applied is still on the stash, and an agent could have written the same lines.
    fn was_applied(&self, work: &[(Delta, Delta)]) -> bool {
        let merge = (!work.is_empty()).then(|| self.project().last_merge()).flatten();
        merge.is_some_and(|merge| {
            work.iter().any(|(stashed, _)| {
                let merged = self.checkout.objects.file(&merge, &stashed.path);
                merged.is_ok_and(|merged| self.checkout.has_kept(stashed, &merged))
            })
        })
    }

    fn undo_unstashing(&mut self, watch: &Watch, trace: &Trace, written: &mut Written) -> Result<()> {
        if !trace.has_stashed {
            // An entry can come and go between two looks. File times lag a little behind the clock.
            self.project().look_for_stashes(watch.started - Duration::from_millis(20));
        }
        let mut entries = self.project().stashes_seen();
        entries.retain(|entry| !watch.stash.contains(entry));
        for entry in watch.stash.iter().chain(&entries) {
            let was_there = watch.stash.contains(entry) || self.project().has_held(entry, watch.started);
            let was_taken =
                self.take_out_stashed(entry, watch, written)? || (trace.unstashed_anothers && was_there);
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

    /// The entry's changes that have come into the tree during the watch, each with its file's whole edit.
    fn stashed_work_here(&self, entry: &Stashed, watch: &Watch) -> Result<Vec<(Delta, Delta)>> {
        let objects = &self.checkout.objects;
        let edits = self.differences()?;
        // What the user stashes meanwhile also records whatever the agent has staged.
        let is_new_here = !watch.stash.contains(entry) && !self.slot().is_worktree();
        let staged = if is_new_here { entry.staged(objects) } else { Vec::new() };
        let with_edit = |stashed: Delta| {
            let edit = edits.iter().find(|edit| edit.path == stashed.path)?;
            let was_here = self.checkout.has_kept(&stashed, &objects.file(&watch.before, &edit.path).ok()?)
                || staged.contains(&stashed);
            let is_storys = was_here && !self.tracker.moved.contains(&edit.path);
            let has_come =
                self.checkout.has_kept(&stashed, &edit.new) && !self.checkout.has_kept(&stashed, &edit.old);
            (has_come && !is_storys).then(|| (stashed, edit.clone()))
        };
        Ok(entry.deltas(objects).into_iter().filter_map(with_edit).collect())
    }

    /// Says whether any of its work was here.
    fn take_out_stashed(&mut self, entry: &Stashed, watch: &Watch, written: &mut Written) -> Result<bool> {
        let mut unwanted = Vec::new();
        for (stashed, edit) in self.stashed_work_here(entry, watch)? {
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
