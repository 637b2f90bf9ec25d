//! Watching over one working tree for the length of a story: whose changes are whose, and undoing
//! those that an agent may not make.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;

use super::guard::Guard;
use super::ignored;
use super::slot::Tree;
use crate::base::text;
use crate::journal::{Start, StoryName};
use crate::workspace::{Checkout, Delta, RepoPath, ShelfId, Snapshot, TreeId, shelf};

pub struct ChangeTracker {
    pub start: Start,
    /// The user's uncommitted work, by path.
    pub users: BTreeMap<RepoPath, Delta>,
    /// Their files that the agent has overwritten, and that are on the shelf for that reason.
    rescued: HashSet<RepoPath>,
    /// The new names that the agent gave to files of theirs, each with the old one.
    pub renamed: BTreeMap<RepoPath, RepoPath>,
    /// The paths that other people have committed since the story began.
    pub moved: HashSet<RepoPath>,
    /// What checks had written before the story began, which a rollback brings back.
    written_before: BTreeMap<RepoPath, Delta>,
}

/// The tree after the guard has been over it.
pub struct Restored {
    pub snapshot: Snapshot,
    pub remarks: Vec<String>,
    /// Whether a protected file had been changed. One that was only added, such as a log, does not count.
    pub tampered: bool,
}

/// Keeps a story's first tree, and the one it was left at, safe from `git gc`. `None` lets one go.
pub fn pin(
    checkout: &Checkout,
    story: &StoryName,
    base: Option<&TreeId>,
    left: Option<&TreeId>,
) -> Result<()> {
    checkout.pin(&format!("base:{}:{}", story.backlog, story.key), base)?;
    checkout.pin(&format!("left:{}:{}", story.backlog, story.key), left)
}

impl ChangeTracker {
    pub fn new(slot: &Tree, guard: &Guard, start: Start) -> Result<Self> {
        let objects = &slot.checkout.objects;
        let uncommitted =
            objects.diff(&objects.tree_of(start.head.commit.as_ref())?, &start.snapshot.tree)?;
        let mut users = slot.own_changes.users_part(uncommitted);
        // Outside git nothing is committed, so nothing marks the user's latest work off from the rest.
        users.retain(|path, _| slot.checkout.project.in_git && !guard.is_bookkeeping(path));
        let written_before = slot.own_changes.written.clone();
        Ok(Self {
            start,
            users,
            rescued: HashSet::new(),
            renamed: BTreeMap::new(),
            moved: HashSet::new(),
            written_before,
        })
    }

    /// Copies what a snapshot could not bring back exactly.
    pub fn keep_users_files(&self, slot: &Tree, guard: &Guard) -> Result<()> {
        if slot.is_worktree {
            return Ok(());
        }
        slot.checkout.keep_exact(slot.checkout.unchanged_among(self.users.values()))?;
        ignored::keep(slot, guard)
    }

    /// Everything that differs from the story's start, the books apart.
    pub fn differences(&self, slot: &Tree, guard: &Guard, now: &Snapshot) -> Result<Vec<Delta>> {
        let mut deltas = slot.checkout.objects.diff(&self.start.snapshot.tree, &now.tree)?;
        deltas.retain(|delta| !guard.is_bookkeeping(&delta.path));
        Ok(deltas)
    }

    /// The story's change: the differences, less what checks wrote and its removal.
    pub fn change(&self, slot: &Tree, guard: &Guard, now: &Snapshot) -> Result<Vec<Delta>> {
        let written = &slot.own_changes.written;
        let mut deltas = self.differences(slot, guard, now)?;
        deltas.retain(|delta| {
            !slot.own_changes.is_written(delta) && written.get(&delta.path) != Some(&delta.reversed())
        });
        Ok(deltas)
    }

    /// The whole guard: the shared files, the branch, the index, protected paths and the user's work.
    pub fn restore(&mut self, slot: &mut Tree, guard: &Guard) -> Result<Restored> {
        let mut remarks = Vec::new();
        let mut protected = self.restore_around_tree(slot, guard, &mut remarks)?;
        let now = slot.checkout.snapshot()?;

        let mut changed = slot.checkout.objects.diff(&self.start.snapshot.tree, &now.tree)?;
        changed.retain(|delta| match guard.is_bookkeeping(&delta.path) {
            true => slot.is_worktree,
            false => guard.is_protected(&delta.path),
        });
        send_books_home(slot, guard, &mut changed)?;
        let tampered = !protected.is_empty() || changed.iter().any(|delta| delta.old.is_some());
        if !changed.is_empty() {
            slot.undo("guard", "changes to protected files", &self.start.snapshot.tree, &changed)?;
            protected.extend(Delta::paths(&changed));
        }
        if !protected.is_empty() {
            remarks.push(format!(
                "Protected files were changed, and are put back: {}",
                text::listed(&protected, 10)
            ));
        }
        let discarded = self.discarded_work(slot, guard, &now, &mut remarks)?;
        if !discarded.is_empty() {
            slot.checkout.write(&discarded)?;
            let paths = text::listed(&Delta::paths(&discarded), 10);
            remarks.push(format!("The user's uncommitted work was discarded, and is put back: {paths}"));
        }
        Ok(Restored { snapshot: slot.checkout.recent_or_new(now)?, remarks, tampered })
    }

    /// The part of the guard that no snapshot covers. Gives the ignored, protected files that were changed.
    pub fn restore_around_tree(
        &mut self,
        slot: &mut Tree,
        guard: &Guard,
        remarks: &mut Vec<String>,
    ) -> Result<Vec<RepoPath>> {
        remarks.extend(guard.restore()?);
        slot.checkout.reopen_if_lost()?;
        if slot.checkout.project.in_git && !guard.watched.keeps_agent_commits {
            remarks.extend(self.reclaim_branch(slot, guard)?);
        }
        if slot.is_worktree { Ok(Vec::new()) } else { ignored::put_back(slot, guard, remarks) }
    }

