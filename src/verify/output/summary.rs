//! What a test runner says of its run, which can be more than its exit code does.

use std::collections::{BTreeSet, HashMap};

use super::runners::{self, NOTHING, RUNNERS, SOMETHING};
use super::test_run::{OutputRule, TestRun, count_lines, line_pattern, names};
use crate::base::text;

#[derive(Clone, Debug, Default)]
pub struct TestSummary {
    pub is_printed: bool,
    pub has_failures: bool,
    /// Whether a suite was announced and never summed up, as when the code under test ends the process.
    pub is_cut_short: bool,
    /// Whether a test runner or a task runner shows that it ran nothing, and reports no failure.
    pub ran_no_tests: bool,
    /// The number of tests that passed or failed. Go without `-v` shows only packages.
    pub size: u64,
    pub skipped: u64,
    /// The tests that failed and the files that did not load, by names that are the same in another run.
    pub failed: Vec<String>,
    /// Whether there are failures, and `failed` surely has them all.
    pub names_all_failures: bool,
    /// Whether the runner shows that it left out tests or suites after a failure.
    pub stopped_early: bool,
    /// Whether a test ran and failed, which is more than failing to load.
    pub has_failed_assertion: bool,
    /// Whether the runner counts errors apart from failures, as when a test's fixture is missing, and has any.
    pub has_errors: bool,
}

impl TestSummary {
    pub fn read(output: &str) -> Self {
        let mut summary = Self { names_all_failures: true, ..Self::default() };
        let output: String = output.lines().flat_map(|line| [line.trim_end(), "\n"]).collect();
        // The summaries are blanked in this copy, so that looser patterns don't read them again.
        let mut rest = output.to_ascii_lowercase().into_bytes();
        for (cues, source, rules) in RUNNERS {
            if cues.split('|').any(|cue| output.contains(cue)) {
                summary.add(TestRun::all(source, rules, &output, &mut rest), rules, &output);
            }
        }
        let uncompiled = if output.contains("ompil") { names(runners::UNCOMPILED, &output) } else { vec![] };
        // Cargo lists the failed targets at its end only if it has tried them all.
        let after_cargo = output.rsplit_once(", to rerun pass ");
        summary.stopped_early |= after_cargo.is_some_and(|(_, end)| !end.contains(" failed:\n"));
        summary.stopped_early |= !uncompiled.is_empty();
        summary.is_cut_short = is_cut_short(&String::from_utf8_lossy(&rest));
        let says = |source| !rest.is_empty() && line_pattern(source).is_match(&rest);
        let is_idle = summary.size == 0 && !summary.has_failures;
        summary.ran_no_tests = is_idle && (summary.is_printed || says(NOTHING)) && !says(SOMETHING);
        let is_whole = !summary.is_cut_short && uncompiled.is_empty() && !output.lines().any(text::is_gap);
        summary.names_all_failures &= summary.has_failures && is_whole && !says(runners::UNCOUNTED);
        // Under `make -k`, a target that runs no test may have failed too.
        summary.names_all_failures &= output.matches("\nmake: *** [").count() <= summary.failed.len().max(1);
        summary.failed.extend(uncompiled.into_iter().filter_map(|(_, name)| name));
        summary.failed.sort();
        summary.failed.dedup();
        summary
    }

