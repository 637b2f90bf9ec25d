//! Undoing what no child may do in any guarded tree: to protected paths, and to the user's uncommitted work.

use anyhow::Result;

use super::{Ledger, Writes, Written};
use crate::base::text;
use crate::git::{self, Delta, RepoPath};

impl Ledger {
    /// The changes to protected paths. There are none for `setup` between stories, which may generate such files.
    pub(super) fn protected_changes(&self, writes: Writes) -> Result<Vec<Delta>> {
        let mut changed = self.differences()?;
        changed.retain(|delta| writes != Writes::Setup && self.reserved.is_protected(&delta.path));
        Ok(changed)
    }

    /// Shelves and undoes the `changed` protected files. The remark also names the ignored ones that are `put_back`
    /// already.
    pub(super) fn undo_protected(
        &mut self,
        changed: &[Delta],
        mut put_back: Vec<RepoPath>,
        written: &mut Written,
    ) -> Result<()> {
        written.tampered = !put_back.is_empty() || changed.iter().any(|delta| delta.old.is_some());
        let shelf =
            self.undo("guard", "changes to protected files", &self.base.snapshot.tree.clone(), changed)?;
        put_back.extend(Delta::paths(changed));
        if !put_back.is_empty() {
            let paths = text::listed(&put_back, 10);
            let shelf =
                shelf.map(|id| format!(" (the changes are on the shelf as {id})")).unwrap_or_default();
            written.remarks.push(format!("Protected files were changed, and are put back: {paths}{shelf}"));
        }
        Ok(())
    }

    /// Writes the user's uncommitted work into the tree again, wherever it has gone missing. Gives the work that
    /// the story's own edits have newly replaced, which can't be put back.
    pub(super) fn restore_users_work(&mut self, written: &mut Written) -> Result<Vec<Delta>> {
        let mut edits = self.differences()?;
        self.note_renames(&edits);
        edits.retain(|edit| self.story.untracked.iter().all(|untracked| untracked.path != edit.path));
        let (mut discarded, mut overwritten) = (Vec::new(), Vec::new());
        for edit in &edits {
            let Some(theirs) = self.users.get(&edit.path) else { continue };
            let carried = match edit.new {
                None => Some(edit.reversed()),
                Some(_) => git::merge::carry(&self.checkout, theirs, &edit.new)?,
            };
            match carried {
                Some(carried) if carried.old == carried.new => {}
                Some(carried) => discarded.push(carried),
                None if self.story.rescued.insert(edit.path.clone()) => overwritten.push(theirs.clone()),
                None => {}
            }
        }
        if !discarded.is_empty() {
            self.checkout.write(&discarded)?;
            self.checkout.snapshot()?;
            let paths = text::listed(&Delta::paths(&discarded), 10);
            written
                .remarks
                .push(format!("The user's uncommitted work was discarded, and is put back: {paths}"));
        }
        Ok(overwritten)
    }
}
