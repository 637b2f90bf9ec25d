//! Telling from the output of a test runner or a task runner that it ran nothing.

/// Summaries are short, so longer lines are not read.
const LONGEST_LINE: usize = 400;

/// How runners start the line that says they found nothing.
const NOTHING: &[&str] = &[
    "no tests ran",
    "no tests found",
    "no test found",
    "no test files found",
    "no tests to run",
    "no tests executed",
    "no tests were found",
    "no tests were executed",
    "no test is available",
    "no test matches",
    "no examples found",
    "no specs found",
    "no test modules found",
    "there are no tests to run",
    "no matching test cases",
    "1..0",
    "collected 0 items",
    "tests are skipped",
    "testing: warning: no tests to run",
    "no test targets were found",
    "no tasks were executed",
    "no tasks were run",
    "nx   no tasks were run",
    "nx   no projects were run",
    "no projects matched the filters",
    "none of the selected packages has a",
    "lerna success run no packages found",
    "no packages matched the filter",
];

#[derive(Clone, Copy, PartialEq)]
enum Count {
    Passed,
    Failed,
    /// Includes the skipped ones.
    Total,
    Skipped,
}

/// The text before and after a number. `^` is the start of the line, and `$` its end.
const COUNTS: &[(Count, &str, &str)] = &[
    (Count::Passed, "", " passed"),
    (Count::Passed, "^", " passing"),
    (Count::Passed, "^", " pass$"),
    (Count::Passed, "^pass ", "$"),
    (Count::Passed, "passed: ", ""),
    (Count::Passed, "succeeded: ", ""),
    (Count::Failed, "", " failed"),
    (Count::Failed, "", " xfailed"),
    (Count::Failed, "^", " failing"),
    (Count::Failed, "^fail ", "$"),
    (Count::Total, "^ran ", " test"),
    (Count::Total, "^tests run: ", ""),
    (Count::Total, "^executed ", " test"),
    (Count::Total, "^test run with ", " test"),
    (Count::Total, "^tests: ", ", assertions"),
    (Count::Total, "^ok (", " test"),
    (Count::Total, "^", " examples,"),
    (Count::Total, "^", " example,"),
    (Count::Total, "^", " specs,"),
    (Count::Total, "^", " runs,"),
    (Count::Total, "", " tests, "),
    (Count::Total, "", " test, "),
    (Count::Total, "", " doctest"),
    (Count::Skipped, "", " skip"),
    (Count::Skipped, "", " pending"),
    (Count::Skipped, "", " excluded"),
    (Count::Skipped, "", " deselected"),
    (Count::Skipped, "", " todo"),
    (Count::Skipped, "with ", " tests skipped"),
    (Count::Skipped, "with ", " test skipped"),
    (Count::Skipped, "skipped=", ""),
    (Count::Skipped, "skipped: ", ""),
];

#[derive(Default)]
struct Tally {
    ran: bool,
    found_none: bool,
    total: u64,
    skipped: u64,
    /// With `-v`, Go names each test, and says `ok` of a package even if all were skipped.
    is_verbose_go: bool,
}

/// Whether this is the output of a test runner, and no test in any of its suites ran.
pub fn ran_no_tests(output: &str) -> bool {
    let mut tally = Tally::default();
    for line in output.lines().filter(|line| line.len() <= LONGEST_LINE) {
        tally.read(&line.to_ascii_lowercase());
        if tally.ran {
            return false;
        }
    }
    if tally.total > 0 { tally.skipped >= tally.total } else { tally.found_none }
}

/// Whether make has found nothing to do for a target that should run tests. For a build, that is a success.
fn is_idle_make(line: &str) -> bool {
    let is_idle = line.contains("nothing to be done for") || line.ends_with("is up to date.");
    line.starts_with("make") && is_idle && ["test", "check", "lint"].iter().any(|name| line.contains(name))
}

