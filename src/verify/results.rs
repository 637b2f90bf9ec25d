//! The results of judging a story, in the form that the journal and `--json` give them.

use serde::{Deserialize, Serialize};

use super::{CheckResult, output};
use crate::base::text;

/// How many bytes the details of several failures may take in a prompt.
const LONGEST_DETAIL: usize = 13_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Failure {
    /// One line.
    pub summary: String,
    /// Markdown for the next prompt.
    pub detail: String,
    pub next_fix: String,
    /// Equal for failures that are the same.
    pub signature: String,
    pub kind: FailureKind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    /// A check has failed, or a rule was broken.
    #[default]
    Fault,
    /// The reviewer has rejected the work.
    Veto,
    /// The agent says that the work is only partly done.
    Partial,
    /// Something outside the work has stopped it, such as a question for a person.
    Stopped,
}

impl Failure {
    pub fn new(summary: impl Into<String>, detail: impl Into<String>, next_fix: impl Into<String>) -> Self {
        let summary = summary.into();
        let detail = detail.into();
        let signature = output::signature(&format!("{summary}\n{detail}"));
        Self { summary, detail, next_fix: next_fix.into(), signature, kind: FailureKind::Fault }
    }

    /// For an attempt in whose work no fault was found.
    pub fn stopped(summary: impl Into<String>, next_fix: impl Into<String>) -> Self {
        Self { kind: FailureKind::Stopped, ..Self::new(summary, "", next_fix) }
    }

    pub fn of_check(result: &CheckResult) -> Self {
        let command = text::one_line(&result.command, 120);
        let output = match result.output.trim() {
            "" => "It printed nothing.".to_owned(),
            output => text::fenced(output, ""),
        };
        Self {
            summary: format!("`{command}` {}", result.outcome()),
            detail: format!(
                "This check {}:\n{}\n{output}",
                result.outcome(),
                text::fenced(&result.command, "sh")
            ),
            next_fix: format!("make `{command}` pass"),
            signature: result.signature(),
            kind: FailureKind::Fault,
        }
    }

    /// One failure that stands for them all, and is named after the first. `None` if there are none.
    pub fn merged(failures: &[&Self]) -> Option<Self> {
        let (first, others) = failures.split_first()?;
        let more = if others.is_empty() { String::new() } else { format!(", and {} more", others.len()) };
        let share = LONGEST_DETAIL / failures.len();
        let details: Vec<String> = failures.iter().map(|it| text::abridged(&it.detail, share)).collect();
        Some(Self {
            summary: format!("{}{more}", first.summary),
            detail: details.join("\n\n"),
            next_fix: first.next_fix.clone(),
            signature: failures.iter().map(|failure| &*failure.signature).collect(),
            kind: first.kind,
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Met,
    NotMet,
    #[default]
    Unchecked,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CriterionResult {
    pub text: String,
    pub standing: Standing,
    pub commands: Vec<String>,
    /// The reviewer's words.
    pub review: Option<String>,
    pub browser: bool,
}

const BROWSER_CHECK: &str = "browser: ";

impl CheckResult {
    /// For stored results, which name no stage.
    pub fn is_browser_check(&self) -> bool {
        self.command.starts_with(BROWSER_CHECK)
    }

    /// The browser check of `url`, which passes if it met no problem.
    pub fn of_browser(url: &str, problems: &[String], notes: &[String], seconds: f64) -> Self {
        Self {
            command: format!("{BROWSER_CHECK}{url}"),
            passed: problems.is_empty(),
            ending: text::counted(problems.len(), "error"),
            output: text::abridged(&[problems, notes].concat().join("\n"), 6000),
            seconds,
            ..Self::default()
        }
    }
}
