//! What the journal's steps say of one story. Nothing here does I/O.

use super::{Landing, Start, StoryName};
use crate::attempt::{Broken, FromPerson, Handover, Unresolved, WordsKind};
use crate::backlog::{Story, StoryKey};
use crate::git::{CommitId, Delta, RepoPath, ShelfId, TreeId};
use crate::verify::proof::Proof;
use crate::verify::{Baseline, Evidence, Failure};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum StoryStatus {
    #[default]
    Open,
    /// The number is the story's place in the order of passing.
    Passed(u64),
    /// Done on a person's word.
    Approved,
    Parked(String),
    /// It passed once, and later work broke it.
    Broken,
}

#[derive(Clone, Debug, Default)]
pub struct StoryRecord {
    pub name: StoryName,
    /// The titles that it had before it was reworded.
    pub earlier_titles: Vec<String>,
    pub status: StoryStatus,
    /// Set while the story is in progress.
    pub start: Option<Start>,
    /// The snapshot of the tree when a run stopped cleanly. Without it, a story in progress is running or was killed.
    pub left: Option<TreeId>,
    pub landing: Option<Landing>,
    /// How the gates stood when it was parked, for when its work comes off the shelf.
    pub parked_baseline: Option<Baseline>,
    pub failure: Option<Failure>,
    pub shelf: Option<ShelfId>,
    /// Whether the `shelf` entry is work that was cut short, and not work that failed. The next attempt goes on with
    /// it.
    pub is_unfinished: bool,
    /// Its attempts since it last passed, oldest first.
    pub attempts: Vec<Handover>,
    pub unresolved: Unresolved,
    /// Each time that it has passed since it was last reverted.
    pub passes: Vec<Pass>,
    pub proof: Proof,
    pub evidence: Evidence,
    /// What the closing pass has found broken. It counts only while the status is `Broken`.
    pub broken: Broken,
    /// The concerns and the assumptions are listed until a person approves the story.
    pub concerns: Vec<String>,
    pub assumptions: Vec<String>,
    pub is_signed_off: bool,
    pub words: Vec<FromPerson>,
    /// Whether a person has sent it back with a reason, and it has not passed since.
    pub must_change: bool,
    pub was_split: bool,
    pub part_of: Option<StoryKey>,
}

#[derive(Clone, Debug)]
pub struct Pass {
    pub change: Vec<Delta>,
    /// `None` if it was not committed, and in the journals of the first release.
    pub commit: Option<CommitId>,
    /// The agent's own account.
    pub summary: String,
}

impl StoryRecord {
    pub fn is_running(&self) -> bool {
        self.start.is_some() && self.left.is_none()
    }

    /// The files that the story's passes have changed.
    pub fn files(&self) -> Vec<RepoPath> {
        self.passes.iter().flat_map(|pass| Delta::paths(&pass.change)).collect()
    }

    /// The story with the criteria that people have added to it.
    pub fn amend(&self, story: &Story) -> Story {
        story.with_criteria(self.words.iter().filter(|it| it.kind == WordsKind::Feedback).map(|it| &it.text))
    }

    /// Whether it has passed with a criterion that nothing could settle, and no person has approved that.
    pub fn awaits_approval(&self) -> bool {
        matches!(self.status, StoryStatus::Passed(_))
            && !self.is_signed_off
            && !self.evidence.unchecked.is_empty()
    }

    pub(super) fn add_evidence(&mut self, later: Evidence) {
        self.is_signed_off &= later.unchecked.iter().all(|text| self.evidence.unchecked.contains(text));
        self.evidence.update(later);
    }

    pub(super) fn end(&mut self, status: StoryStatus) {
        (self.status, self.start, self.left, self.landing) = (status, None, None, None);
    }

    pub(super) fn pass(&mut self, place: u64, commit: Option<CommitId>) {
        if let Some(Landing { on_disk, proof, summary, concerns, assumptions, evidence, .. }) =
            self.landing.take()
        {
            self.passes.push(Pass { change: on_disk, commit, summary });
            self.assumptions.retain(|text| !assumptions.contains(text));
            self.assumptions.extend(assumptions);
            // A later review has seen the later code, so its concerns take the place of the earlier ones.
            if !concerns.is_empty() || !evidence.reviewed.is_empty() {
                self.concerns = concerns;
            }
            // A repair is judged only by what was broken, which leaves the rest of the first pass standing.
            if self.status == StoryStatus::Broken {
                self.add_evidence(evidence);
            } else {
                (self.proof, self.evidence, self.is_signed_off) = (proof, evidence, false);
            }
        }
        self.end(StoryStatus::Passed(place));
        self.start_afresh();
    }

    /// Forgets the attempts that did not pass.
    pub(super) fn start_afresh(&mut self) {
        (self.failure, self.shelf, self.parked_baseline) = (None, None, None);
        (self.attempts, self.unresolved) = Default::default();
        (self.must_change, self.is_unfinished) = (false, false);
    }

    pub(super) fn unpark(&mut self) {
        if matches!(self.status, StoryStatus::Parked(_)) {
            self.status = StoryStatus::Open;
        }
    }
}
