//! Taking over what earlier runs left: work that passed uncommitted, half-made landings and unfinished stories.

use anyhow::Result;

use super::Dispatcher;
use super::landing::InFlight;
use crate::backlog::Story;
use crate::base::text;
use crate::engine::jobs::job::LandJob;
use crate::engine::scheduler::News;
use crate::engine::story::active::ActiveStory;
use crate::engine::story::commit::{self, Changed, NotLanded};
use crate::git::{self, Delta, NotCommitted, ShelfId};
use crate::journal::{Event, Landing, Start, Step, StoryName, StoryRecord};
use crate::stop::{self, Reason, Stop};
use crate::tree::land::{self, Landed};
use crate::tree::{Ledger, Slot};
use crate::verify::Failure;

impl Dispatcher<'_, '_, '_> {
    /// Finishes or puts away the work of earlier runs. News from people's requests in the meantime is added to `news`.
    pub(super) fn take_over(&mut self, news: &mut Vec<News>) -> stop::Result<()> {
        self.commit_earlier_work(news)?;
        let mut unfinished: Vec<StoryRecord> = self.records.history().in_progress().cloned().collect();
        unfinished.retain(|record| record.name.backlog == self.records.backlog_name);
        for record in unfinished {
            let name = record.name.clone();
            let Some(story) = name.find_in(self.records.backlog()).cloned() else {
                self.drop_story(&name, &record)?;
                continue;
            };
            if record.landing.is_some() {
                self.finish_landing(&story, record, news)?;
            } else if !story.is_open() {
                self.drop_story(&name, &record)?;
            }
            // The story goes on in a copy, so its edits leave the user's tree.
            if self.records.record(&name).start.is_some() && self.pool.source().is_some() {
                let (mut active, tree) =
                    (ActiveStory { story, name, ..ActiveStory::default() }, self.pool.tree(Slot::USERS)?);
                active.begin(self.records, tree, Default::default())?;
                active.shelve(self.records, tree)?;
            }
        }
        Ok(())
    }

    fn drop_story(&mut self, name: &StoryName, record: &StoryRecord) -> Result<()> {
        let from_copy = record
            .landing
            .as_ref()
            .filter(|_| record.start.as_ref().is_some_and(|start| start.slot.is_copy()));
        let shelf = from_copy.map(|landing| self.shelve_landing(name, landing)).transpose()?.flatten();
        self.records.end_story(name, Step::Dropped { story: name.clone(), shelf })
    }

    /// Starts a landing and waits for it, since no other job has begun yet. People's requests are answered meanwhile.
    fn land_now(&mut self, job: LandJob, story: Option<StoryName>, news: &mut Vec<News>) -> Result<Landed> {
        self.start_landing(job, InFlight::Takeover(story))?;
        loop {
            if let Some(landed) = self.memory.taken_over.take() {
                return Ok(landed);
            }
            news.extend(self.receive()?);
        }
    }

    /// Commits what earlier runs passed without committing, so that it goes before this run's stories.
    fn commit_earlier_work(&mut self, news: &mut Vec<News>) -> stop::Result<()> {
        let passed: Vec<Delta> =
            self.pool.tree(Slot::USERS)?.ledger().own_changes().passed.values().cloned().collect();
        if !self.options.git.commit || passed.is_empty() {
            return Ok(());
        }
        let count = text::counted(passed.len(), "file");
        let earlier = Story {
            id: "earlier".into(),
            title: "Work that passed in earlier runs".into(),
            ..Story::default()
        };
        let landing = Landing { head: self.options.project.head()?, to_commit: passed, ..Landing::default() };
        let job = self.land_job(&earlier, &StoryName::default(), landing, false)?;
        let stop = match self.land_now(job, None, news)? {
            Landed::Done(commit) => {
                if let Some(commit) = &commit {
                    self.records.files.note_own_commit(commit);
                }
                self.records.note(format!("Committed {count} that earlier runs passed."));
                let tree = self.pool.tree(Slot::USERS)?;
                tree.ledger_mut().own_changes_mut().passed.clear();
                git::pins::set_tree(&self.options.project, "passed", None)?;
                return Ok(self.records.note_own_changes(tree)?);
            }
            Landed::FixedByHook(said)
            | Landed::NotCommitted(NotCommitted::ContentRefused(said) | NotCommitted::Failed(said)) => {
                commit::not_committed("Earlier work", &said)
            }
            _ => Stop::halted()
                .unwrap_or_else(|| Stop::resumable(Reason::Blocked, "Somebody else has just committed.")),
        };
        Err(stop.into())
    }

    /// Lands a story that an earlier run verified, if its change still fits the files and the branch.
    fn finish_landing(
        &mut self,
        story: &Story,
        record: StoryRecord,
        news: &mut Vec<News>,
    ) -> stop::Result<()> {
        let StoryRecord { name, start: Some(start), landing: Some(landing), .. } = record else {
            return Ok(());
        };
        let is_from_copy = start.slot.is_copy();
        let tree = self.pool.tree(Slot::USERS)?;
        let Some(refitted) = refit(tree.ledger_mut(), &landing, is_from_copy, self.options.git.commit)?
        else {
            self.records.files.trusted.mark(&story.key, false)?;
            return Ok(self.give_up_landing(&name, start, &landing, None)?);
        };
        let (base, _) = tree.ledger_mut().base_without(None, &landing.on_disk)?;
        tree.begin(base)?;
        self.records.step(Step::Verified { story: name.clone(), landing: refitted.clone() })?;
        let job = self.land_job(story, &name, refitted, is_from_copy)?;
        let outcome = commit::outcome(&story.id, self.land_now(job, Some(name.clone()), news)?);
        let tree = self.pool.tree(Slot::USERS)?;
        commit::finish(self.records, tree, &name, outcome.as_ref())?;
        let failure = match outcome {
            Ok(commit) => {
                self.records.emit(Event::StoryPassed {
                    forecast: None,
                    story: story.id.clone(),
                    title: story.title.clone(),
                    commit,
                });
                return Ok(());
            }
            Err(NotLanded::Stopped(stop)) => {
                self.records.leave_story(&name, tree.ledger().snapshot().tree.clone(), landing.on_disk)?;
                return Err(stop.into());
            }
            Err(NotLanded::Refused(failure) | NotLanded::Again(Changed::ByHook(failure))) => Some(failure),
            Err(NotLanded::Again(_) | NotLanded::Conflict(_) | NotLanded::Overlaps(_)) => None,
        };
        self.records.files.trusted.mark(&story.key, false)?;
        if is_from_copy {
            return Ok(self.give_up_landing(&name, start, &landing, failure)?);
        }
        // A hook may have changed the story's files.
        let start = Start { base: tree.ledger().base().clone(), ..start };
        let landing = Landing { on_disk: tree.ledger().change()?, ..landing };
        Ok(self.give_up_landing(&name, start, &landing, failure)?)
    }

    /// Has the story go on as an unfinished one: from the shelf if it came from a copy, and else from the tree.
    fn give_up_landing(
        &mut self,
        name: &StoryName,
        start: Start,
        landing: &Landing,
        failure: Option<Failure>,
    ) -> Result<()> {
        let is_from_copy = start.slot.is_copy();
        let shelf = if is_from_copy { self.shelve_landing(name, landing)? } else { None };
        let checkout = self.pool.tree(Slot::USERS)?.ledger().checkout();
        // Building the tree fails if some of the files are no longer stored. No edit can then be shown to be the
        // story's.
        let left = checkout.build(&start.base.snapshot.tree, &landing.on_disk).ok();
        let left = left
            .filter(|_| !is_from_copy && landing.on_disk.iter().all(|it| checkout.has_file(it.new.as_ref())));
        self.records.step(Step::Began { story: name.clone(), start })?;
        if let Some(failure) = failure {
            self.records.step(Step::Failed { story: name.clone(), failure, shelf: shelf.clone() })?;
        }
        match left {
            Some(left) => self.records.leave_story(name, left, landing.on_disk.clone()),
            None => self.records.end_story(name, Step::Dropped { story: name.clone(), shelf }),
        }
    }

    /// Moves the work that a copy was landing to the shelf, and takes what had arrived of it out of the user's tree.
    fn shelve_landing(&mut self, name: &StoryName, landing: &Landing) -> Result<Option<ShelfId>> {
        let ledger = self.pool.tree(Slot::USERS)?.ledger_mut();
        let checkout = ledger.checkout();
        let before: Vec<Delta> = landing
            .to_commit
            .iter()
            .filter(|it| checkout.has_file(it.old.as_ref()))
            .map(Delta::reversed)
            .collect();
        let base = checkout.build(&checkout.head_tree()?, &before)?;
        let shelf = ledger.shelve(&name.id, "it passed, but could not land", &base, &landing.to_commit)?;
        if let Some(id) = &shelf {
            self.records
                .remark(format!("{}: it could not land, and its work is on the shelf as {id}.", name.id));
            land::withdraw_untouched(ledger, &landing.on_disk)?;
        }
        Ok(shelf)
    }
}

