//! Reading what a check printed.

mod excerpt;
mod signature;
mod signs;
mod summary;
mod tally;

pub use excerpt::{failing_part, headlines, passing_part};
pub use signature::signature;
pub use signs::{failed_to_build, has_crashed, lacks_program, warnings};
pub use summary::Summary;
pub use tally::ran_no_tests;
