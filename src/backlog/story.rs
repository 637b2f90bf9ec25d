//! One story, in whatever format its file has it.

use serde::{Deserialize, Serialize};

use super::{BrowserStep, prd};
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
    /// If they passed before it.
    #[default]
    Usual,
    /// No, because tests are written first here, and a later story makes them pass.
    Later,
    /// Yes, because it is that later story.
    Required,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Story {
    pub id: StoryId,
    pub key: StoryKey,
    pub title: String,
    pub description: String,
    pub criteria: Vec<Criterion>,
    /// Commands to run as given.
    pub verify: Vec<String>,
    /// What other dialects call commands. People put prose there too.
    pub declared: Vec<String>,
    pub browser: Vec<BrowserStep>,
    /// Whether its tests need not notice its change.
    pub waives_proof: bool,
    pub test_gate: TestGate,
    /// The address of the issue or pull request that its words come from. Strangers may have written them.
    pub origin: Option<String>,
    pub priority: Option<f64>,
    /// Stories of one batch may run side by side, and a later batch waits for them.
    pub batch: u32,
    /// Why it is not to be run, such as `cancelled`.
    pub skip: Option<String>,
    pub human: bool,
    pub blocked_by: Vec<StoryId>,
    pub done: bool,
    pub model: Option<String>,
    /// Only the phases of a handoff file have one.
    pub commit_message: Option<String>,
    /// The story as the file has it, unknown keys included.
    pub source: String,
    /// In Markdown, the text after its item that is not indented.
    pub text_below: String,
    /// In Markdown, the headings and items that it is under.
    pub context: String,
}

impl Story {
    pub fn is_open(&self) -> bool {
        !self.done && self.skip.is_none()
    }

    /// Why it is skipped, if it is.
    pub fn skipped(&self) -> Option<&str> {
        self.skip.as_deref().filter(|_| !self.done)
    }

    /// A short name for its criteria. Empty if it has none.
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

    /// The story with more criteria. If it had none, its title stood for them, and still does.
    pub fn with_criteria<'a>(&self, more: impl IntoIterator<Item = &'a String>) -> Self {
        let mut story = self.clone();
        for text in more {
            story.criteria.extend(story.criteria.is_empty().then(|| Criterion::new(&self.title)));
            story.criteria.push(Criterion::new(text));
        }
        story
    }

    /// All that its file says of it, for a prompt.
    pub fn as_text(&self) -> String {
        let Some(others) = prd::other_keys(self) else {
            let context = (!self.context.is_empty())
                .then(|| format!("\n\nIn its file, it is under:\n\n{}", self.context));
            return format!("{}\n{}", self.source, self.text_below).trim_end().to_owned()
                + &context.unwrap_or_default();
        };
        let criteria: Vec<String> =
            self.criteria.iter().map(|criterion| prd::item(&criterion.text)).collect();
        let criteria =
            (!criteria.is_empty()).then(|| format!("Acceptance criteria:\n{}", criteria.join("\n")));
        let description = Some(&self.description).filter(|text| !text.is_empty() && **text != self.title);
        let parts =
            [self.title.clone()].into_iter().chain(description.cloned()).chain(criteria).chain(others);
        parts.collect::<Vec<_>>().join("\n\n")
    }
}
