//! Reading the stories of a Markdown PRD that spells them out under headings.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;

use super::shared::Shared;
use super::{Draft, DraftStory, Layer};
use crate::backlog::formats::links;
use crate::backlog::prd::priority_rank;
use crate::backlog::status::{Status, reason_to_skip};
use crate::base::markdown::{self, Checkbox, Kind, Line, plain_label};
use crate::base::text;

/// How much of the text around the stories is kept as the PRD's description.
const DESCRIPTION_LIMIT: usize = 7000;

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Description,
    Criteria,
    Priority,
    Type,
    Status,
    BlockedBy,
    Verify,
    Notes,
}

const LABELS: &[(Part, &[&str])] = &[
    (Part::Description, &["description", "story", "user story", "summary"]),
    (Part::Criteria, &["acceptance criteria", "acceptance", "criteria", "done when", "definition of done"]),
    (Part::Priority, &["priority"]),
    (Part::Type, &["type"]),
    (Part::Status, &["status"]),
    (
        Part::BlockedBy,
        &["blocked by", "blockedby", "depends on", "dependson", "dependencies", "depends", "prerequisites"],
    ),
    (Part::Verify, &["verify"]),
    (Part::Notes, &["notes", "note", "technical notes", "implementation notes"]),
];

const STORY_LISTS: &[&str] = &["user stories", "stories", "tasks", "features"];
const NO_BLOCKER: &[&str] = &["", "-", "—", "none", "n/a"];

#[rustfmt::skip]
const UI_WORDS: &[&str] = &[
    "ui", "button", "page", "screen", "modal", "dialog", "dropdown", "form", "badge", "card", "dashboard",
    "sidebar", "navbar", "tooltip", "css", "layout", "icon", "banner", "click", "frontend",
];

/// `US-001a: Title`, `[AUTH-2] Title`, `Story 3 - Title`, `4. Title`.
static NUMBERED: LazyLock<Regex> = LazyLock::new(|| {
    let id = r"(?:(?:[A-Z][A-Z0-9]{0,7}-)+[A-Z]?|US|(?i-u:(?:user )?story|task) #?|[0-9]+\.)[0-9]+(?:\.[0-9]+)*(?:[a-zA-Z][0-9]?\b)?|[0-9]+[a-z]?[.)]";
    Regex::new(&format!(r"^\[?({id})[\]*:：.)–— -]+(.+)$")).expect("the pattern is valid")
});

static DONE_HEADING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)✅|[(\[](?:done|completed?)[)\]]").expect("the pattern is valid"));

/// A heading and the lines up to the next one. The headings inside a story don't count.
#[derive(Default)]
struct Section<'a> {
    level: usize,
    heading: &'a str,
    /// Empty if the heading has none.
    id: &'a str,
    title: &'a str,
    lines: Vec<Line<'a>>,
}

/// `None` for free prose, which only an agent can split into stories.
pub fn structured(markdown: &str) -> Option<Draft> {
    let markdown = markdown::plain_spaces(markdown).replace(['\u{2010}', '\u{2011}'], "-");
    let sections = sections(&markdown);
    let mut shared = Shared::default();
    // One list of criteria is about the whole document; several are about stories.
    let has_many = sections.iter().filter(|section| section.has(Part::Criteria)).count() > 1;
    let mut draft = Draft::default();
    let mut list_level = None;
    let mut states_links = false;
    for section in sections {
        list_level = list_level.filter(|level| section.level > *level);
        let story = section.story();
        let is_named = section.id.starts_with(char::is_alphabetic);
        let is_listed = list_level.is_some() && (is_named || !story.acceptance_criteria.is_empty());
        let is_labelled = section.level > 1 && section.has(Part::Criteria) && (is_named || has_many);
        let is_task = is_named && section.boxes().next().is_some();
        if section.has_story_id() || is_listed || is_labelled || is_task {
            states_links |= section.has(Part::BlockedBy);
            draft.stories.push(story);
        } else if section.level == 1 && draft.project.is_empty() {
            draft.project = project_name(section.heading).to_owned();
            draft.description += &Section { heading: "", ..section }.text();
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
    draft.stories.iter().find(|story| !story.acceptance_criteria.is_empty())?;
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
        chain(&mut draft.stories);
    }
    Some(draft)
}

/// With no links stated, the order is the only word on what needs what. Empty lists would deny even that.
fn chain(stories: &mut [DraftStory]) {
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
                place
                    .checked_sub(1)
                    .filter(|_| plain_label(&name).split(' ').next() == Some("all"))
                    .map(|last| 0..=last)
            };
            let range =
                exact.or_else(|| links::range(&name, place_of)).or_else(|| place_of(&name).map(|it| it..=it));
            range.or_else(earlier).and_then(|range| ids.get(range)).map_or(vec![name], <[String]>::to_vec)
        };
        story.blocked_by = std::mem::take(&mut story.blocked_by).into_iter().flat_map(resolved).collect();
    }
}

fn sections(markdown: &str) -> Vec<Section<'_>> {
    let mut sections = Vec::new();
    let mut current = Section::default();
    for line in markdown::lines(markdown) {
        match Section::start(&line).filter(|next| !current.contains(next)) {
            Some(next) => sections.push(std::mem::replace(&mut current, next)),
            None => current.lines.push(line),
        }
    }
    sections.push(current);
    sections
}

