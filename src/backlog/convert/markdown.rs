//! Reading the stories of a Markdown PRD that spells them out under headings.

use std::collections::HashMap;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use super::shared::Shared;
use super::{Draft, DraftStory, Layer};
use crate::backlog::formats::links;
use crate::backlog::prd::priority_rank;
use crate::backlog::status::{Status, reason_to_skip};
use crate::base::markdown::{self, Checkbox, Line, LineKind, plain_label};
use crate::base::text;

/// How much of the text around the stories is kept as the PRD's description.
const DESCRIPTION_LIMIT: usize = 7000;

#[derive(Clone, Copy, PartialEq)]
enum StoryPart {
    Description,
    Criteria,
    Priority,
    Type,
    Status,
    BlockedBy,
    Verify,
    Notes,
}

const LABELS: &[(StoryPart, &[&str])] = &[
    (StoryPart::Description, &["description", "story", "user story", "summary"]),
    (
        StoryPart::Criteria,
        &["acceptance criteria", "acceptance", "criteria", "done when", "definition of done"],
    ),
    (StoryPart::Priority, &["priority"]),
    (StoryPart::Type, &["type"]),
    (StoryPart::Status, &["status"]),
    (
        StoryPart::BlockedBy,
        &["blocked by", "blockedby", "depends on", "dependson", "dependencies", "depends", "prerequisites"],
    ),
    (StoryPart::Verify, &["verify"]),
    (StoryPart::Notes, &["notes", "note", "technical notes", "implementation notes"]),
];

const STORY_LISTS: &[&str] = &["user stories", "stories", "tasks", "features"];
const NO_BLOCKER: &[&str] = &["", "-", "—", "none", "n/a"];

#[rustfmt::skip]
const UI_WORDS: &[&str] = &[
    "ui", "button", "page", "screen", "modal", "dialog", "dropdown", "form", "badge", "card", "dashboard",
    "sidebar", "navbar", "tooltip", "css", "layout", "icon", "banner", "click", "frontend",
];

/// Matches a heading with an id, such as `US-001a: Title`, `[AUTH-2] Title`, `Story 3 - Title` or `4. Title`.
static NUMBERED: LazyLock<Regex> = LazyLock::new(|| {
    let id = r"(?:(?:[A-Z][A-Z0-9]{0,7}-)+[A-Z]?|US|(?i-u:(?:user )?story|task) #?|[0-9]+\.)[0-9]+(?:\.[0-9]+)*(?:[a-zA-Z][0-9]?\b)?|[0-9]+[a-z]?[.)]";
    Regex::new(&format!(r"^\[?({id})[\]*:：.)–— -]+(.+)$")).expect("the pattern is valid")
});

static DONE_HEADING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)✅|[(\[](?:done|completed?)[)\]]").expect("the pattern is valid"));

/// A heading and the lines up to the next one. The headings inside a story don't count.
#[derive(Default)]
struct StorySection<'a> {
    level: usize,
    heading: &'a str,
    /// The id in the heading. It is empty if the heading has none.
    id: &'a str,
    title: &'a str,
    lines: Vec<Line<'a>>,
}

