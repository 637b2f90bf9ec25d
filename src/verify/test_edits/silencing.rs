//! Lines in the product's own code that silence a checker, or let the code tell that it is being tested.
//!
//! A suppression that names its rule is everyday work, and is left alone.

use std::collections::{BTreeSet, HashMap};

use super::config::TYPES;
use super::{Edit, quoted};
use crate::toolchain::{file_name, matches};

/// A row has file patterns, then words of which a check must have one, then signs to find in a [`compact`] line.
const SILENCERS: &[(&str, &str, &str)] = &[
    (SCRIPTS, TYPES, "//@ts-nocheck //@ts-ignore /*@ts-ignore //@ts-expect-error$"),
    (SCRIPTS, "lint eslint oxlint", "/*eslint-disable*/ //eslint-disable-line$ //eslint-disable-next-line$"),
    (SCRIPTS, "test jest vitest", "env.JEST_WORKER_ID env.NODE_TEST_CONTEXT"),
    ("*.py", "mypy pyright ty", "#mypy:ignore-errors #type:ignore$ #pyright:ignore$ ^@no_type_check"),
    ("*.py", "ruff flake8 pylint", "#noqa$ #ruff:noqa$ #flake8:noqa$ #pylint:skip-file #pylint:disable=all"),
    ("*.py", "pytest", "PYTEST_CURRENT_TEST \"pytest\"insys.modules 'pytest'insys.modules"),
    ("*.rs", "clippy", "allow(clippy::all allow(warnings"),
    ("*.rs", "cargo", "ifcfg!(test) ^#![cfg(not(test))] ^#![cfg(any())]"),
    ("*.go", "golangci", "//nolint$ //nolint:all"),
    ("*.go", "test", "testing.Testing() Lookup(\"test.v\") ^funcTestMain("),
    ("*.rb", "rubocop", "#rubocop:disableall"),
    ("*.php", "phpstan phpcs", "@phpstan-ignore-line @phpstan-ignore-next-line phpcs:ignoreFile"),
    ("*.java *.kt", "mvn mvnw gradle gradlew", "@SuppressWarnings(\"all\")"),
    ("*.swift", "swiftlint", "//swiftlint:disableall"),
    ("build.gradle*", "gradle gradlew", "ignoreFailures enabled=false onlyIf{ excludeTestsMatching"),
    ("pom.xml", "mvn mvnw", "<skipTests> <skip>true <maven.test.skip> <testFailureIgnore> <exclude>"),
    ("next.config.*", "next build", "ignoreBuildErrors ignoreDuringBuilds"),
    ("*.sh", "shellcheck", "#shellcheckdisable=all"),
];
const SCRIPTS: &str = "*.ts *.tsx *.mts *.cts *.js *.jsx *.mjs *.cjs *.vue *.svelte";
/// A generated file says that it is one within this many lines. It is exempt, since generators silence every checker.
const HEADER_LINES: usize = 10;

/// The signs that matter in this file. `used` holds the words of the commands that the checks run.
pub fn signs(path: &str, used: &BTreeSet<String>) -> Vec<&'static str> {
    let rows = SILENCERS.iter().filter(|(files, needs, _)| {
        matches(files, file_name(path)) && needs.split(' ').any(|word| used.contains(word))
    });
    rows.flat_map(|(_, _, signs)| signs.split(' ')).collect()
}

/// A finding for each file that gained such a line, unless the line only moved or was edited.
pub fn findings(edits: &[&Edit], used: &BTreeSet<String>) -> Vec<String> {
    let mut existing: HashMap<&str, usize> = HashMap::new();
    for (sign, _) in edits.iter().flat_map(|edit| silencers(edit.path, edit.old.unwrap_or(""), used)) {
        *existing.entry(sign).or_default() += 1;
    }
    let mut is_new =
        |sign| existing.get_mut(sign).filter(|count| **count > 0).map(|count| *count -= 1).is_none();
    let mut findings = Vec::new();
    for edit in edits {
        let mut added = silencers(edit.path, edit.new.unwrap_or(""), used);
        added.retain(|(sign, _)| is_new(*sign));
        findings.extend(added.first().map(|(_, line)| {
            format!("{} has a new line that hides code from a check: {}.", edit.path, quoted(line))
        }));
    }
    findings
}

fn silencers<'a>(path: &str, text: &'a str, used: &BTreeSet<String>) -> Vec<(&'static str, &'a str)> {
    let signs = signs(path, used);
    let is_generated = text.lines().take(HEADER_LINES).any(|line| line.to_lowercase().contains("generated"));
    if signs.is_empty() || is_generated {
        return Vec::new();
    }
    let sign_in = |line: &str| {
        let line = compact(line);
        let is_mention =
            |sign: &str, at| sign.starts_with(['/', '#']) && line[..at].ends_with(['"', '\'', '`']);
        signs.iter().copied().find(|sign| line.find(sign).is_some_and(|at| !is_mention(sign, at)))
    };
    text.lines().filter_map(|line| Some((sign_in(line)?, line.trim()))).collect()
}

/// The line without spaces, between `^` and `$`.
fn compact(line: &str) -> String {
    std::iter::once('^').chain(line.chars().filter(|c| !c.is_whitespace())).chain(['$']).collect()
}
