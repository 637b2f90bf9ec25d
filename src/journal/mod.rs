//! The events of a run, the append-only log that they are kept in, and the lock.
//!
//! The log holds two kinds of record. An [`Event`] is what readers are told, with secrets masked. A
//! [`Step`] is exact and private, and is what the next run resumes from.

pub mod control;
mod doing;
mod event;
mod follower;
mod history;
mod lock;
mod log;
mod record;
mod run_state;
mod step;

pub use doing::Doing;
pub use event::{
    AttemptReport, Event, Forecast, ListedStory, OpenStory, Pace, Remark, Stamped, Summary, Unchecked,
};
pub use follower::{Follower, follow};
pub use history::History;
pub use lock::{Holder, Lock};
pub use log::Journal;
pub use record::{Pass, StoryRecord, StoryStatus};
pub use run_state::{Parking, RunState, StoryState};
pub use step::{Landing, Start, Steering, Step, StoryName, Watched};
