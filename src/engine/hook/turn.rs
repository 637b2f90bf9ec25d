//! Judging the turn that the agent has just ended.

use std::collections::HashSet;
use std::fmt::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::Value;

use super::phases::Landing;
use super::state::{LoopStore, State};
use super::{handoff_file, status_files};
use crate::agent::hooks;
use crate::backlog::remove_handoff;
use crate::base::{files, text};
use crate::engine::Stop;
use crate::process::confine::Confinement;
use crate::verify::{self, CheckResult, Evidence, Failure, Plan, Runner, Verdict, promise, toolchain};
use crate::workspace::{Checkout, Delta};

/// The verdict, and a name for the state of the agent's work.
pub fn judge(store: &LoopStore, state: &mut State, message: &str) -> Result<(Verdict, String)> {
    if let Some(reason) = declared_block(message) {
        return Ok((Verdict::Park(format!("the agent is blocked: {reason}")), String::new()));
    }
    let (started, project) = (Instant::now(), store.workplace(&state.settings));
    let allowed = hooks::time_to_answer(&project.dir);
    let mut turn = Turn { checkout: Checkout::open(project, &[])?, state, started, allowed };
    let verdict = turn.verdict(message)?;
    let work = turn.work_since(&turn.state.origin)?;
    let nested = &turn.checkout.last_snapshot().nested;
    Ok((verdict, text::digest(serde_json::to_vec(&(work, nested))?)))
}

fn declared_block(message: &str) -> Option<String> {
    let answer: Value = serde_json::from_str(message.trim_end().lines().last()?).ok()?;
    answer["status"]
        .as_str()?
        .trim()
        .eq_ignore_ascii_case("blocked")
        .then(|| text::one_line(answer["summary"].as_str().unwrap_or_default(), 400))
}

struct Turn<'a> {
    checkout: Checkout,
    state: &'a mut State,
    started: Instant,
    /// For the whole call, after which the agent would stop waiting for it.
    allowed: Duration,
}

impl Turn<'_> {
    fn verdict(&mut self, message: &str) -> Result<Verdict> {
        let evidence = self.gather()?;
        if let Some(failure) = Failure::of_checks(&evidence.results) {
            return Ok(Verdict::Fail(failure));
        }
        let verdict = evidence.verdict(false);
        if verdict != Verdict::Pass {
            return Ok(verdict);
        }
        if let Some(unfinished) = self.commit_phases()? {
            return Ok(unfinished);
        }
        let missing = self.state.settings.promise.as_ref().and_then(|text| promise::missing(message, text));
        Ok(missing.map_or(Verdict::Pass, Verdict::Fail))
    }

    fn timeout(&self) -> Duration {
        self.state.settings.check_timeout.min(self.allowed.saturating_sub(self.started.elapsed()))
    }

    fn handoff(&self) -> Option<PathBuf> {
        Some(self.checkout.project.dir.join(handoff_file(self.state.settings.slug.as_ref()?)))
    }

    /// The change from `tree` to the last snapshot, less what the checks and the hook wrote.
    fn work_since(&self, tree: &crate::workspace::TreeId) -> Result<Vec<Delta>> {
        let mut deltas = self.checkout.objects.diff(tree, &self.checkout.last_snapshot().tree)?;
        let is_written =
            |delta: &Delta| self.state.written.get(&delta.path).is_some_and(|w| w.new == delta.new);
        deltas.retain(|delta| !status_files::is_status_file(&delta.path) && !is_written(delta));
        Ok(deltas)
    }

    fn gather(&mut self) -> Result<Evidence> {
        let (before, work) =
            (self.checkout.last_snapshot().tree.clone(), self.work_since(&self.state.origin)?);
        let settings = &self.state.settings;
        let plan = Plan::of_commands(&settings.checks);
        let test_edits = match settings.allow_test_edits || settings.checks.is_empty() {
            true => Vec::new(),
            false => verify::test_edits(&self.checkout, &self.state.origin, &work, &settings.checks),
        };
        let results = self.run_checks(&plan)?;
        if !results.is_empty() {
            let after = self.checkout.snapshot()?.tree;
            let agents: HashSet<_> = work.iter().map(|delta| &delta.path).collect();
            let mut written = self.checkout.objects.diff(&before, &after)?;
            written.retain(|delta| !agents.contains(&delta.path) && !toolchain::is_lock_file(&delta.path));
            self.state.written.extend(written.into_iter().map(|delta| (delta.path.clone(), delta)));
        }
        // The promise is asked for last, once the phases are committed.
        Ok(Evidence { plan, results, test_edits, changed: true, promised: true, ..Evidence::default() })
    }

    fn run_checks(&self, plan: &Plan) -> Result<Vec<CheckResult>> {
        let (settings, project) = (&self.state.settings, &self.checkout.project);
        let confinement = settings.confine_checks.then(Confinement::new).transpose()?;
        let runner = || Runner {
            project,
            env: vec![("RALPH_ITERATION", self.state.iteration.to_string())],
            timeout: self.timeout(),
            confinement: confinement.as_ref(),
        };
        let mut results = Vec::new();
        for check in &plan.checks {
            results.push(runner().run(check, None)?);
            Stop::if_halted()?;
        }
        if let (Some(browser), Some(handoff)) = (&settings.browser, self.handoff())
            && results.iter().all(|result| result.passed)
            && self.ticked()? > 0
        {
            project.hide_logs();
            let logs = project.logs().join(format!("hook-{}", text::digest(&self.state.session)));
            let mut notes = files::read_text(&handoff)?;
            for page in browser.check(&|command| runner().child(command), &logs, self.timeout())? {
                let result = CheckResult::of_browser(&page.url, &page.errors, &page.warnings, 0.0);
                if result.passed {
                    writeln!(notes, "\nVisual verification: {} {}.", result.command, result.outcome())?;
                }
                results.push(result);
            }
            if results.iter().all(|result| result.passed) {
                files::replace(&handoff, notes.as_bytes())?;
            }
        }
        Ok(results)
    }

    fn ticked(&self) -> Result<usize> {
        let plan = self.state.phases.as_ref().zip(self.handoff());
        plan.map_or(Ok(0), |(phases, handoff)| phases.ticked(&handoff))
    }

    /// Commits the ticked phases. Gives a verdict if any phase is still open.
    fn commit_phases(&mut self) -> Result<Option<Verdict>> {
        let Some(handoff) = self.handoff() else { return Ok(None) };
        for _ in 0..self.ticked()? {
            let Some(base) = self.state.phases.as_ref().map(|phases| phases.base.clone()) else { break };
            let (change, timeout) = (self.work_since(&base)?, self.timeout());
            let Some(phases) = &mut self.state.phases else { break };
            match phases.land(&mut self.checkout, change, &handoff, timeout)? {
                Landing::Committed(message) => {
                    if phases.open.is_empty() {
                        remove_handoff(&handoff)?;
                    }
                    self.state.note(&format!("COMMITTED: {message}"));
                    self.state.streak = Default::default();
                }
                Landing::Refused(failure) => return Ok(Some(Verdict::Fail(failure))),
                Landing::Blocked(reason) => return Ok(Some(Verdict::Park(reason))),
            }
        }
        let next = self.state.phases.as_ref().and_then(|phases| phases.open.first());
        Ok(next.map(|phase| {
            let summary = format!("the phase \"{}\" is open", text::one_line(&phase.title, 200));
            let detail = "The checks pass, and every phase before it is committed.";
            Verdict::Fail(Failure::new(summary, detail, "finish that phase, tick its box and end your turn"))
        }))
    }
}
