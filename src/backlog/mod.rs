//! Stories and their order, and the files that they are read from and marked done in.

mod checklist;
pub mod convert;
mod document;
mod guard;
mod handoff;
mod prd;
mod steps;
mod story;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};

use crate::base::diagnostic::{self, Fault, Faulty};
use crate::base::encoding::{self, Charset};
use crate::base::{files, text};
use crate::workspace::shelf;
pub use checklist::after_bullet;
use convert::Draft;
use document::{Document, Place};
pub use guard::Reconciled;
pub use handoff::{Phase, new_handoff, remove_handoff};
pub use steps::BrowserStep;
pub use story::{Criterion, Story, StoryId, StoryKey};

pub const PRD_SCHEMA: &str = include_str!("../../schemas/prd.schema.json");
pub const CONVERT_SCHEMA: &str = include_str!("../../schemas/convert.schema.json");

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Prd,
    Checklist,
    Handoff,
}

#[derive(Clone, Debug, Default)]
pub struct Backlog {
    pub stories: Vec<Story>,
    pub project: String,
    pub description: String,
    /// What holds for every story.
    pub ground_rules: Vec<String>,
    pub branch: Option<String>,
    pub verify: Vec<String>,
    pub declared: Vec<String>,
    /// Whether any story has a dependency key. If none has, the order is all there is to go by.
    pub has_dependencies: bool,
    /// The stories that were for a person, who has since handed them to the agent.
    handed_over: Vec<Story>,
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
    pub fn of(stories: Vec<Story>) -> Self {
        Self { stories, ..Self::default() }.indexed()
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

    /// Its stories as the shelf knows them. `name` is what the journal knows the backlog by.
    pub fn for_shelf(&self, name: &str) -> shelf::Stories {
        shelf::Stories::new(name, self.stories.iter().map(|it| (&*it.id, &*it.title, it.criteria_digest())))
    }

    /// Becomes a later version of the same file.
    pub fn update(&mut self, later: Self) {
        *self = Self { handed_over: std::mem::take(&mut self.handed_over), ..later };
    }

    /// Lets the agent have a story that the file keeps for a person. The file does not change.
    pub fn hand_over(&mut self, story: Story) {
        self.handed_over.push(story);
    }

    pub fn needs_person(&self, story: &Story) -> bool {
        story.human && !self.handed_over.iter().any(|known| known.is_same(story))
    }

    /// The stories that wait for this one, directly or through others.
    pub fn dependants(&self, story: &Story) -> Vec<&Story> {
        let mut waiting: HashMap<&StoryId, Vec<&Story>> = HashMap::new();
        for other in &self.stories {
            other.blocked_by.iter().for_each(|id| waiting.entry(id).or_default().push(other));
        }
        reachable(story, |story| waiting.get(&story.id).cloned().unwrap_or_default())
    }

    /// The stories that this one waits for, directly or through others, the nearest first.
    pub fn blockers(&self, story: &Story) -> Vec<&Story> {
        reachable(story, |story| story.blocked_by.iter().filter_map(|id| self.by_id(id)).collect())
    }

    /// The PRD with the draft's stories added, as parts of `parent` if there is one. Also gives those stories.
    pub fn with_stories(&self, draft: &Draft, parent: Option<&StoryKey>) -> Result<(Self, Vec<Story>)> {
        let (mut edits, first) =
            prd::insertions(self, draft, parent.and_then(|key| self.keys.get(key)).copied())?;
        if self.document.encoding.charset == Charset::Windows1252 {
            // That charset lacks most characters.
            edits.iter_mut().for_each(|(_, json)| *json = escaped_to_ascii(json));
        }
        let bytes = self.document.encoding.encode(&self.document.edited(edits));
        let longer = Self::parse(Format::Prd, Path::new("the PRD with the new stories"), &bytes)?;
        let added = longer.stories[first..][..longer.stories.len() - self.stories.len()].to_vec();
        Ok((longer, added))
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
        let is_ready = |story: &&Story| {
            !story.done && !self.needs_person(story) && self.open_blockers(story).next().is_none()
        };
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

/// The stories that `next` leads to from `start`, each once, the nearest first.
fn reachable<'a>(start: &Story, next: impl Fn(&Story) -> Vec<&'a Story>) -> Vec<&'a Story> {
    let mut seen = HashSet::new();
    let mut queue = VecDeque::from(next(start));
    let mut found = Vec::new();
    while let Some(story) = queue.pop_front() {
        if seen.insert(&story.key) {
            queue.extend(next(story));
            found.push(story);
        }
    }
    found
}

fn escaped_to_ascii(json: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ ..128) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(escape).collect()
}

fn by_priority(mut stories: Vec<&Story>) -> Vec<&Story> {
    // Adding zero makes -0 and 0 a tie.
    let rank = |story: &Story| story.priority.unwrap_or(f64::INFINITY) + 0.0;
    stories.sort_by(|a, b| rank(a).total_cmp(&rank(b)));
    stories
}
