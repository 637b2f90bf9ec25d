//! What the dispatcher and its attempts share.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result};

use super::caller::AgentChain;
use super::guard::Guard;
use super::prompts::Prompts;
use super::slot::Tree;
use super::steering::Steering;
use super::stop::Stop;
use super::{Options, RunLock};
use crate::backlog::{Story, StoryId};
use crate::base::locked;
use crate::journal::{Baseline, CheckPhase, Event, Stamped, Step, StoryName, StoryRecord};
use crate::process::confine::Confinement;
use crate::report::Reporter;
use crate::verify::{Check, CheckResult, Runner};

pub struct Run<'a> {
    pub options: &'a Options,
    pub session: &'a RunLock,
    pub guard: Guard,
    pub prompts: Prompts,
    pub caller: AgentChain,
    pub steering: Steering,
    pub baseline: Mutex<Baseline>,
    pub confinement: Option<Confinement>,
    /// The git settings that agents and checks get.
    pub git_env: Vec<(&'static str, String)>,
    pub logs: PathBuf,
    /// For the closing report.
    pub remarks: Mutex<Vec<String>>,
    pub reporters: Mutex<Vec<Box<dyn Reporter>>>,
}

impl Run<'_> {
    pub fn emit(&self, event: Event) {
        let (event, mut reporters) = (Stamped::now(event), locked(&self.reporters));
        if !matches!(event.event, Event::Activity { .. }) {
            // Nothing is resumed from an event. If the disk is full, the next step will say so.
            let _ = self.session.journal().event(&event);
        }
        reporters.iter_mut().for_each(|reporter| reporter.report(&event));
    }

    pub fn note(&self, message: impl Into<String>) {
        self.emit(Event::Note { message: message.into() });
    }

    pub fn warn(&self, message: impl Into<String>) {
        self.emit(Event::Warning { message: message.into() });
    }

    /// Warns now, and again in the closing report.
    pub fn remark(&self, message: impl Into<String>) {
        let (message, mut remarks) = (message.into(), locked(&self.remarks));
        self.warn(&message);
        if !remarks.contains(&message) {
            remarks.push(message);
        }
    }

    pub fn step(&self, step: Step) -> Result<()> {
        self.session.journal().step(step)
    }

    /// Puts back the shared files, between attempts.
    pub fn restore_shared_files(&self) -> Result<()> {
        self.guard.restore()?.into_iter().for_each(|remark| self.remark(remark));
        Ok(())
    }

    pub fn name_of(&self, story: &Story) -> StoryName {
        StoryName::new(self.options.backlog_name(), story)
    }

    pub fn past_of(&self, story: &Story) -> StoryRecord {
        self.session.journal().history.of(&self.options.backlog_name(), story).cloned().unwrap_or_default()
    }

    /// The latest commit of the user's branch.
    pub fn tip(&self) -> Result<crate::workspace::CommitId> {
        self.options
            .project
            .head()?
            .commit
            .context("worktrees need a commit to start from; make one, or drop --jobs and --worktree")
    }

    pub fn env(&self, slot: &Tree) -> Vec<(&'static str, String)> {
        [&self.git_env[..], &[("RALPH_SLOT", slot.number.to_string())]].concat()
    }

    pub fn runner<'r>(&'r self, slot: &'r Tree) -> Runner<'r> {
        let (project, timeout) = (&slot.checkout.project, self.options.check_timeout);
        Runner { project, env: self.env(slot), timeout, confinement: self.confinement.as_ref() }
    }

    /// Runs one check and tells of it.
    pub fn check(
        &self,
        slot: &Tree,
        check: &Check,
        stage: CheckPhase,
        story: Option<&StoryId>,
        log: &Path,
    ) -> Result<CheckResult> {
        Stop::if_halted()?;
        let story = story.cloned();
        self.emit(Event::Activity { story: story.clone(), text: format!("check: {}", check.command) });
        self.options.project.hide_logs();
        let result = self.runner(slot).run(check, Some(log))?;
        if result.exit_code.is_none() {
            Stop::if_halted()?;
        }
        self.emit(Event::CheckFinished { story, stage, result: result.clone() });
        Ok(result)
    }
}
