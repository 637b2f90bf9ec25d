//! The working trees in which children run, and landing what passed in the user's.
//!
//! | Kind | Whose a change is |
//! |---|---|
//! | [`PrivateCopy`] | Nobody else works there, so it belongs to the child that ran |
//! | [`InPlace`] | The user has lent the run their tree, so it counts as the child's |
//! | [`InUse`] | The user may be at work there, so nothing is guarded |
//! | [`Unwatched`] | Another process has a run there, so nothing is even looked at |

mod backups;
mod copy;
mod guard;
pub mod hindered;
mod in_place;
mod in_use;
pub mod land;
mod ledger;
mod own_changes;
mod owner;
mod pool;
pub mod released;
mod reserved;
mod resume;
mod rollback;
mod separate;
mod slot;
mod sources;
mod unwatched;
mod writes;

use anyhow::{Context, Result};

pub use self::backups::{Backups, reject};
pub use self::copy::{Conflicts, CopySource, Copying, PrivateCopy, Replacement, salvage};
pub use self::in_place::InPlace;
pub use self::in_use::InUse;
pub use self::ledger::{Base, Ledger};
pub use self::own_changes::OwnChanges;
pub use self::owner::{Nobody, Owner, SharedEdit};
pub use self::reserved::Reserved;
pub use self::rollback::RolledBack;
pub use self::unwatched::Unwatched;
pub use self::writes::{Author, Writes, Written};
use crate::git::{Delta, Project};
pub use pool::{Loan, Pool};
pub use slot::Slot;

/// A working tree that takes one story at a time.
pub trait Tree: Send {
    fn ledger(&self) -> &Ledger;

    fn ledger_mut(&mut self) -> &mut Ledger;

    fn slot(&self) -> Slot {
        Slot::USERS
    }

    fn as_copy(&mut self) -> Option<&mut PrivateCopy> {
        None
    }

    /// Measures change from `base` from now on.
    fn begin(&mut self, base: Base) -> Result<()>;

    /// Calls `child` once, and then deals with what it wrote.
    fn around(
        &mut self,
        writes: Writes,
        owner: &mut dyn Owner,
        child: &mut dyn FnMut(&Project),
    ) -> Result<Written>;

    /// Adds edits to the story's change, such as those that it left on the shelf.
    fn apply(&mut self, edits: &[Delta]) -> Result<()> {
        self.ledger_mut().apply(edits)
    }

    /// Shelves all that the story did, and restores the base.
    fn roll_back(&mut self, name: &str, reason: &str) -> Result<RolledBack> {
        self.ledger_mut().roll_back(name, reason)
    }

    /// Takes note of what the hooks of a commit have `written` here.
    fn after_hooks(&mut self, _written: Vec<Delta>, _owner: &mut dyn Owner) -> Result<()> {
        Ok(())
    }
}

impl dyn Tree + '_ {
    pub fn project(&self) -> &Project {
        self.ledger().project()
    }

    /// Runs `child`, and then deals with what it wrote.
    pub fn watch<T>(
        &mut self,
        writes: Writes,
        owner: &mut dyn Owner,
        child: impl FnOnce(&Project) -> T,
    ) -> Result<(T, Written)> {
        let (mut child, mut outcome) = (Some(child), None);
        let mut written =
            self.around(writes, owner, &mut |project| outcome = child.take().map(|run| run(project)))?;
        written.remarks.extend(self.ledger_mut().too_large());
        Ok((outcome.context("the child was never started")?, written))
    }

    /// Measures change from the tree as it is.
    pub fn begin_here(&mut self) -> Result<()> {
        let now = self.ledger_mut().now()?;
        self.begin(now)
    }
}
