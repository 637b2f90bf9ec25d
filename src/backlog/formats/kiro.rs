//! Kiro's `tasks.md`: a story is a numbered task with no children, and it cites criteria in `requirements.md`.

use std::collections::HashMap;
use std::path::Path;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use super::outline::{self, BoxedTask, Outline};
use super::{Related, links};
use crate::backlog::document::Parent;
use crate::backlog::{Backlog, Criterion, Story};
use crate::base::diagnostic::Diagnostic;
use crate::base::markdown::{self, Line, LineKind};

/// Matches `2.1 text` after a box. A star right after the box makes the task optional.
static TASK: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(\\?\*\s|)\s*(?:\*\*)?(?:Task\s)?([0-9]+(?:\.[0-9]+)*[a-z]?)(?:[.:)]\**|\**\s)\s*(.*)$")
        .expect("the pattern is valid")
});
/// Matches `_Requirements: 1.1, 2.3_` and `**Validates: Requirements 8.2**`. A label in italics may be in any language.
static CITATION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(?:[_*]*(?:Validates:?[\s*]*)?Requirements?[\s:*_]+|_[^\x00-\x7f]+[:：]\s*)([0-9].*)$")
        .expect("the pattern is valid")
});

struct Numbered<'a> {
    task: &'a BoxedTask<'a>,
    number: &'a str,
    title: &'a str,
    is_optional: bool,
}

impl<'a> Numbered<'a> {
    fn new(task: &'a BoxedTask<'a>) -> Option<Self> {
        let [star, number, title] = TASK.captures(task.checkbox.text)?.extract().1;
        Some(Self { task, number, title: title.trim_end_matches("**"), is_optional: !star.is_empty() })
    }

    /// Whether `other` is a descendant of this task. A child may or may not be indented, so only the numbers can tell.
    fn is_above(&self, other: &Self) -> bool {
        other.number.strip_prefix(self.number).is_some_and(|rest| rest.starts_with('.'))
    }
}

pub fn related(path: &Path) -> Related {
    // The spec of a bug fix has its criteria in a file of another name.
    Related::beside(path).with_inputs(["requirements.md", "bugfix.md"].map(|name| path.with_file_name(name)))
}

pub fn cites_requirements(outline: &Outline) -> bool {
    let tasks = outline.tasks.iter().filter(|task| Numbered::new(task).is_some());
    tasks.flat_map(|task| &task.details).any(|line| line.words().starts_with("_Requirements:"))
}

pub fn read(markdown: &str, related: &Related, faults: &mut Vec<Diagnostic>) -> Backlog {
    let outline = Outline::of(markdown);
    let requirements = Requirements::read(&related.inputs.values().rev().map(String::as_str).join("\n"));
    let tasks: Vec<Numbered> = outline.tasks.iter().filter_map(Numbered::new).collect();
    let mut backlog = related.backlog();
    // The tasks that the next one may be a child of, each with its place among the document's parents.
    let mut above: Vec<(&Numbered, usize)> = Vec::new();
    // The markers of parents that have no story yet. They are stored with their first child.
    let mut unplaced = Vec::new();
    let mut parent_tasks = Vec::new();
    for (index, numbered @ Numbered { task, number, title, .. }) in tasks.iter().enumerate() {
        above.retain(|(parent, _)| parent.is_above(numbered));
        let next = backlog.stories.len();
        if tasks.get(index + 1).is_some_and(|next| numbered.is_above(next)) {
            let name = format!("parent {number}");
            unplaced.push(outline::marker(markdown, &task.checkbox, "[x]").of_parent(&name));
            above.push((numbered, backlog.document.parents.len()));
            backlog.document.parents.push(Parent { marker: name, children: next..next });
            parent_tasks.push(task);
            continue;
        }
        above.iter().for_each(|(_, parent)| backlog.document.parents[*parent].children.end = next + 1);
        let (mut story, mut place) = outline.story(task, "[x]");
        place.markers.append(&mut unplaced);
        for (Numbered { task, number, title, .. }, _) in &above {
            story.context += &format!("\n\n- {number} {title}\n{}", outline::joined(&task.details));
        }
        let steps = || outline.nested(task).iter().take_while(|nested| Numbered::new(nested).is_none());
        let is_optional = numbered.is_optional || above.iter().any(|(parent, _)| parent.is_optional);
        let mut story = Story {
            id: (*number).into(),
            key: (*number).into(),
            title: markdown::plain_spaces(title),
            skip: is_optional.then(|| "optional".to_owned()),
            ..story
        };
        story.criteria.extend(steps().map(BoxedTask::criterion));
        add_criteria(&mut story, task, &requirements, &mut backlog);
        Outline::push(&mut backlog, story, place, steps());
    }
    links::resolve(&mut backlog);

    for (Parent { children, .. }, task) in backlog.document.parents.clone().into_iter().zip(parent_tasks) {
        if !task.checkbox.is_ticked && backlog.stories[children].iter().all(|child| !child.is_open()) {
            backlog.notice(
                "These open tasks are not run, because none of their children is left to run",
                task.checkbox.text,
            );
        }
    }
    let is_loose = |task: &&BoxedTask| {
        task.parent.is_none() && !task.checkbox.is_ticked && Numbered::new(task).is_none()
    };
    for task in outline.tasks.iter().filter(is_loose) {
        backlog.notice("These open boxes are not run, because they have no number", task.checkbox.text);
    }
    outline.name_strays(&mut backlog);
    if backlog.stories.is_empty() {
        let fix =
            "write each as `- [ ] 1. Add the model`, or run any other list with `ralph-flow loop --tasks`";
        faults.push(Diagnostic::new(0..0, "this Kiro file has no tasks", fix));
    }
    backlog
}

