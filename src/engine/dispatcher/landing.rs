//! Landing a story that has passed: into the user's tree, and into a commit.

use anyhow::Result;

use super::Dispatcher;
use crate::attempt::{AttemptOutput, Verdict};
use crate::backlog::StoryKey;
use crate::base::text;
use crate::engine::commit::{self, Changed, NotLanded};
use crate::engine::job::Job;
use crate::engine::recheck::Checked;
use crate::engine::scheduler::News;
use crate::journal::Event;
use crate::stop::{Reason, Stop};
use crate::tree::{CommitOutcome, NewCommit, Slot};
use crate::workspace::Committer;

/// How often a commit is tried again after somebody else has committed first, and after a hook's fixes.
const MOST_RACES: u32 = 10;
const MOST_HOOK_FIXES: u32 = 2;

impl Dispatcher<'_, '_, '_> {
    pub(super) fn land(&mut self, key: &StoryKey) -> Result<Vec<News>> {
        let slot = self.memory.story(key)?.slot;
        if let Some(tip) = self.pool.tree(slot)?.newer_tip()?
            && !self.settle_on(key, &tip)?
        {
            return Ok(vec![News::TipMoved]);
        }
        let active = self.memory.story(key)?;
        if let Some(obstacle) = commit::obstacle(self.records, active)? {
            return self.not_landed(key, obstacle);
        }
        if let Some(remark) = self.pool.tree(active.slot)?.withhold_left_out()? {
            active.remark(self.records, [remark]);
            return self
                .check_again(key, "without the ignored files that can't go with it")
                .map(|()| Vec::new());
        }
        let landing = match commit::write(self.options, self.records, self.pool, active)? {
            Ok(landing) => landing,
            Err(not_landed) => return self.not_landed(key, not_landed),
        };
        let message =
            self.templates.commit_message(&active.story, &self.records.backlog().project, &landing.body)?;
        self.records.files.trusted.begin_commit(key, true, &landing.entry)?;
        if !self.options.git.commit {
            return self.committed(key, None);
        }
        let commit = NewCommit {
            message,
            deltas: landing.to_commit,
            from_disk: self.records.history().uncommitted_archive().to_vec(),
            parent: landing.head.commit,
            by: Committer::Run,
            timeout: self.options.limits.check_timeout(),
        };
        self.executor.start(Job::Commit(commit), self.pool.lend(Slot::USERS)?, Some(active));
        Ok(Vec::new())
    }

    /// `committed` is `None` in a run that makes no commits.
    pub(super) fn committed(
        &mut self,
        key: &StoryKey,
        committed: Option<CommitOutcome>,
    ) -> Result<Vec<News>> {
        let active = self.memory.story(key)?;
        let name = active.name.clone();
        // The pass wipes out what the earlier attempts have handed on.
        let report = active.report_of_pass(self.records)?;
        let commit = match commit::finish(self.records, self.pool.tree(Slot::USERS)?, &name, committed)? {
            Ok(commit) => commit,
            Err(stopped @ NotLanded::Stopped(_)) => return self.not_landed(key, stopped),
            Err(not_landed) => {
                self.withdraw(key)?;
                return self.not_landed(key, not_landed);
            }
        };
        self.executor.workers().map(|workers| workers.forget(key)).transpose()?;
        let active = self.put_down(key)?;
        let output = active.passed()?;
        let commands = output.findings.checks().filter(|it| it.passed).map(|it| it.command.clone()).collect();
        let checked = active.would_land.clone().filter(|_| active.was_checked_in_queue);
        self.memory.last_in_queue = checked.map(|(_, files)| Checked { files, commands });
        // A gate that this story has made pass guards every story from now on.
        let changed = self.memory.baseline.get_or_insert_default().update(output.baseline.clone());

        self.records.emit(Event::AttemptFinished(report));
        if commit.is_some() && !active.slot.is_worktree() {
            active.name_nested_changes(self.records, self.pool.tree(active.slot)?, "committed");
        }
        self.records.emit(Event::StoryPassed { story: active.story.id, title: active.story.title, commit });
        Ok(vec![News::GatesChanged(changed), News::Landed(key.clone())])
    }

    /// Calls a landing off. A worktree still has the story's files, so they leave the user's tree.
    fn withdraw(&mut self, key: &StoryKey) -> Result<()> {
        let active = self.memory.story(key)?;
        if let Some(landing) = self.records.record(&active.name).landing.filter(|_| active.slot.is_worktree())
        {
            active.remark(self.records, self.pool.tree(Slot::USERS)?.withdraw(&landing.on_disk)?);
        }
        active.begin_again(self.records, self.pool.tree(active.slot)?)
    }

    fn try_again(&mut self, key: &StoryKey, changed: Changed) -> Result<Vec<News>> {
        let active = self.memory.story(key)?;
        active.commit_retries += 1;
        match changed {
            Changed::ByHook(failure) if active.commit_retries > MOST_HOOK_FIXES => {
                return self.not_landed(key, NotLanded::Refused(failure));
            }
            _ if active.commit_retries > MOST_RACES => {
                let message =
                    format!("{} passed, but something else keeps moving the branch.", active.story.id);
                return self.not_landed(key, NotLanded::Stopped(Stop::resumable(Reason::Blocked, message)));
            }
            Changed::ByHook(_) => {
                self.start_job(key, Job::LetHookFix(self.options.limits.check_timeout()))?
            }
            Changed::Branch if active.slot.is_worktree() => {
                self.records.reconcile()?;
                return self.land(key);
            }
            Changed::Branch => self.check_again(key, "on top of what somebody committed meanwhile")?,
        }
        Ok(Vec::new())
    }

    fn not_landed(&mut self, key: &StoryKey, not_landed: NotLanded) -> Result<Vec<News>> {
        let active = self.memory.story(key)?;
        let (verdict, stop) = match not_landed {
            NotLanded::Stopped(stop) => return Ok(vec![News::Interrupted(key.clone(), stop)]),
            NotLanded::Again(changed) => return self.try_again(key, changed),
            NotLanded::Refused(failure) => (Verdict::Fail(failure), None),
            NotLanded::Overlaps(paths) => {
                let reason =
                    format!("it passed, but overlaps your uncommitted work in {}", text::listed(&paths, 10));
                let next_step = "Commit or stash your own changes there, and run again.";
                let stop = Stop::new(Reason::Blocked, format!("{}: {reason}.", active.story.id), next_step);
                (Verdict::Park(reason), Some(News::MustStop(stop)))
            }
        };
        let output = AttemptOutput { end: Ok(verdict), ..active.passed()?.clone() };
        Ok(stop.into_iter().chain([self.attempted(key, output, None)?]).collect())
    }
}
