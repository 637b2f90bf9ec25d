//! The work that runs children, and so is done away from the dispatcher's thread.

use std::time::Duration;

use anyhow::Result;

use super::prepare::{self, Preparation};
use super::recheck::{self, Broken, ClosingPass};
use super::remote::Workers;
use super::story_job::{StoryDone, StoryJob};
use crate::attempt::{Context, Progress, Rules, setup};
use crate::stop::{self, Stop};
use crate::tree::{CommitOutcome, NewCommit, Writes, Written};
use crate::verify::{Baseline, CheckResult};

pub enum Job {
    Prepare(Preparation),
    /// Run the gates that failed in this baseline.
    TryGatesAgain(Rules, Baseline),
    /// Get a tree ready for a story, which `has_begun` if an earlier run left edits there.
    SetUp {
        rules: Rules,
        has_begun: bool,
    },
    Story(Box<StoryJob>),
    Commit(NewCommit),
    LetHookFix(Duration),
    ClosingPass(ClosingPass),
}

pub enum Done {
    Prepared(Result<Baseline, Stop>),
    /// With the result of `setup`, if it failed.
    SetUp(Result<Option<CheckResult>, Stop>),
    Story(StoryDone),
    Committed(CommitOutcome),
    FixedByHook,
    Closed(Result<Vec<Broken>, Stop>),
}

impl Job {
    pub fn run(self, workers: Option<&Workers>, cx: &mut Context) -> Result<Done> {
        Ok(match self {
            Self::Prepare(preparation) => Done::Prepared(stop::as_value(prepare::run(&preparation, cx))?),
            Self::TryGatesAgain(rules, baseline) => {
                Done::Prepared(stop::as_value(prepare::try_red_gates(&rules, &baseline, cx))?)
            }
            Self::SetUp { rules, has_begun: true } => Done::SetUp(
                stop::as_value(setup::if_due(&rules, Writes::Byproduct, cx))?.map(|(failed, _)| failed),
            ),
            Self::SetUp { rules, has_begun: false } => {
                cx.tree.move_to_tip()?;
                Done::SetUp(stop::as_value(setup::between_stories(&rules, cx))?)
            }
            Self::Story(job) => {
                let done = match workers {
                    Some(workers) => workers.run(&job, cx)?,
                    None => job.run(cx)?,
                };
                Done::Story(job.fitted(done, cx))
            }
            Self::Commit(commit) => {
                let (outcome, written) = cx.tree.commit(cx.owner, &commit)?;
                tell(cx, written);
                Done::Committed(outcome)
            }
            Self::LetHookFix(timeout) => {
                let written = cx.tree.let_hook_fix(cx.owner, timeout)?;
                tell(cx, written);
                Done::FixedByHook
            }
            Self::ClosingPass(pass) => Done::Closed(stop::as_value(recheck::closing_pass(&pass, cx))?),
        })
    }

    /// Whether what it tells is about its story, and not about the tree.
    pub fn is_storys(&self) -> bool {
        !matches!(self, Self::SetUp { .. })
    }
}

fn tell(cx: &Context, written: Written) {
    written.remarks.into_iter().for_each(|remark| cx.tools.tell(Progress::Remark(remark)));
}
