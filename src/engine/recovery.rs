//! Taking the lock and opening the journal, which begins with clearing up after a killed run.

use std::time::SystemTime;

use anyhow::Result;

use super::protect::Protection;
use super::{records, revert, trusted};
use crate::backlog::{Backlog, Story};
use crate::base::files;
use crate::journal::{Journal, Lock, Start, Step, StoryName, StoryRecord, Watched};
use crate::process::last_seen;
use crate::process::watchdog::Watchdog;
use crate::tree::{self, Slot, Tree};
use crate::workspace::{Checkout, CommitId, Project, shelf};

/// The right to change a project's state, which one process has at a time.
pub struct RunLock {
    pub(super) lock: Lock,
    pub(super) journal: Journal,
    /// What recovery did, for the user.
    pub remarks: Vec<String>,
}

impl RunLock {
    pub fn take(project: &Project) -> Result<Self> {
        project.prepare()?;
        let lock = Lock::take(&project.scratch())?;
        if !project.in_git {
            files::store(&project.journal().with_file_name(".gitignore"), b"*\n")?;
        }
        let remarks = adopt_journal_from_outside_git(project)?;
        let mut taken = Self { lock, journal: Journal::open(&project.journal())?, remarks };
        shelf::retire(project, taken.journal.history.shelf_ids())?;
        taken.recover(project)?;
        Ok(taken)
    }

    /// Takes it only if there has been a run, so that a refused first command leaves nothing behind.
    pub fn take_if_used(project: &Project) -> Result<Option<Self>> {
        let journals = [project.journal(), Project::outside_git(project.dir.clone()).journal()];
        journals.iter().any(|journal| journal.exists()).then(|| Self::take(project)).transpose()
    }

    fn running(&self) -> Vec<StoryRecord> {
        self.journal.history.in_progress().filter(|record| record.is_running()).cloned().collect()
    }

    fn recover(&mut self, project: &Project) -> Result<()> {
        self.remarks.extend(tree::undo_swap(project, project)?);
        self.remarks.extend(revert::recover(project)?);
        let watched = self.journal.history.watched.clone();
        // A run that is killed in a pause has stood down, and may still have stories in worktrees.
        let was_cut_short = watched.is_some() || !self.running().is_empty();
        let _watchdog = was_cut_short.then(Watchdog::unless_started).transpose()?;
        if was_cut_short {
            self.remarks.push("The last run was cut short. Carrying on from where it was.".to_owned());
        }
        let mut is_followed = true;
        if let Some(watched) = watched.clone() {
            project.refuse_unfinished_operation()?;
            project.remove_half_written_files()?;
            is_followed = self.guard(project, watched)?;
        }
        self.empty_worktrees(project, is_followed)?;
        for record in self.running() {
            self.settle(project, record, is_followed)?;
        }
        project.remove_worktrees()?;
        if let Some(folder) = project.move_orphaned_worktrees()? {
            self.remarks.push(format!(
                "Worktrees of a repository that was here before are now in {}",
                folder.display()
            ));
        }
        if watched.is_some() { self.journal.step(Step::StoodDown) } else { Ok(()) }
    }

    /// Applies the guard that the killed run never got to. Says whether the project is still where that run
    /// left it, and the user has not moved on to another branch.
    fn guard(&mut self, project: &Project, watched: Watched) -> Result<bool> {
        let died = last_seen::time_of_death(&project.scratch());
        let backlog = match &watched.backlog {
            Some((format, path)) => trusted::load_copy(project, format, path),
            None => Some(Backlog::of(vec![Story::default()])),
        };
        let Some(backlog) = backlog else { return Tree::forget_watch(project).map(|()| false) };
        if let Some((_, name)) = &watched.backlog {
            shelf::serve(project, backlog.for_shelf(name));
        }
        let mut protection = Protection::new(project, watched, backlog);
        if let Some(remarks) = protection.follow_rename()? {
            self.remarks.extend(remarks);
            return Tree::forget_watch(project).map(|()| false);
        }
        self.remarks.extend(Tree::recover_commit(project, protection.reserved()?)?);
        self.remarks.extend(protection.restore(&self.journal.history, died)?);
        self.guard_users_tree(project, &protection, died)?;
        Ok(!protection.has_person_left()?)
    }