/// The part that a line such as `**Priority:** high` starts, and the rest of that line.
fn label(line: &str) -> Option<(Part, &str)> {
    let (name, rest) = line.split_once([':', '：']).unwrap_or((line, ""));
    let name = plain_label(name);
    let (part, _) = LABELS.iter().find(|(_, names)| names.contains(&name.as_str()))?;
    Some((*part, rest.trim_start_matches(['*', '_']).trim()))
}

fn numbered(heading: &str) -> Option<[&str; 2]> {
    NUMBERED.captures(heading).map(|captures| captures.extract().1)
}

fn project_name(heading: &str) -> &str {
    let is_preamble = |words: &str| ["prd", "product requirements document"].contains(&&*plain_label(words));
    let name = heading.split_once([':', '-', '–', '—']).filter(|(before, _)| is_preamble(before));
    name.map_or(heading, |(_, name)| name).trim()
}

impl<'a> Section<'a> {
    /// A bold line that starts with a story's id counts as the smallest heading.
    fn start(line: &Line<'a>) -> Option<Self> {
        let is_bold = line.kind == Kind::Text
            && line.text.starts_with("**")
            && (line.text.ends_with("**") || line.text.contains(':'));
        let (level, words) = match line.kind {
            Kind::Heading { level, title } => (level, title),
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

    fn contains(&self, next: &Self) -> bool {
        let is_labelled = label(next.heading).is_some() || Shared::is_heading(self.heading);
        let is_inner = self.has_story_id() || self.level > 1 && is_labelled;
        next.level > self.level && is_inner && !next.has_story_id()
    }

    fn has(&self, part: Part) -> bool {
        self.lines
            .iter()
            .any(|line| !line.is_code() && label(line.text).is_some_and(|(found, _)| found == part))
    }

    fn boxes(&self) -> impl Iterator<Item = Checkbox<'a>> {
        self.lines.iter().filter(|line| !line.is_code()).filter_map(Line::checkbox)
    }

    fn text(&self) -> String {
        let body = self.lines.iter().map(|line| line.text).collect::<Vec<_>>().join("\n");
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
        lines.fold(Part::Description, |part, line| story.add_line(part, line));
        story.layer = if story.is_visible() { Layer::Ui } else { Layer::Backend };
        story
    }
}

impl DraftStory {
    /// Adds a line that follows `part`, and returns the part that the next line follows.
    fn add_line(&mut self, part: Part, line: &Line) -> Part {
        let content = line.text.trim_start();
        let item = if let Kind::Item(item) = line.kind { Some(item) } else { None };
        let boxed = item.and(line.checkbox()).map(|checkbox| checkbox.text);
        let is_wrapped = line.is_code() || item.is_none() && content.len() < line.text.len();
        let is_heading = content.starts_with('#') || content.starts_with("**") && content.ends_with(":**");
        // Among criteria, a plain `- Type: text` is one more of them.
        let is_criterion = part == Part::Criteria && item.is_some_and(|item| !item.starts_with("**"));
        let labelled = label(content).filter(|_| !line.is_code() && !is_criterion);
        let (part, value) = match (boxed, labelled, part) {
            (Some(criterion), _, _) if part != Part::Notes => (Part::Criteria, criterion),
            (_, Some(labelled), _) => labelled,
            (_, _, Part::Criteria) if is_wrapped && !self.acceptance_criteria.is_empty() => {
                self.acceptance_criteria
                    .iter_mut()
                    .rev()
                    .take(1)
                    .for_each(|last| last.extend([" ", content]));
                return part;
            }
            _ if is_heading && !line.is_code() => (Part::Notes, content),
            (_, _, Part::Description | Part::Notes) => (part, line.text),
            _ => (part, item.unwrap_or(content)),
        };
        if value.is_empty() {
            return part;
        }
        self.add(part, value);
        let is_whole = matches!(part, Part::Priority | Part::Type | Part::Status)
            || part == Part::BlockedBy && labelled.is_some();
        if is_whole { Part::Description } else { part }
    }

    fn add(&mut self, part: Part, value: &str) {
        let quoted = value.strip_prefix('`').and_then(|rest| rest.strip_suffix('`'));
        match (part, quoted.filter(|command| !command.contains('`'))) {
            (Part::Verify, Some(command)) => self.verify.push(command.to_owned()),
            (Part::Criteria | Part::Verify, _) => self.acceptance_criteria.push(value.to_owned()),
            (Part::Type, _) => self.needs_human |= value.to_uppercase().contains("HITL"),
            (Part::Status, _) => {
                self.done |= Status::of(&plain_label(value)) == Status::Done;
                self.skip = reason_to_skip(&plain_label(value));
            }
            (Part::Priority, _) => self.priority = priority_rank(value),
            (Part::BlockedBy, _) => self.blocked_by.extend(blockers(value).map(str::to_owned)),
            (Part::Description, _) => self.description.extend([value, "\n"]),
            (Part::Notes, _) => self.notes.extend([value, "\n"]),
        }
    }

    fn is_visible(&self) -> bool {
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
