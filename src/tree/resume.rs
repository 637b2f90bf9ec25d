//! Taking up a tree where an earlier run left it, whether that run was killed or stopped in order.

use std::time::SystemTime;

use anyhow::{Result, bail};

use super::watch::Watch;
use super::{Base, Kind, Nobody, OwnChanges, Reserved, Tree, Writes, ignored, left_out};
use crate::base::files;
use crate::workspace::{Checkout, Delta, Project, ShelfId, Snapshot, TreeId, shelf};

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
        if let Some(stop) = written.stop {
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

    /// The base for a story that has been worked on before: the tree as it is, without the story's edits.
    ///
    /// A story owns its edits and not its paths, so an edit that the user has discarded gives it nothing.
    /// `stopped` is its earlier base and the files as it left them. `remembered` are all the edits that it has
    /// ever left, any of which the user may have stashed and brought back.
    pub fn base_without(
        &mut self,
        stopped: Option<(&Base, &TreeId)>,
        remembered: &[Delta],
        remarks: &mut Vec<String>,
    ) -> Result<Base> {
        let now = self.now()?;
        let checkout = &self.checkout;
        let objects = &checkout.objects;
        let head = checkout.head_tree()?;
        let mut taken_out = Vec::new();
        let mut nested = now.snapshot.nested.clone();
        let uncommitted = |edit: &Delta| {
            let here = objects.file(&now.snapshot.tree, &edit.path)?;
            let is_uncommitted = here != objects.file(&head, &edit.path)? && !self.is_run_file(&edit.path);
            anyhow::Ok(is_uncommitted.then_some(here))
        };
        for edit in remembered.iter().filter(|edit| edit.new.is_some()) {
            if uncommitted(edit)?.as_ref() == Some(&edit.new) && checkout.has_file(edit.old.as_ref()) {
                taken_out.push(edit.reversed());
            }
        }
        if let Some((base, left)) =
            stopped.filter(|(base, left)| [&base.snapshot.tree, left].iter().all(|it| checkout.has_tree(it)))
        {
            nested.clone_from(&base.snapshot.nested);
            let committed = objects.diff_commits(base.head.commit.as_ref(), now.head.commit.as_ref())?;
            let moved_base = checkout.overlay(&base.snapshot.tree, &committed)?;
            for edit in objects.diff(&base.snapshot.tree, left)? {
                let Some(here) = uncommitted(&edit)? else { continue };
                if self.own_changes().is_byproduct(&Delta { new: here.clone(), ..edit.clone() }) {
                    continue;
                }
                let original = objects.file(&moved_base, &edit.path)?;
                let without = self.without_edit(&edit, here, original, remarks)?;
                taken_out.extend((without.old != without.new).then_some(without));
            }
        }
        let tree = checkout.build(&now.snapshot.tree, &taken_out)?;
        Ok(Base { snapshot: Snapshot { tree, nested }, head: now.head })
    }
}

/// What was saved from a killed run's worktree.
pub struct Salvage {
    /// Its files, all of which are in the object store now.
    pub files: TreeId,
    pub shelf: Option<ShelfId>,
    /// Where its ignored files are, in words.
    pub left_out: Option<String>,
}

/// Stores what a worktree holds. Its change since `base` goes to the shelf under the story's `name`.
pub fn salvage(users: &Project, worktree: Project, story: Option<(&str, &Base)>) -> Result<Salvage> {
    if worktree.trace().unstashed {
        users.lost_stash_entries().iter().for_each(|entry| _ = entry.put_back(users));
    }
    let mut checkout = Checkout::reopen(worktree, &[])?;
    let files = checkout.recent_snapshot()?.tree;
    let left_out = left_out::store(users, &checkout.project, left_out::list(&checkout)?.into_keys())?;
    let mut shelf = None;
    if let Some((name, base)) = story {
        let base = if checkout.has_tree(&base.snapshot.tree) {
            base.snapshot.tree.clone()
        } else {
            checkout.head_tree()?
        };
        let deltas = checkout.objects.diff(&base, &files)?;
        shelf = (!deltas.is_empty())
            .then(|| shelf::put(&checkout, name, "its run was killed", &base, &deltas))
            .transpose()?;
    }
    Ok(Salvage { files, shelf, left_out })
}
