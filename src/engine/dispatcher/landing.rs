//! Landing a story that has passed: onto the tip of the branch, into the user's tree, and into a commit.

use anyhow::Result;

use super::Dispatcher;
use crate::attempt::{AttemptInput, AttemptOutput, Stage, Verdict};
use crate::backlog::StoryKey;
use crate::base::text;
use crate::engine::commit::{self, NotLanded};
use crate::engine::job::Job;
use crate::engine::rebase;
use crate::engine::scheduler::News;
use crate::journal::{AttemptReport, Event};
use crate::stop::{Reason, Stop};
use crate::tree::Slot;
use crate::workspace::{CommitId, Committed};

impl Dispatcher<'_, '_, '_> {
    pub(super) fn land(&mut self, key: &StoryKey) -> Result<Vec<News>> {
        let active = self.memory.story(key)?;
        if let Some(tip) = self.pool.tree(active.slot)?.newer_tip()? {
            return self.move_to_tip(key, &tip).map(Vec::from_iter);
        }
        let landing = match commit::write(self.options, self.records, self.pool, active)? {
            Ok(landing) => landing,
            Err(not_landed) => return self.not_landed(key, not_landed),
        };
        let message = self.templates.commit_message(&active.story, &self.records.backlog().project)?;
        self.records.files.trusted.begin_landing(key, &landing.entry)?;
        if !self.options.git.commit {
            return self.committed(key, None);
        }
        let job =
            Job::Commit { message, deltas: landing.to_commit, timeout: self.options.limits.check_timeout() };
        self.executor.start(job, self.pool.lend(Slot::USERS)?, Some(active));
        Ok(Vec::new())
    }

    /// Puts the story on top of what has landed meanwhile, and has its commands run again there.
    fn move_to_tip(&mut self, key: &StoryKey, tip: &CommitId) -> Result<Option<News>> {
        let active = self.memory.story(key)?;
        let passed = active.passed()?.clone();
        let tree = self.pool.tree(active.slot)?;
        if let Some(conflict) = rebase::onto(tip, active, self.records, tree, &passed.files)? {
            let output = AttemptOutput { end: Ok(Verdict::Fail(conflict.failure)), ..passed };
            return self.attempted(key, output, conflict.shelf).map(Some);
        }
        let mut earlier = passed.findings.all;
        earlier.retain(|finding| !Stage::ON_NEW_TIP.contains(&finding.stage));
        let input = AttemptInput { stages: Stage::ON_NEW_TIP.to_vec(), earlier, ..self.input(key)? };
        self.start_job(key, Job::CheckOnNewTip(input.into(), passed.answer)).map(|()| None)
    }

    pub(super) fn checked_on_new_tip(&mut self, key: &StoryKey, mut output: AttemptOutput) -> Result<News> {
        if let Ok(Verdict::Fail(failure)) = &mut output.end {
            failure
                .detail
                .insert_str(0, "It passed alone, but not on top of the stories that landed meanwhile.\n\n");
        }
        output.remarks.splice(..0, self.memory.story(key)?.passed()?.remarks.clone());
        self.attempted(key, output, None)
    }

    /// `committed` is `None` in a run that makes no commits.
    pub(super) fn committed(&mut self, key: &StoryKey, committed: Option<Committed>) -> Result<Vec<News>> {
        let name = self.memory.story(key)?.name.clone();
        let commit = match commit::finish(self.records, self.pool.tree(Slot::USERS)?, &name, committed)? {
            Ok(commit) => commit,
            Err(not_landed) => return self.not_landed(key, not_landed),
        };
        let active = self.put_down(key)?;
        let output = active.passed()?;
        // A gate that this story has made pass guards every story from now on.
        let fixed = output
            .gates
            .iter()
            .filter(|(_, command)| output.findings.checks().any(|it| it.command == **command));
        self.memory.baseline.get_or_insert_default().extend(fixed.map(|(gate, _)| (*gate, None)));

        self.records.emit(Event::AttemptFinished(AttemptReport {
            passed: true,
            ..active.report(self.records, output)
        }));
        if commit.is_some() {
            active.name_nested_changes(self.records, self.pool.tree(active.slot)?, "committed");
        }
        self.records.emit(Event::StoryPassed { story: active.story.id, title: active.story.title, commit });
        Ok(vec![News::Landed(key.clone())])
    }

    fn not_landed(&mut self, key: &StoryKey, not_landed: NotLanded) -> Result<Vec<News>> {
        let active = self.memory.story(key)?;
        let (verdict, stop) = match not_landed {
            NotLanded::Stopped(stop) => return Ok(vec![News::Interrupted(key.clone(), stop)]),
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
