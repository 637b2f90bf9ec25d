//! The scheduler's reasons to end a run, each with what the user should do next.

use super::{BrokenGate, Scheduler, Why, Work};
use crate::backlog::{Backlog, Story, StoryKey};
use crate::base::text;
use crate::stop::{Reason, Stop};

pub fn loop_gave_up(why: &Why) -> Stop {
    Stop::new(
        if matches!(why, Why::Stalled(_)) { Reason::Convergence } else { Reason::Blocked },
        format!("The loop gave up: {why}."),
        "Its edits are kept. Change the prompt or the checks, and run again.",
    )
}

impl Scheduler {
    /// The stop for a story that the closing pass has reopened for the second time, if there is one.
    pub(super) fn contradiction(&mut self, backlog: &Backlog, reopened: Vec<StoryKey>) -> Option<Stop> {
        let again = reopened.into_iter().find(|story| !self.reopened.insert(story.clone()))?;
        Some(Stop::new(
            Reason::Blocked,
            format!(
                "{} was broken a second time, so two stories may contradict each other.",
                backlog.by_key(&again)?.id
            ),
            "Compare its checks with those of the other stories, and run again.",
        ))
    }

    /// Why the run ends when nothing is left to run.
    pub(super) fn ending(&self, backlog: &Backlog) -> Stop {
        Stop { is_out_of_work: true, ..self.what_is_left(backlog) }
    }

    fn what_is_left(&self, backlog: &Backlog) -> Stop {
        let only = self.policy.only.as_ref().and_then(|key| backlog.by_key(key));
        if let Some(first) = self.unapproved.first() {
            let id = shell_words::quote(first);
            return Stop::new(
                Reason::Blocked,
                format!(
                    "Every story has landed, but criteria of {} are unchecked.",
                    text::listed(&self.unapproved, 8)
                ),
                format!(
                    "Look for yourself, then run `ralph-flow approve {id}`, or `ralph-flow approve --unchecked` for all. \
                     `ralph-flow reopen {id} TEXT` sends one back."
                ),
            );
        }
        if backlog.is_complete() {
            let message = match self.policy.work {
                Work::Stories if backlog.stories.iter().all(|story| story.done) => "Every story passes.",
                Work::Stories => "Every story that is not skipped passes.",
                Work::Prompt => "The loop passed.",
            };
            let read =
                if self.policy.commits { "Read the commits" } else { "Read the changes and commit them" };
            return Stop::new(
                Reason::Complete,
                message,
                format!("{read}; `ralph-flow report` shows the evidence."),
            );
        }
        if let Some(story) = only.filter(|story| story.done) {
            return Stop::new(
                Reason::Complete,
                format!("{} passes.", story.id),
                "Run without --story for the rest.",
            );
        }
        if self.parked.is_empty() {
            return self.waiting(backlog);
        }
        let has_stalled = self.parked.values().any(|has_stalled| *has_stalled);
        let reason = if has_stalled { Reason::Convergence } else { Reason::Blocked };
        if let Some(BrokenGate { command, .. }) = self.broken_gates.first() {
            return Stop::new(
                reason,
                format!(
                    "`{command}` fails just as it did before any work, so no other story that names it was started."
                ),
                "Make that command pass, or change it under [gates] in ralph-flow.toml, and run again.",
            );
        }
        let is_later =
            |story: &&Story| self.policy.keeps_batches && Some(story.batch) > backlog.current_batch();
        let ready = backlog.ready();
        let is_held_by_order =
            (self.policy.is_ordered && only.is_none() && ready.len() > 1) || ready.iter().any(is_later);
        let message = match is_held_by_order {
            true => {
                "A story is parked, and with no dependency keys the later ones may rely on it (--independent says that they don't)."
            }
            false => "Nothing is left that can run.",
        };
        let first = backlog.stories.iter().find(|story| self.parked.contains_key(&story.key));
        let id = shell_words::quote(first.map_or("ID", |story| &story.id));
        let next_step = format!(
            "`ralph-flow status {id}` shows why. Reply with `ralph-flow answer {id} TEXT`{}.",
            if self.policy.waits { "" } else { ", and run again" }
        );
        Stop::new(reason, message, next_step)
    }

    /// Whether an answer or an approval would give the run something to do.
    pub(super) fn person_can_help(&self, backlog: &Backlog) -> bool {
        !self.parked.is_empty() || !self.unapproved.is_empty() || self.for_a_person(backlog).is_some()
    }

    /// The first story that waits for nobody but a person.
    fn for_a_person<'a>(&self, backlog: &'a Backlog) -> Option<&'a Story> {
        backlog.stories.iter().find(|story| {
            story.is_open()
                && backlog.needs_person(story)
                && backlog.waiting_for(story).is_empty()
                && self.policy.only.as_ref().is_none_or(|only| *only == story.key)
        })
    }

    fn waiting(&self, backlog: &Backlog) -> Stop {
        let Some(story) = self.for_a_person(backlog) else {
            let (message, next_step) = match self.policy.only.as_ref().and_then(|key| backlog.by_key(key)) {
                Some(story) if story.skipped().is_some() => {
                    ("The story is skipped.", "Change that in its file to run it.")
                }
                Some(_) => ("The story waits for others.", "Run without --story."),
                None => (
                    "What is left waits for stories that are skipped, missing or waiting in turn.",
                    "Change those in the backlog, or mark one done with `ralph-flow approve ID`.",
                ),
            };
            return Stop::new(Reason::Blocked, message, next_step);
        };
        let id = shell_words::quote(&story.id);
        let next_step = format!(
            "Do {id} and run `ralph-flow approve {id}`, or hand it to the agent with `ralph-flow answer {id} TEXT`.{}",
            if self.policy.waits { "" } else { " Then run again." }
        );
        Stop::new(Reason::Blocked, "What is left waits for a person.", next_step)
    }
}
