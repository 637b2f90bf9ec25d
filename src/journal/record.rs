//! What the steps say of one story. Pure.

use super::{Landing, Start, StoryName};
use crate::attempt::{FromPerson, Handover, WordsKind};
use crate::backlog::{Story, StoryKey};
use crate::verify::proof::Proof;
use crate::verify::{Baseline, Failure};
use crate::workspace::{CommitId, Delta, RepoPath, ShelfId, TreeId};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum StoryStatus {
    #[default]
    Open,
    /// With its place in the order of passing.
    Passed(u64),
    /// Done on a person's word.
    Approved,
    Parked(String),
    /// It passed once, and later work broke its commands.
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
    /// The tree when a run stopped in order. Without it, a story in progress is running or was killed.
    pub left: Option<TreeId>,
    pub landing: Option<Landing>,
    /// How the gates stood when it was parked, for when its work comes off the shelf.
    pub parked_baseline: Option<Baseline>,
    pub failure: Option<Failure>,
    pub shelf: Option<ShelfId>,
    /// Its attempts since it last passed, oldest first.
    pub attempts: Vec<Handover>,
    /// Each time that it has passed since it was last reverted.
    pub passes: Vec<Pass>,
    pub proof: Proof,
    /// These two wait for a person to sign them off.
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

    /// The files that it has changed in passing.
    pub fn files(&self) -> Vec<RepoPath> {
        self.passes.iter().flat_map(|pass| Delta::paths(&pass.change)).collect()
    }

    /// The story with the criteria that people have added to it.
    pub fn amend(&self, story: &Story) -> Story {
        story.with_criteria(self.words.iter().filter(|it| it.kind == WordsKind::Feedback).map(|it| &it.text))
    }

    pub(super) fn end(&mut self, status: StoryStatus) {
        (self.status, self.start, self.left, self.landing) = (status, None, None, None);
    }

    pub(super) fn pass(&mut self, place: u64, commit: Option<CommitId>) {
        if let Some(Landing { on_disk, proof, summary, concerns, assumptions, .. }) = self.landing.take() {
            self.passes.push(Pass { change: on_disk, commit, summary });
            for (known, new) in [(&mut self.concerns, concerns), (&mut self.assumptions, assumptions)] {
                known.retain(|text| !new.contains(text));
                known.extend(new);
            }
            // A repair is judged by its commands alone, which leaves the first pass standing.
            if self.status != StoryStatus::Broken {
                self.proof = proof;
                self.is_signed_off = false;
            }
        }
        self.end(StoryStatus::Passed(place));
        self.start_afresh();
    }

    /// Forgets the attempts that did not pass.
    pub(super) fn start_afresh(&mut self) {
        (self.failure, self.shelf, self.parked_baseline) = (None, None, None);
        self.attempts.clear();
        self.must_change = false;
    }

    pub(super) fn unpark(&mut self) {
        if matches!(self.status, StoryStatus::Parked(_)) {
            self.status = StoryStatus::Open;
        }
    }
}
