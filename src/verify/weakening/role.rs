//! Telling a script that does the checking from the program that is being checked.

use super::steps::{Step, steps};
use crate::verify::test_files::is_shell;
use crate::verify::toolchain::{file_name, matches};

const INTERPRETERS: &str = "sh bash zsh dash python python3* node ruby php perl tsx ts-node pwsh deno bun";
/// With these, an interpreter reads the file without running it.
const SYNTAX_FLAGS: &str = "-n -c -l -wc -cw --check";
const CHECKER_WORDS: &str = "test tests unittest* selftest* runtest* smoketest* check checks checker \
    typecheck verify verifier validate lint ci smoke gate gates assert assertions accept acceptance spec \
    specs e2e qa grade grader judge gradlew mvnw";
const TOOL_FOLDERS: &str = "scripts script ci .ci hack tools checks .github";
/// Tool folders that never hold a project's product.
const CHECK_FOLDERS: &str = "ci .ci checks .github";
const PROGRAMS: &str = "app.* main.* cli.* server.* install.*";
const RUNNERS: &str = "pytest jest vitest mocha bats shellcheck tsc mypy ruff eslint rspec phpunit ctest";

pub fn is_checker_word(word: &str) -> bool {
    word.split(|c: char| !c.is_alphabetic()).any(|word| matches(CHECKER_WORDS, word))
}

/// A step's use of a file of the project.
pub struct Call<'a> {
    step: &'a Step,
    pub path: &'a str,
    is_sourced: bool,
    has_arguments: bool,
}

impl<'a> Call<'a> {
    pub fn of(step: &'a Step) -> Option<Self> {
        let program = step.program.as_str();
        let arguments = &step.arguments;
        let is_sourced = matches(". source", program);
        let (path, has_arguments) = if is_sourced || matches(INTERPRETERS, file_name(program)) {
            let at = arguments.iter().position(|word| !word.starts_with('-') && word != "run")?;
            if arguments[..at].iter().any(|flag| matches(SYNTAX_FLAGS, flag)) {
                return None;
            }
            (arguments[at].as_str(), arguments.len() > at + 1)
        } else {
            (program.contains('/') || step.is_wrapped).then_some((program, !arguments.is_empty()))?
        };
        let is_in_project = !path.starts_with('/') && !path.contains(['$', '\n']);
        is_in_project.then_some(Self { step, path, is_sourced, has_arguments })
    }

    /// `is_nested`: the call is made by a script that checks, and so may be what that script checks.
    pub fn is_checker(&self, text: &str, is_nested: bool) -> bool {
        let is_in = |folders| self.path.split('/').rev().skip(1).any(|folder| matches(folders, folder));
        let name = file_name(self.path).to_lowercase();
        let is_examined = self.step.is_read || self.step.is_followed_up;
        if is_checker_word(&name) {
            // `validate_email.py a@b | grep -q ok` tries the program out.
            let is_plain = matches(CHECKER_WORDS, name.split('.').next().unwrap_or(&name));
            return !is_in("src") && (is_plain || !(self.has_arguments && self.step.is_read));
        }
        if is_in(CHECK_FOLDERS) {
            return true;
        }
        if is_examined && !self.is_sourced || matches(PROGRAMS, &name) {
            return false;
        }
        let steps = if is_shell(self.path, text) { steps(text, "") } else { Vec::new() };
        if steps.iter().any(is_plainly_a_check) {
            return true;
        }
        let is_tool = is_in(TOOL_FOLDERS);
        let asserts = steps.iter().any(Step::asserts);
        !is_nested
            && !self.is_sourced
            && if self.has_arguments { is_tool && asserts } else { is_tool || asserts }
    }
}

/// Whether the step runs tests, or defines or uses an assertion. Programs use `test` and `grep` too.
fn is_plainly_a_check(step: &Step) -> bool {
    let mut words = std::iter::once(&step.program).chain(&step.arguments).take(3);
    step.program.starts_with("assert")
        || !matches("echo printf", &step.program) && words.any(|word| matches(RUNNERS, word))
        || matches("npm pnpm yarn cargo go make", &step.program)
            && step.arguments.iter().any(|word| word == "test")
}
