//! What the agents are told besides the story itself.

use serde::{Deserialize, Serialize};

use crate::backlog::StoryId;
use crate::verify::Failure;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Briefing {
    pub project: About,
    /// The files that say more of the work, from the project's folder.
    pub documents: Vec<String>,
    /// The prompt of a loop, or what goes with every item of a checklist or plan.
    pub instructions: String,
    /// The stories that it waited for.
    pub blockers: Vec<Blocker>,
    /// A line on each of the other stories that have been worked on.
    pub other_stories: Vec<String>,
    /// Its own attempts since it last passed, oldest first.
    pub attempts: Vec<Handover>,
    pub failure: Option<Failure>,
    pub shelved_patch: Option<String>,
    /// What people have said of this story, and of those that it waited for.
    pub words: Vec<FromPerson>,
    pub steering: Vec<String>,
    /// The useful part of progress.txt.
    pub notes: String,
    pub backlog_file: String,
    pub progress_file: String,
    pub conventions_file: String,
}

/// What the backlog says of all its stories.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct About {
    pub name: String,
    pub description: String,
    pub ground_rules: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Blocker {
    pub id: StoryId,
    pub title: String,
    pub criteria: Vec<String>,
}

/// What an attempt that did not pass hands on to the story's later ones.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Handover {
    /// The summary of its failure.
    pub failure: String,
    /// The agent's own account.
    pub summary: String,
    pub learnings: Vec<String>,
    pub assumptions: Vec<String>,
    /// What the reviewer rejected, in its words.
    pub veto: Option<String>,
    /// Whether its agent said that the work was only partly done.
    pub is_partial: bool,
}

/// What a person has said of a story.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FromPerson {
    pub story: StoryId,
    pub kind: WordsKind,
    pub text: String,
    /// Why the story was parked at the time, which an answer may make no sense without.
    pub question: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WordsKind {
    /// From `answer`.
    Answer,
    /// From `approve`.
    Decision,
    /// From `reopen`. It is one more criterion.
    Feedback,
}
