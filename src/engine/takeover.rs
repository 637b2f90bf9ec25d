//! What earlier runs left: work that passed uncommitted, half-made landings and unfinished stories.
//!
//! This comes before any job has started, so its commits hold nothing up.

use anyhow::Result;

use super::commit::{self, NotLanded};
use super::records::Records;
use super::story::ActiveStory;
use crate::attempt::Templates;
use crate::backlog::Story;
use crate::base::text;
use crate::journal::{Event, Landing, Step, StoryRecord};
use crate::settings::Options;
use crate::stop::{self, Stop};
use crate::tree::Tree;
use crate::workspace::{Committed, Delta, TreeId};

pub struct Takeover<'a> {
    pub options: &'a Options,
    pub templates: &'a Templates,
    pub records: &'a mut Records,
    pub users_tree: &'a mut Tree,
}

impl Takeover<'_> {
    pub fn run(mut self) -> stop::Result<()> {
        self.commit_earlier_work()?;
        let mut unfinished: Vec<StoryRecord> = self.records.history().in_progress().cloned().collect();
        unfinished.retain(|record| record.name.backlog == self.records.backlog_name);
        for record in unfinished {
            let name = record.name.clone();
            let story =
                self.records.backlog().by_key(&name.key).filter(|story| story.title == name.title).cloned();
            match story {
                Some(story) if record.landing.is_some() => self.finish_landing(story, record)?,
                // Its edits would be in the way when a worktree's version of it lands.
                Some(story) if !story.done && self.options.git.worktree => {
                    let active = ActiveStory { story, name, ..ActiveStory::default() };
                    active.begin(self.records, self.users_tree, Default::default())?;
                    active.shelve(self.records, self.users_tree)?;
                }
                Some(story) if !story.done => {}
                _ => self.records.end_story(&name, Step::Dropped { story: name.clone(), shelf: None })?,
            }
        }
        Ok(())
    }

    fn commit(&mut self, story: &Story, deltas: &[Delta]) -> Result<Committed> {
        let message = self.templates.commit_message(story, &self.records.backlog().project)?;
        self.users_tree.begin_here()?;
        let timeout = self.options.limits.check_timeout();
        let (committed, written) = self.users_tree.commit(self.records, &message, deltas, timeout)?;
        written.remarks.into_iter().for_each(|remark| self.records.remark(remark));
        Ok(committed)
    }

    /// Commits what earlier runs passed without committing, so that it goes before this run's stories.
    fn commit_earlier_work(&mut self) -> stop::Result<()> {
        let passed: Vec<Delta> = self.users_tree.own_changes().passed.values().cloned().collect();
        if !self.options.git.commit || passed.is_empty() {
            return Ok(());
        }
        let earlier = Story {
            id: "earlier".into(),
            title: "Work that passed in earlier runs".into(),
            ..Story::default()
        };
        match self.commit(&earlier, &passed)? {
            Committed::Made(_) => {}
            Committed::ContentRefused(said) | Committed::Failed(said) => {
                return Err(commit::not_committed("Earlier work", &said).into());
            }
            Committed::Halted => return Stop::halted().map_or(Ok(()), |stop| Err(stop.into())),
        }
        self.records
            .note(format!("Committed {} that earlier runs passed.", text::counted(passed.len(), "file")));
        self.users_tree.own_changes_mut().passed.clear();
        self.options.project.pin("passed", None)?;
        Ok(self.records.note_own_changes(self.users_tree)?)
    }

    /// Lands a story that an earlier run verified, if its files are still as they were verified.
    fn finish_landing(&mut self, story: Story, record: StoryRecord) -> stop::Result<()> {
        let StoryRecord { name, start: Some(start), landing: Some(landing), left, mut failure, .. } = record
        else {
            return Ok(());
        };
        let now = self.users_tree.now()?;
        let left = left.unwrap_or(now.snapshot.tree);
        if let Some(unwritten) = self.unwritten(&landing, start.slot.is_worktree())? {
            self.users_tree.receive(&unwritten, None)?;
            let landing = Landing { head: now.head, ..landing };
            self.records.step(Step::Began { story: name.clone(), start: start.clone() })?;
            self.records.step(Step::Verified { story: name.clone(), landing: landing.clone() })?;
            self.records.files.trusted.begin_landing_again(&story.key, &landing.entry)?;
            let committed =
                self.options.git.commit.then(|| self.commit(&story, &landing.to_commit)).transpose()?;
            match commit::finish(self.records, self.users_tree, &name, committed)? {
                Ok(commit) => {
                    self.records.emit(Event::StoryPassed { story: story.id, title: story.title, commit });
                    return Ok(());
                }
                Err(NotLanded::Stopped(stop)) => {
                    self.records.leave_story(&name, left)?;
                    return Err(stop.into());
                }
                Err(NotLanded::Refused(refusal)) => failure = Some(refusal),
                Err(NotLanded::Overlaps(_)) => {}
            }
        }
        self.records.files.trusted.mark(&story.key, false)?;
        if start.slot.is_worktree() {
            return Ok(self.records.end_story(&name, Step::Dropped { story: name.clone(), shelf: None })?);
        }
        // It goes on as an unfinished story.
        self.records.step(Step::Began { story: name.clone(), start })?;
        if let Some(failure) = failure {
            self.records.step(Step::Failed { story: name.clone(), failure, shelf: None })?;
        }
        Ok(self.records.step(Step::Left { story: name, tree: left })?)
    }

    /// The part of a landing that has yet to reach the user's tree. `None` if somebody has changed its files.
    fn unwritten(&self, landing: &Landing, is_from_worktree: bool) -> Result<Option<Vec<Delta>>> {
        let checkout = self.users_tree.checkout();
        let (now, head) = (&checkout.last_snapshot().tree, &checkout.head_tree()?);
        let has = |tree: &TreeId, delta: &Delta| {
            checkout.objects.file(tree, &delta.path).is_ok_and(|it| it == delta.new)
        };
        let unwritten: Vec<Delta> =
            landing.on_disk.iter().filter(|delta| !has(now, delta)).cloned().collect();
        let fits_tree = unwritten.iter().all(|delta| is_from_worktree && has(now, &delta.reversed()));
        let fits_branch = !self.options.git.commit
            || landing.to_commit.iter().all(|delta| has(head, delta) || has(head, &delta.reversed()));
        Ok((fits_tree && fits_branch).then_some(unwritten))
    }
}
