//! A Markdown task list as its boxes, each with the text and the headings that go with it.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use crate::backlog::document::{Marker, Place, Words};
use crate::backlog::{Backlog, Criterion, Story};
use crate::base::markdown::{self, Checkbox, Kind, Line};
use crate::base::text;

/// How many bytes a story gets of the text under one of its headings.
const INTRO_LIMIT: usize = 3000;

/// An open box with space around it, so not one that is only mentioned in backticks.
static LOOSE_BOX: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?:^|[\s|*])\[[\s~/-]\](?:\s|$)").expect("the pattern is valid"));

#[derive(Default)]
pub struct Outline<'a> {
    markdown: &'a str,
    /// Every box, nested or not.
    pub tasks: Vec<Task<'a>>,
    /// The first is what comes before any heading.
    pub sections: Vec<Section<'a>>,
    /// The lines that have an open box and are no task.
    strays: Vec<Line<'a>>,
}

#[derive(Default)]
pub struct Section<'a> {
    pub level: usize,
    pub title: &'a str,
    parent: Option<usize>,
    /// Its lines before its first box.
    pub intro: Vec<Line<'a>>,
}

pub struct Task<'a> {
    pub line: Line<'a>,
    pub checkbox: Checkbox<'a>,
    pub section: usize,
    /// The box that it is nested under.
    pub parent: Option<usize>,
    /// The boxes that are nested under it, at any depth.
    pub nested: Range<usize>,
    /// The item without a box that it is nested under.
    group: Option<&'a str>,
    /// The lines that carry on its first one.
    pub wrapped: Vec<Line<'a>>,
    /// Its other indented lines.
    pub details: Vec<Line<'a>>,
    /// The lines after it that are not indented, up to the next box or heading.
    pub below: Vec<Line<'a>>,
    /// Where its last indented line ends.
    end: usize,
}

impl<'a> Outline<'a> {
    pub fn of(markdown: &'a str) -> Self {
        Self::of_lines(markdown, markdown::lines(markdown))
    }

    pub fn of_lines(markdown: &'a str, lines: impl IntoIterator<Item = Line<'a>>) -> Self {
        let mut outline = Self { markdown, sections: vec![Section::default()], ..Self::default() };
        // The boxes that the next line may be nested under, the outermost first.
        let mut open: Vec<usize> = Vec::new();
        let mut group: Option<Line> = None;
        let mut previous_end = 0;
        for line in lines {
            let follows = std::mem::replace(&mut previous_end, line.end());
            // One space more is a slip, not nesting.
            let indent = line.indent();
            let depth = open.partition_point(|task| indent >= outline.tasks[*task].line.indent() + 2);
            match (line.kind, line.checkbox()) {
                (Kind::Blank, _) => continue,
                (Kind::Heading { level, title }, _) => {
                    (open, group) = Default::default();
                    outline.add_section(level, title);
                }
                (Kind::Item(_), Some(checkbox)) => {
                    open.truncate(depth);
                    group = group.filter(|group| group.indent() < indent);
                    outline.add_task(line, checkbox, &open, group.map(|group| group.words()));
                    open.push(outline.tasks.len() - 1);
                    continue;
                }
                (kind, _) => {
                    outline.add_line(line, &open[..depth], follows);
                    // Code and comments between an item and its boxes don't part them.
                    open.truncate(if kind == Kind::Code { open.len() } else { depth });
                    group = if depth == 0 && matches!(kind, Kind::Item(_)) { Some(line) } else { group };
                }
            }
            outline.strays.extend(LOOSE_BOX.is_match(line.content).then_some(line));
        }
        outline
    }

    fn add_section(&mut self, level: usize, title: &'a str) {
        let parent =
            self.enclosing(self.sections.len() - 1).find(|above| self.sections[*above].level < level);
        self.sections.push(Section { level, title, parent, intro: Vec::new() });
    }

    fn add_task(&mut self, line: Line<'a>, checkbox: Checkbox<'a>, above: &[usize], group: Option<&'a str>) {
        let next = self.tasks.len() + 1;
        for task in above {
            self.tasks[*task].nested.end = next;
            self.tasks[*task].end = line.end();
        }
        self.tasks.push(Task {
            line,
            checkbox,
            section: self.sections.len() - 1,
            parent: above.last().copied(),
            nested: next..next,
            group,
            wrapped: Vec::new(),
            details: Vec::new(),
            below: Vec::new(),
            end: line.end(),
        });
    }

