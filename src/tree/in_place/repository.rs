//! What has happened to the user's repository while a child ran in their tree.

use std::time::SystemTime;

use anyhow::Result;

use super::WatchStart;
use crate::base::text;
use crate::git::{self, Delta, Reclaimed, RepoPath, stamp};
use crate::stop::{Reason, Stop};
use crate::tree::{Ledger, Writes, Written};

/// Undoes the child's own commits and staging. If anything else has happened to the repository, it undoes nothing and
/// sets a stop.
pub(super) fn guard(
    ledger: &mut Ledger,
    watch: &WatchStart,
    died: Option<SystemTime>,
    written: &mut Written,
) -> Result<()> {
    let project = ledger.project().clone();
    if !project.in_git {
        return Ok(());
    }
    let stop = |what: &str| {
        let message = format!("{what} while the story worked in place, so nothing was undone.");
        Some(Stop::new(Reason::Blocked, message, "See that the repository is as you want it, and run again."))
    };
    if let Err(error) = git::readiness::refuse_unfinished_operation(&project) {
        written.stop = Some(Stop::resumable(Reason::Blocked, format!("The story can't go on: {error}.")));
        return Ok(());
    }
    if !ledger.reserved.keeps_agent_commits {
        let (found, start) = (project.head()?, ledger.base.head.clone());
        match git::branch::reclaim(&mut ledger.checkout, &start)? {
            Reclaimed::NotOurs if found.branch != start.branch => {
                written.stop = Some(Stop::branch_changed(found.branch_name()))
            }
            Reclaimed::NotOurs => written.stop = stop("Somebody else moved the branch"),
            Reclaimed::FromAgent => {
                written.remarks.push(
                    "The agent's commits or change of branch are undone; its edits are kept.".to_owned(),
                );
                let objects = &ledger.checkout.objects;
                let [from, to] = [&found, &start].map(|head| objects.tree_of(head.commit.as_ref()));
                if is_index_later(ledger, died) {
                    git::index::move_between(&mut ledger.checkout, &from?, &to?)?;
                }
            }
            Reclaimed::Nobody => {}
        }
    }
    if written.stop.is_none() && git::stash::entries(&project) != watch.stash {
        written.stop = stop("The stash changed");
    }
    if written.stop.is_none() && git::index::has_new_conflicts(&project) {
        written.stop = stop("Git was left with conflicts to resolve");
    }
    match written.stop {
        None if !ledger.reserved.keeps_agent_commits && !is_index_later(ledger, died) => {
            restore_index(ledger, watch.writes, written)
        }
        _ if ledger.reserved.keeps_agent_commits => Ok(()),
        _ => {
            let committed = ledger.checkout.objects.tree_of(ledger.base.head.commit.as_ref())?;
            let unstaged = git::index::no_longer_staged(&ledger.checkout, &committed)?;
            shelve_staged(ledger, unstaged, "what was staged when the story began", written)
        }
    }
}

/// Whether the user has worked with the index since the run was killed, so that it can't simply be put back.
fn is_index_later(ledger: &Ledger, died: Option<SystemTime>) -> bool {
    died.zip(stamp(&ledger.project().real_index())).is_some_and(|(died, (written, _))| written > died)
}

/// The paths that the user has removed or moved with git since the run `died`. Neither leaves a file with a later time.
pub(super) fn removed_or_moved(ledger: &Ledger, died: SystemTime) -> Result<Vec<RepoPath>> {
    if !ledger.project().in_git || !is_index_later(ledger, Some(died)) {
        return Ok(Vec::new());
    }
    let (mut removed, mut others): (Vec<Delta>, Vec<Delta>) =
        git::index::newly_staged(&ledger.checkout)?.into_iter().partition(|delta| delta.new.is_none());
    others.retain(|added| added.old.is_none() && removed.iter().any(|gone| gone.old == added.new));
    removed.append(&mut others);
    Ok(Delta::paths(&removed))
}

fn restore_index(ledger: &mut Ledger, writes: Writes, written: &mut Written) -> Result<()> {
    let staged = git::index::restore(&ledger.checkout)?;
    if writes == Writes::Story {
        let untracked = ledger.checkout.adopt_staged(&staged)?;
        git::index::write(&ledger.checkout, &untracked)?;
        ledger.story.untracked.extend(untracked);
    }
    shelve_staged(ledger, staged, "what was staged during an attempt", written)
}

/// Shelves those of these versions that only the index held.
fn shelve_staged(
    ledger: &mut Ledger,
    mut staged: Vec<Delta>,
    reason: &str,
    written: &mut Written,
) -> Result<()> {
    if staged.is_empty() {
        return Ok(());
    }
    let trees = [ledger.rescan()?.tree, ledger.base.snapshot.tree.clone()];
    let checkout = &ledger.checkout;
    staged.retain(|staged| {
        let has_it = |tree| {
            checkout
                .objects
                .file(tree, &staged.path)
                .is_ok_and(|file| git::merge::has_kept(checkout, staged, &file))
        };
        staged.new.is_some() && !trees.iter().any(has_it)
    });
    if let Some(id) = ledger.shelve("yours", reason, &checkout.head_tree()?, &staged)? {
        let paths = text::listed(&Delta::paths(&staged), 10);
        written
            .remarks
            .push(format!("A version of {paths} that only git's index held is on the shelf as {id}."));
    }
    Ok(())
}

/// Leaves the tree as it is, for a story that must stop. The user's work that has gone from the tree goes to the shelf,
/// and changes that are known not to be the story's go into its base.
pub(super) fn give_way(ledger: &mut Ledger, watch: &WatchStart, written: &mut Written) -> Result<()> {
    ledger.shelve_lost_work(&ledger.differences()?, written)?;
    let stash = git::stash::entries(ledger.project());
    let mut others = match watch.writes {
        Writes::Story => Vec::new(),
        _ => ledger.checkout.objects.diff(&watch.before, &ledger.snapshot().tree)?,
    };
    for entry in watch.stash.iter().filter(|entry| !stash.contains(entry)) {
        let deltas = entry.deltas(&ledger.checkout.objects);
        if let Some(id) =
            ledger.shelve("yours", "an entry that left your stash", &ledger.base.snapshot.tree, &deltas)?
        {
            written
                .remarks
                .push(format!("An entry has left the user's stash. A copy is on the shelf as {id}."));
        }
        for stashed in deltas {
            let here = ledger.checkout.objects.file(&ledger.snapshot().tree, &stashed.path)?;
            others.extend(git::merge::has_kept(&ledger.checkout, &stashed, &here).then_some(stashed));
        }
    }
    let carried = git::merge::transplant(&ledger.checkout, &others, &ledger.base.snapshot.tree)?;
    ledger.add_to_base(&[carried.clean, carried.conflicts].concat())
}
