//! Reading what a check printed.

mod excerpt;
mod runners;
mod signature;
mod signs;
mod summary;
mod test_run;

pub use excerpt::{failing_part, headlines, passing_part, split_at_failure};
pub use signature::signature;
pub use signs::{failed_to_build, has_crashed, is_offline, lacks_program, warnings};
pub use summary::{TestSummary, stands_for};
