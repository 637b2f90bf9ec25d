//! Turning a story into checks, running them, and judging the result.

mod baseline;
pub mod browser;
mod check;
pub mod criterion;
mod edit;
pub mod gate;
pub mod output;
mod plan;
mod programs;
pub mod promise;
pub mod proof;
mod results;
mod review;
mod source;
mod test_edits;
pub mod test_files;
pub mod toolchain;
pub mod weakening;

pub use baseline::Baseline;
pub use check::{Check, CheckResult, Runner};
pub use edit::{Edit, Texts};
pub use plan::{Plan, PlannedCriterion, Rules, wants_failing_tests};
pub use programs::{missing_program, missing_tool};
pub use results::{CriterionResult, Failure, FailureKind, Standing};
pub use review::{Answer, REVIEW_SCHEMA, read_answers, weight_in_diff};
pub use test_edits::test_edits;