    fn guard_users_tree(
        &mut self,
        project: &Project,
        protection: &Protection,
        died: Option<SystemTime>,
    ) -> Result<()> {
        let is_here = |record: &StoryRecord| {
            record.landing.is_none() && record.start.as_ref().is_some_and(|it| it.slot == Slot::USERS)
        };
        let story =
            self.running().into_iter().find(is_here).and_then(|record| Some((record.name, record.start?)));
        let base = story.as_ref().map(|(_, start)| start.base.clone());
        let own = self.journal.history.own_changes.clone();
        let Some(tree) = Tree::recover(project, protection.reserved()?, own, base, died, &mut self.remarks)?
        else {
            return Ok(());
        };
        self.journal.step(Step::OwnChanges(tree.own_changes().clone()))?;
        let Some((story, start)) = story else { return Ok(()) };
        let left = tree.snapshot().tree.clone();
        records::pin(project, &story, Some(&tree.base().snapshot.tree), Some(&left))?;
        self.journal.step(Step::Began {
            story: story.clone(),
            start: Start { base: tree.base().clone(), ..start },
        })?;
        let edits = [tree.change()?, died.map(|died| tree.stashed_since(died)).unwrap_or_default()].concat();
        self.journal.step(Step::Left { story: story.clone(), tree: left, edits })?;
        if protection.has_person_left()? {
            self.end(project, &story, Step::Dropped { story: story.clone(), shelf: None })?;
        }
        Ok(())
    }

    /// Stores whatever the killed run's worktrees hold, before they are removed.
    fn empty_worktrees(&mut self, project: &Project, is_followed: bool) -> Result<()> {
        for (number, worktree) in project.leftover_worktrees() {
            let is_here = |record: &StoryRecord| {
                record.start.as_ref().is_some_and(|it| it.slot == Slot::worktree(number))
            };
            let Some(record) = self.running().into_iter().find(is_here).filter(|_| worktree.root.is_dir())
            else {
                continue;
            };
            let StoryRecord { name: story, start: Some(start), .. } = &record else { continue };
            if own_commit(project, &record).is_some() {
                continue;
            }
            let will_land = record.landing.is_some() && is_followed;
            let salvage =
                tree::salvage(project, worktree, (!will_land).then_some((&*story.id, &start.base)))?;
            self.remarks.extend(salvage.remarks.iter().map(|stored| format!("{}: {stored}", story.id)));
            if will_land {
                records::pin(project, story, None, Some(&salvage.files))?;
                continue;
            }
            self.remarks.extend(
                salvage
                    .shelf
                    .iter()
                    .map(|id| format!("The unfinished work on {} is on the shelf as {id}.", story.id)),
            );
            self.end(project, story, Step::Dropped { story: story.clone(), shelf: salvage.shelf })?;
        }
        Ok(())
    }

    /// Decides on a story that is still recorded as running.
    fn settle(&mut self, project: &Project, record: StoryRecord, is_followed: bool) -> Result<()> {
        let story = &record.name;
        let Some(commit) = own_commit(project, &record) else {
            // One that has passed is landed by the next run on its backlog.
            let will_land = record.landing.is_some() && is_followed;
            return if will_land {
                Ok(())
            } else {
                self.end(project, story, Step::Dropped { story: story.clone(), shelf: None })
            };
        };
        if project.head()?.commit.as_ref() == Some(&commit) {
            let parent = record.landing.as_ref().and_then(|landing| landing.head.commit.as_ref());
            Checkout::open(project.clone())?.advance_index(parent, Some(&commit))?;
        }
        self.end(
            project,
            story,
            Step::Passed { story: story.clone(), uncommitted: Vec::new(), commit: Some(commit) },
        )
    }

    fn end(&mut self, project: &Project, story: &StoryName, step: Step) -> Result<()> {
        self.journal.step(step)?;
        records::unpin(project, story)
    }
}

/// The story's commit, if the killed run got as far as making it.
fn own_commit(project: &Project, record: &StoryRecord) -> Option<CommitId> {
    project.own_commit_since(&record.landing.as_ref()?.head)
}

/// After `git init`, finishes with the state that runs outside git kept, and takes over their journal.
fn adopt_journal_from_outside_git(project: &Project) -> Result<Vec<String>> {
    let earlier = Project::outside_git(project.dir.clone());
    if !project.in_git || !earlier.journal().exists() {
        return Ok(Vec::new());
    }
    let RunLock { lock: _lock, journal: _, remarks } = RunLock::take(&earlier)?;
    if !project.journal().exists() {
        files::copy(&earlier.journal(), &project.journal())?;
        files::remove(&earlier.journal())?;
    }
    Ok(remarks)
}
