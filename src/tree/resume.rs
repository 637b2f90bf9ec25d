//! Taking up the work that an earlier run left in the user's own tree.

use anyhow::Result;

use super::{Base, Ledger};
use crate::git::{self, Delta, Entry, Snapshot, TreeId};

impl Ledger {
    /// The base for a story that has been worked on before: the tree as it is, without the story's edits.
    ///
    /// A story owns its edits and not its paths, so an edit that the user has discarded gives it nothing.
    /// `stopped` is its earlier base and the files as it left them. `remembered` are all the edits that it has
    /// ever left, any of which the user may have stashed and brought back. Remarks for the user come with the base.
    pub fn base_without(
        &mut self,
        stopped: Option<(&Base, &TreeId)>,
        remembered: &[Delta],
    ) -> Result<(Base, Vec<String>)> {
        let now = self.now()?;
        let checkout = &self.checkout;
        let objects = &checkout.objects;
        let head = checkout.head_tree()?;
        let (mut taken_out, mut remarks) = (Vec::new(), Vec::new());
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
            let moved_base = git::merge::overlay(checkout, &base.snapshot.tree, &committed)?;
            for edit in objects.diff(&base.snapshot.tree, left)? {
                let Some(here) = uncommitted(&edit)? else { continue };
                if self.own.is_byproduct(&Delta { new: here.clone(), ..edit.clone() }) {
                    continue;
                }
                let original = objects.file(&moved_base, &edit.path)?;
                let (without, remark) = self.without_edit(&edit, here, original)?;
                remarks.extend(remark);
                taken_out.extend((without.old != without.new).then_some(without));
            }
        }
        let tree = checkout.build(&now.snapshot.tree, &taken_out)?;
        Ok((Base { snapshot: Snapshot { tree, nested }, head: now.head }, remarks))
    }

    /// Takes a story's `edit` out of a file that is `here` now, and that the user may have worked on since.
    /// `original` is the file without the work of either. A remark comes with the result if work was shelved.
    pub(super) fn without_edit(
        &self,
        edit: &Delta,
        here: Option<Entry>,
        original: Option<Entry>,
    ) -> Result<(Delta, Option<String>)> {
        let path = &edit.path;
        let to = |new| Delta { path: path.clone(), old: here.clone(), new };
        if here == edit.new {
            return Ok((to(original), None));
        }
        if let Some(without) = git::merge::carry(&self.checkout, &edit.reversed(), &here)? {
            return Ok((without, None));
        }
        if let Some(without) =
            git::merge::without_lines(&self.checkout, edit, &here)?.filter(|_| edit.old.is_some())
        {
            return Ok((to(Some(without)), None));
        }
        if !git::merge::has_kept_most(&self.checkout, edit, &here) {
            return Ok((to(here.clone()), None));
        }
        // The user has corrected the story's own lines, which helps the story, so the file stays the story's.
        let theirs = [Delta { path: path.clone(), old: edit.new.clone(), new: here.clone() }];
        let before = self.checkout.build(&self.snapshot().tree, &[theirs[0].reversed()])?;
        let shelf = self.shelve("yours", "your edit of a stopped story's lines", &before, &theirs)?;
        let copy = shelf.map(|id| format!(" A copy is on the shelf as {id}.")).unwrap_or_default();
        let remark = format!(
            "The user has edited the story's own lines in {path}, so that edit goes with the story.{copy}"
        );
        Ok((to(original), Some(remark)))
    }
}
