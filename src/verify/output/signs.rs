//! Signs in a check's output: of warnings, of code that does not build, of a missing program and of no network.

use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::base::text::ascii_pattern;

static WARNING: LazyLock<Regex> = LazyLock::new(|| {
    ascii_pattern(
        r"(?i)\bwarning(\[[\w-]+\]| [a-z]+\d+)?:|\b[1-9]\d* warning|\[warn(ing)?\]|^\s*\d+:\d+\s+warning\s",
    )
});

const BUILD_ERRORS: &[&str] = &[
    "could not compile",
    "[build failed]",
    "[setup failed]",
    "error TS",
    "error CS",
    "SyntaxError",
    "IndentationError",
    "Transform failed",
    "Parse failure",
    "PARSE_ERROR",
    "Parse error",
    "COMPILATION ERROR",
    "Compilation failed",
    "Compilation error",
    "CompileError",
    ": error: ",
];
const CRASHES: &[&str] = &["Traceback (most", "panicked at", "Segmentation fault", "Cannot find module"];

/// What launchers say of a program that they can't find. A shell would exit with 127.
const NOT_FOUND: &[&str] = &[
    "error: no such command: ",
    "is not installed for the toolchain",
    "error: Failed to spawn: ",
    "Command not found: ",
    "\" not found",
    "] Error 127",
    "with exit code 127",
];

const OFFLINE: &[&str] = &[
    "ENOTFOUND",
    "EAI_AGAIN",
    "ENETUNREACH",
    "Could not resolve host",
    "failure in name resolution",
    "dns error",
];

pub fn is_offline(output: &str) -> bool {
    OFFLINE.iter().any(|sign| output.contains(sign))
}

pub fn warnings(output: &str) -> impl Iterator<Item = &str> {
    output.lines().filter(|line| WARNING.is_match(line.as_bytes()))
}

pub fn failed_to_build(output: &str) -> bool {
    BUILD_ERRORS.iter().any(|sign| output.contains(sign))
}

pub fn has_crashed(output: &str) -> bool {
    failed_to_build(output) || CRASHES.iter().any(|sign| output.contains(sign))
}

/// Whether a failed command's output says no more than that its program is not installed.
pub fn lacks_program(output: &str) -> bool {
    // Python quotes a module that an import lacks, and not one that `-m` does.
    let lacks_module = |line: &str| line.contains(": No module named ") && !line.ends_with('\'');
    let says_so = |line: &str| lacks_module(line) || NOT_FOUND.iter().any(|sign| line.contains(sign));
    output.lines().count() <= 12 && output.lines().any(says_so)
}

#[test]
fn warnings_are_told_from_talk_of_them() {
    let output = "a.c:1: warning: unused\nwarning TS6133: x\n  3:1  warning  no-console\n2 passed, 1 warning in 1s\n\
                  0 warnings\nnpm warn config\ntest shows_warning ... ok";
    assert_eq!(warnings(output).count(), 4);
}

#[test]
fn a_missing_tool_is_told_from_a_missing_import() {
    assert!(lacks_program("/usr/bin/python3: No module named pytest"));
    assert!(!lacks_program("ModuleNotFoundError: No module named 'shop'"));
}
