//! One story, in whatever format its file has it.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::BrowserStep;
use super::prd::words;
use crate::base::{id_type, text};

id_type! {
    /// What people call a story: the id that the file gives it, or else `#1`, `#2` and so on.
    StoryId
}

id_type! {
    /// What identifies a story through reordering and insertion: the file's id for it, or else its title.
    StoryKey
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Criterion {
    pub text: String,
    /// The `testCommand` that the file gives for it.
    pub command: Option<String>,
}

impl Criterion {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), command: None }
    }
}

/// Whether the project's tests must pass after a story that does not name them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum TestGate {
    /// The tests must pass if they passed before the story.
    #[default]
    Usual,
    /// The old tests must pass. The story may leave its own new tests failing, for a later story to make them pass.
    Later,
    /// The tests must pass, because this is the later story that makes them.
    Required,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Story {
    pub id: StoryId,
    pub key: StoryKey,
    pub title: String,
    pub description: String,
    /// Whether the criteria refer to the description, which an agent may then not change.
    #[serde(default)]
    pub is_held_to_description: bool,
    pub criteria: Vec<Criterion>,
    /// Commands to run as given.
    pub verify: Vec<String>,
    /// The values of other dialects' keys for commands, such as `testCommands`. People put prose there too.
    pub declared: Vec<String>,
    pub browser: Vec<BrowserStep>,
    /// Whether the story is excused from the proof, so that its tests need not notice its change.
    pub waives_proof: bool,
    pub test_gate: TestGate,
    /// The address of the issue or pull request that the story's words come from. Strangers may have written them.
    pub origin: Option<String>,
    pub priority: Option<f64>,
    /// Stories of one batch may run side by side, and a later batch waits for them.
    pub batch: u32,
    /// Why the story is not to be run, such as `cancelled`.
    pub skip: Option<String>,
    /// Whether the file says that the story is for a person.
    pub human: bool,
    pub blocked_by: Vec<StoryId>,
    pub done: bool,
    pub model: Option<String>,
    /// Only the phases of a handoff file have one.
    pub commit_message: Option<String>,
    /// The story as the file has it, unknown keys included.
    pub source: String,
    /// In Markdown, the text after the story's item that is not indented.
    pub text_below: String,
    /// In Markdown, the headings and items that the story is under.
    pub context: String,
}

impl Story {
    /// The origin for a part of this story, or a follow-up to it. Its words come from the same issue, and `#part` is
    /// added because the new story does not close that issue.
    pub fn origin_of_part(&self) -> Option<String> {
        self.origin.as_ref().map(|url| format!("{}#part", url.split('#').next().unwrap_or(url)))
    }

    pub fn is_open(&self) -> bool {
        !self.done && self.skip.is_none()
    }

    /// Why the story is skipped, if it is. A done story does not count as skipped.
    pub fn skipped(&self) -> Option<&str> {
        self.skip.as_deref().filter(|_| !self.done)
    }

    /// A digest of the story's criteria, or an empty string if it has none.
    pub fn criteria_digest(&self) -> String {
        let texts: Vec<&str> = self.criteria.iter().map(|criterion| &*criterion.text).collect();
        if texts.is_empty() { String::new() } else { text::digest(texts.join("\n")) }
    }

    /// Whether the other is this story, perhaps reworded, and not a new one that has taken its id.
    pub fn is_same(&self, other: &Self) -> bool {
        let has_same_criteria =
            || !self.criteria.is_empty() && self.criteria_digest() == other.criteria_digest();
        self.key == other.key && (self.title == other.title || has_same_criteria())
    }

    /// The story with more criteria. A story with none is judged by its title, so the title becomes its first
    /// criterion.
    pub fn with_criteria<'a>(&self, more: impl IntoIterator<Item = &'a String>) -> Self {
        let mut story = self.clone();
        for text in more {
            if story.criteria.is_empty() {
                story.criteria.push(Criterion::new(&self.title));
            }
            story.criteria.push(Criterion::new(text));
        }
        story
    }

    /// All that the file says of the story, as text for a prompt.
    pub fn as_text(&self) -> String {
        let criteria: Vec<String> =
            self.criteria.iter().map(|criterion| words::item(&criterion.text)).collect();
        let told: [&str; 4] = [&self.id, &self.title, &self.description, &criteria.join("\n")];
        let Some(others) = words::other_keys(&self.source, &told) else {
            let context = (!self.context.is_empty())
                .then(|| format!("\n\nIn its file, it is under:\n\n{}", self.context));
            return format!("{}\n{}", self.source, self.text_below).trim_end().to_owned()
                + &context.unwrap_or_default();
        };

        let criteria =
            (!criteria.is_empty()).then(|| format!("Acceptance criteria:\n{}", criteria.join("\n")));
        let description = Some(&self.description).filter(|text| !text.is_empty() && **text != self.title);
        [self.title.clone()]
            .into_iter()
            .chain(description.cloned())
            .chain(criteria)
            .chain(others)
            .join("\n\n")
    }
}
