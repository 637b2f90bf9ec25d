//! Going on in the user's own tree, once the project has been shown not to work in a copy.

use anyhow::{Result, bail};

use super::Dispatcher;
use crate::attempt::Answer;
use crate::backlog::StoryKey;
use crate::engine::jobs::job::Done;
use crate::engine::jobs::story_job::StoryDone;
use crate::engine::scheduler::News;
use crate::stop::Stop;
use crate::tree::Slot;

/// The job's stop, if it shows that the project can't work in a copy, with the agent's answer if the job got that far.
fn immovable_stop(done: &Done) -> Option<(&Stop, Option<&Answer>)> {
    let (stop, answer) = match done {
        Done::NoCopy(stop)
        | Done::Prepared(Err(stop))
        | Done::SetUp(Err(stop))
        | Done::CaughtUp(Err(stop))
        | Done::Closed(Err(stop)) => (stop, None),
        Done::Story(StoryDone::Attempted(output)) => (output.end.as_ref().err()?, Some(&output.answer)),
        _ => return None,
    };
    stop.is_immovable.then_some((stop, answer))
}

impl Dispatcher<'_, '_, '_> {
    /// Does the job again in the user's tree, if it has shown that the project can't work in a copy. Returns `None` if
    /// it has not shown that, or if the run must end instead.
    pub(super) fn fall_back(&mut self, story: Option<&StoryKey>, done: &Done) -> Result<Option<Vec<News>>> {
        let Some((stop, answer)) = immovable_stop(done) else { return Ok(None) };
        if self.options.git.worktree && self.scheduler.iterations > 0 {
            return Ok(None);
        }
        let Some(key) = story else {
            self.go_in_place(stop)?;
            return Ok(Some(match self.memory.first.take() {
                Some(first) => Vec::from_iter(self.prepare(&first)?),
                None if matches!(done, Done::Prepared(_)) => self.try_gates_again().map(|()| Vec::new())?,
                None => self.closing_pass().map(|()| Vec::new())?,
            }));
        };
        let active = self.memory.story(key)?;
        if self.records.record(&active.name).start.is_some() {
            active.shelve(self.records, self.pool.tree(active.slot)?)?;
        }
        (active.slot, active.to_judge) = (Slot::USERS, answer.cloned());
        self.go_in_place(stop)?;
        self.start_set_up(key, false).map(|()| Some(Vec::new()))
    }

    /// Has all later work done in the user's tree. Fails if the user has asked for copies.
    pub(super) fn go_in_place(&mut self, why: &Stop) -> Result<()> {
        if self.options.git.worktree {
            bail!("{} {}", why.message, why.next_step);
        }
        self.records.remark(format!("{} So stories work in place, in your own tree.", why.message));
        self.scheduler.policy.in_copies = false;
        self.records.go_in_place()?;
        self.pool.go_in_place(&self.records.history().own_changes)
    }
}
