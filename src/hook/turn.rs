//! Judging the turn that the agent has just ended, with the stages and the commit that a run uses.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, anyhow};

use super::state::{LoopStore, State};
use super::{handoff_file, status_files};
use crate::agent::hooks;
use crate::attempt::{
    self, Answer, AttemptInput, CheckPhase, Context, Findings, Host, Rules, Stage, Tools, Verdict,
};
use crate::backlog::{self, Backlog, Criterion, Format, Story};
use crate::base::{files, text};
use crate::engine::commit::{Changed, NotLanded};
use crate::tree::{Base, Nobody, OwnChanges, Reserved, Tree};
use crate::verify::browser::IN_BROWSER;
use crate::verify::{Failure, promise};
use crate::workspace::{Snapshot, TreeId};

/// The verdict, and a name for the state of the agent's work. `remarks` gets what was stored or put back.
pub fn judge(
    store: &LoopStore,
    state: &mut State,
    message: &str,
    remarks: &mut Vec<String>,
) -> Result<(Verdict, String)> {
    let project = store.workplace(&state.settings);
    // The agent stops waiting for the hook after this.
    let deadline = Instant::now() + hooks::time_to_answer(&project.dir);
    let own = OwnChanges { written: state.written.clone(), ..OwnChanges::default() };
    let reserved = Reserved::new(status_files::paths(&project));
    remarks.extend(Tree::recover_commit(&project, reserved.clone())?);
    let mut turn = Turn { tree: Tree::in_use(&project, reserved, own)?, store, state, deadline, remarks };
    let verdict = turn.verdict(message);
    turn.state.written.clone_from(&turn.tree.own_changes().written);
    turn.measure_from(turn.state.origin.clone())?;
    Ok((verdict?, turn.tree.fingerprint()?))
}

struct Turn<'a> {
    tree: Tree,
    store: &'a LoopStore,
    state: &'a mut State,
    deadline: Instant,
    remarks: &'a mut Vec<String>,
}

impl Turn<'_> {
    fn verdict(&mut self, message: &str) -> Result<Verdict> {
        let answer = Answer::read(None, message.to_owned());
        if let Some(reason) = answer.why_blocked() {
            return Ok(Verdict::Park(reason));
        }
        let ticked = match self.state.phases.as_ref().zip(self.handoff()) {
            Some((phases, handoff)) => phases.ticked(&handoff)?,
            None => 0,
        };
        // Where nothing could settle the work, the promise still can.
        let (verdict, findings) = self.check(answer, ticked > 0)?;
        if matches!(verdict, Verdict::Fail(_)) {
            return Ok(verdict);
        }
        if let Some(handoff) = self.handoff()
            && let Some(unfinished) = self.commit_phases(&handoff, ticked, &findings)?
        {
            return Ok(unfinished);
        }
        // The promise is asked for last, once the phases are committed.
        let missing = self.state.settings.promise.as_ref().and_then(|text| promise::missing(message, text));
        Ok(missing.map_or(Verdict::Pass, Verdict::Fail))
    }

    fn handoff(&self) -> Option<PathBuf> {
        Some(self.tree.project().dir.join(handoff_file(self.state.settings.slug.as_ref()?)))
    }

    fn measure_from(&mut self, tree: TreeId) -> Result<()> {
        let snapshot = Snapshot { tree, nested: Default::default() };
        self.tree.measure_from(Base { snapshot, head: self.tree.project().head()? })
    }

    fn check(&mut self, answer: Answer, ends_a_phase: bool) -> Result<(Verdict, Findings)> {
        self.measure_from(self.state.origin.clone())?;
        let settings = &self.state.settings;
        let in_browser = Criterion::new(IN_BROWSER);
        let input = AttemptInput {
            story: Story { criteria: Vec::from_iter(ends_a_phase.then_some(in_browser)), ..Story::default() },
            base: self.tree.base().head.commit.clone(),
            start: self.tree.snapshot().tree.clone(),
            rules: Rules {
                checks: settings.checks.clone(),
                browser: settings.browser.clone(),
                allow_test_edits: settings.allow_test_edits || settings.checks.is_empty(),
                check_timeout: settings.check_timeout,
                ..Rules::default()
            },
            stages: vec![Stage::Commands, Stage::Browser, Stage::TestEdits],
            ..AttemptInput::default()
        };
        let host = Host::new(&self.store.project(settings), settings.confine_checks)?;
        let tools = Tools {
            env: vec![("RALPH_ITERATION", self.state.iteration.to_string())],
            logs: host.project.logs().join(format!("hook-{}", text::digest(&self.state.session))),
            deadline: Some(self.deadline),
            ..Tools::new(&host, &|_| {})
        };
        let cx = &mut Context { tree: &mut self.tree, owner: &mut Nobody, tools };
        let output = attempt::check(&input, answer, CheckPhase::Story, cx)?;
        self.remarks.extend(output.remarks);
        Ok((output.end.map_err(|stop| anyhow!(stop.message))?, output.findings))
    }

    /// Commits the ticked phases. Gives a verdict if any phase is still open.
    fn commit_phases(
        &mut self,
        handoff: &Path,
        ticked: usize,
        findings: &Findings,
    ) -> Result<Option<Verdict>> {
        if findings.page_results().next().is_some() {
            let mut backlog = Backlog::load(&Format::Handoff, handoff)?;
            for page in findings.page_results() {
                backlog.note(&format!("Visual verification: {} {}.", page.command, page.outcome()));
            }
            files::replace(handoff, &backlog.bytes())?;
            self.tree.rescan()?;
        }
        for _ in 0..ticked {
            let Some(base) = self.state.phases.as_ref().map(|phases| phases.base.clone()) else { break };
            self.measure_from(base)?;
            let timeout = self
                .state
                .settings
                .check_timeout
                .min(self.deadline.saturating_duration_since(Instant::now()));
            let Some(phases) = &mut self.state.phases else { break };
            let message = match phases.commit_first(&mut self.tree, handoff, timeout, self.remarks)? {
                Ok(message) => message,
                Err(NotLanded::Refused(failure) | NotLanded::Again(Changed::ByHook(failure))) => {
                    return Ok(Some(Verdict::Fail(failure)));
                }
                Err(NotLanded::Again(_)) => {
                    let failure = Failure::new(
                        "somebody else committed first",
                        "",
                        "end your turn, to have the work checked again",
                    );
                    return Ok(Some(Verdict::Fail(failure)));
                }
                Err(NotLanded::Stopped(stop)) => return Ok(Some(Verdict::Park(stop.message))),
                Err(NotLanded::Overlaps(paths)) => {
                    let reason =
                        format!("the phase overlaps your uncommitted work in {}", text::listed(&paths, 5));
                    return Ok(Some(Verdict::Park(reason)));
                }
            };
            if phases.open.is_empty() {
                backlog::remove_handoff(handoff)?;
            }
            self.state.note(&format!("COMMITTED: {message}"));
            self.state.streak = Default::default();
        }
        let next = self.state.phases.as_ref().and_then(|phases| phases.open.first());
        Ok(next.map(|phase| {
            let summary = format!("the phase \"{}\" is open", text::one_line(&phase.title, 200));
            let detail = "The checks pass, and every phase before it is committed.";
            Verdict::Fail(Failure::new(summary, detail, "finish that phase, tick its box and end your turn"))
        }))
    }
}
