//! Notices about work in a backlog's file that a run will not do, so that COMPLETE never hides any.

use super::status::Status;
use super::{Backlog, Story};
use crate::base::text;

#[derive(Clone, Debug)]
pub struct Notice {
    /// The start of the sentence, which all notices of one kind share.
    why: &'static str,
    what: String,
    /// The index of the story that the work belongs to, if any. The notice is then shown only if that story is done and
    /// ralph-flow has not judged it.
    story: Option<usize>,
}

impl Backlog {
    pub(super) fn notice(&mut self, why: &'static str, what: &str) {
        self.notices.push(Notice { why, what: what.to_owned(), story: None });
    }

    /// Adds a notice for an open box under the latest story, which is ticked.
    pub(super) fn notice_open_box(&mut self, what: &str) {
        self.notice_if_done("These open boxes are not run, because they are under a ticked item", what);
    }

    /// Adds a notice that is shown only if something other than a run has marked the latest story done.
    pub(super) fn notice_if_done(&mut self, why: &'static str, what: &str) {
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

    /// One sentence for each kind of notice. `was_judged` says whether ralph-flow itself has passed a story.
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
