//! Running one check.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::criterion;
use super::gate::Gate;
use super::output::{self, Summary};
use crate::base::{shell, text};
use crate::process::confine::Confinement;
use crate::process::toolchains::search_path;
use crate::process::{Cancel, Child, Ending, Stopwatch, Transcript};
use crate::workspace::Project;

/// How much of a check's output is kept for prompts and reports, when it fails and when it passes.
const FAILING_OUTPUT: usize = 6000;
const PASSING_OUTPUT: usize = 1000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Check {
    pub command: String,
    /// From the story's own `verify`, so it can show that the story needs no change.
    pub own: bool,
    /// A gate that nothing asked for by name.
    pub implied: bool,
    pub gate: Option<Gate>,
    /// The folder of the second language or nested project that it checks, if it checks one.
    pub part: Option<String>,
    /// Whether it ran tests and printed their summary before the story.
    pub had_summary: bool,
    /// Whether the story asks for tests that fail.
    pub expects_failures: bool,
}

impl Check {
    pub fn new(command: &str) -> Self {
        Self { command: command.to_owned(), ..Self::default() }
    }

    pub fn runs_tests(&self) -> bool {
        self.gate == Some(Gate::Test) || criterion::runs_tests(&self.command)
    }

    /// Why an exit code of 0 is not to be believed, if it isn't.
    fn contradiction(&self, summary: &Summary) -> Option<&'static str> {
        let why = if summary.has_failures {
            "its summary reports failed tests"
        } else if summary.is_cut_short {
            "a suite ended before its summary"
        } else if self.had_summary && !summary.is_printed {
            "it no longer prints the summary of its tests"
        } else {
            return None;
        };
        (!self.expects_failures && !self.judges_for_itself()).then_some(why)
    }

    /// Whether the command looks at a runner's result, as `! pytest` and `pytest | grep failed` do.
    fn judges_for_itself(&self) -> bool {
        let commands = shell::commands(&self.command);
        let reads = |pair: &[shell::Command]| {
            pair[0].is_read && pair[1].words.first().is_some_and(|it| ["grep", "rg", "head"].contains(&&**it))
        };
        let negates =
            |command: &shell::Command| command.text.strip_prefix('!').is_some_and(criterion::runs_tests);
        self.command.contains("$?") || commands.iter().any(negates) || commands.windows(2).any(reads)
    }
}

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
    /// Only the attempt that ran the check has use for it.
    #[serde(skip)]
    pub summary: Summary,
}

impl CheckResult {
    pub fn is_evidence(&self) -> bool {
        self.passed && !self.ran_no_tests
    }

    /// Equal for two runs that failed in the same way.
    pub fn signature(&self) -> String {
        self.signature_as(&self.command)
    }

    /// The same, as if it had been run in another spelling.
    pub fn signature_as(&self, command: &str) -> String {
        output::signature(&format!("{command}\n{:?}\n{}", self.exit_code, self.output))
    }

    /// Whether it failed before its tests could run. `before` is the summary of a run in which they did.
    pub fn failed_to_build(&self, before: &Summary) -> bool {
        let never_got_there = before.is_printed && !self.summary.is_printed && self.exit_code.is_some();
        // A test that has run and failed may quote any error.
        let all_ran =
            !self.summary.failed.is_empty() && self.summary.size >= before.size && before.is_printed;
        never_got_there || (output::failed_to_build(&self.output) && !all_ran)
    }

    /// Whether it failed because a program is not installed.
    pub fn lacks_program(&self) -> bool {
        !self.passed && (self.exit_code == Some(127) || output::lacks_program(&self.output))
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
        let summary = Summary::read(&printed);
        let contradiction = check.contradiction(&summary);
        let passed = match ending {
            Ending::Exited(0) => contradiction.is_none(),
            // Some runners fail when they find no test. That is no fault of a story that asked for none, unless
            // it broke the suite. Higher codes are those of panics and signals.
            Ending::Exited(1..100) if check.implied && ran_no_tests => {
                !check.had_summary && contradiction.is_none() && !output::has_crashed(&printed)
            }
            _ => false,
        };
        Ok(CheckResult {
            command: check.command.clone(),
            passed,
            exit_code: if let Ending::Exited(code) = ending { Some(code) } else { None },
            ending: match contradiction.filter(|_| ending == Ending::Exited(0)) {
                Some(why) => format!("{ending}, but {why}"),
                None => ending.to_string(),
            },
            summary,
            ran_no_tests,
            seconds: started.elapsed().as_secs_f64(),
            output: match passed {
                true => output::passing_part(&printed, PASSING_OUTPUT),
                false => output::failing_part(&printed, FAILING_OUTPUT),
            },
        })
    }
}
