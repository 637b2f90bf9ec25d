//! Pushing a branch. Only the `pr` command pushes one, and never by force.

use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::hooks::PRE_PUSH;
use super::not_committed::deadline_after;
use super::{Hook, NotCommitted, Project, Retry, hooks};
use crate::base::text;
use crate::process::{Ending, Transcript};

/// The remote that `git push` would choose for the branch.
pub fn for_pushing(project: &Project, branch: &str) -> Result<String> {
    let config = project.config()?;
    let keys = [
        format!("branch.{branch}.pushremote"),
        "remote.pushdefault".into(),
        format!("branch.{branch}.remote"),
    ];
    let set = keys.iter().filter_map(|key| config.get(key));
    let remotes = project.git.command(["remote"]).run()?;
    let only = (remotes.lines().count() == 1).then_some(&*remotes);
    let chosen = set.chain(["origin"]).chain(only).find(|name| remotes.lines().any(|known| known == *name));
    chosen
        .map(str::to_owned)
        .context("there is no remote to push to; add one with `git remote add origin URL`")
}

pub fn push_url(project: &Project, remote: &str) -> Result<String> {
    project.git.command(["remote", "get-url", "--push", "--", remote]).run()
}

pub fn is_default_branch(project: &Project, remote: &str, branch: &str) -> bool {
    let head = project.git.command(["symbolic-ref", "-q", &format!("refs/remotes/{remote}/HEAD")]).run();
    head.is_ok_and(|head| head == format!("refs/remotes/{remote}/{branch}"))
}

/// Pushes the branch. The refspec names both ends, so no setting can force the push or send it to another branch.
pub fn push(project: &Project, remote: &str, branch: &str, timeout: Duration, retry: Retry) -> Result<()> {
    let ours = project.head()?.commit.context("the branch has no commit to push")?;
    let theirs =
        project.git.command(["rev-parse", "-q", "--verify", &format!("refs/remotes/{remote}/{branch}")]);
    let theirs = theirs.run().unwrap_or_else(|_| "0".repeat(ours.len()));
    // The hook runs apart from the push, which needs the user's keys and so can't be confined.
    let hook = Hook {
        name: PRE_PUSH,
        args: vec![remote.to_owned(), push_url(project, remote)?],
        input: Some(format!("refs/heads/{branch} {ours} refs/heads/{branch} {theirs}\n")),
        ..Hook::default()
    };
    match hooks::run(project, &hook, deadline_after(timeout), retry)? {
        None => {}
        Some(NotCommitted::Failed(said)) => {
            bail!("the pre-push hook refused to push {branch}:\n{}", text::safe_tail(said.trim(), 1500))
        }
        Some(_) => bail!("the pre-push hook was stopped, and nothing is pushed"),
    }
    let refspec = format!("refs/heads/{branch}:refs/heads/{branch}");
    let push =
        project.git.command(["push", "--quiet", "--no-verify", "--set-upstream", "--", remote, &refspec]);
    let mut transcript = Transcript::default();
    let (ending, _) = push.child()?.timeout(timeout).converse(&mut transcript)?;
    if ending != Ending::Exited(0) {
        let said = text::safe_tail(transcript.finish().trim(), 1500);
        bail!("git would not push {branch} to {remote}, and ralph-flow never forces a push:\n{said}");
    }
    Ok(())
}

/// Whatever the user's settings, this moves the named refs and does nothing else.
pub(super) const FETCH: &str =
    "fetch -q --no-tags --no-write-fetch-head --no-recurse-submodules --no-auto-gc --no-prune --refmap=";

/// The text with no user name or password in any URL.
pub fn without_login(text: &str) -> String {
    let cut = |word: &str| match word.split_once("://").zip(word.rsplit_once('@')) {
        Some(((scheme, _), (_, place))) => format!("{scheme}://{place}"),
        None => word.to_owned(),
    };
    text.split_inclusive(char::is_whitespace).map(cut).collect()
}