impl Tally {
    fn read(&mut self, raw: &str) {
        let line = ["[info]", "[warning]", "error:", "warning:", "warning "]
            .iter()
            .fold(raw, |line, tag| line.trim_start().strip_prefix(tag).unwrap_or(line));
        let line = line.trim_start_matches(|c: char| !c.is_ascii_alphanumeric()).trim_end();
        self.is_verbose_go |= raw.starts_with("=== run");
        if NOTHING.iter().any(|start| line.starts_with(start))
            || raw.contains("[no test files]")
            || raw.contains("[no tests to run]")
            || raw.starts_with("--- skip")
            || is_idle_make(line)
        {
            self.found_none = true;
        } else if let Some(task) = raw.strip_prefix("> task :") {
            let (name, outcome) = task.trim_end().split_once(' ').unwrap_or((task, ""));
            if name == "test" || name.ends_with(":test") || name.ends_with("unittest") {
                *(if matches!(outcome, "no-source" | "skipped") {
                    &mut self.found_none
                } else {
                    &mut self.ran
                }) = true;
            }
        } else if raw.starts_with("--- pass")
            || raw.starts_with("--- fail")
            || raw.starts_with("ok  \t") && !self.is_verbose_go
        {
            self.ran = true;
        } else if !line.starts_with("test suites:") && !line.starts_with("test files") {
            self.read_counts(line);
        }
    }

    fn read_counts(&mut self, line: &str) {
        let mut rest = line;
        while let Some(start) = rest.find(|c: char| c.is_ascii_digit()) {
            let before = line[..line.len() - rest.len() + start].trim_end_matches(' ');
            let digits = &rest[start..];
            rest = digits.trim_start_matches(|c: char| c.is_ascii_digit());
            let number = digits[..digits.len() - rest.len()].parse().unwrap_or(u64::MAX);
            let fits = |(_, start, end): &&(Count, &str, &str)| {
                let start = start.trim_end();
                start.strip_prefix('^').map_or(before.ends_with(start), |whole| before == whole)
                    && end.strip_suffix('$').map_or(rest.starts_with(end), |whole| rest == whole)
            };
            match (COUNTS.iter().find(fits).map(|(count, ..)| *count), number) {
                (Some(Count::Passed | Count::Total), 0) => self.found_none = true,
                (Some(Count::Passed | Count::Failed), 1..) => self.ran = true,
                (Some(Count::Total), _) => self.total = self.total.saturating_add(number),
                (Some(Count::Skipped), 1..) => {
                    self.skipped = self.skipped.saturating_add(number);
                    // Builds and installers skip things too, so only a runner's summary counts.
                    let is_summary = before.is_empty() && (rest.contains(" in ") || rest == " skipped");
                    self.found_none |= is_summary || matches!(before, "tests" | "tests:");
                }
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn empty_and_wholly_skipped_runs_are_recognised() {
        for output in [
            "\nRan 0 tests in 0.000s\n\nOK\n",
            "Ran 2 tests in 0.001s\n\nOK (skipped=2)\n",
            "===== no tests ran in 0.01s =====",
            "===== 3 skipped, 1 deselected in 0.02s =====",
            "running 1 test\ntest result: ok. 0 passed; 0 failed; 1 ignored\ntest result: ok. 0 passed; 0 failed",
            "?   \tshop\t[no test files]\nok  \tshop/a\t0.1s [no tests to run]",
            "=== RUN   TestA\n--- SKIP: TestA (0.00s)\nPASS\nok  \tshop\t0.1s",
            "No tests found, exiting with code 0",
            "Test Suites: 1 passed, 1 total\nTests:       2 skipped, 2 total",
            "ℹ tests 0\nℹ pass 0\nℹ fail 0",
            "  0 passing (1ms)\n  2 pending",
            "2 examples, 0 failures, 2 pending",
            "[INFO] Tests run: 2, Failures: 0, Errors: 0, Skipped: 2",
            "> Task :app:test NO-SOURCE",
            "Passed!  - Failed:     0, Passed:     0, Skipped:     3",
            "Executed 0 tests, with 0 failures",
            " WARNING  No tasks were executed as part of this run.\n Tasks:    0 successful, 0 total",
            " NX   No tasks were run",
            "make: Nothing to be done for 'test'.",
        ] {
            assert!(ran_no_tests(output), "{output}");
        }
    }

    #[test]
    fn one_real_test_or_no_runner_at_all_is_enough() {
        for output in [
            "",
            "Compiled 0 files, 3 skipped",
            "make: Nothing to be done for 'all'.",
            "test result: ok. 10 passed; 0 failed\ntest result: ok. 0 passed; 0 failed",
            "?   \tshop\t[no test files]\nok  \tshop/a\t(cached)",
            "Ran 20 tests in 0.1s\n\nOK (skipped=2)",
            "No tests found\n===== 1 passed, 3 skipped in 0.02s =====",
            "# pass 1\n# fail 0",
            "> Task :a:test NO-SOURCE\n> Task :b:test",
            "1 doctest, 0 tests, 0 failures",
        ] {
            assert!(!ran_no_tests(output), "{output}");
        }
    }
}
