//! Turning a story into checks, running them, and judging the result.

mod baseline;
mod check;
pub mod criterion;
pub mod declarations;
mod edit;
mod evidence;
pub mod output;
mod plan;
mod programs;
pub mod promise;
pub mod proof;
mod results;
mod review;
pub mod script;
pub mod test_edits;
pub mod test_files;

pub use baseline::{Baseline, Counts, LeftFailing};
pub use check::{Check, CheckResult, Runner};
pub use edit::{Edit, Texts};
pub use evidence::{Evidence, GuardingTest, Reviewed};
pub use plan::{CommonChecks, Plan, PlannedCriterion};
pub use programs::{missing_program, missing_tool};
pub use results::{CriterionResult, CriterionStanding, Failure, FailureKind, Verified};
pub use review::{REVIEW_SCHEMA, ReviewAnswer, read_answers, weight_in_diff};
