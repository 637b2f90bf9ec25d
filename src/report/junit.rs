//! `verify --junit`: a suite for each story, and a case for each of its commands and each criterion that a test guards.

use anyhow::Result;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use crate::backlog::Story;
use crate::base::text;
use crate::verify::{CheckResult, Failure, Reviewed, Verified, criterion};

/// The results as JUnit XML. `rejected` are the stories that the reviewer has found not to be done.
pub fn render(audited: &[Verified], rejected: &[(&Story, &Failure)]) -> Result<String> {
    let mut report = Report::new("ralph-flow verify");
    for Verified { story, evidence, results } in audited {
        let mut suite = TestSuite::new(text::safe(&format!("{} - {}", story.id, story.title)));
        let no_commands = results
            .is_empty()
            .then(|| TestCase::new("no command can check this story", TestCaseStatus::skipped()));
        let review = rejected.iter().find(|(it, _)| it.key == story.key).map(|(_, failure)| {
            let mut status = TestCaseStatus::non_success(NonSuccessKind::Failure);
            status.set_message(text::safe(&failure.summary)).set_description(text::safe(&failure.detail));
            TestCase::new("the reviewer finds it done", status)
        });
        let guarded = evidence.reviewed.iter().filter_map(|reviewed| guarded(reviewed, results));
        for mut case in results.iter().map(case).chain(guarded).chain(no_commands).chain(review) {
            case.set_classname(text::safe(&story.id));
            suite.add_test_case(case);
        }
        report.add_test_suite(suite);
    }
    // quick-junit removes control characters, but leaves these two, which XML forbids as well.
    Ok(report.to_string()?.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}"))
}

fn case(result: &CheckResult) -> TestCase {
    let mut status = match (result.is_evidence(), result.passed || result.is_excused) {
        (true, _) => TestCaseStatus::success(),
        (false, true) => TestCaseStatus::skipped(),
        (false, false) => TestCaseStatus::non_success(NonSuccessKind::Failure),
    };
    status.set_message(result.outcome()).set_description(result.output.as_str());
    let mut case = TestCase::new(text::safe(&result.command), status);
    case.set_time(result.time());
    case
}

/// The case for a criterion that a test guards. It fails if a command names that test as failed. It is skipped if no
/// command ran tests, or if one failed without naming its failed tests.
fn guarded(Reviewed { criterion, test, .. }: &Reviewed, results: &[CheckResult]) -> Option<TestCase> {
    let test = test.as_ref()?;
    let runs = || {
        results.iter().filter(|result| criterion::runs_tests(&result.command) || result.summary.is_printed)
    };
    let is_known = runs().next().is_some() && runs().all(|it| it.passed || it.failed_tests().is_some());
    let mut status = match runs().flat_map(|result| &result.summary.failed).any(|name| test.is_called(name)) {
        true => TestCaseStatus::non_success(NonSuccessKind::Failure),
        false if is_known => TestCaseStatus::success(),
        false => TestCaseStatus::skipped(),
    };
    status.set_message(text::safe(&format!("guarded by {test}")));
    let mut case = TestCase::new(text::safe(criterion), status);
    case.add_property(("test", &*text::safe(&format!("{}::{}", test.file, test.name))));
    Some(case)
}