    fn reclaim_branch(&mut self, slot: &mut Tree, guard: &Guard) -> Result<Option<String>> {
        let (head, undone) = slot.checkout.reclaim_branch(&self.start.head)?;
        let checkout = &slot.checkout;
        checkout.project.restore_index()?;
        if head != self.start.head {
            // Somebody else has committed. That is no part of the story, so the story now starts after it.
            let [old, new] =
                [&self.start.head, &head].map(|head| checkout.objects.tree_of(head.commit.as_ref()));
            let (old, new, mut start) = (old?, new?, self.start.clone());
            checkout.advance_index(&old, &new)?;
            checkout.project.save_index()?;
            let committed = checkout.objects.diff(&old, &new)?;
            start.snapshot.tree = checkout.overlay(&start.snapshot.tree, &committed)?;
            start.head = head;
            self.moved.extend(Delta::paths(&committed));
            Self { start: self.start, users: self.users, .. } = Self::new(slot, guard, start)?;
        }
        Ok(undone
            .then(|| "The agent's commits or change of branch are undone; its edits are kept.".to_owned()))
    }

    fn note_renames(&mut self, slot: &Tree, edits: &[Delta]) {
        let is_empty = |edit: &&Delta| slot.checkout.objects.text(edit.old.as_ref()).as_deref() == Some("");
        let gone = edits.iter().filter(|edit| edit.new.is_none() && self.users.contains_key(&edit.path));
        let gone: HashMap<_, _> =
            gone.filter(|edit| !is_empty(edit)).map(|edit| (&edit.old, &edit.path)).collect();
        let added = edits.iter().filter(|edit| edit.old.is_none());
        self.renamed
            .extend(added.filter_map(|edit| Some((edit.path.clone(), (*gone.get(&edit.new)?).clone()))));
    }

    /// What must be written for the tree to have the user's work again.
    fn discarded_work(
        &mut self,
        slot: &Tree,
        guard: &Guard,
        now: &Snapshot,
        remarks: &mut Vec<String>,
    ) -> Result<Vec<Delta>> {
        let (mut discarded, edits) = (Vec::new(), self.differences(slot, guard, now)?);
        self.note_renames(slot, &edits);
        for edit in edits.iter().filter(|edit| !guard.is_protected(&edit.path)) {
            let Some(theirs) = self.users.get(&edit.path) else { continue };
            let carried = if edit.new.is_none() {
                Some(edit.reversed())
            } else {
                slot.checkout.carry(theirs, &edit.new)?
            };
            match carried {
                Some(carried) if carried.old == carried.new => {}
                Some(carried) => discarded.push(carried),
                None if self.rescued.insert(edit.path.clone()) => {
                    let without = slot.checkout.build(&self.start.snapshot.tree, &[theirs.reversed()])?;
                    let reason = format!("your uncommitted {}, before an agent edited it", edit.path);
                    let id =
                        shelf::put(&slot.checkout, "yours", &reason, &without, std::slice::from_ref(theirs))?;
                    remarks.push(format!("The agent edited the user's uncommitted lines in {}; theirs are on the shelf as {id}.", edit.path));
                }
                None => {}
            }
        }
        Ok(discarded)
    }

    /// Shelves all that the story did and restores the tree. Gives the shelf entry and its paths.
    pub fn roll_back(
        &self,
        slot: &mut Tree,
        guard: &Guard,
        owner: &str,
        reason: &str,
    ) -> Result<(Option<ShelfId>, Vec<RepoPath>)> {
        let (base, mut shelved, mut id) = (&self.start.snapshot.tree, Vec::new(), None);
        // Undoing an ignore file can bring more of the story's files to light.
        for _ in 0..3 {
            let now = slot.checkout.snapshot()?;
            let mut deltas = self.differences(slot, guard, &now)?;
            deltas.retain(|delta| !shelved.contains(delta));
            if deltas.is_empty() {
                break;
            }
            shelved.extend(deltas.iter().cloned());
            id = Some(shelf::put(&slot.checkout, owner, reason, base, &shelved)?);
            slot.checkout.write(&deltas.iter().map(Delta::reversed).collect::<Vec<_>>())?;
        }
        slot.own_changes.written.clone_from(&self.written_before);
        if !slot.is_worktree {
            let checkout = &slot.checkout;
            checkout
                .unchanged_among(self.users.values())
                .into_iter()
                .try_for_each(|delta| checkout.undo_hidden_edit(delta))?;
            ignored::roll_back(&checkout.project, &Default::default())?;
        }
        Ok((id, Delta::paths(&shelved)))
    }
}

/// Moves harmless edits of a worktree's books to the real ones, and takes them off `changed`.
fn send_books_home(slot: &mut Tree, guard: &Guard, changed: &mut Vec<Delta>) -> Result<()> {
    let mut moved = Vec::new();
    for delta in changed.iter().filter(|delta| guard.is_bookkeeping(&delta.path)) {
        let [old, new] = [&delta.old, &delta.new].map(|file| slot.checkout.objects.text(file.as_ref()));
        if let Some((old, new)) = old.zip(new)
            && guard.trusted_files().adopt(&delta.path, &old, &new)?
        {
            moved.push(delta.reversed());
        }
    }
    changed.retain(|delta| !moved.contains(&delta.reversed()));
    slot.checkout.write(&moved)
}