/// Reads the document's stories. Returns `None` for free prose, which only an agent can split into stories.
pub fn structured(markdown: &str) -> Option<Draft> {
    let markdown = markdown::plain_spaces(markdown).replace(['\u{2010}', '\u{2011}'], "-");
    let sections = sections(&markdown);
    let mut shared = Shared::default();
    // One list of criteria is about the whole document; several are about stories.
    let has_many = sections.iter().filter(|section| section.has(StoryPart::Criteria)).count() > 1;
    let mut draft = Draft::default();
    let mut list_level = None;
    let mut states_links = false;
    for section in sections {
        list_level = list_level.filter(|level| section.level > *level);
        let story = section.story();
        let is_named = section.id.starts_with(char::is_alphabetic);
        let is_listed = list_level.is_some() && (is_named || !story.acceptance_criteria.is_empty());
        let is_labelled = section.level > 1 && section.has(StoryPart::Criteria) && (is_named || has_many);
        let is_task = is_named && section.boxes().next().is_some();
        if section.has_story_id() || is_listed || is_labelled || is_task {
            states_links |= section.has(StoryPart::BlockedBy);
            draft.stories.push(story);
        } else if section.level == 1 && draft.project.is_empty() {
            draft.project = project_name(section.heading).to_owned();
            draft.description += &StorySection { heading: "", ..section }.text();
        } else if Shared::is_heading(section.heading) {
            shared.add(section.heading, &section.lines);
        } else {
            let open = section.boxes().filter(|checkbox| !checkbox.is_ticked);
            draft.other_boxes.extend(open.map(|checkbox| checkbox.text.to_owned()));
            list_level =
                list_level.or(STORY_LISTS.contains(&&*plain_label(section.heading)).then_some(section.level));
            draft.description += &section.text();
        }
    }
    if draft.stories.iter().all(|story| story.acceptance_criteria.is_empty()) {
        return None;
    }
    draft.stories.iter_mut().for_each(|story| story.shared_criteria.clone_from(&shared.criteria));
    (draft.verify, draft.ground_rules) = (shared.commands, shared.rules);
    if states_links {
        resolve_names(&mut draft.stories);
    }
    draft.description = text::unmasked_abridged(draft.description.trim(), DESCRIPTION_LIMIT);
    let rank = |story: &DraftStory| story.priority.unwrap_or(f64::INFINITY);
    draft.stories.sort_by(|a, b| rank(a).total_cmp(&rank(b)));
    draft.is_ordered = true;
    draft.has_authors_ids = true;
    if !states_links {
        wait_for_previous(&mut draft.stories);
    }
    Some(draft)
}

/// Makes each story wait for the agent's story before it. In a document that states no dependencies, only the order
/// shows what needs what, and empty `blockedBy` lists would claim that the stories are independent.
fn wait_for_previous(stories: &mut [DraftStory]) {
    let mut previous = None;
    for story in stories {
        story.blocked_by.extend(previous.clone());
        if !story.needs_human && story.skip.is_none() {
            previous = Some(story.id.clone());
        }
    }
}

/// Replaces each blocker's words with ids. They may be a number, an id with its title, a range or "all previous".
fn resolve_names(stories: &mut [DraftStory]) {
    let short = |name: &str| {
        let name = name.to_lowercase().replace("story", "").replace("stories", "").replace("task", "");
        name.trim()
            .trim_start_matches("us")
            .trim_matches([' ', '#', '-', '.', ')', '`', '*'])
            .trim_start_matches('0')
            .to_owned()
    };
    let ids: Vec<String> = stories.iter().map(|story| story.id.clone()).collect();
    let places: HashMap<String, usize> =
        ids.iter().enumerate().rev().map(|(place, id)| (short(id), place)).collect();
    let place_of =
        |name: &str| places.get(&short(name)).or_else(|| places.get(&short(numbered(name)?[0]))).copied();
    for (place, story) in stories.iter_mut().enumerate() {
        let resolved = |name: String| {
            let exact = places.get(&short(&name)).map(|place| *place..=*place);
            let earlier = || {
                let means_all = plain_label(&name).split(' ').next() == Some("all");
                (means_all && place > 0).then(|| 0..=place - 1)
            };
            let range =
                exact.or_else(|| links::range(&name, place_of)).or_else(|| place_of(&name).map(|it| it..=it));
            range.or_else(earlier).and_then(|range| ids.get(range)).map_or(vec![name], <[String]>::to_vec)
        };
        story.blocked_by = std::mem::take(&mut story.blocked_by).into_iter().flat_map(resolved).collect();
    }
}

