//! What the implementer says of its own work. It proves nothing.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::text;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Answer {
    /// Its whole final message.
    pub message: String,
    pub summary: String,
    pub learnings: Vec<String>,
    /// How to try the work in the browser, as it was given.
    #[serde(default)]
    pub browser: Vec<Value>,
    is_blocked: bool,
}

impl Answer {
    /// Reads the CLI's structured answer, or else the message's last line. It goes field by field, so that a
    /// slip in one does not lose a `blocked` in another.
    pub fn read(structured: Option<Value>, message: String) -> Self {
        let last_line = || serde_json::from_str(message.trim_end().lines().last()?).ok();
        let Some(fields) = structured.or_else(last_line).filter(Value::is_object) else {
            let summary = text::one_line(text::tail(&text::safe(&message), 400), 400);
            return Self { message, summary, ..Self::default() };
        };
        let learnings = &fields["learnings"];
        let learnings = learnings.as_array().map_or(std::slice::from_ref(learnings), Vec::as_slice);
        let learnings = learnings.iter().filter_map(Value::as_str).take(10);
        Self {
            message,
            summary: text::one_line(fields["summary"].as_str().unwrap_or_default(), 1000),
            learnings: learnings.map(|learning| text::one_line(learning, 400)).collect(),
            browser: fields["browser"].as_array().cloned().unwrap_or_default(),
            is_blocked: fields["status"].as_str().is_some_and(|it| it.trim().eq_ignore_ascii_case("blocked")),
        }
    }

    pub fn why_blocked(&self) -> Option<String> {
        self.is_blocked.then(|| format!("the agent is blocked: {}", text::one_line(&self.summary, 500)))
    }
}
