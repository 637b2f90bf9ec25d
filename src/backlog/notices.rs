//! What a file holds that a run will not act on. It is always named, so that COMPLETE hides no work.

use super::status::Status;
use super::{Backlog, Story};
use crate::base::text;

#[derive(Clone, Debug)]
pub struct Notice {
    /// The start of a sentence, which all those of one kind share.
    why: &'static str,
    what: String,
    /// The place of the story whose verdict covers it, if it has one.
    story: Option<usize>,
}

impl Backlog {
    pub(super) fn notice(&mut self, why: &'static str, what: &str) {
        self.notices.push(Notice { why, what: what.to_owned(), story: None });
    }

    /// Names an open box that is nested under the latest story, which is ticked.
    pub(super) fn notice_open_box(&mut self, what: &str) {
        let why = "These open boxes are not run, because they are under a ticked item";
        self.notices.push(Notice { why, what: what.to_owned(), story: self.stories.len().checked_sub(1) });
    }

    pub(super) fn notice_if_unknown(&mut self, id: &str, status: &str) {
        if Status::of(status) == Status::Unknown {
            self.notice(
                "These wait for a person, because their status is unknown",
                &format!("{id}: {status}"),
            );
        }
    }

    /// A sentence for each kind. `was_judged` says whether ralph-flow itself has passed a story.
    pub fn notices(&self, was_judged: impl Fn(&Story) -> bool) -> Vec<String> {
        let mut kinds: Vec<(&str, Vec<String>)> = Vec::new();
        let is_covered = |story: &Story| !story.done || was_judged(story);
        for Notice { why, what, story } in &self.notices {
            if story.is_some_and(|place| is_covered(&self.stories[place])) {
                continue;
            }
            let quoted = format!("“{}”", text::one_line(what, 80));
            match kinds.iter_mut().find(|(known, _)| known == why) {
                Some((_, all)) => all.push(quoted),
                None => kinds.push((why, vec![quoted])),
            }
        }
        kinds.iter().map(|(why, all)| format!("{why}: {}.", text::listed(all, 20))).collect()
    }
}
