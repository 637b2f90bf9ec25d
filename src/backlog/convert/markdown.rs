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
    (
        Part::Criteria,
        &["acceptance criteria", "acceptance", "criteria", "done when", "definition of done", "ac"],
    ),
    (Part::Priority, &["priority"]),
    (Part::Type, &["type"]),
    (Part::BlockedBy, &["blocked by", "blockedby", "depends on", "dependson", "dependencies"]),
    (Part::Verify, &["verify"]),
    (Part::Notes, &["notes", "note", "technical notes", "implementation notes"]),
];

const STORY_SECTIONS: &[&str] = &["user stories", "stories", "tasks", "features"];

#[rustfmt::skip]
const UI_WORDS: &[&str] = &[
    "ui", "button", "page", "screen", "modal", "dialog", "dropdown", "form", "badge", "card", "dashboard",
    "sidebar", "navbar", "tooltip", "css", "layout", "icon", "banner", "click", "frontend",
];

/// `US-001: Title`, `[AUTH-2] Title`, `Story 3 - Title`.
static NUMBERED: LazyLock<Regex> = LazyLock::new(|| {
    let id = r"[A-Z]{1,8}-?[0-9]+(?:\.[0-9]+)*|(?i-u:(?:user )?story|task) #?[0-9]+(?:\.[0-9]+)*";
    Regex::new(&format!(r"^\[?({id})[\]*:：.)–— -]+(.+)$")).expect("the pattern is valid")
});

/// A heading and the lines up to the next one. The parts of a story don't count as headings.
struct Section<'a> {
    level: usize,
    heading: &'a str,
    lines: Vec<Line<'a>>,
}

/// `None` for free prose, which only an agent can split into stories.
pub fn structured(markdown: &str) -> Option<Draft> {
    let mut draft = Draft::default();
    let mut ranks = Vec::new();
    let (mut list_level, mut story_level) = (None, None);
    let mut states_links = false;
    for section in sections(markdown) {
        list_level = list_level.filter(|level| section.level > *level);
        story_level = story_level.filter(|level| section.level > *level);
        let (story, rank, has_links) = section.story();
        let has_criteria = !story.acceptance_criteria.is_empty();
        let is_numbered = story.id.to_lowercase().contains("story") || story.id.starts_with("US");
        let is_listed = list_level.is_some() && (has_criteria || !story.id.is_empty());
        let is_labelled = section.level > 1 && has_criteria && section.has(Part::Criteria);
        if STORY_SECTIONS.contains(&plain(section.heading).as_str()) {
            list_level = Some(section.level);
        } else if let Some(parent) =
            draft.stories.last_mut().filter(|_| story_level.is_some() && story.id.is_empty())
        {
            parent.notes += &format!("\n{}", section.text());
        } else if is_numbered || is_listed || is_labelled && !story.id.is_empty() {
            story_level = Some(section.level).filter(|_| has_criteria);
            states_links |= has_links;
            ranks.push(rank);
            draft.stories.push(story);
        } else if section.level == 1 && draft.project.is_empty() {
            draft.project = project_name(section.heading).to_owned();
            draft.description += &Section { heading: "", ..section }.text();
        } else {
            draft.description += &section.text();
        }
    }
    draft.description = text::abridged(draft.description.trim(), DESCRIPTION_LIMIT);
    draft.stories.iter().find(|story| !story.acceptance_criteria.is_empty())?;
    draft.stories = in_authors_order(draft.stories.into_iter().zip(ranks).collect());
    if states_links {
        resolve_numbers(&mut draft.stories)
    } else {
        chain(&mut draft.stories)
    }
    Some(draft)
}

fn in_authors_order(mut ranked: Vec<(DraftStory, Option<f64>)>) -> Vec<DraftStory> {
    ranked.sort_by(|(_, a), (_, b)| a.unwrap_or(f64::INFINITY).total_cmp(&b.unwrap_or(f64::INFINITY)));
    let placed = ranked.into_iter().zip(1..).map(|((story, _), position)| {
        let id = if story.id.is_empty() { story.title.clone() } else { story.id.clone() };
        DraftStory { id, position, ..story }
    });
    placed.collect()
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

/// Lets `2`, `#2` and `Story 2` stand for the only story with that number.
fn resolve_numbers(stories: &mut [DraftStory]) {
    let number = |name: &str| {
        let digits = name.to_lowercase().replace("story", "").replace("us", "");
        digits.trim_matches([' ', '#', '-']).parse::<u32>().ok()
    };
    let ids: HashMap<u32, String> =
        stories.iter().filter_map(|s| Some((number(&s.id)?, s.id.clone()))).collect();
    for name in stories.iter_mut().flat_map(|story| &mut story.blocked_by) {
        if let Some(id) = number(name).and_then(|number| ids.get(&number)) {
            name.clone_from(id);
        }
    }
}

fn sections(markdown: &str) -> Vec<Section<'_>> {
    let mut sections = Vec::new();
    let mut current = Section { level: 0, heading: "", lines: Vec::new() };
    for line in checklist::lines(markdown) {
        let is_part = |level| current.level > 1 && level > current.level && label(line.text).is_some();
        match heading(line.text).filter(|(level, _)| !line.is_code && !is_part(*level)) {
            Some((level, heading)) => {
                sections.push(std::mem::replace(&mut current, Section { level, heading, lines: Vec::new() }));
            }
            None => current.lines.push(line),
        }
    }
    sections.push(current);
    sections
}

