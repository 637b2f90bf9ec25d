//! The loop. The [`dispatcher`] picks stories and lands them, an [`attempt`] works on one, and
//! [`policy`] says what follows a failure. Nothing here prints.

mod attempt;
pub mod audit;
mod caller;
mod checks;
mod closing;
mod consult;
mod dispatcher;
mod gates;
mod guard;
pub mod hook;
mod ignored;
mod landing;
mod options;
pub mod planner;
mod policy;
mod prepare;
pub mod preview;
mod prompts;
mod protect_files;
mod rebase;
mod review;
mod run;
mod scheduler;
mod session;
mod slot;
mod slots;
mod start;
pub mod status;
mod steering;
mod stop;
mod summary;
mod takeover;
mod tracker;
mod trusted_files;
mod work;

pub use consult::consult;
pub use options::{CONFIG_FILE, Options, Source};
pub use session::RunLock;
pub use start::run;
pub use steering::mark_by_user;
pub use stop::Stop;
