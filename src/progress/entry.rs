//! The entries of progress.txt.

use crate::base::text;
use crate::git::Delta;
use crate::journal::AttemptReport;
use crate::verify::proof::Proof;
use crate::verify::{CriterionStanding, FailureKind};

/// How the first item of each kind of entry starts, or goes on after "Attempt N".
const PASSED: &str = "Passed on attempt ";
const FAILED: &str = " failed: ";
const PARTIAL: &str = " did part of the work.";
const REOPENED_BY_US: &str = "Reopened: ";
const SPLIT: &str = "Split into ";
pub const ANSWERED: &str = "Answered by a person";
pub const APPROVED: &str = "Approved by a person";
pub const SIGNED_OFF: &str = "Signed off by a person";
pub const REOPENED: &str = "Reopened by a person";
pub const REVERTED: &str = "Reverted by a person";

pub fn entry(attempt: &AttemptReport) -> String {
    let (number, title) = (attempt.attempt, &attempt.title);
    let mut lines = match &attempt.failure {
        None => vec![format!("{PASSED}{number}: {title}")],
        Some(failure) if failure.kind == FailureKind::Partial => vec![format!("Attempt {number}{PARTIAL}")],
        Some(failure) => vec![
            format!("Attempt {number}{FAILED}{}", failure.summary),
            format!("Next fix: {}", failure.next_fix),
        ],
    };
    if !attempt.summary.is_empty() {
        lines.push(format!("The agent says: {}", attempt.summary));
    }
    lines.push(match &Delta::paths(&attempt.files)[..] {
        [] => "Files changed: none".to_owned(),
        paths => format!("Files changed: {}", text::listed(paths, 30)),
    });
    lines.extend(
        attempt
            .checks
            .iter()
            .map(|check| format!("Check `{}`: {}", text::one_line(&check.command, 300), check.outcome())),
    );
    for criterion in attempt.criteria.iter().filter(|criterion| criterion.review.is_some()) {
        match criterion.standing {
            CriterionStanding::Met => lines.push(format!("Review, met: {}", criterion.text)),
            CriterionStanding::NotMet => lines.push(format!("Review, not met: {}", criterion.text)),
            CriterionStanding::Unchecked => {}
        }
    }
    if attempt.proof == Proof::Tested {
        lines.push("The tests notice this change.".to_owned());
    }
    lines.extend(attempt.unchecked.iter().map(|text| format!("Unchecked: {text}")));
    lines.extend(attempt.concerns.iter().map(|text| format!("Concern: {text}")));
    lines.extend(attempt.assumptions.iter().map(|text| format!("Assumed: {text}")));
    lines.extend(attempt.remarks.iter().map(|remark| format!("Note: {remark}")));
    lines.extend(attempt.learnings.iter().map(|learning| format!("Learning: {learning}")));
    format(&attempt.story, &lines)
}

pub fn reopened(story: &str, reason: &str) -> String {
    format(story, &[format!("{REOPENED_BY_US}{reason}")])
}

pub fn split(story: &str, parts: &str) -> String {
    format(story, &[format!("{SPLIT}{parts}.")])
}

/// The entry for something that a person did. `what` is one of the constants, such as [`ANSWERED`].
pub fn from_person(story: &str, what: &str, text: Option<&str>) -> String {
    format(story, &[text.map_or_else(|| format!("{what}."), |text| format!("{what}: {text}"))])
}

/// Each item is forced onto one line, so that nobody's text can forge an entry.
fn format(story: &str, lines: &[String]) -> String {
    let limit = |item: &str| if is_from_person(item) { usize::MAX } else { 2000 };
    let items: String =
        lines.iter().map(|item| format!("- {}\n", text::one_line(item, limit(item)))).collect();
    format!(
        "## {} - {}\n{items}---\n",
        chrono::Local::now().format("%Y-%m-%d %H:%M"),
        text::one_line(story, 2000)
    )
}

pub(super) fn is_from_person(item: &str) -> bool {
    [ANSWERED, APPROVED, SIGNED_OFF, REOPENED, REVERTED].iter().any(|start| item.starts_with(start))
}

/// Whether an entry that starts with this item is that of an attempt which did not pass.
pub(super) fn starts_failed_attempt(item: &str) -> bool {
    let rest =
        item.strip_prefix("Attempt ").map(|rest| rest.trim_start_matches(|c: char| c.is_ascii_digit()));
    rest.is_some_and(|rest| rest.starts_with(FAILED) || rest.starts_with(PARTIAL))
}

/// Whether an entry that starts with this item is one that ralph-flow writes.
pub(super) fn starts_own_entry(item: &str) -> bool {
    starts_failed_attempt(item)
        || is_from_person(item)
        || [PASSED, REOPENED_BY_US, SPLIT].iter().any(|it| item.starts_with(it))
}
