//! A Markdown task list as a backlog.

use std::ops::Range;

use super::document::{Marker, Place, Words};
use super::{Backlog, Criterion, Story};
use crate::base::diagnostic::Fault;
use crate::base::text;

/// A list item with a box, and all that is nested under it.
pub struct Task<'a> {
    pub title: &'a str,
    /// The nested boxes.
    pub criteria: Vec<String>,
    /// Its other lines.
    pub details: Vec<&'a str>,
    span: Range<usize>,
    indent: usize,
    /// The offset of the character in its box.
    tick: usize,
}

pub fn read(markdown: &str, faults: &mut Vec<Fault>) -> Backlog {
    let mut backlog = Backlog::default();
    for (task, number) in tasks(markdown, 0..markdown.len()).into_iter().zip(1..) {
        let (story, place) = task.into_story(markdown);
        backlog.push(Story { id: format!("#{number}").into(), ..story }, place);
    }
    if backlog.stories.is_empty() {
        let fix = "write each task as `- [ ] Add a login page`, outside code fences";
        faults.push(Fault::new(0..0, "this file has no task items", fix));
    }
    backlog
}

impl Task<'_> {
    /// The story lacks its id.
    pub fn into_story(self, markdown: &str) -> (Story, Place) {
        let value = self.tick..self.tick + markdown[self.tick..].find(']').unwrap_or(1);
        let tick = &markdown[value.clone()];
        let done = !tick.trim().is_empty();
        let words = Words::new(if done { tick } else { "x" }, " ");
        let marker = Marker { name: "box", start: self.tick, value, says_done: done, decides: true, words };
        let story = Story {
            key: self.title.into(),
            title: self.title.to_owned(),
            description: self.details.join("\n"),
            criteria: self.criteria.into_iter().map(|text| Criterion { text, command: None }).collect(),
            done,
            source: markdown[self.span.clone()].to_owned(),
            ..Story::default()
        };
        (story, Place { span: self.span, markers: vec![marker], ..Place::default() })
    }
}

/// The tasks in one part of a document.
pub fn tasks(markdown: &str, part: Range<usize>) -> Vec<Task<'_>> {
    let mut tasks: Vec<Task> = Vec::new();
    let mut in_task = false;
    // The indent of the nested box that a wrapped line would continue.
    let mut criterion_indent = None;
    for Line { offset, text: line, is_code } in lines(&markdown[part.clone()]) {
        let content = line.trim_start_matches(|c: char| c.is_whitespace() || c == '>');
        if content.is_empty() {
            criterion_indent = None;
            continue;
        }
        let indent = width(&line[..line.len() - content.len()]);
        let (start, end) = (part.start + offset, part.start + offset + line.len());
        let item = after_bullet(content).filter(|_| !is_code);
        let boxed = item.and_then(|item| Some((end - item.len() + 1, after_box(item)?)));
        // One space more is a slip, not nesting.
        let parent = tasks.last_mut().filter(|task| in_task && indent >= task.indent + 2);
        match (parent, boxed) {
            (Some(task), Some((_, criterion))) => {
                task.span.end = end;
                task.criteria.push(criterion.to_owned());
                criterion_indent = Some(indent);
            }
            (Some(task), None) => {
                task.span.end = end;
                criterion_indent =
                    criterion_indent.filter(|above| item.is_none() && !is_code && indent > *above);
                match task.criteria.last_mut().filter(|_| criterion_indent.is_some()) {
                    Some(criterion) => criterion.extend([" ", content]),
                    None => task.details.push(content),
                }
            }
            (None, Some((tick, title))) => {
                tasks.push(Task { title, criteria: vec![], details: vec![], span: start..end, indent, tick });
                (in_task, criterion_indent) = (true, None);
            }
            // Code and comments between an item and its boxes don't part them.
            (None, None) => in_task &= is_code,
        }
    }
    tasks
}

pub struct Line<'a> {
    pub offset: usize,
    /// Without trailing white space.
    pub text: &'a str,
    /// In a code fence or an HTML comment, where nothing is structure.
    pub is_code: bool,
}

pub fn lines(markdown: &str) -> impl Iterator<Item = Line<'_>> {
    let mut unfenced = text::unfenced_lines(markdown).peekable();
    let mut next_offset = 0;
    let mut in_comment = false;
    markdown.split_inclusive('\n').map(move |line| {
        let offset = next_offset;
        next_offset += line.len();
        let is_fenced = unfenced.next_if(|(start, _)| *start == offset).is_none();
        let is_comment = in_comment || !is_fenced && line.trim_start().starts_with("<!--");
        in_comment = is_comment && !line.contains("-->");
        Line { offset, text: line.trim_end(), is_code: is_fenced || is_comment }
    })
}

/// The text of a list item of any kind.
pub fn after_bullet(line: &str) -> Option<&str> {
    let unnumbered = line.trim_start_matches(|c: char| c.is_ascii_digit());
    let bullets: &[char] = if unnumbered.len() < line.len() { &['.', ')'] } else { &['-', '*', '+'] };
    let rest = unnumbered.strip_prefix(bullets)?;
    rest.starts_with(char::is_whitespace).then(|| rest.trim_start())
}

/// The text of an item that starts with a box. `[x](url)` is a link.
pub fn after_box(item: &str) -> Option<&str> {
    let rest = ["[ ]", "[\u{a0}]", "[x]", "[X]"].iter().find_map(|mark| item.strip_prefix(mark))?;
    (!rest.trim().is_empty() && !rest.starts_with(['(', '['])).then(|| rest.trim())
}

fn width(indent: &str) -> usize {
    indent.chars().fold(0, |column, c| if c == '\t' { column / 4 * 4 + 4 } else { column + 1 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_of_any_list_are_tasks_and_nested_boxes_their_criteria() {
        let cases: &[(&str, &[&str])] = &[
            ("- [ ] a\n* [x] b\n+ [X] c\n1. [ ] d\n12) [ ] e", &["a", "b", "c", "d", "e"]),
            ("- [ ] a\n  - [ ] one\n\t- [x] two\n- [ ] b", &["a|one|two", "b"]),
            ("- [ ] a\n  - [ ] one\n    wrapped\n  - note", &["a|one wrapped"]),
            ("- group\n  - [ ] a\n  - [ ] b\n    - [ ] one", &["a", "b|one"]),
            ("- [ ] a\n## Next\n  - [ ] b\n   - [ ] c", &["a", "b", "c"]),
            ("-\u{a0}[\u{a0}]\u{a0}a\n\u{a0} - [ ] one", &["a|one"]),
            ("> - [ ] a\n>   - [ ] one", &["a|one"]),
            ("```\n- [ ] no\n```\n<!--\n- [ ] no\n-->\n- [ ] 한글\r\n", &["한글"]),
            ("- [x](url)\n- [2026-01-29] note\n- [ ]\n[ ] bare\n-[ ] tight", &[]),
        ];
        for (markdown, expected) in cases {
            let shown = |task: Task| [vec![task.title.to_owned()], task.criteria].concat().join("|");
            let found: Vec<String> = tasks(markdown, 0..markdown.len()).into_iter().map(shown).collect();
            assert_eq!(found, *expected, "{markdown}");
        }
    }
}
