//! What a run tells its readers. These are the lines of `--json`, so fields are added, never changed.

use chrono::{DateTime, Local};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::agent::{Activity, Usage};
use crate::attempt::{CheckPhase, Progress};
use crate::backlog::{Backlog, Story, StoryId};
use crate::base::text;
use crate::git::{CommitId, Delta, RepoPath, ShelfId};
use crate::stop::Reason;
use crate::verify::proof::Proof;
use crate::verify::{CheckResult, CriterionResult, Failure};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    RunStarted {
        backlog: String,
        agent: String,
        stories: usize,
        open: usize,
        max_iterations: u32,
        jobs: usize,
        #[serde(default)]
        story_list: Vec<ListedStory>,
    },
    Note {
        message: String,
    },
    Warning {
        message: String,
    },
    AttemptStarted {
        story: StoryId,
        title: String,
        attempt: u32,
        iteration: u32,
        slot: usize,
        /// The folder with its prompts and output, from the root of the working tree.
        #[serde(default)]
        logs: String,
    },
    /// What is being done right now. There are too many of these events to keep in the journal.
    Activity {
        story: Option<StoryId>,
        text: String,
    },
    AgentFinished {
        story: StoryId,
        role: String,
        #[serde(default)]
        agent: String,
        /// `None` if the agent chose for itself.
        #[serde(default)]
        model: Option<String>,
        #[serde(flatten)]
        usage: Usage,
    },
    Waiting {
        reason: String,
        until: DateTime<Local>,
    },
    CheckFinished {
        story: Option<StoryId>,
        stage: CheckPhase,
        #[serde(flatten)]
        result: CheckResult,
    },
    AttemptFinished(AttemptReport),
    StoryPassed {
        story: StoryId,
        title: String,
        commit: Option<CommitId>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        forecast: Option<Forecast>,
    },
    StoryParked {
        story: StoryId,
        title: String,
        reason: String,
        shelf: Option<ShelfId>,
        files: Vec<RepoPath>,
    },
    StoryApproved {
        story: StoryId,
    },
    StoryReopened {
        story: StoryId,
        reason: String,
    },
    /// A person has said something of a story, or has made a parked one ready again.
    StoryAnswered {
        story: StoryId,
        text: Option<String>,
    },
    StorySignedOff {
        story: StoryId,
    },
    StorySplit {
        story: StoryId,
        parts: Vec<StoryId>,
    },
    /// The backlog may have gained, lost or changed stories.
    StoriesChanged {
        story_list: Vec<ListedStory>,
    },
    PaceChanged {
        pace: Pace,
    },
    /// Under `--wait`, nothing is left that can run.
    WaitingForPerson {
        open: Vec<OpenStory>,
        next_step: String,
    },
    /// A backlog's file has moved, and the runs so far were on what is now at `to`.
    Archived {
        backlog: String,
        to: String,
    },
    RunFinished(Summary),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pace {
    #[default]
    Running,
    /// A pause has been asked for, and the attempts in progress may finish.
    Pausing,
    Paused,
}

/// What the stories that are left will spend, if they take as much as the run's stories have so far.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Forecast {
    pub stories: usize,
    #[serde(flatten)]
    pub usage: Usage,
}

impl std::fmt::Display for Forecast {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (stories, tokens) = (text::counted(self.stories, "story"), text::thousands(self.usage.tokens));
        let cost = self.usage.cost_usd.map(|cost| format!(" (${cost:.2})")).unwrap_or_default();
        write!(formatter, "At this pace, the remaining {stories} will take about {tokens} tokens{cost}")
    }
}

