//! Judging the turn that the agent has just ended, with the stages and the commit that a run uses.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, anyhow};

use super::state::{LoopState, LoopStore};
use super::{handoff_file, status_files};
use crate::agent::hooks;
use crate::attempt::{
    self, Answer, AttemptInput, CheckPhase, Context, Findings, Host, Progress, Rules, Stage, Tools, Verdict,
};
use crate::backlog::{self, Backlog, Criterion, Format, Story};
use crate::base::{files, text};
use crate::browser::IN_BROWSER;
use crate::engine::story::commit::{self, Changed, NotLanded};
use crate::git::{self, Project, Snapshot, TreeId, UsersCode};
use crate::sandbox::{Level, Sandbox};
use crate::tree::{Base, InUse, Nobody, OwnChanges, Reserved, Tree, land};
use crate::verify::{Failure, promise};

/// Gives the verdict with a fingerprint of the agent's work, and remarks on whatever was stored or put back. Those must
/// be told even after an error.
pub fn judge(
    store: &LoopStore,
    state: &mut LoopState,
    message: &str,
) -> (Result<(Verdict, String)>, Vec<String>) {
    let project = store.workplace(&state.settings);
    git::dotenv::learn_secrets(&project);
    let recovered = match land::recover(&project) {
        Ok(remarks) => remarks,
        Err(error) => return (Err(error), Vec::new()),
    };
    match Turn::open(project, state) {
        Ok(mut turn) => (turn.judge(message), [recovered, turn.remarks].concat()),
        Err(error) => (Err(error), recovered),
    }
}

struct Turn<'a> {
    tree: InUse,
    state: &'a mut LoopState,
    deadline: Instant,
    remarks: Vec<String>,
}

impl<'a> Turn<'a> {
    fn open(mut project: Project, state: &'a mut LoopState) -> Result<Self> {
        project.sandbox = Sandbox::new(state.settings.confinement.clone()).into();
        project.sandbox.require()?;
        project
            .set_users_code(Some(UsersCode { start: Some(state.origin.to_string()), written: Vec::new() }));
        state.unconfined.iter().for_each(|command| project.sandbox.set_level(command, Level::Unconfined));
        // The agent stops waiting for the hook soon after this deadline.
        let deadline = Instant::now() + hooks::time_to_answer(&project.dir);
        let own = OwnChanges { written: state.written.clone(), ..OwnChanges::default() };
        let reserved = Reserved::new(status_files::paths(&project));
        Ok(Self { tree: InUse::open(&project, reserved, &own)?, state, deadline, remarks: Vec::new() })
    }

    fn judge(&mut self, message: &str) -> Result<(Verdict, String)> {
        let verdict = self.verdict(message);
        self.state.unconfined = self.tree.ledger().project().sandbox.unconfined();
        self.state.written.clone_from(&self.tree.ledger().own_changes().written);
        self.measure_from(self.state.origin.clone())?;
        Ok((verdict?, self.tree.ledger().fingerprint()?))
    }

    fn verdict(&mut self, message: &str) -> Result<Verdict> {
        let answer = Answer::read(None, message.to_owned());
        if let Some(reason) = answer.why_blocked() {
            return Ok(Verdict::Park(reason));
        }
        let ticked = match self.state.phases.as_ref().zip(self.handoff()) {
            Some((phases, handoff)) => phases.ticked(&handoff)?,
            None => 0,
        };
        // Only a failure ends the turn here. If no check could settle the work, the promise still can.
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
        Some(self.tree.ledger().project().dir.join(handoff_file(self.state.settings.slug.as_ref()?)))
    }

    fn measure_from(&mut self, tree: TreeId) -> Result<()> {
        let snapshot = Snapshot { tree, nested: Default::default() };
        let head = self.tree.ledger().project().head()?;
        self.tree.ledger_mut().measure_from(Base { snapshot, head })
    }

    fn check(&mut self, answer: Answer, ends_a_phase: bool) -> Result<(Verdict, Findings)> {
        self.measure_from(self.state.origin.clone())?;
        let settings = &self.state.settings;
        let in_browser = Criterion::new(IN_BROWSER);
        let input = AttemptInput {
            story: Story { criteria: Vec::from_iter(ends_a_phase.then_some(in_browser)), ..Story::default() },
            tooling: settings.gating.tooling.clone(),
            baseline: settings.gating.baseline.clone(),
            rules: Rules {
                always: settings.gating.always.clone(),
                gates: settings.gating.configured.clone(),
                checks: settings.checks.clone(),
                browser: settings.browser.clone(),
                allow_test_edits: settings.allow_test_edits || settings.checks.is_empty(),
                check_timeout: settings.check_timeout,
                ..Rules::default()
            },
            stages: vec![Stage::Secrets, Stage::Commands, Stage::Browser, Stage::TestEdits],
            ..AttemptInput::default()
        };
        let host = Host::new(self.tree.ledger().project());
        let told = RefCell::new(Vec::new());
        let listener = |progress| {
            if let Progress::Remark(remark) = progress {
                told.borrow_mut().push(remark)
            }
        };
        let tools = Tools {
            env: vec![("RALPH_ITERATION", self.state.iteration.to_string())],
            logs: host.project.logs().join(format!("hook-{}", text::digest(&self.state.session))),
            deadline: Some(self.deadline),
            ..Tools::new(&host, &listener)
        };
        let cx = &mut Context { tree: &mut self.tree, owner: &mut Nobody, tools };
        let output = attempt::check(&input, answer, CheckPhase::Story, cx)?;
        self.remarks.extend(told.take().into_iter().filter(|remark| !output.remarks.contains(remark)));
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
            self.tree.ledger_mut().rescan()?;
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
            let committed = match phases.delivery_for_first(&mut self.tree, handoff, timeout)? {
                Ok(delivery) => {
                    let files = self.tree.ledger().snapshot().tree.clone();
                    let (landed, remarks) = land::land(&mut self.tree, &mut Nobody, &delivery, None);
                    self.remarks.extend(remarks);
                    git::index::refresh(self.tree.ledger().project());
                    commit::outcome("the phase", landed?).map(|_| phases.close_first(files))
                }
                Err(refusal) => Err(refusal),
            };
            let message = match committed {
                Ok(message) => message,
                Err(NotLanded::Refused(failure) | NotLanded::Again(Changed::ByHook(failure))) => {
                    return Ok(Some(Verdict::Fail(failure)));
                }
                Err(NotLanded::Again(_) | NotLanded::Conflict(_)) => {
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
