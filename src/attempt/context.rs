//! What belongs to the machine that an attempt runs on, and so can't be part of its input.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};

use super::trial::Trial;
use super::{CheckPhase, hidden_failures};
use crate::agent::{Activity, AgentChain, AgentRequest, Reply};
use crate::git::{self, Allowance, Project};
use crate::process::Cancel;
use crate::sandbox::Level;
use crate::stop::{self, Stop};
use crate::tree::hindered::{self, Code, Relaxed, Suspect, TrialSite};
use crate::tree::{Owner, Replacement, Tree, Writes, Written};
use crate::verify::{Check, CheckResult, Runner};

/// With `CI` set, pnpm and Yarn refuse to update their lock files, so `setup` could not install what a story adds.
const UNFROZEN: [&str; 3] =
    ["npm_config_frozen_lockfile", "pnpm_config_frozen_lockfile", "YARN_ENABLE_IMMUTABLE_INSTALLS"];

/// This note tells the agent and the user why a command was refused access. It is added to the command's output.
const CONFINEMENT_NOTE: &str = "[ralph-flow: this command may write only to the project, temporary folders and caches. A person can open more with `writable` in ralph-flow.toml.]";

pub struct Context<'a> {
    pub tree: &'a mut dyn Tree,
    pub owner: &'a mut dyn Owner,
    pub tools: Tools<'a>,
}

impl Context<'_> {
    /// Runs child processes in the tree under the guard, and reports what the guard undid.
    pub fn watch<T>(
        &mut self,
        writes: Writes,
        children: impl FnOnce(&Tools, &Project) -> T,
    ) -> stop::Result<(T, Written)> {
        let watched = self.tree.watch(writes, self.owner, |project| children(&self.tools, project))?;
        self.tell_of(watched)
    }

    /// Like [`Self::watch`], but with files replaced by
    /// [`PrivateCopy::with_files`](crate::tree::PrivateCopy::with_files).
    pub(super) fn with_files<T>(
        &mut self,
        replacements: &[Replacement],
        children: impl FnOnce(&Tools, &Project) -> T,
    ) -> stop::Result<(T, Written)> {
        let copy = self.tree.as_copy().context("other code runs only in a copy")?;
        let watched = copy.with_files(replacements, self.owner, |project| children(&self.tools, project))?;
        self.tell_of(watched)
    }

    /// Makes a copy like the user's tree again, for new work.
    pub fn refresh(&mut self) -> stop::Result<()> {
        let remarks = self.tree.as_copy().map(|copy| copy.refresh(self.owner)).transpose()?;
        self.remark(remarks.unwrap_or_default());
        Ok(())
    }

    pub fn remark(&self, remarks: Vec<String>) {
        remarks.into_iter().for_each(|remark| self.tools.tell(Progress::Remark(remark)));
    }

    fn tell_of<T>(&self, (outcome, mut written): (T, Written)) -> stop::Result<(T, Written)> {
        self.remark(written.remarks.clone());
        written.stop.take().map_or(Ok((outcome, written)), |stop| Err(stop.into()))
    }
}

/// What all jobs on one machine share.
pub struct Host {
    /// The user's own project, which holds the logs.
    pub project: Project,
    /// The trial is set if copies are made from a tree that their checks could test by mistake.
    pub trial: Option<Trial>,
}

impl Host {
    pub fn new(project: &Project) -> Self {
        Self { project: project.clone(), trial: None }
    }
}

/// News from work in progress.
#[derive(Serialize, Deserialize)]
pub enum Progress {
    Agent(Activity),
    /// One short line on what is being done right now.
    Doing(String),
    Checked(CheckPhase, CheckResult),
    Note(String),
    Warning(String),
    /// A warning that is repeated in the closing report.
    Remark(String),
}

/// The means for one job to run checks and agents.
pub struct Tools<'a> {
    pub host: &'a Host,
    pub agents: Option<&'a AgentChain>,
    /// The variables that every child gets.
    pub env: Vec<(&'static str, String)>,
    /// The folder for this job's prompts, output and screenshots.
    pub logs: PathBuf,
    pub logs_checks: bool,
    /// When all checks together must have ended, whatever their own time limit.
    pub deadline: Option<Instant>,
    pub code: Code,
    pub listener: &'a dyn Fn(Progress),
    pub cancel: Cancel,
}

impl<'a> Tools<'a> {
    /// Makes the tools for checks outside a run, where there is no agent and output is not kept.
    pub fn new(host: &'a Host, listener: &'a dyn Fn(Progress)) -> Self {
        Self {
            host,
            agents: None,
            env: Vec::new(),
            logs: host.project.logs(),
            logs_checks: false,
            deadline: None,
            code: Code::Storys,
            listener,
            cancel: Cancel::default(),
        }
    }

    pub fn tell(&self, progress: Progress) {
        (self.listener)(progress);
    }

