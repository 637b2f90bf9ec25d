//! The one way in which finished work reaches the user's tree and branch: for a story, for what an earlier run left,
//! for a revert and for the Stop hook.
//!
//! The files are merged with whatever the user has there now, and any that is replaced is stored first. If the commit
//! is refused, they are taken out again. Every step can be repeated, so a landing that was killed is simply done again.

mod at_risk;
mod merge;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use self::at_risk::{AtRisk, Rescued};
use self::merge::{withdraw, withdraw_fixed};
pub use self::merge::{withdraw_untouched, write};
use super::hindered::HookRelaxer;
use super::{Ledger, Owner, Tree, backups};
use crate::base::{files, note};
use crate::git::{self, Checkout, Commit, CommitId, Delta, Hook, NotCommitted, Project, RepoPath, TreeId};

pub struct Delivery {
    /// A name by which the next run can recognise this commit after a kill.
    pub name: String,
    /// The change to merge into the user's files. It is empty if the work was done there.
    pub files: Vec<Delta>,
    /// `None` leaves the work uncommitted.
    pub commit: Option<Commit>,
    /// Whether the files stay in the tree for the next run to commit, after a refusal that only a person can resolve.
    pub can_wait: bool,
}

pub enum Landed {
    Done(Option<CommitId>),
    /// The user has changed the same lines, or has something else at these paths. Each is the user's change.
    Conflict(Vec<Delta>),
    /// The owner would not mark the story.
    CalledOff,
    /// A hook changed files of the commit and then refused it, as a formatter does. Holds its output.
    FixedByHook(String),
    NotCommitted(NotCommitted),
}

/// A command that prepares the user's tree for the new files, before the commit's hooks need it to.
pub type BeforeCommit<'a> = Option<&'a mut dyn FnMut(&Project) -> Result<()>>;

/// Merges the delivery's files into the user's tree, has the owner mark the story, and commits. The remarks say what was
/// stored or put back, and must be told even after an error.
pub fn land(
    tree: &mut dyn Tree,
    owner: &mut dyn Owner,
    delivery: &Delivery,
    install: BeforeCommit,
) -> (Result<Landed>, Vec<String>) {
    let mut lander = Lander { tree, owner, delivery, remarks: Vec::new() };
    (lander.land(install), lander.remarks)
}

struct Lander<'a> {
    tree: &'a mut dyn Tree,
    owner: &'a mut dyn Owner,
    delivery: &'a Delivery,
    remarks: Vec<String>,
}

