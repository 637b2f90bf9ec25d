//! What a run writes down before it acts, so that the next can carry on from any moment.

use serde::{Deserialize, Serialize};

use crate::attempt::{FromPerson, Handover};
use crate::backlog::{Backlog, Format, Story, StoryId, StoryKey};
use crate::tree::{Base, OwnChanges, Slot, Tree};
use crate::verify::proof::Proof;
use crate::verify::toolchain::{self, Tooling};
use crate::verify::{Baseline, Failure};
use crate::workspace::{CommitId, Delta, Head, RepoPath, ShelfId, TreeId};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "snake_case")]
pub enum Step {
    /// From here on, changes to these files may be an agent's.
    Guarding(Watched),
    /// No agent is at work, and the guard has had its last look.
    StoodDown,
    /// Also written again whenever the story's starting point moves.
    Began {
        story: StoryName,
        start: Start,
    },
    Failed {
        story: StoryName,
        failure: Failure,
        shelf: Option<ShelfId>,
    },
    /// An attempt has ended without a pass.
    Attempted {
        story: StoryName,
        handover: Handover,
    },
    /// The story has passed, and is about to be marked and committed.
    Verified {
        story: StoryName,
        landing: Landing,
    },
    Passed {
        story: StoryName,
        uncommitted: Vec<Delta>,
        #[serde(default)]
        commit: Option<CommitId>,
    },
    Parked {
        story: StoryName,
        reason: String,
        shelf: Option<ShelfId>,
    },
    /// The run stopped in the middle of the story, with the tree as given.
    Left {
        story: StoryName,
        tree: TreeId,
        /// The story's change in that tree.
        #[serde(default)]
        edits: Vec<Delta>,
    },
    /// The story is no longer in progress, and whatever it left in the tree is the user's.
    Dropped {
        story: StoryName,
        shelf: Option<ShelfId>,
    },
    /// The closing pass found the story's commands failing.
    Broke {
        story: StoryName,
        failure: Failure,
    },
    /// A person marked the story done or not done.
    Overruled {
        story: StoryName,
        /// The first release did not record which.
        #[serde(default)]
        done: Option<bool>,
    },
    Said {
        story: StoryName,
        words: FromPerson,
    },
    /// A person has looked at what the story's pass left for them.
    SignedOff {
        story: StoryName,
    },
    /// The story's commits have been taken out.
    Reverted {
        story: StoryName,
    },
    /// The story's shelved work is in the tree again.
    Unshelved {
        story: StoryName,
    },
    Split {
        story: StoryName,
        parts: Vec<StoryName>,
    },
    Steered(Steering),
    SteeringCleared,
    /// A person has cancelled the run.
    Cancelled,
    /// A backlog's file has moved to the archive, and its stories' history goes with it.
    Archived {
        backlog: String,
        to: String,
        /// The files there, which go into the next commit.
        files: Vec<RepoPath>,
    },
    /// A closing pass has ended, and what it found is on record.
    Audited {
        backlog: String,
    },
    Written {
        deltas: Vec<Delta>,
    },
    /// A story's ignored files were copied to the user's tree. Every later worktree needs them too.
    Delivered {
        paths: Vec<RepoPath>,
    },
    #[serde(rename = "leftovers")]
    OwnChanges(OwnChanges),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StoryName {
    pub backlog: String,
    pub key: StoryKey,
    pub id: StoryId,
    /// This and the digest of its criteria tell it from another story that has since taken its id.
    pub title: String,
    #[serde(default)]
    pub criteria: String,
}

impl StoryName {
    pub fn new(backlog: String, story: &Story) -> Self {
        let Story { key, id, title, .. } = story;
        Self {
            backlog,
            key: key.clone(),
            id: id.clone(),
            title: title.clone(),
            criteria: story.criteria_digest(),
        }
    }

    /// The rule of [`Story::is_same`].
    pub fn is_same(&self, other: &Self) -> bool {
        (&self.backlog, &self.key) == (&other.backlog, &other.key)
            && (self.title == other.title || (!self.criteria.is_empty() && self.criteria == other.criteria))
    }

    /// The story as the backlog has it now, unless it is gone or another has taken its id.
    pub fn find_in<'a>(&self, backlog: &'a Backlog) -> Option<&'a Story> {
        backlog.by_key(&self.key).filter(|story| self.is_same(&Self::new(self.backlog.clone(), story)))
    }
}

/// A note from `steer`. It holds for as long as one of the stories is open that were open when it was given.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Steering {
    pub text: String,
    pub stories: Vec<StoryName>,
}

/// What the guard looks after. Paths are from the root of the working tree, or absolute.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Watched {
    pub backlog: Option<(Format, String)>,
    pub progress: String,
    /// Files and folders that are put back byte for byte.
    pub pinned: Vec<String>,
    /// Globs from the root.
    pub protect: Vec<String>,
    pub keeps_agent_commits: bool,
    #[serde(default)]
    pub uses_worktrees: bool,
    /// The branch that the run is on.
    pub branch: Option<String>,
}

/// How things stood when a story began.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    #[serde(flatten)]
    pub base: Base,
    #[serde(rename = "worktree", default)]
    pub slot: Slot,
    pub baseline: Baseline,
    /// The project's gates, so that a later run still checks one that the story has since removed.
    #[serde(default)]
    pub detected: Tooling,
}

impl Start {
    pub fn new(base: Base, tree: &Tree, baseline: Baseline) -> Self {
        Self { base, slot: tree.slot(), baseline, detected: toolchain::detect(&tree.project().dir, &[]) }
    }

    /// Keeps the gates that the story began with, and adds those that the project has gained.
    pub fn after(mut self, earlier: Self) -> Self {
        let now = std::mem::replace(&mut self.detected, earlier.detected);
        self.detected.add_new(now);
        Self { baseline: earlier.baseline, ..self }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Landing {
    pub head: Head,
    /// The story's change to the files in the user's tree.
    pub on_disk: Vec<Delta>,
    /// The same without the user's own hunks.
    pub to_commit: Vec<Delta>,
    /// For progress.txt.
    pub entry: String,
    #[serde(default)]
    pub proof: Proof,
    /// For the commit message.
    #[serde(default)]
    pub body: String,
    #[serde(default)]
    pub summary: String,
    #[serde(default)]
    pub concerns: Vec<String>,
    #[serde(default)]
    pub assumptions: Vec<String>,
}
