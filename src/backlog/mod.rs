//! Stories and their order, and the files that they are read from and marked done in.

pub mod convert;
mod document;
mod formats;
mod guard;
mod notices;
pub mod order;
mod prd;
mod status;
mod steps;
mod story;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};

use self::convert::{Draft, DraftStory};
use self::document::{Document, Place};
use self::formats::{Related, folder, handoff};
use self::notices::Notice;
use crate::base::diagnostic::{self, Diagnostic, Faulty};
use crate::base::encoding::{self, Charset};
use crate::base::text;
use crate::git::shelf_owners;
pub use formats::Format;
pub use formats::handoff::{Phase, new_handoff, remove_handoff};
pub use guard::{Editor, Reconciled};
pub use steps::BrowserStep;
pub use story::{Criterion, Story, StoryId, StoryKey, TestGate};

pub const PRD_SCHEMA: &str = include_str!("../../schemas/prd.schema.json");
pub const CONVERT_SCHEMA: &str = include_str!("../../schemas/convert.schema.json");

#[derive(Clone, Debug, Default)]
pub struct Backlog {
    pub stories: Vec<Story>,
    pub project: String,
    pub description: String,
    /// The rules that hold for every story.
    pub ground_rules: Vec<String>,
    pub branch: Option<String>,
    pub verify: Vec<String>,
    /// The top-level commands under other dialects' keys, such as `testCommands`.
    pub declared: Vec<String>,
    /// Whether any story has a dependency key. If none has, only the stories' order shows what needs what.
    pub has_dependencies: bool,
    /// The stories that were for a person, who has since handed them to the agent.
    handed_over: Vec<Story>,
    /// The file's format, or `None` if the backlog has no file.
    format: Option<Format>,
    document: Document,
    related: Related,
    /// A digest of the file's other lists of stories, which are not this run's to change.
    other_lists: String,
    warnings: Vec<Diagnostic>,
    notices: Vec<Notice>,
    keys: HashMap<StoryKey, usize>,
    ids: HashMap<StoryId, usize>,
}

impl Backlog {
    pub fn load(format: &Format, path: &Path) -> Result<Self> {
        if path.try_exists().is_ok_and(|exists| !exists) {
            bail!("{} does not exist; {}", path.display(), format.advice_if_missing(path));
        }
        Self::parse(format, path, &format.read_bytes(path)?)
    }

    /// Parses `bytes` as the backlog at `path`. That file is not read, but related files, such as a spec, may be.
    pub fn parse(format: &Format, path: &Path, bytes: &[u8]) -> Result<Self> {
        Self::read(format, format.related(path), path, bytes)
    }

    /// Parses other bytes as a version of this backlog, with the related files as they were when it was loaded.
    pub fn other_version(&self, path: &Path, bytes: &[u8]) -> Result<Self> {
        Self::read(
            self.format.as_ref().context("the backlog has no file")?,
            self.related.clone(),
            path,
            bytes,
        )
    }

    fn read(format: &Format, related: Related, path: &Path, bytes: &[u8]) -> Result<Self> {
        let decoded = match format {
            Format::BacklogMd => str::from_utf8(bytes).ok().map(|text| (text.to_owned(), Default::default())),
            _ => encoding::decode(bytes),
        };
        let Some((text, encoding)) = decoded else {
            bail!("{}:1:1: this is not text, or its encoding is damaged; save it as UTF-8", path.display());
        };
        let mut faults = Vec::new();
        if encoding.charset == Charset::Windows1252 {
            let at = text.find(|c: char| !c.is_ascii()).unwrap_or(0);
            let message = "this file is not UTF-8, so it is read as Windows-1252";
            faults
                .push(Diagnostic::new(at..at, message, "save it as UTF-8 if its text looks wrong").warning());
        }
        let mut backlog = format.read(&text, &related, &mut faults);
        if faults.iter().any(|fault| !fault.is_warning) {
            return Err(Faulty::new(path, &text, &faults).into());
        }
        backlog.document.text = text;
        backlog.document.encoding = encoding;
        Ok(Self { format: Some(format.clone()), related, warnings: faults, ..backlog }.indexed())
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

    /// Whether `file` is the backlog at `path`, or one of the files that make it up.
    pub fn has_file(&self, path: &Path, file: &Path) -> bool {
        if self.is_folder() { file.parent() == Some(path) } else { file == path }
    }

    fn is_folder(&self) -> bool {
        self.format == Some(Format::BacklogMd)
    }

    /// The backlog's bytes if `file` had this content, or were deleted. Returns `None` if no readable backlog would be
    /// left.
    pub fn bytes_with(&self, file: &Path, content: Option<&[u8]>) -> Option<Vec<u8>> {
        if self.is_folder() {
            folder::with_file(&self.document.text, file, content).ok()
        } else {
            content.map(Vec::from)
        }
    }

    /// Where the file of a story is, if the backlog is at `path`.
    pub fn file_of(&self, path: &Path, key: &StoryKey) -> PathBuf {
        let start = self.keys.get(key).map(|index| self.document.places[*index].span.start);
        let mut files = folder::files(&self.document.text);
        files.find(|file| Some(file.span.start) == start).map_or(path.to_owned(), |file| path.join(file.name))
    }

    /// The files that must be moved out of the way before this backlog can be written back to `path`.
    pub fn in_the_way(&self, path: &Path) -> Vec<PathBuf> {
        if self.is_folder() && path.is_dir() {
            folder::differing(path, &self.document.text)
        } else {
            vec![path.to_owned()]
        }
    }

    /// The files that say more of the work, such as its spec.
    pub fn documents(&self) -> &[PathBuf] {
        &self.related.documents
    }

    /// The other files that the backlog's criteria and settings come from.
    pub fn inputs(&self) -> impl Iterator<Item = &PathBuf> {
        self.related.inputs.keys()
    }

    /// The faults that did not stop the file from loading.
    pub fn warnings(&self, path: &Path) -> Option<String> {
        (!self.warnings.is_empty()).then(|| diagnostic::render(path, &self.document.text, &self.warnings))
    }

    /// Checks a PRD against the house rules of `validate --strict`. Any other format passes.
    pub fn check_strict(&self, path: &Path) -> Result<()> {
        let text = &self.document.text;
        let faults = if self.format == Some(Format::Prd) { prd::house_faults(text) } else { Vec::new() };
        if faults.is_empty() { Ok(()) } else { Err(Faulty::new(path, text, &faults).into()) }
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
        self.document.mark_parents(index, &self.stories);
        if self.format == Some(Format::Handoff) {
            handoff::refresh(&mut self.document, &self.stories);
        }
        Ok(())
    }

    /// Whether the backlog's file should be removed, which is so for a plan's handoff file after its last phase.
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
        self.open().next().is_none()
    }

