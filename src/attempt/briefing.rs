//! What the agents are told besides the story itself.

use serde::{Deserialize, Serialize};

use crate::backlog::StoryId;
use crate::git::{Delta, RepoPath};
use crate::verify::Failure;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Briefing {
    pub project: About,
    /// The files that say more of the work, as paths from the project's folder.
    pub documents: Vec<String>,
    /// The prompt of a loop, or what goes with every item of a checklist or plan.
    pub instructions: String,
    /// The stories that this one waited for.
    pub blockers: Vec<Blocker>,
    /// One line for each of the other stories that come shortly before or after this one.
    pub other_stories: Vec<String>,
    /// How many other stories the run has yet to do.
    #[serde(default)]
    pub stories_to_come: usize,
    /// This story's attempts since it last passed, oldest first.
    pub attempts: Vec<Handover>,
    pub failure: Option<Failure>,
    pub shelved_patch: Option<String>,
    #[serde(default)]
    pub unresolved: Unresolved,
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
    /// The files that the blocker changed, as one line.
    #[serde(default)]
    pub files: String,
}

/// What an attempt that did not pass hands on to the story's later ones.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Handover {
    /// The summary of the attempt's failure.
    pub failure: String,
    /// The agent's own account.
    pub summary: String,
    pub learnings: Vec<String>,
    pub assumptions: Vec<String>,
    /// What the reviewer rejected, in its words.
    pub veto: Option<String>,
    /// Whether its agent said that the work was only partly done.
    pub is_partial: bool,
    pub concerns: Vec<String>,
    /// The story's change as the attempt left it, or nothing if its agent changed no file.
    pub work: Vec<Delta>,
}

/// The conflicts that a story has been given to resolve since it last passed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Unresolved {
    /// The files that have had conflict markers.
    pub marked: Vec<RepoPath>,
    /// A description in Markdown of each set of edits that could not be merged.
    pub unmerged: Vec<String>,
}

/// What a person has said of a story.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FromPerson {
    pub story: StoryId,
    pub kind: WordsKind,
    pub text: String,
    /// Why the story was parked at the time, because an answer may make no sense without its question.
    pub question: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WordsKind {
    /// Given with `ralph-flow answer`.
    Answer,
    /// Given with `ralph-flow approve`.
    Decision,
    /// Given with `ralph-flow reopen`. The feedback counts as one more criterion.
    Feedback,
}
