//! The results of judging a story, in the form that the journal and `--json` give them.

use serde::{Deserialize, Serialize};

use super::{CheckResult, Evidence, GuardingTest, output};
use crate::backlog::Story;
use crate::base::text;
use crate::git::Leak;

/// How many bytes the details of several failures may take in a prompt.
const LONGEST_DETAIL: usize = 13_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Failure {
    /// What has failed, in one line.
    pub summary: String,
    /// Markdown for the next prompt.
    pub detail: String,
    pub next_fix: String,
    /// The signature is equal for failures that are the same.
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

    /// The failure of an attempt that was stopped, although no fault was found in its work.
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
            signature: result.signature_as(&result.command),
            kind: FailureKind::Fault,
        }
    }

    pub fn of_leaks(leaks: &[Leak]) -> Self {
        let list = text::listed(&leaks.iter().map(Leak::to_string).collect::<Vec<_>>(), 10);
        let detail = "A secret must never be committed. Read it from the environment when the program runs, and use a made-up value in tests and examples. \
            If the value is no secret, answer `blocked`: a person can commit it once.";
        Self::new(list, detail, "take the secret's value out of the change")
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
pub enum CriterionStanding {
    Met,
    NotMet,
    #[default]
    Unchecked,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CriterionResult {
    pub text: String,
    pub standing: CriterionStanding,
    pub commands: Vec<String>,
    /// The reviewer's words.
    pub review: Option<String>,
    pub browser: bool,
    /// The test that guards the criterion once the story has passed.
    pub test: Option<GuardingTest>,
}

/// A story with the results of its commands, as `verify` has found them.
pub struct Verified {
    pub story: Story,
    pub evidence: Evidence,
    pub results: Vec<CheckResult>,
}

const BROWSER_CHECK: &str = "browser: ";

impl CheckResult {
    /// Tells the browser check by its command, because a stored result does not name its stage.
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
