//! Where `HEAD` is, and putting it back after an agent has moved it.

use anyhow::{Context, Result, bail};

use super::head::Head;
use super::hooks::POST_CHECKOUT;
use super::not_committed::deadline_after;
use super::reflog::{Actor, Move, UNDO_ACTION};
use super::{Checkout, CommitId, Hook, NotCommitted, Project, Retry, hooks, merge, reflog};
use crate::base::text;

pub enum Switched {
    AlreadyThere,
    Moved { complaint: Option<String> },
}

/// Who had moved the branch or `HEAD`.
#[derive(PartialEq)]
pub enum Reclaimed {
    Nobody,
    /// Only the agent had, and that is undone.
    FromAgent,
    /// Somebody else had, so nothing is undone.
    NotOurs,
}

/// Switches to the branch, or creates it, but never goes back to an older `prd`.
pub fn switch(project: &Project, name: &str, prd: &str, retry: Retry) -> Result<Switched> {
    if project.head()?.branch_name() == Some(name) {
        return Ok(Switched::AlreadyThere);
    }
    if name.starts_with('-')
        || project.git.command(["check-ref-format", &format!("refs/heads/{name}")]).run().is_err()
    {
        bail!("{name:?} is not a valid branch name; change branchName in the PRD");
    }
    let patterns = [format!("refs/heads/{name}"), format!("refs/remotes/*/{name}")];
    let found =
        project.git.command(["for-each-ref", "--format=%(refname)", &patterns[0], &patterns[1]]).run()?;
    let existing = found.lines().find(|reference| reference.ends_with(&format!("/{name}")));
    let how = match existing {
        None => "-c",
        Some(reference) if !has_older_version(project, reference, prd) => "--guess",
        // `HEAD` has all the commits of that branch, so resetting the branch to `HEAD` only moves it forward.
        Some(reference) if contains(project, &reference.into()) => "-C",
        Some(_) => bail!(
            "{prd} has changed here since branch {name} left this one, so that branch has an older PRD; give this \
             one another branchName, or merge this branch into that one"
        ),
    };
    let before = project.head()?.commit;
    project
        .git
        .command(["switch", "-q", how, name])
        .run()
        .with_context(|| format!("cannot switch to branch {name}"))?;
    let now = project.head()?.commit;
    // Git writes "no commit" as zeros, as many as this repository's ids have digits.
    let none = "0".repeat(project.git.command(["hash-object", "/dev/null"]).run()?.len());
    let [before, now] = [before, now].map(|id| id.map_or(none.clone(), |id| id.to_string()));
    let hook = Hook { name: POST_CHECKOUT, args: vec![before, now, "1".to_owned()], ..Hook::default() };
    let complaint = match hooks::run(project, &hook, deadline_after(super::command::time_limit()), retry)? {
        Some(NotCommitted::Failed(said)) => {
            Some(format!("Now on {name}, but a hook complained: {}", text::one_line(&said, 1000)))
        }
        _ => None,
    };
    Ok(Switched::Moved { complaint })
}

/// Whether `HEAD` has a change to the file that the other branch lacks.
fn has_older_version(project: &Project, branch: &str, path: &str) -> bool {
    let version = |commit: &str| {
        let name = super::command::to_os(&format!("{commit}:{path}"));
        project.git.command(["rev-parse", "-q", "--verify"]).arg(name).run().ok()
    };
    let shared =
        project.git.command(["merge-base", branch, "HEAD"]).run().ok().and_then(|commit| version(&commit));
    version("HEAD").is_some_and(|ours| Some(&ours) != shared.as_ref() && Some(ours) != version(branch))
}

/// Whether the current branch has this commit.
pub fn contains(project: &Project, commit: &CommitId) -> bool {
    project.git.command(["merge-base", "--is-ancestor", commit, "HEAD"]).run().is_ok()
}

/// A file as a checkout of this commit would write it. `None` if the commit has no such file.
pub fn committed_file(project: &Project, commit: &CommitId, path: &str) -> Option<Vec<u8>> {
    project
        .git
        .command(["cat-file", "--filters"])
        .arg(super::command::to_os(&format!("{commit}:{path}")))
        .bytes()
        .ok()
}

/// The subjects of the latest commits that lead from `old` to `new`.
pub fn subjects_between(project: &Project, old: &CommitId, new: &CommitId) -> Result<Vec<String>> {
    let log = ["log", "-n20", "--no-show-signature", "--format=%s", &format!("{old}..{new}"), "--"];
    Ok(project.store().command(log).run()?.lines().map(str::to_owned).collect())
}

/// Returns to `start` if only the agent has moved away from it. What it committed stays in the tree.
pub fn reclaim(checkout: &mut Checkout, start: &Head) -> Result<Reclaimed> {
    let now = checkout.project.head()?;
    if now == *start {
        return Ok(Reclaimed::Nobody);
    }
    let has_switched = now.branch != start.branch;
    let moves = reflog::moves_since(&checkout.project, start);
    let is_explained = !moves.is_empty() || checkout.project.resolve(start.reference()) == start.commit;
    let is_agents = moves.iter().all(|entry| matches!(entry.by, Actor::Agent | Actor::OurUndo));
    if !is_explained || !is_agents || (has_switched && !reflog::has_agent_switched(&checkout.project)) {
        return Ok(Reclaimed::NotOurs);
    }
    if has_switched {
        undo_checkout(checkout)?;
    }
    let git = &checkout.project.git;
    let update = ["update-ref", "--no-deref", "-m", UNDO_ACTION];
    match &start.commit {
        Some(commit) => git.command(update).arg(start.reference()).arg(&**commit).run()?,
        None => git.command(update).arg("-d").arg(start.reference()).run()?,
    };
    if let Some(branch) = &start.branch {
        git.command(["symbolic-ref", "HEAD", branch]).run()?;
    }
    Ok(Reclaimed::FromAgent)
}

/// Takes back what a switch of branch did to the files, so that it does not pass for the story's work.
pub(super) fn take_back_switch(
    checkout: &mut Checkout,
    left: Option<&CommitId>,
    arrived: &CommitId,
) -> Result<()> {
    let back = merge::transplant_here(checkout, &checkout.objects.diff_commits(Some(arrived), left)?)?;
    checkout.write(&back.clean)
}

fn undo_checkout(checkout: &mut Checkout) -> Result<()> {
    let log = reflog::read(&checkout.project, "HEAD");
    if let Some([Move { to: arrived, .. }, Move { to: left, .. }]) =
        log.windows(2).find(|pair| pair[0].is_switch())
    {
        take_back_switch(checkout, Some(left), arrived)?;
    }
    Ok(())
}
