//! Finding the failures that a known failure hides, in a command that stops early, such as `a && b` or `mocha --bail`.

use std::path::Path;

use itertools::Itertools;

use crate::base::{shell, text};
use crate::stop;
use crate::toolchain;
use crate::verify::{Check, CheckResult};

/// These commands prepare the shell for the ones after them.
const PREPARING: &[&str] = &["cd", "export", "source", "."];
const FAIL_FAST: &[&str] = &["--bail", "--bail=1", "--failfast", "-failfast", "--fail-fast"];

/// Splits the command into steps that can each be run alone and to their end. There are none if the command hides no
/// failure, or if it is anything but a plain `&&` chain.
pub fn steps(project: &Path, command: &str) -> Vec<String> {
    // A variable in a script's lines may be make's, which a shell would misread.
    let lines = toolchain::script_behind(project, command).join(" && ");
    let code = if lines.is_empty() || lines.contains('$') { command } else { &lines };
    let commands = shell::commands(code);
    let is_preparing =
        |it: &&shell::ShellCommand| it.words.first().is_some_and(|word| PREPARING.contains(&&**word));
    let alone = |step: &shell::ShellCommand| {
        let before = commands
            .iter()
            .filter(is_preparing)
            .filter(|it| it.start < step.start && step.start < it.shell_end);
        let is_fail_fast =
            |word: &&str| FAIL_FAST.contains(word) || *word == "-f" && step.text.contains("unittest");
        let own = step.text.split(' ').filter(|word| !is_fail_fast(word)).join(" ");
        (own != step.text, before.map(|it| it.text).chain([&*own]).join(" && "))
    };
    let steps: Vec<(bool, String)> = commands.iter().filter(|it| !is_preparing(it)).map(alone).collect();
    let stops_early = steps.len() > 1 || steps.iter().any(|(fails_fast, _)| *fails_fast);
    let is_chain = commands.iter().all(|it| (it.is_chained || is_preparing(&it)) && !it.is_read);
    if !stops_early || !is_chain {
        return Vec::new();
    }
    steps.into_iter().map(|(_, step)| step).collect()
}

/// Runs each step of a failed check, and puts the failures of them all in the check's result. A failed step that names
/// no test is listed by its command.
pub fn with_failures_of(
    steps: &[String],
    check: &Check,
    mut whole: CheckResult,
    run: impl Fn(&Check) -> stop::Result<CheckResult>,
) -> stop::Result<CheckResult> {
    let (mut failed, mut size, mut skipped) = (Vec::new(), 0, 0);
    for step in steps {
        let result = run(&Check { command: step.clone(), had_summary: false, ..check.clone() })?;
        let itself = || Vec::from_iter((!result.passed).then(|| format!("`{}`", text::one_line(step, 200))));
        let names = result.failed_tests().map_or_else(itself, <[String]>::to_vec);
        if names.iter().any(|name| !check.knows(name)) {
            whole.output.clone_from(&result.output);
        }
        // Two steps may each have a test of one name.
        let distinct =
            |name: String| if failed.contains(&name) { format!("{name} in `{step}`") } else { name };
        failed.extend(names.into_iter().map(distinct).collect::<Vec<_>>());
        (size, skipped) = (size + result.summary.size, skipped + result.summary.skipped);
        whole.seconds += result.seconds;
    }
    if !failed.is_empty() {
        (whole.summary.failed, whole.summary.size, whole.summary.skipped) = (failed, size, skipped);
    }
    Ok(CheckResult { is_excused: check.accepts(&whole), ..whole })
}

#[test]
fn a_chain_is_split_with_what_each_step_needs() {
    for (command, expected) in [
        ("pytest", &[][..]),
        ("cd api && pytest", &[]),
        ("pytest a || pytest b", &[]),
        ("python -m unittest -f", &["python -m unittest"]),
        (
            "export A=1 && (cd api && pytest) && (mocha --bail)",
            &["export A=1 && cd api && pytest", "export A=1 && mocha"],
        ),
    ] {
        assert_eq!(steps(Path::new("/no/such/project"), command), expected, "{command}");
    }
}
