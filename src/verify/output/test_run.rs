//! Reading the counts and names of one run of a test runner, by that runner's rules.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock, Mutex};

use itertools::Itertools;
use regex::bytes::{Captures, Match, Regex};

use crate::base::locked;
use crate::base::text::ascii_pattern;

/// A run is one summary, with the names that belong to it.
#[derive(Default)]
pub(super) struct TestRun {
    pub passed: u64,
    pub failed: u64,
    /// Errors are failures too, but need not be those of a test.
    pub errors: u64,
    pub skipped: u64,
    pub packages: Option<u64>,
    pub is_unfinished: bool,
    total: Option<u64>,
    failed_files: Option<u64>,
    pub suite: Option<String>,
    pub tests: BTreeSet<String>,
    pub unbuilt: BTreeSet<String>,
}

impl TestRun {
    /// Reads each summary of one runner with the text around it, and blanks it in `rest`.
    pub fn all(source: &'static str, rules: &[OutputRule], output: &str, rest: &mut [u8]) -> Vec<Self> {
        let (summary, mut start, mut runs) = (line_pattern(source), 0, Vec::new());
        let names_follow = rules.iter().any(|rule| matches!(rule, OutputRule::NamesFollow));
        let mut summaries = summary.captures_iter(output.as_bytes()).peekable();
        while let Some(found) = summaries.next() {
            let (mut run, span) = (Self::default(), found.get_match().range());
            let next = summaries.peek().map_or(output.len(), |next| next.get_match().start());
            let text = |range| output.get(range).unwrap_or_default();
            let (before, after) = (text(start..span.end), text(span.end..next));
            let unnamed = found.iter().zip(summary.capture_names()).skip(1).filter(|it| it.1.is_none());
            unnamed.filter_map(|it| it.0).for_each(|counts| run.count(text(counts.range())));
            let group = |label| found.name(label).map(|group| text(group.range()));
            let number = |label| group(label)?.parse().ok();
            (run.suite, run.failed_files) = (group("suite").map(str::to_owned), number("files"));
            run.passed =
                run.total.map_or(run.passed, |total| total.saturating_sub(run.failures() + run.skipped));
            run.name(rules, if names_follow { after } else { before });
            for rule in rules {
                match rule {
                    OutputRule::Hollow(sign) => {
                        run.passed = run.passed.saturating_sub(count_lines(sign, before))
                    }
                    OutputRule::Also(adjust) => adjust(&mut run, before),
                    _ => {}
                }
            }
            run.is_unfinished |= number("planned") > Some(run.passed + run.failures() + run.skipped);
            runs.push(run);
            start = span.end;
            rest[span].iter_mut().filter(|byte| **byte != b'\n').for_each(|byte| *byte = 0);
        }
        runs
    }

    fn count(&mut self, counts: &str) {
        // Playwright lists tests between its counts, and their titles may have numbers.
        let own_lines = counts.lines().filter(|line| !line.contains('›'));
        for found in own_lines.flat_map(|line| COUNT.captures_iter(line.as_bytes())) {
            let [before, number, after] = [1, 2, 3].map(|at| text_of(found.get(at)).to_ascii_lowercase());
            let is = |words: &str| words.split(' ').any(|it| it == after || after.is_empty() && it == before);
            let count = if is("pass passed passing xpassed xfailed flaky known expected +") {
                &mut self.passed
            } else if is("fail failed failing failure failures successes timed -") {
                &mut self.failed
            } else if is("error errors cancelled invalid uncaught unhandled") {
                &mut self.errors
            } else if is("skip skips skipped ignored pending todo incomplete excluded ~") {
                &mut self.skipped
            } else if is(TOTALS) {
                self.total.get_or_insert(0)
            } else {
                continue;
            };
            // A count is kept within 32 bits, so that no sum can overflow.
            *count += u64::from(number.parse().unwrap_or(u32::MAX));
        }
    }

    fn name(&mut self, rules: &[OutputRule], text: &str) {
        // Where two rules match a line, the later one in the row holds.
        let mut found = BTreeMap::new();
        for rule in rules {
            if let OutputRule::Test(source) | OutputRule::Unbuilt(source) | OutputRule::Under(source) = rule {
                found.extend(names(source, text).into_iter().map(|(at, name)| (at, (rule, name))));
            }
        }
        let mut heading = (!rules.iter().any(|rule| matches!(rule, OutputRule::Under(_)))).then(String::new);
        for (rule, name) in found.into_values() {
            if matches!(rule, OutputRule::Under(_)) {
                heading = name;
            } else if let (Some(heading), Some(name)) = (&heading, name) {
                let names =
                    if matches!(rule, OutputRule::Test(_)) { &mut self.tests } else { &mut self.unbuilt };
                names.insert(joined([heading.clone(), name]));
            }
        }
    }

