//! Making the commit that `git commit` would make, with the user's hooks and signature.
//!
//! `git commit` itself builds on whatever `HEAD` has become, and does not say which commit it made. So the commit is
//! made first, on no branch, and the branch then moves to it only from the commit that is its parent.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use super::hooks::{CHECK_MESSAGE, POST_COMMIT, PRE_COMMIT, PREPARE_MESSAGE};
use super::not_committed::{NotCommitted, converse, deadline_after};
use super::reflog::COMMIT_ACTION;
use super::{
    Checkout, CommitId, Delta, Head, Hook, RepoPath, Retry, TreeId, branch, hooks, index, leaks, readiness,
    store,
};
use crate::base::{files, secrets};

pub struct Commit {
    pub message: String,
    /// Where the branch must still be.
    pub parent: Head,
    /// Each path gets its `new` content.
    pub deltas: Vec<Delta>,
    /// Files and folders that go in as they are on disk, unless git ignores them.
    pub from_disk: Vec<RepoPath>,
    pub by: Committer,
    /// The time limit for all the hooks and the signature together.
    pub timeout: Duration,
}

/// Who a commit is made for. The reflog records this.
#[derive(Clone, Copy)]
pub enum Committer {
    Run,
    Person,
}

/// The message as `--cleanup=whitespace` leaves it.
fn tidied(message: &str) -> String {
    let mut lines: Vec<&str> = message.lines().map(str::trim_end).collect();
    lines.dedup_by(|a, b| a.is_empty() && b.is_empty());
    format!("{}\n", lines.join("\n").trim_matches('\n'))
}

impl Commit {
    fn takes_from_disk(&self, path: &str) -> bool {
        self.from_disk.iter().any(|top| Path::new(path).starts_with(&**top))
    }
}

/// The files that the commit is to hold. Those from the disk are taken from the last snapshot.
pub fn files_of(checkout: &Checkout, commit: &Commit) -> Result<TreeId> {
    let parent = checkout.objects.tree_of(commit.parent.commit.as_ref())?;
    let mut deltas = checkout.objects.diff(&parent, &checkout.last.tree)?;
    deltas.retain(|delta| commit.takes_from_disk(&delta.path));
    checkout.build(&parent, &[&commit.deltas[..], &deltas].concat())
}

/// Runs the hooks that come before a commit, and makes it on no branch.
pub fn draft(
    checkout: &Checkout,
    commit: &Commit,
    mut files: TreeId,
    retry: Retry,
) -> Result<Result<CommitId, NotCommitted>> {
    let (project, deadline) = (&checkout.project, deadline_after(commit.timeout));
    let failed = |_, output| NotCommitted::Failed(output);
    let mut message = tidied(&commit.message);
    if hooks::has_commit_hooks(project) {
        let index = index_for_hooks(checkout, &files)?;
        for name in
            [PRE_COMMIT, PREPARE_MESSAGE, CHECK_MESSAGE].into_iter().filter(|it| hooks::exists(project, it))
        {
            let hook = Hook {
                name,
                message: (name != PRE_COMMIT).then(|| message.clone()),
                args: Vec::from_iter((name == PREPARE_MESSAGE).then(|| "message".to_owned())),
                input: None,
                index: Some(index.clone()),
            };
            if let Some(refusal) = hooks::run(project, &hook, deadline, retry)? {
                return Ok(Err(refusal));
            }
            if hook.message.is_some() {
                message = tidied(&secrets::mask(&files::read_text(&hooks::message_file(project))?));
            }
        }
        files = staged_by_hooks(checkout, &index, &files)?;
    }
    // The story's change has been searched, but the PRD and what `setup` and the hooks wrote have not.
    let committed = checkout.objects.tree_of(commit.parent.commit.as_ref())?;
    if let Some(leak) =
        leaks::in_change(checkout, &checkout.objects.diff(&committed, &files)?, &committed).pop()
    {
        return Ok(Err(match commit.takes_from_disk(&leak.path) {
            true => NotCommitted::Failed(format!(
                "{leak}, which is a secret; take it out, or commit it yourself."
            )),
            false => NotCommitted::Leaks(leak),
        }));
    }
    let (parent, model) = (commit.parent.commit.as_ref(), checkout.first_unsigned.get());
    if let Some(made) = model.and_then(|model| checkout.objects.commit_like(model, &files, parent, &message))
    {
        return Ok(Ok(made));
    }
    let message_file = project.scratch().join("commit-message");
    std::fs::write(&message_file, message).context("cannot write the commit message")?;
    let parent = parent.into_iter().flat_map(|parent| ["-p", parent]);
    let args = ["commit-tree", &files].into_iter().chain(parent).chain(["-F"]);
    let make = project.store().command(args).arg(message_file);
    if project.config()?.flag("commit.gpgsign") != Some(true) {
        let made = make.id().inspect(|made: &CommitId| _ = checkout.first_unsigned.set(made.clone()));
        return Ok(made.map_err(|why| NotCommitted::Failed(format!("{why:#}"))));
    }
    let output = converse(make.arg("--gpg-sign").child()?, deadline, failed)?;
    let is_id = |word: &&str| word.len() == files.len() && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    Ok(output.and_then(|output| match output.split_whitespace().rfind(is_id) {
        Some(id) => Ok(id.into()),
        None => Err(NotCommitted::Failed(output)),
    }))
}