    pub fn call_agent(&self, request: &AgentRequest) -> stop::Result<Reply> {
        let agents = self.agents.context("no agent is set up for this job")?;
        self.host.project.ensure_present()?;
        git::logs::create_ignored_folder(&self.host.project);
        agents.call(request, &|activity| self.tell(Progress::Agent(activity)))
    }

    /// Runs each check in turn, and tells of its result. `log` is how the names of their logs start.
    pub fn run_checks(
        &self,
        project: &Project,
        checks: &[Check],
        timeout: Duration,
        phase: CheckPhase,
        log: &str,
    ) -> stop::Result<Vec<CheckResult>> {
        let run =
            |(check, number)| self.run_check(project, check, timeout, phase, &format!("{log}-{number}"));
        checks.iter().zip(1..).map(run).collect()
    }

    pub fn run_check(
        &self,
        project: &Project,
        check: &Check,
        timeout: Duration,
        phase: CheckPhase,
        log: &str,
    ) -> stop::Result<CheckResult> {
        self.run_with(self.runner(project, timeout), check, phase, log)
    }

    pub(super) fn run_with(
        &self,
        mut runner: Runner,
        check: &Check,
        phase: CheckPhase,
        log: &str,
    ) -> stop::Result<CheckResult> {
        Stop::if_cancelled(&self.cancel)?;
        self.tell(Progress::Doing(format!("check: {}", check.command)));
        let log = self.logs_checks.then(|| self.logs.join(format!("{log}.log")));
        if log.is_some() {
            git::logs::create_ignored_folder(&self.host.project);
        }
        if phase == CheckPhase::Setup {
            runner.env.extend(UNFROZEN.map(|name| (name, "false".to_owned())));
        }
        let trial = self.host.trial.as_ref().filter(|_| phase != CheckPhase::Setup);
        let run = |check: &Check, log| match trial {
            Some(trial) => trial.run(&runner, check, log, !phase.is_on_other_code()),
            None => Ok(runner.run(check, log)?),
        };
        let mut result = loop {
            let result = run(check, log.as_deref())?;
            if phase.is_on_other_code()
                || !self.relax(&runner, &check.command, &result, &|it| it.run(check, None))?
            {
                break result;
            }
            trial.inspect(|trial| trial.forget(check));
        };
        if result.is_excused || phase == CheckPhase::Baseline && result.failed_tests().is_some() {
            let steps = hidden_failures::steps(&runner.project.dir, &check.command);
            result = hidden_failures::with_failures_of(&steps, check, result, |step| run(step, None))?;
        }
        if result.exit_code.is_none() {
            Stop::if_cancelled(&self.cancel)?;
        }
        if result.sign_of_confinement().is_some()
            && runner.project.sandbox.level(&check.command) != Level::Unconfined
        {
            result.output = format!("{}\n{CONFINEMENT_NOTE}", result.output.trim_end());
        }
        self.tell(Progress::Checked(phase, result.clone()));
        Ok(result)
    }

    /// Loosens a command's confinement if that is why it failed, and says whether to run the command again.
    pub fn relax(
        &self,
        runner: &Runner,
        command: &str,
        result: &CheckResult,
        run: &dyn Fn(Runner) -> Result<CheckResult>,
    ) -> Result<bool> {
        let project = runner.project;
        let mut remarks = Vec::from_iter(project.sandbox.warning());
        let mut run = |TrialSite { project, variables, reach }: TrialSite| {
            self.tell(Progress::Doing(format!("check, on your own code: {command}")));
            run(Runner { project, env: [&runner.env, variables].concat(), reach, ..*runner })
        };
        let suspect = Suspect { command, result, project, code: self.code };
        let relaxed = if result.passed {
            Relaxed::No
        } else {
            hindered::relax(&self.host.project, &suspect, &mut run)?
        };
        let is_relaxed = matches!(relaxed, Relaxed::RunAgain { .. });
        if let Relaxed::RunAgain { remark } = relaxed {
            remarks.extend(remark);
        }
        if result.passed
            && project.sandbox.level(command) != Level::Unconfined
            && !project.sandbox.is_unhindered(command)
        {
            project.sandbox.note_unhindered(command);
            git::hindered::note_hindered(&self.host.project, command, false);
        }
        remarks.into_iter().for_each(|remark| self.tell(Progress::Remark(remark)));
        Ok(is_relaxed)
    }

    pub fn runner<'r>(&'r self, project: &'r Project, timeout: Duration) -> Runner<'r> {
        let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let caches = self
            .agents
            .map(|agents| agents.implementer().cache_variables(&project.dir, project.relocation.as_deref()));
        Runner {
            project,
            env: [caches.unwrap_or_default(), self.env.clone()].concat(),
            timeout: left.map_or(timeout, |left| left.min(timeout)),
            memory: None,
            cancel: &self.cancel,
            reach: Allowance::Usual,
        }
    }
}
