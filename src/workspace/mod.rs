//! Snapshots, the shelf, commits, branches and worktrees.
//!
//! Paths here are relative to the root of the working tree, and object ids are plain strings.

mod branch;
mod checkout;
mod commit;
mod copies;
mod exact;
mod git;
mod leftovers;
mod merge;
mod objects;
pub mod patch;
pub mod shelf;
mod site;
mod survey;
mod unseen;
mod worktree;

pub use branch::{Head, agent_environment};
pub use checkout::{Checkout, Snapshot};
pub use commit::{Commit, Committed};
pub use copies::Copies;
pub use git::forget_inherited_repository;
pub use leftovers::Leftovers;
pub use objects::{Delta, Objects};
pub use site::Site;
pub use unseen::is_installed_or_built;
