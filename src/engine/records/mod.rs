//! What a run writes down and tells: the journal, the backlog and progress.txt, and its events.

pub mod pinned;
pub mod protect;
pub mod summary;
pub mod trusted;

use std::collections::HashSet;

use anyhow::Result;

use self::protect::Protection;
use super::RunLock;
use super::pins::{pin, unpin};
use super::story::briefing::Known;
use crate::backlog::{Backlog, Story, StoryKey};
use crate::git::{Delta, Objects, Project, TreeId, shelf};
use crate::journal::control::Replier;
use crate::journal::{
    Event, Follower, History, Journal, ListedStory, Lock, RunState, Stamped, Start, Step, StoryName,
    StoryRecord,
};
use crate::process::last_seen::LastSeen;
use crate::report::Reporter;
use crate::settings::{Options, Source};
use crate::tree::{Base, OwnChanges, Owner, SharedEdit, Slot, Tree};

pub struct Records {
    pub project: Project,
    /// The name that the journal knows the backlog by.
    pub backlog_name: String,
    pub files: Protection,
    run: RunState,
    /// What the closing report repeats.
    remarks: Vec<String>,
    journal: Journal,
    reporters: Vec<Box<dyn Reporter>>,
    followers: Vec<Follower>,
    /// The stories whose snapshots have a ref.
    with_refs: HashSet<StoryKey>,
    heartbeat: Option<LastSeen>,
}

impl Records {
    pub fn new(
        journal: Journal,
        backlog_name: String,
        files: Protection,
        reporters: Vec<Box<dyn Reporter>>,
    ) -> Self {
        shelf::serve(&files.project, files.trusted.backlog().for_shelf(&backlog_name));
        let with_refs = journal.history.in_progress().map(|record| record.name.key.clone()).collect();
        Self {
            project: files.project.clone(),
            backlog_name,
            files,
            run: RunState::default(),
            remarks: Vec::new(),
            journal,
            reporters,
            followers: Vec::new(),
            with_refs,
            heartbeat: None,
        }
    }

    /// Opens the records for a person's command while no run is live. The caller must keep the lock for as long as the
    /// records.
    pub fn between_runs(RunLock { lock, journal, .. }: RunLock, options: &Options) -> Result<(Self, Lock)> {
        let mut backlog = match (&options.source, journal.history.latest.clone()) {
            // A prompt loop has no file, so only the journal knows the story of one that has ended.
            (Source::Prompt { .. }, Some(StoryName { key, id, title, .. })) => {
                Backlog::of(vec![Story { key, id, title, ..Story::default() }])
            }
            _ => options.load_backlog()?,
        };
        journal.history.hand_over(&options.backlog_name(), &mut backlog);
        let files = Protection::of(options, backlog)?;
        // The trusted copy of progress.txt must match the file, because an entry is appended to both and is taken back
        // by the copy's length.
        files.trusted.trust()?;
        Ok((Self::new(journal, options.backlog_name(), files, Vec::new()), lock))
    }

    pub fn backlog(&self) -> &Backlog {
        self.files.trusted.backlog()
    }

    pub fn history(&self) -> &History {
        &self.journal.history
    }

