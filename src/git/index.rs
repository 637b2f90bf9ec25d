//! Looking after the user's index, which holds what they have staged.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::first_scan::stamp;
use super::{Checkout, Delta, Project, RepoPath, TreeId, merge, pins, store};
use crate::base::files;
use crate::process::halt;

/// How long another program may hold git's lock on the index. An editor's `git status` does for a moment, and a
/// person's `git commit -a` for as long as they write their message.
const PATIENCE: Duration = Duration::from_secs(60);

/// Brings the user's index from one commit's files to another's, keeping what they have staged. Gives the staged
/// versions that overlap the change, and so had to make way.
pub fn move_between(checkout: &mut Checkout, old: &TreeId, new: &TreeId) -> Result<Vec<Delta>> {
    let real = checkout.project.real_index();
    wait_for_lock(&checkout.project)?;
    let is_plain = stamp(&real).is_some_and(|now| checkout.plain_index == Some((now, old.clone())));
    let staged = if is_plain { Vec::new() } else { staged_in(checkout, &real, old)? };
    let by_path: HashMap<&RepoPath, &Delta> = staged.iter().map(|delta| (&delta.path, delta)).collect();
    let (mut deltas, mut displaced) = (checkout.objects.diff(old, new)?, Vec::new());
    for delta in &mut deltas {
        let Some(theirs) = by_path.get(&delta.path) else { continue };
        match merge::carry(checkout, delta, &theirs.new)? {
            Some(merged) => *delta = merged,
            None => displaced.push((*theirs).clone()),
        }
    }
    write(checkout, &deltas)?;
    checkout.plain_index = stamp(&real).filter(|_| staged.is_empty()).map(|now| (now, new.clone()));
    Ok(displaced)
}

/// Takes a change out of the user's index that was staged for a commit which never came.
pub fn unstage(checkout: &Checkout, change: &[Delta]) -> Result<()> {
    let head = checkout.head_tree()?;
    let by_path: HashMap<&RepoPath, &Delta> = change.iter().map(|delta| (&delta.path, delta)).collect();
    let mut undone = Vec::new();
    for staged in staged_in(checkout, &checkout.project.real_index(), &head)? {
        if let Some(ours) = by_path.get(&staged.path).filter(|ours| ours.new != staged.old) {
            undone
                .extend(merge::carry(checkout, &ours.reversed(), &staged.new)?.filter(|it| it.old != it.new));
        }
    }
    write(checkout, &undone)
}

/// Makes these changes in the user's index.
pub fn write(checkout: &Checkout, deltas: &[Delta]) -> Result<()> {
    let write = || {
        wait_for_lock(&checkout.project)?;
        deltas
            .iter()
            .flat_map(|delta| &delta.new)
            .try_for_each(|it| store::publish_object(&checkout.project, &it.id))?;
        checkout.update_index(&checkout.project.real_index(), deltas)
    };
    // Somebody may have taken the lock since we saw it free.
    if deltas.is_empty() { Ok(()) } else { write().or_else(|_| write()).or_else(|_| write()) }
}

pub(super) fn staged_in(checkout: &Checkout, index: &Path, committed: &TreeId) -> Result<Vec<Delta>> {
    let diff = ["diff-index", "--cached", "-z", committed];
    Ok(Delta::parse_raw(&checkout.project.store().command(diff).index(index).list()?))
}

/// Remembers what the user has staged. An empty file stands for no index.
pub fn save(checkout: &Checkout) -> Result<()> {
    let project = &checkout.project;
    let [real, saved] = [project.real_index(), saved_file(project)];
    if !real.exists() {
        return files::store(&saved, b"");
    }
    if stamp(&saved) == stamp(&real) {
        return Ok(());
    }
    if checkout.plain_index.as_ref().map(|(stamp, _)| *stamp) != stamp(&real) {
        // Once an agent has unstaged a version, nothing else may keep it from `git gc`.
        let head = checkout.head_tree()?;
        let staged = staged_in(checkout, &real, &head)?;
        if !staged.is_empty() {
            pins::keep_until_tidied(project, "staged", &checkout.build(&head, &staged)?)?;
        }
    }
    link_or_copy(&real, &saved)
}

