//! Reading the stories of a Markdown PRD that spells them out under headings.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;

use super::{Draft, DraftStory, Layer};
use crate::backlog::checklist::{self, Line, after_box, after_bullet};
use crate::backlog::prd::priority_rank;
use crate::base::text;

/// How much of the text around the stories is kept as the PRD's description.
const DESCRIPTION_LIMIT: usize = 4000;

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Description,
    Criteria,
    Priority,
    Type,
    BlockedBy,
    Verify,
    Notes,
}

const LABELS: &[(Part, &[&str])] = &[
    (Part::Description, &["description", "story", "user story", "summary"]),
    (Part::Criteria, &["acceptance criteria", "acceptance", "criteria", "done when", "definition of done"]),
    (Part::Priority, &["priority"]),
    (Part::Type, &["type"]),
    (Part::BlockedBy, &["blocked by", "blockedby", "depends on", "dependson", "dependencies"]),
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

/// `US-001: Title`, `[AUTH-2] Title`, `Story 3 - Title`, `4. Title`.
static NUMBERED: LazyLock<Regex> = LazyLock::new(|| {
    let id = r"(?:[A-Z]{1,8}-|US|(?i-u:(?:user )?story|task) #?|[0-9]+\.)[0-9]+(?:\.[0-9]+)*|[0-9]+[.)]";
    Regex::new(&format!(r"^\[?({id})[\]*:：.)–— -]+(.+)$")).expect("the pattern is valid")
});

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
    let sections = sections(markdown);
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
        if section.has_story_id() || is_listed || is_labelled {
            states_links |= section.has(Part::BlockedBy);
            draft.stories.push(story);
        } else if section.level == 1 && draft.project.is_empty() {
            draft.project = project_name(section.heading).to_owned();
            draft.description += &Section { heading: "", ..section }.text();
        } else {
            list_level =
                list_level.or(STORY_LISTS.contains(&&*plain(section.heading)).then_some(section.level));
            draft.description += &section.text();
        }
    }
    draft.stories.iter().find(|story| !story.acceptance_criteria.is_empty())?;
    draft.description = text::unmasked_abridged(draft.description.trim(), DESCRIPTION_LIMIT);
    let rank = |story: &DraftStory| story.priority.unwrap_or(f64::INFINITY);
    draft.stories.sort_by(|a, b| rank(a).total_cmp(&rank(b)));
    draft.is_ordered = true;
    draft.has_authors_ids = true;
    if states_links {
        resolve_numbers(&mut draft.stories);
    } else {
        chain(&mut draft.stories);
    }
    Some(draft)
}

/// With no links stated, the order is the only word on what needs what. Empty lists would deny even that.
fn chain(stories: &mut [DraftStory]) {
    let mut previous = None;
    for story in stories {
        story.blocked_by.extend(previous.clone());
        if !story.needs_human {
            previous = Some(story.id.clone());
        }
    }
}

/// Lets `2`, `#2` and `Story 2` stand for the story with that number.
fn resolve_numbers(stories: &mut [DraftStory]) {
    let number = |name: &str| {
        let digits = name.to_lowercase().replace("story", "").replace("us", "");
        digits.trim_matches([' ', '#', '-', '.', ')']).parse::<u32>().ok()
    };
    let numbered = stories.iter().filter_map(|story| Some((number(&story.id)?, story.id.clone())));
    let ids: HashMap<u32, String> = numbered.collect();
    for name in stories.iter_mut().flat_map(|story| &mut story.blocked_by) {
        if let Some(id) = number(name).and_then(|number| ids.get(&number)) {
            name.clone_from(id);
        }
    }
}

fn sections(markdown: &str) -> Vec<Section<'_>> {
    let mut sections = Vec::new();
    let mut current = Section::default();
    for line in checklist::lines(markdown) {
        match Section::start(&line).filter(|next| !current.contains(next)) {
            Some(next) => sections.push(std::mem::replace(&mut current, next)),
            None => current.lines.push(line),
        }
    }
    sections.push(current);
    sections
}

