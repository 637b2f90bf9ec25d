//! Recording what jobs and people say, and turning it into news for the scheduler.

use std::time::Duration;

use anyhow::{Context, Result};

use super::Dispatcher;
use crate::attempt::{AttemptOutput, Progress, Verdict};
use crate::backlog::{StoryId, StoryKey};
use crate::engine::executor::{Message, Question};
use crate::engine::job::Done;
use crate::engine::recheck;
use crate::engine::scheduler::{BrokenGate, News, Setback};
use crate::engine::story_job::StoryDone;
use crate::journal::Event;
use crate::journal::control::Request;
use crate::stop::Stop;
use crate::tree::Owner;
use crate::workspace::ShelfId;

/// How often a dispatcher that hears nothing, as in a pause, looks for a signal.
const TICK: Duration = Duration::from_millis(50);

impl Dispatcher<'_, '_, '_> {
    /// Deals with the next message. Most of them are no news to the scheduler.
    pub(super) fn receive(&mut self) -> Result<Vec<News>> {
        self.records.beat();
        self.pool.keep_up()?;
        let may_write = !self.records.files.trusted.is_committing();
        let postponed =
            (may_write && !self.memory.postponed.is_empty()).then(|| self.memory.postponed.remove(0));
        let Some(message) = postponed.or_else(|| self.inbox.recv_timeout(TICK).ok()) else {
            return Ok(Vec::from_iter(Stop::halted().map(News::Halted)));
        };
        match message {
            Message::Progress(story, progress) => self.tell(story, progress),
            Message::Question(question) => self.answer(question),
            Message::FromPerson(Request::Story(_), _)
            | Message::Finished(_, Ok((_, Done::Story(StoryDone::Drafted(_)))))
                if !may_write =>
            {
                self.memory.postponed.push(message)
            }
            Message::FromPerson(request, replier) => return self.handle(request, replier),
            Message::Finished(story, finished) => {
                let (mut tree, done) = finished?;
                if !tree.slot().is_worktree() && std::mem::take(&mut self.memory.is_users_tree_stale) {
                    tree.distrust_last_scan();
                }
                if story.is_none() {
                    self.pool.release(tree.slot());
                }
                self.pool.put_back(*tree);
                let news = self.finished(story, done)?;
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
            (progress, story) => self.records.emit(Event::of_progress(story, progress)),
        }
    }

    /// An error goes to the job that asked, and comes back as its fault.
    fn answer(&mut self, question: Question) {
        let records = &mut *self.records;
        match question {
            Question::RestoreSharedFiles(reply) => _ = reply.send(records.restore_shared_files()),
            Question::BaseMoved(slot, base, reply) => _ = reply.send(records.base_moved(slot, base)),
            Question::ByproductsWritten(deltas, reply) => _ = reply.send(records.byproducts_written(deltas)),
            Question::Adopt(edit, reply) => match records.files.trusted.adopt(&edit).transpose() {
                Some(adopted) => _ = reply.send(adopted),
                None => self.memory.postponed.push(Message::Question(Question::Adopt(edit, reply))),
            },
        }
    }

    fn finished(&mut self, story: Option<StoryKey>, done: Done) -> Result<Vec<News>> {
        let story = story.context("the job was for no story");
        Ok(match done {
            Done::Prepared(Ok(baseline)) => {
                let changed = self.memory.baseline.get_or_insert_default().update(baseline);
                vec![News::GatesChanged(changed), News::Prepared(Ok(()))]
            }
            Done::Prepared(Err(stop)) => vec![News::Prepared(Err(stop))],
            Done::Closed(Ok(broken)) => vec![News::Closed(Ok(recheck::reopen(self.records, broken)?))],
            Done::Closed(Err(stop)) => vec![News::Closed(Err(stop))],
            Done::SetUp(Ok(failed)) => Vec::from_iter(self.set_up(&story?, failed)?),
            Done::SetUp(Err(stop)) => vec![News::Interrupted(story?, stop)],
            Done::FixedByHook => {
                self.check_again(&story?, "with what the pre-commit hook fixed").map(|()| Vec::new())?
            }
            Done::Story(StoryDone::Attempted(output)) => vec![self.attempted(&story?, *output, None)?],
            Done::Story(StoryDone::CheckedAgain(output)) => vec![self.checked_again(&story?, *output)?],
            Done::Story(StoryDone::Drafted(Ok(draft))) => vec![self.drafted(&story?, draft)?],
            Done::Story(StoryDone::Drafted(Err(stop))) => vec![News::Interrupted(story?, stop)],
            Done::Committed(committed) => self.committed(&story?, Some(committed))?,
        })
    }

    /// `shelf` is where the attempt's edits are, if they have had to leave the tree.
    pub(super) fn attempted(
        &mut self,
        key: &StoryKey,
        mut output: AttemptOutput,
        shelf: Option<ShelfId>,
    ) -> Result<News> {
        let active = self.memory.story(key)?;
        if output.end == Ok(Verdict::Pass) {
            active.passed = Some(output);
            return Ok(News::Passed(key.clone()));
        }
        if let (Ok(Verdict::Park(_)), Some(failure)) = (&output.end, active.overtaken(self.records)) {
            // The answer to its question may be here already.
            output.end = Ok(Verdict::Fail(failure));
        }
        let record = self.records.record(&active.name);
        let may_split = self.options.splits_stories() && !record.was_split && record.part_of.is_none();
        Ok(match active.record_failure(self.records, &output, shelf)? {
            Ok(setback) => {
                self.executor.workers().map(|workers| workers.forget(key)).transpose()?;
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
