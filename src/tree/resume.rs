//! Taking up the work that an earlier run left in a tree.

use anyhow::Result;

use super::{Base, Tree, left_out};
use crate::workspace::{Checkout, Delta, Entry, Project, ShelfId, Snapshot, TreeId, shelf, stamp};

impl Tree {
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

    /// Takes a story's `edit` out of a file that is `here` now, and that the user may have worked on since.
    /// `original` is the file without the work of either.
    pub(super) fn without_edit(
        &self,
        edit: &Delta,
        here: Option<Entry>,
        original: Option<Entry>,
        remarks: &mut Vec<String>,
    ) -> Result<Delta> {
        let path = &edit.path;
        let to = |new| Delta { path: path.clone(), old: here.clone(), new };
        if here == edit.new {
            return Ok(to(original));
        }
        if let Some(without) = self.checkout.carry(&edit.reversed(), &here)? {
            return Ok(without);
        }
        if let Some(without) = self.checkout.without_lines(edit, &here)?.filter(|_| edit.old.is_some()) {
            return Ok(to(Some(without)));
        }
        if !self.checkout.has_kept_most(edit, &here) {
            return Ok(to(here.clone()));
        }
        // To correct a story's own lines is to help it, so the file stays the story's.
        let theirs = [Delta { path: path.clone(), old: edit.new.clone(), new: here.clone() }];
        let before = self.checkout.build(&self.snapshot().tree, &[theirs[0].reversed()])?;
        let shelf = self
            .project()
            .in_git
            .then(|| self.shelve("yours", "your edit of a stopped story's lines", &before, &theirs));
        let copy = shelf
            .transpose()?
            .flatten()
            .map(|id| format!(" A copy is on the shelf as {id}."))
            .unwrap_or_default();
        remarks.push(format!(
            "The user has edited the story's own lines in {path}, so that edit goes with the story.{copy}"
        ));
        Ok(to(original))
    }
}

/// What was saved from a killed run's worktree.
pub struct Salvage {
    /// Its files, all of which are in the object store now.
    pub files: TreeId,
    pub shelf: Option<ShelfId>,
    /// Where the files are that the shelf does not hold, in words.
    pub remarks: Vec<String>,
}

/// Stores what a worktree holds. Given a story's name and base, its change since then goes to the shelf.
pub fn salvage(users: &Project, worktree: Project, story: Option<(&str, &Base)>) -> Result<Salvage> {
    let mut remarks = super::undo_swap(users, &worktree)?;
    if worktree.trace().unstashed_anothers {
        // The user may have made an entry that the run never saw.
        stamp(&worktree.root.join(".git")).into_iter().for_each(|(added, _)| users.look_for_stashes(added));
        users.lost_stash_entries().iter().for_each(|entry| _ = entry.put_back(users));
    }
    let mut checkout = Checkout::reopen(worktree, &[])?;
    let files = checkout.recent_snapshot()?.tree;
    remarks.extend(left_out::store(users, &checkout.project, left_out::list(&checkout)?.into_keys())?);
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
    Ok(Salvage { files, shelf, remarks })
}