    /// `follows` is where the line before it ends.
    fn add_line(&mut self, line: Line<'a>, above: &[usize], follows: usize) {
        above.iter().for_each(|task| self.tasks[*task].end = line.end());
        let section = self.sections.len() - 1;
        if let Some(task) = above.last().map(|task| &mut self.tasks[*task]) {
            let is_wrapped =
                line.kind == Kind::Text && task.wrapped.last().unwrap_or(&task.line).end() == follows;
            if is_wrapped { task.wrapped.push(line) } else { task.details.push(line) }
        } else if let Some(task) = self.tasks.last_mut().filter(|task| task.section == section) {
            task.below.push(line);
        } else {
            self.sections[section].intro.push(line);
        }
    }

    /// A section and those that it is in, from the inside out.
    pub fn enclosing(&self, section: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(section), |section| self.sections[*section].parent)
    }

    pub fn nested(&self, task: &Task) -> &[Task<'a>] {
        &self.tasks[task.nested.clone()]
    }

    /// A story with all that is nested under the task, and no id or criteria. `tick` is the format's own.
    pub fn story(&self, task: &Task, tick: &str) -> (Story, Place) {
        let span = task.line.offset..task.end;
        let whole = || [task].into_iter().chain(self.nested(task));
        let details = task.wrapped.iter().chain(whole().flat_map(|task| &task.details));
        let story = Story {
            title: markdown::plain_spaces(task.checkbox.text),
            description: details.map(|line| line.content).collect::<Vec<_>>().join("\n"),
            done: task.checkbox.is_ticked,
            source: self.markdown[span.clone()].to_owned(),
            text_below: joined(whole().flat_map(|task| &task.below)),
            context: self.context(task),
            ..Story::default()
        };
        (
            story,
            Place { span, markers: vec![marker(self.markdown, &task.checkbox, tick)], ..Place::default() },
        )
    }

    /// The headings that the task is under, each with what it says before its first box.
    fn context(&self, task: &Task) -> String {
        let told = |place: usize| {
            let Section { level, title, intro, .. } = &self.sections[place];
            // What is under the title is about the whole file, which the agent is told to read.
            let intro =
                if *level > 1 || place == task.section { &intro[..intro.len().min(100)] } else { &[] };
            let intro = text::unmasked_abridged(&joined(intro), INTRO_LIMIT);
            format!("{} {title}\n{intro}", "#".repeat(*level)).trim().to_owned()
        };
        let mut parts: Vec<String> = self.enclosing(task.section).map(told).collect();
        parts.reverse();
        parts.extend(task.group.map(|group| format!("- {group}")));
        parts.retain(|part| !part.is_empty());
        parts.join("\n\n")
    }

    /// Adds a story whose nested boxes are no stories of their own, and names those that a tick hides.
    pub fn push<'t>(
        backlog: &mut Backlog,
        story: Story,
        place: Place,
        nested: impl IntoIterator<Item = &'t Task<'t>>,
    ) {
        let is_done = story.done;
        backlog.push(story, place);
        let open = nested.into_iter().filter(|task| is_done && !task.checkbox.is_ticked);
        open.for_each(|task| backlog.notice_open_box(task.checkbox.text));
    }

    pub fn name_strays(&self, backlog: &mut Backlog) {
        for line in &self.strays {
            let why = match line.kind {
                Kind::Code => "These open boxes are not run, because they are in a code fence or a comment",
                _ => "These open boxes are not run, because they don't start a list item",
            };
            backlog.notice(why, line.checkbox().map_or(line.content, |checkbox| checkbox.text));
        }
    }
}

impl Task<'_> {
    /// Its words, on one line.
    pub fn text(&self) -> String {
        let parts = [self.checkbox.text].into_iter().chain(self.wrapped.iter().map(|line| line.content));
        markdown::plain_spaces(&parts.collect::<Vec<_>>().join(" "))
    }

    pub fn criterion(&self) -> Criterion {
        Criterion::new(self.text())
    }
}

pub fn marker(markdown: &str, checkbox: &Checkbox, tick: &str) -> Marker {
    let written = &markdown[checkbox.span.clone()];
    let words = if checkbox.is_ticked { Words::new(written, "[ ]") } else { Words::new(tick, written) };
    Marker::new("box", checkbox.span.clone(), checkbox.is_ticked, words)
}

pub fn joined<'a>(lines: impl IntoIterator<Item = &'a Line<'a>>) -> String {
    lines.into_iter().map(|line| line.text).collect::<Vec<_>>().join("\n")
}
