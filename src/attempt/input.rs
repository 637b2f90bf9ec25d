//! Everything that an attempt is given.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Briefing, Finding, Stage, Templates};
use crate::backlog::{Story, StoryId};
use crate::verify::browser::Browser;
use crate::verify::gate::{Gate, Gates};
use crate::verify::toolchain::{self, Tooling};
use crate::verify::{self, Baseline, Plan, proof};
use crate::workspace::{CommitId, RepoPath, TreeId};

const IMPLEMENT_SCHEMA: &str = include_str!("../../schemas/implement.schema.json");

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct AttemptInput {
    pub story: Story,
    pub number: AttemptNumber,
    /// The commit that the work stands on. `None` outside git, and before the first commit.
    pub base: Option<CommitId>,
    /// The files as the attempt finds them, with what earlier attempts left.
    pub start: TreeId,
    pub rules: Rules,
    /// As it was when the story began.
    pub tooling: Tooling,
    pub baseline: Baseline,
    /// The stories that this one could break, the latest first.
    pub passed: Vec<EarlierStory>,
    /// Whether the story passed once and was then broken. Its commands alone decide now.
    pub is_repair: bool,
    /// Whether a person has sent it back, so that doing nothing can't be right.
    pub must_change: bool,
    pub stages: Vec<Stage>,
    /// Findings that still stand, from stages that are not run again.
    pub earlier: Vec<Finding>,
    pub templates: Templates,
    pub briefing: Briefing,
}

impl AttemptInput {
    pub fn plan(&self, tooling: &Tooling, changed: &[String]) -> Plan {
        let plan = self.rules.plan_for_change(&self.story, tooling, &self.baseline, changed);
        if self.is_repair && !plan.checks.is_empty() { Plan { criteria: Vec::new(), ..plan } } else { plan }
    }

    /// Whether the implementer is asked how to try its work in the browser.
    pub(super) fn wants_browser_steps(&self, plan: &Plan) -> bool {
        self.rules.browser.is_some() && plan.needs_browser() && self.story.browser.is_empty()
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

#[derive(Clone, Serialize, Deserialize)]
pub struct EarlierStory {
    pub id: StoryId,
    pub criteria: Vec<String>,
    /// Whether the story in hand had to wait for it.
    pub blocks: bool,
    /// The files that it changed.
    pub files: Vec<RepoPath>,
}

/// Both numbers count from 1 in each run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AttemptNumber {
    pub of_story: u32,
    /// Also called the iteration.
    pub of_run: u32,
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

/// How every story of a run is judged.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Rules {
    pub task: Task,
    /// The commands that every story must pass.
    pub checks: Vec<String>,
    /// What the backlog calls commands for every story, which may be prose too.
    pub declared: Vec<String>,
    /// The config's gates. An empty command turns a gate off.
    pub gates: Gates,
    /// The gates that guard a story whether it names them or not.
    pub always: Vec<Gate>,
    pub browser: Option<Browser>,
    pub setup: Option<String>,
    pub has_reviewer: bool,
    pub strict: bool,
    pub allow_test_edits: bool,
    pub proof: proof::Mode,
    pub check_timeout: Duration,
}

impl Rules {
    /// What is detected in this folder, with the config's gates.
    pub fn tooling_in(&self, folder: &Path) -> Tooling {
        toolchain::detect(folder, &[]).configured(&self.gates)
    }

    /// The plan before the story has changed anything.
    pub fn plan(&self, story: &Story, tooling: &Tooling, baseline: &Baseline) -> Plan {
        self.plan_for_change(story, tooling, baseline, &[])
    }

    fn plan_for_change(
        &self,
        story: &Story,
        tooling: &Tooling,
        baseline: &Baseline,
        changed: &[String],
    ) -> Plan {
        let Self { checks, declared, always, .. } = self;
        let rules = verify::Rules {
            checks,
            declared,
            tooling,
            always,
            baseline,
            changed,
            has_browser: self.browser.is_some(),
        };
        match &self.task {
            Task::Story => Plan::new(story, &rules),
            Task::Prompt { promise } => Plan::of_prompt(&rules, promise.is_some()),
        }
    }
}