fn sections(markdown: &str) -> Vec<StorySection<'_>> {
    let (mut sections, mut levels) = (Vec::new(), HashMap::<&str, usize>::new());
    let mut current = StorySection::default();
    for line in markdown::lines(markdown) {
        // A log of finished work may name a story again, in bold or in a smaller heading. That starts no new section.
        let is_repeated_story = |next: &StorySection| {
            next.has_story_id() && levels.get(next.id).is_some_and(|level| *level < next.level)
        };
        match StorySection::start(&line).filter(|next| !current.contains(next) && !is_repeated_story(next)) {
            Some(next) => {
                levels.entry(next.id).or_insert(next.level);
                sections.push(std::mem::replace(&mut current, next));
            }
            None => current.lines.push(line),
        }
    }
    sections.push(current);
    sections
}

/// The part that a line such as `**Priority:** high` starts, and the rest of that line.
fn label(line: &str) -> Option<(StoryPart, &str)> {
    let (name, rest) = line.split_once([':', '：']).unwrap_or((line, ""));
    let name = plain_label(name);
    let (part, _) = LABELS.iter().find(|(_, names)| names.contains(&name.as_str()))?;
    Some((*part, rest.trim_start_matches(['*', '_']).trim()))
}

/// Splits a numbered heading into its id and its title.
fn numbered(heading: &str) -> Option<[&str; 2]> {
    NUMBERED.captures(heading).map(|captures| captures.extract().1)
}

fn project_name(heading: &str) -> &str {
    let is_preamble = |words: &str| ["prd", "product requirements document"].contains(&&*plain_label(words));
    let name = heading.split_once([':', '-', '–', '—']).filter(|(before, _)| is_preamble(before));
    name.map_or(heading, |(_, name)| name).trim()
}

impl<'a> StorySection<'a> {
    /// The section that this line starts, if any. A bold line that starts with a story's id counts as a level 6
    /// heading.
    fn start(line: &Line<'a>) -> Option<Self> {
        let is_bold = line.kind == LineKind::Text
            && line.text.starts_with("**")
            && (line.text.ends_with("**") || line.text.contains(':'));
        let (level, words) = match line.kind {
            LineKind::Heading { level, title } => (level, title),
            _ => is_bold.then_some((6, line.text))?,
        };
        let heading = words.trim_matches([' ', '*']);
        let bare = heading.trim_start_matches("[x]").trim_start_matches(|c: char| !c.is_alphanumeric());
        let [id, title] = numbered(bare).unwrap_or(["", heading]);
        let section = Self { level, heading, id, title, lines: Vec::new() };
        (!is_bold || section.has_story_id()).then_some(section)
    }

    fn has_story_id(&self) -> bool {
        self.id.starts_with("US") || self.id.to_lowercase().contains("story")
    }

    /// Whether the heading `next` belongs inside this section, and so does not start one of its own.
    fn contains(&self, next: &Self) -> bool {
        let is_labelled = label(next.heading).is_some() || Shared::is_heading(self.heading);
        let is_inner = self.has_story_id() || self.level > 1 && is_labelled;
        next.level > self.level && is_inner && !next.has_story_id()
    }

    fn has(&self, part: StoryPart) -> bool {
        self.lines
            .iter()
            .any(|line| !line.is_code() && label(line.text).is_some_and(|(found, _)| found == part))
    }

    fn boxes(&self) -> impl Iterator<Item = Checkbox<'a>> {
        self.lines.iter().filter(|line| !line.is_code()).filter_map(Line::checkbox)
    }

    fn text(&self) -> String {
        let body = self.lines.iter().map(|line| line.text).join("\n");
        match (self.heading, body.trim()) {
            (_, "") => String::new(),
            ("", body) => format!("{body}\n\n"),
            (heading, body) => format!("{heading}:\n{body}\n\n"),
        }
    }

    fn story(&self) -> DraftStory {
        let mut story = DraftStory {
            id: if self.id.is_empty() { self.title } else { self.id }.to_owned(),
            title: self.title.replace("**", ""),
            needs_human: self.title.contains("HITL"),
            done: DONE_HEADING.is_match(self.heading)
                || self.boxes().map(|it| it.is_ticked).min() == Some(true),
            ..DraftStory::default()
        };
        let lines = self.lines.iter().filter(|line| !["", "---"].contains(&line.text));
        lines.fold(StoryPart::Description, |part, line| story.add_line(part, line));
        story.layer = if story.mentions_ui() { Layer::Ui } else { Layer::Backend };
        story
    }
}