/// A bold line that starts with an id counts as the smallest heading.
fn heading(line: &str) -> Option<(usize, &str)> {
    let title = line.trim_start_matches('#');
    let level = line.len() - title.len();
    let title = Some(title).filter(|title| level > 0 && title.starts_with(' '));
    let bold = || line.strip_prefix("**").filter(|rest| NUMBERED.is_match(rest)).map(|rest| (6, rest));
    title
        .map(|title| (level, title))
        .or_else(bold)
        .map(|(level, title)| (level, title.trim_matches([' ', '*'])))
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

fn project_name(heading: &str) -> &str {
    let is_preamble = |words: &str| ["prd", "product requirements document"].contains(&plain(words).as_str());
    let name = heading.split_once([':', '-', '–', '—']).filter(|(before, _)| is_preamble(before));
    name.map_or(heading, |(_, name)| name).trim()
}

impl Section<'_> {
    fn has(&self, part: Part) -> bool {
        self.lines.iter().any(|line| label(line.text).is_some_and(|(found, _)| found == part))
    }

    fn text(&self) -> String {
        let body = self.lines.iter().map(|line| line.text).collect::<Vec<_>>().join("\n");
        match (self.heading, body.trim()) {
            (_, "") => String::new(),
            ("", body) => format!("{body}\n\n"),
            (heading, body) => format!("{heading}:\n{body}\n\n"),
        }
    }

    /// The section read as a story, its priority, and whether it says what it depends on.
    fn story(&self) -> (DraftStory, Option<f64>, bool) {
        let numbered = NUMBERED.captures(self.heading).map(|captures| captures.extract().1);
        let [id, title] = numbered.unwrap_or(["", self.heading]);
        let mut story = DraftStory { id: id.into(), title: title.replace("**", ""), ..DraftStory::default() };
        story.needs_human = title.contains("HITL");
        let (mut part, mut rank) = (Part::Description, None);
        for line in self.lines.iter().filter(|line| !["", "---"].contains(&line.text)) {
            let mut content = line.text.trim_start();
            let item = after_bullet(content).filter(|_| !line.is_code);
            let boxed = item.and_then(after_box);
            // Among criteria, `- Type: text` is one more of them.
            let may_be_label = !line.is_code
                && boxed.is_none()
                && (item.is_none() || part != Part::Criteria || content.contains("**"));
            let labelled = label(content).filter(|_| may_be_label);
            if let Some(found) = labelled {
                (part, content) = found;
            } else if boxed.is_some() && part != Part::Notes {
                part = Part::Criteria;
            }
            let value = if labelled.is_some() { content } else { boxed.or(item).unwrap_or(content) };
            let is_wrapped =
                labelled.is_none() && item.is_none() && (line.is_code || line.text.starts_with([' ', '\t']));
            match part {
                _ if value.is_empty() => continue,
                Part::Priority => rank = priority_rank(value),
                Part::Description | Part::Notes => story.add(part, content, is_wrapped),
                _ => story.add(part, value, is_wrapped),
            }
            if matches!(part, Part::Priority | Part::Type) || part == Part::BlockedBy && labelled.is_some() {
                part = Part::Description;
            }
        }
        story.layer = if story.is_visible() { Layer::Ui } else { Layer::Backend };
        (story, rank, self.has(Part::BlockedBy))
    }
}

impl DraftStory {
    fn add(&mut self, part: Part, value: &str, is_wrapped: bool) {
        let command =
            value.strip_prefix('`').and_then(|rest| rest.strip_suffix('`')).filter(|c| !c.contains('`'));
        match (part, command, self.acceptance_criteria.last_mut()) {
            (Part::Criteria, _, Some(last)) if is_wrapped => last.extend([" ", value]),
            (Part::Verify, Some(command), _) => self.verify.push(command.to_owned()),
            (Part::Criteria | Part::Verify, ..) => self.acceptance_criteria.push(value.to_owned()),
            (Part::Type, ..) => self.needs_human |= value.to_uppercase().contains("HITL"),
            (Part::BlockedBy, ..) => {
                let names = value.split([',', ';']).flat_map(|names| names.split(" and "));
                let names = names.map(|name| name.trim_matches([' ', '`', '*', '[', ']', '.', '"']));
                let ids = names.map(|name| {
                    NUMBERED.captures(name).and_then(|c| c.get(1)).map_or(name, |id| id.as_str())
                });
                let is_story =
                    |name: &&str| !["", "-", "—", "none", "n/a"].contains(&name.to_lowercase().as_str());
                self.blocked_by.extend(ids.filter(is_story).map(str::to_owned));
            }
            (Part::Description, ..) => self.description.extend([value, "\n"]),
            (Part::Notes | Part::Priority, ..) => self.notes.extend([value, "\n"]),
        }
    }

    fn is_visible(&self) -> bool {
        let texts = self.acceptance_criteria.iter().chain([&self.title]);
        let mut words = texts.flat_map(|text| text.split(|c: char| !c.is_alphanumeric()));
        words.any(|word| {
            UI_WORDS.iter().any(|known| {
                word.strip_suffix('s').unwrap_or(word).eq_ignore_ascii_case(known)
                    || word.eq_ignore_ascii_case(known)
            })
        })
    }
}
