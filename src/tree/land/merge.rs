//! Merging a change into the user's files, and taking it out again.

use std::collections::HashSet;
use std::fs::Permissions;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::base::mark::mark;
use crate::base::{files, text};
use crate::git::{self, Checkout, Delta, Project, RepoPath};
use crate::tree::{Ledger, backups};

/// Merges a change into the files on disk. If the user's are in the way, it writes nothing and gives their changes.
pub fn write(ledger: &mut Ledger, change: &[Delta]) -> Result<Result<(), Vec<Delta>>> {
    write_with(ledger, change, |checkout| {
        let mut carried = git::merge::transplant_here(checkout, change)?;
        git::conflicts::settle_lists(checkout, change, &mut carried)?;
        let users = |conflict: &Delta| {
            let old =
                change.iter().find(|delta| delta.path == conflict.path).and_then(|delta| delta.old.clone());
            Delta { path: conflict.path.clone(), old, new: conflict.old.clone() }
        };
        Ok(if carried.conflicts.is_empty() {
            Ok(carried.clean)
        } else {
            Err(carried.conflicts.iter().map(users).collect())
        })
    })
}

/// Writes what `fit` makes of the change. If the user saves one of its files meanwhile, that is worked out again.
fn write_with(
    ledger: &mut Ledger,
    change: &[Delta],
    mut fit: impl FnMut(&mut Checkout) -> Result<Result<Vec<Delta>, Vec<Delta>>>,
) -> Result<Result<(), Vec<Delta>>> {
    if change.is_empty() {
        return Ok(Ok(()));
    }
    let project = ledger.project().clone();
    let marks = || {
        let of = |delta: &Delta| project.absolute(&delta.path).symlink_metadata().ok().as_ref().map(mark);
        change.iter().map(of).collect::<Vec<_>>()
    };
    let incoming = project.scratch().join("incoming");
    for _ in 0..20 {
        let before = marks();
        let mut fitted = match fit(&mut ledger.checkout)? {
            Ok(fitted) => fitted,
            Err(conflicts) => return Ok(Err(conflicts)),
        };
        fitted.retain(|delta| !delta.old.iter().chain(&delta.new).any(|entry| entry.is_repository()));
        files::remove(&incoming)?;
        ledger.checkout.export(&fitted, &incoming)?;
        store_replaced(&ledger.checkout, &fitted)?;
        if marks() == before {
            ledger.checkout.distrust_last_scan();
            return replace(&project, &fitted, &incoming).map(Ok);
        }
    }
    bail!("something keeps writing to {}", text::listed(&Delta::paths(change), 5))
}

/// Stores the files that are about to go, apart from those that `HEAD` holds byte for byte.
fn store_replaced(checkout: &Checkout, fitted: &[Delta]) -> Result<()> {
    let (project, committed) = (&checkout.project, checkout.head_tree()?);
    let mut replaced: Vec<RepoPath> = Vec::new();
    for delta in fitted {
        let path = project.absolute(&delta.path);
        if path.symlink_metadata().is_ok_and(|it| it.is_dir()) {
            replaced
                .extend(files::walk(&path, usize::MAX).iter().filter_map(|inner| project.relative(inner)));
        } else if delta.old.is_some() && !checkout.is_stored_exactly(&committed, &delta.path)? {
            replaced.push(delta.path.clone());
        }
    }
    checkout.keep_exact(&fitted.iter().map(Delta::reversed).collect::<Vec<_>>())?;
    backups::store(project, "replaced", &replaced, |path| project.absolute(path)).map(drop)
}

