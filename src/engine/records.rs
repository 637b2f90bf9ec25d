//! What a run writes down and tells: the journal, the backlog and progress.txt, and its events.

use std::collections::HashSet;

use anyhow::Result;

use super::protect::Protection;
use super::summary::Results;
use crate::backlog::{Backlog, Story, StoryKey};
use crate::journal::control::Replier;
use crate::journal::{Event, Follower, History, Journal, Stamped, Start, Step, StoryName, StoryRecord};
use crate::report::Reporter;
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
    pinned: HashSet<StoryKey>,
}

impl Records {
    pub fn new(
        journal: Journal,
        backlog_name: String,
        files: Protection,
        reporters: Vec<Box<dyn Reporter>>,
    ) -> Self {
        shelf::serve(&files.project, shelf::Stories::new(&backlog_name, files.trusted.backlog().titles()));
        let pinned = journal.history.in_progress().map(|record| record.name.key.clone()).collect();
        Self {
            project: files.project.clone(),
            backlog_name,
            files,
            results: Results::default(),
            journal,
            reporters,
            followers: Vec::new(),
            pinned,
        }
    }

    pub fn backlog(&self) -> &Backlog {
        self.files.trusted.backlog()
    }

    pub fn history(&self) -> &History {
        &self.journal.history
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
    pub fn add_follower(&mut self, replier: Replier) -> Result<()> {
        let mut earlier = Vec::new();
        Journal::events(&self.project.journal(), |stamped| {
            if matches!(stamped.event, Event::RunStarted { .. }) {
                earlier.clear();
            }
            earlier.push(stamped);
        })?;
        self.followers.push(Follower::new(replier, earlier));
        Ok(())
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
            self.pinned.insert(story.key.clone());
        }
        self.step(Step::Began { story: story.clone(), start })
    }

    /// Records that a story is put down unfinished, with the files as given.
    pub fn leave_story(&mut self, story: &StoryName, tree: TreeId) -> Result<()> {
        let base = self.record(story).start.map(|start| start.base.snapshot.tree);
        pin(&self.project, story, base.as_ref(), Some(&tree))?;
        self.pinned.insert(story.key.clone());
        self.step(Step::Left { story: story.clone(), tree })
    }

    /// Records the step that ends a story, and lets go of its snapshots.
    pub fn end_story(&mut self, story: &StoryName, step: Step) -> Result<()> {
        self.step(step)?;
        if self.pinned.remove(&story.key) { pin(&self.project, story, None, None) } else { Ok(()) }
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
        self.step(Step::Guarding(self.files.watched.clone()))
    }

    /// Has a last look at the shared files, and then leaves them to the user.
    pub fn stand_down(&mut self) -> Result<()> {
        if !self.is_armed() {
            return Ok(());
        }
        self.files.restore()?.into_iter().for_each(|remark| self.remark(remark));
        self.step(Step::StoodDown)
    }

    /// Reads the backlog afresh, and undoes what may not be done to it.
    pub fn reconcile(&mut self) -> Result<()> {
        if !self.is_armed() {
            return self.files.trusted.reload();
        }
        self.files.trusted.reconcile()?.into_iter().for_each(|remark| self.remark(remark));
        Ok(())
    }
}

/// Keeps a story's first tree, and the one that it was left at, safe from `git gc`. `None` lets one go.
pub fn pin(project: &Project, story: &StoryName, base: Option<&TreeId>, left: Option<&TreeId>) -> Result<()> {
    project.pin(&format!("base:{}:{}", story.backlog, story.key), base)?;
    project.pin(&format!("left:{}:{}", story.backlog, story.key), left)
}

impl Owner for Records {
    fn restore_shared_files(&mut self) -> Result<Vec<String>> {
        self.files.restore()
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
