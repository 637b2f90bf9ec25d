//! Deciding whose work a child's writes are, and what becomes of them.

use std::collections::HashSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Ledger, backups};
use crate::base::text;
use crate::git::{Delta, RepoPath, TreeId};
use crate::stop::Stop;
use crate::toolchain;

/// Who owns the files that a child writes.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Writes {
    /// The story owns them. This is for the story's agent.
    Story,
    /// Nobody owns them, so they stay in the tree and out of commits. This is for checks, and for a hook that fixes
    /// files.
    Byproduct,
    /// Like `Byproduct`, for `setup` between stories, which may also generate protected files.
    Setup,
    /// Like `Byproduct`, for `setup` within a story, which is a check like any other.
    StorySetup,
    /// The files are unwanted, and are taken back.
    Undo(Author),
}

/// A child that should write nothing.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Author {
    Reviewer,
    Planner,
    Baseline,
    /// Tests that run on the old source or on a mutant.
    Proof,
    /// The server of the browser check.
    Browser,
}

impl Author {
    /// The name of its entries on the shelf, and when it wrote them.
    pub(super) fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::Reviewer => ("review", "written during a review"),
            Self::Planner => ("plan", "written while an agent studied the project"),
            Self::Baseline => ("baseline", "written while the gates were first tried"),
            Self::Proof => ("proof", "written while the tests were tried on other code"),
            Self::Browser => ("browser", "written during the browser check"),
        }
    }
}

/// What came of a child's writing.
#[derive(Default)]
pub struct Written {
    /// Whether it changed any file that a story could own.
    pub anything: bool,
    /// Whether it changed a protected file. One that it only added, such as a log, does not count.
    pub tampered: bool,
    /// What was put back or stored, in words.
    pub remarks: Vec<String>,
    /// Set if, in a run in place, somebody else has moved the branch or changed the stash. Nothing was then undone.
    pub stop: Option<Stop>,
}

/// What a child has written, by what is to become of it. The story's own edits are in none of these.
#[derive(Default)]
pub(super) struct SortedWrites {
    pub unwanted: Vec<Delta>,
    pub byproducts: Vec<Delta>,
    /// Byproducts in files that had uncommitted work of the user's.
    pub over_users: Vec<Delta>,
    /// Lock files that a check has updated while the story has no change. With a change they belong to it. Alone they
    /// must go, or an agent could do nothing and still have a change to show.
    pub lone_locks: Vec<Delta>,
}

impl Ledger {
    pub(super) fn rescan_after(&mut self, writes: Writes) -> Result<()> {
        if writes == Writes::Story { self.rescan() } else { self.checkout.snapshot_if_touched() }.map(drop)
    }

    /// Sorts what has changed since the files were `before`.
    pub(super) fn sort_out(
        &self,
        writes: Writes,
        before: &TreeId,
        written: &mut Written,
    ) -> Result<SortedWrites> {
        let mut deltas = self.checkout.objects.diff(before, &self.snapshot().tree)?;
        deltas.retain(|delta| !self.is_run_file(&delta.path));
        written.anything = !deltas.is_empty();
        let mut sorted = SortedWrites::default();
        match writes {
            Writes::Story => return Ok(sorted),
            Writes::Undo(_) => return Ok(SortedWrites { unwanted: deltas, ..sorted }),
            Writes::Setup => {}
            Writes::Byproduct | Writes::StorySetup => {
                let in_story: HashSet<RepoPath> =
                    Delta::paths(&self.change_in(before)?).into_iter().collect();
                deltas.retain(|delta| !in_story.contains(&delta.path));
                let locks = deltas.extract_if(.., |delta| toolchain::is_lock_file(&delta.path));
                sorted.lone_locks = locks.filter(|_| in_story.is_empty()).collect();
            }
        }
        (sorted.over_users, sorted.byproducts) =
            deltas.into_iter().partition(|it| self.users.contains_key(&it.path));
        Ok(sorted)
    }

    /// Moves what a child should not have written in the user's tree to the shelf.
    pub(super) fn shelve_unwanted(
        &mut self,
        writes: Writes,
        before: &TreeId,
        deltas: &[Delta],
        written: &mut Written,
    ) -> Result<()> {
        let Writes::Undo(author) = writes else { return Ok(()) };
        let (name, reason) = author.describe();
        // The gates leave the same few files every night, which is no news.
        let is_news = author != Author::Baseline || deltas.iter().any(|delta| delta.old.is_some());
        if let Some(id) = self.undo(name, reason, before, deltas)?.filter(|_| is_news) {
            let paths = text::listed(&Delta::paths(deltas), 10);
            written.remarks.push(format!("What was {reason} is on the shelf as {id}: {paths}"));
        }
        Ok(())
    }

    /// Notes what a command has written in the user's tree. Outside git, no commit holds a file that it wrote over,
    /// so the earlier version is stored.
    pub(super) fn keep_byproducts(&mut self, byproducts: &[Delta], written: &mut Written) -> Result<()> {
        let is_first = |delta: &&Delta| delta.old.is_some() && !self.own.written.contains_key(&delta.path);
        let earlier: Vec<Delta> = byproducts.iter().filter(is_first).map(Delta::reversed).collect();
        if !earlier.is_empty() && !self.project().in_git {
            let folder = backups::new_folder(self.project(), "overwritten");
            self.checkout.export(&earlier, &folder)?;
            let paths = text::listed(&Delta::paths(&earlier), 5);
            written.remarks.push(format!(
                "A command has overwritten {paths}. The earlier version is in {}",
                folder.display()
            ));
        }
        self.own.add_written(byproducts);
        Ok(())
    }
}
