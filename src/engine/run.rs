//! What the dispatcher and its attempts share.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result};

use super::caller::Caller;
use super::guard::Guard;
use super::prompts::Prompts;
use super::slot::Slot;
use super::steering::Steering;
use super::stop::Stop;
use super::{Options, Session};
use crate::backlog::Story;
use crate::base::locked;
use crate::journal::{Baseline, Event, Past, Stage, Stamped, Step, StoryName};
use crate::process::confine::Confinement;
use crate::report::Reader;
use crate::verify::{Check, CheckResult, Runner};

pub struct Run<'a> {
    pub options: &'a Options,
    pub session: &'a Session,
    pub guard: Guard,
    pub prompts: Prompts,
    pub caller: Caller,
    pub steering: Steering,
    pub baseline: Mutex<Baseline>,
    pub confinement: Option<Confinement>,
    /// The git settings that agents and checks get.
    pub git_env: Vec<(&'static str, String)>,
    pub logs: PathBuf,
    /// For the closing report.
    pub remarks: Mutex<Vec<String>>,
    pub readers: Mutex<Vec<Box<dyn Reader>>>,
}

impl Run<'_> {
    pub fn emit(&self, event: Event) {
        let (event, mut readers) = (Stamped::now(event), locked(&self.readers));
        if !matches!(event.event, Event::Activity { .. }) {
            // Nothing is resumed from an event. If the disk is full, the next step will say so.
            let _ = self.session.journal().event(&event);
        }
        readers.iter_mut().for_each(|reader| reader.read(&event));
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

    pub fn past_of(&self, story: &Story) -> Past {
        self.session.journal().history.of(&self.options.backlog_name(), story).cloned().unwrap_or_default()
    }

    /// The latest commit of the user's branch.
    pub fn tip(&self) -> Result<String> {
        self.options
            .site
            .head()?
            .commit
            .context("worktrees need a commit to start from; make one, or drop --jobs and --worktree")
    }

    pub fn env(&self, slot: &Slot) -> Vec<(&'static str, String)> {
        [&self.git_env[..], &[("RALPH_SLOT", slot.number.to_string())]].concat()
    }

    pub fn runner<'r>(&'r self, slot: &'r Slot) -> Runner<'r> {
        let (site, timeout) = (&slot.checkout.site, self.options.check_timeout);
        Runner { site, env: self.env(slot), timeout, confinement: self.confinement.as_ref() }
    }

    /// Runs one check and tells of it.
    pub fn check(
        &self,
        slot: &Slot,
        check: &Check,
        stage: Stage,
        story: Option<&str>,
        log: &Path,
    ) -> Result<CheckResult> {
        Stop::if_halted()?;
        let story = story.map(str::to_owned);
        self.emit(Event::Activity { story: story.clone(), text: format!("check: {}", check.command) });
        self.options.site.hide_logs();
        let result = self.runner(slot).run(check, Some(log))?;
        if result.exit_code.is_none() {
            Stop::if_halted()?;
        }
        self.emit(Event::CheckFinished { story, stage, result: result.clone() });
        Ok(result)
    }
}
