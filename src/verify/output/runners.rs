//! What each test runner prints. `CONTRIBUTING.md` says how to add one.

use super::test_run::{OutputRule, TestRun, count_lines};
use OutputRule::*;

/// A row has three parts: cues, the pattern of the summary, and the rules. The cues are separated by `|`, and one must
/// be in the output before any of the row's patterns is compiled.
/// The summary's groups hold the counts: `files` those of failed files, and `planned` those of all tests.
#[rustfmt::skip]
pub(super) const RUNNERS: &[(&str, &str, &[OutputRule])] = &[
    (/* pytest */ " in ", concat!(r"=* ?(?:(?:[\d/]+|no) tests? (?:collected|ran)[^,\n]*(, \d+ errors?)?|",
        r"([1-9]\d* (?:x?passed|x?failed|skipped|deselected|warning|error|subtest)[a-z\d, ]*)) in [\d.]+ ?s.*"), &[
        Test(r"(?:FAILED|ERROR|SUBFAILED(.*?)) (?<file>[^\s:]+::[^\[\n]+?(?:\[.*?\])?)(?: - .*)?$"),
        Unbuilt(r"(?:_+ ERROR collecting|ERROR) ([^\s:]+\.py)(?: - .*| _+)?$"),
        Stop("!+ (?:stopping after|.*Interrupt)")]),
    (/* unittest */ "Ran |FAILED (",
        r"Ran (\d+ tests?) in .*(?:\n+(?:OK|FAILED) (\(.*))?|FAILED (\((?:failures|errors|unexpected).*)", &[
        Test(r"(?:FAIL|ERROR|UNEXPECTED SUCCESS): (\w+ \([\w.]+\).*)"),
        Unbuilt(r"ERROR: (\S+) \(unittest\.loader\."), Also(unittest)]),
    // Cargo's summary must not be indented, because nextest quotes it so.
    (/* Cargo */ "test result: ", r"^test result: (?:ok|FAILED)\. (.*)", &[EachSuite,
        Test(r"(?:test )?(.+?)(?: \(line \d+\))?(?: - should panic| - compile.*)? (?:\.\.\.|---) FAILED$")]),
    (/* nextest */ "Summary [", r"Summary \[.*\] [\d/]+ tests? run: (\d+ passed)(?: \(.*?\))?(.*)", &[
        NamesFollow, Test(r"(?:TRY \d+ )?(?:FAIL|SIG[A-Z]+|TIMEOUT|ABORT) \[.*?\] (?:\(.*?\) )?(.+)"),
        Stop(r"Summary \[.*\] \d+/")]),
    (/* Go */ "\t", r"(?:ok|FAIL) *\t(?<suite>\S+)[ \t]+(?:\d|\(cached|\[\w).*", &[
        EachSuite, Test(r"--- FAIL: (\S+) \("), Unbuilt(r"FAIL\t(\S+) \[\w+ failed\]"), Also(go)]),
    (/* Jest */ " total", r"(?:Test Suites: (?:(?<files>\d+) failed)?.*\n)?Tests: +(.*, )?\d+ total$", &[
        Under(r"FAIL (.+?)(?: \([\d.]+ m?s.*\))?$|PASS "), Test("● Console$|● (.+)"),
        Unbuilt("● Test suite failed to run()"), Stop(r"Test Suites: .* \d+ of \d+ total")]),
    (/* Vitest */ "Tests  ", concat!(r"(?:Test Files +(?:(?<files>\d+) failed)?.*\n *)?",
        r"Tests  (?:(\d+ [a-z].*) \((?<planned>\d+)\)|no tests)$(?:\nType Errors.*)?(\n +Errors .*)?"), &[
        Test("FAIL  (.+ > .+)"), Unbuilt(r"FAIL  (.+) \[ .+ \]$")]),
    (/* Node's TAP, tape */ "# pass|# fail", r"(# (?:pass|fail) +\d+(?:\n# (?:fail|canc|skip|todo).*)*)$", &[
        Test(concat!(r"not ok .*(?:# TODO|\n.*\n.*\n *type: 'suite'\n.*\n.*subtestsFailed)|not ok \d+ - (.+)",
            r"(?:\n.*\n.*\n(?: *type: .*\n)? *location: '.*/(?<file>.+):\d+:\d+')?")),
        Unbuilt(r"not ok \d+ - (?:/.*/)?(.+)\n(?: .*\n){4,5} *exitCode: "),
        Hollow(r"^ok \d+ - (?:/.*|\S*test\S*)\.[cm]?[jt]s\n.*\n.*\n(?:  type: 'test'\n)?  \.\.\.")]),
    (/* Node's spec */ "ℹ ", r"(ℹ (?:pass|fail) \d+(?:\nℹ (?:fail|canc|skip|todo).*)*)$", &[
        NamesFollow, Test(r"test at .*\n.* # TODO|test at (.+):\d+:\d+\n✖ (.+?)(?: \([\d.]+ms\))?$"),
        Unbuilt(r"test at (.+):1:1\n✖ .*\n *'test failed'"), Hollow(r"^✔ (?:/.*|\S*test\S*)\.[cm]?[jt]s \(")]),
    (/* Mocha */ " passing (", r"(\d+ passing) \(.*(\n *\d+ pending)?(\n *\d+ failing)?", &[
        NamesFollow, Test(r"^  \d+\) ((?:.*\n {7,})*?.*):$"),
        Unbuilt(r#"^  \d+\) ((?:.*\n {7,})*?"before \w+" hook.*):$"#), Stop(r#"\d+\) "\w+ (?:all|each)" hook"#)]),
    (/* Jasmine */ " spec", r"(\d+ specs?, \d+ failures?.*)", &[
        Under("Failures:()$|Pending:$"), Test(r"^\d+\) (.+)"), Stop(r"Ran \d+ of \d+ specs")]),
    (/* AVA */ "  ─\n", r"─\n\n(?:  `--fail-fast.*\n\n)?((?:  \d+ (?:test|hook|known|uncaught|unhandled).*\n)+)", &[
        Test(r"(?:.* › )?(\S.*)\n\n  (?<file>\S+):\d+\n\n +\d+:"), Unbuilt("Uncaught exception in (.+)"),
        Stop("`--fail-fast` is on")]),
    (/* Playwright */ " test using | tests using ", concat!(r"^((?:  \d+ (?:failed|interrupted|flaky|skipped|",
        r"did not run|passed \(.*|errors? w.* not a part.*)\n(?:    .* › .*\n)*)+)"), &[
        Under(r"\d+ failed()$|\d+ (?:flaky|interrupted)$"), Test(r"(.+?):\d+:\d+ › (.+?)(?: (?:─)+)?$"),
        Stop(r"Testing stopped early|\d+ did not run$")]),
    (/* Bun */ " pass\n| fail\n|Bailed out", concat!(r"(\d+ (?:pass|fail)(?:\n *\d+ (?:skip|todo|fail|error|filt).*)*)$",
        r"(?:\nRan .*)?|Bailed out after (\d+ failure)"), &[
        Under(r"^(?:::group::)?(\S+\.[cm]?[jt]sx?):$|\d+ tests? failed:$"), Stop("Bailed out after "),
        Test(r"\(fail\) (.+?)(?: \[[\d.]+m?s\])?$"), Unbuilt("# Unhandled error between tests()")]),
    (/* Deno */ " passed ", r"(?:ok|FAILED) \| (\d+ passed.*)", &[
        Test(r"(.+) => (?:\./)?(?<file>\S+):\d+:\d+$"), Unbuilt(r"(?:\./)?(\S+) \(uncaught error\)$")]),
    (/* Bats */ "ok 1", r"^1\.\.(?<planned>\d+)\n(?:#.*\n)*(?:not )?ok 1\b.*\n(?:(?:ok |not ok |#| ).*\n)*", &[
        Test(r"^not ok .*# TODO|^not ok \d+ (?:- )?(.+?)(?: in \d+ms| # .*)*$"),
        Unbuilt(r"^not ok \d+ (setup_\w+ failed|bats-gather-tests)"), Also(tap)]),
    (/* RSpec */ " example", r"(\d+ examples?, \d+ failures?.*)(?:\n+Failed examples:\n(?:\nrspec .*)*)?", &[
        Test(r"^rspec '?(?:\./)?(\S+?)(?::\d+|\[[\d:]+\])'? # (.+)"), Stop("0 examples, .* outside of examples"),
        Unbuilt(r"An error occurred while loading (?:\./)?(\S+\.rb)")]),
    (/* Minitest */ " runs, ", r"(\d+ runs, \d+ assertions, .*)", &[
        Test(r"(?:\d+\) )?(?:Failure|Error):\n(\S.*#.+?)(?: \[.*\])?:$"), Stop(r"Interrupted\. Exiting")]),
    // Elixir 1.19 puts in brackets what its total leaves out, so the counts end there.
    (/* ExUnit */ " failure", r"((?:\d+ (?:doctests?|propert(?:y|ies)|tests?), )+\d+ failures?[^(\n]*)", &[
        Test(r"\d+\) ((?:test|doctest|property) .+?)(?: \(\d+\))? \((?<file>[\w.]+)\)$"),
        Stop("--max-failures reached")]),
    (/* PHPUnit */ "ssertion", r"(Tests: \d+, Assertions: .*)|OK \((\d+ tests?),", &[
        Under(r"There w\w+ \d+ (?:error|failure)s?:()$|There w\w+ \d+ "), Stop(r"[.A-Z]*[EF]\n\nTime: "),
        Test(r#"\d+\) (\S+::\w+(?: with data set (?:#\d+|".*?"))?)"#)]),
    // Maven's lines for each class go on with a time, and are left out because the total repeats them.
    (/* Maven */ "Tests run: ", r"(?:\[[A-Z]+\] )?(Tests run: \d+(?:, \w+: \d+)+)$", &[
        Test(r"(?:\[ERROR\] )?(?:Tests run: |(\S.*?)(?: --)? +Time elapsed: .*<<< (?:FAILURE|ERROR)!$)"),
        Stop(r"\[INFO\] .* SKIPPED$")]),
    (/* Gradle */ " completed, ", r"(\d+ tests? completed, \d+ failed.*)", &[Test(r"(\S.* > .+) FAILED$")]),
    (/* CTest */ "% tests passed", r"\d+% tests passed(?:, (\d+ tests failed))? out (of \d+)", &[
        NamesFollow, Under("The following tests (?:FAILED:()|did)"), Test(r"\d+ - (.+) \("),
        Unbuilt(r"\d+ - (.+) \(Not Run\)"), Also(ctest)]),
    (/* .NET */ "- Failed:", r"(?:Passed|Failed|Skipped)! +- (Failed: +\d+(?:, \w+: +\d+)*)", &[]),
    // Swift sums up each suite and then the suites around it, so only the outermost is counted.
    (/* Swift */ "Executed ",
        r"(?:Test Suite '(?:All|Selected) tests' .*\n\s*)?Executed (\d+ tests?, with .*)|Test Suite .*\n\s*Exec.*", &[]),
    (/* Dart */ ": All tests|: Some tests", r"[\d:]+ (\+\d+(?: [~-]\d+)*): (?:All tests|Some tests failed)", &[]),
];

/// Matches the lower-cased lines by which other runners and task runners say that they ran nothing.
pub(super) const NOTHING: &str = concat!(
    r"(?:[^\w\n]|\[info\]|\[warning\]|error:|warning:?|testing:|nx )*(?:1\.\.0|collected 0 items|--- skip",
    r"|no (?:tests?|test files|test modules|test targets|examples|specs|tasks|projects|packages) (?:were )?",
    r"(?:found|ran|run|to run|executed|matche[sd]|is available)|there are no tests to run|tests are skipped",
    r"|no matching test cases|none of the selected packages has a|lerna success run no packages found",
    r"|couldn.+t find any files to test|(?:ran|executed|test run with) 0 test|\d+ skipped(?: in |$))",
    r"|.*(?:\[no test files\]|\b0 (?:passed|tests, )|(?:passed|succeeded): +0)|\S+\t+coverage: 0\.0%",
    r"|> task :(?:\S*:|\S*unit)?test (?:no-source|skipped)",
    r"|make.*(?:nothing to be done for.*(?:test|check|lint)|(?:test|check|lint).*is up to date\.$)",
);

/// Matches lines that say a test did run. A count may stand anywhere, because task runners put a prefix on each line.
pub(super) const SOMETHING: &str = concat!(
    r".*(?:\b[1-9]\d* (?:x?passed|x?failed|tests?, )|(?:passed|succeeded): +[1-9])|--- (?:pass|fail)",
    r"|[^\w\n]*(?:ran|executed|test run with) [1-9]\d* test",
    r"|> task :(?:\S*:|\S*unit)?test(?: up-to-date| from-cache| failed)?$",
);

/// Matches failures that no row counts: those of a test program, of coverage, and behind a task runner's prefix.
pub(super) const UNCOUNTED: &str = concat!(
    r"process didn't exit successfully|fail required test coverage|jest: .*threshold|error: coverage for ",
    r"|^\S.*(?:\b[1-9]\d* failed(?:[,;]| \|| in) \d| fail [1-9]\d*$)",
);

/// Cargo and Mix name what they could not compile, and print no summary of it.
pub(super) const UNCOMPILED: &str =
    r"error: could not compile `(\S+)`(?: \((.+?)\))?|== Compilation error in file (.+) ==";

/// unittest counts each skipped subtest, so only its progress shows how many tests have passed.
fn unittest(run: &mut TestRun, text: &str) {
    let progress = text.lines().rfind(|line| !line.is_empty() && line.chars().all(|c| ".sxuEF".contains(c)));
    let dots = progress.map_or(0, |line| line.matches('.').count() as u64);
    run.passed = run.passed.max(dots.max(count_lines(r".* \.\.\. ok$", text)));
}

/// CTest counts a skipped test as passed.
fn ctest(run: &mut TestRun, text: &str) {
    run.skipped = count_lines(r"[\d/]+ Test .*\*\*\*Skipped", text);
    run.passed = run.passed.saturating_sub(run.skipped);
}

fn tap(run: &mut TestRun, text: &str) {
    run.skipped = count_lines("^ok .*# (?i:skip)|^not ok .*# TODO", text);
    run.failed = count_lines("^not ok ", text).saturating_sub(count_lines("^not ok .*# TODO", text));
    run.passed = count_lines("^(?:not )?ok ", text).saturating_sub(run.skipped + run.failed);
}

/// Go counts nothing. A failed package that does not end with a bare `FAIL` has crashed or exited in a test.
fn go(run: &mut TestRun, text: &str) {
    let verdict = text.lines().last().unwrap_or_default();
    let is_built = !verdict.ends_with(" failed]");
    (run.passed, run.skipped) = (count_lines("--- PASS: ", text), count_lines("--- SKIP: ", text));
    run.packages = (!text.contains("=== RUN")).then(|| u64::from(is_built && !verdict.contains("[no tests")));
    if verdict.trim_start().starts_with("FAIL") {
        let has_ended = text.rsplit_once("--- FAIL").is_some_and(|(_, rest)| rest.contains("\nFAIL\n"));
        (run.failed, run.errors) = (count_lines("--- FAIL: ", text), u64::from(!has_ended));
        run.is_unfinished = is_built && !has_ended;
    }
}
