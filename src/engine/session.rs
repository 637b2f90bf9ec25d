//! Holding the lock and the journal, which begins with clearing up after a killed run.

use std::sync::{Mutex, MutexGuard};

use anyhow::Result;

use super::guard::Guard;
use super::slot::Tree;
use super::tracker::{self, ChangeTracker};
use super::{ignored, trusted_files};
use crate::backlog::{Backlog, Story};
use crate::base::{files, locked};
use crate::journal::{Journal, Landing, Lock, Start, Step, StoryRecord, Watched};
use crate::workspace::{Checkout, CommitId, Project, ShelfId, shelf};

pub struct RunLock {
    pub(super) lock: Lock,
    journal: Mutex<Journal>,
    /// What recovery did, for the user.
    pub remarks: Vec<String>,
}

/// How far a story had got when its run was killed.
#[derive(Debug, PartialEq)]
enum Interrupted {
    /// Committed, but perhaps not yet recorded or brought into the user's index.
    Committed(CommitId),
    /// Passed. The next run on its backlog lands it.
    Verified,
    InWorktree(usize),
    InUsersTree,
    /// The user has moved on to another branch since.
    Abandoned,
}

impl Interrupted {
    fn of(
        start: &Start,
        landing: Option<&Landing>,
        own_commit: Option<CommitId>,
        user_switched: bool,
    ) -> Self {
        match (own_commit, landing, start.worktree) {
            (Some(commit), ..) => Self::Committed(commit),
            (None, Some(_), _) if !user_switched => Self::Verified,
            (None, _, Some(slot)) => Self::InWorktree(slot),
            _ if user_switched => Self::Abandoned,
            _ => Self::InUsersTree,
        }
    }
}

impl RunLock {
    pub fn open(project: &Project) -> Result<Self> {
        project.prepare()?;
        let lock = Lock::take(&project.scratch())?;
        if !project.in_git {
            files::store(&project.journal().with_file_name(".gitignore"), b"*\n")?;
        }
        let mut session =
            Self { lock, journal: Mutex::new(Journal::open(&project.journal())?), remarks: Vec::new() };
        let watched = session.journal().history.watched.clone();
        if let Some(watched) = watched {
            project.refuse_unfinished_operation()?;
            session.remarks = session.recover(project, watched)?;
            session.journal().step(Step::StoodDown)?;
        }
        Ok(session)
    }

    /// Opens it only if there has been a run, so that a refused first command leaves nothing behind.
    pub fn resume(project: &Project) -> Result<Option<Self>> {
        project.journal().exists().then(|| Self::open(project)).transpose()
    }

    pub(super) fn journal(&self) -> MutexGuard<'_, Journal> {
        locked(&self.journal)
    }

    fn recover(&self, project: &Project, watched: Watched) -> Result<Vec<String>> {
        let mut remarks = vec!["The last run was cut short. Carrying on from where it was.".to_owned()];
        project.remove_half_written_files()?;
        let backlog = match &watched.backlog {
            Some((format, _)) => Backlog::load(*format, &trusted_files::trusted_backlog(project)),
            None => Ok(Backlog::single(Story::default())),
        };
        let user_switched = project.head()?.branch != watched.branch && !project.was_switched_by_agent();
        let guard = backlog
            .ok()
            .filter(|_| !user_switched)
            .map(|backlog| Guard::new(project, watched, backlog))
            .transpose()?;
        if let Some(guard) = &guard {
            remarks.extend(guard.restore()?);
        }
        let running: Vec<StoryRecord> =
            self.journal().history.in_progress().filter(|past| past.is_running()).cloned().collect();
        for past in running {
            remarks.extend(self.recover_story(project, guard.as_ref(), past)?);
        }
        project.remove_worktrees()?;
        Ok(remarks)
    }

    fn recover_story(
        &self,
        project: &Project,
        guard: Option<&Guard>,
        past: StoryRecord,
    ) -> Result<Vec<String>> {
        let (story, Some(start)) = (past.name, past.start) else { return Ok(Vec::new()) };
        let own_commit = past.landing.as_ref().and_then(|landing| project.own_commit_since(&landing.head));
        let mut remarks = Vec::new();
        let step = match (Interrupted::of(&start, past.landing.as_ref(), own_commit, guard.is_none()), guard)
        {
            (Interrupted::Verified, _) => return Ok(remarks),
            (Interrupted::Committed(commit), _) => {
                if project.head()?.commit.as_ref() == Some(&commit) {
                    let checkout = Checkout::open(project.clone(), &[])?;
                    let before = past.landing.and_then(|landing| landing.head.commit);
                    checkout
                        .advance_index(&checkout.objects.tree_of(before.as_ref())?, &checkout.head_tree()?)?;
                }
                Step::Passed { story, uncommitted: Vec::new() }
            }
            (Interrupted::InWorktree(slot), _) => {
                let shelf = shelve_worktree(project, slot, &story.id, &start)?;
                remarks.extend(
                    shelf
                        .iter()
                        .map(|id| format!("The unfinished work on {} is on the shelf as {id}.", story.id)),
                );
                Step::Dropped { story, shelf }
            }
            (Interrupted::InUsersTree, Some(guard)) => {
                let checkout = Checkout::open(project.clone(), &ignored::listed(project))?;
                let mut slot = Tree::in_users_tree(checkout, self.journal().history.own_changes.clone());
                if !slot.checkout.has_tree(&start.snapshot.tree) {
                    return self.journal().step(Step::Dropped { story, shelf: None }).map(|()| remarks);
                }
                let mut tracker = ChangeTracker::new(&slot, guard, start)?;
                let restored = tracker.restore(&mut slot, guard)?;
                remarks = restored.remarks;
                tracker::pin(
                    &slot.checkout,
                    &story,
                    Some(&tracker.start.snapshot.tree),
                    Some(&restored.snapshot.tree),
                )?;
                self.journal().step(Step::Began { story: story.clone(), start: tracker.start })?;
                Step::Left { story, tree: restored.snapshot.tree }
            }
            _ => Step::Dropped { story, shelf: None },
        };
        self.journal().step(step)?;
        Ok(remarks)
    }
}

fn shelve_worktree(project: &Project, slot: usize, id: &str, start: &Start) -> Result<Option<ShelfId>> {
    let Some(worktree) = project.existing_worktree(slot) else { return Ok(None) };
    let mut checkout = Checkout::open(worktree, &[])?;
    let (base, now) = (&start.snapshot.tree, checkout.recent_snapshot()?);
    let deltas = checkout.objects.diff(base, &now.tree)?;
    (!deltas.is_empty()).then(|| shelf::put(&checkout, id, "its run was killed", base, &deltas)).transpose()
}
