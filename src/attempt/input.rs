//! Everything that an attempt is given.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Briefing, Conversations, Finding, Stage, Templates};
use crate::backlog::{BrowserStep, Story, StoryId};
use crate::base::text;
use crate::browser::Browser;
use crate::toolchain::gate::{Gate, Gates};
use crate::toolchain::install::{self, Install};
use crate::toolchain::{self, Tooling};
use crate::verify::{self, Baseline, Check, Plan, PlannedCriterion, Reviewed, proof};

const IMPLEMENT_SCHEMA: &str = include_str!("../../schemas/implement.schema.json");

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct AttemptInput {
    pub story: Story,
    pub number: AttemptNumber,
    pub rules: Rules,
    /// The project's tooling as it was when the story began.
    pub tooling: Tooling,
    pub baseline: Baseline,
    /// The stories that this one could break, the latest first.
    pub passed: Vec<EarlierStory>,
    /// Whether the story passed once and was then broken. Only its commands and what was broken then judge it.
    pub is_repair: bool,
    #[serde(default)]
    pub broken: Broken,
    /// Whether this is the closing pass, whose one review is of the criteria of several stories.
    #[serde(default)]
    pub is_closing: bool,
    /// Whether a person has sent the story back, so that an attempt which changes nothing can't pass.
    pub must_change: bool,
    pub stages: Vec<Stage>,
    /// Findings that still stand, from stages that are not run again.
    pub earlier: Vec<Finding>,
    pub templates: Templates,
    pub briefing: Briefing,
    #[serde(default)]
    pub conversations: Conversations,
}

impl AttemptInput {
    /// A digest of what the agents are asked for. `None` for work whose conversations are never continued.
    pub(super) fn terms(&self) -> Option<String> {
        let Self { story, briefing, rules, .. } = self;
        let asked = || format!("{:?}", (story.as_text(), &story.verify, &briefing.words, &briefing.steering));
        matches!(rules.task, Task::Story).then(|| text::digest(asked()))
    }

    pub fn plan(&self, tooling: &Tooling, changed: &[String]) -> Plan {
        let mut plan = self.rules.plan_for_change(&self.story, tooling, &self.baseline, changed);
        if !self.is_repair {
            return plan;
        }
        let Broken { checks, criteria, .. } = &self.broken;
        plan.checks.retain(|check| checks.iter().all(|broken| broken.command != check.command));
        plan.checks.extend(checks.iter().cloned());
        if !plan.checks.is_empty() || !criteria.is_empty() {
            plan.criteria.retain(|criterion| criteria.contains(&criterion.text));
            let is_planned = |text: &&String| plan.criteria.iter().any(|criterion| criterion.text == **text);
            let others: Vec<_> = criteria
                .iter()
                .filter(|text| !is_planned(text))
                .map(|it| PlannedCriterion::for_review(it))
                .collect();
            plan.criteria.extend(others);
        }
        plan
    }

    /// Whether the implementer is asked how to try its work in the browser.
    pub(super) fn wants_browser_steps(&self, plan: &Plan) -> bool {
        plan.needs_browser() && self.story.browser.is_empty() && self.rules.may_browse()
    }

    /// The JSON Schema of the implementer's answer.
    pub(super) fn schema(&self, plan: &Plan) -> Option<String> {
        // A promise is a line of prose, which a schema would rule out.
        let Task::Story = self.rules.task else { return None };
        let mut schema: serde_json::Value = serde_json::from_str(IMPLEMENT_SCHEMA).ok()?;
        if !self.wants_browser_steps(plan) {
            schema["properties"].as_object_mut()?.shift_remove("browser");
        }
        Some(schema.to_string())
    }
}

/// What the closing pass has found broken in a story.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Broken {
    /// The checks that fail, each with the known failures that the closing pass would excuse.
    pub checks: Vec<Check>,
    pub criteria: Vec<String>,
    /// The browser steps that no longer pass.
    pub steps: Vec<BrowserStep>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct EarlierStory {
    pub id: StoryId,
    /// Whether the current story had to wait for this one.
    pub blocks: bool,
    /// Its criteria that the reviewer has found true.
    #[serde(default)]
    pub reviewed: Vec<Reviewed>,
}

