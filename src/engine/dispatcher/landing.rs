//! Landing a story that has passed: into the user's tree, and into a commit.

use anyhow::{Context, Result};

use super::Dispatcher;
use crate::attempt::{AttemptOutput, Rules, Verdict};
use crate::backlog::{Story, StoryKey};
use crate::base::text;
use crate::engine::commands::revert::Revert;
use crate::engine::jobs::closing::Checked;
use crate::engine::jobs::job::{Job, LandJob};
use crate::engine::records::summary;
use crate::engine::scheduler::News;
use crate::engine::story::commit::{self, Changed, NotLanded};
use crate::engine::story::rebase;
use crate::git::{Commit, Committer};
use crate::journal::control::Replier;
use crate::journal::{Event, Landing, StoryName};
use crate::stop::{Reason, Stop};
use crate::toolchain;
use crate::tree::Slot;
use crate::tree::land::{Delivery, Landed};

/// How often a commit is tried again after somebody else has changed the branch or the story.
const MOST_COMMIT_RETRIES: u32 = 10;
/// How often a commit is tried again after a hook has fixed its files.
const MOST_HOOK_FIXES: u32 = 2;

/// The purpose of the landing that is under way. There is only one at a time.
pub enum InFlight {
    Story(StoryKey),
    /// Landing what an earlier run left: the named story that it had verified, or with `None`, work that it passed and
    /// did not commit.
    Takeover(Option<StoryName>),
    Revert(Box<Revert>, Replier),
}

