//! From the evidence to a verdict. Pure.

use serde::{Deserialize, Serialize};

use super::{Answer, CheckResult, Plan, Question, output};
use crate::base::text;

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
}

impl Failure {
    pub fn new(summary: impl Into<String>, detail: impl Into<String>, next_fix: impl Into<String>) -> Self {
        let (summary, detail) = (summary.into(), detail.into());
        let signature = output::signature(&format!("{summary}\n{detail}"));
        Self { summary, detail, next_fix: next_fix.into(), signature }
    }

    /// `None` if every check passed.
    pub fn of_checks(results: &[CheckResult]) -> Option<Self> {
        let failed: Vec<&CheckResult> = results.iter().filter(|result| !result.passed).collect();
        let first = text::one_line(&failed.first()?.command, 120);
        let more = if failed.len() > 1 { format!(", and {} more", failed.len() - 1) } else { String::new() };
        let describe = |result: &&CheckResult| {
            let output = match result.output.trim() {
                "" => "It printed nothing.".to_owned(),
                output => text::fenced(&text::abridged(output, 12_000 / failed.len()), ""),
            };
            format!("This check {}:\n{}\n{output}", result.outcome(), text::fenced(&result.command, "sh"))
        };
        Some(Self {
            summary: format!("`{first}` {}{more}", failed[0].outcome()),
            detail: failed.iter().map(describe).collect::<Vec<_>>().join("\n\n"),
            next_fix: format!("make `{first}` pass"),
            signature: failed.iter().map(|result| result.signature()).collect(),
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Pass,
    Fail(Failure),
    /// Another attempt could not help.
    Park(String),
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

/// All that is known of an attempt.
#[derive(Default)]
pub struct Evidence {
    pub plan: Plan,
    pub results: Vec<CheckResult>,
    /// Whether the story has changed any file, or does not have to.
    pub changed: bool,
    /// How tests, or what the checks run, may have been weakened.
    pub test_edits: Vec<String>,
    pub answers: Vec<(Question, Answer)>,
    /// Whether a prompt loop's promise was given. With no checks, that is all that its user asked for.
    pub promised: bool,
}

impl Evidence {
    fn result(&self, command: &str) -> Option<&CheckResult> {
        self.results.iter().find(|result| result.command == command)
    }

    fn answer(&self, question: &Question) -> Option<&Answer> {
        self.answers.iter().find(|(asked, _)| asked == question).map(|(_, answer)| answer)
    }

    fn proves(&self, command: &str) -> bool {
        self.result(command).is_some_and(CheckResult::is_evidence)
    }

    fn needs_review(&self, index: usize) -> bool {
        let criterion = &self.plan.criteria[index];
        criterion.review || !criterion.commands.iter().all(|command| self.proves(command))
    }

    fn lacks_change(&self) -> bool {
        !self.changed && !self.plan.checks.iter().any(|check| check.own && self.proves(&check.command))
    }

    /// What the commands have left open. Nothing, if one of them failed.
    pub fn questions(&self) -> Vec<Question> {
        if self.results.iter().any(|result| !result.passed) {
            return Vec::new();
        }
        let criteria = (0..self.plan.criteria.len()).filter(|index| self.needs_review(*index));
        let already_done = self.lacks_change().then_some(Question::AlreadyDone);
        let test_edits = (!self.test_edits.is_empty()).then_some(Question::TestEdits);
        criteria.map(Question::Criterion).chain(already_done).chain(test_edits).collect()
    }

    pub fn wording(&self, question: &Question) -> String {
        match question {
            Question::Criterion(index) => self.plan.criteria[*index].text.clone(),
            Question::AlreadyDone => {
                "The attempt changed no file, because the project already did all that the story asks.".into()
            }
            Question::TestEdits => format!(
                "These edits are called for by the story, and do not weaken a test or a check to get past it: {}",
                self.test_edits.join(" ")
            ),
        }
    }

    pub fn criteria(&self) -> Vec<CriterionResult> {
        let judge = |(index, planned): (usize, &super::plan::PlannedCriterion)| {
            let answer = self.answer(&Question::Criterion(index));
            let failed =
                planned.commands.iter().any(|command| self.result(command).is_some_and(|r| !r.passed));
            let standing = match answer.and_then(|answer| answer.met) {
                _ if failed => Standing::NotMet,
                Some(false) => Standing::NotMet,
                // Only the browser check can show what a page does.
                _ if planned.browser && !self.results.iter().any(CheckResult::is_browser_check) => {
                    Standing::Unchecked
                }
                Some(true) => Standing::Met,
                None if self.needs_review(index) => Standing::Unchecked,
                None => Standing::Met,
            };
            CriterionResult {
                text: planned.text.clone(),
                standing,
                commands: planned.commands.clone(),
                review: answer.map(|answer| answer.evidence.clone()),
                browser: planned.browser,
            }
        };
        self.plan.criteria.iter().enumerate().map(judge).collect()
    }

    pub fn unchecked(&self) -> Vec<String> {
        let unchecked =
            self.criteria().into_iter().filter(|criterion| criterion.standing == Standing::Unchecked);
        unchecked.map(|criterion| criterion.text).collect()
    }

    pub fn verdict(&self, strict: bool) -> Verdict {
        if let Some(failure) =
            Failure::of_checks(&self.results).or_else(|| self.veto()).or_else(|| self.doubt())
        {
            return Verdict::Fail(failure);
        }
        let is_proof = |(question, answer): &(Question, Answer)| {
            *question != Question::TestEdits && answer.met == Some(true)
        };
        if !self.results.iter().any(CheckResult::is_evidence) && !self.answers.iter().any(is_proof) {
            return match self.results.first() {
                Some(result) => Verdict::Fail(Failure::new(
                    format!("`{}` ran no test, so it proves nothing", text::one_line(&result.command, 120)),
                    "The checks found no test to run.",
                    "write tests that the command finds",
                )),
                None if self.promised => Verdict::Pass,
                None => {
                    Verdict::Park("nothing can settle it; give it a `verify` command, or approve it".into())
                }
            };
        }
        match self.unchecked() {
            unchecked if strict && !unchecked.is_empty() => {
                Verdict::Park(format!("--strict, and nothing settled: {}", text::listed(&unchecked, 5)))
            }
            _ => Verdict::Pass,
        }
    }

    fn veto(&self) -> Option<Failure> {
        let vetoes: Vec<_> = self.answers.iter().filter(|(_, answer)| answer.met == Some(false)).collect();
        let (question, answer) = vetoes.first()?;
        let describe = |(question, answer): &&(Question, Answer)| {
            format!("- Not so: {}\n  Reviewer: {}", self.wording(question), answer.evidence)
        };
        let refuted = text::one_line(&self.wording(question), 100);
        Some(Failure {
            summary: format!(
                "the reviewer rejected \"{refuted}\": {}",
                text::one_line(&answer.evidence, 200)
            ),
            detail: text::abridged(&vetoes.iter().map(describe).collect::<Vec<_>>().join("\n"), 8000),
            next_fix: "fix what the reviewer cited".into(),
            signature: vetoes.iter().map(|(question, _)| format!("{question:?}")).collect(),
        })
    }

    /// What fails an attempt unless the reviewer vouches for it.
    fn doubt(&self) -> Option<Failure> {
        let vouched = |question| self.answer(&question).is_some_and(|answer| answer.met == Some(true));
        if !self.test_edits.is_empty() && !vouched(Question::TestEdits) {
            let mut failure = Failure::new(
                format!("tests or checks were changed: {}", text::one_line(&self.test_edits.join(" "), 200)),
                self.test_edits.iter().map(|edit| format!("- {edit}\n")).collect::<String>(),
                "restore them and fix the code (--allow-test-edits permits such edits)",
            );
            failure.signature = format!("{:?}", Question::TestEdits);
            return Some(failure);
        }
        (self.lacks_change() && !vouched(Question::AlreadyDone)).then(|| {
            let detail = "No file was changed. Nobody is here to answer questions: make the change.";
            Failure::new("the attempt changed nothing", detail, "implement the story")
        })
    }
}

const BROWSER_CHECK: &str = "browser: ";

impl CheckResult {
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