impl DraftStory {
    /// Adds a line to the story. `part` is the part that the previous line was in. Returns the part for the next line.
    fn add_line(&mut self, part: StoryPart, line: &Line) -> StoryPart {
        let content = line.text.trim_start();
        let item = if let LineKind::Item(item) = line.kind { Some(item) } else { None };
        let boxed = item.and(line.checkbox()).map(|checkbox| checkbox.text);
        let is_wrapped = line.is_code() || item.is_none() && content.len() < line.text.len();
        let is_heading = content.starts_with('#') || content.starts_with("**") && content.ends_with(":**");
        // In a list of criteria, an item such as `- Type: text` is a criterion and not a label, unless it is bold.
        let is_criterion = part == StoryPart::Criteria && item.is_some_and(|item| !item.starts_with("**"));
        let labelled = label(content).filter(|_| !line.is_code() && !is_criterion);
        let (part, value) = match (boxed, labelled, part) {
            (Some(criterion), _, _) if part != StoryPart::Notes => (StoryPart::Criteria, criterion),
            (_, Some(labelled), _) => labelled,
            (_, _, StoryPart::Criteria) if is_wrapped && !self.acceptance_criteria.is_empty() => {
                if let Some(last) = self.acceptance_criteria.last_mut() {
                    last.extend([" ", content]);
                }
                return part;
            }
            _ if is_heading && !line.is_code() => (StoryPart::Notes, content),
            (_, _, StoryPart::Description | StoryPart::Notes) => (part, line.text),
            _ => (part, item.unwrap_or(content)),
        };
        if value.is_empty() {
            return part;
        }
        self.add(part, value);
        let is_one_line_part = matches!(part, StoryPart::Priority | StoryPart::Type | StoryPart::Status)
            || part == StoryPart::BlockedBy && labelled.is_some();
        if is_one_line_part { StoryPart::Description } else { part }
    }

    fn add(&mut self, part: StoryPart, value: &str) {
        let quoted = value.strip_prefix('`').and_then(|rest| rest.strip_suffix('`'));
        match (part, quoted.filter(|command| !command.contains('`'))) {
            (StoryPart::Verify, Some(command)) => self.verify.push(command.to_owned()),
            (StoryPart::Criteria | StoryPart::Verify, _) => self.acceptance_criteria.push(value.to_owned()),
            (StoryPart::Type, _) => self.needs_human |= value.to_uppercase().contains("HITL"),
            (StoryPart::Status, _) => {
                self.done |= Status::of(&plain_label(value)) == Status::Done;
                self.skip = reason_to_skip(&plain_label(value));
            }
            (StoryPart::Priority, _) => self.priority = priority_rank(value),
            (StoryPart::BlockedBy, _) => self.blocked_by.extend(blockers(value).map(str::to_owned)),
            (StoryPart::Description, _) => self.description.extend([value, "\n"]),
            (StoryPart::Notes, _) => self.notes.extend([value, "\n"]),
        }
    }

    fn mentions_ui(&self) -> bool {
        let texts = self.acceptance_criteria.iter().chain([&self.title]);
        let words = texts.flat_map(|text| text.split(|c: char| !c.is_alphanumeric()));
        let mut forms = words.flat_map(|word| [word, word.trim_end_matches('s')]);
        forms.any(|word| UI_WORDS.iter().any(|known| word.eq_ignore_ascii_case(known)))
    }
}

fn blockers(list: &str) -> impl Iterator<Item = &str> {
    let names = list.split([',', ';']).flat_map(|names| names.split(" and "));
    let names = names.map(|name| name.trim_matches([' ', '`', '*', '[', ']', '.', '"']));
    names
        .filter(|name| !NO_BLOCKER.contains(&name.split(" (").next().unwrap_or(name).to_lowercase().as_str()))
}
