//! The working trees of a run: the user's own, and a copy for each job unless the run works in place.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::slot::Slot;
use super::{CopySource, Copying, InPlace, InUse, OwnChanges, PrivateCopy, Reserved, Tree};
use crate::git::{self, Delta, Project};
use crate::sandbox;
use crate::stop;

/// A tree for another thread to open. A copy is made only then, since that can take a while.
pub type Loan = Box<dyn FnOnce() -> stop::Result<Box<dyn Tree>> + Send>;

pub struct Pool {
    project: Project,
    reserved: Reserved,
    /// `None` if stories work in place.
    source: Option<Arc<CopySource>>,
    /// The open trees, apart from those that are lent out.
    trees: HashMap<Slot, Box<dyn Tree>>,
    free: Vec<Slot>,
    added: usize,
}

impl Pool {
    pub fn new(project: &Project, reserved: Reserved, copying: Option<Copying>) -> Self {
        let source = copying.map(|copying| CopySource::new(project, copying).into());
        Self { project: project.clone(), reserved, source, trees: HashMap::new(), free: Vec::new(), added: 0 }
    }

    /// What the copies are made from. `None` if stories work in place.
    pub fn source(&self) -> Option<&Arc<CopySource>> {
        self.source.as_ref()
    }

    /// Opens the user's tree afresh, for when people may have changed it. `known` holds the changes there that were not
    /// theirs.
    pub fn open_users_tree(&mut self, known: &OwnChanges) -> Result<&mut dyn Tree> {
        let (project, reserved) = (&self.project, self.reserved.clone());
        let mut tree: Box<dyn Tree> = match self.source {
            Some(_) => Box::new(InUse::open(project, reserved, known)?),
            None => Box::new(InPlace::open(project, reserved, known)?),
        };
        let earlier = self.trees.remove(&Slot::USERS);
        tree.ledger_mut().set_up_for = earlier.and_then(|earlier| earlier.ledger().set_up_for.clone());
        Ok(&mut **self.trees.entry(Slot::USERS).or_insert(tree))
    }

    /// Gives up the copies, none of which may be in use.
    pub fn go_in_place(&mut self, known: &OwnChanges) -> Result<()> {
        (self.source, self.trees, self.free) = Default::default();
        CopySource::remove_copies(&self.project)?;
        self.open_users_tree(known).map(drop)
    }

    /// Reserves a slot for a story or for checks, until it is [released](Self::release).
    pub fn reserve(&mut self) -> Slot {
        if self.source.is_none() {
            return Slot::USERS;
        }
        self.free.pop().unwrap_or_else(|| {
            self.added += 1;
            Slot::copy(self.added)
        })
    }

    pub fn release(&mut self, slot: Slot) {
        if slot.is_copy() {
            self.free.push(slot);
        }
    }

    pub fn tree(&mut self, slot: Slot) -> Result<&mut dyn Tree> {
        Ok(&mut **self.trees.get_mut(&slot).context("the working tree is in use")?)
    }

    pub fn copy(&mut self, slot: Slot) -> Result<&mut PrivateCopy> {
        self.tree(slot)?.as_copy().context("the story works in no copy")
    }

    /// Hands a tree to another thread, which must [give it back](Self::put_back).
    pub fn lend(&mut self, slot: Slot) -> Result<Loan> {
        if let Some(tree) = self.trees.remove(&slot) {
            return Ok(Box::new(|| Ok(tree)));
        }
        let source = self.source.clone().filter(|_| slot.is_copy()).context("the working tree is in use")?;
        let reserved = self.reserved.clone();
        Ok(Box::new(move || Ok(Box::new(PrivateCopy::open(source, slot.number(), reserved)?))))
    }

    pub fn put_back(&mut self, tree: Box<dyn Tree>) {
        self.trees.insert(tree.slot(), tree);
    }

    /// Keeps the copies for the next run, unless the backlog `is_complete`. Keeps work that passed without a commit
    /// safe from `git gc`.
    pub fn close(mut self, is_complete: bool) -> Result<()> {
        if is_complete {
            CopySource::remove_copies(&self.project)?;
            sandbox::remove_agent_caches(&self.project.dir)?;
        } else {
            self.trees.values_mut().filter_map(|tree| tree.as_copy()).try_for_each(PrivateCopy::close)?;
        }
        let Some(ledger) = self.trees.get(&Slot::USERS).map(|tree| tree.ledger()) else { return Ok(()) };
        let passed: Vec<Delta> = ledger.own.passed.values().cloned().collect();
        if self.project.in_git && !passed.is_empty() {
            git::pins::set_tree(
                &self.project,
                "passed",
                Some(&ledger.checkout.build(&ledger.checkout.head_tree()?, &passed)?),
            )?;
        }
        Ok(())
    }
}
