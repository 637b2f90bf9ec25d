//! What the stages find, and the verdict that follows from it. Pure.

use serde::{Deserialize, Serialize};

use super::Stage;
use crate::base::text;
use crate::verify::proof::Proof;
use crate::verify::{
    self, CheckResult, CriterionResult, Failure, FailureKind, LeftFailing, Plan, PlannedCriterion, Reviewed,
};

/// The subject of the proof stage's finding.
pub const NOTICED: &str = "The tests notice this change";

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
    /// The index in the plan of the criterion that the statement is about.
    pub criterion: Option<usize>,
    pub standing: Standing,
    /// Whether meeting the statement shows that the work was done, and not only that a rule was kept.
    pub is_proof: bool,
    pub evidence: Seen,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Standing {
    Met,
    NotMet(Failure),
    /// The check showed nothing either way, like a test run that ran no test.
    Unchecked,
    /// Only the reviewer can settle it.
    AskReviewer(Ask),
    /// The reviewer wants a person to know of it. It fails nothing.
    Concern,
}

/// How much hangs on the reviewer's answer. A no always fails the attempt.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Ask {
    /// The reviewer must answer, if only to say that it can't tell.
    Must,
    /// Any answer but a yes gives this failure.
    MustVouch(Failure),
    /// The reviewer is asked, but a missing answer fails nothing.
    IfAble,
    /// Like `IfAble`, but the question is asked only if another one needs a review anyway.
    InPassing,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Seen {
    None,
    Check(CheckResult),
    Page(CheckResult, SeenPage),
    /// The reviewer's words.
    Review(String),
    /// The reviewer has found a criterion true.
    Backed(Reviewed),
    /// The story's own new tests fail in this result.
    LeftFailing(CheckResult, LeftFailing),
}

/// What the browser saw.
#[derive(Clone, Serialize, Deserialize)]
pub struct SeenPage {
    pub url: String,
    /// The accessibility tree.
    pub outline: String,
    /// The steps that were played on the page first.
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
            evidence: Seen::None,
        }
    }

    pub fn of_check(stage: Stage, result: CheckResult) -> Self {
        let standing = match (result.passed || result.is_excused, result.ran_no_tests) {
            (true, false) => Standing::Met,
            (true, true) => Standing::Unchecked,
            (false, _) => Standing::NotMet(Failure::of_check(&result)),
        };
        let finding = Self::new(stage, &result.command, standing);
        Self { is_proof: !result.is_excused, evidence: Seen::Check(result), ..finding }
    }

    /// The question whether a criterion is true. `criterion` is its index in the plan, or `None` if it is not there.
    pub fn of_criterion(text: &str, criterion: Option<usize>, ask: Ask) -> Self {
        Self { criterion, is_proof: true, ..Self::new(Stage::Criteria, text, Standing::AskReviewer(ask)) }
    }

    /// Attaches an earlier review to a question that is asked again, so that its files stay if the reviewer names none.
    pub fn once_backed_by(self, reviewed: Reviewed) -> Self {
        Self { evidence: Seen::Backed(reviewed), ..self }
    }

    pub fn reviewed(&self) -> Option<&Reviewed> {
        if let Seen::Backed(reviewed) = &self.evidence { Some(reviewed) } else { None }
    }

    pub fn check(&self) -> Option<&CheckResult> {
        match &self.evidence {
            Seen::Check(result) | Seen::Page(result, _) | Seen::LeftFailing(result, _) => Some(result),
            Seen::None | Seen::Review(_) | Seen::Backed(_) => None,
        }
    }

    pub fn ask(&self) -> Option<&Ask> {
        if let Standing::AskReviewer(ask) = &self.standing { Some(ask) } else { None }
    }

    pub fn failure(&self) -> Option<&Failure> {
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

    pub fn pages(&self) -> impl Iterator<Item = &SeenPage> {
        self.all
            .iter()
            .filter_map(|it| if let Seen::Page(_, page) = &it.evidence { Some(page) } else { None })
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
        let is_met = |finding: &Finding| finding.subject == NOTICED && finding.standing == Standing::Met;
        if self.of(Stage::Proof).any(is_met) { Proof::Tested } else { Proof::None }
    }

    pub fn left_failing(&self) -> impl Iterator<Item = &LeftFailing> {
        self.all
            .iter()
            .filter_map(|it| if let Seen::LeftFailing(_, left) = &it.evidence { Some(left) } else { None })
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

    /// The result of each criterion in the plan, and of the story's title if that had to stand in for criteria.
    pub fn criteria(&self) -> Vec<CriterionResult> {
        let asked = |index| self.all.iter().find(|finding| finding.criterion == Some(index));
        let planned =
            self.plan.criteria.iter().enumerate().map(|(index, it)| self.criterion(it, asked(index)));
        let others = self.of(Stage::Criteria).filter(|finding| finding.criterion.is_none());
        planned
            .chain(others.map(|it| self.criterion(&PlannedCriterion::for_review(&it.subject), Some(it))))
            .collect()
    }

    fn criterion(&self, planned: &PlannedCriterion, asked: Option<&Finding>) -> CriterionResult {
        let reviewed = asked.map(|finding| &finding.standing);
        let pages = self.of(Stage::Browser).filter(|_| planned.browser).map(|finding| &finding.standing);
        let mut standings =
            planned.commands.iter().filter_map(|command| self.command(command)).chain(reviewed).chain(pages);
        let standing = if standings.any(|standing| matches!(standing, Standing::NotMet(_))) {
            verify::CriterionStanding::NotMet
        } else if planned.browser && self.of(Stage::Browser).next().is_none() {
            // Only the browser check can show what a page does.
            verify::CriterionStanding::Unchecked
        } else if reviewed == Some(&Standing::Met) || self.commands_settle(planned) {
            verify::CriterionStanding::Met
        } else {
            verify::CriterionStanding::Unchecked
        };
        CriterionResult {
            text: planned.text.clone(),
            standing,
            commands: planned.commands.clone(),
            review: match asked.map(|finding| &finding.evidence) {
                Some(Seen::Review(words) | Seen::Backed(Reviewed { words, .. })) => Some(words.clone()),
                _ => None,
            },
            browser: planned.browser,
            test: asked.and_then(|finding| finding.reviewed()?.test.clone()),
        }
    }

    pub fn unchecked_criteria(&self) -> Vec<String> {
        let criteria = self.criteria().into_iter();
        criteria.filter(|it| it.standing == verify::CriterionStanding::Unchecked).map(|it| it.text).collect()
    }

    /// The criteria that nothing has settled, and the proof if there was no time for it.
    pub fn unchecked(&self) -> Vec<String> {
        let criteria = self.unchecked_criteria().into_iter();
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
            return match failure.kind {
                FailureKind::Stopped => Verdict::Park(failure.summary),
                _ => Verdict::Fail(failure),
            };
        }
        if !self.all.iter().any(|finding| finding.is_proof && finding.standing == Standing::Met) {
            return match self.checks().find(|result| result.passed && result.ran_no_tests) {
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