/// Both numbers count from 1 in each run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AttemptNumber {
    pub of_story: u32,
    /// Also called the iteration.
    pub of_run: u32,
    /// How many of the story's attempts only lost a race with other work.
    #[serde(default)]
    pub races: u32,
    /// Whether the story has come to an attempt after which it could be parked.
    pub escalates: bool,
}

/// The kind of work, which decides how it is asked for and when it is done.
#[derive(Clone, Default, Serialize, Deserialize)]
pub enum Task {
    /// A story with criteria.
    #[default]
    Story,
    /// One prompt, repeated until the checks pass and any promise is given.
    Prompt { promise: Option<String> },
}

impl Task {
    pub(super) fn template(&self) -> &'static str {
        match self {
            Self::Story => "implement.md",
            Self::Prompt { .. } => "loop.md",
        }
    }

    pub fn promise(&self) -> Option<&str> {
        match self {
            Self::Story => None,
            Self::Prompt { promise } => promise.as_deref(),
        }
    }
}

/// Whether the lock file's install command stands in for `setup`, and whether the packages' own scripts then run.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Installs {
    #[default]
    Never,
    WithoutScripts,
    WithScripts,
}

/// How every story of a run is judged.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Rules {
    pub task: Task,
    /// The commands that every story must pass.
    pub checks: Vec<String>,
    /// The commands that the backlog lists for every story. Some of them may be prose.
    pub declared: Vec<String>,
    /// The config's gates. An empty command turns a gate off.
    pub gates: Gates,
    /// The gates that guard a story whether it names them or not.
    pub always: Vec<Gate>,
    /// Missing browser settings are [detected](Self::browser_in). `None` turns the browser check off.
    pub browser: Option<Browser>,
    pub setup: Option<String>,
    #[serde(default)]
    pub installs: Installs,
    pub has_reviewer: bool,
    pub strict: bool,
    pub allow_test_edits: bool,
    pub proof: proof::Mode,
    pub check_timeout: Duration,
}

impl Rules {
    /// The tooling that is detected in this folder, with the config's gates applied.
    pub fn tooling_in(&self, folder: &Path) -> Tooling {
        toolchain::detect(folder, &[]).configured(&self.gates)
    }

    /// The browser check, if the config or the project says what to open.
    pub fn browser_in(&self, tooling: &Tooling) -> Option<Browser> {
        self.browser.as_ref()?.with_site(tooling.site.as_ref())
    }

    /// Whether there is a browser check, or will be once a story has made a site.
    pub fn may_browse(&self) -> bool {
        self.browser.as_ref().is_some_and(|browser| browser.is_configured() || browser.locate().is_ok())
    }

    /// The command that prepares the project in this folder, given the files that have `changed`.
    pub fn setup_in(&self, folder: &Path, changed: &[String]) -> Option<Install> {
        match self.installs {
            Installs::Never => self.setup.clone().map(|command| Install { command, must_succeed: true }),
            installs => install::due(folder, changed, installs == Installs::WithScripts),
        }
    }

    pub fn has_setup(&self) -> bool {
        self.setup.is_some() || self.installs != Installs::Never
    }

    /// The plan before the story has changed anything.
    pub fn plan(&self, story: &Story, tooling: &Tooling, baseline: &Baseline) -> Plan {
        self.plan_for_change(story, tooling, baseline, &[])
    }

    /// `changed` are the files that the story has changed, from the project's folder.
    pub fn plan_for_change(
        &self,
        story: &Story,
        tooling: &Tooling,
        baseline: &Baseline,
        changed: &[String],
    ) -> Plan {
        let Self { checks, declared, always, .. } = self;
        let rules = verify::CommonChecks {
            checks,
            declared,
            tooling,
            always,
            baseline,
            changed,
            has_browser: self.browser_in(tooling).is_some(),
            has_reviewer: self.has_reviewer,
        };
        match &self.task {
            Task::Story => Plan::new(story, &rules),
            Task::Prompt { promise } => Plan::of_prompt(&rules, promise.is_some()),
        }
    }
}
