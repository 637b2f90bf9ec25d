//! Taking the lock and opening the journal, which begins with clearing up after a killed run.

use std::time::SystemTime;

use anyhow::Result;

use super::pins;
use super::records::protect::Protection;
use super::records::trusted;
use crate::backlog::{Backlog, Story};
use crate::base::files;
use crate::git::{self, CommitId, Project, shelf};
use crate::journal::{Journal, Lock, Start, Step, StoryName, StoryRecord, Watched};
use crate::process::last_seen;
use crate::process::watchdog::Watchdog;
use crate::tree::{self, CopySource, InPlace, Slot, land, released};

/// The right to change a project's state, which one process has at a time.
pub struct RunLock {
    pub(super) lock: Lock,
    pub(super) journal: Journal,
    /// What recovery did, for the user.
    pub remarks: Vec<String>,
}

impl RunLock {
    pub fn take(project: &Project) -> Result<Self> {
        git::last_place::follow_rename(project)?;
        project.prepare()?;
        let lock = Lock::take(&project.scratch())?;
        if !project.in_git {
            files::store(&project.journal().with_file_name(".gitignore"), b"*\n")?;
            git::last_place::note(project)?;
        }
        let remarks = adopt_journal_from_outside_git(project)?;
        let mut taken = Self { lock, journal: Journal::open(&project.journal())?, remarks };
        shelf::retire(project, taken.journal.history.shelf_ids())?;
        taken.recover(project)?;
        Ok(taken)
    }

    /// Takes the lock only if there has been a run, so that a refused first command leaves nothing behind.
    pub fn take_if_used(project: &Project) -> Result<Option<Self>> {
        let journals = [project.journal(), Project::outside_git(project.dir.clone()).journal()];
        journals.iter().any(|journal| journal.exists()).then(|| Self::take(project)).transpose()
    }

    fn running(&self) -> Vec<StoryRecord> {
        self.journal.history.in_progress().filter(|record| record.is_running()).cloned().collect()
    }

