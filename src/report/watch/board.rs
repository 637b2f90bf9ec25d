//! What `watch` shows of a run. It does no I/O.

use std::collections::VecDeque;

use chrono::{DateTime, Local};

use crate::base::text;
use crate::journal::{AttemptReport, Event, ListedStory, RunState, Stamped, StoryState};
use crate::report::terminal;
use crate::report::view::State;

const MOST_LOG_LINES: usize = 200;

#[derive(Default)]
pub struct Board {
    pub run: RunState,
    /// The latest lines that the run's own terminal would show.
    pub log: VecDeque<String>,
}

pub struct Row<'a> {
    pub story: &'a ListedStory,
    pub state: State,
    /// The number of the attempt that is running, and when it started.
    pub running: Option<(u32, DateTime<Local>)>,
    /// Why the story is parked, if it is.
    pub parked: Option<&'a String>,
    pub is_approved: bool,
    /// The report of the story's latest attempt that has ended in this run.
    pub report: Option<&'a AttemptReport>,
}

impl Board {
    pub fn add(&mut self, Stamped { event, time }: &Stamped) {
        let lines = terminal::line(event, true).filter(|_| !matches!(event, Event::Activity { .. }));
        let lines = text::printable(&lines.unwrap_or_default());
        let stamped = |line: &str| format!("{} {line}", time.format("%H:%M:%S"));
        self.log.extend(lines.lines().filter(|line| !line.trim().is_empty()).map(stamped));
        self.log.drain(..self.log.len().saturating_sub(MOST_LOG_LINES));
        self.run.add(event, *time);
    }

    pub fn rows(&self) -> Vec<Row<'_>> {
        self.run.stories.values().map(|story| Row::of(story, &self.run)).collect()
    }
}

impl<'a> Row<'a> {
    fn of(story: &'a ListedStory, run: &'a RunState) -> Self {
        let work: Option<&StoryState> = run.worked_on.get(&story.id);
        let (running, report) = (work.and_then(|it| it.running), work.and_then(|it| it.report.as_ref()));
        let is_blocked = !story.blocked_by.iter().all(|id| run.stories.get(id).is_some_and(|it| it.done));
        // A prompt loop that waits for a person is never parked, but it has stopped, so it is shown as parked.
        let stopped = || {
            let open = run
                .waiting_for_person
                .as_ref()
                .filter(|_| report.is_some() && !is_blocked && !story.human)?;
            open.iter().find(|it| it.story == story.id).map(|it| &it.why)
        };
        let parked = run.parked(&story.id).map(|it| &it.reason).or_else(stopped);
        let state = if story.done {
            State::Passed
        } else if story.skipped {
            State::Skipped
        } else if running.is_some() {
            State::Running
        } else if parked.is_some() {
            State::Parked
        } else if is_blocked {
            State::Blocked
        } else if story.human {
            State::Human
        } else {
            State::Ready
        };
        Self { story, state, running, parked, is_approved: work.is_some_and(|it| it.is_approved), report }
    }

    pub fn needs_person(&self) -> bool {
        matches!(self.state, State::Parked | State::Human)
    }
}
