//! Telling a script that does the checking from the program that is being checked.

use super::gate::Gate;
use super::paths::is_shell;
use super::steps::{ScriptStep, steps};
use super::tools::{self, READ_ONLY_FLAGS, Takes, Tool};
use super::{file_name, matches};

const INTERPRETERS: &str = "sh bash zsh dash python python3* node ruby php perl tsx ts-node pwsh deno bun";
/// With one of these flags, an interpreter reads the file without running it.
const SYNTAX_FLAGS: &str = "-n -c -l -wc -cw --check";
const CHECKER_WORDS: &str = "test tests unittest* selftest* runtest* smoketest* check checks checker \
    typecheck verify verifier validate lint ci smoke gate gates assert assertions accept acceptance spec \
    specs e2e qa grade grader judge gradlew mvnw";
const TOOL_FOLDERS: &str = "scripts script ci .ci hack tools checks .github";
/// Tool folders that never hold a project's product.
const CHECK_FOLDERS: &str = "ci .ci checks .github";
const PROGRAMS: &str = "app.* main.* cli.* server.* install.*";

pub fn is_checker_word(word: &str) -> bool {
    word.split(|c: char| !c.is_alphabetic()).any(|word| matches(CHECKER_WORDS, word))
}

/// A step's use of a file of the project.
pub struct FileUse<'a> {
    step: &'a ScriptStep,
    pub path: &'a str,
    is_sourced: bool,
    has_arguments: bool,
}

impl<'a> FileUse<'a> {
    pub fn of(step: &'a ScriptStep) -> Option<Self> {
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
            if !program.contains('/') && !step.is_wrapped {
                return None;
            }
            (program, !arguments.is_empty())
        };
        let is_in_project = !path.starts_with('/') && !path.contains(['$', '\n']);
        is_in_project.then_some(Self { step, path, is_sourced, has_arguments })
    }

    /// Whether the file, which has this `text`, does the checking. `is_nested` means that a checking script makes the
    /// call, so the file may be what that script checks.
    pub fn is_checker(&self, text: &str, is_nested: bool) -> bool {
        let is_in = |folders| self.path.split('/').rev().skip(1).any(|folder| matches(folders, folder));
        let name = file_name(self.path).to_lowercase();
        let is_examined = self.step.is_read || self.step.is_followed_up;
        if is_checker_word(&name) {
            // A call such as `validate_email.py a@b | grep -q ok` tries out the product, despite the file's name.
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
        let asserts = steps.iter().any(ScriptStep::asserts);
        !is_nested
            && !self.is_sourced
            && if self.has_arguments { is_tool && asserts } else { is_tool || asserts }
    }
}

/// Whether the step runs tests, or defines or uses an assertion. Programs use `test` and `grep` too.
fn is_plainly_a_check(step: &ScriptStep) -> bool {
    let words: Vec<&str> =
        std::iter::once(&step.program).chain(&step.arguments).map(String::as_str).collect();
    // A launcher such as `uv run` may come first.
    let is_run = |name: &str| {
        let name: Vec<&str> = name.split(' ').collect();
        words.windows(name.len()).take(3).any(|words| words == name)
    };
    let is_read_only = words.iter().any(|word| matches(READ_ONLY_FLAGS, word));
    let checks = |tool: &Tool| {
        tool.gate.is_some_and(|gate| gate != Gate::Build) && (tool.takes != Takes::CheckFlag || is_read_only)
    };
    step.program.starts_with("assert")
        || !matches("echo printf", &step.program)
            && !words.contains(&"install")
            && tools::all().any(|(name, tool)| checks(tool) && is_run(name))
        || matches("npm pnpm yarn cargo go make", &step.program) && words.contains(&"test")
}
