//! What a person did through git while a child ran is theirs. The story's base moves past it, so that it is
//! neither undone nor committed.

use std::collections::HashSet;

use anyhow::Result;

use super::watch::Watch;
use super::{Base, Kind, Owner, Tree, Writes, Written};
use crate::base::text;
use crate::stop::{Reason, Stop};
use crate::workspace::{Delta, Head, RepoPath, Trace, shelf};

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
        if !trace.merged && !trace.unstashed && project.has_new_conflicts() {
            let message = "Somebody else is using git here, and has conflicts to resolve.";
            return Ok(Some(Stop::new(Reason::Blocked, message, "Resolve them, and run again.")));
        }
        let has_left = !self.reserved.keeps_agent_commits
            && project.has_person_left(self.base().head.branch.as_ref())?;
        Ok(has_left.then(Stop::branch_changed))
    }

    /// Leaves the tree to them, since the story is about to be put down. The files that their merge or switch has
    /// written are theirs, and whatever the child has wiped of their work can only go to the shelf.
    pub(super) fn give_way(
        &mut self,
        trace: &Trace,
        owner: &mut dyn Owner,
        written: &mut Written,
    ) -> Result<()> {
        self.check_ignored(trace, written)?;
        self.checkout.snapshot()?;
        self.shelve_lost_work(&self.differences()?, written)?;
        let staged = self.checkout.newly_staged(self.base().head.commit.as_ref())?;
        self.add_files_to_base(&staged, owner)
    }

    /// Of what a person has `staged`, takes for theirs what git itself wrote, as in a squash or `git checkout
    /// other -- file`. A file that they have only added may be the agent's.
    pub(super) fn keep_staged_work(
        &mut self,
        watch: &Watch,
        mut staged: Vec<Delta>,
        was_killed: bool,
        owner: &mut dyn Owner,
    ) -> Result<()> {
        let objects = &self.checkout.objects;
        staged
            .retain(|delta| objects.file(&watch.before, &delta.path).is_ok_and(|before| before != delta.new));
        if watch.writes == Writes::Story && !self.project().has_merge_to_commit() {
            let removed: HashSet<_> =
                staged.iter().filter(|it| was_killed && it.new.is_none()).map(|it| it.old.clone()).collect();
            // After a kill, `git rm` and `git mv` leave no file with a later time.
            staged.retain(|delta| {
                removed.contains(&delta.old)
                    || removed.contains(&delta.new)
                    || self.project().is_on_a_branch(delta)
            });
        }
        self.add_files_to_base(&staged, owner)
    }

    /// Gives the base these paths as they are on disk.
    fn add_files_to_base(&mut self, files: &[Delta], owner: &mut dyn Owner) -> Result<()> {
        let paths: HashSet<&RepoPath> = files.iter().map(|delta| &delta.path).collect();
        let mut theirs = self.differences()?;
        theirs.retain(|delta| paths.contains(&delta.path));
        self.add_to_base(&theirs, owner)
    }

    pub(super) fn add_to_base(&mut self, deltas: &[Delta], owner: &mut dyn Owner) -> Result<()> {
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
        self.checkout.snapshot()?;
        let Base { snapshot, head: earlier } = self.base();
        let objects = &self.checkout.objects;
        let mut committed = Vec::new();
        for delta in objects.diff_commits(earlier.commit.as_ref(), head.commit.as_ref())? {
            // `git reset --soft` moves the branch and leaves the files, which are then uncommitted work.
            let here = objects.file(&self.snapshot().tree, &delta.path)?;
            let is_on_disk =
                self.checkout.carry(&delta, &here)?.is_none_or(|missing| missing.old == missing.new);
            committed.extend((is_on_disk || self.is_run_file(&delta.path)).then_some(delta));
        }
        if committed.iter().any(|delta| self.tracker.users.contains_key(&delta.path)) {
            self.shelve_lost_work(&self.checkout.transplant(&committed, &snapshot.tree)?.conflicts, written)?;
        }
        self.tracker.follow_commits(&self.checkout, &self.reserved, head, &committed)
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
