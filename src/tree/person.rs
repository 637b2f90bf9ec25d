//! What a person did in the tree is theirs: through git while a child ran, or in any way after a kill.
//! The story's base moves past it, so that it is neither undone nor committed.

use std::collections::HashSet;
use std::time::SystemTime;

use anyhow::Result;

use super::{Base, Kind, Owner, Tree, Written};
use crate::base::text;
use crate::stop::{Reason, Stop};
use crate::workspace::{Delta, Entry, Head, RepoPath, Stashed, Trace, TreeId, shelf};

impl Tree {
    /// What they have done that a story can't be carried on through.
    pub(super) fn persons_operation(&self, trace: &Trace) -> Result<Option<Stop>> {
        let project = self.project();
        if !matches!(self.kind, Kind::Users) || !project.in_git {
            return Ok(None);
        }
        if !trace.merged
            && let Err(error) = project.refuse_unfinished_operation()
        {
            return Ok(Some(Stop::resumable(
                Reason::Blocked,
                format!("Somebody else is using git here: {error}."),
            )));
        }
        if !trace.staged && project.has_new_conflicts() {
            let message = "Somebody else is using git here, and has conflicts to resolve.";
            return Ok(Some(Stop::new(Reason::Blocked, message, "Resolve them, and run again.")));
        }
        let has_left = !self.reserved.keeps_agent_commits
            && project.has_person_left(self.base().head.branch.as_ref())?;
        Ok(has_left.then(Stop::branch_changed))
    }

    /// Takes the files that their merge or switch has written for theirs, since the story is about to be put down.
    pub(super) fn keep_what_they_staged(&mut self, owner: &mut dyn Owner) -> Result<()> {
        self.checkout.snapshot()?;
        let staged = self.checkout.newly_staged(self.base().head.commit.as_ref())?;
        let staged: HashSet<&RepoPath> = staged.iter().map(|delta| &delta.path).collect();
        let mut theirs = self.differences()?;
        theirs.retain(|delta| staged.contains(&delta.path));
        self.add_to_base(&theirs, owner)
    }

    /// Takes what was saved after the run was killed for the user's. `known` are the files as last seen before.
    pub(super) fn keep_later_edits(
        &mut self,
        known: &TreeId,
        died: SystemTime,
        owner: &mut dyn Owner,
        written: &mut Written,
    ) -> Result<()> {
        let saved_at =
            |delta: &Delta| self.project().absolute(&delta.path).symlink_metadata().ok()?.modified().ok();
        let mut later = self.differences()?;
        later.retain(|delta| saved_at(delta).is_some_and(|time| time > died));
        self.shelve_lost_work(&later, written)?;
        for delta in &mut later {
            let storys = Delta { new: self.checkout.objects.file(known, &delta.path)?, ..delta.clone() };
            delta.new =
                self.without_edit(&storys, delta.new.take(), storys.old.clone(), &mut written.remarks)?.new;
        }
        later.retain(|delta| delta.old != delta.new);
        if !later.is_empty() {
            let paths = text::listed(&Delta::paths(&later), 10);
            written
                .remarks
                .push(format!("These were saved after the run ended, so they count as yours: {paths}"));
        }
        self.add_to_base(&later, owner)
    }

    /// Takes a story's `edit` out of a file that is `here` now, and that the user may have worked on since.
    /// `original` is the file without the work of either.
    pub(super) fn without_edit(
        &self,
        edit: &Delta,
        here: Option<Entry>,
        original: Option<Entry>,
        remarks: &mut Vec<String>,
    ) -> Result<Delta> {
        let path = &edit.path;
        let to = |new| Delta { path: path.clone(), old: here.clone(), new };
        if here == edit.new {
            return Ok(to(original));
        }
        if let Some(without) = self.checkout.carry(&edit.reversed(), &here)? {
            return Ok(without);
        }
        if !self.checkout.has_kept_most(edit, &here) {
            return Ok(to(here.clone()));
        }
        // To correct a story's own lines is to help it, so the file stays the story's.
        let theirs = [Delta { path: path.clone(), old: edit.new.clone(), new: here.clone() }];
        let before = self.checkout.build(&self.snapshot().tree, &[theirs[0].reversed()])?;
        let shelf = self
            .project()
            .in_git
            .then(|| self.shelve("yours", "your edit of a stopped story's lines", &before, &theirs));
        let copy = shelf
            .transpose()?
            .flatten()
            .map(|id| format!(" A copy is on the shelf as {id}."))
            .unwrap_or_default();
        remarks.push(format!(
            "The user has edited the story's own lines in {path}, so that edit goes with the story.{copy}"
        ));
        Ok(to(original))
    }

