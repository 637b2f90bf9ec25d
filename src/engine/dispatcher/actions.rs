//! Carrying out the scheduler's actions, apart from landing.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::Dispatcher;
use crate::agent::AgentChain;
use crate::attempt::{Answer, AttemptInput, AttemptNumber, Installs, Rules};
use crate::backlog::StoryKey;
use crate::backlog::convert::Draft;
use crate::browser::OUTSIDE_SERVER;
use crate::engine::commands::preview;
use crate::engine::jobs::closing::ClosingPass;
use crate::engine::jobs::executor::Agents;
use crate::engine::jobs::job::{CatchUp, Job};
use crate::engine::jobs::prepare::{self, Preparation};
use crate::engine::jobs::split;
use crate::engine::jobs::story_job::{JobKind, StoryJob};
use crate::engine::scheduler::{News, Why};
use crate::engine::story::active::{ActiveStory, Ahead, logs_folder};
use crate::journal::{Event, Step};
use crate::stop::{self, Stop};
use crate::tree::{Conflicts, Slot};
use crate::verify::CheckResult;

/// How many of a person's notes a prompt gets.
const MOST_STEERING: usize = 20;

impl Dispatcher<'_, '_, '_> {
    pub(super) fn prepare(&mut self, first: &StoryKey) -> Result<Option<News>> {
        let agents = match self.agents()? {
            Ok(agents) => agents,
            Err(stop) => return Ok(Some(News::Prepared(Err(stop)))),
        };
        for warning in agents.local().map(AgentChain::warnings).unwrap_or_default() {
            self.records.warn(warning);
        }
        if let Some(warning) = preview::commands_not_run(self.options, self.records.backlog())? {
            self.records.warn(warning);
        }
        let preparation = Preparation::new(self.options, self.records, first)?;
        self.memory.first = Some(first.clone());
        if self.pool.source().is_some() && preparation.uses_outside_server {
            self.go_in_place(&Stop::immovable(OUTSIDE_SERVER))?;
        }
        if self.options.git.commit {
            prepare::tell_of_users_work(
                self.records,
                self.pool.tree(Slot::USERS)?,
                &self.records.files.reserved()?,
            );
        }
        self.start_between_stories(Job::Prepare(preparation)).map(|()| None)
    }

    fn agents(&mut self) -> Result<Result<Arc<Agents>, Stop>> {
        if let Some(agents) = &self.executor.agents {
            return Ok(Ok(agents.clone()));
        }
        Ok(stop::as_value(Agents::find(self.options))?
            .map(|it| self.executor.agents.insert(Arc::new(it)).clone()))
    }

    pub(super) fn try_gates_again(&mut self) -> Result<()> {
        let baseline = self.memory.baseline.clone().unwrap_or_default();
        self.start_between_stories(Job::TryGatesAgain(self.options.rules(self.records.backlog()), baseline))
    }

    pub(super) fn closing_pass(&mut self) -> Result<()> {
        let (baseline, last_in_queue) = (self.memory.baseline.clone(), self.memory.last_in_queue.take());
        let mut pass = ClosingPass::new(self.options, self.templates, self.records, baseline, last_in_queue);
        // A missing reviewer matters only if some evidence turns out to be stale, so the stop is kept until then.
        if self.options.agents.reviewer.is_some() {
            pass.no_reviewer = self.agents()?.err();
        }
        self.start_between_stories(Job::ClosingPass(pass.into()))
    }

    fn start_between_stories(&mut self, job: Job) -> Result<()> {
        let slot = self.pool.reserve();
        self.executor.start(job, self.pool.lend(slot)?, None);
        Ok(())
    }

    /// Starts the job that comes before an attempt: setting up a tree for a story that has none, or else bringing its
    /// tree up to date. The attempt itself begins when that job ends.
    pub(super) fn attempt(&mut self, key: &StoryKey, number: AttemptNumber) -> Result<()> {
        let story = self.records.backlog().by_key(key).context("the story has left the backlog")?.clone();
        let logs = logs_folder(&self.executor.logs, &story, number);
        if self.memory.stories.get(key).is_some_and(|earlier| earlier.is_withdrawn(self.records.backlog())) {
            self.leave(key)?;
        }
        let name = self.records.name_of(&story);
        let fresh = ActiveStory { story, name, number, logs, ..ActiveStory::default() };
        let Some(earlier) = self.memory.stories.remove(key) else {
            let slot = self.pool.reserve();
            let has_begun = !slot.is_copy() && self.records.record(&fresh.name).start.is_some();
            self.memory.stories.insert(key.clone(), ActiveStory { slot, ..fresh });
            return self.start_set_up(key, has_begun);
        };
        let is_story_unchanged =
            earlier.overtaken(self.records).is_none() && earlier.story.has_same_terms(&fresh.story);
        let ActiveStory { slot, conversations, to_judge, contested, .. } = earlier;
        let job = Job::CatchUp(CatchUp {
            story: fresh.story.id.clone(),
            rules: self.rules_for_setup(),
            has_collided: !contested.is_empty(),
        });
        let to_judge = to_judge.filter(|_| is_story_unchanged);
        self.memory.stories.insert(key.clone(), ActiveStory { slot, conversations, to_judge, ..fresh });
        self.start_job(key, job)
    }

    pub(super) fn start_set_up(&mut self, key: &StoryKey, has_begun: bool) -> Result<()> {
        if has_begun {
            self.begin(key)?;
        }
        self.start_job(key, Job::SetUp { rules: self.rules_for_setup(), has_begun })
    }

    fn rules_for_setup(&self) -> Rules {
        let rules = self.options.rules(self.records.backlog());
        match self.executor.workers() {
            // A worker sets up its own tree.
            Some(_) => Rules { setup: None, installs: Installs::Never, ..rules },
            None => rules,
        }
    }

    /// Starts the story's attempt, or the judging of its work, once its tree is set up. `failed` is the result of
    /// `setup`, if that failed.
    pub(super) fn set_up(&mut self, key: &StoryKey, failed: Option<CheckResult>) -> Result<Option<News>> {
        let ActiveStory { slot, name, .. } = self.memory.story(key)?;
        let slot = *slot;
        let has_begun = self.records.record(name).is_running();
        // `setup` has worked in the first slot. So if it fails on another slot's first use, that slot is at fault, as
        // when its port is taken.
        let is_new_slot = slot.number() > 1 && self.memory.used_slots.insert(slot);
        if let Some(failed) = failed {
            let outcome = failed.outcome();
            if is_new_slot {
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
        match self.memory.story(key)?.to_judge.take() {
            Some(answer) => self.judge(key, answer),
            None => self.start_attempt(key, JobKind::Attempt),
        }
        .map(|()| None)
    }

    pub(super) fn caught_up(&mut self, key: &StoryKey, conflicts: Conflicts) -> Result<()> {
        let active = self.memory.story(key)?;
        let tree = self.pool.tree(active.slot)?;
        if active.slot.is_copy() {
            active.begin_again(self.records, tree)?;
        }
        active.tell_of_conflicts(self.records, tree, conflicts)?;
        let kind = active.to_judge.take().map_or(JobKind::Attempt, JobKind::Judge);
        self.start_attempt(key, kind)
    }

    /// Judges the work in the story's tree afresh, with no call of the implementer.
    pub(super) fn judge(&mut self, key: &StoryKey, answer: Answer) -> Result<()> {
        let input = self.input(key)?;
        self.start_job(key, Job::Story(StoryJob { input, kind: JobKind::Judge(answer) }.into()))
    }

    fn begin(&mut self, key: &StoryKey) -> Result<()> {
        let baseline = self.memory.baseline.clone().unwrap_or_default();
        let active = self.memory.story(key)?;
        active.begin(self.records, self.pool.tree(active.slot)?, baseline)
    }

    fn start_attempt(&mut self, key: &StoryKey, kind: JobKind) -> Result<()> {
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
        self.start_job(key, Job::Story(StoryJob { input, kind }.into()))
    }

    pub(super) fn input(&mut self, key: &StoryKey) -> Result<AttemptInput> {
        let steering = &self.memory.steering;
        let steering = steering[steering.len().saturating_sub(MOST_STEERING)..].to_vec();
        let active = self.memory.story(key)?;
        let mut input = active.input(self.options, self.templates, self.records)?;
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

    /// Shelves the story's edits for its parts to use, and asks an agent to draft those parts.
    pub(super) fn split(&mut self, key: &StoryKey) -> Result<()> {
        self.roll_back(key)?;
        let input = self.input(key)?;
        self.start_job(key, Job::Story(StoryJob { input, kind: JobKind::Split }.into()))
    }

    pub(super) fn drafted(&mut self, key: &StoryKey, draft: Option<Draft>) -> Result<News> {
        self.records.reconcile()?;
        let active = self.memory.story(key)?;
        let story = active.name.find_in(self.records.backlog()).filter(|story| story.is_open()).cloned();
        let (Some(story), Some(draft), None) = (story, draft, self.records.files.reason_to_stop()?) else {
            active.remark(self.records, ["it could not be split.".to_owned()]);
            return Ok(News::NotSplit(key.clone()));
        };
        let name = self.release_story(key)?.name;
        self.records.end_story(&name, Step::Dropped { story: name.clone(), shelf: None })?;
        let parts = split::add_stories(self.records, &draft, Some(&story))?;
        Ok(News::Split(key.clone(), parts.len()))
    }

    pub(super) fn park(&mut self, key: &StoryKey, why: &Why) -> Result<()> {
        let active = self.release_story(key)?;
        active.park(self.records, self.pool.tree(active.slot)?, &why.to_string())
    }

    pub(super) fn leave(&mut self, key: &StoryKey) -> Result<()> {
        let active = self.release_story(key)?;
        if self.records.record(&active.name).start.is_none() {
            return Ok(());
        }
        if let Some(Ahead { own_base, own_change, .. }) =
            active.ahead.as_ref().filter(|_| self.records.record(&active.name).landing.is_none())
        {
            // The shelved work must apply without the queued stories that it was checked on top of.
            active.move_onto(own_base.as_ref(), self.records, self.pool.copy(active.slot)?, own_change)?;
        }
        let tree = self.pool.tree(active.slot)?;
        if active.slot.is_copy() || active.is_withdrawn(self.records.backlog()) {
            active.shelve(self.records, tree)
        } else {
            active.leave(self.records, tree)
        }
    }

    /// Forgets the story, and frees its slot.
    pub(super) fn release_story(&mut self, key: &StoryKey) -> Result<ActiveStory> {
        let active = self.memory.stories.remove(key).with_context(|| format!("{key} is not in progress"))?;
        self.pool.release(active.slot);
        Ok(active)
    }
}