impl Event {
    pub fn of_progress(story: Option<StoryId>, progress: Progress) -> Option<Self> {
        Some(match progress {
            Progress::Agent(Activity::Spending(_)) => return None,
            Progress::Doing(text) | Progress::Agent(Activity::Doing(text)) => Self::Activity { story, text },
            Progress::Note(message) => Self::Note { message },
            Progress::Warning(message)
            | Progress::Remark(message)
            | Progress::Agent(Activity::Warning(message)) => Self::Warning { message },
            Progress::Checked(stage, result) => Self::CheckFinished { story, stage, result },
            Progress::Agent(Activity::Waiting { reason, until }) => Self::Waiting { reason, until },
            Progress::Agent(Activity::Finished { role, agent, model, usage }) => Self::AgentFinished {
                story: story.unwrap_or_default(),
                role: role.to_string(),
                agent,
                model,
                usage,
            },
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListedStory {
    pub id: StoryId,
    pub title: String,
    pub done: bool,
    pub human: bool,
    #[serde(default)]
    pub skipped: bool,
    pub blocked_by: Vec<StoryId>,
}

impl ListedStory {
    pub fn all_of(backlog: &Backlog) -> Vec<Self> {
        let listed = |story: &Story| Self {
            id: story.id.clone(),
            title: story.title.clone(),
            done: story.done,
            skipped: story.skipped().is_some(),
            human: backlog.needs_person(story),
            blocked_by: story.blocked_by.clone(),
        };
        backlog.stories.iter().map(listed).collect()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AttemptReport {
    pub story: StoryId,
    pub title: String,
    pub attempt: u32,
    pub passed: bool,
    /// Whether the attempt was to repair what the closing pass had found broken.
    pub is_repair: bool,
    pub failure: Option<Failure>,
    /// The agent's own account, which proves nothing.
    pub summary: String,
    pub learnings: Vec<String>,
    pub files: Vec<Delta>,
    pub checks: Vec<CheckResult>,
    pub criteria: Vec<CriterionResult>,
    pub unchecked: Vec<String>,
    /// What the reviewer wants a person to know.
    pub concerns: Vec<String>,
    /// What the agent decided where the story was silent.
    pub assumptions: Vec<String>,
    pub proof: Proof,
    pub screenshots: Vec<String>,
    /// What the guard undid, and tool calls that were denied.
    pub remarks: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub reason: Reason,
    pub iterations: u32,
    #[serde(flatten)]
    pub usage: Usage,
    /// 0 means no limit.
    pub max_iterations: u32,
    pub seconds: f64,
    pub exit_code: u8,
    pub message: String,
    pub next_step: String,
    /// Whether something stopped the run while it still had work.
    #[serde(default)]
    pub was_cut_short: bool,
    pub stories: usize,
    pub open: Vec<OpenStory>,
    /// The stories that are not to be run, each with its title and the reason.
    #[serde(default)]
    pub skipped: Vec<Remark>,
    pub unchecked: Vec<Unchecked>,
    #[serde(default)]
    pub concerns: Vec<Remark>,
    #[serde(default)]
    pub assumptions: Vec<Remark>,
    /// The stories that are done on a person's word.
    #[serde(default)]
    pub approved: Vec<StoryId>,
    pub last_result: Option<String>,
    /// What else a person should know: flaky checks, work that was set aside.
    pub remarks: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenStory {
    pub story: StoryId,
    pub title: String,
    pub why: String,
    /// Whether the run simply ended before the story's turn.
    #[serde(default)]
    pub unreached: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unchecked {
    pub story: StoryId,
    pub criterion: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Remark {
    pub story: StoryId,
    pub text: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stamped {
    #[serde(flatten)]
    pub event: Event,
    pub time: DateTime<Local>,
}

impl Stamped {
    /// Stamps the event, and makes all its text safe to show and to store.
    pub fn now(event: Event) -> Self {
        let mut value = serde_json::to_value(&event).unwrap_or_default();
        let event = if clean(&mut value) { serde_json::from_value(value).unwrap_or(event) } else { event };
        Self { event, time: Local::now() }
    }

    /// The text as an event would hold it.
    pub fn safe(raw: &str) -> String {
        // Scripts look for this tag on stdout, so only the closing report may print it.
        text::safe(raw).replace("<promise>COMPLETE</promise>", "[promise: COMPLETE]")
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// The event as JSON in at most `limit` bytes, with its longest lists and texts cut if need be.
    pub(super) fn to_json_within(&self, limit: usize) -> String {
        let mut json = self.to_json();
        for items in [10_000, 1000, 100, 10, 1] {
            if json.len() <= limit {
                break;
            }
            let mut value = serde_json::to_value(self).unwrap_or_default();
            cut(&mut value, items);
            json = value.to_string();
        }
        json
    }
}

/// Cuts every list to `items` items, and every text to `100 * items` bytes.
fn cut(value: &mut Value, items: usize) {
    match value {
        Value::String(raw) => *raw = text::unmasked_abridged(raw, 100 * items),
        Value::Array(list) => {
            list.truncate(items);
            list.iter_mut().for_each(|item| cut(item, items));
        }
        Value::Object(fields) => fields.values_mut().for_each(|field| cut(field, items)),
        _ => {}
    }
}

/// Makes every text in the value safe to show and to store. Returns whether anything had to change.
fn clean(value: &mut Value) -> bool {
    match value {
        Value::String(raw) => {
            let safe = Stamped::safe(raw);
            safe != std::mem::replace(raw, safe.clone())
        }
        Value::Array(items) => items.iter_mut().fold(false, |changed, item| clean(item) | changed),
        Value::Object(fields) => {
            // Fields that hold an enum's name or a time are skipped: masking a secret that happens to match one would
            // make the event unreadable.
            let is_ours = |key: &str, value: &Value| {
                matches!(key, "event" | "stage" | "standing" | "proof" | "until" | "kind" | "pace")
                    || (key == "reason" && Reason::deserialize(value).is_ok())
            };
            let texts = fields.iter_mut().filter(|(key, value)| !is_ours(key, value));
            texts.fold(false, |changed, (_, field)| clean(field) | changed)
        }
        _ => false,
    }
}
