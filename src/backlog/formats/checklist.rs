//! Any Markdown task list: each item is a story, and the boxes nested under it are its criteria.

use super::outline::{BoxedTask, Outline};
use super::{manual, plan};
use crate::backlog::document::Place;
use crate::backlog::{Backlog, Story};
use crate::base::diagnostic::Diagnostic;
use crate::base::markdown::plain_label;

/// The boxes under these headings describe the finished work, so they run after the others.
const CLOSING_HEADINGS: &[&str] = &[
    "success criteria",
    "acceptance criteria",
    "completion criteria",
    "exit criteria",
    "definition of done",
    "done when",
    "success metrics",
];

pub fn read(markdown: &str, faults: &mut Vec<Diagnostic>) -> Backlog {
    let outline = Outline::of(markdown);
    let mut backlog = plan::read(markdown, &outline, |task| story(&outline, task)).unwrap_or_else(|| {
        let mut backlog = Backlog::default();
        for (task, number) in outline.items().zip(1..) {
            let (story, place) = story(&outline, task);
            let story = Story { id: format!("#{number}").into(), ..story };
            Outline::push(&mut backlog, story, place, outline.boxes_under(task));
        }
        backlog
    });
    outline.name_strays(&mut backlog);
    if backlog.stories.is_empty() {
        let fix = "give each task a box, as in `- [ ] Add a login page`, outside code fences; or make a PRD of it with \
                   `ralph-flow convert FILE.md`";
        faults.push(Diagnostic::new(0..0, "this file has no task items to mark", fix));
    }
    backlog
}

fn story(outline: &Outline, task: &BoxedTask) -> (Story, Place) {
    let (story, place) = outline.story(task, "[x]");
    // Only the outermost heading can be one of `CLOSING_HEADINGS`, since an inner one is about a single task.
    let outermost = outline.headings_above(task.section).last();
    let story = Story {
        key: task.checkbox.text.into(),
        criteria: outline.boxes_under(task).map(BoxedTask::criterion).collect(),
        priority: Some(f64::from(outermost.is_some_and(|it| CLOSING_HEADINGS.contains(&&*plain_label(it))))),
        skip: outline.why_skipped(task.section),
        human: [&*story.title]
            .into_iter()
            .chain(outline.headings_above(task.section))
            .any(manual::is_in_title)
            || task.details.iter().any(manual::is_stated),
        ..story
    };
    (story, place)
}
