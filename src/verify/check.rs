//! Running one check.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::criterion;
use super::output::{self, TestSummary};
use crate::base::{shell, text};
use crate::git::{self, Allowance, Project};
use crate::process::{Cancel, Child, Ending, Stopwatch, Transcript, search_path};
use crate::sandbox;
use crate::toolchain::gate::Gate;

/// How much of a check's output is kept for prompts and reports, when it fails and when it passes.
const FAILING_OUTPUT: usize = 6000;
const PASSING_OUTPUT: usize = 1000;
const PYTEST_TO_THE_END: &str = "--continue-on-collection-errors --maxfail=0";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub command: String,
    /// Whether the command is from the story's own `verify`, so that it can show that the story needs no change.
    pub own: bool,
    /// Whether this is a gate that nothing asked for by name.
    pub implied: bool,
    pub gate: Option<Gate>,
    /// The folder of the second language or nested project that it checks, if it checks one.
    pub part: Option<String>,
    /// Whether it ran tests and printed their summary before the story.
    pub had_summary: bool,
    /// The tests that may fail, because they did before the story. `None` if the command must pass.
    #[serde(default)]
    pub known_failures: Option<Vec<String>>,
}

impl Check {
    pub fn new(command: &str) -> Self {
        Self { command: command.to_owned(), ..Self::default() }
    }

    pub fn runs_tests(&self) -> bool {
        self.gate == Some(Gate::Test) || criterion::runs_tests(&self.command)
    }

    /// Whether the command has passed, or has failed only in tests that are known to fail.
    pub fn accepts(&self, result: &CheckResult) -> bool {
        result.passed || self.new_failures(result).is_some_and(|tests| tests.is_empty())
    }

    /// The failed tests that are not known failures. `None` if the result does not name them all.
    pub fn new_failures(&self, result: &CheckResult) -> Option<Vec<String>> {
        Some(result.failed_tests()?.iter().filter(|test| !self.knows(test)).cloned().collect())
    }

    pub fn knows(&self, test: &str) -> bool {
        self.known_failures.iter().flatten().any(|known| output::stands_for(known, test))
    }

    /// Why an exit code of 0 is not to be believed, if it isn't.
    fn contradiction(&self, summary: &TestSummary) -> Option<&'static str> {
        let why = if summary.has_failures {
            "its summary reports failed tests"
        } else if summary.is_cut_short {
            "a suite ended before its summary"
        } else if self.had_summary && !summary.is_printed {
            "it no longer prints the summary of its tests"
        } else {
            return None;
        };
        (!self.judges_for_itself()).then_some(why)
    }

    /// Whether the command looks at a runner's result, as `! pytest` and `pytest | grep failed` do.
    fn judges_for_itself(&self) -> bool {
        let commands = shell::commands(&self.command);
        let reads = |pair: &[shell::ShellCommand]| {
            pair[0].is_read && pair[1].words.first().is_some_and(|it| ["grep", "rg", "head"].contains(&&**it))
        };
        let negates =
            |command: &shell::ShellCommand| command.text.strip_prefix('!').is_some_and(criterion::runs_tests);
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
    /// How the command ended, in words such as `exit 1` or `timed out after 15m 00s`.
    pub ending: String,
    pub ran_no_tests: bool,
    /// Whether it has failed only in tests that are known to fail.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_excused: bool,
    pub seconds: f64,
    /// The part of the output that is worth showing in prompts and reports.
    pub output: String,
    /// Only the attempt that ran the check has use for this and the fields below.
    #[serde(skip)]
    pub summary: TestSummary,
    /// All that was kept of a test runner's output.
    #[serde(skip)]
    pub printed: Arc<str>,
    /// The most memory that the command took, in bytes. A short run may have gone unmeasured.
    #[serde(skip)]
    pub peak_memory: u64,
    /// The lines of a failure's output which suggest that confinement was the cause.
    #[serde(skip)]
    pub refusals: Vec<String>,
}

impl CheckResult {
    pub fn time(&self) -> Duration {
        Duration::try_from_secs_f64(self.seconds).unwrap_or_default()
    }

    /// The result of something that is no check, such as a hook or a server.
    pub fn of_other(ending: Ending, printed: &str) -> Self {
        let exit_code = if let Ending::Exited(code) = ending { Some(code) } else { None };
        let (output, refusals) = (printed.to_owned(), sandbox::refusals(printed));
        Self { passed: exit_code == Some(0), exit_code, output, refusals, ..Self::default() }
    }

    /// The first refusal that comes from the system. A test of a login may speak of denied permission too.
    pub fn sign_of_confinement(&self) -> Option<&str> {
        self.refusals.iter().map(String::as_str).find(|line| sandbox::is_systems_refusal(line))
    }

