//! What a run writes down and tells: the journal, the backlog and progress.txt, and its events.

use std::collections::HashSet;

use anyhow::Result;

use super::RunLock;
use super::briefing::Known;
use super::protect::Protection;
use super::summary::Results;
use crate::backlog::{Backlog, Story, StoryKey};
use crate::journal::control::Replier;
use crate::journal::{
    Event, Follower, History, Journal, ListedStory, Lock, Stamped, Start, Step, StoryName, StoryRecord,
};
use crate::process::last_seen::Heartbeat;
use crate::report::Reporter;
use crate::settings::{Options, Source};
use crate::tree::{Base, Owner, SharedEdit, Slot, Tree};
use crate::workspace::{Delta, Objects, Project, TreeId, shelf};

pub struct Records {
    pub project: Project,
    /// The name that the journal knows the backlog by.
    pub backlog_name: String,
    pub files: Protection,
    pub results: Results,
    journal: Journal,
    reporters: Vec<Box<dyn Reporter>>,
    followers: Vec<Follower>,
    /// The stories whose snapshots have a ref.
    with_refs: HashSet<StoryKey>,
    heartbeat: Option<Heartbeat>,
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
            results: Results::default(),
            journal,
            reporters,
            followers: Vec::new(),
            with_refs,
            heartbeat: None,
        }
    }

    /// For a person's command. The lock must be kept for as long as the records are.
    pub fn between_runs(RunLock { lock, journal, .. }: RunLock, options: &Options) -> Result<(Self, Lock)> {
        let mut backlog = match (&options.source, journal.history.latest.clone()) {
            // Only the journal knows a loop that has ended.
            (Source::Prompt { .. }, Some(StoryName { key, id, title, .. })) => {
                Backlog::of(vec![Story { key, id, title, ..Story::default() }])
            }
            _ => options.load_backlog()?,
        };
        journal.history.hand_over(&options.backlog_name(), &mut backlog);
        let files = Protection::of(options, backlog)?;
        // What is appended goes to the copy too, and is taken back by the copy's length.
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

    /// Tells the shelf whose work it is given from now on.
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
        self.results.note(&event);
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
        // A follower is not worth the run, and can do with the later events alone.
        let earlier = Journal::latest_run(&self.project.journal()).unwrap_or_default();
        self.followers.push(Follower::new(replier, earlier));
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
        if !self.results.remarks.contains(&message) {
            self.results.remarks.push(message);
        }
    }

    pub fn remarks(&mut self, messages: impl IntoIterator<Item = String>) {
        messages.into_iter().for_each(|message| self.remark(message));
    }

    /// Appends to progress.txt, unless the file on disk is now another branch's.
    pub fn add_progress(&mut self, entry: &str) -> Result<()> {
        if self.files.has_person_left()? { Ok(()) } else { self.files.trusted.append(entry) }
    }

    pub fn step(&mut self, step: Step) -> Result<()> {
        self.journal.step(step)
    }

    /// Records where a story starts from. A snapshot that no commit holds gets a ref, or `git gc` could take it.
    pub fn begin_story(&mut self, story: &StoryName, start: Start, tree: &Tree) -> Result<()> {
        self.begin_story_with(story, start, &tree.checkout().objects)
    }

    fn begin_story_with(&mut self, story: &StoryName, start: Start, objects: &Objects) -> Result<()> {
        let Base { snapshot, head } = &start.base;
        if snapshot.tree != objects.tree_of(head.commit.as_ref())? {
            pin(&self.project, story, Some(&snapshot.tree), None)?;
            self.with_refs.insert(story.key.clone());
        }
        self.step(Step::Began { story: story.clone(), start })
    }

    /// Keeps a tree with the files of a story's commit safe from `git gc`, until the story ends.
    pub fn pin_commit(&mut self, story: &StoryName, files: &TreeId) -> Result<()> {
        self.with_refs.insert(story.key.clone());
        self.project.pin(&pin_name("commit", story), Some(files))
    }

    /// Records that a story is put down unfinished, with these files and these edits in them.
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

    /// Records which uncommitted changes in the user's tree are ours, if the journal has them otherwise.
    pub fn note_own_changes(&mut self, tree: &Tree) -> Result<()> {
        if tree.slot().is_worktree() || *tree.own_changes() == self.history().own_changes {
            return Ok(());
        }
        self.step(Step::OwnChanges(tree.own_changes().clone()))
    }

    /// Whether the guard is looking after the shared files. It is for the whole run, except in a pause.
    pub fn is_armed(&self) -> bool {
        self.history().watched.is_some()
    }

    pub fn arm(&mut self) -> Result<()> {
        self.files.arm()?;
        self.heartbeat = Some(Heartbeat::start(&self.project.scratch())?);
        self.step(Step::Guarding(self.files.watched.clone()))
    }

    /// Notes that the run is still alive.
    pub fn beat(&mut self) {
        self.heartbeat.iter_mut().for_each(Heartbeat::beat);
    }

    /// Has a last look at the shared files, and then leaves them to the user.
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

    /// Takes a story's marker and entry back if it has not landed, so that no false pass is on record.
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

/// Keeps a story's first tree, and the one that it was left at, safe from `git gc`. `None` lets one go.
pub fn pin(project: &Project, story: &StoryName, base: Option<&TreeId>, left: Option<&TreeId>) -> Result<()> {
    project.pin(&pin_name("base", story), base)?;
    project.pin(&pin_name("left", story), left)
}

pub fn unpin(project: &Project, story: &StoryName) -> Result<()> {
    ["base", "left", "commit"].iter().try_for_each(|kind| project.pin(&pin_name(kind, story), None))
}

fn pin_name(kind: &str, story: &StoryName) -> String {
    format!("{kind}:{}:{}", story.backlog, story.key)
}

impl Owner for Records {
    fn restore_shared_files(&mut self) -> Result<Vec<String>> {
        self.files.restore(&self.journal.history, None)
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
        self.step(Step::Written { deltas })
    }
}
