//! Keeping the user's uncommitted work safe from the hooks and the `setup` that a landing runs.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::merge::{withdraw_fixed, write};
use crate::base::{files, text};
use crate::git::{self, Delta, Project, TreeId};
use crate::process::last_seen;
use crate::tree::Ledger;

/// The user's uncommitted work while other programs run in their tree. It is on disk for that time, since a hook that
/// stashes the work and is then killed never brings it back.
#[derive(Serialize, Deserialize)]
pub(super) struct AtRisk {
    before: TreeId,
    /// The user's uncommitted files, each as a change to what the commit holds.
    work: Vec<Delta>,
    /// What the landing has just written.
    #[serde(default)]
    arrived: Vec<Delta>,
}

#[derive(Default)]
pub(super) struct Rescued {
    /// All that has changed since the work was noted.
    pub changed: Vec<Delta>,
    pub remarks: Vec<String>,
}

impl AtRisk {
    pub fn file(project: &Project) -> PathBuf {
        project.scratch().join("at-risk.json")
    }

    /// Notes all that the last snapshot has and the `planned` files don't.
    pub fn note(ledger: &Ledger, planned: &TreeId, arrived: &[Delta]) -> Result<Self> {
        let before = ledger.snapshot().tree.clone();
        let mut work = ledger.checkout.objects.diff(planned, &before)?;
        work.retain(|theirs| !ledger.is_run_file(&theirs.path) && !ledger.own.is_byproduct(theirs));
        let at_risk = Self { before, work, arrived: arrived.to_vec() };
        ledger.checkout.keep_exact(&at_risk.work)?;
        files::store(&Self::file(ledger.project()), &serde_json::to_vec(&at_risk)?).map(|()| at_risk)
    }

    /// Puts back what a hook that was cut short had stashed, and shelves whatever else has gone missing.
    pub fn rescue(self, ledger: &mut Ledger, was_cut_short: bool) -> Result<Rescued> {
        let now = ledger.rescan()?.tree;
        let (mut stashed, mut lost) = (Vec::new(), Vec::new());
        for theirs in self.work {
            let here = ledger.checkout.objects.file(&now, &theirs.path)?;
            let is_lost = here != theirs.new && git::merge::has_lost(&ledger.checkout, &theirs, &here);
            if was_cut_short
                && (is_lost || here == theirs.old)
                && git::merge::carry(&ledger.checkout, &theirs, &here)?.is_some()
            {
                stashed.push(theirs);
            } else if is_lost {
                lost.push(theirs);
            }
        }
        let mut remarks = Vec::from_iter(ledger.shelve_users_work(&lost)?);
        // The user must hear of the shelf even if this fails.
        let with_remarks = |error: anyhow::Error| remarks.iter().cloned().fold(error, anyhow::Error::context);
        if !stashed.is_empty() && write(ledger, &stashed).map_err(with_remarks)?.is_ok() {
            let paths = text::listed(&Delta::paths(&stashed), 10);
            remarks
                .push(format!("A commit hook had stashed your uncommitted work, which is put back: {paths}"));
        }
        Ok(Rescued { changed: ledger.checkout.objects.diff(&self.before, &now).unwrap_or_default(), remarks })
    }

    /// Like [`Self::rescue`] for a landing that was killed. Only what was saved before the kill can be a hook's doing.
    pub fn rescue_after_kill(self, ledger: &mut Ledger) -> Result<Vec<String>> {
        let (project, arrived) = (ledger.project().clone(), self.arrived.clone());
        let died = last_seen::time_of_death(&project.scratch());
        let Rescued { mut changed, mut remarks } = self.rescue(ledger, true)?;
        let saved_at = |path: &str| project.absolute(path).symlink_metadata().ok()?.modified().ok();
        changed.retain(|delta| saved_at(&delta.path).zip(died).is_some_and(|(saved, died)| saved <= died));
        remarks.extend(withdraw_fixed(ledger, &arrived, &changed)?);
        files::remove(&Self::file(&project)).map(|()| remarks)
    }
}