    /// The stories that are neither done nor skipped.
    pub fn open(&self) -> impl Iterator<Item = &Story> {
        self.stories.iter().filter(|story| story.is_open())
    }

    /// The stories in the form by which the shelf identifies them. `name` is the backlog's name in the journal.
    pub fn for_shelf(&self, name: &str) -> shelf_owners::Stories {
        let digests = |story: &Story| shelf_owners::Digests {
            title: text::digest(&story.title),
            description: text::digest(&story.description),
            criteria: story.criteria_digest(),
        };
        let stories = self.stories.iter().map(|story| (&*story.id, digests(story)));
        shelf_owners::Stories::new(name, self.branch.as_deref().unwrap_or_default(), stories)
    }

    /// Replaces this backlog with a later version of its file, and remembers which stories were handed over.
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
        let (edits, first) =
            prd::insertions(self, draft, parent.and_then(|key| self.keys.get(key)).copied())?;
        let longer = self.edited(edits)?;
        let added = longer.stories[first..][..longer.stories.len() - self.stories.len()].to_vec();
        Ok((longer, added))
    }

    /// The PRD with these stories added, or updated where it has their ids. An empty one is named after `project`.
    pub fn with_imported(&self, project: &str, stories: &[DraftStory]) -> Result<Self> {
        match self.stories.is_empty() {
            true => self.edited(vec![(0..0, convert::new_prd(project, stories))]),
            false => self.edited(prd::imports(self, stories)?),
        }
    }

    fn edited(&self, mut edits: Vec<(Range<usize>, String)>) -> Result<Self> {
        if self.document.encoding.charset == Charset::Windows1252 {
            // Windows-1252 lacks most characters, so the new JSON is written with escapes.
            edits.iter_mut().for_each(|(_, json)| *json = escaped_to_ascii(json));
        }
        let bytes = self.document.encoding.encode(&self.document.edited(edits));
        Self::parse(&Format::Prd, Path::new("the PRD with the new stories"), &bytes)
    }

    pub fn open_blockers<'a>(&'a self, story: &'a Story) -> impl Iterator<Item = &'a StoryId> {
        story.blocked_by.iter().filter(|id| !self.by_id(id).is_some_and(|blocker| blocker.done))
    }

    /// The ids of the story's blockers that are not done.
    pub fn waiting_for(&self, story: &Story) -> Vec<StoryId> {
        self.open_blockers(story).cloned().collect()
    }

    /// The stories that an agent could start now, in the order to take them.
    pub fn ready(&self) -> Vec<&Story> {
        let is_ready = |story: &&Story| {
            story.is_open() && !self.needs_person(story) && self.open_blockers(story).next().is_none()
        };
        by_priority(self.stories.iter().filter(is_ready).collect())
    }

    /// The batch whose turn it is: the first that has an open story with no open blocker.
    pub fn current_batch(&self) -> Option<u32> {
        self.open().filter(|story| self.open_blockers(story).next().is_none()).map(|story| story.batch).min()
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
