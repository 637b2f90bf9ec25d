//! Making a commit, and dealing with what its hooks do to the tree.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Kind, Owner, Reserved, Tree, Writes, Written};
use crate::base::{files, text};
use crate::process::Transcript;
use crate::workspace::{Commit, CommitId, Committed, Committer, Delta, Project, RepoPath, TreeId};

pub struct NewCommit {
    pub message: String,
    pub deltas: Vec<Delta>,
    /// Files that go in as they are on disk, besides the run's own.
    pub from_disk: Vec<RepoPath>,
    /// The commit that the change was checked on.
    pub parent: Option<CommitId>,
    pub by: Committer,
    pub timeout: Duration,
}

pub enum CommitOutcome {
    /// Git's own answer.
    Git(Committed),
    /// Somebody else committed first.
    BranchMoved,
    /// A hook changed files of the commit and then refused it, as a formatter does. Holds its output.
    FixedByHook(String),
}

/// The user's uncommitted work while commit hooks run in a tree that the guard leaves alone. It is on disk
/// for that time, since a hook that stashes the work and is then killed never brings it back.
#[derive(Serialize, Deserialize)]
struct AtRisk {
    /// The files, which a ref keeps safe.
    before: TreeId,
    /// Each as a change to what the commit holds.
    work: Vec<Delta>,
}

fn at_risk_file(project: &Project) -> PathBuf {
    project.scratch().join("at-risk.json")
}

impl Tree {
    /// Commits the deltas, and the run's own files as they are on disk.
    pub fn commit(&mut self, owner: &mut dyn Owner, commit: &NewCommit) -> Result<(CommitOutcome, Written)> {
        // Only a watch moves the base past somebody else's commit.
        if !self.checkout.has_hooks() && self.project().head()?.commit == commit.parent {
            return Ok((self.run_git_commit(commit)?, Written::default()));
        }
        let before = self.rescan()?.tree;
        let (outcome, written) = if self.is_guarded() {
            self.watch_mut(Writes::Byproduct, owner, |tree| {
                let outcome = tree.run_git_commit(commit)?;
                if matches!(outcome, CommitOutcome::Git(Committed::Made(_))) {
                    // The guard must not take our own commit for something to undo.
                    tree.checkout.save_index()?;
                    let head = tree.project().head()?;
                    let made = tree
                        .checkout
                        .objects
                        .diff_commits(tree.base().head.commit.as_ref(), head.commit.as_ref())?;
                    tree.tracker.follow_commits(&tree.checkout, &tree.reserved, head, &made)?;
                }
                anyhow::Ok(outcome)
            })?
        } else {
            self.commit_beside_user(commit)?
        };
        let is_in_commit = |path: &RepoPath| {
            self.reserved.is_run_file(path) || commit.deltas.iter().any(|it| it.path == *path)
        };
        let changed = self.checkout.objects.diff(&before, &self.snapshot().tree)?;
        Ok(match outcome? {
            CommitOutcome::Git(Committed::ContentRefused(said))
                if changed.iter().any(|delta| is_in_commit(&delta.path)) =>
            {
                (CommitOutcome::FixedByHook(said), written)
            }
            outcome => (outcome, written),
        })
    }

    fn run_git_commit(
        &mut self,
        NewCommit { message, deltas, from_disk, parent, by, timeout }: &NewCommit,
    ) -> Result<CommitOutcome> {
        let has_moved = |project: &Project| project.head().map(|head| head.commit != *parent);
        if has_moved(self.project())? {
            return Ok(CommitOutcome::BranchMoved);
        }
        let message = &text::safe(message);
        let committed = self.checkout.commit(&Commit {
            message,
            deltas,
            from_disk: &[&self.reserved.run_files[..], from_disk].concat(),
            by: *by,
            timeout: *timeout,
        })?;
        deltas.iter().for_each(|delta| _ = self.tracker.own.written.remove(&delta.path));
        Ok(match committed {
            Committed::Failed(_) | Committed::ContentRefused(_) if has_moved(self.project())? => {
                CommitOutcome::BranchMoved
            }
            committed => CommitOutcome::Git(committed),
        })
    }

