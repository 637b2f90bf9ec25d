//! A Markdown task list as its boxes, each with the text and the headings that go with it.

use std::ops::Range;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use crate::backlog::document::{Marker, Place, Words};
use crate::backlog::{Backlog, Criterion, Story};
use crate::base::markdown::{self, Checkbox, Line, LineKind, plain_label};
use crate::base::text;

/// How many bytes a story gets of the text under one of its headings.
const INTRO_LIMIT: usize = 3000;
const SKIPPED_HEADINGS: &[&str] =
    &["out of scope", "non-goals", "deferred", "cancelled", "canceled", "won't do", "open questions"];

/// Matches an open box with space around it, and so not one that is only mentioned in backticks.
static LOOSE_BOX: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?:^|[\s|*])\[[\s~/-]\](?:\s|$)").expect("the pattern is valid"));

#[derive(Default)]
pub struct Outline<'a> {
    markdown: &'a str,
    /// Every box, nested or not.
    pub tasks: Vec<BoxedTask<'a>>,
    /// A section for each heading, after a first one for the text before any heading.
    pub sections: Vec<Section<'a>>,
    /// The lines that have an open box and are no task.
    strays: Vec<Line<'a>>,
}

#[derive(Default)]
pub struct Section<'a> {
    pub level: usize,
    pub title: &'a str,
    /// Where its heading starts, and where the next one of its level or above does.
    span: Range<usize>,
    parent: Option<usize>,
    /// The section's lines before its first box.
    pub intro: Vec<Line<'a>>,
}

