//! The working trees of a run: the user's own, or a worktree for each job.

use anyhow::{Context, Result};

use super::run::Run;
use super::slot::Tree;
use crate::base::files;
use crate::journal::Step;
use crate::workspace::{Checkout, Delta};

pub struct Slots<'a> {
    run: &'a Run<'a>,
    /// The user's tree. In a serial run, the story in progress has it.
    pub home: Option<Tree>,
    idle: Vec<Tree>,
    worktrees: usize,
}

impl<'a> Slots<'a> {
    pub fn new(run: &'a Run<'a>) -> Self {
        Self { run, home: None, idle: Vec::new(), worktrees: 0 }
    }

    /// Takes a fresh look at the user's tree, for when people may have changed it.
    pub fn open_home(&mut self) -> Result<()> {
        let mut checkout = Checkout::open(self.run.options.project.clone(), &[])?;
        let now = checkout.recent_snapshot()?;
        checkout.find_converted()?;
        let known = self.run.session.journal().history.own_changes.clone();
        let own_changes = known.still_in(&checkout.objects.diff(&checkout.head_tree()?, &now.tree)?);
        if own_changes != known {
            self.run.step(Step::OwnChanges(own_changes.clone()))?;
        }
        let set_up_for = self.home.take().and_then(|home| home.set_up_for);
        self.home = Some(Tree { set_up_for, ..Tree::in_users_tree(checkout, own_changes) });
        Ok(())
    }

    /// A tree to work in. A worktree must be brought to the tip with [`refresh`] first.
    pub fn take(&mut self) -> Result<Tree> {
        if !self.run.options.worktree {
            return self.home.take().context("the working tree is in use");
        }
        if let Some(slot) = self.idle.pop() {
            return Ok(slot);
        }
        self.worktrees += 1;
        let project = self.run.options.project.add_worktree(self.worktrees, &self.run.tip()?)?;
        Ok(Tree::in_worktree(Checkout::open(project, &[])?, self.worktrees))
    }

    pub fn give_back(&mut self, slot: Tree) {
        if slot.is_worktree {
            self.idle.push(slot);
        } else {
            self.home = Some(slot);
        }
    }

    /// Clears away what no later run needs, and keeps safe what one does.
    pub fn close(self) -> Result<()> {
        let (project, journal) = (&self.run.options.project, self.run.session.journal());
        if self.worktrees > 0 {
            project.remove_worktrees()?;
        }
        let Some(Tree { checkout, own_changes, .. }) = &self.home else { return Ok(()) };
        let passed: Vec<Delta> = own_changes.passed.values().cloned().collect();
        if project.in_git && !passed.is_empty() {
            checkout.pin("passed", Some(&checkout.build(&checkout.head_tree()?, &passed)?))?;
        }
        if journal.history.in_progress().next().is_none() {
            project.tidy()?;
        }
        Ok(())
    }
}

/// Brings a worktree to the tip of the branch, with the files that `copy` names.
pub fn refresh(run: &Run, slot: &mut Tree) -> Result<()> {
    if !slot.is_worktree {
        return Ok(());
    }
    slot.checkout.reset_worktree(&run.tip()?)?;
    slot.own_changes = Default::default();
    keep_prepared(slot)?;
    let (project, copy) = (&run.options.project.dir, slot.checkout.project.dir.clone());
    for original in run.options.copy.iter().flat_map(|name| files::walk(&project.join(name), usize::MAX)) {
        let place = original.strip_prefix(project).map(|relative| copy.join(relative));
        if let Some(place) = place.ok().filter(|place| place.symlink_metadata().is_err()) {
            files::copy(&original, &place)?;
        }
    }
    if !run.options.copy.is_empty() {
        slot.checkout.snapshot()?;
    }
    Ok(())
}

/// A reset takes away what `setup` wrote and git does not ignore. Puts that back, or has `setup` run again.
fn keep_prepared(slot: &mut Tree) -> Result<()> {
    let tip = slot.checkout.head_tree()?;
    let still_fits =
        |delta: &Delta| slot.checkout.objects.file(&tip, &delta.path).is_ok_and(|now| now == delta.old);
    match slot.prepared.as_ref().filter(|prepared| prepared.iter().all(still_fits)) {
        None => slot.set_up_for = None,
        Some(prepared) if prepared.is_empty() => {}
        Some(prepared) => {
            slot.checkout.write(prepared)?;
            slot.checkout.snapshot()?;
            slot.own_changes.add_written(prepared);
        }
    }
    Ok(())
}
