//! A story's commands, run again on other files and within a limit on their time.

use std::time::Duration;

use itertools::Itertools;

use super::{Attempt, CheckPhase, Stage};
use crate::base::text;
use crate::git::RepoPath;
use crate::sandbox::{Level, Sandbox};
use crate::stop;
use crate::toolchain::gate::Gate;
use crate::tree::{PrivateCopy, Replacement, Writes};
use crate::verify::output::TestSummary;
use crate::verify::{Check, CheckResult, Counts, Runner, proof};

/// The time limit for all the runs of one suite together.
const TIME_IN_ALL: Duration = Duration::from_mins(10);
/// A mutant gets three times as long as the true code took, and this much more.
const GRACE: Duration = Duration::from_secs(4);
/// A mutant in a compiled language gets this instead, because the run on the true code may have compiled nothing.
const GRACE_TO_COMPILE: Duration = Duration::from_secs(20);
/// Old tests may hang on new code, but may also be slower than the story has left them.
const GRACE_FOR_OLD_FILES: Duration = Duration::from_secs(30);
/// Other code may take this many times the memory of the true code, and at least the amount below.
const MEMORY_FACTOR: u64 = 3;
const LEAST_MEMORY: u64 = 512 << 20;
/// The least memory for a run that may compile afresh, which takes more than running tests that are compiled already.
const LEAST_MEMORY_TO_COMPILE: u64 = 2 << 30;

pub struct Suite {
    /// Each check, with its result on the story's own files.
    checks: Vec<(Check, CheckResult)>,
    pub identities: Vec<String>,
    /// The test files that its commands are limited to, where their runners allow that.
    narrowed_to: Vec<String>,
    time_left: Duration,
    /// How the names of its logs start.
    name: &'static str,
    runs: usize,
}

pub enum SuiteOutcome {
    /// `more` is how many more tests ran than on the story's own files.
    Passed {
        more: i64,
    },
    /// `before` is the summary that the same command had on the story's own files.
    Failed {
        now: Box<CheckResult>,
        before: TestSummary,
    },
    OutOfTime,
    /// Running out of memory shows nothing, since it may have been the compiler that needed it.
    OutOfMemory,
}

impl Suite {
    /// The suite of the `wanted` checks, among those that have run and are not held against the story.
    pub fn of(attempt: &Attempt, name: &'static str, wanted: impl Fn(&Check) -> bool) -> Self {
        let with_result = |check: &Check| {
            let mut results = attempt.findings.of(Stage::Commands).filter_map(|finding| finding.check());
            let result = results.find(|result| result.command == check.command && check.accepts(result))?;
            // A test that the story has mended must not fail again unnoticed.
            let known_failures = check
                .known_failures
                .as_ref()
                .filter(|_| !result.passed)
                .map(|_| result.summary.failed.clone());
            Some((Check { known_failures, ..check.clone() }, result.clone()))
        };
        let checks = attempt.plan().checks.iter().filter(|check| wanted(check)).filter_map(with_result);
        Self::with(attempt, name, checks.collect())
    }

