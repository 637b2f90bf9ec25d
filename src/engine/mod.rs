//! A run. The [`scheduler`] decides what happens next, and the [`dispatcher`] does it. The dispatcher's own thread
//! writes the backlog and the journal, and whatever runs a child process is a [job](jobs). Nothing here prints.

pub mod commands;
mod dispatcher;
pub mod jobs;
mod pins;
mod records;
mod recovery;
pub mod remote;
mod run;
mod scheduler;
pub mod story;
pub mod users_code;

pub use commands::consult::Consultant;
pub use commands::requests::apply_between_runs;
pub use recovery::RunLock;
pub use run::run;
pub use scheduler::streak;

pub const STEERING_CLEARED: &str = "Later prompts will have none of the notes from `steer`.";
