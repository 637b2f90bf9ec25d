//! Merging a pull request's base into its branch. The merge is made aside, so the user's tree never holds half of one.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::{CommitId, Project, branch, command, remote};
use crate::base::text;
use crate::process::{Ending, Transcript};

/// This ref keeps the fetched commits safe from `git gc` while a story needs them.
const FETCHED: &str = "refs/ralph-flow/base";

pub struct Conflict {
    pub theirs: CommitId,
    pub ancestor: CommitId,
    /// The files that conflict, by their paths from the repository's root.
    pub paths: Vec<String>,
    /// What the base has changed in those files.
    pub patch: String,
}

/// Gives the commit of that branch at `url`, or `None` if the current branch has it already.
pub fn fetch(project: &Project, url: &str, branch: &str, timeout: Duration) -> Result<Option<CommitId>> {
    let refspec = format!("+refs/heads/{branch}:{FETCHED}");
    let fetch = project.git.command(remote::FETCH.split(' ').chain(["--", url, &refspec]));
    let mut transcript = Transcript::default();
    if fetch.child()?.timeout(timeout).converse(&mut transcript)?.0 != Ending::Exited(0) {
        bail!("cannot fetch {branch}: {}", text::one_line(&remote::without_login(&transcript.finish()), 600));
    }
    let theirs: CommitId = project.git.command(["rev-parse", FETCHED]).id()?;
    Ok((!branch::contains(project, &theirs)).then_some(theirs))
}

pub fn conflict(project: &Project, theirs: &CommitId) -> Result<Option<Conflict>> {
    let (_, paths) = merged_tree(project, theirs)?;
    if paths.is_empty() {
        return Ok(None);
    }
    let ancestor: CommitId = project.git.command(["merge-base", "HEAD", theirs]).id()?;
    let diff =
        project.git.command(["diff", "--no-color", "--no-ext-diff", "--no-textconv", &ancestor, theirs]);
    let patch = diff.paths(&paths.iter().map(String::as_str).collect::<Vec<_>>()).run()?;
    Ok(Some(Conflict { theirs: theirs.clone(), ancestor, paths, patch }))
}

/// The tree of the merge, with markers in the files that conflict, and those files.
fn merged_tree(project: &Project, theirs: &CommitId) -> Result<(String, Vec<String>)> {
    ensure!(
        command::is_at_least(2, 38),
        "the branch conflicts with its base; merge it yourself, or install git 2.38"
    );
    let merge = project.git.command([
        "merge-tree",
        "--write-tree",
        "--name-only",
        "--no-messages",
        "-z",
        "HEAD",
        theirs,
    ]);
    let output = merge.output()?;
    let mut records =
        output.stdout.split(|byte| *byte == 0).filter(|it| !it.is_empty()).map(command::from_bytes);
    match (output.status.code(), records.next()) {
        (Some(0 | 1), Some(tree)) => Ok((tree, records.collect())),
        _ => merge.fail(&output),
    }
}

/// Merges `theirs`, and takes the `resolved` files as this branch has them. If any other files conflict, it merges
/// nothing and gives their paths.
pub fn merge(
    project: &Project,
    theirs: &CommitId,
    resolved: &[String],
    message: &str,
) -> Result<Vec<String>> {
    let ours = project.head()?.commit.context("the branch has no commit")?;
    let (tree, mut conflicts) = merged_tree(project, theirs)?;
    conflicts.retain(|path| !resolved.contains(path));
    if !conflicts.is_empty() {
        return Ok(conflicts);
    }
    let folder = tempfile::tempdir()?;
    let aside = |args: &[&str]| project.git.command(args).index(&folder.path().join("index"));
    aside(&["read-tree", &tree]).run()?;
    if !resolved.is_empty() {
        let paths: Vec<&str> = resolved.iter().map(String::as_str).collect();
        aside(&["update-index", "--force-remove", "-z", "--stdin"]).records(&paths).run()?;
        let entries = project.git.command(["ls-tree", "-r", "-z", &ours]).paths(&paths).bytes()?;
        aside(&["update-index", "-z", "--index-info"]).input(entries).run()?;
    }
    let tree = aside(&["write-tree"]).run()?;
    let signs = project.config()?.flag("commit.gpgsign") == Some(true);
    let commit = ["commit-tree", &tree, "-p", &ours, "-p", theirs, "-m", message];
    let commit = project.git.command(commit.into_iter().chain(signs.then_some("-S"))).run()?;
    let forward = ["merge", "-q", "--ff-only", "--no-autostash", "--no-overwrite-ignore", &commit];
    project
        .git
        .command(forward)
        .run()
        .context("cannot merge the base; commit or stash your own edits, and run again")?;
    project.git.command(["update-ref", "-d", FETCHED]).run()?;
    Ok(Vec::new())
}
