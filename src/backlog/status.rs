//! The words that backlogs use for where a story stands.

use super::prd::dialect::is_any;

#[derive(Clone, Copy, PartialEq)]
pub enum Status {
    Done,
    NotBegun,
    Started,
    /// The story is not done, and waits for something other than work, such as a review.
    Held,
    Skipped,
    Unknown,
}

#[rustfmt::skip]
const WORDS: &[(Status, &[&str])] = &[
    (Status::Done, &["done", "completed", "complete"]),
    (Status::NotBegun, &["todo", "pending", "open", "not started", "backlog", "planned", "ready", "new"]),
    (Status::Started, &[
        "in progress", "started", "doing", "active", "wip", "partial", "incomplete", "not done", "fail", "failed", "failing",
    ]),
    (Status::Held, &["review", "in review", "needs review", "blocked", "waiting", "on hold", "draft"]),
    (Status::Skipped, &[
        "cancelled", "canceled", "deferred", "optional", "skipped", "postponed", "dropped", "abandoned", "obsolete",
        "superseded", "wontfix", "won't fix", "wont do", "won't do", "out of scope", "issue closed",
    ]),
];

impl Status {
    pub fn of(word: &str) -> Self {
        WORDS
            .iter()
            .find(|(_, words)| is_any(word.trim(), words))
            .map_or(Self::Unknown, |(status, _)| *status)
    }
}

/// The status in lower case, if it says that the story is to be skipped.
pub fn reason_to_skip(word: &str) -> Option<String> {
    (Status::of(word) == Status::Skipped).then(|| word.trim().to_lowercase())
}
