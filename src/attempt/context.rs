//! What belongs to the machine that an attempt runs on, and so can't be part of its input.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};

use super::CheckPhase;
use crate::agent::{Activity, AgentChain, Reply, Request};
use crate::base::swap::Replacement;
use crate::process::Cancel;
use crate::process::confine::Confinement;
use crate::stop::{self, Stop};
use crate::tree::{Owner, Tree, Writes, Written};
use crate::verify::{Check, CheckResult, Runner};
use crate::workspace::Project;

/// With `CI` set, pnpm and Yarn refuse to update their lock files, so `setup` could not install what a story adds.
const UNFROZEN: [&str; 3] =
    ["npm_config_frozen_lockfile", "pnpm_config_frozen_lockfile", "YARN_ENABLE_IMMUTABLE_INSTALLS"];

pub struct Context<'a> {
    pub tree: &'a mut Tree,
    pub owner: &'a mut dyn Owner,
    pub tools: Tools<'a>,
}

impl Context<'_> {
    /// Runs children in the tree under [`Tree::watch`], and tells what the guard undid.
    pub fn watch<T>(
        &mut self,
        writes: Writes,
        children: impl FnOnce(&Tools, &Project) -> T,
    ) -> stop::Result<(T, Written)> {
        let watched = self.tree.watch(writes, self.owner, |project| children(&self.tools, project))?;
        self.tell_of(watched)
    }

    /// The same under [`Tree::with_files`].
    pub(super) fn with_files<T>(
        &mut self,
        replacements: &[Replacement],
        children: impl FnOnce(&Tools, &Project) -> T,
    ) -> stop::Result<(T, Written)> {
        let watched =
            self.tree.with_files(replacements, self.owner, |project| children(&self.tools, project))?;
        self.tell_of(watched)
    }

    fn tell_of<T>(&self, (outcome, mut written): (T, Written)) -> stop::Result<(T, Written)> {
        written.remarks.iter().for_each(|remark| self.tools.tell(Progress::Remark(remark.clone())));
        written.stop.take().map_or(Ok((outcome, written)), |stop| Err(stop.into()))
    }
}

/// What all jobs on one machine share.
pub struct Host {
    /// The user's own project, which holds the logs.
    pub project: Project,
    confinement: Option<Confinement>,
}

impl Host {
    pub fn new(project: &Project, confine_checks: bool) -> Result<Self> {
        Ok(Self {
            project: project.clone(),
            confinement: confine_checks.then(|| Confinement::new(&project.dir)).transpose()?,
        })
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
    pub listener: &'a dyn Fn(Progress),
    pub cancel: Cancel,
}

impl<'a> Tools<'a> {
    /// For checks outside a run: there is no agent, and their output is not kept.
    pub fn new(host: &'a Host, listener: &'a dyn Fn(Progress)) -> Self {
        Self {
            host,
            agents: None,
            env: Vec::new(),
            logs: host.project.logs(),
            logs_checks: false,
            deadline: None,
            listener,
            cancel: Cancel::default(),
        }
    }

    pub fn tell(&self, progress: Progress) {
        (self.listener)(progress);
    }

    pub fn call_agent(&self, request: &Request) -> stop::Result<Reply> {
        let agents = self.agents.context("no agent is set up for this job")?;
        self.host.project.ensure_present()?;
        self.host.project.hide_logs();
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
        Stop::if_cancelled(&self.cancel)?;
        self.tell(Progress::Doing(format!("check: {}", check.command)));
        let log = self.logs_checks.then(|| self.logs.join(format!("{log}.log")));
        log.iter().for_each(|_| self.host.project.hide_logs());
        let mut runner = self.runner(project, timeout);
        if phase == CheckPhase::Setup {
            runner.env.extend(UNFROZEN.map(|name| (name, "false".to_owned())));
        }
        let result = runner.run(check, log.as_deref())?;
        if result.exit_code.is_none() {
            Stop::if_cancelled(&self.cancel)?;
        }
        self.tell(Progress::Checked(phase, result.clone()));
        Ok(result)
    }

    pub(super) fn runner<'r>(&'r self, project: &'r Project, timeout: Duration) -> Runner<'r> {
        let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        Runner {
            project,
            env: self.env.clone(),
            timeout: left.map_or(timeout, |left| left.min(timeout)),
            confinement: self.host.confinement.as_ref(),
            cancel: &self.cancel,
        }
    }
}