/// Adds the task's bullets, and then the requirements that they cite.
fn add_criteria(story: &mut Story, task: &BoxedTask, requirements: &Requirements, backlog: &mut Backlog) {
    let mut cited = Vec::new();
    let unindented = task.below.iter().take_while(|line| matches!(line.kind, LineKind::Item(_)));
    let wrapped = task.wrapped.iter().filter(|line| CITATION.is_match(line.content));
    for item in items(wrapped.chain(&task.details).chain(unindented)) {
        let Some(list) = CITATION.captures(&item).and_then(|found| found.get(1)) else {
            if !item.starts_with("_Requirements") {
                story.criteria.push(Criterion::new(item));
            }
            continue;
        };
        for name in
            list.as_str().split([',', '，', '、', ';']).map(|name| name.trim_matches([' ', '_', '*', '.']))
        {
            let found = requirements.named(name);
            if found.is_empty() && story.is_open() {
                backlog.notice(
                    "These cite a requirement that the spec lacks",
                    &format!("{} cites {name}", story.id),
                );
            }
            cited.extend(
                found.iter().map(|(number, text)| Criterion::new(format!("Requirement {number}: {text}"))),
            );
        }
    }
    // A requirement may take several tasks, so a task that only cites requirements is also judged by its title.
    if story.criteria.is_empty() && !cited.is_empty() {
        story.criteria.push(Criterion::new(&story.title));
    }
    story.criteria.extend(cited.into_iter().unique_by(|criterion| criterion.text.clone()));
}

/// The words of each list item or paragraph, with its wrapped lines.
fn items<'a>(lines: impl IntoIterator<Item = &'a Line<'a>>) -> Vec<String> {
    let mut items: Vec<String> = Vec::new();
    for line in lines.into_iter().filter(|line| !line.is_code()) {
        match items.last_mut().filter(|_| line.kind == LineKind::Text && !CITATION.is_match(line.content)) {
            Some(item) => item.extend([" ", line.content]),
            None => items.push(line.words().to_owned()),
        }
    }
    items.iter().map(|item| markdown::plain_spaces(item)).collect()
}

/// The numbered criteria of each numbered heading, as `1.2` and its text.
#[derive(Default)]
struct Requirements {
    all: Vec<(String, String)>,
    places: HashMap<String, usize>,
}

impl Requirements {
    fn read(markdown: &str) -> Self {
        let mut all: Vec<(String, String)> = Vec::new();
        let mut requirement = None;
        let mut is_in_criterion = false;
        for line in markdown::lines(markdown) {
            let number = leading_number(line.content);
            match (line.kind, requirement) {
                (LineKind::Heading { level: ..=3, title }, _) => {
                    requirement =
                        Some(leading_number(title.trim_start_matches(|c: char| !c.is_ascii_digit())));
                    is_in_criterion = false;
                }
                (LineKind::Item(_) | LineKind::Text, Some(requirement))
                    if !number.is_empty() && line.indent() < 3 =>
                {
                    let text = line.content[number.len()..].trim_start_matches(['.', ')']).trim();
                    let number = if number.contains('.') {
                        number.to_owned()
                    } else {
                        format!("{requirement}.{number}")
                    };
                    all.push((number, markdown::plain_spaces(text)));
                    is_in_criterion = true;
                }
                (LineKind::Item(_) | LineKind::Text, _) if is_in_criterion && line.indent() > 0 => {
                    if let Some((_, text)) = all.last_mut() {
                        text.extend([" ", line.content]);
                    }
                }
                (LineKind::Blank, _) => {}
                _ => is_in_criterion = false,
            }
        }
        let places =
            all.iter().enumerate().rev().map(|(place, (number, _))| (number.clone(), place)).collect();
        Self { all, places }
    }

    /// The criteria that a citation names: one (`1.2`), a range (`1.2-1.4`), or all those of a requirement (`1`).
    fn named(&self, name: &str) -> &[(String, String)] {
        let place_of = |number: &str| self.places.get(number).copied();
        let number = leading_number(name);
        let whole = || {
            let first = place_of(&format!("{number}.1"))?;
            let is_its = |(other, _): &&(String, String)| other.split('.').next() == Some(number);
            Some(first..=first + self.all[first + 1..].iter().take_while(is_its).count())
        };
        let range =
            links::range(name, place_of).or_else(|| place_of(number).map(|it| it..=it)).or_else(whole);
        range.and_then(|range| self.all.get(range)).unwrap_or_default()
    }
}

/// The number that the text starts with, such as `1.2` in `1.2. text`. It is empty if there is none.
fn leading_number(text: &str) -> &str {
    text[..text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len())].trim_end_matches('.')
}