fn hook_index(checkout: &Checkout) -> PathBuf {
    checkout.project.scratch().join("commit-index")
}

/// An index that holds these files. It is made from ours, which knows the times of those on disk.
fn index_for_hooks(checkout: &Checkout, files: &TreeId) -> Result<PathBuf> {
    let index = hook_index(checkout);
    files::remove(&index.with_extension("lock"))?;
    if checkout.index.exists() { files::copy(&checkout.index, &index) } else { files::remove(&index) }?;
    checkout.update_index(&index, &checkout.objects.diff(&checkout.last.tree, files)?)?;
    Ok(index)
}

/// The `planned` files plus what the hooks have staged, as a formatter does. A file with uncommitted work of the
/// user's stays as planned, because a hook's `git add` has staged that work too.
fn staged_by_hooks(checkout: &Checkout, index: &Path, planned: &TreeId) -> Result<TreeId> {
    let users: HashSet<RepoPath> =
        Delta::paths(&checkout.objects.diff(planned, &checkout.last.tree)?).into_iter().collect();
    let mut staged = index::staged_in(checkout, index, planned)?;
    staged.retain(|delta| !users.contains(&delta.path));
    let files = checkout.build(planned, &staged)?;
    store::keep(&checkout.project, &checkout.objects, planned, &files).map(|()| files)
}

/// Moves the user's index and then their branch to a drafted commit. In between, the change is staged, as before
/// any commit. In the other order, a commit that the user made in between would undo the change. Gives the user's
/// staged versions that had to make way.
pub fn put_on_branch(
    checkout: &mut Checkout,
    commit: &Commit,
    made: &CommitId,
) -> Result<Result<Vec<Delta>, NotCommitted>> {
    let project = checkout.project.clone();
    if let Err(locked) = index::wait_for_lock(&project) {
        return Ok(Err(NotCommitted::Failed(locked.to_string())));
    }
    if project.head()? != commit.parent || readiness::refuse_unfinished_operation(&project).is_err() {
        return Ok(Err(NotCommitted::BranchMoved));
    }
    let [old, new] = [commit.parent.commit.as_ref(), Some(made)].map(|it| checkout.objects.tree_of(it));
    let (old, new) = (old?, new?);
    let displaced = index::move_between(checkout, &old, &new)?;
    let action = match commit.by {
        Committer::Run => COMMIT_ACTION,
        Committer::Person => "ralph-flow revert",
    };
    let reason = format!("{action}: {}", commit.message.lines().next().unwrap_or_default());
    let from = commit.parent.commit.as_deref().unwrap_or_default();
    let update = project
        .git
        .command(["update-ref", "-m", &reason, commit.parent.reference(), made, from])
        .with_hooks();
    // Until the branch has moved, `git gc` may take the objects again, or hold the branch's lock.
    let publish = || store::publish_commit(&project, &checkout.objects, &old, made);
    let attempt = || publish().and_then(|()| update.run());
    let again = |why| if project.head()? == commit.parent { attempt() } else { Err(why) };
    match attempt().or_else(again).or_else(again) {
        Err(why) if !branch::contains(&project, made) => {
            index::unstage(checkout, &checkout.objects.diff(&old, &new)?)?;
            index::write(checkout, &displaced)?;
            let has_moved = project.head()? != commit.parent;
            Ok(Err(if has_moved {
                NotCommitted::BranchMoved
            } else {
                NotCommitted::Failed(format!("{why:#}"))
            }))
        }
        _ => publish().map(|()| Ok(displaced)),
    }
}

/// Runs the hook that follows a commit. As in git, its failure changes nothing.
pub fn announce(checkout: &Checkout, commit: &Commit, retry: Retry) {
    let hook = Hook { name: POST_COMMIT, index: Some(checkout.project.real_index()), ..Hook::default() };
    let _ = hooks::run(&checkout.project, &hook, deadline_after(commit.timeout), retry);
}