impl Lander<'_> {
    fn land(&mut self, install: BeforeCommit) -> Result<Landed> {
        let ledger = self.tree.ledger_mut();
        ledger.project().ensure_present()?;
        if let Err(conflicts) = write(ledger, &self.delivery.files)? {
            return Ok(Landed::Conflict(conflicts));
        }
        if let Some(install) = install {
            self.install(install)?;
        }
        let landed = match (self.owner.mark_landing()?, &self.delivery.commit) {
            (false, _) => Landed::CalledOff,
            (true, None) => Landed::Done(None),
            (true, Some(commit)) => match self.commit(commit) {
                // The story is marked by now. The owner takes the mark back for an outcome but not for an error, so the
                // error becomes an outcome.
                Err(error)
                    if commit_of(self.tree.project(), &self.delivery.name, commit.parent.commit.as_ref())
                        .is_none() =>
                {
                    Landed::NotCommitted(NotCommitted::Failed(format!("{error:#}")))
                }
                landed => landed?,
            },
        };
        let waits = self.delivery.can_wait
            && matches!(landed, Landed::NotCommitted(NotCommitted::Failed(_) | NotCommitted::Halted));
        if !waits && !matches!(landed, Landed::Done(_)) {
            self.remarks.extend(withdraw(self.tree.ledger_mut(), &self.delivery.files)?);
        }
        // The record was needed until here, since a kill would have left in the tree what a hook made of the story's files.
        files::remove(&AtRisk::file(self.tree.project()))?;
        // Without a commit the last scan can't be trusted, because the owner has written the PRD and may take that back.
        let checkout = &mut self.tree.ledger_mut().checkout;
        if !matches!(landed, Landed::Done(Some(_))) {
            checkout.distrust_last_scan();
        }
        Ok(landed)
    }

    fn install(&mut self, install: &mut dyn FnMut(&Project) -> Result<()>) -> Result<()> {
        let ledger = self.tree.ledger_mut();
        let (project, snapshot) = (ledger.project().clone(), ledger.rescan()?);
        let mut in_submodules = Vec::new();
        for submodule in snapshot.nested.keys() {
            in_submodules.extend(git::nested::edits(&ledger.checkout, submodule)?);
        }
        in_submodules.retain(|path| project.absolute(path).is_file());
        backups::store(&project, "replaced", &in_submodules, |path| project.absolute(path))?;
        let planned = if project.in_git {
            ledger.checkout.build(&ledger.checkout.head_tree()?, &self.delivery.files)?
        } else {
            snapshot.tree
        };
        let at_risk = AtRisk::note(ledger, &planned, &self.delivery.files)?;
        let installed =
            install(&project).and_then(|()| git::hooks::refresh_folder(&mut ledger.checkout.project));
        let Rescued { changed: mut written, remarks } = at_risk.rescue(ledger, false)?;
        self.remarks.extend(remarks);
        files::remove(&AtRisk::file(&project))?;
        // Only lock files count as written by `setup`. Any other file may as well have been saved by the user.
        written.retain(|delta| {
            crate::toolchain::is_lock_file(&delta.path) && !ledger.users.contains_key(&delta.path)
        });
        ledger.own.add_written(&written);
        installed.and(self.owner.byproducts_written(written))
    }

    fn commit(&mut self, commit: &Commit) -> Result<Landed> {
        let ledger = self.tree.ledger_mut();
        let project = ledger.project().clone();
        if project.head()? != commit.parent {
            return Ok(Landed::NotCommitted(NotCommitted::BranchMoved));
        }
        // Only a scan knows whether git ignores a file that is not committed yet, and what the hooks put at risk.
        let committed = ledger.checkout.head_tree()?;
        let is_committed =
            |path: &RepoPath| ledger.checkout.objects.file(&committed, path).is_ok_and(|file| file.is_some());
        if git::hooks::has_commit_hooks(&project) || !commit.from_disk.iter().all(is_committed) {
            ledger.rescan()?;
        } else {
            ledger.checkout.snapshot_of(&commit.from_disk)?;
        }
        let planned = git::commit::files_of(&ledger.checkout, commit)?;
        let at_risk = git::hooks::has_commit_hooks(&project)
            .then(|| AtRisk::note(ledger, &planned, &self.delivery.files))
            .transpose()?;
        if at_risk.is_some() {
            // The hooks read these files through the user's repository.
            git::pins::keep_until_tidied(&project, "landing", &planned)?;
        }
        let started = Instant::now();
        let mut hooks = HookRelaxer::new(&project, commit.timeout);
        let outcome = self.commit_files(commit, planned, &mut hooks);
        self.remarks.extend(hooks.remarks);
        let ledger = self.tree.ledger_mut();
        let was_cut_short =
            matches!(outcome, Ok(Err(NotCommitted::Halted))) || started.elapsed() >= commit.timeout;
        let Rescued { changed, remarks } =
            at_risk.map(|it| it.rescue(ledger, was_cut_short)).transpose()?.unwrap_or_default();
        self.remarks.extend(remarks);
        let is_in_commit = |it: &Delta| {
            ledger.reserved.is_run_file(&it.path) || commit.deltas.iter().any(|own| own.path == it.path)
        };
        let (fixed, mut byproducts): (Vec<Delta>, Vec<Delta>) = changed.into_iter().partition(is_in_commit);
        if matches!(outcome, Ok(Ok(_))) {
            commit.deltas.iter().for_each(|delta| _ = ledger.own.written.remove(&delta.path));
            // What a hook wrote to the story's files and did not stage is left over, like anything else that it wrote.
            let committed = ledger.checkout.head_tree()?;
            for delta in fixed.iter().filter(|delta| !ledger.is_run_file(&delta.path)) {
                let old = ledger.checkout.objects.file(&committed, &delta.path)?;
                byproducts.extend((old != delta.new).then(|| Delta { old, ..delta.clone() }));
            }
        }
        if matches!(outcome, Ok(Err(NotCommitted::Halted))) {
            self.remarks.extend(withdraw_fixed(ledger, &self.delivery.files, &fixed)?);
        }
        self.tree.after_hooks(byproducts, self.owner)?;
        Ok(match outcome? {
            Ok(made) => Landed::Done(Some(made)),
            Err(NotCommitted::Halted) => Landed::NotCommitted(NotCommitted::Halted),
            Err(_) if project.head()? != commit.parent => Landed::NotCommitted(NotCommitted::BranchMoved),
            Err(NotCommitted::ContentRefused(said)) if !fixed.is_empty() => Landed::FixedByHook(said),
            Err(refusal) => Landed::NotCommitted(refusal),
        })
    }

    fn commit_files(
        &mut self,
        commit: &Commit,
        planned: TreeId,
        hooks: &mut HookRelaxer,
    ) -> Result<Result<CommitId, NotCommitted>> {
        let ledger = self.tree.ledger_mut();
        let mut retry = |hook: &Hook, output: &str| hooks.relax(hook, output);
        let made = match git::commit::draft(&ledger.checkout, commit, planned, &mut retry)? {
            Ok(made) => made,
            refused => return Ok(refused),
        };
        let drafted = DraftedCommit {
            name: self.delivery.name.clone(),
            parent: commit.parent.commit.clone(),
            commit: made.clone(),
        };
        note::write(&DraftedCommit::file(ledger.project()), &drafted)?;
        match git::commit::put_on_branch(&mut ledger.checkout, commit, &made)? {
            Ok(displaced) => self.remarks.extend(ledger.shelve_users_work(&displaced)?),
            Err(refusal) => {
                return files::remove(&DraftedCommit::file(ledger.project())).map(|()| Err(refusal));
            }
        }
        git::commit::announce(&ledger.checkout, commit, &mut retry);
        Ok(Ok(made))
    }
}

