//! What the implementer says of its own work. It proves nothing.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Verdict;
use crate::base::text;
use crate::verify::{Failure, FailureKind};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Answer {
    /// The agent's whole final message.
    pub message: String,
    pub summary: String,
    pub learnings: Vec<String>,
    /// What the agent decided where the story was silent.
    pub assumptions: Vec<String>,
    /// The steps for trying the work in the browser, as the agent gave them and not yet validated.
    pub browser: Vec<Value>,
    status: AnswerStatus,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum AnswerStatus {
    #[default]
    Done,
    Partial,
    Blocked,
}

impl Answer {
    /// Reads the CLI's structured answer, or else the message's last line. It goes field by field, so that a
    /// slip in one does not lose a `blocked` in another.
    pub fn read(structured: Option<Value>, message: String) -> Self {
        let last_line = || serde_json::from_str(message.trim_end().lines().last()?).ok();
        let Some(fields) = structured.or_else(last_line).filter(Value::is_object) else {
            let summary = text::one_line(&text::safe_tail(&message, 400), 400);
            return Self { message, summary, ..Self::default() };
        };
        Self {
            message,
            summary: text::one_line(fields["summary"].as_str().unwrap_or_default(), 1000),
            learnings: short_list(&fields["learnings"]),
            assumptions: short_list(&fields["assumptions"]),
            browser: fields["browser"].as_array().cloned().unwrap_or_default(),
            status: match &*fields["status"].as_str().unwrap_or_default().trim().to_lowercase() {
                "blocked" => AnswerStatus::Blocked,
                "partial" => AnswerStatus::Partial,
                _ => AnswerStatus::Done,
            },
        }
    }

    pub(super) fn is_partial(&self) -> bool {
        self.status == AnswerStatus::Partial
    }

    pub fn why_blocked(&self) -> Option<String> {
        (self.status == AnswerStatus::Blocked)
            .then(|| format!("the agent is blocked: {}", text::one_line(&self.summary, 500)))
    }

    /// The verdict on work that the agent itself does not call done, which leaves nothing to judge.
    pub(super) fn own_verdict(&self) -> Option<Verdict> {
        let partial = || {
            let failure = Failure::new("the agent has done only part of it", "", "do the rest");
            Verdict::Fail(Failure { kind: FailureKind::Partial, ..failure })
        };
        self.why_blocked().map(Verdict::Park).or_else(|| self.is_partial().then(partial))
    }
}

/// The first ten texts of an answer's list, each on one line.
pub(super) fn short_list(list: &Value) -> Vec<String> {
    let items = list.as_array().map_or(std::slice::from_ref(list), Vec::as_slice);
    let lines = items.iter().filter_map(Value::as_str).map(|item| text::one_line(item, 400));
    lines.filter(|line| !line.is_empty()).take(10).collect()
}