/// Fits an earlier run's landing to the tree and the branch as they are. Returns `None` if somebody has changed its
/// files, or committed other versions of them.
fn refit(
    ledger: &mut Ledger,
    landing: &Landing,
    is_from_copy: bool,
    commits: bool,
) -> Result<Option<Landing>> {
    let now = ledger.now()?;
    let checkout = ledger.checkout();
    let objects = &checkout.objects;
    let mut on_disk = Vec::new();
    for delta in &landing.on_disk {
        let here = objects.file(&now.snapshot.tree, &delta.path)?;
        if !checkout.has_file(delta.new.as_ref()) || (!is_from_copy && here != delta.new) {
            return Ok(None);
        }
        // A full disk may have left an earlier release's file half written.
        let is_half_written =
            here.is_some() && here != delta.new && objects.is_start_of(here.as_ref(), delta.new.as_ref());
        on_disk.push(if is_half_written { Delta { old: here, ..delta.clone() } } else { delta.clone() });
    }
    let head = checkout.head_tree()?;
    let fits_branch = |delta: &Delta| {
        checkout.has_file(delta.new.as_ref())
            && objects
                .file(&head, &delta.path)
                .is_ok_and(|committed| committed == delta.old || committed == delta.new)
    };
    let fits = !commits || landing.to_commit.iter().all(fits_branch);
    Ok(fits.then(|| Landing { head: now.head, on_disk, ..landing.clone() }))
}
