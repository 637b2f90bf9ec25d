//! Saving a story's work from the copy of a run that was killed.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::left_out::{self, TAKEN, WITHHELD};
use super::source::WORK_FILE;
use super::{CopySource, PrivateCopy};
use crate::base::files;
use crate::git::{Checkout, Delta, Project, RepoPath, ShelfId, TreeId, shelf};
use crate::tree::{Ledger, OwnChanges, Reserved};

/// The story's work as it was last seen.
#[derive(Serialize, Deserialize)]
struct LastSeenWork {
    /// The path of the copy's root, from the folder that holds this record.
    root: String,
    base: TreeId,
    change: Vec<Delta>,
    /// Set while the agent is at work, when the files on disk say more than `change` does. At any other time they may
    /// hold a mutant.
    agent: Option<AgentAtWork>,
}

#[derive(Serialize, Deserialize)]
struct AgentAtWork {
    own: OwnChanges,
    reserved: Reserved,
    /// What snapshots left out when the agent began.
    ignored: Vec<RepoPath>,
}

/// What was saved from a killed run's tree.
pub struct Salvage {
    pub shelf: Option<ShelfId>,
    /// Where the files are that the shelf does not hold, in words.
    pub remarks: Vec<String>,
}

impl PrivateCopy {
    /// Writes the story's work to disk, so that [`salvage`] finds it if the run is killed.
    pub(super) fn note_work(&mut self, is_agent_at_work: bool) -> Result<()> {
        let Ledger { base, own, reserved, checkout, .. } = &self.ledger;
        let place = &self.files.place;
        let work = LastSeenWork {
            root: checkout.project.root.strip_prefix(place)?.to_string_lossy().into_owned(),
            base: base.snapshot.tree.clone(),
            change: self.ledger.change()?,
            agent: is_agent_at_work.then(|| AgentAtWork {
                own: own.clone(),
                reserved: reserved.clone(),
                ignored: checkout.excluded(),
            }),
        };
        let work = serde_json::to_vec(&work)?;
        if work != self.noted_work {
            files::store(&place.join(WORK_FILE), &work)?;
            self.noted_work = work;
        }
        Ok(())
    }
}

/// Stores what the copy of this number holds. Given a story's name, its change goes to the shelf.
pub fn salvage(users: &Project, number: usize, story: Option<&str>) -> Result<Salvage> {
    let mut salvage = Salvage { shelf: None, remarks: Vec::new() };
    let Some(place) = CopySource::recorded_folder(users).map(|folder| folder.join(number.to_string())) else {
        return Ok(salvage);
    };
    let stored =
        std::fs::read(place.join(WORK_FILE)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
    let Some(LastSeenWork { root, base, mut change, agent }) = stored else { return Ok(salvage) };
    let project = users.copied_to(&place.join(root), &place);
    let ignored = agent.as_ref().map_or(&[][..], |agent| &agent.ignored);
    let mut checkout =
        Checkout::reopen(if project.root.is_dir() { project } else { users.clone() }, ignored)?;
    if let Some(AgentAtWork { own, reserved, .. }) = agent.filter(|_| checkout.project.relocation.is_some()) {
        let reserved = reserved.protecting([])?;
        let files = checkout.recent_snapshot()?.tree;
        change = checkout.objects.diff(&base, &files)?;
        change.retain(|delta| !reserved.is_run_file(&delta.path) && !own.is_byproduct(delta));
        salvage.remarks.extend(left_out::store_left_out(users, &checkout)?);
    }
    for folder in [WITHHELD, TAKEN].map(|name| place.join(name)) {
        salvage.remarks.extend(left_out::keep(users, &folder, left_out::paths_in(&folder))?);
    }
    if let Some(name) = story.filter(|_| !change.is_empty()) {
        salvage.shelf = Some(shelf::put(&checkout, name, "its run was killed", &base, &change)?);
    }
    Ok(salvage)
}