/// Puts each file in its place whole, so that neither a kill nor a full disk leaves half of one.
fn replace(project: &Project, fitted: &[Delta], incoming: &Path) -> Result<()> {
    let folders: HashSet<PathBuf> =
        fitted.iter().filter_map(|it| Some(project.absolute(&it.path).parent()?.to_owned())).collect();
    let _writable = files::Writable::new(folders);
    let (present, gone): (Vec<&Delta>, Vec<&Delta>) = fitted.iter().partition(|delta| delta.new.is_some());
    for path in gone.iter().map(|delta| project.absolute(&delta.path)) {
        let levels = path.ancestors().skip(1).take_while(|folder| !project.dir.starts_with(folder)).count();
        files::remove_with_empty_folders(&path, levels)?;
    }
    for delta in present {
        let path = project.absolute(&delta.path);
        let source = incoming.join(path.strip_prefix(&project.root)?);
        if !source.is_symlink() {
            files::touch(&source)?;
            // The user may have made the file private.
            let is_same_kind =
                delta.old.as_ref().map(|old| old.mode) == delta.new.as_ref().map(|new| new.mode);
            if let Some(earlier) = path.symlink_metadata().ok().filter(|file| file.is_file() && is_same_kind)
            {
                std::fs::set_permissions(&source, Permissions::from_mode(earlier.mode()))?;
            }
        }
        if files::make_parent(&path).and_then(|_| std::fs::rename(&source, &path)).is_err() {
            files::copy(&source, &path)?;
        }
    }
    files::remove(incoming)
}

/// Takes out of the user's tree those files of a change that have arrived and that nobody has touched since.
pub fn withdraw_untouched(ledger: &mut Ledger, change: &[Delta]) -> Result<()> {
    let (now, committed) = (ledger.rescan()?.tree, ledger.checkout.head_tree()?);
    let has = |tree, delta: &Delta| {
        ledger.checkout.objects.file(tree, &delta.path).is_ok_and(|file| file == delta.new)
    };
    let arrived = change
        .iter()
        .filter(|it| has(&now, it) && !has(&committed, it) && ledger.checkout.has_file(it.old.as_ref()));
    let undone: Vec<Delta> = arrived.map(Delta::reversed).collect();
    write(ledger, &undone).map(drop)
}

/// Takes a change out of the user's tree again when its commit was not made. What somebody has saved meanwhile stays,
/// unless it is on the story's own lines. Then it goes to the shelf, and the result is a remark that says so.
pub(super) fn withdraw(ledger: &mut Ledger, change: &[Delta]) -> Result<Option<String>> {
    let head = ledger.checkout.head_tree()?;
    let mut undone = Vec::new();
    for delta in change {
        // The user may have committed it themselves.
        let committed = ledger.checkout.objects.file(&head, &delta.path)?;
        let is_committed =
            git::merge::carry(&ledger.checkout, delta, &committed)?.is_some_and(|it| it.old == it.new);
        undone.extend((!is_committed).then(|| delta.reversed()));
    }
    let mut saved = Vec::new();
    let _ = write_with(ledger, &undone, |checkout| {
        let mut carried = git::merge::transplant_here(checkout, &undone)?;
        saved.clear();
        for conflict in carried.conflicts.into_iter().filter(|conflict| conflict.old.is_some()) {
            let Some(ours) = change.iter().find(|delta| delta.path == conflict.path) else { continue };
            match git::merge::without_lines(checkout, ours, &conflict.old)? {
                Some(without) => carried.clean.push(Delta { new: Some(without), ..conflict }),
                // The user's file was in the way all along.
                None if ours.old.is_some() && git::merge::has_lost(checkout, ours, &conflict.old) => {}
                None => {
                    saved.push(conflict.reversed());
                    carried.clean.push(conflict);
                }
            }
        }
        Ok(Ok(carried.clean))
    })?;
    let without = ledger.rescan()?.tree;
    let shelf = ledger.shelve(
        "yours",
        "saved while a commit hook ran, over a story's own lines",
        &without,
        &saved,
    )?;
    let paths = text::listed(&Delta::paths(&saved), 10);
    Ok(shelf.map(|id| {
        format!("{paths} changed while a commit hook ran, and that version is on the shelf as {id}.")
    }))
}

/// Takes those files of a change that a hook has `changed` out of the user's tree, when no commit followed. The next
/// run would mistake them for the user's work.
pub(super) fn withdraw_fixed(
    ledger: &mut Ledger,
    change: &[Delta],
    changed: &[Delta],
) -> Result<Option<String>> {
    let is_fixed = |ours: &&Delta| changed.iter().any(|delta| delta.path == ours.path);
    let fixed: Vec<Delta> = change.iter().filter(is_fixed).cloned().collect();
    withdraw(ledger, &fixed)
}
