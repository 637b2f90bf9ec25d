//! The jobs that can run on any machine, because they hold no local path.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::split;
use crate::attempt::{self, Answer, AttemptInput, AttemptOutput, CheckPhase, Context, Verdict};
use crate::backlog::convert::Draft;
use crate::stop::{self, Stop};

#[derive(Clone, Serialize, Deserialize)]
pub struct StoryJob {
    pub input: AttemptInput,
    pub kind: JobKind,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum JobKind {
    Attempt,
    /// Run the commands of a story that has passed. `now` says what has changed since, for the text of a failure.
    CheckAgain {
        answer: Answer,
        now: String,
    },
    /// Judge work that is in the tree already, from the first stage.
    Judge(Answer),
    /// Ask for the parts of a story that is too big.
    Split,
}

#[derive(Serialize, Deserialize)]
pub enum StoryDone {
    Attempted(Box<AttemptOutput>),
    CheckedAgain(Box<AttemptOutput>),
    /// `None` if the agent gave no usable answer.
    Drafted(Result<Option<Draft>, Stop>),
}

impl StoryJob {
    pub fn run(&self, cx: &mut Context) -> Result<StoryDone> {
        let input = &self.input;
        Ok(match &self.kind {
            JobKind::Attempt => StoryDone::Attempted(attempt::run(input, cx)?.into()),
            JobKind::CheckAgain { answer, now } => {
                let mut output = attempt::check(input, answer.clone(), CheckPhase::Landing, cx)?;
                if let Ok(Verdict::Fail(failure)) = &mut output.end {
                    failure.detail.insert_str(0, &format!("It passed alone, but not {now}.\n\n"));
                }
                StoryDone::CheckedAgain(output.into())
            }
            JobKind::Judge(answer) => {
                let phase = if input.is_closing { CheckPhase::Closing } else { CheckPhase::Story };
                StoryDone::Attempted(attempt::check(input, answer.clone(), phase, cx)?.into())
            }
            JobKind::Split => StoryDone::Drafted(stop::as_value(split::ask_for_parts(input, cx))?),
        })
    }

    /// Fits a draft to the project. This is done after the job, because some fields of a draft are not serialized and
    /// so can't come back from a worker.
    pub fn fitted(&self, done: StoryDone, cx: &Context) -> StoryDone {
        match done {
            StoryDone::Drafted(Ok(Some(draft))) => {
                StoryDone::Drafted(Ok(Some(split::fitted(draft, &self.input, cx))))
            }
            done => done,
        }
    }
}
