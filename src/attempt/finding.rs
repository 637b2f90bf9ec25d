//! What the stages find, and the verdict that follows from it. Pure.

use serde::{Deserialize, Serialize};

use super::Stage;
use crate::base::text;
use crate::verify::proof::Proof;
use crate::verify::{self, CheckResult, CriterionResult, Failure, Plan, PlannedCriterion};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    Pass,
    Fail(Failure),
    /// Another attempt could not help.
    Park(String),
}

/// One thing that a stage has looked at.
#[derive(Clone, Serialize, Deserialize)]
pub struct Finding {
    pub stage: Stage,
    /// A command, or a statement that should be true.
    pub subject: String,
    /// The criterion that the statement is, by its place in the plan.
    pub criterion: Option<usize>,
    pub standing: Standing,
    /// Whether meeting it shows that the work was done, and not only that a rule was kept.
    pub is_proof: bool,
    pub evidence: Evidence,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Standing {
    Met,
    NotMet(Failure),
    /// It showed nothing either way, like a test run that ran no test.
    Unchecked,
    /// Only the reviewer can settle it.
    AskReviewer(Ask),
    /// The reviewer wants a person to know of it. It fails nothing.
    Concern,
}

/// How much hangs on the reviewer's answer. A no always fails the attempt.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Ask {
    /// It must answer, if only that it can't tell.
    Must,
    /// Anything but a yes is this failure.
    MustVouch(Failure),
    /// It is asked, and may fail to answer.
    IfAble,
    /// The same, and only if it is asked something else too.
    InPassing,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Evidence {
    None,
    Check(CheckResult),
    Page(CheckResult, Page),
    /// The reviewer's words.
    Review(String),
}

/// What the browser saw.
#[derive(Clone, Serialize, Deserialize)]
pub struct Page {
    pub url: String,
    /// The accessibility tree.
    pub outline: String,
    /// What was done on it first.
    pub steps: Vec<String>,
    /// The name of a file among the attempt's logs.
    pub screenshot: Option<String>,
}

impl Finding {
    pub fn new(stage: Stage, subject: impl Into<String>, standing: Standing) -> Self {
        Self {
            stage,
            subject: subject.into(),
            criterion: None,
            standing,
            is_proof: false,
            evidence: Evidence::None,
        }
    }

    pub fn of_check(stage: Stage, result: CheckResult) -> Self {
        let standing = match (result.passed, result.ran_no_tests) {
            (true, false) => Standing::Met,
            (true, true) => Standing::Unchecked,
            (false, _) => Standing::NotMet(Failure::of_check(&result)),
        };
        let finding = Self::new(stage, &result.command, standing);
        Self { is_proof: true, evidence: Evidence::Check(result), ..finding }
    }

    pub fn check(&self) -> Option<&CheckResult> {
        match &self.evidence {
            Evidence::Check(result) | Evidence::Page(result, _) => Some(result),
            Evidence::None | Evidence::Review(_) => None,
        }
    }

    pub fn ask(&self) -> Option<&Ask> {
        if let Standing::AskReviewer(ask) = &self.standing { Some(ask) } else { None }
    }

    fn failure(&self) -> Option<&Failure> {
        if let Standing::NotMet(failure) = &self.standing { Some(failure) } else { None }
    }
}

/// All that is known of an attempt.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Findings {
    pub plan: Plan,
    pub all: Vec<Finding>,
}

impl Findings {
    pub fn new(all: Vec<Finding>) -> Self {
        Self { plan: Plan::default(), all }
    }

    pub fn of(&self, stage: Stage) -> impl Iterator<Item = &Finding> {
        self.all.iter().filter(move |finding| finding.stage == stage)
    }

    pub fn checks(&self) -> impl Iterator<Item = &CheckResult> {
        self.all.iter().filter_map(Finding::check)
    }

    pub fn pages(&self) -> impl Iterator<Item = &Page> {
        self.all
            .iter()
            .filter_map(|it| if let Evidence::Page(_, page) = &it.evidence { Some(page) } else { None })
    }

    pub fn page_results(&self) -> impl Iterator<Item = &CheckResult> {
        self.of(Stage::Browser).filter_map(Finding::check)
    }

    pub fn screenshots(&self) -> impl Iterator<Item = &String> {
        self.pages().filter_map(|page| page.screenshot.as_ref())
    }

    pub fn have_failed(&self) -> bool {
        self.all.iter().any(|finding| finding.failure().is_some())
    }

    pub fn need_review(&self) -> bool {
        self.all.iter().filter_map(Finding::ask).any(|ask| *ask != Ask::InPassing)
    }

    pub fn concerns(&self) -> Vec<String> {
        let concerns = self.all.iter().filter(|finding| finding.standing == Standing::Concern);
        concerns.map(|finding| finding.subject.clone()).collect()
    }

    pub fn proof(&self) -> Proof {
        if self.of(Stage::Proof).any(|finding| finding.standing == Standing::Met) {
            Proof::Tested
        } else {
            Proof::None
        }
    }

    fn command(&self, command: &str) -> Option<&Standing> {
        self.of(Stage::Commands).find(|finding| finding.subject == command).map(|finding| &finding.standing)
    }

    pub fn has_passed(&self, command: &str) -> bool {
        self.command(command) == Some(&Standing::Met)
    }

    /// Whether this result counts against the attempt.
    pub fn has_failed(&self, result: &CheckResult) -> bool {
        matches!(self.command(&result.command), Some(Standing::NotMet(_)))
    }

