//! What a run writes down before it acts, so that the next can carry on from any moment.

use serde::{Deserialize, Serialize};

use crate::attempt::{Broken, FromPerson, Handover, Unresolved};
use crate::backlog::{Backlog, Format, Story, StoryId, StoryKey};
use crate::base::text;
use crate::git::{CommitId, Delta, Head, RepoPath, ShelfId, TreeId};
use crate::toolchain::{self, Tooling};
use crate::tree::{Base, OwnChanges, Slot, Tree};
use crate::verify::proof::Proof;
use crate::verify::{Baseline, Evidence, Failure};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "snake_case")]
pub enum Step {
    /// From here on, changes to these files may be an agent's.
    Guarding(Watched),
    /// No agent is at work, and the guard has had its last look.
    StoodDown,
    /// The story has begun. This step is written again whenever the story's starting point moves.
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
    /// The story's work has been put on files that it conflicts with.
    Conflicted {
        story: StoryName,
        unresolved: Unresolved,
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
    /// The story is no longer in progress, and whatever it left in the tree is the user's. Its next attempt goes on
    /// with what it left on the shelf.
    Dropped {
        story: StoryName,
        shelf: Option<ShelfId>,
    },
    /// The closing pass found that later work has broken the story.
    Broke {
        story: StoryName,
        failure: Failure,
        #[serde(default)]
        broken: Broken,
    },
    /// The closing pass has had the story's stale criteria reviewed again.
    Reviewed {
        story: StoryName,
        evidence: Evidence,
    },
    /// A person marked the story done or not done.
    Overruled {
        story: StoryName,
        /// `None` in the journals of the first release, which did not record whether it was done.
        #[serde(default)]
        done: Option<bool>,
    },
    Said {
        story: StoryName,
        words: FromPerson,
    },
    /// A person has accepted the unchecked criteria, concerns and assumptions of the story's pass.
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
    /// A check, `setup` or a hook has written these byproducts.
    Written {
        deltas: Vec<Delta>,
    },
    /// Earlier releases copied a story's ignored files to the user's tree, and noted that here.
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
    /// The title and the digest of the criteria tell the story from another that has since taken its id.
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

    /// A short name that no other story of the project has.
    pub fn digest(&self) -> String {
        text::digest(format!("{}:{}", self.backlog, self.key))
    }

    /// Whether both name the same story, by the rule of [`Story::is_same`].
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
    /// The globs of the protected files, from the root.
    pub protect: Vec<String>,
    pub keeps_agent_commits: bool,
    /// Whether stories work in copies, so that whatever changes in the user's tree is the user's.
    #[serde(rename = "uses_worktrees", default)]
    pub in_copies: bool,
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
    pub fn new(base: Base, tree: &dyn Tree, baseline: Baseline) -> Self {
        Self { base, slot: tree.slot(), baseline, detected: toolchain::detect(&tree.project().dir, &[]) }
    }

    /// Keeps the gates that the story began with, and adds those that the project has gained.
    pub fn after(mut self, earlier: Self) -> Self {
        let now = std::mem::replace(&mut self.detected, earlier.detected);
        self.detected.add_new(now);
        Self { baseline: earlier.baseline, ..self }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Landing {
    pub head: Head,
    /// The story's change to the user's files as it found them.
    pub on_disk: Vec<Delta>,
    /// The story's change without the user's own uncommitted hunks.
    pub to_commit: Vec<Delta>,
    /// The entry for progress.txt.
    pub entry: String,
    #[serde(default)]
    pub proof: Proof,
    /// The body of the commit message.
    #[serde(default)]
    pub body: String,
    #[serde(default)]
    pub summary: String,
    #[serde(default)]
    pub concerns: Vec<String>,
    #[serde(default)]
    pub assumptions: Vec<String>,
    #[serde(default)]
    pub evidence: Evidence,
}