/// What was staged when the index was saved, and no longer is.
pub fn no_longer_staged(checkout: &Checkout, committed: &TreeId) -> Result<Vec<Delta>> {
    let [real, saved] = [checkout.project.real_index(), saved_file(&checkout.project)];
    if stamp(&real) == stamp(&saved) {
        return Ok(Vec::new());
    }

    let mut earlier = staged_in(checkout, &saved, committed).unwrap_or_default();
    let now: HashSet<Delta> = staged_in(checkout, &real, committed)?.into_iter().collect();
    earlier.retain(|delta| !now.contains(delta));
    Ok(earlier)
}

/// What is staged now, and was not when the index was saved.
pub fn newly_staged(checkout: &Checkout) -> Result<Vec<Delta>> {
    let [real, saved] = [checkout.project.real_index(), saved_file(&checkout.project)];
    let head = checkout.head_tree()?;
    let earlier: HashSet<Delta> =
        staged_in(checkout, &saved, &head).unwrap_or_default().into_iter().collect();
    let mut staged = staged_in(checkout, &real, &head)?;
    staged.retain(|delta| !earlier.contains(delta));
    Ok(staged)
}

/// Undoes whatever was staged or unstaged since [`save`], and gives what had been staged.
pub fn restore(checkout: &Checkout) -> Result<Vec<Delta>> {
    let [real, saved] = [checkout.project.real_index(), saved_file(&checkout.project)];
    if !real.exists() && stamp(&saved).is_some_and(|(_, length)| length == 0) {
        return Ok(Vec::new());
    }
    let Some((_, length)) = stamp(&saved).filter(|saved| stamp(&real) != Some(*saved)) else {
        return Ok(Vec::new());
    };
    let staged = newly_staged(checkout)?;
    wait_for_lock(&checkout.project)?;
    if length == 0 { files::remove(&real) } else { link_or_copy(&saved, &real) }.map(|()| staged)
}

/// Records the times of the files that we have staged in the index, as `git status` would. Scripts that ask `git
/// diff-index` would otherwise see those files as edited.
pub fn refresh(project: &Project) {
    // The command fails if the user has edits or holds the lock, and neither matters.
    let _ = project.git.command(["update-index", "-q", "--refresh"]).output();
}

/// Whether the index has changed since it was saved, and has unresolved conflicts.
pub fn has_new_conflicts(project: &Project) -> bool {
    stamp(&project.real_index()) != stamp(&saved_file(project))
        && project.git.command(["ls-files", "--unmerged"]).run().is_ok_and(|listed| !listed.is_empty())
}

/// Waits until no program holds the index's lock. We take no lock of our own, because one that a crash left behind
/// would stop the user's git.
pub fn wait_for_lock(project: &Project) -> Result<()> {
    let (lock, started) = (project.git_dir.join("index.lock"), Instant::now());
    while lock.exists() {
        let patience = if halt::requested().is_some() { Duration::from_secs(1) } else { PATIENCE };
        let age = stamp(&lock).and_then(|(time, _)| time.elapsed().ok()).unwrap_or_default();
        if started.elapsed() > patience || age > 10 * PATIENCE {
            bail!(
                "another program holds {}; let it finish, or remove that file if none is running",
                lock.display()
            );
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

fn saved_file(project: &Project) -> PathBuf {
    project.scratch().join("users-index")
}

/// Git replaces an index file and never edits one, so a hard link is as good as a copy.
pub(super) fn link_or_copy(from: &Path, to: &Path) -> Result<()> {
    let draft = to.with_extension("ralph-flow");
    files::remove(&draft)?;
    if std::fs::hard_link(from, &draft).is_err() {
        return files::copy(from, to);
    }
    std::fs::rename(&draft, to).with_context(|| format!("cannot write {}", to.display()))?;
    // Renaming onto another link to the same file leaves both.
    files::remove(&draft)
}