/// The commit that is about to go on the branch. A run that follows a kill knows by this whether it got there.
#[derive(Serialize, Deserialize)]
struct DraftedCommit {
    name: String,
    parent: Option<CommitId>,
    commit: CommitId,
}

impl DraftedCommit {
    fn file(project: &Project) -> PathBuf {
        project.scratch().join("last-commit.json")
    }

    fn read(project: &Project) -> Option<Self> {
        note::read(&Self::file(project))
    }
}

/// The commit that a killed run made for the delivery of this name on top of `parent`, if the branch has it.
pub fn commit_of(project: &Project, name: &str, parent: Option<&CommitId>) -> Option<CommitId> {
    let drafted =
        DraftedCommit::read(project).filter(|it| it.name == name && it.parent.as_ref() == parent)?;
    git::branch::contains(project, &drafted.commit).then_some(drafted.commit)
}

/// Clears up after a landing that was killed: puts back the work that a hook had stashed, and unstages a commit that
/// never reached the branch. Says what it did.
pub fn recover(project: &Project) -> Result<Vec<String>> {
    let at_risk =
        std::fs::read(AtRisk::file(project)).ok().and_then(|it| serde_json::from_slice::<AtRisk>(&it).ok());
    let head = project.head()?.commit;
    let unfinished = DraftedCommit::read(project).filter(|drafted| drafted.parent == head);
    let mut remarks = Vec::new();
    if at_risk.is_some() || unfinished.is_some() {
        let mut ledger =
            Ledger::new(Checkout::reopen(project.clone(), &[])?, Default::default(), &Default::default())?;
        if let Some(at_risk) = at_risk {
            remarks = at_risk.rescue_after_kill(&mut ledger)?;
        }
        if let Some(DraftedCommit { parent, commit, .. }) = unfinished {
            git::index::unstage(
                &ledger.checkout,
                &ledger.checkout.objects.diff_commits(parent.as_ref(), Some(&commit)).unwrap_or_default(),
            )?;
            files::remove(&DraftedCommit::file(project))?;
        }
    }
    Ok(remarks)
}
