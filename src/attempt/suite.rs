//! The commands that ran a story's tests, run again on other code and within a limit on their time.

use std::time::Duration;

use super::{Attempt, CheckPhase, Stage};
use crate::base::swap::Replacement;
use crate::base::text;
use crate::stop;
use crate::tree::Writes;
use crate::verify::gate::Gate;
use crate::verify::output::Summary;
use crate::verify::proof::{self, AddedTests};
use crate::verify::{Check, CheckResult};

/// For all of these runs together.
const TIME_IN_ALL: Duration = Duration::from_mins(10);
/// A suite that takes longer is narrowed to the story's own test files, where its runner allows that.
const SLOW: f64 = 60.0;
/// The run on the true source may have found everything compiled already.
const LEAST_PATIENCE: Duration = Duration::from_secs(20);

pub struct Suite {
    /// Each with its result on the true source.
    checks: Vec<(Check, CheckResult)>,
    pub identities: Vec<String>,
    time_left: Duration,
    runs: usize,
}

pub enum Outcome {
    Passed {
        ran_fewer: bool,
    },
    /// With the summary that the same command had on the true source.
    Failed {
        now: CheckResult,
        before: Summary,
    },
    OutOfTime,
}

impl Suite {
    pub fn of(attempt: &Attempt) -> Self {
        let with_result = |check: &Check| {
            let mut results = attempt.findings.of(Stage::Commands).filter_map(|finding| finding.check());
            Some((
                check.clone(),
                results.find(|result| result.command == check.command && result.passed)?.clone(),
            ))
        };
        let mut checks: Vec<_> =
            attempt.plan().checks.iter().filter(|check| check.runs_tests()).filter_map(with_result).collect();
        // The project that the story has changed is the likeliest to notice.
        checks.sort_by_key(|(check, _)| check.part.as_ref().is_none_or(String::is_empty));
        let identities = checks.iter().map(|(check, _)| attempt.tooling.identity(&check.command)).collect();
        Self { checks, identities, time_left: TIME_IN_ALL, runs: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.checks.is_empty()
    }

    pub fn has_run_tests(&self) -> bool {
        self.checks.iter().any(|(_, result)| result.is_evidence())
    }

    /// Its commands, for a prompt.
    pub fn shown(&self) -> String {
        text::fenced(
            &self.checks.iter().map(|(check, _)| &*check.command).collect::<Vec<_>>().join("\n"),
            "sh",
        )
    }

    fn time(&self) -> Duration {
        Duration::from_secs_f64(self.checks.iter().map(|(_, result)| result.seconds).sum())
    }

    /// How long a run may take before it counts as hung.
    pub fn patience(&self) -> Duration {
        (self.time() * 3).max(LEAST_PATIENCE)
    }

    pub fn narrow_if_slow(&mut self, attempt: &mut Attempt, added: &AddedTests) -> stop::Result<()> {
        for index in 0..self.checks.len() {
            let (check, result) = &self.checks[index];
            let narrowed = proof::narrowed(&check.command, &self.identities[index], &added.files);
            if let Some(command) = narrowed.filter(|_| added.exist && result.seconds > SLOW) {
                let check = Check { command, ..check.clone() };
                let results = self.run_on_true_source(attempt, std::slice::from_ref(&check))?;
                if let Some(result) = results.into_iter().find(CheckResult::is_evidence) {
                    self.checks[index] = (check, result);
                }
            }
        }
        Ok(())
    }

    /// Has the project's build run before the tests from now on. Says whether it has one that works.
    pub fn build_first(&mut self, attempt: &mut Attempt) -> stop::Result<bool> {
        let Some(build) = attempt.tooling.gates.get(&Gate::Build).map(|command| Check::new(command)) else {
            return Ok(false);
        };
        let built =
            self.run_on_true_source(attempt, std::slice::from_ref(&build))?.pop().filter(|it| it.passed);
        Ok(built.map(|result| self.checks.insert(0, (build, result))).is_some())
    }

    /// Replaces what was built from other code.
    pub fn rebuild(&mut self, attempt: &mut Attempt) -> stop::Result<()> {
        let checks: Vec<Check> = self.checks.iter().map(|(check, _)| check.clone()).collect();
        self.run_on_true_source(attempt, &checks).map(drop)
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

    /// Runs its commands with these files replaced, until one fails. One that takes over `patience` has failed.
    pub fn run_with(
        &mut self,
        attempt: &mut Attempt,
        replacements: &[Replacement],
        phase: CheckPhase,
        patience: Duration,
    ) -> stop::Result<Outcome> {
        if self.time() > self.time_left {
            return Ok(Outcome::OutOfTime);
        }
        let patience = patience.min(attempt.input.rules.check_timeout);
        attempt.with_files(replacements, |tools, project| {
            let mut ran_fewer = false;
            for (check, before) in self.checks.clone() {
                let timeout = patience.min(self.time_left);
                let now = tools.run_check(project, &check, timeout, phase, &self.next_log())?;
                self.spend(&now);
                if now.exit_code.is_none() && timeout < patience {
                    return Ok(Outcome::OutOfTime);
                }
                if !now.passed {
                    return Ok(Outcome::Failed { now, before: before.summary });
                }
                ran_fewer |= now.summary.size < before.summary.size;
            }
            Ok(Outcome::Passed { ran_fewer })
        })
    }

    fn spend(&mut self, result: &CheckResult) {
        self.time_left = self.time_left.saturating_sub(Duration::from_secs_f64(result.seconds));
    }

    fn next_log(&mut self) -> String {
        self.runs += 1;
        format!("proof-{}", self.runs)
    }
}
