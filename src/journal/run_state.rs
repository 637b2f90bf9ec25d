//! What the events of one run add up to. The closing report, the live display, `watch` and `status` all read this.

use std::collections::HashMap;

use chrono::{DateTime, Local};
use indexmap::IndexMap;

use super::{AttemptReport, Doing, Event, Forecast, ListedStory, OpenStory, Pace, Remark, Unchecked};
use crate::agent::Usage;
use crate::backlog::StoryId;
use crate::git::{RepoPath, ShelfId};

#[derive(Default)]
pub struct RunState {
    pub backlog: String,
    pub agent: String,
    pub started: Option<DateTime<Local>>,
    pub pace: Pace,
    /// The stories that are left, if the run has nothing to do but wait for a person.
    pub waiting_for_person: Option<Vec<OpenStory>>,
    /// Why and until when the agent can't be called.
    pub outage: Option<(String, DateTime<Local>)>,
    pub doing: Doing,
    pub spent: Usage,
    /// What each story that has passed or been parked has spent.
    pub spent_by_ended: Vec<Usage>,
    pub forecast: Option<Forecast>,
    /// The backlog's stories, in its order.
    pub stories: IndexMap<StoryId, ListedStory>,
    pub worked_on: HashMap<StoryId, StoryState>,
    pub unchecked: Vec<Unchecked>,
    pub concerns: Vec<Remark>,
    pub assumptions: Vec<Remark>,
    /// How the latest attempt has ended, in words.
    pub last_result: Option<String>,
}

/// What the run has done with one story.
#[derive(Default)]
pub struct StoryState {
    /// The number of the attempt that is running, and when it started.
    pub running: Option<(u32, DateTime<Local>)>,
    /// The report of the latest attempt that has ended.
    pub report: Option<AttemptReport>,
    pub parked: Option<Parking>,
    pub is_approved: bool,
    /// What it has spent since it last passed or was parked.
    pub spent: Option<Usage>,
}

/// Why a story is parked, and where its edits are.
pub struct Parking {
    pub reason: String,
    pub shelf: Option<ShelfId>,
    pub files: Vec<RepoPath>,
}

impl RunState {
    pub fn add(&mut self, event: &Event, time: DateTime<Local>) {
        if !matches!(event, Event::Note { .. } | Event::Warning { .. }) {
            self.outage = None;
        }
        self.doing.add(event);
        match event {
            Event::RunStarted { backlog, agent, story_list, .. } => {
                let (backlog, agent) = (backlog.clone(), agent.clone());
                *self = Self { backlog, agent, started: Some(time), ..Self::default() };
                self.list(story_list);
            }
            Event::StoriesChanged { story_list } => self.list(story_list),
            Event::PaceChanged { pace } => (self.pace, self.waiting_for_person) = (*pace, None),
            Event::WaitingForPerson { open, .. } => self.waiting_for_person = Some(open.clone()),
            Event::Waiting { reason, until } => self.outage = Some((reason.clone(), *until)),
            Event::AttemptStarted { story, attempt, .. } => {
                let state = self.story(story);
                (state.running, state.parked) = (Some((*attempt, time)), None);
            }
            Event::AgentFinished { story, usage, .. } => {
                self.spent.add(*usage);
                self.story(story).spent.get_or_insert_default().add(*usage);
            }
            Event::AttemptFinished(report) => self.add_report(report),
            Event::StoryPassed { story, forecast, .. } => {
                self.forecast = *forecast;
                self.mark(story, true, false);
                self.end(story);
            }
            Event::StoryParked { story, reason, shelf, files, .. } => {
                let parking = Parking { reason: reason.clone(), shelf: shelf.clone(), files: files.clone() };
                self.story(story).parked = Some(parking);
                self.end(story);
            }
            Event::StoryApproved { story } => self.mark(story, true, true),
            Event::StoryReopened { story, .. } => self.mark(story, false, false),
            Event::StoryAnswered { story, .. } => self.story(story).parked = None,
            Event::StorySignedOff { story } => {
                self.unchecked.retain(|it| it.story != *story);
                self.concerns.retain(|it| it.story != *story);
                self.assumptions.retain(|it| it.story != *story);
                if let Some(report) = &mut self.story(story).report {
                    (report.concerns, report.assumptions) = Default::default();
                }
            }
            _ => {}
        }
    }

    pub fn parked(&self, story: &StoryId) -> Option<&Parking> {
        self.worked_on.get(story)?.parked.as_ref()
    }

    pub fn count_done(&self) -> usize {
        self.stories.values().filter(|story| story.done).count()
    }

    fn list(&mut self, stories: &[ListedStory]) {
        self.stories = stories.iter().map(|story| (story.id.clone(), story.clone())).collect();
    }

    fn story(&mut self, story: &StoryId) -> &mut StoryState {
        self.worked_on.entry(story.clone()).or_default()
    }

    fn mark(&mut self, story: &StoryId, done: bool, is_approved: bool) {
        if let Some(listed) = self.stories.get_mut(story) {
            listed.done = done;
        }
        let state = self.story(story);
        (state.is_approved, state.parked) = (is_approved, None);
    }

    fn end(&mut self, story: &StoryId) {
        self.story(story).running = None;
        let spent = self.story(story).spent.take();
        self.spent_by_ended.extend(spent);
    }

    fn add_report(&mut self, report: &AttemptReport) {
        let story = &report.story;
        let state = self.story(story);
        (state.running, state.report) = (None, Some(report.clone()));
        self.last_result = Some(match &report.failure {
            Some(failure) => format!("{story}: {}", failure.summary),
            None => format!("{story} passed"),
        });
        let unchecked = report.unchecked.iter().cloned();
        self.unchecked.extend(unchecked.map(|criterion| Unchecked { story: story.clone(), criterion }));
        if report.passed {
            let remark = |text: &String| Remark { story: story.clone(), text: text.clone() };
            let was_reviewed = report.criteria.iter().any(|it| it.review.is_some());
            self.concerns.retain(|it| it.story != *story || !was_reviewed && report.concerns.is_empty());
            self.concerns.extend(report.concerns.iter().map(remark));
            self.assumptions.extend(report.assumptions.iter().map(remark));
        }
    }
}
