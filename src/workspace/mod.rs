//! Snapshots, the shelf, commits, branches and worktrees.

mod agent_env;
mod branch;
mod checkout;
mod commit;
mod exact;
mod excluded;
mod first_scan;
mod git;
mod housekeeping;
mod ids;
mod index;
mod merge;
mod objects;
#[cfg(feature = "temporal")]
pub mod parcel;
pub mod patch;
mod pins;
mod project;
mod reflog;
mod remote;
pub mod shelf;
mod staging;
mod stash;
mod trace;
mod worktree;

pub use agent_env::agent_environment;
pub use branch::{Head, Switched};
pub use checkout::{Checkout, Snapshot};
pub use commit::{Commit, Committed, Committer};
pub use excluded::{is_installed, is_installed_or_built, output_folder};
pub use first_scan::{Stamp, stamp};
pub use git::{allow_git, forget_inherited_repository, users_git_folder};
pub use ids::{CommitId, RepoPath, ShelfId, TreeId};
pub use objects::{Delta, Entry, Objects};
pub use project::Project;
pub use stash::Stashed;
pub use trace::Trace;