pub struct BoxedTask<'a> {
    pub line: Line<'a>,
    pub checkbox: Checkbox<'a>,
    pub section: usize,
    /// The index of the box that this task is nested under.
    pub parent: Option<usize>,
    /// The indexes of the boxes that are nested under this task, at any depth.
    pub nested: Range<usize>,
    /// The words of the list item without a box that this task is nested under.
    group: Option<&'a str>,
    /// The lines that continue the task's first line.
    pub wrapped: Vec<Line<'a>>,
    /// The task's other indented lines.
    pub details: Vec<Line<'a>>,
    /// The lines after the task that are not indented, up to the next box or heading.
    pub below: Vec<Line<'a>>,
    /// Where the task's last indented line ends.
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
            let previous_line_end = std::mem::replace(&mut previous_end, line.end());
            // Nesting takes two more spaces of indent, since a single one is likely a typing slip.
            let indent = line.indent();
            let depth = open.partition_point(|task| indent >= outline.tasks[*task].line.indent() + 2);
            match (line.kind, line.checkbox()) {
                (LineKind::Blank, _) => continue,
                (LineKind::Heading { level, title }, _) => {
                    (open, group) = Default::default();
                    outline.add_section(level, title, line.offset);
                }
                (LineKind::Item(_), Some(checkbox)) => {
                    open.truncate(depth);
                    group = group.filter(|group| group.indent() < indent);
                    outline.add_task(line, checkbox, &open, group.map(|group| group.words()));
                    open.push(outline.tasks.len() - 1);
                    continue;
                }
                (kind, _) => {
                    outline.add_line(line, &open[..depth], previous_line_end);
                    // Code or a comment between an item and its nested boxes does not end the nesting.
                    open.truncate(if kind == LineKind::Code { open.len() } else { depth });
                    if depth == 0 && matches!(kind, LineKind::Item(_)) {
                        group = Some(line);
                    }
                }
            }
            if LOOSE_BOX.is_match(line.content) {
                outline.strays.push(line);
            }
        }
        outline
    }

    fn add_section(&mut self, level: usize, title: &'a str, start: usize) {
        let mut parent = Some(self.sections.len() - 1);
        while let Some(ended) = parent.map(|place| &mut self.sections[place]).filter(|it| it.level >= level) {
            ended.span.end = start;
            parent = ended.parent;
        }
        self.sections.push(Section {
            level,
            title,
            span: start..self.markdown.len(),
            parent,
            intro: Vec::new(),
        });
    }

    fn add_task(&mut self, line: Line<'a>, checkbox: Checkbox<'a>, above: &[usize], group: Option<&'a str>) {
        let next = self.tasks.len() + 1;
        for task in above {
            self.tasks[*task].nested.end = next;
            self.tasks[*task].end = line.end();
        }
        self.tasks.push(BoxedTask {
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

    /// Adds a line that is neither a task nor a heading. `previous_line_end` is where the line before it ends.
    fn add_line(&mut self, line: Line<'a>, above: &[usize], previous_line_end: usize) {
        above.iter().for_each(|task| self.tasks[*task].end = line.end());
        let section = self.sections.len() - 1;
        if let Some(task) = above.last().map(|task| &mut self.tasks[*task]) {
            let is_wrapped = line.kind == LineKind::Text
                && task.wrapped.last().unwrap_or(&task.line).end() == previous_line_end;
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

    /// Where a section is, with those inside it.
    pub fn span_of(&self, section: usize) -> Range<usize> {
        let Range { start, end } = self.sections[section].span;
        start..start + self.markdown[start..end].trim_end().len()
    }

    /// The headings of a section and of those that it is in, from the inside out and without the file's title.
    pub fn headings_above(&self, section: usize) -> impl Iterator<Item = &'a str> {
        self.enclosing(section).map(|it| &self.sections[it]).filter(|it| it.level > 1).map(|it| it.title)
    }

    /// The heading above the section that says not to do its work, if there is one.
    pub fn why_skipped(&self, section: usize) -> Option<String> {
        self.headings_above(section).map(plain_label).find(|heading| SKIPPED_HEADINGS.contains(&&**heading))
    }

    /// The boxes that have words, and are not nested under one that has.
    pub fn items(&self) -> impl Iterator<Item = &BoxedTask<'a>> {
        let has_words = |task: &BoxedTask| !task.checkbox.text.is_empty();
        let is_nested =
            move |task: &BoxedTask| task.parent.is_some_and(|parent| has_words(&self.tasks[parent]));
        self.tasks.iter().filter(move |task| has_words(task) && !is_nested(task))
    }

    /// The nested boxes that have words.
    pub fn boxes_under(&self, task: &BoxedTask) -> impl Iterator<Item = &BoxedTask<'a>> {
        self.nested(task).iter().filter(|nested| !nested.checkbox.text.is_empty())
    }

    pub fn nested(&self, task: &BoxedTask) -> &[BoxedTask<'a>] {
        &self.tasks[task.nested.clone()]
    }

    /// The task and all that is nested under it as a story, with no id or criteria yet. `tick` is how the format writes
    /// a ticked box.
    pub fn story(&self, task: &BoxedTask, tick: &str) -> (Story, Place) {
        let span = task.line.offset..task.end;
        let whole = || [task].into_iter().chain(self.nested(task));
        let details = task.wrapped.iter().chain(whole().flat_map(|task| &task.details));
        let story = Story {
            title: markdown::plain_spaces(task.checkbox.text),
            description: details.map(|line| line.content).join("\n"),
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

    fn context(&self, task: &BoxedTask) -> String {
        let group = task.group.map(|group| format!("- {group}"));
        self.headings(self.enclosing(task.section), Some(task.section)).chain(group).join("\n\n")
    }

    /// The headings above a section that is itself a story, as that story's context.
    pub fn context_above(&self, section: usize) -> String {
        let above = self.enclosing(section).skip(1).filter(|it| self.sections[*it].level > 1);
        self.headings(above, None).join("\n\n")
    }

    /// These headings from the outside in, each with its text before its first box. `own` is the section that the task
    /// is directly in.
    fn headings(
        &self,
        inside_out: impl Iterator<Item = usize>,
        own: Option<usize>,
    ) -> impl Iterator<Item = String> {
        let told = |place: usize| {
            let Section { level, title, intro, .. } = &self.sections[place];
            // The text under the file's title is about the whole file, which the agent is told to read, so it is left
            // out unless the task is directly under that title.
            let intro = if *level > 1 || Some(place) == own { &intro[..intro.len().min(100)] } else { &[] };
            let intro = text::unmasked_abridged(&joined(intro), INTRO_LIMIT);
            format!("{} {title}\n{intro}", "#".repeat(*level)).trim().to_owned()
        };
        inside_out.map(told).filter(|part| !part.is_empty()).collect::<Vec<_>>().into_iter().rev()
    }

    /// Adds a story whose `nested` boxes are not stories themselves. If the story is ticked, each open one gets a
    /// notice.
    pub fn push<'t>(
        backlog: &mut Backlog,
        story: Story,
        place: Place,
        nested: impl IntoIterator<Item = &'t BoxedTask<'t>>,
    ) {
        let is_done = story.done;
        backlog.push(story, place);
        let open = nested.into_iter().filter(|task| is_done && !task.checkbox.is_ticked);
        open.for_each(|task| backlog.notice_open_box(task.checkbox.text));
    }

    /// Adds a notice for each open box that is not a task.
    pub fn name_strays(&self, backlog: &mut Backlog) {
        for line in &self.strays {
            let why = match line.kind {
                LineKind::Code => {
                    "These open boxes are not run, because they are in a code fence or a comment"
                }
                _ => "These open boxes are not run, because they don't start a list item",
            };
            backlog.notice(why, line.checkbox().map_or(line.content, |checkbox| checkbox.text));
        }
    }
}

impl BoxedTask<'_> {
    /// The task's words, with its wrapped lines joined into one.
    pub fn text(&self) -> String {
        let mut parts = [self.checkbox.text].into_iter().chain(self.wrapped.iter().map(|line| line.content));
        markdown::plain_spaces(&parts.join(" "))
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
    lines.into_iter().map(|line| line.text).join("\n")
}