    pub fn with(attempt: &Attempt, name: &'static str, mut checks: Vec<(Check, CheckResult)>) -> Self {
        // The checks of a nested project come first, because the story has changed it and so they are likeliest to
        // notice.
        checks.sort_by_key(|(check, _)| check.part.as_ref().is_none_or(String::is_empty));
        let identities = checks.iter().map(|(check, _)| attempt.tooling.identity(&check.command)).collect();
        Self { checks, identities, narrowed_to: Vec::new(), time_left: TIME_IN_ALL, name, runs: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.checks.is_empty()
    }

    pub fn results(&self) -> impl Iterator<Item = &CheckResult> {
        self.checks.iter().map(|(_, result)| result)
    }

    pub fn is_confined(&self, sandbox: &Sandbox) -> bool {
        sandbox.why_off().is_none()
            && self.results().all(|it| sandbox.level(&it.command) != Level::Unconfined)
    }

    /// Whether more tests were skipped than before the story.
    pub fn skips_more(&self, attempt: &Attempt) -> bool {
        self.with_baseline(attempt).any(|(now, before)| now.skipped > before.skipped)
    }

    /// Whether more tests ran than before the story.
    pub fn runs_more(&self, attempt: &Attempt) -> bool {
        self.with_baseline(attempt).any(|(now, before)| now.size > before.ran)
    }

    fn with_baseline(&self, attempt: &Attempt) -> impl Iterator<Item = (&TestSummary, Counts)> {
        self.results().map(|it| (&it.summary, attempt.counts_before(&it.command).unwrap_or_default()))
    }

    /// The suite's commands, as a code block for a prompt.
    pub fn shown(&self) -> String {
        text::fenced(&self.results().map(|result| &*result.command).join("\n"), "sh")
    }

    fn time(&self) -> Duration {
        self.results().map(CheckResult::time).fold(Duration::ZERO, Duration::saturating_add)
    }

    /// Limits later runs to these test files. An empty list lifts the limit.
    pub fn narrow(&mut self, files: Vec<String>) {
        self.narrowed_to = files;
    }

    /// Makes later runs start with the project's build. Says whether the project has a build that works.
    pub fn build_first(&mut self, attempt: &mut Attempt) -> stop::Result<bool> {
        let is_confined =
            |command: &&String| attempt.cx.tree.project().sandbox.level(command) != Level::Unconfined;
        let Some(build) =
            attempt.tooling.gates.get(&Gate::Build).filter(is_confined).map(|it| Check::new(it))
        else {
            return Ok(false);
        };
        let built = self.run_on_true_source(attempt, std::slice::from_ref(&build))?.pop();
        let Some(result) = built.filter(|result| result.passed) else { return Ok(false) };
        self.identities.insert(0, String::new());
        self.checks.insert(0, (build, result));
        Ok(true)
    }

    /// Does `work`. If that has changed the built files, the checks run on the true source to build them again.
    pub fn then_rebuild<T>(
        &mut self,
        attempt: &mut Attempt,
        work: impl FnOnce(&mut Self, &mut Attempt) -> stop::Result<T>,
    ) -> stop::Result<T> {
        let built_files =
            |attempt: &mut Attempt| attempt.cx.tree.as_copy().map(PrivateCopy::built_files).transpose();
        let built = built_files(attempt)?;
        let outcome = work(self, attempt)?;
        if built_files(attempt)? != built {
            let checks: Vec<Check> = self.checks.iter().map(|(check, _)| check.clone()).collect();
            self.run_on_true_source(attempt, &checks)?;
        }
        Ok(outcome)
    }

    fn run_on_true_source(
        &mut self,
        attempt: &mut Attempt,
        checks: &[Check],
    ) -> stop::Result<Vec<CheckResult>> {
        let log = self.next_log();
        let timeout = attempt.input.rules.check_timeout;
        let (results, _) = attempt.watch(Writes::Byproduct, |tools, project| {
            tools.run_checks(project, checks, timeout, CheckPhase::TrueSource, &log)
        })?;
        results.iter().for_each(|result| self.spend(result));
        Ok(results)
    }

    /// Whether its commands load any of these files, which they show by failing once the files are garbled.
    pub fn loads(&mut self, attempt: &mut Attempt, files: &[RepoPath]) -> stop::Result<Option<bool>> {
        let garbled: Vec<Replacement> = files.iter().map(PrivateCopy::garbled).collect();
        Ok(match self.run_with(attempt, &garbled, CheckPhase::Garbled)? {
            SuiteOutcome::Passed { .. } => Some(false),
            SuiteOutcome::Failed { .. } => Some(true),
            SuiteOutcome::OutOfTime | SuiteOutcome::OutOfMemory => None,
        })
    }

    /// Runs its commands with these files replaced, until one fails. A mutant that takes far too long has failed.
    pub fn run_with(
        &mut self,
        attempt: &mut Attempt,
        replacements: &[Replacement],
        phase: CheckPhase,
    ) -> stop::Result<SuiteOutcome> {
        if self.time() > self.time_left && self.narrowed_to.is_empty() {
            return Ok(SuiteOutcome::OutOfTime);
        }
        let is_mutant = phase == CheckPhase::Mutant;
        let is_compiled = replacements.iter().any(|it| proof::is_compiled(&it.path.to_string_lossy()));
        let time_limit = self.time() * 3
            + match (is_mutant, is_compiled) {
                (true, false) => GRACE,
                (true, true) => GRACE_TO_COMPILE,
                (false, false) => GRACE_FOR_OLD_FILES,
                (false, true) => TIME_IN_ALL,
            };
        let time_limit = time_limit.min(attempt.input.rules.check_timeout);
        let least = if is_mutant && !is_compiled { LEAST_MEMORY } else { LEAST_MEMORY_TO_COMPILE };
        let memory = least.max(self.results().map(|it| it.peak_memory).max().unwrap_or(0) * MEMORY_FACTOR);

        attempt.with_files(replacements, |tools, project| {
            let mut more = 0;
            for ((check, before), identity) in self.checks.clone().into_iter().zip(self.identities.clone()) {
                let timeout = time_limit.min(self.time_left);
                let is_one_enough = is_mutant && check.known_failures.is_none();
                let narrowed = proof::narrowed(&check.command, &identity, &self.narrowed_to, is_one_enough);
                let mut run = |check: &Check| {
                    let runner = Runner { memory: Some(memory), ..tools.runner(project, timeout) };
                    tools.run_with(runner, check, phase, &self.next_log()).inspect(|now| self.spend(now))
                };
                // A narrowed run may fail only because it is narrow, as below a threshold of coverage. It then names no
                // failed test, and the whole command is run instead.
                let is_conclusive = |now: &CheckResult| {
                    now.is_evidence() || now.summary.has_failures || now.exit_code.is_none()
                };
                let few = narrowed.map(|command| run(&Check { command, ..check.clone() })).transpose()?;
                let (now, is_whole) = match few.filter(is_conclusive) {
                    Some(now) => (now, false),
                    None => (run(&check)?, true),
                };

                if now.peak_memory > memory {
                    return Ok(SuiteOutcome::OutOfMemory);
                }
                if now.exit_code.is_none() && (timeout < time_limit || !is_mutant) {
                    return Ok(SuiteOutcome::OutOfTime);
                }
                if !check.accepts(&now) {
                    let before =
                        if is_whole { before.summary } else { TestSummary { size: 0, ..before.summary } };
                    return Ok(SuiteOutcome::Failed { now: now.into(), before });
                }
                more += if is_whole { now.summary.size as i64 - before.summary.size as i64 } else { 0 };
            }
            Ok(SuiteOutcome::Passed { more })
        })
    }

    fn spend(&mut self, result: &CheckResult) {
        self.time_left = self.time_left.saturating_sub(result.time());
    }

    fn next_log(&mut self) -> String {
        self.runs += 1;
        format!("{}-{}", self.name, self.runs)
    }
}
