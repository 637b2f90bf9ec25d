//! Turning a story into checks, running them, and judging the result.

pub mod browser;
mod check;
pub mod criterion;
pub mod gate;
pub mod output;
mod plan;
pub mod promise;
mod results;
mod review;
mod test_edits;
pub mod toolchain;
pub mod weakening;

pub use check::{CheckResult, Runner, missing_program};
pub use plan::{Check, Plan, PlannedCriterion, Rules};
pub use results::{CriterionResult, Failure, Standing};
pub use review::{Answer, REVIEW_SCHEMA, read_answers};
pub use test_edits::test_edits;
