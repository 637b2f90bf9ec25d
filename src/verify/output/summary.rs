//! The summary that a test runner prints at its end, which can say more than its exit code does.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder, RegexSet, RegexSetBuilder};

use crate::base::text;

/// Summaries are short, so longer lines are not read.
const LONGEST_LINE: usize = 400;

/// Runners that print a summary for each suite, so that any of them can report a failure.
const OF_EACH_SUITE: &[&str] = &[
    r"^test result: (ok|FAILED)\.",             // Cargo
    r"^(ok|FAIL)\s*\t\S+\s+(\d|\(cached|\[\w)", // Go
];

/// For these only the last counts, since an earlier one may be of a retry or of a run inside a test.
const OF_ALL: &[&str] = &[
    r"^=* ?(\d+ [a-z ]+(, \d+ [a-z ]+)*|no tests [a-z]+|\d+/\d+ tests collected.*) in [\d.]+ ?s", // pytest
    r"^(Ran \d+ tests? in |FAILED \((failures|errors|unexpected))",                               // unittest
    r"^Summary \[.*\] \d+(/\d+)? tests? run:",                                                    // nextest
    r"^Tests:? +(\d+ [a-z]+.*(\d total|\(\d+\))$|\d+, Assertions: )|^OK \(\d+ tests?,", // Jest, Vitest, PHPUnit
    r"^Test (Suites:|Files) +\d+ [a-z]+",                                               // Jest, Vitest
    r"^(#|ℹ) pass +\d+$",                                                               // Node, tape
    r"^(#|ℹ) fail +\d+$",
    r"^(#|ℹ) cancelled \d+$",
    r"^\d+ (passing \(|failing$)",                                // Mocha
    r"^\d+ (pass|fail)$",                                         // Bun
    r"^(ok|FAILED) \| \d+ passed",                                // Deno
    r"^\d+ (examples?|specs?|tests?|runs), \d+ (failure|assert)", // RSpec, Jasmine, ExUnit, Bats, Minitest
    r"^(\[[A-Z]+\] )?Tests run: \d+, Failures: \d+",              // Maven
    r"^\d+ tests? completed, \d+ failed",                         // Gradle
    r"^(Passed|Failed)! +- Failed:",                              // .NET
    r"^Executed \d+ tests?, with ",                               // Swift
    r"^\d+% tests passed, \d+ tests failed",                      // CTest
    r"^[\d:]+ \+\d+.*: (All tests passed!|Some tests failed\.)",  // Dart
];

static SUMMARIES: LazyLock<RegexSet> = LazyLock::new(|| {
    let patterns = OF_EACH_SUITE.iter().chain(OF_ALL);
    RegexSetBuilder::new(patterns).unicode(false).build().expect("the patterns are valid")
});
static FAILURE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"FAIL|Some tests failed|\b[1-9]\d* (tests? )?(fail|error|timed out)",
        r"|(fail|cancelled|Failures:|Errors:|Failed:) +[1-9]"
    ))
});
static COUNT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(\d+) (?:pass|fail(?:ed|ing|$)|example|runs|spec|test)|(?:pass|fail|Passed:|Failed:|run:) +(\d+)",
    )
});
/// How Cargo and pytest announce a suite.
static START: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^running \d+ tests?$|^=+ test session starts =+$"));
static FAILED_TEST: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^(?:FAILED|FAIL:|ERROR:?|--- FAIL:|not ok \d+|FAIL |●|✖) +(\S.*)|^test (.+) \.\.\. FAILED$")
});

/// Without Unicode classes, patterns take far less time and memory to compile.
pub(super) fn pattern(source: &str) -> Regex {
    RegexBuilder::new(source).unicode(false).build().expect("the pattern is valid")
}

#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub is_printed: bool,
    pub has_failures: bool,
    /// Whether a suite was announced and never summed up, as when the code under test ends the process.
    pub is_cut_short: bool,
    /// It grows with the number of tests that ran, so it serves to compare two runs of one command.
    pub size: u64,
    /// The lines that name a test which failed.
    pub failed: Vec<String>,
}