    /// Adds the runs of one runner. They may be of several suites, or retries, or of a run inside a test.
    fn add(&mut self, all: Vec<TestRun>, rules: &[OutputRule], output: &str) {
        let is_by_suite = rules.iter().any(|rule| matches!(rule, OutputRule::EachSuite));
        let is_overruled_by_last_run = !is_by_suite && !all.last().is_some_and(TestRun::has_failed);
        // If the last run passed, earlier failures don't count. They may have been another suite's, so names may be
        // missing.
        self.names_all_failures &= !(is_overruled_by_last_run && all.iter().any(TestRun::has_failed));
        let (mut runs, mut latest) = (Vec::<TestRun>::new(), HashMap::new());
        for run in all {
            let is_alike = |last: &TestRun| last.size() == run.size() && run.tests.is_subset(&last.tests);
            let is_same = |last: &TestRun| run.suite.is_some() || !is_by_suite && is_alike(last);
            let last = latest.get(&run.suite).and_then(|&at| runs.get_mut::<usize>(at));
            if let Some(retried) = last.filter(|last| last.has_failed() && is_same(last)) {
                *retried = run;
            } else {
                latest.insert(run.suite.clone(), runs.len());
                runs.push(run);
            }
        }
        self.is_printed |= !runs.is_empty();
        self.size += runs.iter().map(TestRun::size).sum::<u64>();
        self.skipped += runs.iter().map(|run| run.skipped).sum::<u64>();
        runs.retain(|run| run.has_failed() && !is_overruled_by_last_run);
        let names: Vec<_> = runs.iter().flat_map(|run| run.tests.iter().chain(&run.unbuilt)).collect();
        // Where two suites share a name, a known failure in one would excuse a new one in the other.
        let are_distinct = names.iter().collect::<BTreeSet<_>>().len() == names.len();
        let shows =
            |rule: &OutputRule| matches!(rule, OutputRule::Stop(sign) if count_lines(sign, output) > 0);
        let has_failed = !runs.is_empty();
        self.has_failures |= has_failed;
        self.names_all_failures &= are_distinct && runs.iter().all(TestRun::names_all);
        self.stopped_early |=
            runs.iter().any(|run| run.is_unfinished) || has_failed && rules.iter().any(shows);
        self.has_failed_assertion |= runs.iter().any(|run| run.failed_tests() > 0);
        self.has_errors |= runs.iter().any(|run| run.errors > 0);
        self.failed.extend(names.into_iter().cloned());
    }
}

/// Whether a failure is this test's, or that of its file, which could not be loaded.
pub fn stands_for(failure: &str, test: &str) -> bool {
    let rest = test.strip_prefix(failure.trim_end_matches(" > "));
    rest.is_some_and(|rest| test == failure || rest.starts_with("::") || rest.starts_with(" > "))
        || test.contains(&format!(" ({failure}."))
}

/// Whether a suite was announced, as Cargo and pytest do, and never ended. A summary ends it, which `rest` holds as NUL
/// bytes. So does a gap in the output, since the summary may have been in it.
fn is_cut_short(rest: &str) -> bool {
    let mut is_in_suite = false;
    for line in rest.lines() {
        let count = line.strip_prefix("running ").and_then(|it| it.split_once(' '));
        let is_cargo = matches!(count, Some((count, "test" | "tests")) if count.parse::<u64>().is_ok());
        if is_cargo && is_in_suite {
            return true;
        }
        is_in_suite |= is_cargo || line.trim_start().trim_matches('=') == " test session starts ";
        is_in_suite &= !line.starts_with('\0') && !text::is_gap(line);
    }
    is_in_suite
}

/// Each case is a line `@@ title: what it must be read as`, and then the output.
#[test]
fn each_runners_output_is_read() {
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/runners")).unwrap() {
        let path = file.unwrap().path();
        for case in std::fs::read_to_string(&path).unwrap().split("\n@@ ").skip(1) {
            let (head, output) = case.split_once('\n').unwrap_or((case, ""));
            let it = TestSummary::read(output);
            let mut flags = vec![it.is_printed, it.has_failures, it.is_cut_short, it.ran_no_tests];
            flags.extend([it.names_all_failures, it.stopped_early, it.has_failed_assertion]);
            let words = "printed failures cut-short no-tests all-named stopped assertion".split(' ');
            let words: String = words.zip(flags).filter(|it| it.1).flat_map(|it| [it.0, " "]).collect();
            let read = format!("{} ran, {} skipped, {words}{:?}", it.size, it.skipped, it.failed);
            assert_eq!(head.split_once(": ").unwrap().1, read, "{path:?} {head}");
        }
    }
}