    fn failures(&self) -> u64 {
        self.failed + self.errors
    }

    pub fn has_failed(&self) -> bool {
        self.failures() > 0 || self.failed_files > Some(0)
    }

    /// How many tests ran and failed. An error counts only if it has a test's name.
    pub fn failed_tests(&self) -> u64 {
        let (tests, unbuilt) = (self.tests.len() as u64, self.unbuilt.len() as u64);
        self.failures().min(tests).max(self.failed.saturating_sub(unbuilt))
    }

    pub fn size(&self) -> u64 {
        self.packages.unwrap_or((self.passed + self.failed_tests()).min(self.total.unwrap_or(u64::MAX)))
    }

    /// Whether every failure has a name. A runner that counts failed files leaves those that did not load out of its
    /// count of tests.
    pub fn names_all(&self) -> bool {
        let files: BTreeSet<_> = self.tests.union(&self.unbuilt).map(|it| it.split(" > ").next()).collect();
        let named = self.tests.len() + self.failed_files.map_or(self.unbuilt.len(), |_| 0);
        let has_each_file = self.failed_files.is_none_or(|count| count == files.len() as u64);
        named as u64 == self.failures() && has_each_file && !self.is_unfinished
    }
}

pub(super) fn count_lines(source: &'static str, text: &str) -> u64 {
    line_pattern(source).find_iter(text.as_bytes()).count() as u64
}

/// Matches a number with the words before and after it, one of which says what it counts.
static COUNT: LazyLock<Regex> = LazyLock::new(|| {
    ascii_pattern(r"(\b(?:expected )?[A-Za-z]+|[+~-])?[:=]? *(\d+)(?: (?:tests? |hooks? |exec )?([a-z]+))?")
});

const TOTALS: &str =
    "test tests doctest doctests property properties example examples spec specs run runs completed of";

fn joined(parts: impl AsRef<[String]>) -> String {
    parts.as_ref().iter().flat_map(|part| part.lines()).map(str::trim).join(" > ")
}

/// Compiles a pattern that matches after a line's indentation. That is done on first use, since a project uses few
/// runners.
pub(super) fn line_pattern(source: &'static str) -> Arc<Regex> {
    static COMPILED: Mutex<BTreeMap<&str, Arc<Regex>>> = Mutex::new(BTreeMap::new());
    let mut compiled = locked(&COMPILED);
    compiled
        .entry(source)
        .or_insert_with(|| ascii_pattern(&format!(r"(?m)^[ \t]*(?:{source})")).into())
        .clone()
}

/// The names that the pattern finds. Each comes with its offset, so that it can be put under its heading.
pub(super) fn names(source: &'static str, text: &str) -> Vec<(usize, Option<String>)> {
    let name = |found: Captures| {
        let file = found.name("file");
        let groups = file.into_iter().chain(found.iter().skip(1).flatten().filter(|it| Some(*it) != file));
        let parts: Vec<_> = groups.map(|group| text_of(Some(group))).collect();
        (found.get_match().start(), (!parts.is_empty()).then(|| joined(parts)))
    };
    line_pattern(source).captures_iter(text.as_bytes()).map(name).collect()
}

fn text_of(group: Option<Match>) -> String {
    String::from_utf8_lossy(group.map_or(&[], |group| group.as_bytes())).replace(" › ", " > ")
}

/// A pattern starts after a line's indentation. A name is its groups joined, with the group `file` first, and a
/// match with no group names nothing, which is how a pattern makes an exception.
pub(super) enum OutputRule {
    /// The pattern names a test that failed.
    Test(&'static str),
    /// The pattern names a file or a package that failed before its tests could run.
    Unbuilt(&'static str),
    /// The pattern matches a heading, which is put before each name below it. Names below a heading with no group are
    /// not failures.
    Under(&'static str),
    /// The pattern matches a pass that the summary counts, but that was no test.
    Hollow(&'static str),
    /// The pattern shows that tests were left out after a failure.
    Stop(&'static str),
    /// The names stand below the summary.
    NamesFollow,
    /// Each suite has its own summary, so a later one is a retry only if its group `suite` is the same.
    EachSuite,
    /// The function adjusts the run where no pattern can. It gets the run's text, up to the end of its summary.
    Also(fn(&mut TestRun, &str)),
}
