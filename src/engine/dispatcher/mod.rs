//! The main loop of a run, which receives messages from jobs and people, asks the scheduler what follows, and does
//! that.
//!
//! Only the dispatcher writes the backlog and the journal, and it never waits for a child process.

mod actions;
mod fallback;
mod landing;
mod messages;
mod people;
mod queue;
mod takeover;

use std::collections::{HashMap, HashSet};
use std::sync::mpsc::Receiver;

use anyhow::{Context, Result};

use self::landing::InFlight;
use super::jobs::closing::Checked;
use super::jobs::executor::{Executor, Message};
use super::records::Records;
use super::remote;
use super::scheduler::{Action, News, Scheduler};
use super::story::active::ActiveStory;
use crate::attempt::Templates;
use crate::backlog::{StoryId, StoryKey};
use crate::settings::{Options, Source};
use crate::stop::{self, Stop};
use crate::tree::land::Landed;
use crate::tree::{Pool, Slot};
use crate::verify::Baseline;

pub struct Dispatcher<'a, 'scope, 'env> {
    pub options: &'a Options,
    pub templates: &'a Templates,
    pub scheduler: &'a mut Scheduler,
    pub records: &'a mut Records,
    pub pool: &'a mut Pool,
    pub executor: Executor<'scope, 'env>,
    pub inbox: Receiver<Message>,
    pub memory: Memory,
}

/// What the dispatcher remembers for the length of a run.
#[derive(Default)]
pub struct Memory {
    stories: HashMap<StoryKey, ActiveStory>,
    /// How the gates stood before any work. `None` until they have been tried.
    baseline: Option<Baseline>,
    /// The slots that have been set up for a story, or have failed to be.
    used_slots: HashSet<Slot>,
    /// The commands that the last story to land had passed in the queue. The closing pass need not repeat them.
    last_in_queue: Option<Checked>,
    steering: Vec<String>,
    /// The story that will start first. It is set only until the preparation has ended.
    first: Option<StoryKey>,
    landing: Option<InFlight>,
    /// How the landing of an earlier run's work has ended.
    taken_over: Option<Landed>,
    /// The messages that would write the PRD, and so must wait for a commit to end.
    postponed: Vec<Message>,
}

impl Memory {
    pub fn with_steering(steering: Vec<String>) -> Self {
        Self { steering, ..Self::default() }
    }

    fn story(&mut self, key: &StoryKey) -> Result<&mut ActiveStory> {
        self.stories.get_mut(key).with_context(|| format!("{key} is not in progress"))
    }
}

impl Dispatcher<'_, '_, '_> {
    /// Runs until there is a reason to stop. An error is a fault, such as a full disk.
    pub fn drive(mut self) -> Result<Stop> {
        let mut news = Vec::new();
        if let Err(stop) = stop::as_value(self.take_over(&mut news))? {
            return Ok(stop);
        }
        remote::forget_finished(self.options, self.records.backlog())?;
        let history = self.records.history();
        let begun = history.begun().filter(|record| record.name.backlog == self.records.backlog_name);
        self.scheduler.carry_on(
            begun.map(|it| it.name.key.clone()).collect(),
            history.unaudited.contains(&self.records.backlog_name) || self.records.known().has_new_criteria(),
        );
        loop {
            news.extend(self.reasons_to_stop()?);
            self.scheduler.unapproved = self.unapproved();
            for action in self.scheduler.next(self.records.backlog(), std::mem::take(&mut news)) {
                match action {
                    Action::Prepare(first) => news.extend(self.prepare(&first)?),
                    Action::TryGatesAgain => self.try_gates_again()?,
                    Action::Attempt(story, number) => self.attempt(&story, number)?,
                    Action::Check(story, on) => news.push(self.check_in_queue(&story, on.as_ref())?),
                    Action::Land(story) => news.extend(self.land(&story)?),
                    Action::RollBack(story) => self.roll_back(&story)?,
                    Action::Park(story, why) => self.park(&story, &why)?,
                    Action::Split(story) => self.split(&story)?,
                    Action::Leave(story) => self.leave(&story)?,
                    Action::ClosingPass => self.closing_pass()?,
                    Action::Pause => self.pause()?,
                    Action::WaitForPerson(stop) => self.wait_for_person(stop)?,
                    Action::Stop(stop) => return Ok(stop),
                }
            }
            while news.is_empty() {
                news = self.receive()?;
            }
        }
    }

    /// The stories whose unchecked criteria stand in the way of COMPLETE.
    fn unapproved(&self) -> Vec<StoryId> {
        let is_story_run = matches!(self.options.source, Source::File(..)) && self.options.story.is_none();
        if !is_story_run || self.options.agents.reviewer.is_none() || !self.records.backlog().is_complete() {
            return Vec::new();
        }
        self.records.known().awaiting_approval().iter().map(|(story, _)| story.id.clone()).collect()
    }

    /// News of whatever should end the run: something that a person has done, a spent budget, or a halt.
    fn reasons_to_stop(&self) -> Result<Vec<News>> {
        let stopped_by_person = self.records.files.reason_to_stop()?.filter(|_| self.records.is_armed());
        let over_budget = self.executor.agents.as_ref().and_then(|agents| agents.check_budget().err());
        let news = [
            stopped_by_person.map(News::MustStop),
            over_budget.map(News::OverBudget),
            Stop::halted().map(News::Halted),
        ];
        Ok(news.into_iter().flatten().collect())
    }
}
