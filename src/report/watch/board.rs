//! What a run's events so far add up to. Pure.

use std::collections::{HashSet, VecDeque};

use chrono::{DateTime, Local};

use crate::agent::Usage;
use crate::base::text;
use crate::journal::{AttemptReport, Event, ListedStory, Pace, Stamped};
use crate::report::terminal;
use crate::report::view::State;

const MOST_LOG_LINES: usize = 200;

#[derive(Default)]
pub struct Board {
    pub backlog: String,
    pub agent: String,
    pub started: Option<DateTime<Local>>,
    pub pace: Pace,
    pub is_waiting_for_person: bool,
    /// Why and until when the agent can't be called.
    pub outage: Option<(String, DateTime<Local>)>,
    pub spent: Usage,
    pub rows: Vec<Row>,
    /// What is being done that is no story's, such as the closing pass.
    pub doing: Option<String>,
    /// The latest lines that the run's own terminal would show.
    pub log: VecDeque<String>,
}

pub struct Row {
    pub story: ListedStory,
    pub state: State,
    pub job: Option<Job>,
    /// Why it is parked.
    pub parked: Option<String>,
    pub is_approved: bool,
    /// Its latest attempt that has ended in this run.
    pub report: Option<AttemptReport>,
}

pub struct Job {
    pub attempt: u32,
    pub started: DateTime<Local>,
    pub doing: String,
}

impl Board {
    pub fn add(&mut self, Stamped { event, time }: &Stamped) {
        let lines = terminal::line(event, true).filter(|_| !matches!(event, Event::Activity { .. }));
        let lines = text::printable(&lines.unwrap_or_default());
        let stamped = |line: &str| format!("{} {line}", time.format("%H:%M:%S"));
        self.log.extend(lines.lines().filter(|line| !line.trim().is_empty()).map(stamped));
        self.log.drain(..self.log.len().saturating_sub(MOST_LOG_LINES));

        self.outage.take_if(|_| !matches!(event, Event::Note { .. } | Event::Warning { .. }));
        match event {
            Event::RunStarted { backlog, agent, story_list, .. } => {
                (self.backlog, self.agent) = (backlog.clone(), agent.clone());
                self.started = Some(*time);
                self.list(story_list);
            }
            Event::StoriesChanged { story_list } => self.list(story_list),
            Event::PaceChanged { pace } => (self.pace, self.is_waiting_for_person) = (*pace, false),
            Event::WaitingForPerson { open, .. } => {
                self.is_waiting_for_person = true;
                // A loop is not parked, but it has stopped all the same.
                for row in
                    self.rows.iter_mut().filter(|row| row.state == State::Ready && row.report.is_some())
                {
                    row.parked = open.iter().find(|it| it.story == row.story.id).map(|it| it.why.clone());
                }
            }
            Event::Waiting { reason, until } => self.outage = Some((reason.clone(), *until)),
            Event::AgentFinished { tokens, cost_usd, .. } => {
                self.spent.add(Usage { tokens: *tokens, cost_usd: *cost_usd })
            }
            Event::Activity { story: None, text } => self.doing = Some(text.clone()),
            Event::CheckFinished { story: None, .. } => self.doing = None,
            _ => _ = self.add_to_row(event, *time),
        }
        if !matches!(event, Event::Activity { .. } | Event::CheckFinished { .. }) {
            self.update_states();
        }
    }

    fn add_to_row(&mut self, event: &Event, time: DateTime<Local>) -> Option<()> {
        match event {
            Event::AttemptStarted { story, attempt, .. } => {
                let row = self.row(story)?;
                row.job =
                    Some(Job { attempt: *attempt, started: time, doing: "starting the agent".to_owned() });
                row.parked = None;
            }
            Event::Activity { story: Some(story), text } => {
                self.row(story)?.job.as_mut()?.doing.clone_from(text)
            }
            Event::AttemptFinished(report) => {
                let row = self.row(&report.story)?;
                (row.job, row.report) = (None, Some(report.clone()));
            }
            Event::StoryPassed { story, .. } => self.row(story)?.mark(true, false),
            Event::StoryApproved { story } => self.row(story)?.mark(true, true),
            Event::StoryReopened { story, .. } => self.row(story)?.mark(false, false),
            Event::StoryParked { story, reason, .. } => self.row(story)?.parked = Some(reason.clone()),
            Event::StoryAnswered { story, .. } => self.row(story)?.parked = None,
            Event::StorySignedOff { story } => {
                let report = self.row(story)?.report.as_mut()?;
                (report.unchecked, report.concerns, report.assumptions) = Default::default();
            }
            _ => {}
        }
        Some(())
    }

    fn row(&mut self, id: &str) -> Option<&mut Row> {
        self.rows.iter_mut().find(|row| row.story.id == id)
    }

    /// Keeps what is known of the stories that are still there.
    fn list(&mut self, stories: &[ListedStory]) {
        let mut known = std::mem::take(&mut self.rows);
        known.retain(|row| row.job.is_some() || row.report.is_some() || row.is_approved);
        for story in stories.iter().cloned() {
            let earlier =
                known.iter().position(|row| row.story.id == story.id).map(|at| known.swap_remove(at));
            self.rows.push(match earlier {
                Some(row) => Row { story, ..row },
                None => Row {
                    story,
                    state: State::Ready,
                    job: None,
                    parked: None,
                    is_approved: false,
                    report: None,
                },
            });
        }
    }

    fn update_states(&mut self) {
        let done: HashSet<_> =
            self.rows.iter().filter(|row| row.story.done).map(|row| row.story.id.clone()).collect();
        for Row { story, state, job, parked, .. } in &mut self.rows {
            *state = match () {
                () if story.done => State::Passed,
                () if story.skipped => State::Skipped,
                () if job.is_some() => State::Running,
                () if parked.is_some() => State::Parked,
                () if !story.blocked_by.iter().all(|id| done.contains(id)) => State::Blocked,
                () if story.human => State::Human,
                () => State::Ready,
            };
        }
    }
}

impl Row {
    fn mark(&mut self, done: bool, is_approved: bool) {
        (self.story.done, self.is_approved, self.parked) = (done, is_approved, None);
    }

    pub fn needs_person(&self) -> bool {
        matches!(self.state, State::Parked | State::Human)
    }
}
