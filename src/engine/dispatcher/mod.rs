//! The loop. It hears what jobs and people have to say, asks the scheduler what follows, and does that.
//!
//! It alone writes the backlog and the journal, and it never waits for a child.

mod actions;
mod landing;
mod messages;
mod people;
mod queue;

use std::collections::{HashMap, HashSet};
use std::sync::mpsc::Receiver;

use anyhow::{Context, Result};

use super::executor::{Executor, Message};
use super::recheck::Checked;
use super::records::Records;
use super::scheduler::{Action, News, Scheduler};
use super::story::ActiveStory;
use crate::attempt::Templates;
use crate::backlog::StoryKey;
use crate::settings::Options;
use crate::stop::Stop;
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
    /// What the last story to land had passed in the queue.
    last_in_queue: Option<Checked>,
    steering: Vec<String>,
    /// Whether a revert has written to the user's tree while it was lent out.
    is_users_tree_stale: bool,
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
        loop {
            news.extend(self.limits()?);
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

    fn limits(&self) -> Result<Vec<News>> {
        let persons_doing = self.records.files.reason_to_stop()?.filter(|_| self.records.is_armed());
        let over_budget = self.executor.agents.as_ref().and_then(|agents| agents.check_budget().err());
        let news = [
            persons_doing.map(News::MustStop),
            over_budget.map(News::OverBudget),
            Stop::halted().map(News::Halted),
        ];
        Ok(news.into_iter().flatten().collect())
    }
}
