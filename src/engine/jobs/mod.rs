//! The work that runs child processes, and the threads that it gets so that the dispatcher never waits.

pub mod closing;
pub mod executor;
pub mod job;
pub mod prepare;
pub mod recheck;
pub mod split;
pub mod story_job;
