//! The kinds of job and their results. A job runs child processes, and so is done away from the dispatcher's thread.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::closing::{ClosingPass, Replay};
use super::prepare::{self, Preparation};
use super::story_job::{StoryDone, StoryJob};
use crate::attempt::{CheckPhase, Context, Progress, Rules, setup};
use crate::backlog::StoryId;
use crate::engine::remote::Workers;
use crate::git::Project;
use crate::stop::{self, Stop};
use crate::tree::land::{self, Delivery, Landed};
use crate::tree::{Conflicts, CopySource};
use crate::verify::{Baseline, Check, CheckResult};

pub enum Job {
    Prepare(Preparation),
    /// Run the gates that failed in this baseline.
    TryGatesAgain(Rules, Baseline),
    /// Get a tree ready for a story. `has_begun` says that an earlier run left the story's edits there.
    SetUp {
        rules: Rules,
        has_begun: bool,
    },
    /// Bring a story's tree and its packages up to date between two attempts.
    CatchUp(CatchUp),
    Story(Box<StoryJob>),
    Land(LandJob),
    LetHookFix(Duration),
    ClosingPass(Box<ClosingPass>),
}

pub struct CatchUp {
    pub story: StoryId,
    pub rules: Rules,
    /// Whether the story has collided with other work, so that an attempt on its old files would be of no use.
    pub has_collided: bool,
}

pub struct LandJob {
    pub delivery: Delivery,
    /// The rules that give the `setup` command, if the user's tree may need it for the new files.
    pub setup: Option<Rules>,
    /// What the copies are made from, if there are any.
    pub source: Option<Arc<CopySource>>,
}

pub enum Done {
    /// The job never began, because the project could not be copied.
    NoCopy(Stop),
    Prepared(Result<Baseline, Stop>),
    /// Holds the result of `setup` if that failed.
    SetUp(Result<Option<CheckResult>, Stop>),
    CaughtUp(Result<Conflicts, Stop>),
    Story(StoryDone),
    Landed(Landed),
    FixedByHook,
    Closed(Result<Replay, Stop>),
}

impl Job {
    pub fn run(self, workers: Option<&Workers>, cx: &mut Context) -> Result<Done> {
        Ok(match self {
            Self::Prepare(preparation) => Done::Prepared(stop::as_value(prepare::run(&preparation, cx))?),
            Self::TryGatesAgain(rules, baseline) => {
                Done::Prepared(stop::as_value(prepare::try_failed_gates_again(&rules, &baseline, cx))?)
            }
            Self::SetUp { rules, has_begun: true } => Done::SetUp(
                stop::as_value(setup::in_story(&rules, cx))?.map(|(failed, _)| failed.map(|it| it.result)),
            ),
            Self::SetUp { rules, has_begun: false } => {
                Done::SetUp(stop::as_value(cx.refresh().and_then(|()| setup::between_stories(&rules, cx)))?)
            }
            Self::CatchUp(job) => Done::CaughtUp(stop::as_value(job.run(cx))?),
            Self::Story(job) => {
                let done = match workers {
                    Some(workers) => workers.run(&job, cx)?,
                    None => job.run(cx)?,
                };
                Done::Story(job.fitted(done, cx))
            }
            Self::Land(job) => Done::Landed(job.run(cx)?),
            Self::LetHookFix(timeout) => {
                let written =
                    cx.tree.as_copy().map(|copy| copy.let_hook_fix(cx.owner, timeout)).transpose()?;
                if let Some(written) = written {
                    cx.remark(written.remarks);
                }
                Done::FixedByHook
            }
            Self::ClosingPass(pass) => Done::Closed(stop::as_value(pass.run(workers, cx))?),
        })
    }

    /// Whether the job's progress and logs belong to its story. Those of setting up a tree belong to the run.
    pub fn belongs_to_story(&self) -> bool {
        !matches!(self, Self::SetUp { .. })
    }
}

impl CatchUp {
    /// Installs packages before it writes any conflict marker, since a manifest with markers can't be read.
    fn run(&self, cx: &mut Context) -> stop::Result<Conflicts> {
        let copy = cx.tree.as_copy().filter(|copy| self.has_collided || !copy.is_held_up());
        let conflicting =
            copy.map(|copy| copy.catch_up(&self.story, cx.owner)).transpose()?.unwrap_or_default();
        let installed = setup::before_retry(&self.rules, cx);
        let copy = cx.tree.as_copy().filter(|_| !conflicting.is_empty());
        let conflicts =
            copy.map(|copy| copy.apply_with_markers(&conflicting)).transpose()?.unwrap_or_default();
        installed.map(|()| conflicts)
    }
}

impl LandJob {
    fn run(&self, cx: &mut Context) -> Result<Landed> {
        let _landing = self.source.as_ref().map(|source| source.hold_for_landing());
        // Installs in the user's tree use the user's own package caches, and not the agent's.
        cx.tools.agents = None;
        let tools = &cx.tools;
        let changed = cx.tree.ledger().manifests_among(&self.delivery.files);
        let setup = self.setup.as_ref().filter(|_| !changed.is_empty());
        let mut install = |project: &Project| {
            let Some(rules) = setup else { return Ok(()) };
            let Some(command) = rules.setup_in(&project.dir, &changed).map(|it| it.command) else {
                return Ok(());
            };
            let result = tools.run_check(
                project,
                &Check::new(&command),
                rules.check_timeout,
                CheckPhase::Setup,
                "setup-landing",
            );
            if let Some(failed) = stop::as_value(result)?.ok().filter(|result| !result.passed) {
                tools.tell(Progress::Remark(format!(
                    "setup {} in your own tree. Run `{command}` there.",
                    failed.outcome()
                )));
            }
            Ok(())
        };
        let install: land::BeforeCommit = if setup.is_some() { Some(&mut install) } else { None };
        let (landed, remarks) = land::land(cx.tree, cx.owner, &self.delivery, install);
        cx.remark(remarks);
        landed
    }
}
