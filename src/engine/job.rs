//! The work that runs children, and so is done away from the dispatcher's thread.

use std::time::Duration;

use anyhow::Result;

use super::prepare::{self, Preparation};
use super::recheck::{self, Broken, ClosingPass};
use super::split;
use crate::attempt::{
    self, Answer, AttemptInput, AttemptOutput, CheckPhase, Context, Progress, Rules, Verdict, setup,
};
use crate::backlog::convert::Draft;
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
    Attempt(Box<AttemptInput>),
    /// Run the commands of a story that has passed. `now` says what is different since.
    CheckAgain {
        input: Box<AttemptInput>,
        answer: Answer,
        now: String,
    },
    /// Ask for the parts of a story that is too big.
    Split(Box<AttemptInput>),
    Commit(NewCommit),
    LetHookFix(Duration),
    ClosingPass(ClosingPass),
}

pub enum Done {
    Prepared(Result<Baseline, Stop>),
    /// With the result of `setup`, if it failed.
    SetUp(Result<Option<CheckResult>, Stop>),
    Attempted(Box<AttemptOutput>),
    CheckedAgain(Box<AttemptOutput>),
    /// `None` if the agent gave no usable answer.
    Drafted(Result<Option<Draft>, Stop>),
    Committed(CommitOutcome),
    FixedByHook,
    Closed(Result<Vec<Broken>, Stop>),
}

impl Job {
    pub fn run(self, cx: &mut Context) -> Result<Done> {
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
            Self::Attempt(input) => Done::Attempted(attempt::run(&input, cx)?.into()),
            Self::CheckAgain { input, answer, now } => {
                let mut output = attempt::check(&input, answer, CheckPhase::Landing, cx)?;
                if let Ok(Verdict::Fail(failure)) = &mut output.end {
                    failure.detail.insert_str(0, &format!("It passed alone, but not {now}.\n\n"));
                }
                Done::CheckedAgain(output.into())
            }
            Self::Split(input) => Done::Drafted(stop::as_value(split::ask_for_parts(&input, cx))?),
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
