//! Checking a story that has passed on what it will land on: the tip of the branch, and the stories ahead of it.

use anyhow::{Context, Result};

use super::Dispatcher;
use crate::attempt::{AttemptInput, AttemptOutput, Stage, Verdict};
use crate::backlog::StoryKey;
use crate::engine::commit::{self, NotLanded};
use crate::engine::job::Job;
use crate::engine::rebase;
use crate::engine::scheduler::News;
use crate::engine::story::Ahead;
use crate::engine::story_job::{Kind, StoryJob};
use crate::workspace::CommitId;

const ON_OTHERS: &str = "on top of the stories that landed meanwhile";

impl Dispatcher<'_, '_, '_> {
    /// Puts the story on top of `other`, or of the tip, and runs its commands there unless they have run already.
    pub(super) fn check_in_queue(&mut self, key: &StoryKey, other: Option<&StoryKey>) -> Result<News> {
        let active = self.memory.story(key)?;
        if let Some(NotLanded::Stopped(stop)) = commit::obstacle(self.records, active)? {
            return Ok(News::Interrupted(key.clone(), stop));
        }
        let slot = active.slot;
        let Some(other) = other else {
            return match self.pool.tree(slot)?.newer_tip()? {
                Some(tip) if !self.settle_on(key, &tip)? => self.check_on_tip(key, &tip),
                _ => self.known_result(key),
            };
        };
        let (parent, files) =
            self.memory.story(other)?.would_land.clone().context("it has not been checked")?;
        let guess =
            self.records.project.commit_aside(&files, parent.as_ref(), "The stories ahead in the queue")?;
        if self.was_checked_on(key, &guess)? {
            return self.known_result(key);
        }
        let copies = self.pool.copies();
        let (active, tree) = (self.memory.story(key)?, self.pool.tree(slot)?);
        let own_base = active.ahead.as_ref().map_or(&active.passed()?.base, |ahead| &ahead.own_base).clone();
        let own_change = active.own_change()?.to_vec();
        if !rebase::try_onto(&guess, active, self.records, tree, &own_change)?.is_empty() {
            return Ok(News::FailedAhead(key.clone()));
        }
        active.ahead = Some(Ahead { own_base, own_change, failure: None, copies });
        self.start_check(key)
    }

    /// Whether it was checked ahead on what `commit` holds, and no story has brought ignored files since.
    fn was_checked_on(&mut self, key: &StoryKey, commit: &CommitId) -> Result<bool> {
        let active = self.memory.story(key)?;
        let has_same_copies = active.ahead.as_ref().is_some_and(|ahead| ahead.copies == self.pool.copies());
        Ok(has_same_copies && self.pool.tree(active.slot)?.stands_on_same_as(commit)?)
    }

    /// Moves a story that was checked ahead to `tip`, if that has turned out as guessed. Says whether it has.
    pub(super) fn settle_on(&mut self, key: &StoryKey, tip: &CommitId) -> Result<bool> {
        if !self.was_checked_on(key, tip)? {
            return Ok(false);
        }
        let active = self.memory.story(key)?;
        let tree = self.pool.tree(active.slot)?;
        tree.rebase(tip, &tree.change()?)?;
        active.begin_again(self.records, tree)?;
        let output = active.ahead.take().and_then(|ahead| ahead.failure).or(active.passed.take());
        let output = output.context("the story has not passed")?;
        active.passed =
            Some(AttemptOutput { base: Some(tip.clone()), tree: tree.now()?.snapshot.tree, ..output });
        Ok(true)
    }

    /// What the story's commands gave where it stands.
    fn known_result(&mut self, key: &StoryKey) -> Result<News> {
        let active = self.memory.story(key)?;
        active.would_land = Some(self.pool.tree(active.slot)?.as_it_would_land()?);
        if active.ahead.as_ref().is_some_and(|ahead| ahead.failure.is_some()) {
            return Ok(News::FailedAhead(key.clone()));
        }
        let output = active.passed()?.clone();
        self.attempted(key, output, None)
    }

    fn check_on_tip(&mut self, key: &StoryKey, tip: &CommitId) -> Result<News> {
        let active = self.memory.story(key)?;
        let change = active.own_change()?.to_vec();
        active.ahead = None;
        let Some(conflict) = rebase::onto(tip, active, self.records, self.pool.tree(active.slot)?, &change)?
        else {
            return self.start_check(key);
        };
        let output = AttemptOutput { end: Ok(Verdict::Fail(conflict.failure)), ..active.passed()?.clone() };
        self.attempted(key, output, conflict.shelf)
    }

    fn start_check(&mut self, key: &StoryKey) -> Result<News> {
        let active = self.memory.story(key)?;
        active.would_land = Some(self.pool.tree(active.slot)?.as_it_would_land()?);
        active.was_checked_in_queue = true;
        self.check_again(key, ON_OTHERS).map(|()| News::Checking)
    }

    /// `now` says what is different from when the story passed.
    pub(super) fn check_again(&mut self, key: &StoryKey, now: &str) -> Result<()> {
        let passed = self.memory.story(key)?.passed()?.clone();
        let mut earlier = passed.findings.all;
        earlier.retain(|finding| !Stage::ON_NEW_TIP.contains(&finding.stage));
        let input = AttemptInput { stages: Stage::ON_NEW_TIP.to_vec(), earlier, ..self.input(key)? };
        let kind = Kind::CheckAgain { answer: passed.answer, now: now.to_owned() };
        self.start_job(key, Job::Story(StoryJob { input, kind }.into()))
    }

    pub(super) fn checked_again(&mut self, key: &StoryKey, mut output: AttemptOutput) -> Result<News> {
        let active = self.memory.story(key)?;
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
            _ => self.attempted(key, output, None),
        }
    }
}