    /// Here a file that changes meanwhile is more likely the user's doing than a hook's, so it stays.
    fn commit_beside_user(&mut self, commit: &NewCommit) -> Result<(Result<CommitOutcome>, Written)> {
        let before = self.snapshot().tree.clone();
        let in_commit: HashMap<&RepoPath, &Delta> =
            commit.deltas.iter().map(|delta| (&delta.path, delta)).collect();
        let mut work = self.checkout.objects.diff(&self.checkout.head_tree()?, &before)?;
        for theirs in &mut work {
            in_commit.get(&theirs.path).into_iter().for_each(|delta| theirs.old.clone_from(&delta.new));
        }
        work.retain(|theirs| theirs.old != theirs.new && !self.is_run_file(&theirs.path));
        let at_risk = AtRisk { before, work };
        if !at_risk.work.is_empty() {
            self.checkout.keep_exact(&at_risk.work)?;
            self.project().pin("at-risk", Some(&at_risk.before))?;
            files::store(&at_risk_file(self.project()), &serde_json::to_vec(&at_risk)?)?;
        }
        let started = std::time::Instant::now();
        let outcome = self.run_git_commit(commit);
        let was_cut_short = matches!(outcome, Ok(CommitOutcome::Git(Committed::Halted)))
            || started.elapsed() >= commit.timeout;
        Ok((outcome, self.rescue(&at_risk, was_cut_short)?))
    }

    /// Does what a run that was killed during a commit beside the user never got to. Says what that was.
    pub fn recover_commit(project: &Project, reserved: Reserved) -> Result<Vec<String>> {
        let stored =
            std::fs::read(at_risk_file(project)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let Some(at_risk) = stored else { return Ok(Vec::new()) };
        Ok(Self::in_use(project, reserved, Default::default())?.rescue(&at_risk, true)?.remarks)
    }

    /// Puts back what a hook that was cut short had stashed, and shelves whatever else has gone missing.
    fn rescue(&mut self, at_risk: &AtRisk, was_cut_short: bool) -> Result<Written> {
        let now = self.rescan()?.tree;
        let mut written = Written::default();
        if at_risk.work.is_empty() {
            return Ok(written);
        }
        let [mut stashed, mut lost] = [(); 2].map(|()| Vec::new());
        for theirs in &at_risk.work {
            let here = self.checkout.objects.file(&now, &theirs.path)?;
            if here == theirs.old && was_cut_short {
                stashed.push(theirs.clone());
            } else if here != theirs.new && self.checkout.has_lost(theirs, &here) {
                // After a kill, `git gc` may have taken the version that was about to be committed.
                let old = theirs.old.clone().filter(|old| self.checkout.has_file(Some(old)));
                lost.push(Delta { old, ..theirs.clone() });
            }
        }
        self.shelve_users_work(&lost, &mut written)?;
        if !stashed.is_empty() {
            self.checkout.write(&stashed)?;
            let paths = text::listed(&Delta::paths(&stashed), 10);
            written
                .remarks
                .push(format!("A commit hook had stashed your uncommitted work, which is put back: {paths}"));
        }
        files::remove(&at_risk_file(self.project()))?;
        self.project().pin("at-risk", None)?;
        Ok(written)
    }

    /// Lets the `pre-commit` hook fix the story's files in a worktree. It did so in the user's tree too, but
    /// there its changes can't be told from theirs.
    pub fn let_hook_fix(&mut self, owner: &mut dyn Owner, timeout: Duration) -> Result<Written> {
        let Kind::Worktree(worktree) = &self.kind else { return Ok(Written::default()) };
        let hook = worktree.users.hooks.join("pre-commit");
        self.checkout.current_snapshot()?;
        let child = self.checkout.hook(&hook)?.timeout(timeout);
        // The commit that follows shows whether it is satisfied.
        Ok(self.watch(Writes::Byproduct, owner, |_| child.transcribe(&mut Transcript::default()))?.1)
    }
}
