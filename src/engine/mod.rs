//! A run. The [`scheduler`] decides what happens next, and the [`dispatcher`] does it: on its own thread
//! whatever touches the backlog, the journal or the branch, and in a [`job`] whatever runs a child.
//! Nothing here prints.

pub mod archive;
pub mod audit;
pub mod briefing;
pub mod commit;
mod commit_body;
mod consult;
mod dispatcher;
pub mod editing;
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
pub mod remote;
mod requests;
mod revert;
mod run;
mod scheduler;
pub mod split;
pub mod status;
mod story;
mod story_job;
mod summary;
mod takeover;
mod trusted;

pub use consult::consult;
pub use recovery::RunLock;
pub use requests::apply_between_runs;
pub use run::run;
pub use scheduler::streak;

pub const STEERING_CLEARED: &str = "Later prompts will have none of the notes from `steer`.";

const STALE_INDEX: &str = "Another program holds git's index.lock, so the index lacks the latest commits, and a commit \
                           of yours would undo them. Once the lock is gone, run ralph-flow again, or `git reset -q`.";
