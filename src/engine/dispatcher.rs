//! The loop. It alone picks stories, lands them and decides when the run is over.
//!
//! Attempts run on threads and report back through one channel. A serial run has one slot.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, Sender};
use std::thread::Scope;

use anyhow::{Result, anyhow};

use super::attempt::{Attempt, Attempted};
use super::landing::{self, Landed};
use super::run::Run;
use super::scheduler::{Next, Scheduler};
use super::slots::{self, Slots};
use super::stop::Stop;
use super::work::ActiveStory;
use super::{closing, gates, prepare, protect_files, rebase};
use crate::base::text;
use crate::journal::{Event, Reason};
use crate::verify::Verdict;

pub enum Message {
    Finished(Box<Result<(ActiveStory, Attempted)>>),
    /// A person has asked for something.
    Wake,
}

pub struct Dispatcher<'scope, 'run> {
    run: &'run Run<'run>,
    scope: &'scope Scope<'scope, 'run>,
    channel: (Sender<Message>, Receiver<Message>),
    pub slots: Slots<'run>,
    pub scheduler: Scheduler,
    /// How many threads are at work.
    busy: usize,
    /// Stories between two attempts.
    retries: VecDeque<ActiveStory>,
    /// Stories that have passed, waiting to land one at a time.
    queue: VecDeque<(ActiveStory, Attempted)>,
    /// The story at the head of the queue, while its checks run again on the new tip.
    rechecking: Option<crate::backlog::StoryKey>,
    is_prepared: bool,
    stop: Option<Stop>,
}

impl<'scope, 'run> Dispatcher<'scope, 'run> {
    pub fn new(
        run: &'run Run,
        scope: &'scope Scope<'scope, 'run>,
        channel: (Sender<Message>, Receiver<Message>),
        scheduler: Scheduler,
    ) -> Self {
        let (retries, queue, slots) = (VecDeque::new(), VecDeque::new(), Slots::new(run));
        Self {
            run,
            scope,
            channel,
            slots,
            scheduler,
            busy: 0,
            retries,
            queue,
            rechecking: None,
            is_prepared: false,
            stop: None,
        }
    }

    /// Runs until there is a reason to stop. An error is a fault, such as a full disk.
    pub fn drive(&mut self) -> Result<Stop> {
        let stop = loop {
            match self.turn().or_else(|error| Stop::from_error(error).map(Some))? {
                Some(stop) if self.busy == 0 && self.queue.is_empty() => {
                    break self.stop.take().unwrap_or(stop);
                }
                Some(stop) => _ = self.stop.get_or_insert(stop),
                None => {}
            }
        };
        self.leave_unfinished()?;
        // Other jobs work on after one has found a reason to stop, and a halt may have cut them short.
        Ok(Stop::if_halted().err().filter(|_| stop.reason != Reason::Complete).unwrap_or(stop))
    }

    fn turn(&mut self) -> Result<Option<Stop>> {
        self.land_finished()?;
        self.start_ready()?;
        if self.busy == 0 {
            return self.when_idle();
        }
        if let Message::Finished(finished) = self.channel.1.recv()? {
            self.busy -= 1;
            let (work, attempted) = (*finished)?;
            let was_at_head = self.rechecking.take_if(|key| *key == work.story.key).is_some();
            match attempted.verdict {
                Ok(Verdict::Pass) if was_at_head => self.queue.push_front((work, attempted)),
                Ok(Verdict::Pass) => self.queue.push_back((work, attempted)),
                _ => self.settle(work, attempted)?,
            }
        }
        Ok(None)
    }

    fn start_ready(&mut self) -> Result<()> {
        let run = self.run;
        while self.stop.is_none() && !run.steering.is_paused() && self.scheduler.may_start(run).is_ok() {
            if let Some(mut work) = self.retries.pop_front() {
                let Some(story) = self.scheduler.still_open(run, &work.story) else {
                    self.slots.give_back(work.leave(run)?);
                    continue;
                };
                let turn = self.scheduler.start(run, &story, work.slot.number);
                work.story = story;
                self.spawn(move || {
                    Attempt::new(run, &mut work, turn)?.make().map(|attempted| (work, attempted))
                });
            } else if let Some(story) = self.scheduler.pick(run)? {
                if !std::mem::replace(&mut self.is_prepared, true) {
                    prepare::prepare(run, &mut self.slots, &story)?;
                    continue;
                }
                let slot = self.slots.take()?;
                let turn = self.scheduler.start(run, &story, slot.number);
                self.spawn(move || {
                    let mut work = ActiveStory::begin(run, slot, story)?;
                    Attempt::new(run, &mut work, turn)?.make().map(|attempted| (work, attempted))
                });
            } else {
                break;
            }
        }
        Ok(())
    }

