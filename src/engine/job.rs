//! The work that runs children, and so is done away from the dispatcher's thread.

use anyhow::Result;

use super::prepare::{self, Preparation};
use super::recheck::{self, Broken, ClosingPass};
use crate::attempt::{
    self, Answer, AttemptInput, AttemptOutput, CheckPhase, Context, Progress, Rules, setup,
};
use crate::stop::{self, Stop};
use crate::verify::gate::Baseline;
use crate::workspace::{Committed, Delta};

pub enum Job {
    Prepare(Preparation),
    /// Get a tree ready for a story.
    SetUp(Rules),
    Attempt(Box<AttemptInput>),
    CheckOnNewTip(Box<AttemptInput>, Answer),
    Commit {
        message: String,
        deltas: Vec<Delta>,
        timeout: std::time::Duration,
    },
    ClosingPass(ClosingPass),
}

pub enum Done {
    Prepared(Result<Baseline, Stop>),
    SetUp,
    Attempted(Box<AttemptOutput>),
    CheckedOnNewTip(Box<AttemptOutput>),
    Committed(Committed),
    Closed(Result<Vec<Broken>, Stop>),
}

impl Job {
    pub fn run(self, cx: &mut Context) -> Result<Done> {
        Ok(match self {
            Self::Prepare(preparation) => Done::Prepared(stop::as_value(prepare::run(&preparation, cx))?),
            Self::SetUp(rules) => {
                // If the run is stopping, the attempt that follows will find that out too.
                if let Ok(Some(failed)) = stop::as_value(setup::between_stories(&rules, cx))? {
                    let warning = format!("setup {}; it runs again before the checks.", failed.outcome());
                    cx.tools.tell(Progress::Warning(warning));
                }
                Done::SetUp
            }
            Self::Attempt(input) => Done::Attempted(attempt::run(&input, cx)?.into()),
            Self::CheckOnNewTip(input, answer) => {
                Done::CheckedOnNewTip(attempt::check(&input, answer, CheckPhase::Landing, cx)?.into())
            }
            Self::Commit { message, deltas, timeout } => {
                let (committed, written) = cx.tree.commit(cx.owner, &message, &deltas, timeout)?;
                written.remarks.into_iter().for_each(|remark| cx.tools.tell(Progress::Remark(remark)));
                Done::Committed(committed)
            }
            Self::ClosingPass(pass) => Done::Closed(stop::as_value(recheck::closing_pass(&pass, cx))?),
        })
    }
}