    pub fn known(&self) -> Known<'_> {
        Known { name: &self.backlog_name, backlog: self.backlog(), history: self.history() }
    }

    /// Tells the shelf which backlog and stories its new entries belong to.
    pub fn serve_shelf(&self) {
        shelf::serve(&self.project, self.backlog().for_shelf(&self.backlog_name));
    }

    pub fn list_stories(&mut self) {
        self.emit(Event::StoriesChanged { story_list: ListedStory::all_of(self.backlog()) });
    }

    pub fn name_of(&self, story: &Story) -> StoryName {
        StoryName::new(self.backlog_name.clone(), story)
    }

    pub fn record(&self, story: &StoryName) -> StoryRecord {
        self.history().get(story).cloned().unwrap_or_default()
    }

    pub fn emit(&mut self, event: Event) {
        let was_doing = self.run.doing.clone();
        self.run.add(&event, chrono::Local::now());
        if self.run.doing != was_doing || matches!(event, Event::RunStarted { .. }) {
            self.run.doing.write(&self.project.scratch());
        }
        let event = Stamped::now(event);
        if !matches!(event.event, Event::Activity { .. }) {
            // Nothing is resumed from an event. If the disk is full, the next step will say so.
            let _ = self.journal.event(&event);
        }
        self.reporters.iter_mut().for_each(|reporter| reporter.report(&event));
        self.followers.iter_mut().for_each(|follower| follower.send(&event));
    }

    /// Sends this run's events so far, and all later ones, to whoever has asked.
    pub fn add_follower(&mut self, replier: Replier) {
        // An unreadable journal is no reason to end the run. The follower then gets only the later events.
        let mut earlier = Journal::latest_run(&self.project.journal()).unwrap_or_default();
        earlier.extend(self.run.doing.as_events().map(Stamped::now));
        self.followers.push(Follower::new(replier, earlier));
    }

    /// Shows how far the landing of a passed story has got.
    pub fn tell_of_landing(&mut self, story: &Story, how: &str) {
        self.emit(Event::Activity { story: Some(story.id.clone()), text: format!("landing: {how}") });
    }

    pub fn note(&mut self, message: impl Into<String>) {
        self.emit(Event::Note { message: message.into() });
    }

    pub fn warn(&mut self, message: impl Into<String>) {
        self.emit(Event::Warning { message: message.into() });
    }

    /// Warns now, and again in the closing report.
    pub fn remark(&mut self, message: String) {
        self.warn(&message);
        if !self.remarks.contains(&message) {
            self.remarks.push(message);
        }
    }

    pub fn remarks(&mut self, messages: impl IntoIterator<Item = String>) {
        messages.into_iter().for_each(|message| self.remark(message));
    }

    /// Appends to progress.txt, unless a person has switched branch, so that the file on disk is another branch's.
    pub fn add_progress(&mut self, entry: &str) -> Result<()> {
        if self.files.has_person_left()? { Ok(()) } else { self.files.trusted.append(entry) }
    }

    pub fn step(&mut self, step: Step) -> Result<()> {
        self.journal.step(step)
    }

    /// Records where a story starts from. A snapshot that no commit holds gets a ref, or `git gc` could take it.
    pub fn begin_story(&mut self, story: &StoryName, start: Start, tree: &dyn Tree) -> Result<()> {
        self.begin_story_with(story, start, &tree.ledger().checkout().objects)
    }

    fn begin_story_with(&mut self, story: &StoryName, start: Start, objects: &Objects) -> Result<()> {
        let Base { snapshot, head } = &start.base;
        if !start.slot.is_copy() && snapshot.tree != objects.tree_of(head.commit.as_ref())? {
            pin(&self.project, story, Some(&snapshot.tree), None)?;
            self.with_refs.insert(story.key.clone());
        }
        self.step(Step::Began { story: story.clone(), start })
    }

    /// Records that a story is left unfinished. `tree` is the snapshot of the files, and `edits` is the story's change.
    pub fn leave_story(&mut self, story: &StoryName, tree: TreeId, edits: Vec<Delta>) -> Result<()> {
        let base = self.record(story).start.map(|start| start.base.snapshot.tree);
        pin(&self.project, story, base.as_ref(), Some(&tree))?;
        self.with_refs.insert(story.key.clone());
        self.step(Step::Left { story: story.clone(), tree, edits })
    }

    /// Records the step that ends a story, and lets go of its snapshots.
    pub fn end_story(&mut self, story: &StoryName, step: Step) -> Result<()> {
        self.step(step)?;
        if self.with_refs.remove(&story.key) { unpin(&self.project, story) } else { Ok(()) }
    }

    /// Records which uncommitted changes in the user's tree are ralph-flow's, unless the journal already has the same.
    pub fn note_own_changes(&mut self, tree: &dyn Tree) -> Result<()> {
        if tree.slot().is_copy() || *tree.ledger().own_changes() == self.history().own_changes {
            return Ok(());
        }
        self.step(Step::OwnChanges(tree.ledger().own_changes().clone()))
    }

    /// Whether the guard is looking after the shared files. It is for the whole run, except in a pause.
    pub fn is_armed(&self) -> bool {
        self.history().watched.is_some()
    }

    pub fn arm(&mut self) -> Result<()> {
        self.files.arm()?;
        self.heartbeat = Some(LastSeen::start(&self.project.scratch())?);
        self.step(Step::Guarding(self.files.watched.clone()))
    }

    /// Has the guard look after the user's tree, in which stories work from now on.
    pub fn go_in_place(&mut self) -> Result<()> {
        self.reconcile()?;
        self.files.go_in_place();
        self.arm()
    }

    /// Notes that the run is still alive.
    pub fn beat(&mut self) {
        if let Some(heartbeat) = &mut self.heartbeat {
            heartbeat.beat();
        }
    }

    /// Reconciles the shared files one last time, and then stops guarding them, so that the user may edit them.
    pub fn stand_down(&mut self) -> Result<()> {
        if !self.is_armed() {
            return Ok(());
        }
        self.reconcile()?;
        self.step(Step::StoodDown)
    }

    /// Reads the backlog afresh, and undoes what may not be done to the shared files.
    pub fn reconcile(&mut self) -> Result<()> {
        if !self.is_armed() {
            return self.files.trusted.reload();
        }
        let remarks = self.restore_shared_files()?;
        self.remarks(remarks);
        Ok(())
    }

    /// Ends the commit that is under way. If the story has not landed, its marker and its progress entry are taken
    /// back, so that no false pass is on record.
    pub fn end_commit(&mut self, has_landed: bool) -> Result<()> {
        let earlier = self.files.trusted.end_commit(has_landed)?;
        self.reconcile()?;
        let Some((key, was_done)) = earlier.filter(|(key, _)| self.backlog().by_key(key).is_some()) else {
            return Ok(());
        };
        if self.files.has_person_left()? && !was_done {
            self.files.trusted.unmark_elsewhere(&key)
        } else {
            self.files.trusted.mark(&key, was_done)
        }
    }
}