impl Dispatcher<'_, '_, '_> {
    pub(super) fn land(&mut self, key: &StoryKey) -> Result<Vec<News>> {
        let active = self.memory.story(key)?;
        active.contested.clear();
        if let Some(obstacle) = commit::obstacle(self.records, active)? {
            return self.not_landed(key, obstacle);
        }
        let (head, tree) = (self.options.project.head()?, self.pool.tree(active.slot)?);
        let has_moved = tree.ledger().base().head != head && !self.records.files.watched.keeps_agent_commits;
        match tree.as_copy() {
            Some(copy) if !copy.stands_on_same_as(head.commit.as_ref())? => return Ok(vec![News::TipMoved]),
            None if has_moved => return self.try_again(key, Changed::Branch),
            _ => {}
        }
        let landing = match commit::plan(self.options, self.records, tree, active, head)? {
            Ok(landing) => landing,
            Err(not_landed) => return self.not_landed(key, not_landed),
        };
        let (story, name, slot) = (active.story.clone(), active.name.clone(), active.slot);
        self.records.tell_of_landing(&story, "its work goes into your tree");
        let job = self.land_job(&story, &name, landing, slot.is_copy())?;
        self.start_landing(job, InFlight::Story(key.clone())).map(|()| Vec::new())
    }

    /// Builds the job that lands a story. Only work that `is_from_copy` has files to write into the user's tree.
    pub(super) fn land_job(
        &mut self,
        story: &Story,
        name: &StoryName,
        landing: Landing,
        is_from_copy: bool,
    ) -> Result<LandJob> {
        let files = if is_from_copy { landing.on_disk } else { Vec::new() };
        let setup = Some(self.options.rules(self.records.backlog())).filter(Rules::has_setup);
        if let Some(lock) = files.iter().find(|delta| setup.is_none() && toolchain::is_lock_file(&delta.path))
        {
            self.records.remark(format!(
                "{} has changed. Install the packages in your own tree, or set `setup`.",
                lock.path
            ));
        }
        let timeout = self.options.limits.check_timeout();
        let run_files = self.records.files.reserved()?.run_files;
        let commit = Commit {
            message: text::safe(&self.templates.commit_message(
                story,
                &self.records.backlog().project,
                &landing.body,
            )?),
            parent: landing.head,
            deltas: landing.to_commit,
            from_disk: [&run_files, self.records.history().uncommitted_archive()].concat(),
            by: Committer::Run,
            timeout,
        };
        let commit = self.options.git.commit.then_some(commit);
        let delivery = Delivery { name: name.digest(), files, commit, can_wait: true };
        Ok(LandJob { delivery, setup, source: self.pool.source().cloned() })
    }

    pub(super) fn start_landing(&mut self, job: LandJob, purpose: InFlight) -> Result<()> {
        let active = if let InFlight::Story(key) = &purpose { self.memory.stories.get(key) } else { None };
        self.executor.start(Job::Land(job), self.pool.lend(Slot::USERS)?, active);
        self.memory.landing = Some(purpose);
        Ok(())
    }

    /// Marks done the story whose files have just reached the user's tree. Returns false, and marks nothing, if a
    /// person has meanwhile done something that rules out the landing.
    pub(super) fn mark_landing(&mut self) -> Result<bool> {
        match self.memory.landing.as_ref().context("nothing is being landed")? {
            InFlight::Story(key) => {
                let key = key.clone();
                self.records.reconcile()?;
                let active = self.memory.story(&key)?;
                if commit::obstacle(self.records, active)?.is_some() {
                    return Ok(false);
                }
                for page in active.passed()?.findings.page_results() {
                    let line = format!(
                        "Visual verification of {}: {} {}.",
                        active.story.id,
                        page.command,
                        page.outcome()
                    );
                    self.records.files.trusted.note(&line);
                }
                let landing =
                    self.records.record(&active.name).landing.context("the story is not being landed")?;
                self.records.files.trusted.begin_commit(&key, true, &landing.entry)?;
            }
            InFlight::Takeover(Some(name)) => {
                let landing = self.records.record(name).landing.context("the story is not being landed")?;
                self.records.files.trusted.begin_commit_again(&name.key, &landing.entry)?;
            }
            InFlight::Takeover(None) | InFlight::Revert(..) => {}
        }
        Ok(true)
    }

    pub(super) fn landing_ended(&mut self, landed: Landed) -> Result<Vec<News>> {
        match self.memory.landing.take().context("nothing was being landed")? {
            InFlight::Story(key) => self.story_landed(&key, landed),
            InFlight::Takeover(_) => {
                self.memory.taken_over = Some(landed);
                Ok(Vec::new())
            }
            InFlight::Revert(revert, replier) => self.reverted(*revert, landed, replier),
        }
    }

    fn story_landed(&mut self, key: &StoryKey, landed: Landed) -> Result<Vec<News>> {
        let active = self.memory.story(key)?;
        // The report is made first, because recording the pass forgets the earlier attempts that the report draws on.
        let report = active.report_of_pass(self.records, self.pool.tree(active.slot)?.ledger().checkout())?;
        let outcome = commit::outcome(&active.story.id, landed);
        commit::finish(self.records, self.pool.tree(Slot::USERS)?, &active.name, outcome.as_ref())?;
        let commit = match outcome {
            Ok(commit) => commit,
            Err(stopped @ NotLanded::Stopped(_)) => return self.not_landed(key, stopped),
            // In place the work can't be checked on somebody else's commit, so the next run lands it there.
            Err(moved @ NotLanded::Again(Changed::Branch))
                if !active.slot.is_copy() && commit::obstacle(self.records, active)?.is_none() =>
            {
                return self.not_landed(key, moved);
            }
            Err(not_landed) => {
                active.begin_again(self.records, self.pool.tree(active.slot)?)?;
                return self.not_landed(key, not_landed);
            }
        };
        if let Some(workers) = self.executor.workers() {
            workers.forget(key)?;
        }
        let active = self.release_story(key)?;
        let output = active.passed()?;
        let commands = output.findings.checks().filter(|it| it.passed).map(|it| it.command.clone()).collect();
        let checked = active.would_land.clone().filter(|_| active.was_checked_in_queue && commit.is_some());
        self.memory.last_in_queue = checked.map(|commit| Checked { commit, commands });
        // A gate that this story has made pass guards every story from now on.
        let changed = self.memory.baseline.get_or_insert_default().update(output.baseline.clone());
        self.records.emit(Event::AttemptFinished(report));
        let tree = self.pool.tree(active.slot)?;
        let is_as_checked = match active.would_land.as_ref().zip(commit.as_ref()) {
            Some((planned, made)) if self.scheduler.policy.jobs > 1 => {
                tree.ledger().hold_same_work(planned, made)?
            }
            _ => true,
        };
        match tree.as_copy() {
            Some(copy) => active.remark(self.records, copy.put_away_left_out()?),
            None if commit.is_some() => active.tell_of_nested_changes(self.records, tree, "committed"),
            None => {}
        }
        let Story { id: story, title, .. } = active.story;
        let forecast = summary::forecast(self.records, &story).filter(|_| self.options.story.is_none());
        self.records.emit(Event::StoryPassed { story, title, commit, forecast });
        let news = [News::GatesChanged(changed), News::Landed(key.clone())];
        Ok(news.into_iter().chain((!is_as_checked).then_some(News::TipMoved)).collect())
    }

    fn try_again(&mut self, key: &StoryKey, changed: Changed) -> Result<Vec<News>> {
        let active = self.memory.story(key)?;
        active.commit_retries += 1;
        let stop = |what: &str| {
            NotLanded::Stopped(Stop::resumable(
                Reason::Blocked,
                format!("{} passed, but {what}.", active.story.id),
            ))
        };
        match changed {
            Changed::ByHook(failure) if active.commit_retries > MOST_HOOK_FIXES => {
                return self.not_landed(key, NotLanded::Refused(failure));
            }
            _ if active.commit_retries > MOST_COMMIT_RETRIES => {
                let stop = stop("something else keeps changing the branch or the story");
                return self.not_landed(key, stop);
            }
            Changed::ByHook(_) => {
                self.start_job(key, Job::LetHookFix(self.options.limits.check_timeout()))?
            }
            Changed::Story => {
                let story =
                    active.name.find_in(self.records.backlog()).context("the story has left the backlog")?;
                (active.story, active.name) = (story.clone(), self.records.name_of(story));
                active.begin_again(self.records, self.pool.tree(active.slot)?)?;
                let answer = active.passed()?.answer.clone();
                self.judge(key, answer)?;
            }
            Changed::Branch if active.slot.is_copy() || commit::obstacle(self.records, active)?.is_some() => {
                self.records.reconcile()?;
                return self.land(key);
            }
            Changed::Branch => {
                let stop = stop("somebody else has moved the branch while it worked in place");
                return self.not_landed(key, stop);
            }
        }
        Ok(Vec::new())
    }

    fn not_landed(&mut self, key: &StoryKey, not_landed: NotLanded) -> Result<Vec<News>> {
        let active = self.memory.story(key)?;
        let (verdict, stop) = match not_landed {
            NotLanded::Stopped(stop) => return Ok(vec![News::Interrupted(key.clone(), stop)]),
            NotLanded::Again(changed) => return self.try_again(key, changed),
            NotLanded::Refused(failure) => (Verdict::Fail(failure), None),
            NotLanded::Conflict(theirs) => {
                let failure = rebase::conflict_with_user(self.pool.tree(active.slot)?.ledger(), &theirs);
                return self.collided(key, failure, &theirs).map(|news| vec![news]);
            }
            NotLanded::Overlaps(paths) => {
                let reason =
                    format!("it passed, but overlaps your uncommitted work in {}", text::listed(&paths, 10));
                let next_step = "Commit or stash your own changes there, and run again.";
                let stop = Stop::new(Reason::Blocked, format!("{}: {reason}.", active.story.id), next_step);
                (Verdict::Park(reason), Some(News::MustStop(stop)))
            }
        };
        let output = AttemptOutput { end: Ok(verdict), ..active.passed()?.clone() };
        Ok(stop.into_iter().chain([self.attempted(key, output)?]).collect())
    }
}
