//! Recording what jobs and people say, and turning it into news for the scheduler.

use std::time::Duration;

use anyhow::{Context, Result};

use super::Dispatcher;
use crate::attempt::{AttemptOutput, Progress, Verdict};
use crate::backlog::{StoryId, StoryKey};
use crate::engine::jobs::closing;
use crate::engine::jobs::executor::{Message, Question};
use crate::engine::jobs::job::Done;
use crate::engine::jobs::story_job::StoryDone;
use crate::engine::scheduler::{BrokenGate, News, Setback};
use crate::git::Delta;
use crate::journal::Event;
use crate::journal::control::Request;
use crate::stop::Stop;
use crate::tree::Owner;

/// How often the dispatcher looks for a signal while no message comes, as in a pause.
const TICK: Duration = Duration::from_millis(50);

impl Dispatcher<'_, '_, '_> {
    /// Deals with the next message, and returns any news that it holds for the scheduler. Most messages hold none.
    pub(super) fn receive(&mut self) -> Result<Vec<News>> {
        self.records.beat();
        let may_write = self.memory.landing.is_none();
        let postponed =
            (may_write && !self.memory.postponed.is_empty()).then(|| self.memory.postponed.remove(0));
        let Some(message) = postponed.or_else(|| self.inbox.recv_timeout(TICK).ok()) else {
            return Ok(Vec::from_iter(Stop::halted().map(News::Halted)));
        };
        match message {
            Message::Progress(story, progress) => self.tell(story, progress),
            Message::Question(question) => self.answer(question),
            Message::FromPerson(Request::Story(_) | Request::Add { .. } | Request::Resume, _)
            | Message::Finished(_, Ok((_, Done::Story(StoryDone::Drafted(_)))))
                if !may_write =>
            {
                self.memory.postponed.push(message)
            }
            Message::FromPerson(request, replier) => return self.handle(request, replier),
            Message::Finished(story, finished) => {
                let (tree, done) = finished?;
                if let Some(tree) = tree {
                    if story.is_none() {
                        self.pool.release(tree.slot());
                    }
                    self.pool.put_back(tree);
                }
                let news = match self.fall_back(story.as_ref(), &done)? {
                    Some(news) => news,
                    None => self.finished(story, done)?,
                };
                if !news.is_empty() {
                    // The PRD is read afresh before the next story is picked.
                    self.records.reconcile()?;
                }
                return Ok(news);
            }
        }
        Ok(Vec::new())
    }

    fn tell(&mut self, story: Option<StoryId>, progress: Progress) {
        match (progress, story) {
            (Progress::Remark(remark), Some(story)) => self.records.remark(format!("{story}: {remark}")),
            (Progress::Remark(remark), None) => self.records.remark(remark),
            (progress, story) => {
                if let Some(event) = Event::of_progress(story, progress) {
                    self.records.emit(event);
                }
            }
        }
    }

    /// Answers a job's question. An error is sent to the job that asked, which then ends with it as a fault.
    fn answer(&mut self, question: Question) {
        let records = &mut *self.records;
        match question {
            Question::RestoreSharedFiles(reply) => _ = reply.send(records.restore_shared_files()),
            Question::BaseMoved(slot, base, reply) => _ = reply.send(records.base_moved(slot, base)),
            Question::ByproductsWritten(deltas, reply) => _ = reply.send(records.byproducts_written(deltas)),
            Question::OwnChanges(reply) => _ = reply.send(records.own_changes()),
            Question::MarkLanding(reply) => _ = reply.send(self.mark_landing()),
            Question::Adopt(edit, reply) => match records.files.trusted.adopt(&edit).transpose() {
                Some(adopted) => _ = reply.send(adopted),
                None => self.memory.postponed.push(Message::Question(Question::Adopt(edit, reply))),
            },
        }
    }

    fn finished(&mut self, story: Option<StoryKey>, done: Done) -> Result<Vec<News>> {
        let story = story.context("the job was for no story");
        Ok(match done {
            Done::NoCopy(stop) => vec![match story {
                Ok(story) => News::Interrupted(story, stop),
                Err(_) => News::Prepared(Err(stop)),
            }],
            Done::Prepared(Ok(baseline)) => {
                self.memory.first = None;
                let changed = self.memory.baseline.get_or_insert_default().update(baseline);
                vec![News::GatesChanged(changed), News::Prepared(Ok(()))]
            }
            Done::Prepared(Err(stop)) => vec![News::Prepared(Err(stop))],
            Done::Closed(Ok(replay)) => vec![News::Closed(Ok(closing::record(self.records, replay)?))],
            Done::Closed(Err(stop)) => vec![News::Closed(Err(stop))],
            Done::SetUp(Ok(failed)) => Vec::from_iter(self.set_up(&story?, failed)?),
            Done::CaughtUp(Ok(conflicts)) => self.caught_up(&story?, conflicts).map(|()| Vec::new())?,
            Done::SetUp(Err(stop)) | Done::CaughtUp(Err(stop)) => vec![News::Interrupted(story?, stop)],
            Done::FixedByHook => {
                self.check_again(&story?, "with what the pre-commit hook fixed").map(|()| Vec::new())?
            }
            Done::Story(StoryDone::Attempted(output)) => vec![self.attempted(&story?, *output)?],
            Done::Story(StoryDone::CheckedAgain(output)) => vec![self.checked_again(&story?, *output)?],
            Done::Story(StoryDone::Drafted(Ok(draft))) => vec![self.drafted(&story?, draft)?],
            Done::Story(StoryDone::Drafted(Err(stop))) => vec![News::Interrupted(story?, stop)],
            Done::Landed(landed) => self.landing_ended(landed)?,
        })
    }

    pub(super) fn attempted(&mut self, key: &StoryKey, mut output: AttemptOutput) -> Result<News> {
        let active = self.memory.story(key)?;
        active.conversations = output.conversations.clone();
        if output.end == Ok(Verdict::Pass) {
            let files = Delta::paths(&output.files);
            active.passed = Some(output);
            if self.scheduler.policy.jobs > 1 {
                self.records.tell_of_landing(&active.story, "it has passed, and waits for its turn");
            }
            return Ok(News::Passed(key.clone(), files));
        }
        if let (Ok(Verdict::Park(_)), Some(failure)) = (&output.end, active.overtaken(self.records)) {
            // A person has said more since the attempt began, which may answer the agent's question. So the story is
            // retried rather than parked.
            output.end = Ok(Verdict::Fail(failure));
        }
        let record = self.records.record(&active.name);
        let may_split = self.options.splits_stories() && !record.was_split && record.part_of.is_none();
        Ok(match active.record_failure(self.records, &output)? {
            Ok(setback) => {
                if let Some(workers) = self.executor.workers() {
                    workers.forget(key)?;
                }
                let broken_gate = output.broken_gate.map(|command| self.broken_gate(command));
                News::Failed(key.clone(), Setback { broken_gate, may_split, ..setback })
            }
            Err(stop) => News::Interrupted(key.clone(), stop),
        })
    }

    fn broken_gate(&self, command: String) -> BrokenGate {
        let backlog = self.records.backlog();
        let rules = self.options.rules(backlog);
        let tooling = self.options.tooling();
        let baseline = self.memory.baseline.clone().unwrap_or_default();
        let naming = backlog
            .stories
            .iter()
            .filter(|story| rules.plan(story, &tooling, &baseline).names(&command, &tooling));
        BrokenGate { named_by: naming.map(|story| story.key.clone()).collect(), command }
    }
}