    pub fn is_evidence(&self) -> bool {
        self.passed && !self.ran_no_tests
    }

    /// The names of the tests that failed, if the command has ended by itself and named them all.
    pub fn failed_tests(&self) -> Option<&[String]> {
        let TestSummary { failed, names_all_failures, is_cut_short, .. } = &self.summary;
        let is_whole = self.exit_code.is_some() && *names_all_failures && !is_cut_short;
        (is_whole && !self.passed && !failed.is_empty()).then_some(failed)
    }

    /// A signature that is equal for two runs of `command`, in any spelling, that failed in the same way.
    pub fn signature_as(&self, command: &str) -> String {
        output::signature(&format!("{command}\n{:?}\n{}", self.exit_code, self.output))
    }

    /// Whether it failed before its tests could run. `before` is the summary of a run in which they did.
    pub fn failed_to_build(&self, before: &TestSummary) -> bool {
        let never_got_there = before.is_printed && !self.summary.is_printed && self.exit_code.is_some();
        // A test that has run and failed may quote any error.
        let all_ran =
            self.summary.has_failed_assertion && self.summary.size >= before.size && before.is_printed;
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
            (false, _) if self.is_excused => "failed only in tests that are known to fail".to_owned(),
            (false, _) => format!("failed ({})", self.ending),
        }
    }
}

/// Runs the project's commands: checks, `setup` and the server for the browser check.
pub struct Runner<'a> {
    pub project: &'a Project,
    pub env: Vec<(&'static str, String)>,
    pub timeout: Duration,
    /// The most bytes of memory that a command may take.
    pub memory: Option<u64>,
    pub cancel: &'a Cancel,
    pub reach: Allowance,
}

impl Runner<'_> {
    pub fn within(&self, reach: Allowance) -> Self {
        Self { reach, env: self.env.clone(), ..*self }
    }

    pub fn child(&self, command: &str) -> Result<Child> {
        self.child_for(&Check::new(command), command)
    }

    /// Runs `command` with the confinement of the check that it stands for.
    fn child_for(&self, check: &Check, command: &str) -> Result<Child> {
        let child = super::script::child(command).dir(&self.project.dir).env("CI", "true").envs(&self.env);
        let mut child =
            sandbox::NO_TELEMETRY.into_iter().fold(child, |child, (name, value)| child.env(name, value));
        if let Ok(path) = std::env::join_paths(search_path(&self.project.dir)) {
            child = child.env("PATH", path);
        }
        git::confinement::apply(self.project, child.cancelled_by(self.cancel), &check.command, self.reach)
    }

    pub fn run(&self, check: &Check, log: Option<&Path>) -> Result<CheckResult> {
        let mut result = self.run_as(check, self.child(&check.command)?, log)?;
        // A runner that stops at a known failure would hide every new one behind it.
        if check.known_failures.is_some() && result.summary.stopped_early {
            let mut command = check.command.clone();
            if !command.contains("fail-fast") {
                for runner in ["cargo test", "cargo nextest run"] {
                    command = command.replace(runner, &format!("{runner} --no-fail-fast"));
                }
            }
            let users_options = std::env::var("PYTEST_ADDOPTS").unwrap_or_default();
            let options = format!("{users_options} {PYTEST_TO_THE_END}");
            let child = self.child_for(check, &command)?.env("PYTEST_ADDOPTS", options);
            result = self.run_as(check, child, log)?;
        }
        Ok(CheckResult { is_excused: !result.passed && check.accepts(&result), ..result })
    }

    fn run_as(&self, check: &Check, child: Child, log: Option<&Path>) -> Result<CheckResult> {
        let started = Stopwatch::start();
        let mut transcript = log.map(Transcript::logged).unwrap_or_default();
        let measured = child.timeout(self.timeout).measure(&mut transcript, self.memory);
        let (ending, peak_memory) =
            measured.with_context(|| format!("cannot start `{}`", text::one_line(&check.command, 100)))?;
        let printed = text::safe(&transcript.finish());

        let summary = TestSummary::read(&printed);
        let ran_no_tests = summary.ran_no_tests;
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
            printed: if summary.is_printed { printed.as_str().into() } else { Arc::default() },
            is_excused: false,
            summary,
            ran_no_tests,
            peak_memory,
            refusals: if passed { Vec::new() } else { sandbox::refusals(&printed) },
            seconds: started.elapsed().as_secs_f64(),
            output: match passed {
                true => output::passing_part(&printed, PASSING_OUTPUT),
                false => output::failing_part(&printed, FAILING_OUTPUT),
            },
        })
    }
}
