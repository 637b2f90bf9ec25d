//! A Markdown plan whose tasks are headings. Each task is a story, and its boxes are steps that are ticked with it.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use super::headings::{HeadingRole, Title, Unit, split_box};
use super::outline::{self, BoxedTask, Outline};
use super::{links, manual};
use crate::backlog::document::{Marker, Place, Words};
use crate::backlog::{Backlog, Criterion, Story};
use crate::base::markdown::{self, Line, LineKind};
use crate::base::text::{self, pattern};

/// How many bytes of what comes before the first task go to every story.
const PREAMBLE_LIMIT: usize = 4000;
const RULE: &str = "The plan's steps may say to commit, or to hand the plan to a skill. Neither is wanted here. A step that \
    only runs a command leaves nothing to be seen in the change.";

/// Matches a box that says what to do next, and not what must be true afterwards.
static STEP: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?i)^[*_\s]*(?:[0-9]+[.)]|git |(?:step|(?:re-?)?run|commit|stage|push|verify|confirm|make sure)\b)",
        r"|\bfailing\b|\btests?\b.*\bfails?\b"
    ))
});

/// A section that is a story, with all that is under it.
struct Piece<'a> {
    section: usize,
    /// The task's number, or `None` for a section that is not a numbered task.
    id: Option<&'a str>,
    title: String,
    span: Range<usize>,
    boxes: Vec<&'a BoxedTask<'a>>,
    /// Later sections that have no box. They can't be marked as stories themselves, so their text goes with this one.
    sequel: Vec<usize>,
}

/// Where the tasks are, in order.
struct Spans(Vec<Range<usize>>);

impl Spans {
    /// The index of the last task that starts at or before `offset`.
    fn latest(&self, offset: usize) -> Option<usize> {
        self.0.partition_point(|span| span.start <= offset).checked_sub(1)
    }

    /// The index of the task that contains `offset`.
    fn around(&self, offset: usize) -> Option<usize> {
        self.latest(offset).filter(|task| offset < self.0[*task].end)
    }
}

struct PlanReader<'a> {
    markdown: &'a str,
    outline: &'a Outline<'a>,
    /// What each section's heading says of it.
    titles: Vec<Option<Title<'a>>>,
    roles: Vec<HeadingRole>,
}

/// Reads a plan, or returns `None` if the file is a plain checklist, where each box is a task. `item` makes a story of
/// a box that is outside every task.
pub fn read(
    markdown: &str,
    outline: &Outline,
    item: impl Fn(&BoxedTask) -> (Story, Place),
) -> Option<Backlog> {
    let plan = PlanReader::new(markdown, outline);
    let has_boxes = |task: &Piece| plan.boxes(&task.span).next().is_some();
    let has_only_checks = plan.has_only_checks();
    let is_divided_by = |unit: Unit, tasks: &[Piece]| match unit {
        Unit::Task => tasks.iter().any(has_boxes) || has_only_checks && !tasks.is_empty(),
        Unit::Step => tasks.iter().any(has_boxes),
        _ => has_only_checks && tasks.iter().any(has_boxes) && plan.has_work_without_boxes(),
    };
    let by_unit = [Unit::Task, Unit::Step, Unit::Phase].map(|unit| (unit, plan.tasks(unit)));
    let tasks = match by_unit.into_iter().find(|(unit, tasks)| is_divided_by(*unit, tasks)) {
        Some((_, tasks)) => tasks,
        None if plan.has_work_without_boxes() => vec![plan.whole()],
        None => return None,
    };
    Some(plan.backlog(tasks, item))
}

impl<'a> PlanReader<'a> {
    fn new(markdown: &'a str, outline: &'a Outline<'a>) -> Self {
        // A title such as `# Task 7` that spans the whole file is not a task, because the file's tasks are inside it.
        let is_whole_file = |section: usize| {
            section == 1
                && outline.sections[section].level == 1
                && outline.span_of(section).end >= markdown.trim_end().len()
        };
        let sections = outline.sections.iter();
        Self {
            markdown,
            outline,
            titles: sections
                .clone()
                .enumerate()
                .map(|(at, it)| Title::of(it.title).filter(|_| !is_whole_file(at)))
                .collect(),
            roles: sections
                .map(|it| if it.level > 1 { HeadingRole::of(it.title) } else { HeadingRole::Other })
                .collect(),
        }
    }

