//! Stories and their order, and the files that they are read from and marked done in.

mod checklist;
pub mod convert;
mod document;
mod guard;
mod handoff;
mod prd;
mod steps;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};

use crate::base::diagnostic::{self, Fault, Faulty};
use crate::base::encoding::{self, Charset};
use crate::base::{files, id_type, text};
pub use checklist::after_bullet;
use document::{Document, Place};
pub use guard::Reconciled;
pub use handoff::{Phase, new_handoff, remove_handoff};
pub use steps::BrowserStep;

pub const PRD_SCHEMA: &str = include_str!("../../schemas/prd.schema.json");
pub const CONVERT_SCHEMA: &str = include_str!("../../schemas/convert.schema.json");

id_type! {
    /// What people call a story: the id that the file gives it, or else `#1`, `#2` and so on.
    StoryId
}

id_type! {
    /// What identifies a story through reordering and insertion: the file's id for it, or else its title.
    StoryKey
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Prd,
    Checklist,
    Handoff,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Criterion {
    pub text: String,
    /// The `testCommand` that the file gives for it.
    pub command: Option<String>,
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
    pub priority: Option<f64>,
    pub human: bool,
    pub blocked_by: Vec<StoryId>,
    pub done: bool,
    pub model: Option<String>,
    /// Only the phases of a handoff file have one.
    pub commit_message: Option<String>,
    /// The story as the file has it, unknown keys included.
    pub source: String,
}

#[derive(Clone, Debug, Default)]
pub struct Backlog {
    pub stories: Vec<Story>,
    pub project: String,
    pub description: String,
    pub branch: Option<String>,
    pub verify: Vec<String>,
    pub declared: Vec<String>,
    /// Whether any story has a dependency key. If none has, the order is all there is to go by.
    pub has_dependencies: bool,
    /// `None` when no file is behind it.
    format: Option<Format>,
    document: Document,
    warnings: Vec<Fault>,
    keys: HashMap<StoryKey, usize>,
    ids: HashMap<StoryId, usize>,
}

impl Backlog {
    pub fn load(format: Format, path: &Path) -> Result<Self> {
        if path.try_exists().is_ok_and(|exists| !exists) {
            let fix = match format {
                Format::Prd => "create one with `ralph-flow init`, or name yours with --prd",
                Format::Checklist => "give --tasks a Markdown file with items like `- [ ] Add a login page`",
                Format::Handoff => "make a new plan with `ralph-flow plan`",
            };
            bail!("{} does not exist; {fix}", path.display());
        }
        Self::parse(format, path, &files::read(path)?)
    }

    /// `path` only labels the faults.
    pub fn parse(format: Format, path: &Path, bytes: &[u8]) -> Result<Self> {
        let Some((text, encoding)) = encoding::decode(bytes) else {
            bail!("{}:1:1: this is not text, or its encoding is damaged; save it as UTF-8", path.display());
        };
        let mut faults = Vec::new();
        if encoding.charset == Charset::Windows1252 {
            let at = text.find(|c: char| !c.is_ascii()).unwrap_or(0);
            let message = "this file is not UTF-8, so it is read as Windows-1252";
            faults.push(Fault::new(at..at, message, "save it as UTF-8 if its text looks wrong").warning());
        }
        let mut backlog = match format {
            Format::Prd => prd::read(&text, &mut faults),
            Format::Checklist => checklist::read(&text, &mut faults),
            Format::Handoff => handoff::read(&text, &mut faults),
        };
        if faults.iter().any(|fault| !fault.is_warning) {
            return Err(Faulty::new(path, &text, &faults).into());
        }
        backlog.document.text = text;
        backlog.document.encoding = encoding;
        Ok(Self { format: Some(format), warnings: faults, ..backlog }.indexed())
    }

    /// A backlog with no file behind it.
    pub fn single(story: Story) -> Self {
        Self { stories: vec![story], ..Self::default() }.indexed()
    }

    fn push(&mut self, story: Story, place: Place) {
        self.stories.push(story);
        self.document.places.push(place);
    }

    /// Builds the look-up tables, numbering the keys that repeat.
    fn indexed(mut self) -> Self {
        let mut repeats: HashMap<StoryKey, usize> = HashMap::new();
        self.keys.reserve(self.stories.len());
        for (index, story) in self.stories.iter_mut().enumerate() {
            while self.keys.contains_key(&story.key) {
                let count = repeats.entry(story.key.clone()).or_insert(1);
                *count += 1;
                story.key = format!("{} ({count})", story.key).into();
            }
            self.keys.insert(story.key.clone(), index);
        }
        self.ids = self.stories.iter().map(|story| story.id.clone()).zip(0..).collect();
        self
    }

    /// The file, byte for byte.
    pub fn bytes(&self) -> Vec<u8> {
        self.document.encoding.encode(&self.document.text)
    }

    /// The faults that did not stop the file from loading.
    pub fn warnings(&self, path: &Path) -> Option<String> {
        (!self.warnings.is_empty()).then(|| diagnostic::render(path, &self.document.text, &self.warnings))
    }

    /// Holds a PRD to the house rules.
    pub fn check_strict(&self, path: &Path) -> Result<()> {
        let text = &self.document.text;
        match self.format.filter(|format| *format == Format::Prd).map(|_| prd::house_faults(text)) {
            Some(faults) if !faults.is_empty() => Err(Faulty::new(path, text, &faults).into()),
            _ => Ok(()),
        }
    }

    pub fn by_key(&self, key: &StoryKey) -> Option<&Story> {
        self.stories.get(*self.keys.get(key)?)
    }

    pub fn by_id(&self, id: &str) -> Option<&Story> {
        self.stories.get(*self.ids.get(id)?)
    }

    /// The story that a user means by `id`. Case and the `#`, which shells take for a comment, may differ.
    pub fn find(&self, id: &str) -> Result<&Story> {
        let loose = |id: &str| id.trim().trim_start_matches('#').to_lowercase();
        let wanted = loose(id);
        let only_loose_match = || {
            let mut matches = self.stories.iter().filter(|story| loose(&story.id) == wanted);
            matches.next().filter(|_| matches.next().is_none())
        };
        self.by_id(id).or_else(only_loose_match).ok_or_else(|| {
            let ids: Vec<&str> = self.stories.iter().map(|story| &*story.id).collect();
            let hint = match text::nearest(id, ids.iter().copied()) {
                Some(near) => format!("did you mean {near}?"),
                None => format!("the ids are {}", text::listed(&ids, 8)),
            };
            anyhow!("there is no story {}; {}", text::one_line(id, 80), text::one_line(&hint, 400))
        })
    }

    /// Sets a story's done marker in the file's own form. Nothing is written to disk.
    pub fn mark(&mut self, key: &StoryKey, done: bool) -> Result<()> {
        let missing = || format!("{} is no longer in the backlog", text::one_line(key, 80));
        let index = *self.keys.get(key).with_context(missing)?;
        let story = self.stories.get_mut(index).with_context(missing)?;
        if story.done == done {
            return Ok(());
        }
        story.done = done;
        if let Some(source) = self.document.mark(index, done) {
            source.clone_into(&mut story.source);
        }
        if self.format == Some(Format::Handoff) {
            handoff::refresh(&mut self.document, &self.stories);
        }
        Ok(())
    }

    /// Whether its file has served its purpose and should go, as a plan's does after its last phase.
    pub fn is_used_up(&self) -> bool {
        self.format == Some(Format::Handoff) && self.is_complete()
    }

    /// Adds a line of notes to the end of a plan's file. Other formats have no place for one.
    pub fn note(&mut self, line: &str) {
        if self.format == Some(Format::Handoff) {
            handoff::note(&mut self.document, line);
        }
    }

    pub fn is_complete(&self) -> bool {
        self.stories.iter().all(|story| story.done)
    }

    /// Each story's id and title.
    pub fn titles(&self) -> impl Iterator<Item = (&str, &str)> {
        self.stories.iter().map(|story| (&*story.id, story.title.as_str()))
    }

    fn open_blockers<'a>(&'a self, story: &'a Story) -> impl Iterator<Item = &'a StoryId> {
        story.blocked_by.iter().filter(|id| !self.by_id(id).is_some_and(|blocker| blocker.done))
    }

    /// The ids of the story's blockers that are not done.
    pub fn waiting_for(&self, story: &Story) -> Vec<StoryId> {
        self.open_blockers(story).cloned().collect()
    }

    /// The stories that an agent could start now, in the order to take them.
    pub fn ready(&self) -> Vec<&Story> {
        let is_ready =
            |story: &&Story| !story.done && !story.human && self.open_blockers(story).next().is_none();
        by_priority(self.stories.iter().filter(is_ready).collect())
    }

    /// Every story, in the order in which a run with one job takes them when none is done.
    pub fn in_order(&self) -> Vec<&Story> {
        let mut waiting = by_priority(self.stories.iter().collect());
        let mut taken = HashSet::new();
        let mut order = Vec::new();
        while let Some(next) =
            waiting.iter().position(|story| story.blocked_by.iter().all(|id| taken.contains(id)))
        {
            taken.insert(&waiting[next].id);
            order.push(waiting.remove(next));
        }
        order.extend(waiting);
        order
    }
}

fn by_priority(mut stories: Vec<&Story>) -> Vec<&Story> {
    // Adding zero makes -0 and 0 a tie.
    let rank = |story: &Story| story.priority.unwrap_or(f64::INFINITY) + 0.0;
    stories.sort_by(|a, b| rank(a).total_cmp(&rank(b)));
    stories
}