/// A heading or label without its numbering, emphasis and case.
fn plain(words: &str) -> String {
    words.trim_matches(|c: char| !c.is_alphabetic()).to_lowercase()
}

/// The part that a line such as `**Priority:** high` starts, and the rest of that line.
fn label(line: &str) -> Option<(Part, &str)> {
    let (name, rest) = line.split_once([':', '：']).unwrap_or((line, ""));
    let name = plain(name);
    let (part, _) = LABELS.iter().find(|(_, names)| names.contains(&name.as_str()))?;
    Some((*part, rest.trim_start_matches(['*', '_']).trim()))
}

fn numbered(heading: &str) -> Option<[&str; 2]> {
    NUMBERED.captures(heading).map(|captures| captures.extract().1)
}

fn project_name(heading: &str) -> &str {
    let is_preamble = |words: &str| ["prd", "product requirements document"].contains(&&*plain(words));
    let name = heading.split_once([':', '-', '–', '—']).filter(|(before, _)| is_preamble(before));
    name.map_or(heading, |(_, name)| name).trim()
}

impl<'a> Section<'a> {
    /// A bold line that starts with a story's id counts as the smallest heading.
    fn start(line: &Line<'a>) -> Option<Self> {
        let words = Some(line.text.trim_start_matches('#')).filter(|_| !line.is_code)?;
        let hashes = line.text.len() - words.len();
        let is_bold = line.text.starts_with("**") && (words.ends_with("**") || words.contains(':'));
        if !is_bold && (hashes == 0 || !words.starts_with(' ')) {
            return None;
        }
        let heading = words.trim_matches([' ', '*']);
        let [id, title] = numbered(heading).unwrap_or(["", heading]);
        let section = Self { level: if is_bold { 6 } else { hashes }, heading, id, title, lines: Vec::new() };
        (!is_bold || section.has_story_id()).then_some(section)
    }

    fn has_story_id(&self) -> bool {
        self.id.starts_with("US") || self.id.to_lowercase().contains("story")
    }

    fn contains(&self, next: &Self) -> bool {
        let is_inner = self.has_story_id() || self.level > 1 && label(next.heading).is_some();
        next.level > self.level && is_inner && !next.has_story_id()
    }

    fn has(&self, part: Part) -> bool {
        self.lines
            .iter()
            .any(|line| !line.is_code && label(line.text).is_some_and(|(found, _)| found == part))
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
        let item = after_bullet(content).filter(|_| !line.is_code);
        let is_wrapped = line.is_code || item.is_none() && content.len() < line.text.len();
        let is_heading = content.starts_with('#') || content.starts_with("**") && content.ends_with(":**");
        // Among criteria, a plain `- Type: text` is one more of them.
        let is_criterion = part == Part::Criteria && item.is_some_and(|item| !item.starts_with("**"));
        let labelled = label(content).filter(|_| !line.is_code && !is_criterion);
        let (part, value) = match (item.and_then(after_box), labelled, part) {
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
            _ if is_heading && !line.is_code => (Part::Notes, content),
            (_, _, Part::Description | Part::Notes) => (part, line.text),
            _ => (part, item.unwrap_or(content)),
        };
        if value.is_empty() {
            return part;
        }
        self.add(part, value);
        let is_whole =
            matches!(part, Part::Priority | Part::Type) || part == Part::BlockedBy && labelled.is_some();
        if is_whole { Part::Description } else { part }
    }

    fn add(&mut self, part: Part, value: &str) {
        let quoted = value.strip_prefix('`').and_then(|rest| rest.strip_suffix('`'));
        match (part, quoted.filter(|command| !command.contains('`'))) {
            (Part::Verify, Some(command)) => self.verify.push(command.to_owned()),
            (Part::Criteria | Part::Verify, _) => self.acceptance_criteria.push(value.to_owned()),
            (Part::Type, _) => self.needs_human |= value.to_uppercase().contains("HITL"),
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
    let ids = names.map(|name| numbered(name).map_or(name, |[id, _]| id));
    ids.filter(|name| !NO_BLOCKER.contains(&&*name.to_lowercase()))
}