impl Summary {
    pub fn read(output: &str) -> Self {
        let mut summary = Self::default();
        let mut last_of_kind = HashMap::new();
        let mut is_in_suite = false;
        for line in output.lines().filter(|line| line.len() <= LONGEST_LINE).map(str::trim) {
            let bytes = line.as_bytes();
            if let Some(kind) = SUMMARIES.matches(bytes).iter().next() {
                is_in_suite = false;
                summary.is_printed = true;
                summary.size = counts(line).fold(summary.size, u64::saturating_add);
                let has_failed = last_of_kind.entry(kind).or_insert(false);
                *has_failed = FAILURE.is_match(bytes) || (*has_failed && kind < OF_EACH_SUITE.len());
            } else if START.is_match(bytes) {
                summary.is_cut_short |=
                    std::mem::replace(&mut is_in_suite, true) && line.starts_with("running");
            } else if FAILED_TEST.is_match(bytes) {
                summary.failed.push(line.to_owned());
            } else if text::is_gap(line) {
                is_in_suite = false;
            }
        }
        summary.is_cut_short |= is_in_suite;
        summary.has_failures = last_of_kind.into_values().any(|has_failed| has_failed);
        summary
    }
}

fn counts(line: &str) -> impl Iterator<Item = u64> {
    let numbers = COUNT.captures_iter(line.as_bytes()).filter_map(|found| found.get(1).or(found.get(2)));
    numbers.filter_map(|number| line[number.range()].parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_runners_summary_says_whether_tests_failed() {
        for (clean, failing) in [
            ("=== 3 passed, 1 xfailed in 0.02s ===", "=== 1 failed, 2 passed in 0.02s ==="),
            ("1 failed in 0.1s\n2 passed, 4 warnings in 0.3s", "1 error in 0.05s"),
            ("Ran 2 tests in 0.0s\n\nOK (expected failures=1)", "Ran 2 tests in 0.0s\n\nFAILED (errors=1)"),
            (
                "test result: ok. 1 passed; 0 failed",
                "test result: FAILED. 1 failed\ntest result: ok. 0 failed",
            ),
            ("ok  \tshop\t(cached)", "FAIL\tshop [build failed]\nok  \tshop/a\t0.1s"),
            ("Tests:       2 passed, 2 total", "Test Suites: 1 failed, 1 total\nTests:       0 total"),
            ("      Tests  2 passed (2)", "      Tests  1 failed | 1 passed (2)"),
            ("ℹ pass 2\nℹ fail 0\nℹ cancelled 0", "# pass 1\n# fail 1\n# cancelled 0"),
            ("  2 passing (4ms)", "  2 passing (4ms)\n  1 failing"),
            (" 2 pass\n 0 fail", " 1 pass\n 1 fail"),
            ("2 examples, 0 failures", "2 runs, 3 assertions, 0 failures, 1 errors, 0 skips"),
            ("[INFO] Tests run: 2, Failures: 0, Errors: 0", "[ERROR] Tests run: 2, Failures: 0, Errors: 1"),
            ("Passed!  - Failed:     0, Passed:     3", "Failed!  - Failed:     1, Passed:     3"),
            ("OK (2 tests, 3 assertions)", "Tests: 2, Assertions: 3, Failures: 1."),
            ("100% tests passed, 0 tests failed out of 2", "50% tests passed, 1 tests failed out of 2"),
        ] {
            let [clean, failing] = [clean, failing].map(|output| (output, Summary::read(output)));
            assert!(clean.1.is_printed && !clean.1.has_failures, "{clean:?}");
            assert!(failing.1.has_failures, "{failing:?}");
        }
    }

    #[test]
    fn what_a_program_prints_is_no_summary() {
        for output in
            ["", "3 failed", "upload: 1 failed in 2s", "FAILED to connect", "ok 1 - 2 failed logins"]
        {
            assert!(!Summary::read(output).is_printed, "{output}");
        }
    }

    #[test]
    fn a_suite_that_is_never_summed_up_was_cut_short() {
        let whole = "running 1 test\ntest result: ok. 1 passed; 0 failed\n";
        assert!(!Summary::read(&whole.repeat(2)).is_cut_short);
        assert!(Summary::read(&format!("running 2 tests\n{whole}")).is_cut_short);
        assert!(Summary::read("=== test session starts ===\ntests/test_a.py .").is_cut_short);
    }

    #[test]
    fn a_failure_does_not_change_the_size_of_a_run() {
        for pair in [
            ["3 passed in 0.1s", "1 failed, 2 passed in 0.1s"],
            ["Ran 3 tests in 0.1s\nOK", "Ran 3 tests in 0.1s\nFAILED (failures=1)"],
            ["# pass 3\n# fail 0", "# pass 2\n# fail 1"],
            ["3 examples, 0 failures", "3 examples, 1 failure"],
        ] {
            assert_eq!(pair.map(|output| Summary::read(output).size), [3, 3], "{pair:?}");
        }
    }
}
