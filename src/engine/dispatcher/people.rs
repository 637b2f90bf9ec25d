//! Doing what people ask of a live run, and leaving the files to them while it pauses or waits.

use std::path::Path;

use anyhow::{Context, Result};

use super::Dispatcher;
use super::landing::InFlight;
use crate::agent::AgentChain;
use crate::base::text;
use crate::engine::commands::editing;
use crate::engine::commands::requests::{self, RequestOutcome};
use crate::engine::commands::revert::Revert;
use crate::engine::jobs::executor::Agents;
use crate::engine::jobs::job::LandJob;
use crate::engine::records::summary;
use crate::engine::scheduler::News;
use crate::git;
use crate::journal::control::{Act, Addition, Replier, Request, StoryRequest};
use crate::journal::{Event, Pace, Steering, Step};
use crate::stop::{Reason, Stop};
use crate::tree::Slot;
use crate::tree::land::{Delivery, Landed};

impl Dispatcher<'_, '_, '_> {
    /// Does what a person has asked, and answers them.
    pub(super) fn handle(&mut self, request: Request, replier: Replier) -> Result<Vec<News>> {
        let (answer, news) = match request {
            Request::Story(request) => return self.about_story(&request, replier),
            Request::Add { backlog, addition } => return self.add(&backlog, &addition, replier),
            Request::Follow => {
                self.records.add_follower(replier);
                return Ok(Vec::new());
            }
            Request::Pause => {
                let pace = if self.records.is_armed() { Pace::Pausing } else { Pace::Paused };
                self.records.emit(Event::PaceChanged { pace });
                (
                    "Pausing after the current attempt. `ralph-flow resume` carries on.".to_owned(),
                    Some(News::Paused),
                )
            }
            Request::Resume => {
                let was_waiting =
                    self.executor.agents.as_deref().and_then(Agents::local).is_some_and(AgentChain::end_wait);
                if !was_waiting && !self.scheduler.is_paused() {
                    replier.send(Ok("The run is neither paused nor waiting.".to_owned()));
                    return Ok(Vec::new());
                }
                ("Resuming.".to_owned(), Some(News::Resumed))
            }
            Request::Cancel => {
                self.records.step(Step::Cancelled)?;
                ("Cancelling.".to_owned(), Stop::halted().map(News::Halted))
            }
            Request::Steer { text } => (self.steer(&text)?, None),
            Request::ClearSteering => {
                self.records.step(Step::SteeringCleared)?;
                self.memory.steering.clear();
                (crate::engine::STEERING_CLEARED.to_owned(), None)
            }
        };
        self.records.note(&answer);
        replier.send(Ok(answer));
        match news {
            Some(News::Resumed) => Ok(vec![self.resume()?]),
            news => Ok(Vec::from_iter(news)),
        }
    }

    fn about_story(&mut self, request: &StoryRequest, replier: Replier) -> Result<Vec<News>> {
        if request.act != Act::Revert {
            let outcome = requests::apply_in_run(self.records, self.options, request);
            return self.reply(outcome, replier);
        }
        match self.plan_revert(request) {
            Ok((revert, delivery)) => {
                let story = revert.story.key.clone();
                let job = LandJob { delivery, setup: None, source: self.pool.source().cloned() };
                self.start_landing(job, InFlight::Revert(revert.into(), replier))?;
                Ok(vec![News::Reverting(Some(story))])
            }
            Err(refusal) => self.reply(Err(refusal), replier),
        }
    }

    fn add(&mut self, backlog: &Path, addition: &Addition, replier: Replier) -> Result<Vec<News>> {
        let before = self.records.backlog().stories.len();
        let retry = if let Addition::Drafted { parent: Some(parent), .. } = addition {
            Some(parent.key.clone())
        } else {
            None
        };
        let reply = requests::refuse_unless(self.records, self.options.backlog_file() == Some(backlog))
            .and_then(|()| editing::add_to(self.records, addition));
        if let Ok(reply) = &reply {
            self.records.note(reply);
        }
        let added = News::Added(self.records.backlog().stories.len().saturating_sub(before));
        Ok([added]
            .into_iter()
            .chain(self.reply(reply.map(|reply| RequestOutcome { reply, retry }), replier)?)
            .collect())
    }

    fn plan_revert(&mut self, request: &StoryRequest) -> Result<(Revert, Delivery)> {
        requests::refuse_in_run(self.records, self.options, request)?;
        let is_free = self.pool.source().is_some() || self.memory.stories.is_empty();
        let tree = self.pool.tree(Slot::USERS).ok().filter(|_| is_free);
        let tree = tree.context(
            "a story is working in your tree; run `ralph-flow pause`, and try again once the run has paused",
        )?;
        requests::begin_revert(self.records, self.options, request, tree.ledger_mut())
    }

    pub(super) fn reverted(&mut self, revert: Revert, landed: Landed, replier: Replier) -> Result<Vec<News>> {
        let outcome = requests::end_revert(self.records, revert, landed);
        Ok([News::Reverting(None)].into_iter().chain(self.reply(outcome, replier)?).collect())
    }

    fn reply(&mut self, outcome: Result<RequestOutcome>, replier: Replier) -> Result<Vec<News>> {
        let retry = outcome.as_ref().ok().and_then(|outcome| outcome.retry.clone());
        let mut news = vec![retry.map_or(News::BacklogChanged, News::Answered)];
        if outcome.is_ok() && self.scheduler.is_waiting() {
            news.push(self.resume()?);
        }
        let is_paused = self.scheduler.is_paused() && !self.scheduler.is_waiting();
        let pause = if is_paused { "\nThe run is paused until `ralph-flow resume`." } else { "" };
        replier.send(outcome.map(|outcome| outcome.reply + pause));
        Ok(news)
    }

    fn steer(&mut self, note: &str) -> Result<String> {
        let text = text::abridged(note, 4000);
        let open = self.records.backlog().open();
        let stories = open.map(|story| self.records.name_of(story)).collect();
        self.records.step(Step::Steered(Steering { text: text.clone(), stories }))?;
        self.memory.steering.push(text);
        Ok(format!("Later prompts will say: {}", text::one_line(note, 200)))
    }

    pub(super) fn pause(&mut self) -> Result<()> {
        self.records.stand_down()?;
        self.records.note("Paused.");
        self.records.emit(Event::PaceChanged { pace: Pace::Paused });
        Ok(())
    }

    /// Leaves the files to the user, and tells what the run waits for. `stop` is how it would have ended without
    /// `--wait`.
    pub(super) fn wait_for_person(&mut self, stop: Stop) -> Result<()> {
        self.records.stand_down()?;
        let open = summary::open_stories(self.records);
        self.records.emit(Event::WaitingForPerson { open, next_step: stop.next_step });
        Ok(())
    }

    /// Resumes the run. If the guard had stood down, it is armed again, and trusts the files as the user has left them.
    fn resume(&mut self) -> Result<News> {
        self.records.emit(Event::PaceChanged { pace: Pace::Running });
        if self.records.is_armed() {
            return Ok(News::Resumed);
        }
        let cannot = |why: String| Ok(News::MustStop(Stop::resumable(Reason::Blocked, why)));
        let project = &self.options.project;
        if project.head()?.branch != self.records.files.watched.branch {
            return cannot("The branch was changed during the pause.".to_owned());
        }
        if let Err(error) = git::readiness::refuse_unfinished_operation(project)
            .and_then(|()| self.records.files.trusted.reload())
        {
            return cannot(format!("The run can't resume: {error:#}"));
        }
        self.records.arm()?;
        self.records.serve_shelf();
        self.records.list_stories();
        self.pool.open_users_tree(&self.records.history().own_changes)?;
        self.records.note_own_changes(self.pool.tree(Slot::USERS)?)?;
        Ok(News::Resumed)
    }
}
