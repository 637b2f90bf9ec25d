//! Everything that an attempt is given.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Finding, Stage, Templates};
use crate::backlog::Story;
use crate::verify::browser::Browser;
use crate::verify::gate::{Baseline, Gate, Gates};
use crate::verify::{self, Failure, Plan, toolchain};
use crate::workspace::{CommitId, TreeId};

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
    /// The gates as they were when the story began.
    pub gates: Gates,
    pub baseline: Baseline,
    /// Whether the story passed once and was then broken. Its commands alone decide now.
    pub is_repair: bool,
    pub stages: Vec<Stage>,
    /// Findings that still stand, from stages that are not run again.
    pub earlier: Vec<Finding>,
    pub templates: Templates,
    pub briefing: Briefing,
}

impl AttemptInput {
    pub fn plan(&self, gates: &Gates) -> Plan {
        let plan = self.rules.plan(&self.story, gates, &self.baseline);
        if self.is_repair && !plan.checks.is_empty() { Plan { criteria: Vec::new(), ..plan } } else { plan }
    }
}

/// Both count from 1 in each run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AttemptNumber {
    pub of_story: u32,
    /// Also called the iteration.
    pub of_run: u32,
}

/// What the implementer is told besides its story.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Briefing {
    /// The project's name and description.
    pub project: String,
    /// The prompt of a loop, or what goes with every item of a checklist or plan.
    pub instructions: String,
    pub failure: Option<Failure>,
    pub shelved_patch: Option<String>,
    pub steering: Vec<String>,
    /// The useful part of progress.txt.
    pub notes: String,
    pub backlog_file: String,
    pub progress_file: String,
    pub conventions_file: String,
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

    pub(super) fn schema(&self) -> Option<&'static str> {
        match self {
            Self::Story => Some(IMPLEMENT_SCHEMA),
            // A promise is a line of prose, which a schema would rule out.
            Self::Prompt { .. } => None,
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
    pub check_timeout: Duration,
}

impl Rules {
    /// The config's gates, and for the rest those that are detected in this folder.
    pub fn gates_in(&self, folder: &Path) -> Gates {
        self.gates_over(toolchain::detect(folder))
    }

    pub fn gates_over(&self, mut detected: Gates) -> Gates {
        detected.extend(self.gates.clone());
        detected.retain(|_, command| !command.trim().is_empty());
        detected
    }

    pub fn plan(&self, story: &Story, gates: &Gates, baseline: &Baseline) -> Plan {
        if let Task::Prompt { .. } = self.task {
            return Plan::of_commands(&self.checks);
        }
        let always: Vec<Gate> = self.always.iter().copied().filter(|gate| !gate.is_red(baseline)).collect();
        let rules = verify::Rules {
            checks: &self.checks,
            declared: &self.declared,
            gates,
            always: &always,
            has_browser: self.browser.is_some(),
        };
        Plan::new(story, &rules)
    }
}
