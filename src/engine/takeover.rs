//! What earlier runs left: work that passed uncommitted, half-made landings and unfinished stories.
//!
//! This comes before any job has started, so its commits hold nothing up.

use anyhow::Result;

use super::commit::{self, Changed, NotLanded};
use super::records::Records;
use super::story::ActiveStory;
use crate::attempt::Templates;
use crate::backlog::Story;
use crate::base::text;
use crate::journal::{Event, Landing, Start, Step, StoryName, StoryRecord};
use crate::settings::Options;
use crate::stop::{self, Reason, Stop};
use crate::tree::{CommitOutcome, NewCommit, Tree};
use crate::verify::Failure;
use crate::workspace::{Committed, Committer, Delta};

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
            match name.find_in(self.records.backlog()).cloned() {
                Some(story) if record.landing.is_some() => self.finish_landing(story, record)?,
                // Its edits would be in the way when a worktree's version of it lands.
                Some(story) if story.is_open() && self.options.git.worktree => {
                    let active = ActiveStory { story, name, ..ActiveStory::default() };
                    active.begin(self.records, self.users_tree, Default::default())?;
                    active.shelve(self.records, self.users_tree)?;
                }
                Some(story) if story.is_open() => {}
                _ => self.records.end_story(&name, Step::Dropped { story: name.clone(), shelf: None })?,
            }
        }
        Ok(())
    }

    /// `on_disk` is the same change as the user's tree has it.
    fn commit(
        &mut self,
        story: &Story,
        body: &str,
        deltas: &[Delta],
        on_disk: &[Delta],
    ) -> Result<CommitOutcome> {
        let base = self.users_tree.base_without(None, on_disk, &mut Vec::new())?;
        let commit = NewCommit {
            message: self.templates.commit_message(story, &self.records.backlog().project, body)?,
            deltas: deltas.to_vec(),
            from_disk: self.records.history().uncommitted_archive().to_vec(),
            parent: base.head.commit.clone(),
            by: Committer::Run,
            timeout: self.options.limits.check_timeout(),
        };
        self.users_tree.begin(base)?;
        let (outcome, written) = self.users_tree.commit(self.records, &commit)?;
        self.records.remarks(written.remarks);
        Ok(outcome)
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
        match self.commit(&earlier, "", &passed, &[])? {
            CommitOutcome::Git(Committed::Made(commit)) => self.records.files.note_own_commit(&commit),
            CommitOutcome::Git(Committed::Halted) => {
                return Stop::halted().map_or(Ok(()), |stop| Err(stop.into()));
            }
            CommitOutcome::Git(Committed::ContentRefused(said) | Committed::Failed(said))
            | CommitOutcome::FixedByHook(said) => {
                return Err(commit::not_committed("Earlier work", &said).into());
            }
            CommitOutcome::BranchMoved => {
                return Err(Stop::resumable(Reason::Blocked, "Somebody else has just committed.").into());
            }
        }
        self.records
            .note(format!("Committed {} that earlier runs passed.", text::counted(passed.len(), "file")));
        self.users_tree.own_changes_mut().passed.clear();
        self.options.project.pin("passed", None)?;
        Ok(self.records.note_own_changes(self.users_tree)?)
    }

    /// Lands a story that an earlier run verified, if its files are still as they were verified.
    fn finish_landing(&mut self, story: Story, record: StoryRecord) -> stop::Result<()> {
        let StoryRecord { name, start: Some(start), landing: Some(landing), .. } = record else {
            return Ok(());
        };
        let head = self.users_tree.now()?.head;
        let Some(unwritten) = self.unwritten(&landing, start.slot.is_worktree())? else {
            self.records.files.trusted.mark(&story.key, false)?;
            return Ok(self.give_up_landing(&name, start, &landing, None)?);
        };
        self.users_tree.receive(&unwritten, None)?;
        let landing = Landing { head, ..landing };
        self.records.step(Step::Verified { story: name.clone(), landing: landing.clone() })?;
        self.records.files.trusted.begin_commit_again(&story.key, &landing.entry)?;
        let commits = self.options.git.commit;
        let committed = commits
            .then(|| self.commit(&story, &landing.body, &landing.to_commit, &landing.on_disk))
            .transpose()?;
        let failure = match commit::finish(self.records, self.users_tree, &name, committed)? {
            Ok(commit) => {
                self.records.emit(Event::StoryPassed { story: story.id, title: story.title, commit });
                return Ok(());
            }
            Err(NotLanded::Stopped(stop)) => {
                self.records.leave_story(&name, self.users_tree.snapshot().tree.clone(), landing.on_disk)?;
                return Err(stop.into());
            }
            Err(NotLanded::Refused(failure) | NotLanded::Again(Changed::ByHook(failure))) => Some(failure),
            Err(NotLanded::Again(_) | NotLanded::Overlaps(_)) => None,
        };
        if start.slot.is_worktree() {
            self.give_up_landing(&name, start, &landing, failure)?;
            let remark = self.users_tree.withdraw(&landing.on_disk)?;
            self.records.remarks(remark);
            return Ok(());
        }
        // A hook may have changed the story's files.
        let start = Start { base: self.users_tree.base().clone(), ..start };
        let landing = Landing { on_disk: self.users_tree.change()?, ..landing };
        Ok(self.give_up_landing(&name, start, &landing, failure)?)
    }

    /// Has the story go on as an unfinished one. Its worktree is gone, so work from there goes to the shelf.
    fn give_up_landing(
        &mut self,
        name: &StoryName,
        start: Start,
        landing: &Landing,
        failure: Option<Failure>,
    ) -> Result<()> {
        let checkout = self.users_tree.checkout();
        let is_from_worktree = start.slot.is_worktree();
        let mut shelf = None;
        if is_from_worktree {
            let base = checkout.objects.tree_of(landing.head.commit.as_ref())?;
            shelf = self.users_tree.shelve(
                &name.id,
                "it passed, but could not land",
                &base,
                &landing.to_commit,
            )?;
            self.records.remarks(
                shelf.iter().map(|id| {
                    format!("{}: it could not land, and its work is on the shelf as {id}.", name.id)
                }),
            );
        }
        // That fails if `git gc` has taken some of the files, and then no edit can be shown to be the story's.
        let left =
            checkout.build(&start.base.snapshot.tree, &landing.on_disk).ok().filter(|_| !is_from_worktree);
        self.records.step(Step::Began { story: name.clone(), start })?;
        if let Some(failure) = failure {
            self.records.step(Step::Failed { story: name.clone(), failure, shelf: shelf.clone() })?;
        }
        match left {
            Some(left) => self.records.leave_story(name, left, landing.on_disk.clone()),
            None => self.records.end_story(name, Step::Dropped { story: name.clone(), shelf }),
        }
    }

    /// The part of a landing that has yet to reach the user's tree. `None` if somebody has changed its files.
    fn unwritten(&self, landing: &Landing, is_from_worktree: bool) -> Result<Option<Vec<Delta>>> {
        let checkout = self.users_tree.checkout();
        let objects = &checkout.objects;
        let mut unwritten = Vec::new();
        for delta in &landing.on_disk {
            let here = objects.file(&checkout.last_snapshot().tree, &delta.path)?;
            if here == delta.new {
                continue;
            }
            // A kill or a full disk can leave a file removed or half written.
            let is_untouched = here == delta.old || objects.is_start_of(here.as_ref(), delta.new.as_ref());
            if !is_from_worktree || !is_untouched || !checkout.has_file(delta.new.as_ref()) {
                return Ok(None);
            }
            unwritten.push(Delta { old: here, ..delta.clone() });
        }
        let head = checkout.head_tree()?;
        let fits_branch = |delta: &Delta| {
            checkout.has_file(delta.new.as_ref())
                && objects
                    .file(&head, &delta.path)
                    .is_ok_and(|committed| committed == delta.old || committed == delta.new)
        };
        Ok((!self.options.git.commit || landing.to_commit.iter().all(fits_branch)).then_some(unwritten))
    }
}
