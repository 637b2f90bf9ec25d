//! The events of a run, the append-only log that they are kept in, and the lock.
//!
//! The log holds two kinds of record. An [`Event`] is what readers are told, with secrets masked. A
//! [`Step`] is exact and private, and is what the next run resumes from.

pub mod control;
mod event;
mod follower;
mod history;
mod lock;
mod log;
mod step;

pub use event::{AttemptReport, Event, ListedStory, OpenStory, Stamped, Summary, Unchecked};
pub use follower::Follower;
pub use history::{History, StoryRecord, StoryStatus};
pub use lock::{Holder, Lock};
pub use log::Journal;
pub use step::{Landing, Start, Step, StoryName, Watched};
