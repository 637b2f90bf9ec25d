//! Checking a story that has passed on what it will land on: the tip of the branch, and the stories ahead of it.

use anyhow::{Context, Result};

use super::Dispatcher;
use crate::attempt::{AttemptInput, AttemptOutput, Stage, Verdict};
use crate::backlog::StoryKey;
use crate::engine::jobs::job::Job;
use crate::engine::jobs::story_job::{JobKind, StoryJob};
use crate::engine::scheduler::News;
use crate::engine::story::active::Ahead;
use crate::engine::story::commit::{self, NotLanded};
use crate::engine::story::rebase;
use crate::git::Delta;
use crate::tree::Tree;
use crate::verify::Failure;

const ON_OTHERS: &str = "on top of the stories that landed meanwhile";

impl Dispatcher<'_, '_, '_> {
    /// Puts the story on top of `other`, or of the tip, and runs its commands there unless they have run already.
    pub(super) fn check_in_queue(&mut self, key: &StoryKey, other: Option<&StoryKey>) -> Result<News> {
        if let Some(NotLanded::Stopped(stop)) = commit::obstacle(self.records, self.memory.story(key)?)? {
            return Ok(News::Interrupted(key.clone(), stop));
        }
        let below = match other {
            Some(other) => {
                Some(self.memory.story(other)?.would_land.clone().context("it has not been checked")?)
            }
            None => self.records.project.head()?.commit,
        };
        let active = self.memory.story(key)?;
        let copy = self.pool.copy(active.slot)?;
        if copy.stands_on_same_as(below.as_ref())? {
            // The story was already checked on these very files. If it is first in the queue, a failure there is its
            // own.
            let failure = active.ahead.take_if(|_| other.is_none()).and_then(|ahead| ahead.failure);
            active.passed = failure.or(active.passed.take());
            return self.known_result(key);
        }
        let own_base =
            active.ahead.as_ref().map_or(&copy.ledger().base().head.commit, |ahead| &ahead.own_base).clone();
        let own_change = active.own_change()?.to_vec();
        let others =
            Delta::paths(&copy.ledger().checkout().objects.diff_commits(own_base.as_ref(), below.as_ref())?);
        let conflicts = active.move_onto(below.as_ref(), self.records, copy, &own_change)?;
        if conflicts.is_empty() {
            let shared = Delta::paths(&own_change).into_iter().filter(|path| others.contains(path));
            active.contested = shared.collect();
            active.ahead = other.map(|_| Ahead { own_base, own_change, failure: None });
            return self.start_check(key);
        }
        if other.is_some() {
            return Ok(News::FailedAhead(key.clone()));
        }
        if active.ahead.take().is_some() {
            // The copy holds stories that were ahead, so it goes back to its own base, where its change always fits.
            active.move_onto(own_base.as_ref(), self.records, copy, &own_change)?;
        }
        let failure = rebase::conflict_with_commits(copy.ledger(), below.as_ref(), &conflicts)?;
        self.collided(key, failure, &conflicts)
    }

    /// Fails the attempt of a story that has passed but conflicts with other work. When its turn comes, its work is put
    /// on top of the user's tree as it is then.
    pub(super) fn collided(&mut self, key: &StoryKey, failure: Failure, conflicts: &[Delta]) -> Result<News> {
        let active = self.memory.story(key)?;
        let output = AttemptOutput { end: Ok(Verdict::Fail(failure)), ..active.passed()?.clone() };
        (active.contested, active.to_judge) = (Delta::paths(conflicts), Some(output.answer.clone()));
        self.attempted(key, output)
    }

    /// Reports the result that the story's commands have already given on its present base, without running them again.
    fn known_result(&mut self, key: &StoryKey) -> Result<News> {
        let active = self.memory.story(key)?;
        active.would_land = Some(self.pool.copy(active.slot)?.as_it_would_land()?);
        if active.ahead.as_ref().is_some_and(|ahead| ahead.failure.is_some()) {
            return Ok(News::FailedAhead(key.clone()));
        }
        let output = active.passed()?.clone();
        self.attempted(key, output)
    }

    fn start_check(&mut self, key: &StoryKey) -> Result<News> {
        let active = self.memory.story(key)?;
        active.would_land = Some(self.pool.copy(active.slot)?.as_it_would_land()?);
        active.was_checked_in_queue = true;
        self.check_again(key, ON_OTHERS).map(|()| News::Checking)
    }

    /// Runs the commands of a story that has passed once more. `now` says what is different, and completes the sentence
    /// "It passed alone, but not …".
    pub(super) fn check_again(&mut self, key: &StoryKey, now: &str) -> Result<()> {
        let passed = self.memory.story(key)?.passed()?.clone();
        let mut earlier = passed.findings.all;
        earlier.retain(|finding| !Stage::ON_NEW_TIP.contains(&finding.stage));
        let input = AttemptInput { stages: Stage::ON_NEW_TIP.to_vec(), earlier, ..self.input(key)? };
        let kind = JobKind::CheckAgain { answer: passed.answer, now: now.to_owned() };
        self.start_job(key, Job::Story(StoryJob { input, kind }.into()))
    }

    pub(super) fn checked_again(&mut self, key: &StoryKey, mut output: AttemptOutput) -> Result<News> {
        let active = self.memory.story(key)?;
        output.has_written = active.passed()?.has_written;
        output.remarks.splice(..0, active.passed()?.remarks.clone());
        match &mut active.ahead {
            Some(ahead) if matches!(output.end, Ok(Verdict::Fail(_) | Verdict::Park(_))) => {
                ahead.failure = Some(output);
                let id = &active.story.id;
                self.records.note(format!(
                    "{id} fails on top of stories that have yet to land. It counts only if they do."
                ));
                Ok(News::FailedAhead(key.clone()))
            }
            _ => self.attempted(key, output),
        }
    }
}