    fn spawn(&mut self, job: impl FnOnce() -> Result<(ActiveStory, Attempted)> + Send + 'scope) {
        let reply = self.channel.0.clone();
        self.busy += 1;
        self.scope.spawn(move || {
            let _ = reply.send(Message::Finished(Box::new(without_panic(job))));
        });
    }

    fn land_finished(&mut self) -> Result<()> {
        let run = self.run;
        while self.rechecking.is_none()
            && let Some((mut work, attempted)) = self.queue.pop_front()
        {
            if !work.slot.is_worktree || work.tracker.start.head.commit == Some(run.tip()?) {
                self.land(work, attempted)?;
            } else if let Some(conflict) = rebase::onto_tip(run, &mut work, &attempted.report.files)? {
                self.settle(work, Attempted { verdict: Ok(Verdict::Fail(conflict)), ..attempted })?;
            } else {
                self.rechecking = Some(work.story.key.clone());
                self.spawn(move || {
                    Attempt::new(run, &mut work, attempted.turn)?
                        .check_again(attempted)
                        .map(|again| (work, again))
                });
            }
            // Its dependants start before the next one lands.
            self.start_ready()?;
        }
        Ok(())
    }

    fn land(&mut self, mut work: ActiveStory, attempted: Attempted) -> Result<()> {
        let run = self.run;
        let verdict = match landing::land(run, &mut work, self.slots.home.as_mut(), &attempted)? {
            Landed::Done(commit) => {
                gates::note_fixed(run, &attempted.gates, &attempted.report.checks);
                self.scheduler.passed(run, &work, attempted.report);
                run.emit(Event::StoryPassed {
                    story: work.story.id.clone(),
                    title: work.story.title.clone(),
                    commit,
                });
                self.slots.give_back(work.pass(run)?);
                return Ok(());
            }
            Landed::Stopped(stop) => {
                self.stop.get_or_insert(stop);
                self.scheduler.release(&work.story);
                self.slots.give_back(work.leave(run)?);
                return Ok(());
            }
            Landed::Refused(failure) => Verdict::Fail(failure),
            Landed::Overlaps(paths) => {
                let reason =
                    format!("it passed, but overlaps your uncommitted work in {}", text::listed(&paths, 10));
                let next_step = "Commit or stash your own changes there, and run again.";
                self.stop.get_or_insert(Stop::new(
                    Reason::Blocked,
                    format!("{}: {reason}.", work.story.id),
                    next_step,
                ));
                Verdict::Park(reason)
            }
        };
        self.settle(work, Attempted { verdict: Ok(verdict), ..attempted })
    }

    /// Acts on an attempt that did not pass.
    fn settle(&mut self, mut work: ActiveStory, attempted: Attempted) -> Result<()> {
        let (next, stop) = self.scheduler.failed(self.run, &mut work, attempted)?;
        self.stop = self.stop.take().or(stop);
        match next {
            // A person has approved it meanwhile, so its edits stay.
            _ if self.scheduler.still_open(self.run, &work.story).is_none() => {
                self.slots.give_back(work.leave(self.run)?)
            }
            Next::Retry => self.retries.push_back(work),
            Next::Park(reason) => {
                let story = work.story.clone();
                let (slot, told) = work.park(self.run, &reason)?;
                self.scheduler.parked(&story, told);
                self.slots.give_back(slot);
            }
        }
        Ok(())
    }

    /// Nothing is running. Gives the reason to stop, unless there turns out to be more to do.
    fn when_idle(&mut self) -> Result<Option<Stop>> {
        let run = self.run;
        if self.stop.is_some() {
            return Ok(self.stop.clone());
        }
        if !self.retries.is_empty() || self.scheduler.pick(run)?.is_some() {
            self.scheduler.may_start(run)?;
            if run.steering.is_paused() {
                if !run.options.worktree {
                    self.leave_unfinished()?;
                }
                protect_files::pause(run, &mut self.slots)?;
            }
            return Ok(None);
        }
        if closing::is_due(run) {
            let mut slot = self.slots.take()?;
            let broken =
                slots::refresh(run, &mut slot).and_then(|()| closing::pass(run, &mut slot, self.is_prepared));
            self.slots.give_back(slot);
            return Ok(self.scheduler.reopened(&broken?));
        }
        Ok(Some(self.scheduler.ending(run)))
    }

    fn leave_unfinished(&mut self) -> Result<()> {
        while let Some(work) = self.retries.pop_front() {
            self.scheduler.release(&work.story);
            self.slots.give_back(work.leave(self.run)?);
        }
        Ok(())
    }
}

/// A bug must end the run with a report, not leave other threads waiting for this one.
pub fn without_panic<T>(job: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(job))
        .unwrap_or_else(|_| Err(anyhow!("ralph-flow has met a bug of its own")))
}
