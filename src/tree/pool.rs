//! The working trees of a run: the user's own, and with `--worktree` one more for each job.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::worktree::tip_of;
use super::{Kind, OwnChanges, Reserved, Tree};
use crate::workspace::{Delta, Project, RepoPath};

/// Which of a run's trees: the user's own, or a worktree by its number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Slot(Option<usize>);

impl Slot {
    pub const USERS: Self = Self(None);

    pub fn worktree(number: usize) -> Self {
        Self(Some(number))
    }

    pub fn is_worktree(self) -> bool {
        self.0.is_some()
    }

    /// From 1, as `RALPH_SLOT` gives it.
    pub fn number(self) -> usize {
        self.0.unwrap_or(1)
    }
}

/// A tree for another thread to open. A worktree is added only then, since that can take a while.
pub type Loan = Box<dyn FnOnce() -> Result<Tree> + Send>;

pub struct Pool {
    project: Project,
    reserved: Reserved,
    /// The files to copy into each worktree. `None` if stories run in the user's own tree.
    worktrees: Option<Vec<PathBuf>>,
    /// All but those that are lent out.
    trees: HashMap<Slot, Tree>,
    free: Vec<Slot>,
    added: usize,
}

impl Pool {
    pub fn new(project: &Project, reserved: Reserved, worktrees: Option<Vec<PathBuf>>) -> Self {
        Self {
            project: project.clone(),
            reserved,
            worktrees,
            trees: HashMap::new(),
            free: Vec::new(),
            added: 0,
        }
    }

    /// Takes a fresh look at the user's tree, for when people may have changed it. `known` is what was ours
    /// there; the user may since have committed or discarded some.
    pub fn open_users_tree(&mut self, known: &OwnChanges) -> Result<&mut Tree> {
        let open = if self.worktrees.is_some() { Tree::in_use } else { Tree::users };
        let mut tree = open(&self.project, self.reserved.clone(), OwnChanges::default())?;
        tree.checkout.catch_up_index()?;
        let now = tree.now()?;
        tree.checkout.find_converted()?;
        let uncommitted = tree.checkout.objects.diff(&tree.checkout.head_tree()?, &now.snapshot.tree)?;
        tree.tracker.own = known.still_in(&uncommitted);
        tree.measure_from(now)?;
        tree.set_up_for = self.trees.remove(&Slot::USERS).and_then(|earlier| earlier.set_up_for);
        Ok(self.trees.entry(Slot::USERS).or_insert(tree))
    }

    /// A slot for a story or for checks. It is theirs until it is [released](Self::release).
    pub fn reserve(&mut self) -> Slot {
        if self.worktrees.is_none() {
            return Slot::USERS;
        }
        self.free.pop().unwrap_or_else(|| {
            self.added += 1;
            Slot::worktree(self.added)
        })
    }

    pub fn release(&mut self, slot: Slot) {
        self.free.extend(slot.is_worktree().then_some(slot));
    }

    /// Has these files of the user's tree copied into every worktree from now on.
    pub fn also_copy<'a>(&mut self, paths: impl IntoIterator<Item = &'a RepoPath>) {
        let Some(copy) = &mut self.worktrees else { return };
        copy.extend(paths.into_iter().map(|path| self.project.absolute(path)));
        std::mem::take(&mut self.trees).into_values().for_each(|tree| self.put_back(tree));
    }

    /// A number that grows whenever [`Self::also_copy`] is given files.
    pub fn copies(&self) -> usize {
        self.worktrees.as_ref().map_or(0, Vec::len)
    }

    pub fn tree(&mut self, slot: Slot) -> Result<&mut Tree> {
        self.trees.get_mut(&slot).context("the working tree is in use")
    }

    /// Hands a tree to another thread, which must [give it back](Self::put_back).
    pub fn lend(&mut self, slot: Slot) -> Result<Loan> {
        if let Some(tree) = self.trees.remove(&slot) {
            return Ok(Box::new(|| Ok(tree)));
        }
        let copy =
            self.worktrees.clone().filter(|_| slot.is_worktree()).context("the working tree is in use")?;
        let project = self.project.clone();
        let reserved = self.reserved.clone();
        Ok(Box::new(move || Tree::worktree(&project, slot.number(), &tip_of(&project)?, reserved, copy)))
    }

    pub fn put_back(&mut self, mut tree: Tree) {
        if let (Kind::Worktree(worktree), Some(copy)) = (&mut tree.kind, &self.worktrees) {
            worktree.copy.clone_from(copy);
        }
        self.trees.insert(tree.slot(), tree);
    }

    /// Does what nobody is watching the user's tree for: notes their new stash entries, and brings their index
    /// up to date if another program's lock has kept it behind. Cheap enough to call all the time.
    pub fn keep_up(&self) -> Result<()> {
        if self.worktrees.is_some() {
            self.project.keep_stash()?;
        }
        self.trees.get(&Slot::USERS).map_or(Ok(()), |tree| tree.checkout.catch_up_index())
    }

    /// Removes the worktrees, and keeps work that passed without a commit safe from `git gc`.
    pub fn close(self) -> Result<()> {
        if self.added > 0 {
            self.project.remove_worktrees()?;
        }
        let Some(Tree { checkout, tracker, .. }) = self.trees.get(&Slot::USERS) else { return Ok(()) };
        let passed: Vec<Delta> = tracker.own.passed.values().cloned().collect();
        if self.project.in_git && !passed.is_empty() {
            self.project.pin("passed", Some(&checkout.build(&checkout.head_tree()?, &passed)?))?;
        }
        Ok(())
    }
}
