//! The one way to run a child in a tree, and to decide whose the files are that it wrote.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Base, Kind, Owner, Tree};
use crate::base::{files, text};
use crate::stop::Stop;
use crate::verify::toolchain;
use crate::workspace::{Delta, Project, RepoPath, Stashed, TreeId};

/// Whose the files are that a child writes.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Writes {
    /// The story's. This is for its agent.
    Story,
    /// Nobody's: they stay in the tree and out of commits. This is for checks and commit hooks.
    Byproduct,
    /// The same for `setup` between stories, which may also generate protected files.
    Setup,
    /// Nobody's, and unwanted. They go to the shelf.
    Undo(Author),
}

/// A child that should write nothing.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Author {
    Reviewer,
    Planner,
    Baseline,
    /// Tests that run on the old source or on a mutant.
    Proof,
}

/// What came of a child's writing.
#[derive(Default)]
pub struct Written {
    /// Whether it changed any file that a story could own.
    pub anything: bool,
    /// Whether it changed a protected file. One that it only added, such as a log, does not count.
    pub tampered: bool,
    /// What was put back or stored, in words.
    pub remarks: Vec<String>,
    /// Set if a person has done something with git that the run can't follow. Nothing was then undone.
    pub stop: Option<Stop>,
}

/// How things stood when a child started. It is on disk while the child runs, so that after a kill the
/// next run can finish the watch.
#[derive(Serialize, Deserialize)]
pub(super) struct Watch {
    pub writes: Writes,
    pub base: Base,
    pub before: TreeId,
    /// How that differs from the base. It has no ref, so `git gc` may take it.
    pub edits: Vec<Delta>,
    pub stash: Vec<Stashed>,
    #[serde(default = "SystemTime::now")]
    pub started: SystemTime,
}

impl Watch {
    pub fn file(project: &Project) -> PathBuf {
        project.scratch().join("watch.json")
    }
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
        self.project().ensure_present()?;
        self.project().clear_trace()?;
        let before = self.checkout.current_snapshot()?;
        let watch = Watch {
            writes,
            base: self.base().clone(),
            before: before.tree.clone(),
            edits: self.differences()?,
            stash: self.project().stash(),
            started: SystemTime::now(),
        };
        if matches!(self.kind, Kind::Users) {
            self.project().keep_stash()?;
            files::store(&Watch::file(self.project()), &serde_json::to_vec(&watch)?)?;
        }
        let left_out = if writes == Writes::Story { self.list_left_out()? } else { None };

        let outcome = child(self);
        self.has_just_swapped = false;

        let mut written = self.finish_watch(&watch, owner, None)?;
        Self::forget_watch(self.project())?;
        if let Some(earlier) = left_out {
            self.note_left_out(&earlier, &before, &mut written)?;
        }
        Ok((outcome, written))
    }

    /// `died` is when the run was killed, if it was. What has changed since then is the user's.
    pub(super) fn finish_watch(
        &mut self,
        watch: &Watch,
        owner: &mut dyn Owner,
        died: Option<SystemTime>,
    ) -> Result<Written> {
        self.project().ensure_present()?;
        let mut written = Written::default();
        if self.is_guarded() {
            self.guard(watch, owner, died, &mut written)?;
        } else {
            self.checkout.snapshot()?;
        }
        if written.stop.is_none() {
            self.sort_out(watch, owner, &mut written)?;
            if self.is_guarded() {
                self.restore_users_work(&mut written)?;
            }
        }
        if !self.checkout.too_large.is_empty() {
            let paths = text::listed(&std::mem::take(&mut self.checkout.too_large), 10);
            written.remarks.push(format!("Files of over 64 MiB are never committed or rolled back: {paths}"));
        }
        Ok(written)
    }

    fn sort_out(
        &mut self,
        Watch { writes, before, .. }: &Watch,
        owner: &mut dyn Owner,
        written: &mut Written,
    ) -> Result<()> {
        let mut deltas = self.written_since(before)?;
        written.anything = !deltas.is_empty();
        match writes {
            Writes::Story => Ok(()),
            Writes::Setup => self.keep_byproducts(before, deltas, owner, written),
            Writes::Byproduct => {
                let in_story: HashSet<RepoPath> =
                    Delta::paths(&self.change_in(before)?).into_iter().collect();
                deltas.retain(|delta| !in_story.contains(&delta.path));
                // A lock file that a check updates belongs with the story's change. Alone it must go, or an
                // agent could do nothing and still have a change to show.
                let locks: Vec<Delta> =
                    deltas.extract_if(.., |delta| toolchain::is_lock_file(&delta.path)).collect();
                if in_story.is_empty() && self.is_guarded() {
                    self.undo("checks", "a lock file, written with no change to go with", before, &locks)?;
                }
                self.keep_byproducts(before, deltas, owner, written)
            }
            Writes::Undo(author) => {
                let (name, reason) = match author {
                    Author::Reviewer => ("review", "written during a review"),
                    Author::Planner => ("plan", "written while an agent studied the project"),
                    Author::Baseline => ("baseline", "written while the gates were first tried"),
                    Author::Proof => ("proof", "written while the tests were tried on other code"),
                };
                let is_known = |delta: &Delta| match author {
                    // The gates leave the same few files every night, which is no news.
                    Author::Baseline => delta.old.is_none(),
                    Author::Proof => self.tracker.own.written.contains_key(&delta.path),
                    Author::Reviewer | Author::Planner => false,
                };
                let is_news = !deltas.iter().all(is_known);
                if let Some(id) = self.undo(name, reason, before, &deltas)? {
                    let paths = text::listed(&Delta::paths(&deltas), 10);
                    written.remarks.extend(
                        is_news.then(|| format!("What was {reason} is on the shelf as {id}: {paths}")),
                    );
                }
                Ok(())
            }
        }
    }

    /// What has changed since `before`, apart from the run's own files and what a person did.
    fn written_since(&self, before: &TreeId) -> Result<Vec<Delta>> {
        let objects = &self.checkout.objects;
        let mut written = Vec::new();
        for delta in objects.diff(before, &self.snapshot().tree)? {
            let is_in_base = self.tracker.moved.contains(&delta.path)
                && objects.file(&self.base().snapshot.tree, &delta.path)? == delta.new;
            if !is_in_base && !self.is_run_file(&delta.path) {
                written.push(delta);
            }
        }
        Ok(written)
    }

    fn keep_byproducts(
        &mut self,
        before: &TreeId,
        deltas: Vec<Delta>,
        owner: &mut dyn Owner,
        written: &mut Written,
    ) -> Result<()> {
        let is_users = |delta: &Delta| self.tracker.users.contains_key(&delta.path);
        let (over_users, mut byproducts): (Vec<Delta>, Vec<Delta>) = deltas.into_iter().partition(is_users);
        if !self.is_guarded() {
            self.shelve_lost_work(&over_users, written)?;
            byproducts.extend(over_users);
        } else if let Some(id) =
            self.undo("checks", "written over your uncommitted files", before, &over_users)?
        {
            let paths = text::listed(&Delta::paths(&over_users), 10);
            written.remarks.push(format!(
                "The user's uncommitted work in {paths} was overwritten, and is put back. What replaced it is on the shelf as {id}."
            ));
        }
        if !self.project().in_git {
            self.store_overwritten(&byproducts, written)?;
        }
        self.tracker.own.add_written(&byproducts);
        // A worktree does not outlive its run, so no later run needs to know of what is in it.
        if byproducts.is_empty() || self.slot().is_worktree() {
            return Ok(());
        }
        owner.byproducts_written(byproducts)
    }
}
