//! What is known, for the length of one story, of whose changes are whose.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;

use super::{Base, OwnChanges, Reserved};
use crate::workspace::{Checkout, Delta, Head, RepoPath};

pub struct ChangeTracker {
    pub base: Base,
    pub own: OwnChanges,
    /// The user's uncommitted work.
    pub users: BTreeMap<RepoPath, Delta>,
    /// Their files that the agent has overwritten, and that are on the shelf for that reason.
    pub rescued: HashSet<RepoPath>,
    /// The new names that the agent gave to files of theirs, each with the old one.
    pub renamed: BTreeMap<RepoPath, RepoPath>,
    /// The paths where the base has moved since the story began.
    pub moved: HashSet<RepoPath>,
    /// The files that the story has stopped tracking, and that are still on disk.
    pub untracked: BTreeMap<RepoPath, Delta>,
    /// What checks had written before the story began, which a rollback brings back.
    pub written_before: BTreeMap<RepoPath, Delta>,
}

impl ChangeTracker {
    pub fn new(checkout: &Checkout, reserved: &Reserved, base: Base, own: OwnChanges) -> Result<Self> {
        Ok(Self {
            users: users_work(checkout, reserved, &base, &own)?,
            rescued: HashSet::new(),
            renamed: BTreeMap::new(),
            moved: HashSet::new(),
            untracked: BTreeMap::new(),
            written_before: own.written.clone(),
            base,
            own,
        })
    }

    /// Moves the base to `head`, and past what was `committed` on the way, since that is no part of the story.
    pub fn follow_commits(
        &mut self,
        checkout: &Checkout,
        reserved: &Reserved,
        head: Head,
        committed: &[Delta],
    ) -> Result<()> {
        self.base.snapshot.tree = checkout.overlay(&self.base.snapshot.tree, committed)?;
        self.base.head = head;
        self.moved.extend(Delta::paths(committed));
        self.users = users_work(checkout, reserved, &self.base, &self.own)?;
        Ok(())
    }

    /// Gives each path of the base its `new` content, as the user's uncommitted work.
    pub fn add_to_base(&mut self, checkout: &Checkout, reserved: &Reserved, deltas: &[Delta]) -> Result<()> {
        self.base.snapshot.tree = checkout.build(&self.base.snapshot.tree, deltas)?;
        self.moved.extend(Delta::paths(deltas));
        self.users = users_work(checkout, reserved, &self.base, &self.own)?;
        Ok(())
    }

    /// Notes which of the story's `edits` only move a file of the user's to another name.
    pub fn note_renames(&mut self, checkout: &Checkout, edits: &[Delta]) {
        let is_empty = |edit: &&Delta| checkout.objects.text(edit.old.as_ref()).as_deref() == Some("");
        let gone = edits.iter().filter(|edit| edit.new.is_none() && self.users.contains_key(&edit.path));
        let gone: HashMap<_, _> =
            gone.filter(|edit| !is_empty(edit)).map(|edit| (&edit.old, &edit.path)).collect();
        for added in edits.iter().filter(|edit| edit.old.is_none()) {
            if let Some(&old_name) = gone.get(&added.new) {
                self.renamed.insert(added.path.clone(), old_name.clone());
            }
        }
    }
}

/// Whatever the base has that is neither committed nor ours.
fn users_work(
    checkout: &Checkout,
    reserved: &Reserved,
    base: &Base,
    own: &OwnChanges,
) -> Result<BTreeMap<RepoPath, Delta>> {
    // Outside git nothing is committed, so nothing marks the user's latest work off from the rest.
    if !checkout.project.in_git {
        return Ok(BTreeMap::new());
    }
    let committed = checkout.objects.tree_of(base.head.commit.as_ref())?;
    let mut users = own.users_part(checkout.objects.diff(&committed, &base.snapshot.tree)?);
    users.retain(|path, _| !reserved.is_run_file(path) && !checkout.logs.contains(path));
    Ok(users)
}
