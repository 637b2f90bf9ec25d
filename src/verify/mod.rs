//! Turning a story into checks, running them, and judging the result.

pub mod browser;
mod check;
pub mod criterion;
pub mod gate;
mod judge;
pub mod output;
mod plan;
pub mod promise;
mod review;
mod test_edits;
pub mod toolchain;
pub mod weakening;

pub use check::{CheckResult, Runner, missing_program};
pub use judge::{CriterionResult, Evidence, Failure, Standing, Verdict};
pub use plan::{Check, Plan, Rules};
pub use review::{Answer, Question, REVIEW_SCHEMA, read_answers};
pub use test_edits::test_edits;
