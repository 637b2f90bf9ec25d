//! Finishing the watch that a killed run had on the user's tree, where the user may have worked since.

use std::time::SystemTime;

use anyhow::{Result, bail};

use super::watch::Watch;
use super::{Base, Kind, Nobody, OwnChanges, Owner, Reserved, Tree, Writes, Written, ignored};
use crate::base::{files, text};
use crate::stop::Stop;
use crate::workspace::{Checkout, Delta, Project, TreeId};

impl Tree {
    /// Finishes the watch that a killed run had on the user's tree. `story` is the base of the story that
    /// was running there, if one was. Gives the tree unless there was nothing to do.
    pub fn recover(
        project: &Project,
        reserved: Reserved,
        own: OwnChanges,
        story: Option<Base>,
        died: Option<SystemTime>,
        remarks: &mut Vec<String>,
    ) -> Result<Option<Self>> {
        let stored =
            std::fs::read(Watch::file(project)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let between_children = |base: Base| Watch {
            writes: Writes::Story,
            before: base.snapshot.tree.clone(),
            edits: Vec::new(),
            stash: project.stash(),
            started: SystemTime::now(),
            base,
        };
        let Some(mut watch) = stored.or(story.map(between_children)) else { return Ok(None) };
        // What was ignored then stays so, even if the agent has changed the rules since.
        let checkout = Checkout::reopen(project.clone(), &ignored::listed(project))?;
        if !checkout.has_tree(&watch.base.snapshot.tree) {
            return Self::forget_watch(project).map(|()| None);
        }
        let mut tree = Self::new(checkout, Kind::Users, reserved, own)?;
        tree.measure_from(watch.base.clone())?;
        if !tree.checkout.has_tree(&watch.before) {
            watch.before = tree.rebuild(&watch.edits)?;
        }
        let written = tree.finish_watch(&watch, &mut Nobody, died)?;
        if let Some(stop) = written.stop.filter(|stop| *stop != Stop::branch_changed()) {
            bail!("{} {}", stop.message, stop.next_step);
        }
        remarks.extend(written.remarks);
        Self::forget_watch(project).map(|()| Some(tree))
    }

    /// The base with these edits. Where a version is gone, the file as it is now has to stand in for it.
    fn rebuild(&self, edits: &[Delta]) -> Result<TreeId> {
        let mut present = Vec::new();
        for edit in edits {
            if self.checkout.has_file(edit.new.as_ref()) {
                present.push(edit.clone());
            } else if !self.own_changes().is_byproduct(edit) {
                present.push(Delta {
                    new: self.checkout.objects.file(&self.snapshot().tree, &edit.path)?,
                    ..edit.clone()
                });
            }
        }
        self.checkout.build(&self.base().snapshot.tree, &present)
    }

    /// For when the user has moved on, so that the tree is no longer the one that was watched.
    pub fn forget_watch(project: &Project) -> Result<()> {
        files::remove(&Watch::file(project))
    }

    /// Takes what was saved after the run `died` for the user's. `known` are the files as last seen before.
    pub(super) fn keep_later_edits(
        &mut self,
        known: &TreeId,
        died: SystemTime,
        owner: &mut dyn Owner,
        written: &mut Written,
    ) -> Result<()> {
        let saved_at =
            |delta: &Delta| self.project().absolute(&delta.path).symlink_metadata().ok()?.modified().ok();
        // A file that was stashed and brought back is new only by its time.
        let stashed = self.stashed_since(died);
        let mut later = self.differences()?;
        later.retain(|delta| saved_at(delta).is_some_and(|time| time > died));
        later.retain(|delta| {
            !stashed.iter().any(|stashed| stashed.path == delta.path && stashed.new == delta.new)
        });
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

    /// The story's edits that the user has stashed since then, whether or not they have brought them back.
    pub fn stashed_since(&self, died: SystemTime) -> Vec<Delta> {
        let objects = &self.checkout.objects;
        let stashed =
            self.project().stashes_made_since(died).into_iter().flat_map(|entry| entry.deltas(objects));
        let as_edit = |stashed: Delta| {
            Some(Delta { old: objects.file(&self.base().snapshot.tree, &stashed.path).ok()?, ..stashed })
        };
        let is_storys = |edit: &Delta| {
            edit.old != edit.new
                && !self.is_run_file(&edit.path)
                && !self.tracker.users.contains_key(&edit.path)
        };
        stashed.filter_map(as_edit).filter(is_storys).collect()
    }
}
