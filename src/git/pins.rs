//! Pins: refs that keep `git gc` from removing trees and commits that are on no branch.

use anyhow::Result;

use super::{CommitId, Objects, Project, TreeId, store};
use crate::base::{files, text};

/// Keeps a tree in the user's repository under `name`, or with `None`, lets it go.
pub fn set_tree(project: &Project, name: &str, tree: Option<&TreeId>) -> Result<()> {
    if let Some(tree) = tree {
        store::publish(project, &Objects::open(project), tree)?;
    }
    set(project, name, tree.map(|tree| &**tree))
}

/// Keeps a commit of the user's that a copy stands on, even if they rewrite their branch.
pub fn set_commit(project: &Project, name: &str, commit: Option<&CommitId>) -> Result<()> {
    set(project, name, commit.map(|commit| &**commit))
}

/// Keeps a tree until [`super::housekeeping::tidy`].
pub fn keep_until_tidied(project: &Project, name: &str, tree: &TreeId) -> Result<()> {
    files::store(&project.scratch().join("pins").join(name), b"")?;
    set_tree(project, name, Some(tree))
}

pub(super) fn tidy(project: &Project) -> Result<()> {
    for marker in files::entries(&project.scratch().join("pins")) {
        set(project, &marker.file_name().unwrap_or_default().to_string_lossy(), None)?;
        files::remove(&marker)?;
    }
    Ok(())
}

fn set(project: &Project, name: &str, object: Option<&str>) -> Result<()> {
    let digest = text::digest(format!("{}:{name}", project.name_in_repository()));
    let reference = format!("refs/ralph-flow/snapshots/{digest}");
    let file = project.common_dir.join(&reference);
    // Nobody else writes our refs, so where refs are files, this saves a process for each story.
    if let Some(object) = object.filter(|_| !project.common_dir.join("reftable").is_dir())
        && files::store(&file, format!("{object}\n").as_bytes()).is_ok()
    {
        return Ok(());
    }
    let args = object.map_or(["update-ref", "-d", &reference], |object| ["update-ref", &reference, object]);
    project.git.command(args).run_patiently().map(drop)
}
