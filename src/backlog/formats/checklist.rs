//! Any Markdown task list: each item is a story, and the boxes nested under it are its criteria.

use super::outline::{Outline, Task};
use crate::backlog::{Backlog, Story};
use crate::base::diagnostic::Fault;
use crate::base::markdown::plain_label;

/// The boxes under these headings describe the end of the work.
const CLOSING: &[&str] = &[
    "success criteria",
    "acceptance criteria",
    "completion criteria",
    "exit criteria",
    "definition of done",
    "done when",
    "success metrics",
];
const SKIPPED: &[&str] = &["out of scope", "non-goals", "deferred", "cancelled", "canceled", "won't do"];

pub fn read(markdown: &str, faults: &mut Vec<Fault>) -> Backlog {
    let outline = Outline::of(markdown);
    let mut backlog = Backlog::default();
    for (task, number) in items(&outline).zip(1..) {
        let (story, place) = outline.story(task, "[x]");
        let headings = outline.enclosing(task.section).map(|section| &outline.sections[section]);
        let headings: Vec<_> =
            headings.filter(|section| section.level > 1).map(|it| plain_label(it.title)).collect();
        // Inside a task's own section, such a heading is about that task alone.
        let is_closing = headings.last().is_some_and(|outermost| CLOSING.contains(&&**outermost));
        let story = Story {
            id: format!("#{number}").into(),
            key: task.checkbox.text.into(),
            criteria: criteria(&outline, task).map(Task::criterion).collect(),
            priority: Some(f64::from(is_closing)),
            skip: headings.into_iter().find(|heading| SKIPPED.contains(&&**heading)),
            ..story
        };
        Outline::push(&mut backlog, story, place, criteria(&outline, task));
    }
    outline.name_strays(&mut backlog);
    if backlog.stories.is_empty() {
        let fix = "write each task as `- [ ] Add a login page`, outside code fences";
        faults.push(Fault::new(0..0, "this file has no task items", fix));
    }
    backlog
}

/// The boxes that have words, and are not nested under one that has.
pub fn items<'a>(outline: &'a Outline) -> impl Iterator<Item = &'a Task<'a>> {
    let has_words = |task: &Task| !task.checkbox.text.is_empty();
    let tasks = outline.tasks.iter();
    tasks.filter(move |task| {
        has_words(task) && !task.parent.is_some_and(|parent| has_words(&outline.tasks[parent]))
    })
}

pub fn criteria<'a>(outline: &'a Outline, task: &Task) -> impl Iterator<Item = &'a Task<'a>> {
    outline.nested(task).iter().filter(|nested| !nested.checkbox.text.is_empty())
}
