//! Reading what a check printed.

mod excerpt;
mod signature;
mod tally;

pub use excerpt::{failing_part, headlines};
pub use signature::signature;
pub use tally::ran_no_tests;