    fn piece(&self, section: usize, id: Option<&'a str>, title: &str) -> Piece<'a> {
        let (title, span) = (markdown::plain_spaces(title), self.outline.span_of(section));
        Piece { section, id, title, span, boxes: Vec::new(), sequel: Vec::new() }
    }

    fn tasks(&self, unit: Unit) -> Vec<Piece<'a>> {
        let task = |(section, title): (usize, &Option<Title<'a>>)| {
            title.as_ref().filter(|it| it.unit == unit).map(|it| self.piece(section, Some(it.id), it.words))
        };
        let mut tasks: Vec<Piece> = self.titles.iter().enumerate().filter_map(task).collect();
        // A task inside another is one of its steps.
        tasks.dedup_by(|inner, outer| outer.span.contains(&inner.span.start));
        tasks
    }

    /// The whole plan as one story. This is for a plan whose boxes check the finished work, and so can't record that
    /// only a part is done.
    fn whole(&self) -> Piece<'a> {
        let title = if self.project().is_empty() { "Carry out the plan" } else { self.project() };
        Piece { span: 0..self.markdown.len(), ..self.piece(0, None, title) }
    }

    fn title_section(&self) -> Option<usize> {
        self.outline.sections.iter().position(|section| section.level == 1)
    }

    fn project(&self) -> &'a str {
        self.title_section().map_or("", |section| split_box(self.outline.sections[section].title).1)
    }

    /// The boxes within `span` that have words.
    fn boxes(&self, span: &Range<usize>) -> impl Iterator<Item = &'a BoxedTask<'a>> + use<'a> {
        let place = |offset: usize| self.outline.tasks.partition_point(|task| task.line.offset < offset);
        self.outline.tasks[place(span.start)..place(span.end)]
            .iter()
            .filter(|task| !task.checkbox.text.is_empty())
    }

    fn is_under(&self, section: usize, role: HeadingRole) -> bool {
        self.outline.enclosing(section).any(|it| self.roles[it] == role)
    }

    /// Whether a heading at or above the section says that its work is to be skipped, or is for a person.
    fn is_set_apart(&self, section: usize) -> bool {
        self.outline.why_skipped(section).is_some()
            || self.outline.headings_above(section).any(manual::is_in_title)
    }

    fn is_work(&self, task: &BoxedTask) -> bool {
        let is_check = [HeadingRole::Checks, HeadingRole::Checklist]
            .iter()
            .any(|role| self.is_under(task.section, *role));
        !is_check && !self.is_set_apart(task.section)
    }

    fn has_only_checks(&self) -> bool {
        let all = || self.boxes(&(0..self.markdown.len()));
        all().next().is_some() && !all().any(|task| self.is_work(task))
    }

    /// Whether the plan describes work that none of its boxes stands for.
    fn has_work_without_boxes(&self) -> bool {
        let all = || self.boxes(&(0..self.markdown.len()));
        let is_bare = |section: &usize| self.boxes(&self.outline.span_of(*section)).next().is_none();
        let mut bare = (0..self.roles.len()).filter(|it| is_bare(it) && !self.is_set_apart(*it));
        if !self.has_only_checks() {
            let is_step =
                |section: usize| self.titles[section].as_ref().is_some_and(|it| it.unit <= Unit::Step);
            let is_listed_as_work =
                |task: &BoxedTask| self.is_work(task) && self.is_under(task.section, HeadingRole::Work);
            return all().next().is_some() && bare.any(is_step) && !all().any(is_listed_as_work);
        }
        // Boxes under "Checklist" may be the work itself. So a section of no known role counts as work only if some box
        // is under a heading for checks, or if the section has a numbered list.
        let has_checks = all().any(|task| self.is_under(task.section, HeadingRole::Checks));
        let is_numbered = |line: &Line| {
            matches!(line.kind, LineKind::Item(_)) && line.content.starts_with(|c: char| c.is_ascii_digit())
        };
        let describes_work = |(section, it): (usize, &outline::Section)| match self.roles[section] {
            _ if self.is_under(section, HeadingRole::Checks) || self.is_set_apart(section) => false,
            HeadingRole::Work => !it.intro.is_empty(),
            HeadingRole::Other if has_checks && it.level > 1 => !it.intro.is_empty(),
            _ => it.intro.iter().any(is_numbered),
        };
        bare.any(|section| self.titles[section].is_some())
            || self.outline.sections.iter().enumerate().any(describes_work)
    }

    /// Gives each box to its task, or to a new piece for its section. Returns those that belong to neither.
    fn share_out_boxes(&self, pieces: &mut Vec<Piece<'a>>, tasks: &Spans) -> Vec<&'a BoxedTask<'a>> {
        let by_id: HashMap<&str, usize> =
            pieces.iter().zip(0..).filter_map(|(it, at)| Some((it.id?, at))).collect();
        let mut by_section: HashMap<usize, usize> = HashMap::new();
        let mut others = Vec::new();
        for task in self.boxes(&(0..self.markdown.len())) {
            let around = || self.outline.enclosing(task.section);
            let own = tasks.around(task.line.offset);
            let section = match own.map(|own| pieces[own].section) {
                Some(own) => around()
                    .filter(|it| *it > own && self.is_set_apart(*it) && !self.is_set_apart(own))
                    .last(),
                None => {
                    let loose = || around().filter(|it| self.is_outside_tasks(*it, tasks));
                    loose().filter(|it| self.is_set_apart(*it)).last().or(loose().last())
                }
            };
            // A box that names a task, as in an overview at the top of a plan, is ticked with that task.
            let listed = Title::of(task.checkbox.text).filter(|it| own.is_none() && it.unit != Unit::Step);
            let owner = match (listed.and_then(|it| by_id.get(it.id)), section) {
                (Some(listed), _) => Some(*listed),
                (None, None) => own,
                (None, Some(section)) => Some(*by_section.entry(section).or_insert_with(|| {
                    pieces.push(self.piece(section, None, self.outline.sections[section].title));
                    pieces.len() - 1
                })),
            };
            match owner {
                Some(owner) => pieces[owner].boxes.push(task),
                None if task.parent.is_none() => others.push(task),
                None => {}
            }
        }
        others
    }

    /// Whether a section is in no task, and has none in it.
    fn is_outside_tasks(&self, section: usize, tasks: &Spans) -> bool {
        let Range { start, end } = self.outline.span_of(section);
        section > 0
            && tasks.around(start).is_none()
            && tasks.latest(start) == tasks.latest(end.saturating_sub(1))
    }

    /// Gives each section that is outside the tasks and has no box to the nearest earlier task that is for an agent.
    fn share_out_sequels(&self, pieces: &mut [Piece], tasks: &Spans) {
        for section in (0..self.roles.len()).filter(|it| !self.is_set_apart(*it)) {
            let span = self.outline.span_of(section);
            let outermost =
                self.outline.enclosing(section).filter(|it| self.is_outside_tasks(*it, tasks)).last();
            if outermost == Some(section) && self.boxes(&span).next().is_none() {
                let before = &mut pieces[..tasks.latest(span.start).map_or(0, |task| task + 1)];
                let host =
                    before.iter_mut().rfind(|it| !self.is_manual(it) && !self.is_set_apart(it.section));
                if let Some(host) = host {
                    host.sequel.push(section);
                }
            }
        }
    }

    fn backlog(&self, mut pieces: Vec<Piece<'a>>, item: impl Fn(&BoxedTask) -> (Story, Place)) -> Backlog {
        let mut backlog = self.empty_backlog(pieces[0].span.start);
        let tasks = Spans(pieces.iter().map(|task| task.span.clone()).collect());
        let items = self.share_out_boxes(&mut pieces, &tasks);
        self.share_out_sequels(&mut pieces, &tasks);
        // A plan that is one story can't be marked done if it has no title and all its boxes are for a person.
        if self.markers(&pieces[0]).1.is_empty() {
            return backlog;
        }
        let stories = pieces.iter().map(|piece| (self.story(piece), Some(piece)));
        let mut stories: Vec<_> = stories.chain(items.iter().map(|task| (item(task), None))).collect();
        stories.sort_by_key(|((_, place), _)| place.span.start);
        for (((mut story, place), piece), number) in stories.into_iter().zip(1..) {
            if piece.is_none_or(|piece| piece.id.is_none()) {
                story.id = format!("#{number}").into();
                // A person can't check work that is not there yet, so their story waits for the agent's story before
                // it.
                let before = backlog.stories.iter().rfind(|it| story.human && !it.human && it.skip.is_none());
                story.blocked_by.extend(before.map(|it| it.id.clone()));
            }
            backlog.push(story, place);
            let sequel = piece.iter().flat_map(|piece| &piece.sequel);
            for section in
                sequel.filter(|it| matches!(self.roles[**it], HeadingRole::Work | HeadingRole::Other))
            {
                let why = "These sections have no box, and go with a task that is ticked";
                backlog.notice_if_done(why, self.outline.sections[*section].title);
            }
        }
        links::resolve(&mut backlog);
        backlog
    }

    fn empty_backlog(&self, preamble_end: usize) -> Backlog {
        // The preamble leaves out a quotation that names a skill, which tells an interactive agent how to run the plan.
        // It also leaves out boxes, since ticking one would change the description.
        let belongs_in_preamble = |line: &&Line| {
            let is_for_others =
                line.text.trim_start().starts_with('>') && line.text.to_lowercase().contains("skill");
            !is_for_others
                && line.checkbox().is_none()
                && !matches!(line.kind, LineKind::Heading { level: 1, .. } | LineKind::Blank)
        };
        let preamble = outline::joined(
            markdown::lines(&self.markdown[..preamble_end]).iter().filter(belongs_in_preamble),
        );
        let slug = Some(text::slug(self.project())).filter(|it| !it.is_empty());
        Backlog {
            project: markdown::plain_spaces(self.project()),
            branch: Some(format!("ralph/{}", slug.as_deref().unwrap_or("plan"))),
            description: text::unmasked_abridged(&preamble, PREAMBLE_LIMIT),
            ground_rules: vec![RULE.to_owned()],
            ..Backlog::default()
        }
    }

    fn story(&self, piece: &Piece) -> (Story, Place) {
        let source = &self.markdown[piece.span.clone()];
        let lines = markdown::lines(source);
        let words = |line: &Line<'a>| if line.checkbox().is_some() { line.words() } else { line.text };
        let is_title = |line: &Line| match piece.section {
            0 => matches!(line.kind, LineKind::Heading { level: 1, .. }),
            _ => line.offset == 0,
        };
        let is_checks =
            piece.id.is_none() && piece.section > 0 && !piece.boxes.iter().any(|it| self.is_work(it));
        let is_outcome = |task: &&&BoxedTask| {
            piece.span.contains(&task.line.offset)
                && !(self.is_work(task) && STEP.is_match(task.checkbox.text))
        };
        // The criterion does not quote the title, whose words could be mistaken for a gate or for the browser check.
        let part = match piece.id {
            Some(id) => format!("task {id} of the plan"),
            None if piece.section > 0 => "this part of the plan".to_owned(),
            None => "the plan".to_owned(),
        };
        let as_planned =
            (!is_checks).then(|| Criterion::new(format!("The project has all that {part} sets out")));
        let sequel = |section: &usize| {
            let text = &self.markdown[self.outline.span_of(*section)];
            format!(
                "The plan goes on as follows. Any work in the project that this sets out is part of the story.\n\n{text}\n"
            )
        };
        let (done, markers) = self.markers(piece);
        let story = Story {
            id: piece.id.unwrap_or_default().into(),
            key: piece.title.as_str().into(),
            title: piece.title.clone(),
            description: lines.iter().filter(|line| !is_title(line)).map(words).join("\n").trim().to_owned(),
            is_held_to_description: true,
            criteria: as_planned
                .into_iter()
                .chain(piece.boxes.iter().filter(is_outcome).map(|it| it.criterion()))
                .collect(),
            text_below: piece.sequel.iter().map(sequel).collect(),
            context: self.outline.context_above(piece.section),
            priority: Some(f64::from(is_checks)),
            skip: self.outline.why_skipped(piece.section),
            human: self.is_manual(piece),
            source: source.to_owned(),
            done,
            ..Story::default()
        };
        (story, Place { span: piece.span.clone(), markers, ..Place::default() })
    }

    /// Whether the piece is done, and the markers that say so. A task with no box is given one in its heading.
    fn markers(&self, piece: &Piece) -> (bool, Vec<Marker>) {
        let section = if piece.section == 0 { self.title_section() } else { piece.id.map(|_| piece.section) };
        let heading = section.and_then(|section| {
            let (line, title) = (self.outline.span_of(section).start, self.outline.sections[section].title);
            let (start, (mark, _)) = (line + self.markdown[line..].find(title)?, split_box(title));
            let is_ticked = mark.contains(['x', 'X']);
            let words = if is_ticked { Words::new(mark, "[ ] ") } else { Words::new("[x] ", mark) };
            let is_needed = piece.boxes.is_empty() || !mark.is_empty();
            is_needed.then(|| Marker::new("box", start..start + mark.len(), is_ticked, words))
        });
        let boxes = piece.boxes.iter().map(|task| outline::marker(self.markdown, &task.checkbox, "[x]"));
        let markers: Vec<Marker> = heading.into_iter().chain(boxes).collect();
        let done = !markers.is_empty() && markers.iter().all(|marker| marker.says_done);
        (done, markers.into_iter().zip(1..).map(|(marker, nth)| marker.following(nth, done)).collect())
    }

    fn is_manual(&self, piece: &Piece) -> bool {
        let own_boxes = self.boxes(&piece.span).filter(|task| task.section == piece.section);
        let mut own_lines =
            self.outline.sections[piece.section].intro.iter().chain(own_boxes.flat_map(|it| &it.below));
        piece.section > 0
            && (manual::is_in_title(&piece.title)
                || self.outline.headings_above(piece.section).any(manual::is_in_title)
                || own_lines.any(manual::is_stated))
    }
}
