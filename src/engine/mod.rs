//! A run. The [`scheduler`] decides what happens next, and the [`dispatcher`] does it: on its own thread
//! whatever touches the backlog, the journal or the branch, and in a [`job`] whatever runs a child.
//! Nothing here prints.

pub mod commit;
mod dispatcher;
mod executor;
mod job;
mod pinned;
mod prepare;
pub mod preview;
mod protect;
mod rebase;
pub mod recheck;
mod records;
mod recovery;
mod requests;
mod run;
mod scheduler;
pub mod status;
mod story;
mod summary;
mod takeover;
mod trusted;

pub use recovery::RunLock;
pub use requests::mark_between_runs;
pub use run::run;
pub use scheduler::streak;