    fn recover(&mut self, project: &Project) -> Result<()> {
        git::store::publish_again(project)?;
        self.remarks.extend(released::undo_swap(project, project)?);
        released::catch_up_noted_index(project)?;
        // An earlier release made its reverts from a folder of their own.
        self.remarks.extend(land::recover(&project.clone().with_scratch(project.scratch().join("revert")))?);
        self.remarks.extend(land::recover(project)?);
        let watched = self.journal.history.watched.clone();
        // A run that is killed in a pause has stood down, and may still have stories in copies.
        let was_cut_short = watched.is_some() || !self.running().is_empty();
        let _watchdog = was_cut_short.then(Watchdog::unless_started).transpose()?;
        if was_cut_short {
            self.remarks.push("The last run was cut short. Carrying on from where it was.".to_owned());
        }
        let mut is_same_place = true;
        if let Some(watched) = watched.clone() {
            git::readiness::refuse_unfinished_operation(project)?;
            project.remove_half_written_files()?;
            is_same_place = self.guard(project, watched)?;
        }
        self.salvage(project, is_same_place)?;
        for record in self.running() {
            self.settle(project, record, is_same_place)?;
        }
        git::worktrees::leftover(project)
            .into_iter()
            .try_for_each(|(_, worktree)| git::worktrees::remove(worktree))?;
        if let Some(folder) = CopySource::remove_stale_copies(project)? {
            self.remarks.push(format!(
                "The copies of a repository that was here before are now in {}",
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
        let Some(backlog) = backlog else { return InPlace::forget_watch(project).map(|()| false) };
        if let Some((_, name)) = &watched.backlog {
            shelf::serve(project, backlog.for_shelf(name));
        }
        let mut protection = Protection::new(project, watched, backlog);
        if let Some(remarks) = protection.follow_rename()? {
            self.remarks.extend(remarks);
            return InPlace::forget_watch(project).map(|()| false);
        }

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
        let Some((tree, remarks)) = InPlace::recover(project, protection.reserved()?, own, base, died)?
        else {
            return Ok(());
        };
        self.remarks.extend(remarks);
        self.journal.step(Step::OwnChanges(tree.own_changes().clone()))?;
        let Some((story, start)) = story else { return Ok(()) };
        let left = tree.snapshot().tree.clone();
        pins::pin(project, &story, Some(&tree.base().snapshot.tree), Some(&left))?;
        self.journal.step(Step::Began {
            story: story.clone(),
            start: Start { base: tree.base().clone(), ..start },
        })?;
        let edits = tree.change()?;
        self.journal.step(Step::Left { story: story.clone(), tree: left, edits })?;
        if protection.has_person_left()? {
            self.end(project, &story, Step::Dropped { story: story.clone(), shelf: None })?;
        }
        Ok(())
    }

    /// Saves whatever the killed run's stories had in their copies. A story that has passed has its change in the
    /// journal.
    fn salvage(&mut self, project: &Project, is_same_place: bool) -> Result<()> {
        let worktrees = git::worktrees::leftover(project);
        for record in self.running() {
            let StoryRecord { name: story, start: Some(start), .. } = &record else { continue };
            if !start.slot.is_copy() {
                continue;
            }
            let has_landed = own_commit(project, &record).is_some();
            let unfinished =
                (!has_landed && (record.landing.is_none() || !is_same_place)).then_some(&*story.id);
            let worktree = worktrees
                .iter()
                .find(|(number, worktree)| *number == start.slot.number() && worktree.root.is_dir());
            let salvage = match worktree {
                Some((_, worktree)) => {
                    released::salvage(project, worktree, unfinished.map(|name| (name, &start.base)))?
                }
                None => tree::salvage(project, start.slot.number(), unfinished)?,
            };
            self.remarks.extend(salvage.remarks.iter().map(|stored| format!("{}: {stored}", story.id)));
            self.remarks.extend(
                salvage
                    .shelf
                    .iter()
                    .map(|id| format!("The unfinished work on {} is on the shelf as {id}.", story.id)),
            );
            if unfinished.is_some() {
                self.end(project, story, Step::Dropped { story: story.clone(), shelf: salvage.shelf })?;
            }
        }
        Ok(())
    }

    /// Settles a story that is still recorded as running: as passed if its commit was made, and else as dropped, unless
    /// it can still land.
    fn settle(&mut self, project: &Project, record: StoryRecord, is_same_place: bool) -> Result<()> {
        let story = &record.name;
        let Some(commit) = own_commit(project, &record) else {
            // A story that has passed stays in progress, and the next run on its backlog lands it.
            let will_land = record.landing.is_some() && is_same_place;
            return if will_land {
                Ok(())
            } else {
                self.end(project, story, Step::Dropped { story: story.clone(), shelf: None })
            };
        };
        let parent = record.landing.as_ref().and_then(|landing| landing.head.commit.as_ref());
        if project.head()?.commit.as_ref() == Some(&commit)
            && land::commit_of(project, &story.digest(), parent).is_none()
        {
            released::catch_up_index(project, parent)?;
        }
        self.end(
            project,
            story,
            Step::Passed { story: story.clone(), uncommitted: Vec::new(), commit: Some(commit) },
        )
    }

    fn end(&mut self, project: &Project, story: &StoryName, step: Step) -> Result<()> {
        self.journal.step(step)?;
        pins::unpin(project, story)
    }
}

/// The story's commit, if the killed run got as far as making it.
fn own_commit(project: &Project, record: &StoryRecord) -> Option<CommitId> {
    let head = &record.landing.as_ref()?.head;
    let recorded = land::commit_of(project, &record.name.digest(), head.commit.as_ref());
    recorded.or_else(|| {
        git::reflog::own_commit_since(project, head).filter(|commit| git::branch::contains(project, commit))
    })
}

/// After a `git init`, recovers from the runs that were made outside git, and takes over their shelf and journal.
fn adopt_journal_from_outside_git(project: &Project) -> Result<Vec<String>> {
    let earlier = Project::outside_git(project.dir.clone());
    if !project.in_git || !earlier.journal().exists() {
        return Ok(Vec::new());
    }
    let RunLock { lock: _lock, journal: _, remarks } = RunLock::take(&earlier)?;
    CopySource::remove_copies(&earlier)?;
    shelf::import(project, earlier.git_dir())?;
    if !project.journal().exists() {
        files::copy(&earlier.journal(), &project.journal())?;
        files::remove(&earlier.journal())?;
    }
    Ok(remarks)
}
