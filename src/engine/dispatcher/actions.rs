//! Carrying out the scheduler's actions, apart from landing.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::Dispatcher;
use crate::attempt::{AttemptInput, AttemptNumber};
use crate::backlog::StoryKey;
use crate::engine::job::Job;
use crate::engine::prepare::{self, Preparation};
use crate::engine::recheck::ClosingPass;
use crate::engine::scheduler::{News, Why};
use crate::engine::story::{ActiveStory, logs_folder};
use crate::journal::Event;
use crate::stop;
use crate::tree::Slot;

/// How many of a person's notes a prompt gets.
const MOST_STEERING: usize = 20;

impl Dispatcher<'_, '_, '_> {
    pub(super) fn prepare(&mut self, first: &StoryKey) -> Result<Option<News>> {
        let agents = match self.executor.agents.clone() {
            Some(agents) => agents,
            None => match stop::as_value(self.options.find_agents())? {
                Ok(agents) => self.executor.agents.insert(Arc::new(agents)).clone(),
                Err(stop) => return Ok(Some(News::Prepared(Err(stop)))),
            },
        };
        agents.warnings().into_iter().for_each(|warning| self.records.warn(warning));
        let preparation = Preparation::new(self.options, self.records, first)?;
        if self.options.git.commit {
            prepare::name_users_work(
                self.records,
                self.pool.tree(Slot::USERS)?,
                &self.records.files.reserved()?,
            );
        }
        self.start_between_stories(Job::Prepare(preparation)).map(|()| None)
    }

    pub(super) fn closing_pass(&mut self) -> Result<()> {
        let pass = ClosingPass::new(self.options, self.records, self.memory.baseline.clone());
        self.start_between_stories(Job::ClosingPass(pass))
    }

    fn start_between_stories(&mut self, job: Job) -> Result<()> {
        let slot = self.pool.reserve();
        self.executor.start(job, self.pool.lend(slot)?, None);
        Ok(())
    }

    /// A story's first attempt begins once its tree is set up.
    pub(super) fn attempt(&mut self, key: &StoryKey, number: AttemptNumber) -> Result<()> {
        let story = self.records.backlog().by_key(key).context("the story has left the backlog")?.clone();
        let logs = logs_folder(&self.executor.logs, &story, number);
        let earlier = self.memory.stories.remove(key);
        let is_retry = earlier.is_some();
        let (name, slot) = match earlier {
            Some(earlier) => (earlier.name, earlier.slot),
            None => (self.records.name_of(&story), self.pool.reserve()),
        };
        self.records.emit(Event::AttemptStarted {
            story: story.id.clone(),
            title: story.title.clone(),
            attempt: number.of_story,
            iteration: number.of_run,
            slot: slot.number(),
        });
        self.memory
            .stories
            .insert(key.clone(), ActiveStory { story, name, slot, number, logs, passed: None });
        if is_retry {
            return self.start_attempt(key);
        }
        self.start_job(key, Job::SetUp(self.options.rules(self.records.backlog())))
    }

    pub(super) fn start_attempt(&mut self, key: &StoryKey) -> Result<()> {
        let input = self.input(key)?;
        self.start_job(key, Job::Attempt(input.into()))
    }

    pub(super) fn input(&mut self, key: &StoryKey) -> Result<AttemptInput> {
        let steering = &self.memory.steering;
        let steering = steering[steering.len().saturating_sub(MOST_STEERING)..].to_vec();
        let active = self.memory.story(key)?;
        let mut input =
            active.input(self.options, self.templates, self.records, self.pool.tree(active.slot)?)?;
        input.briefing.steering = steering;
        Ok(input)
    }

    pub(super) fn start_job(&mut self, key: &StoryKey, job: Job) -> Result<()> {
        let active = self.memory.story(key)?;
        self.executor.start(job, self.pool.lend(active.slot)?, Some(active));
        Ok(())
    }

    pub(super) fn roll_back(&mut self, key: &StoryKey) -> Result<()> {
        let active = self.memory.story(key)?;
        active.start_clean(self.records, self.pool.tree(active.slot)?)
    }

    pub(super) fn park(&mut self, key: &StoryKey, why: &Why) -> Result<()> {
        let active = self.put_down(key)?;
        active.park(self.records, self.pool.tree(active.slot)?, &why.to_string())
    }

    pub(super) fn leave(&mut self, key: &StoryKey) -> Result<()> {
        let active = self.put_down(key)?;
        let tree = self.pool.tree(active.slot)?;
        if active.slot.is_worktree() {
            active.shelve(self.records, tree)
        } else {
            active.leave(self.records, tree)
        }
    }

    /// Forgets the story, and frees its slot.
    pub(super) fn put_down(&mut self, key: &StoryKey) -> Result<ActiveStory> {
        let active = self.memory.stories.remove(key).with_context(|| format!("{key} is not in progress"))?;
        self.pool.release(active.slot);
        Ok(active)
    }

    pub(super) fn pause(&mut self) -> Result<()> {
        self.records.stand_down()?;
        self.records.note("Paused.");
        Ok(())
    }
}
