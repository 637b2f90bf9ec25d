//! Carrying out the scheduler's actions, apart from landing.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::Dispatcher;
use crate::agent::AgentChain;
use crate::attempt::{AttemptInput, AttemptNumber};
use crate::backlog::StoryKey;
use crate::backlog::convert::Draft;
use crate::engine::executor::Agents;
use crate::engine::job::Job;
use crate::engine::prepare::{self, Preparation};
use crate::engine::recheck::ClosingPass;
use crate::engine::scheduler::{News, Why};
use crate::engine::story::{ActiveStory, Ahead, logs_folder};
use crate::engine::story_job::{Kind, StoryJob};
use crate::engine::{preview, rebase, split};
use crate::journal::{Event, Step};
use crate::stop;
use crate::tree::Slot;
use crate::verify::CheckResult;

/// How many of a person's notes a prompt gets.
const MOST_STEERING: usize = 20;

impl Dispatcher<'_, '_, '_> {
    pub(super) fn prepare(&mut self, first: &StoryKey) -> Result<Option<News>> {
        let agents = match self.executor.agents.clone() {
            Some(agents) => agents,
            None => match stop::as_value(Agents::find(self.options))? {
                Ok(agents) => self.executor.agents.insert(Arc::new(agents)).clone(),
                Err(stop) => return Ok(Some(News::Prepared(Err(stop)))),
            },
        };
        agents
            .local()
            .into_iter()
            .flat_map(AgentChain::warnings)
            .for_each(|warning| self.records.warn(warning));
        if let Some(warning) = preview::commands_not_run(self.options, self.records.backlog())? {
            self.records.warn(warning);
        }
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

    pub(super) fn try_gates_again(&mut self) -> Result<()> {
        let baseline = self.memory.baseline.clone().unwrap_or_default();
        self.start_between_stories(Job::TryGatesAgain(self.options.rules(self.records.backlog()), baseline))
    }

    pub(super) fn closing_pass(&mut self) -> Result<()> {
        let pass = ClosingPass::new(
            self.options,
            self.records,
            self.memory.baseline.clone(),
            self.memory.last_in_queue.take(),
        );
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
        if self.memory.stories.get(key).is_some_and(|earlier| earlier.is_withdrawn(self.records.backlog())) {
            self.leave(key)?;
        }
        let earlier = self.memory.stories.remove(key).map(|earlier| earlier.slot);
        let slot = earlier.unwrap_or_else(|| self.pool.reserve());
        let name = self.records.name_of(&story);
        let has_begun = !slot.is_worktree() && self.records.record(&name).start.is_some();
        self.memory
            .stories
            .insert(key.clone(), ActiveStory { story, name, slot, number, logs, ..ActiveStory::default() });
        if earlier.is_some() {
            return self.start_attempt(key);
        }
        if has_begun {
            self.begin(key)?;
        }
        let mut rules = self.options.rules(self.records.backlog());
        // A worker sets up its own tree.
        rules.setup.take_if(|_| self.executor.workers().is_some());
        self.start_job(key, Job::SetUp { rules, has_begun })
    }

    /// `failed` is the result of a `setup` that failed.
    pub(super) fn set_up(&mut self, key: &StoryKey, failed: Option<CheckResult>) -> Result<Option<News>> {
        let ActiveStory { slot, name, .. } = self.memory.story(key)?;
        let slot = *slot;
        let has_begun = self.records.record(name).is_running();
        // It has worked in the first slot, so the fault is this one's, as when its port is taken.
        let is_unproven = slot.number() > 1 && self.memory.used_slots.insert(slot);
        if let Some(failed) = failed {
            let outcome = failed.outcome();
            if is_unproven {
                self.records.remark(format!(
                    "setup {outcome} in slot {}, so the run has one job fewer.",
                    slot.number()
                ));
                self.memory.stories.remove(key);
                return Ok(Some(News::NoTree(key.clone())));
            }
            self.records.warn(format!("setup {outcome}; it runs again before the checks."));
        }
        if !has_begun {
            self.begin(key)?;
        }
        self.start_attempt(key).map(|()| None)
    }

    fn begin(&mut self, key: &StoryKey) -> Result<()> {
        let baseline = self.memory.baseline.clone().unwrap_or_default();
        let active = self.memory.story(key)?;
        active.begin(self.records, self.pool.tree(active.slot)?, baseline)
    }

    fn start_attempt(&mut self, key: &StoryKey) -> Result<()> {
        let ActiveStory { story, number, slot, logs, directions_seen, .. } = self.memory.story(key)?;
        *directions_seen = self.records.known().directions(story);
        self.records.emit(Event::AttemptStarted {
            story: story.id.clone(),
            title: story.title.clone(),
            attempt: number.of_story,
            iteration: number.of_run,
            slot: slot.number(),
            logs: self.records.project.stored_path(logs),
        });
        let input = self.input(key)?;
        self.start_job(key, Job::Story(StoryJob { input, kind: Kind::Attempt }.into()))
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

    /// Shelves the story's edits for its parts to use, and has an agent name those.
    pub(super) fn split(&mut self, key: &StoryKey) -> Result<()> {
        self.roll_back(key)?;
        let input = self.input(key)?;
        self.start_job(key, Job::Story(StoryJob { input, kind: Kind::Split }.into()))
    }

    pub(super) fn drafted(&mut self, key: &StoryKey, draft: Option<Draft>) -> Result<News> {
        self.records.reconcile()?;
        let active = self.memory.story(key)?;
        let story = active.name.find_in(self.records.backlog()).filter(|story| story.is_open()).cloned();
        let (Some(story), Some(draft), None) = (story, draft, self.records.files.reason_to_stop()?) else {
            active.remark(self.records, ["it could not be split.".to_owned()]);
            return Ok(News::NotSplit(key.clone()));
        };
        let name = self.put_down(key)?.name;
        self.records.end_story(&name, Step::Dropped { story: name.clone(), shelf: None })?;
        let parts = split::add_stories(self.records, &draft, Some(&story))?;
        Ok(News::Split(key.clone(), parts.len()))
    }

    pub(super) fn park(&mut self, key: &StoryKey, why: &Why) -> Result<()> {
        let active = self.put_down(key)?;
        active.park(self.records, self.pool.tree(active.slot)?, &why.to_string())
    }

    pub(super) fn leave(&mut self, key: &StoryKey) -> Result<()> {
        let active = self.put_down(key)?;
        let tree = self.pool.tree(active.slot)?;
        if let Some(Ahead { own_base: Some(base), own_change, .. }) = &active.ahead {
            // What goes to the shelf must be whole without the stories that it stood on.
            rebase::try_onto(base, &active, self.records, tree, own_change)?;
        }
        if self.records.record(&active.name).start.is_none() {
            Ok(())
        } else if active.slot.is_worktree() || active.is_withdrawn(self.records.backlog()) {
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
}
