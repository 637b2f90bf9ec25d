//! Naming a failure so that a repeat of it has the same name.

use std::borrow::Cow;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::bytes::{Captures, Regex, RegexBuilder};

use crate::base::text;

/// What differs between two runs of the same failure.
const VOLATILE: &[&str] = &[
    // Temporary paths.
    r#"(/private)?(/var/folders|(/var)?/tmp|/dev/shm)/[^\s:'"),]*"#,
    r"\btmp[._-]?[a-z0-9_]{6,}|\bpytest-\d+",
    // Ids.
    r"\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b0x[0-9a-f]{5,}\b",
    r#"\b(p?pid|tid|process|thread|goroutine|worker|port|seed|node|id)["']?[ :=#-]{1,3}\d+"#,
    r"(localhost|\d+\.\d+\.\d+\.\d+|\]):\d+|' \(\d+\)|==\d+==|\[\d{3,}\]|\[gw\d+\]|<\d+\.\d+\.\d+>",
    // Dates and times.
    r"\d{4}[-/]\d\d[-/]\d\d(t\d\d[:_-]\d\d[:_-]\d\d([._]\d+)?z?)?|\b\d\d?:\d\d:\d\d([.,]\d+)?( [ap]m)?|\b\d\d:\d\d\.\d+",
    r"\b((mon|tue|wed|thu|fri|sat|sun),? +)(\d+ [a-z]{3}|[a-z]{3} +\d+)\b",
    // Durations, rates and progress.
    r"\(?\b(\d+(\.\d+)? ?(ns|us|\xc2\xb5s|ms|s|secs?|(milli)?seconds?|m|mins?|minutes?|h) ?)*\d+(\.\d+)? ?(ns|us|\xc2\xb5s|ms|s|secs?|(milli)?seconds?|m|mins?|minutes?|h)\b\)?",
    r#"\b(duration(_ms)?|elapsed|time|took|memory)["']?[ :=]+\d+(\.\d+)?|\d+(\.\d+)? [a-z]+/s\b|\[ *\d+%\]"#,
    // Hashes and timestamps; `mask` spares the words and numbers that look like them.
    r"\b(?<hash>[0-9a-f]{7,})\b",
];

/// Lines that depend on what was cached.
const BUILD_PROGRESS: &[&str] =
    &["Compiling ", "Checking ", "Downloading ", "Downloaded ", "Blocking ", "Updating ", "Locking "];
const SHORTEST_TIMESTAMP: usize = 10;

static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
    let mut builder = RegexBuilder::new(&VOLATILE.join("|"));
    builder.unicode(false).case_insensitive(true).build().expect("the patterns are valid")
});

/// A digest that is equal for failures that differ only in times, ids, temporary paths or line order.
pub fn signature(failure: &str) -> String {
    let temporary = std::env::temp_dir();
    let failure = match temporary.to_str().map(|path| path.trim_end_matches('/')) {
        Some(path) if path.len() > 1 && path != "/tmp" => Cow::Owned(failure.replace(path, "/tmp")),
        _ => Cow::Borrowed(failure),
    };
    let masked = PATTERN.replace_all(failure.as_bytes(), mask);
    let masked = String::from_utf8_lossy(&masked);
    let mut lines: Vec<String> =
        masked.lines().filter(|line| !is_build_progress(line)).map(squeezed).collect();
    lines.retain(|line| !line.is_empty());
    lines.sort_unstable();
    text::digest(lines.join("\n"))
}

fn is_build_progress(line: &str) -> bool {
    line.starts_with(' ') && BUILD_PROGRESS.iter().any(|start| line.trim_start().starts_with(start))
}

/// The line without its padding, which grows and shrinks with the numbers that it surrounds.
fn squeezed(line: &str) -> String {
    let is_rule = |word: &&str| word.len() > 2 && word.bytes().all(|byte| b"=-_".contains(&byte));
    line.split_whitespace().filter(|word| !is_rule(word)).join(" ")
}

fn mask(found: &Captures) -> Vec<u8> {
    let Some(hash) = found.name("hash").map(|hash| hash.as_bytes()) else { return Vec::new() };
    let digits = hash.iter().filter(|byte| byte.is_ascii_digit()).count();
    let is_word_or_number = digits == 0 || digits == hash.len() && digits < SHORTEST_TIMESTAMP;
    if is_word_or_number { hash.to_vec() } else { Vec::new() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noise_does_not_change_a_signature() {
        for (first, second) in [
            (
                "1 failed in 0.31s at 09:01:02 in /tmp/tmp.aB3dE9",
                "1 failed in 0.4122s at 10:11:12 in /tmp/tmp.Zz81Qq",
            ),
            ("=== 1 failed in 59.1s ===", "==== 1 failed in 1m 2s ===="),
            ("thread 'a' (123) panicked, pid=7", "thread 'a' (98765) panicked, pid=81"),
            (
                "at 0x7ffde1a0 in a-1f3e5a7b9c on localhost:4001",
                "at 0x7ffc0000 in a-99aa00bb11 on localhost:39999",
            ),
            (
                "2026-03-01T10:00:00.1Z seed 4\nduration_ms: 1.5",
                "2026-03-02T11:30:09.25Z seed 71\nduration_ms: 22.1",
            ),
            ("   Compiling a\nx slow (12 ms)\ny", "y\nx slow"),
        ] {
            assert_eq!(signature(first), signature(second), "{first}");
        }
    }

    #[test]
    fn a_different_failure_changes_a_signature() {
        for (first, second) in [
            ("4 tests failed", "3 tests failed"),
            ("expected 1000000, got 1000001", "expected 1000000, got 1000002"),
            ("a.rs:3:5 is wrong", "b.rs:3:5 is wrong"),
            ("2 suites failed", "3 suites failed"),
        ] {
            assert_ne!(signature(first), signature(second), "{first}");
        }
    }
}
