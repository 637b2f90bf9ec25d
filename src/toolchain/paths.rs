//! The parts of a path, and what its name alone tells.

use super::folder::matches;

const SHELLS: &str = "sh ash bash dash ksh zsh bats";

/// The last part of a path.
pub fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

pub fn extension(path: &str) -> &str {
    file_name(path).rsplit_once('.').map_or("", |(_, extension)| extension)
}

pub fn is_shell(path: &str, text: &str) -> bool {
    let interpreter = text.lines().next().and_then(|line| line.strip_prefix("#!")).unwrap_or_default();
    matches(SHELLS, extension(path))
        || interpreter.split_whitespace().any(|word| matches(SHELLS, file_name(word)))
}

#[test]
fn a_shell_script_is_known_by_its_first_line() {
    for line in ["#!/bin/bash -e", "#! /bin/sh", "#!/usr/bin/env -S bash -eu", "#!/bin/dash\r\n"] {
        assert!(is_shell("check", line), "{line}");
    }
    for line in ["#!/usr/bin/fish", "#!/usr/bin/env pwsh", "# bash"] {
        assert!(!is_shell("check", line), "{line}");
    }
}
