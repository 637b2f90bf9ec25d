//! Our own store of git objects, which holds every snapshot.
//!
//! `git gc` in the user's repository can't reach it, and work that never lands never enters theirs. An object is
//! linked into their repository only when a commit or a ref there needs it.

use std::collections::BTreeSet;
use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use super::{CommitId, Objects, Project, TreeId};
use crate::base::files;

/// How long an object is kept after its last use, so that reports can show its diff. Git's own default is the same.
const KEPT_FOR: Duration = Duration::from_hours(14 * 24);

pub(super) fn prune(project: &Project) {
    let [own, _] = project.object_folders();
    let is_old = |object: &&PathBuf| {
        let age = object.metadata().ok().and_then(|file| file.modified().ok()?.elapsed().ok());
        age.is_some_and(|age| age > KEPT_FOR)
    };
    for object in files::walk(&own, usize::MAX).iter().filter(is_old) {
        // An object that can't be removed costs only its space.
        let _ = fs::remove_file(object);
    }
}

/// Gives the user's repository all that `tree` has and their `HEAD` lacks.
pub(super) fn publish(project: &Project, objects: &Objects, tree: &TreeId) -> Result<()> {
    let committed = objects.tree_of(project.head()?.commit.as_ref())?;
    added(objects, &committed, tree)?.iter().try_for_each(|id| publish_object(project, id))
}

/// Gives the user's repository a commit and its objects, apart from those of the `known` tree, which it has
/// already.
pub(super) fn publish_commit(
    project: &Project,
    objects: &Objects,
    known: &TreeId,
    commit: &CommitId,
) -> Result<()> {
    let added = added(objects, known, &objects.tree_of(Some(commit))?)?;
    let ids: Vec<&str> = added.iter().map(String::as_str).chain([&**commit]).collect();
    let list = fs::File::options().create(true).append(true).open(published_list(project));
    list.and_then(|mut list| list.write_all((ids.join("\n") + "\n").as_bytes()))
        .context("cannot list new objects")?;
    ids.iter().try_for_each(|id| publish_object(project, id))
}

fn published_list(project: &Project) -> PathBuf {
    project.own_folder().join("published")
}

/// Gives the user's repository the objects of our commits once more. A `git gc --prune=now` that began before a
/// commit was on a branch removes its objects even so.
pub fn publish_again(project: &Project) -> Result<()> {
    let listed = fs::read_to_string(published_list(project)).unwrap_or_default();
    listed.lines().filter(|id| id.len() >= 40).try_for_each(|id| publish_object(project, id))?;
    files::remove(&published_list(project))
}

/// Links an object into the user's repository. An object that our store lacks came from there, and needs no link.
pub(super) fn publish_object(project: &Project, id: &str) -> Result<()> {
    let [own, users] = project.object_folders();
    link(id, &own, &users).map(drop)
}

/// Takes into our store all that `tree` has and `committed` lacks. Git writes no object that the user's repository
/// has already, but `git gc` may remove it from there if nothing refers to it.
pub(super) fn keep(project: &Project, objects: &Objects, committed: &TreeId, tree: &TreeId) -> Result<()> {
    let [own, users] = project.object_folders();
    for id in added(objects, committed, tree)? {
        if !link(&id, &users, &own)? {
            objects.unpack_object(&id);
        }
    }
    Ok(())
}

/// The ids of the files and folders that `new` has in the place of those in `old`.
fn added(objects: &Objects, old: &TreeId, new: &TreeId) -> Result<Vec<String>> {
    let deltas = objects.diff(old, new)?;
    let folders: BTreeSet<&str> =
        deltas.iter().flat_map(|it| it.path.match_indices('/').map(|(end, _)| &it.path[..end])).collect();
    let mut ids = Vec::from_iter(deltas.iter().filter_map(|delta| Some(delta.new.clone()?.id)));
    for folder in folders {
        ids.extend(objects.lookup(new, folder)?.map(|entry| entry.id));
    }
    ids.extend((old != new).then(|| new.to_string()));
    Ok(ids)
}

/// Gives the folder `to` an object that is a file in `from`. Says whether `to` has it now.
fn link(id: &str, from: &Path, to: &Path) -> Result<bool> {
    let (start, rest) = id.split_at_checked(2).context("an object has no id")?;
    let [source, target] = [from, to].map(|folder| folder.join(start).join(rest));
    if target.exists() {
        return Ok(true);
    }
    // `git gc` removes empty folders, so one that has just been made may be gone again.
    for _ in 0..3 {
        if !source.exists() {
            return Ok(false);
        }
        if fs::create_dir(to.join(start)).is_ok() {
            // Several users may share the repository.
            let _ =
                to.metadata().and_then(|folder| fs::set_permissions(to.join(start), folder.permissions()));
        }
        match fs::hard_link(&source, &target) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) if error.kind() != ErrorKind::AlreadyExists => break,
            _ => return Ok(true),
        }
    }
    files::copy(&source, &target).map(|()| true)
}