    /// Follows what the user has stashed or popped, and undoes an agent's use of the user's entries.
    pub(super) fn follow_stash(
        &mut self,
        before: &[Stashed],
        trace: &Trace,
        owner: &mut dyn Owner,
        written: &mut Written,
    ) -> Result<()> {
        let now = self.project().stash();
        for entry in now.iter().filter(|entry| !before.contains(entry) && !trace.stashed) {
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
        if trace.unstashed {
            return self.undo_unstashing(before, written);
        }
        let is_users_tree = !self.slot().is_worktree();
        for entry in before.iter().filter(|entry| is_users_tree && !now.contains(entry)) {
            let popped = self.stashed_work_here(entry)?;
            let in_base = popped.iter().map(|(stashed, edit)| {
                Ok(self.checkout.carry(stashed, &edit.old)?.unwrap_or_else(|| edit.clone()))
            });
            self.add_to_base(&in_base.collect::<Result<Vec<_>>>()?, owner)?;
        }
        Ok(())
    }

    fn undo_unstashing(&mut self, before: &[Stashed], written: &mut Written) -> Result<()> {
        let mut entries = self.project().stashes_seen();
        entries.retain(|entry| !before.contains(entry));
        for entry in before.iter().chain(&entries) {
            let was_taken = self.take_out_stashed(entry, written)? || before.contains(entry);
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

    fn add_to_base(&mut self, deltas: &[Delta], owner: &mut dyn Owner) -> Result<()> {
        if deltas.is_empty() {
            return Ok(());
        }
        self.tracker.add_to_base(&self.checkout, &self.reserved, deltas)?;
        self.checkout.keep_exact(self.checkout.unchanged_among(self.tracker.users.values()))?;
        owner.base_moved(self.slot(), self.base().clone())
    }

    /// Moves the base past the commits that led to `head`. Where they overlap the user's uncommitted work, they
    /// win. If an agent had wiped that work first, the base was its only copy.
    pub(super) fn follow_commits(&mut self, head: Head, written: &mut Written) -> Result<()> {
        let Base { snapshot, head: earlier } = self.base();
        let objects = &self.checkout.objects;
        let committed = objects.diff_commits(earlier.commit.as_ref(), head.commit.as_ref())?;
        if committed.iter().any(|delta| self.tracker.users.contains_key(&delta.path)) {
            self.shelve_lost_work(&self.checkout.transplant(&committed, &snapshot.tree)?.conflicts, written)?;
        }
        self.tracker.follow_commits(&self.checkout, &self.reserved, head)
    }

    /// Shelves the work that only the index held, if it no longer does.
    pub(super) fn shelve_unstaged_work(&self, written: &mut Written) -> Result<()> {
        let Base { snapshot, head } = self.base();
        let mut lost = self.checkout.no_longer_staged(head.commit.as_ref())?;
        lost.retain(|staged| {
            let on_disk = self.checkout.objects.file(&snapshot.tree, &staged.path);
            staged.new.is_some() && on_disk.is_ok_and(|on_disk| !self.checkout.has_kept(staged, &on_disk))
        });
        let before = self.checkout.objects.tree_of(head.commit.as_ref())?;
        if let Some(id) = self.shelve("yours", "what you had staged", &before, &lost)? {
            let paths = text::listed(&Delta::paths(&lost), 10);
            written.remarks.push(format!(
                "What the user had staged in {paths} was unstaged, and is on the shelf as {id}."
            ));
        }
        Ok(())
    }

    /// Shelves the user's uncommitted work wherever these `edits`, which stay, have left nothing of it.
    pub(super) fn shelve_lost_work(&self, edits: &[Delta], written: &mut Written) -> Result<()> {
        let lost = |edit: &Delta| {
            self.tracker.users.get(&edit.path).filter(|theirs| self.checkout.has_lost(theirs, &edit.new))
        };
        self.shelve_users_work(&edits.iter().filter_map(lost).cloned().collect::<Vec<_>>(), written)
    }

    pub(super) fn shelve_users_work(&self, theirs: &[Delta], written: &mut Written) -> Result<()> {
        if theirs.is_empty() {
            return Ok(());
        }
        let paths = text::listed(&Delta::paths(theirs), 10);
        let undone: Vec<Delta> = theirs.iter().map(Delta::reversed).collect();
        let without = self.checkout.build(&self.base().snapshot.tree, &undone)?;
        let reason = format!("your uncommitted {paths}, before it was changed");
        let id = shelf::put(&self.checkout, "yours", &reason, &without, theirs)?;
        written.remarks.push(format!(
            "The user's uncommitted lines in {paths} were changed; theirs are on the shelf as {id}."
        ));
        Ok(())
    }
}
