//! The entries of progress.txt.

use crate::base::text;
use crate::journal::AttemptReport;
use crate::verify::Standing;
use crate::verify::proof::Proof;
use crate::workspace::Delta;

pub fn entry(attempt: &AttemptReport) -> String {
    let (number, title) = (attempt.attempt, &attempt.title);
    let mut lines = match &attempt.failure {
        None => vec![format!("Passed on attempt {number}: {title}")],
        Some(failure) => vec![
            format!("Attempt {number} failed: {}", failure.summary),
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
            Standing::Met => lines.push(format!("Review, met: {}", criterion.text)),
            Standing::NotMet => lines.push(format!("Review, not met: {}", criterion.text)),
            Standing::Unchecked => {}
        }
    }
    if attempt.proof == Proof::Tested {
        lines.push("The tests notice this change.".to_owned());
    }
    lines.extend(attempt.unchecked.iter().map(|text| format!("Unchecked: {text}")));
    lines.extend(attempt.remarks.iter().map(|remark| format!("Note: {remark}")));
    lines.extend(attempt.learnings.iter().map(|learning| format!("Learning: {learning}")));
    format(&attempt.story, &lines)
}

pub fn note(story: &str, line: &str) -> String {
    format(story, &[line.to_owned()])
}

/// Each item is forced onto one line, so that nobody's text can forge an entry.
fn format(story: &str, lines: &[String]) -> String {
    let line = |text: &str| text::one_line(text, 2000);
    let items: String = lines.iter().map(|item| format!("- {}\n", line(item))).collect();
    format!("## {} - {}\n{items}---\n", chrono::Local::now().format("%Y-%m-%d %H:%M"), line(story))
}
