//! What shell code runs, and in which folder.

use super::matches;
use crate::base::shell;

/// Words that stand before the real program. `$(*)` is a variable of make, such as `$(PYTHON)`.
const PREFIXES: &str = "$(*) then do else exec time env command nice timeout cross-env npx bunx uv poetry \
    pdm pipenv bundle run xvfb-run";
const ASSERTIONS: &str = "test [ [[ grep cmp diff jq assert* expect*";

pub struct ScriptStep {
    pub program: String,
    pub arguments: Vec<String>,
    pub folder: String,
    /// Whether a word such as `uv run` or `timeout 5` stood before the program.
    pub is_wrapped: bool,
    /// Whether what it prints is piped, captured or saved.
    pub is_read: bool,
    /// Whether the next step tests something, which is then most likely this step's result.
    pub is_followed_up: bool,
}

impl ScriptStep {
    pub fn asserts(&self) -> bool {
        matches(ASSERTIONS, &self.program)
    }
}

/// `path` seen from `folder`, without `.` and needless `..`.
pub fn joined(folder: &str, path: &str) -> String {
    let mut parts: Vec<&str> = Vec::new();
    for part in folder.split('/').chain(path.split('/')).filter(|part| !matches!(*part, "" | ".")) {
        if part != ".." || parts.pop_if(|last| *last != "..").is_none() {
            parts.push(part);
        }
    }
    parts.join("/")
}

pub fn steps(code: &str, folder: &str) -> Vec<ScriptStep> {
    let code = code.replace("$(MAKE)", "make");
    let mut steps: Vec<ScriptStep> = Vec::new();
    // Each folder that `cd` entered, and the offset at which the shell that entered it ends.
    let mut entered: Vec<(String, usize)> = Vec::new();
    for command in shell::commands(&code) {
        while entered.pop_if(|(_, until)| *until <= command.start).is_some() {}
        let folder = entered.last().map_or(folder, |(folder, _)| folder);
        let start = command.words.iter().take_while(|word| is_prefix(word)).count();
        match &command.words[start..] {
            [] => {}
            [cd, to] if cd == "cd" && !to.contains('$') => {
                entered.push((joined(folder, to), command.shell_end))
            }
            [program, arguments @ ..] => {
                let step = ScriptStep {
                    program: program.clone(),
                    arguments: arguments.to_vec(),
                    folder: folder.to_owned(),
                    is_wrapped: start > 0,
                    is_read: command.is_read,
                    is_followed_up: false,
                };
                if let Some(previous) = steps.last_mut() {
                    previous.is_followed_up = step.asserts();
                }
                steps.push(step);
            }
        }
    }
    steps
}

fn is_prefix(word: &str) -> bool {
    matches(PREFIXES, word) || word.contains('=') || word.starts_with(|c: char| c.is_ascii_digit())
}
