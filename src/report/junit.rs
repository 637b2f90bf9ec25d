//! `verify --junit`: a suite for each story, and a case for each of its commands.

use std::time::Duration;

use anyhow::Result;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use crate::backlog::Story;
use crate::base::text;
use crate::verify::{CheckResult, Failure};

/// `rejected` are the stories that the reviewer has found not to be done.
pub fn render(audited: &[(Story, Vec<CheckResult>)], rejected: &[(&Story, &Failure)]) -> Result<String> {
    let mut report = Report::new("ralph-flow verify");
    for (story, results) in audited {
        let mut suite = TestSuite::new(text::safe(&format!("{} - {}", story.id, story.title)));
        let no_commands = results
            .is_empty()
            .then(|| TestCase::new("no command can check this story", TestCaseStatus::skipped()));
        let review = rejected.iter().find(|(it, _)| it.key == story.key).map(|(_, failure)| {
            let mut status = TestCaseStatus::non_success(NonSuccessKind::Failure);
            status.set_message(text::safe(&failure.summary)).set_description(text::safe(&failure.detail));
            TestCase::new("the reviewer finds it done", status)
        });
        for mut case in results.iter().map(case).chain(no_commands).chain(review) {
            case.set_classname(text::safe(&story.id));
            suite.add_test_case(case);
        }
        report.add_test_suite(suite);
    }
    // quick-junit removes control characters, but leaves these two, which XML forbids as well.
    Ok(report.to_string()?.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}"))
}

fn case(result: &CheckResult) -> TestCase {
    let mut status = match (result.passed, result.ran_no_tests) {
        (true, false) => TestCaseStatus::success(),
        (true, true) => TestCaseStatus::skipped(),
        (false, _) => TestCaseStatus::non_success(NonSuccessKind::Failure),
    };
    status.set_message(result.outcome()).set_description(result.output.as_str());
    let mut case = TestCase::new(text::safe(&result.command), status);
    case.set_time(Duration::from_secs_f64(result.seconds));
    case
}