impl Owner for Records {
    fn restore_shared_files(&mut self) -> Result<Vec<String>> {
        let before = self.files.trusted.edits();
        let remarks = self.files.restore(&self.journal.history, None)?;
        if self.files.trusted.edits() != before {
            self.serve_shelf();
            self.list_stories();
        }
        if !self.files.watched.in_copies {
            return Ok(remarks);
        }
        // A story in a copy can't have changed the user's tree, so the remarks go to the run and not to that story.
        self.remarks(remarks);
        Ok(Vec::new())
    }

    fn adopt(&mut self, edit: SharedEdit) -> Result<bool> {
        Ok(self.files.trusted.adopt(&edit)? == Some(true))
    }

    fn base_moved(&mut self, slot: Slot, base: Base) -> Result<()> {
        // A story that is being landed has a plan that no longer depends on its base.
        let mut running = self.history().in_progress().filter(|it| it.is_running() && it.landing.is_none());
        let in_slot = running
            .find_map(|it| Some((it.name.clone(), it.start.clone().filter(|start| start.slot == slot)?)));
        drop(running);
        let Some((story, start)) = in_slot else { return Ok(()) };
        self.begin_story_with(&story, Start { base, ..start }, &Objects::open(&self.project))
    }

    fn byproducts_written(&mut self, deltas: Vec<Delta>) -> Result<()> {
        if deltas.is_empty() { Ok(()) } else { self.step(Step::Written { deltas }) }
    }

    fn own_changes(&mut self) -> Result<OwnChanges> {
        Ok(self.history().own_changes.clone())
    }
}