    /// Whether the criterion's commands alone show it to be met.
    pub fn commands_settle(&self, criterion: &PlannedCriterion) -> bool {
        !criterion.review && criterion.commands.iter().all(|command| self.has_passed(command))
    }

    pub fn criteria(&self) -> Vec<CriterionResult> {
        self.plan.criteria.iter().enumerate().map(|(index, planned)| self.criterion(index, planned)).collect()
    }

    fn criterion(&self, index: usize, planned: &PlannedCriterion) -> CriterionResult {
        let asked = self.all.iter().find(|finding| finding.criterion == Some(index));
        let reviewed = asked.map(|finding| &finding.standing);
        let pages = self.of(Stage::Browser).filter(|_| planned.browser).map(|finding| &finding.standing);
        let mut standings =
            planned.commands.iter().filter_map(|command| self.command(command)).chain(reviewed).chain(pages);
        let standing = if standings.any(|standing| matches!(standing, Standing::NotMet(_))) {
            verify::Standing::NotMet
        } else if planned.browser && self.of(Stage::Browser).next().is_none() {
            // Only the browser check can show what a page does.
            verify::Standing::Unchecked
        } else if reviewed == Some(&Standing::Met) || self.commands_settle(planned) {
            verify::Standing::Met
        } else {
            verify::Standing::Unchecked
        };
        CriterionResult {
            text: planned.text.clone(),
            standing,
            commands: planned.commands.clone(),
            review: match asked.map(|finding| &finding.evidence) {
                Some(Evidence::Review(words)) => Some(words.clone()),
                _ => None,
            },
            browser: planned.browser,
        }
    }

    /// The criteria that nothing has settled, and the proof if there was no time for it.
    pub fn unchecked(&self) -> Vec<String> {
        let criteria = self.criteria().into_iter();
        let criteria = criteria.filter(|it| it.standing == verify::Standing::Unchecked).map(|it| it.text);
        let proof = self.of(Stage::Proof).filter(|finding| finding.standing == Standing::Unchecked);
        criteria.chain(proof.map(|finding| finding.subject.clone())).collect()
    }

    pub fn verdict(&self, strict: bool) -> Verdict {
        let failures: Vec<&Failure> = self.all.iter().filter_map(Finding::failure).collect();
        let unvouched = self.all.iter().find_map(|finding| match &finding.standing {
            Standing::AskReviewer(Ask::MustVouch(failure)) => Some(failure.clone()),
            _ => None,
        });
        if let Some(failure) = Failure::merged(&failures).or(unvouched) {
            return Verdict::Fail(failure);
        }
        if !self.all.iter().any(|finding| finding.is_proof && finding.standing == Standing::Met) {
            return match self.checks().find(|result| result.passed) {
                Some(result) => Verdict::Fail(Failure::new(
                    format!("`{}` ran no test, so it proves nothing", text::one_line(&result.command, 120)),
                    "The checks found no test to run.",
                    "write tests that the command finds",
                )),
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
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One finding for each word. The first question is about the plan's one criterion.
    fn findings(words: &str) -> Findings {
        let check = |passed, ran_no_tests| {
            let result = CheckResult { command: "t".into(), passed, ran_no_tests, ..CheckResult::default() };
            Finding::of_check(Stage::Commands, result)
        };
        let criterion = |standing| Finding {
            criterion: Some(0),
            is_proof: true,
            ..Finding::new(Stage::Criteria, "c", standing)
        };
        let failure = |summary| Failure::new(summary, "", "");
        let finding = |word| match word {
            "green" => check(true, false),
            "red" => check(false, false),
            "no-tests" => check(true, true),
            "yes" => criterion(Standing::Met),
            "veto" => criterion(Standing::NotMet(failure("vetoed"))),
            "unanswered" => criterion(Standing::AskReviewer(Ask::Must)),
            "vouched" => Finding::new(Stage::TestEdits, "e", Standing::Met),
            _ => {
                Finding::new(Stage::TestEdits, "e", Standing::AskReviewer(Ask::MustVouch(failure("edited"))))
            }
        };
        let planned = PlannedCriterion { text: "c".into(), review: true, ..PlannedCriterion::default() };
        let plan = Plan { criteria: vec![planned], ..Plan::default() };
        Findings { plan, all: words.split_whitespace().map(finding).collect() }
    }

    #[test]
    fn a_pass_needs_proof_and_no_failure() {
        for (words, strict, expected) in [
            ("green", false, "Pass"),
            ("yes", true, "Pass"),
            ("no-tests yes", false, "Pass"),
            ("green unanswered", false, "Pass"),
            ("green unanswered", true, "Park(\"--strict"),
            ("green red red", false, "and 1 more"),
            ("red yes", false, "`t` failed"),
            ("green veto", false, "vetoed"),
            ("green edits veto", false, "vetoed"),
            ("green yes edits", false, "edited"),
            ("no-tests unanswered", false, "ran no test"),
            ("vouched", false, "nothing can settle it"),
            ("", false, "nothing can settle it"),
        ] {
            let verdict = format!("{:?}", findings(words).verdict(strict));
            assert!(verdict.contains(expected), "{words}: {verdict}");
        }
    }

    #[test]
    fn a_browser_criterion_is_unchecked_on_the_reviewers_word_alone() {
        let mut findings = findings("green yes");
        findings.plan.criteria[0].browser = true;
        assert_eq!(findings.unchecked(), ["c"]);
        findings
            .all
            .push(Finding::of_check(Stage::Browser, CheckResult { passed: true, ..CheckResult::default() }));
        assert!(findings.unchecked().is_empty());
    }
}
