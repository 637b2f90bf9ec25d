//! Running one check.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{Check, output};
use crate::base::{shell, text};
use crate::process::confine::Confinement;
use crate::process::{self, Cancel, Child, Ending, Stopwatch, Transcript};
use crate::workspace::Project;

/// How much of a check's output is kept for prompts and reports, when it fails and when it passes.
const FAILING_OUTPUT: usize = 6000;
const PASSING_OUTPUT: usize = 1000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckResult {
    pub command: String,
    pub passed: bool,
    /// `None` if it had to be ended.
    pub exit_code: Option<i32>,
    /// In words: `exit 1`, `timed out after 15m 00s`.
    pub ending: String,
    pub ran_no_tests: bool,
    pub seconds: f64,
    /// The useful part.
    pub output: String,
}

impl CheckResult {
    pub fn is_evidence(&self) -> bool {
        self.passed && !self.ran_no_tests
    }

    /// Equal for two runs that failed in the same way.
    pub fn signature(&self) -> String {
        output::signature(&format!("{}\n{:?}\n{}", self.command, self.exit_code, self.output))
    }

    pub fn outcome(&self) -> String {
        match (self.passed, self.ran_no_tests) {
            (true, false) => "passed".to_owned(),
            (true, true) => "ran no test".to_owned(),
            (false, _) => format!("failed ({})", self.ending),
        }
    }
}

/// Runs the project's commands: checks, `setup` and the server for the browser check.
pub struct Runner<'a> {
    pub project: &'a Project,
    pub env: Vec<(&'static str, String)>,
    pub timeout: Duration,
    pub confinement: Option<&'a Confinement>,
    pub cancel: &'a Cancel,
}

impl Runner<'_> {
    pub fn child(&self, command: &str) -> Child {
        let mut child = Child::shell(command)
            .dir(&self.project.dir)
            .env("CI", "true")
            .envs(&self.env)
            .cancelled_by(self.cancel);
        if let Ok(path) = std::env::join_paths(search_path(&self.project.dir)) {
            child = child.env("PATH", path);
        }
        match self.confinement {
            Some(confinement) => {
                confinement.apply(child, &self.project.root, &self.project.repository_paths())
            }
            None => child,
        }
    }

    pub fn run(&self, check: &Check, log: Option<&Path>) -> Result<CheckResult> {
        let started = Stopwatch::start();
        let mut transcript = log.map(Transcript::logged).unwrap_or_default();
        let ending = self.child(&check.command).timeout(self.timeout).transcribe(&mut transcript);
        let ending =
            ending.with_context(|| format!("cannot start `{}`", text::one_line(&check.command, 100)))?;
        let printed = text::safe(&transcript.finish());

        let ran_no_tests = !printed.is_empty() && output::ran_no_tests(&printed);
        // Some runners fail when they find no test. That is no fault of a story that asked for none.
        let passed = ending == Ending::Exited(0) || (check.implied && ran_no_tests);
        Ok(CheckResult {
            command: check.command.clone(),
            passed,
            exit_code: if let Ending::Exited(code) = ending { Some(code) } else { None },
            ending: ending.to_string(),
            ran_no_tests,
            seconds: started.elapsed().as_secs_f64(),
            output: match passed {
                true => text::tail(printed.trim_end(), PASSING_OUTPUT).to_owned(),
                false => output::failing_part(&printed, FAILING_OUTPUT),
            },
        })
    }
}

/// `PATH`, then the project's own tools. They come last so that an agent can't shadow a program there.
fn search_path(project: &Path) -> Vec<PathBuf> {
    let mut folders: Vec<PathBuf> =
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    let own = ["node_modules/.bin", ".venv/bin", "venv/bin"].map(|folder| project.join(folder));
    folders.extend(own.into_iter().filter(|folder| folder.is_dir()));
    folders
}

/// The first program of a command line that is not installed. Files of the project don't count.
pub fn missing_program(command: &str, project: &Path) -> Option<String> {
    const BUILT_IN: &[&str] = &["cd", "set", "exit", "exec", "command", "source"];
    let is_name = |word: &str| word.starts_with(|c: char| c.is_ascii_alphabetic()) && !word.contains('/');
    let chained = shell::commands(command).into_iter().filter(|command| command.is_chained);
    chained.filter_map(|command| command.words.into_iter().next()).find(|program| {
        let is_there = |folder: &PathBuf| process::which(folder.join(program)).is_some();
        let looked_up =
            program.starts_with('/') || (is_name(program) && !BUILT_IN.contains(&program.as_str()));
        looked_up && !search_path(project).iter().any(is_there)
    })
}
