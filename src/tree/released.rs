//! Clearing up what a run of an earlier release left when it was killed: a worktree, a mutant, or an index that is
//! behind its branch.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;

use super::copy::{Salvage, store_left_out};
use super::{Base, backups};
use crate::base::files;
use crate::git::{self, Checkout, CommitId, Project, shelf};

/// Puts back the true source where that run had swapped in other code. A file that was edited since is stored first.
pub fn undo_swap(users: &Project, tree: &Project) -> Result<Vec<String>> {
    let folder = tree.scratch().join("swap");
    let mut remarks = Vec::new();
    for record in files::entries(&folder) {
        let Ok(path) = std::fs::read(record.join("path")) else { continue };
        let file = tree.root.join(std::ffi::OsStr::from_bytes(&path));
        let is_known =
            ["swapped", "true"].iter().any(|version| files::are_same(&file, &record.join(version)));
        if let Some(path) = tree.relative(&file).filter(|_| file.is_file() && !is_known) {
            let kept = backups::store(users, "swapped", std::slice::from_ref(&path), |_| file.clone())?;
            remarks.push(format!(
                "{path} was edited while the tests were tried on other code. That version is in {}",
                kept.display()
            ));
        }
        put_back(&record.join("true"), &file)?;
    }
    files::remove(&folder).map(|()| remarks)
}

fn put_back(version: &Path, file: &Path) -> Result<()> {
    if !version.exists() {
        return files::remove(file);
    }
    files::copy(version, file)?;
    Ok(files::touch(file)?)
}

/// Brings the user's index up to `HEAD`, for a run that made a commit and was killed before it could update the index.
pub fn catch_up_index(project: &Project, stands_at: Option<&CommitId>) -> Result<()> {
    let mut checkout = Checkout::reopen(project.clone(), &[])?;
    let (old, new) = (checkout.objects.tree_of(stands_at)?, checkout.head_tree()?);
    git::index::move_between(&mut checkout, &old, &new).map(drop)
}

/// Like [`catch_up_index`], for a run that noted that another program held the index.
pub fn catch_up_noted_index(project: &Project) -> Result<()> {
    let note = project.own_folder().join("index-behind");
    let Ok(commit) = std::fs::read_to_string(&note) else { return Ok(()) };
    catch_up_index(project, (!commit.is_empty()).then(|| commit.into()).as_ref())?;
    files::remove(&note)
}

/// Stores what a worktree holds. Given a story's name and base, its change since then goes to the shelf.
pub fn salvage(users: &Project, worktree: &Project, story: Option<(&str, &Base)>) -> Result<Salvage> {
    let mut remarks = undo_swap(users, worktree)?;
    let mut checkout = Checkout::reopen(worktree.clone(), &[])?;
    let files = checkout.snapshot()?.tree;
    remarks.extend(store_left_out(users, &checkout)?);
    let Some((name, base)) = story else { return Ok(Salvage { shelf: None, remarks }) };
    let base = if checkout.has_tree(&base.snapshot.tree) {
        base.snapshot.tree.clone()
    } else {
        checkout.head_tree()?
    };
    let deltas = checkout.objects.diff(&base, &files)?;
    let shelf =
        (!deltas.is_empty()).then(|| shelf::put(&checkout, name, "its run was killed", &base, &deltas));
    Ok(Salvage { shelf: shelf.transpose()?, remarks })
}
