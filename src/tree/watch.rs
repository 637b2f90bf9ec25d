//! The one way to run a child in a tree, and to decide whose the files are that it wrote.

use std::collections::HashSet;

use anyhow::Result;

use super::{Owner, Tree, ignored};
use crate::base::text;
use crate::verify::toolchain;
use crate::workspace::{Delta, Project, RepoPath, TreeId};

/// Whose the files are that a child writes.
#[derive(Clone, Copy)]
pub enum Writes {
    /// The story's. This is for its agent.
    Story,
    /// Nobody's: they stay in the tree and out of commits. This is for checks, `setup` and commit hooks.
    Byproduct,
    /// Nobody's, and unwanted. They go to the shelf under this name and reason.
    Undo { name: &'static str, reason: &'static str },
}

/// What came of a child's writing.
#[derive(Default)]
pub struct Written {
    /// Whether it changed any file that a story could own.
    pub anything: bool,
    /// Whether it changed a protected file. One that it only added, such as a log, does not count.
    pub tampered: bool,
    /// What was put back, in words.
    pub remarks: Vec<String>,
}

impl Tree {
    /// Runs `child`, then applies the guard and deals with what it wrote.
    pub fn watch<T>(
        &mut self,
        writes: Writes,
        owner: &mut dyn Owner,
        child: impl FnOnce(&Project) -> T,
    ) -> Result<(T, Written)> {
        self.watch_mut(writes, owner, |tree| child(tree.project()))
    }

    pub(super) fn watch_mut<T>(
        &mut self,
        writes: Writes,
        owner: &mut dyn Owner,
        child: impl FnOnce(&mut Self) -> T,
    ) -> Result<(T, Written)> {
        let before = self.checkout.current_snapshot()?.tree;
        let edited_before = matches!(writes, Writes::Undo { .. }).then(|| ignored::edited(self.project()));
        let outcome = child(self);

        let mut written = Written::default();
        if self.is_guarded() {
            self.guard(owner, &mut written)?;
        } else {
            self.checkout.snapshot()?;
        }
        let mut deltas = self.written_since(&before)?;
        written.anything = !deltas.is_empty();
        match writes {
            Writes::Story => {}
            Writes::Byproduct => {
                let storys_files: HashSet<RepoPath> =
                    Delta::paths(&self.change_in(&before)?).into_iter().collect();
                deltas.retain(|delta| !storys_files.contains(&delta.path));
                if !storys_files.is_empty() {
                    self.give_lock_files_to_story(&mut deltas);
                }
                self.keep_byproducts(&before, deltas, owner, &mut written)?;
            }
            Writes::Undo { name, reason } => self.undo(name, reason, &before, &deltas)?,
        }
        if self.is_guarded() {
            edited_before.iter().try_for_each(|spared| ignored::roll_back(self.project(), spared))?;
            self.restore_users_work(&mut written)?;
        }
        Ok((outcome, written))
    }

    /// What has changed since `before`, apart from our own files and what has been committed.
    fn written_since(&self, before: &TreeId) -> Result<Vec<Delta>> {
        let objects = &self.checkout.objects;
        let mut written = Vec::new();
        for delta in objects.diff(before, &self.snapshot().tree)? {
            let was_committed = self.tracker.committed.contains(&delta.path)
                && objects.file(&self.base().snapshot.tree, &delta.path)? == delta.new;
            if !was_committed && !self.reserved.is_own(&delta.path) {
                written.push(delta);
            }
        }
        Ok(written)
    }

    /// A lock file that a check updates belongs with the story's change. Alone it is no change, or an
    /// agent could do nothing and still have one to show.
    fn give_lock_files_to_story(&mut self, byproducts: &mut Vec<Delta>) {
        byproducts.retain(|delta| !toolchain::is_lock_file(&delta.path));
        let tracker = &mut self.tracker;
        let is_older = |path: &RepoPath| tracker.written_before.contains_key(path);
        tracker.own.written.retain(|path, _| !toolchain::is_lock_file(path) || is_older(path));
    }

    fn keep_byproducts(
        &mut self,
        before: &TreeId,
        deltas: Vec<Delta>,
        owner: &mut dyn Owner,
        written: &mut Written,
    ) -> Result<()> {
        let is_users = |delta: &Delta| self.is_guarded() && self.tracker.users.contains_key(&delta.path);
        let (over_users, byproducts): (Vec<Delta>, Vec<Delta>) = deltas.into_iter().partition(is_users);
        if !over_users.is_empty() {
            self.undo("checks", "written over your uncommitted files", before, &over_users)?;
            let paths = text::listed(&Delta::paths(&over_users), 10);
            written
                .remarks
                .push(format!("The user's uncommitted work was overwritten, and is put back: {paths}"));
        }
        self.tracker.own.add_written(&byproducts);
        // A worktree does not outlive its run, so no later run needs to know of what is in it.
        if byproducts.is_empty() || self.slot().is_worktree() {
            return Ok(());
        }
        owner.byproducts_written(byproducts)
    }
}
