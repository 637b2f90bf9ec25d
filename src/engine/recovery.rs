//! Taking the lock and opening the journal, which begins with clearing up after a killed run.

use anyhow::Result;

use super::protect::Protection;
use super::{records, trusted};
use crate::backlog::{Backlog, Story};
use crate::base::files;
use crate::journal::{Journal, Lock, Start, Step, StoryName, StoryRecord, Watched};
use crate::process::watchdog::Watchdog;
use crate::tree::{Nobody, Tree, Writes};
use crate::workspace::{Checkout, CommitId, Project, ShelfId, shelf};

/// The right to change a project's state, which one process has at a time.
pub struct RunLock {
    pub(super) lock: Lock,
    pub(super) journal: Journal,
    /// What recovery did, for the user.
    pub remarks: Vec<String>,
}

/// How far a story had got when its run was killed.
enum Interrupted<'a> {
    /// Committed, but perhaps not yet recorded or brought into the user's index.
    Committed(CommitId),
    /// Passed. The next run on its backlog lands it.
    Verified,
    InWorktree,
    InUsersTree(&'a Protection),
    /// The user has moved on to another branch since.
    Abandoned,
}

impl RunLock {
    pub fn take(project: &Project) -> Result<Self> {
        project.prepare()?;
        let lock = Lock::take(&project.scratch())?;
        if !project.in_git {
            files::store(&project.journal().with_file_name(".gitignore"), b"*\n")?;
        }
        let mut taken = Self { lock, journal: Journal::open(&project.journal())?, remarks: Vec::new() };
        shelf::retire(project, taken.journal.history.shelf_ids())?;
        if let Some(watched) = taken.journal.history.watched.clone() {
            let _watchdog = Watchdog::unless_started()?;
            project.refuse_unfinished_operation()?;
            taken.recover(project, watched)?;
            taken.journal.step(Step::StoodDown)?;
        }
        Ok(taken)
    }

    /// Takes it only if there has been a run, so that a refused first command leaves nothing behind.
    pub fn take_if_used(project: &Project) -> Result<Option<Self>> {
        project.journal().exists().then(|| Self::take(project)).transpose()
    }

    fn recover(&mut self, project: &Project, watched: Watched) -> Result<()> {
        self.remarks.push("The last run was cut short. Carrying on from where it was.".to_owned());
        project.remove_half_written_files()?;
        let backlog = match &watched.backlog {
            Some((format, _)) => Backlog::load(*format, &trusted::backlog_copy(project)),
            None => Ok(Backlog::single(Story::default())),
        };
        if let (Some((_, name)), Ok(backlog)) = (&watched.backlog, &backlog) {
            shelf::serve(project, shelf::Stories::new(name, backlog.titles()));
        }
        let user_switched = project.head()?.branch != watched.branch && !project.was_switched_by_agent();
        let backlog = backlog.ok().filter(|_| !user_switched);
        let mut protection = backlog.map(|backlog| Protection::new(project, watched, backlog));
        if let Some(protection) = &mut protection {
            self.remarks.extend(protection.restore()?);
        }
        let running = self.journal.history.in_progress().filter(|record| record.is_running());
        for record in running.cloned().collect::<Vec<_>>() {
            self.recover_story(project, protection.as_ref(), record)?;
        }
        project.remove_worktrees()
    }

    fn recover_story(
        &mut self,
        project: &Project,
        protection: Option<&Protection>,
        record: StoryRecord,
    ) -> Result<()> {
        let StoryRecord { name: story, start: Some(start), landing, .. } = record else { return Ok(()) };
        let own_commit = landing.as_ref().and_then(|landing| project.own_commit_since(&landing.head));
        let interrupted = match (own_commit, protection) {
            (Some(commit), _) => Interrupted::Committed(commit),
            (None, Some(_)) if landing.is_some() => Interrupted::Verified,
            _ if start.slot.is_worktree() => Interrupted::InWorktree,
            (None, Some(protection)) => Interrupted::InUsersTree(protection),
            (None, None) => Interrupted::Abandoned,
        };
        let step = match interrupted {
            Interrupted::Verified => return Ok(()),
            Interrupted::InUsersTree(protection) => {
                return self.guard_users_tree(project, protection, story, start);
            }
            Interrupted::Committed(commit) => {
                if project.head()?.commit.as_ref() == Some(&commit) {
                    let before = landing.and_then(|landing| landing.head.commit);
                    Checkout::open(project.clone(), &[])?.advance_index(before.as_ref(), Some(&commit))?;
                }
                Step::Passed { story: story.clone(), uncommitted: Vec::new() }
            }
            Interrupted::InWorktree => {
                let shelf = shelve_worktree(project, &story, &start)?;
                let told = shelf
                    .iter()
                    .map(|id| format!("The unfinished work on {} is on the shelf as {id}.", story.id));
                self.remarks.extend(told);
                Step::Dropped { story: story.clone(), shelf }
            }
            Interrupted::Abandoned => Step::Dropped { story: story.clone(), shelf: None },
        };
        self.journal.step(step)?;
        records::pin(project, &story, None, None)
    }

    /// Applies the guard that the killed run never got to, and leaves the story for this run to continue.
    fn guard_users_tree(
        &mut self,
        project: &Project,
        protection: &Protection,
        story: StoryName,
        start: Start,
    ) -> Result<()> {
        let mut tree = Tree::users_after_kill(
            project,
            protection.reserved()?,
            self.journal.history.own_changes.clone(),
        )?;
        if !tree.checkout().has_tree(&start.base.snapshot.tree) {
            return self.journal.step(Step::Dropped { story, shelf: None });
        }
        tree.measure_from(start.base.clone())?;
        let ((), written) = tree.watch(Writes::Story, &mut Nobody, |_| ())?;
        self.remarks.extend(written.remarks);
        let (base, left) = (tree.base().clone(), tree.snapshot().tree.clone());
        records::pin(project, &story, Some(&base.snapshot.tree), Some(&left))?;
        self.journal.step(Step::Began { story: story.clone(), start: Start { base, ..start } })?;
        self.journal.step(Step::Left { story, tree: left })
    }
}

fn shelve_worktree(project: &Project, story: &StoryName, start: &Start) -> Result<Option<ShelfId>> {
    let Some(worktree) = project.existing_worktree(start.slot.number()) else { return Ok(None) };
    let mut checkout = Checkout::open(worktree, &[])?;
    let now = checkout.recent_snapshot()?;
    let base = &start.base.snapshot.tree;
    let deltas = checkout.objects.diff(base, &now.tree)?;
    (!deltas.is_empty())
        .then(|| shelf::put(&checkout, &story.id, "its run was killed", base, &deltas))
        .transpose()
}
