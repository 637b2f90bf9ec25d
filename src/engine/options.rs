//! What a run is asked to do, with every default filled in.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

use crate::agent;
use crate::backlog::{Backlog, Format, Story};
use crate::base::text;
use crate::verify::browser::Browser;
use crate::verify::gate::{Gate, Gates};
use crate::workspace::Project;

pub const CONFIG_FILE: &str = "ralph-flow.toml";

#[derive(Clone, Debug)]
pub enum Source {
    File(Format, PathBuf),
    /// [`Options::instructions`], repeated until the checks pass and any promise is given.
    Prompt {
        promise: Option<String>,
    },
}

#[derive(Clone, Debug)]
pub struct Options {
    pub project: Project,
    pub source: Source,
    /// The prompt of a loop, or what goes with every item of a checklist or plan.
    pub instructions: String,
    pub progress: PathBuf,
    pub story: Option<String>,
    pub agent: agent::Config,
    pub reviewer: Option<agent::Config>,

    pub checks: Vec<String>,
    /// Set in the config. An empty command turns a gate off.
    pub gates: Gates,
    pub always: Vec<Gate>,
    pub browser: Option<Browser>,
    pub setup: Option<String>,
    pub strict: bool,
    pub protect: Vec<String>,
    pub allow_test_edits: bool,
    pub confine_checks: bool,

    pub commit: bool,
    pub commit_message: String,
    pub checkout_branch: bool,
    pub revert_on_fail: bool,
    pub jobs: usize,
    pub worktree: bool,
    pub independent: bool,
    pub copy: Vec<String>,

    /// 0 means no limit.
    pub max_iterations: Option<u32>,
    pub max_attempts: u32,
    pub stall: u32,
    pub timeout: Duration,
    pub check_timeout: Duration,
    pub max_tokens: Option<u64>,
    pub max_cost: Option<f64>,
    pub notify: Option<String>,
}

impl Options {
    pub fn load_backlog(&self) -> Result<Backlog> {
        match &self.source {
            Source::File(format, path) => Backlog::load(*format, path),
            Source::Prompt { .. } => Ok(Backlog::single(Story {
                id: "loop".into(),
                key: text::digest(&self.instructions).into(),
                title: text::one_line(self.instructions.trim().lines().next().unwrap_or_default(), 60),
                source: text::abridged(&self.instructions, 20_000),
                ..Story::default()
            })),
        }
    }

    /// Empty for a prompt loop.
    pub fn backlog_path(&self) -> &Path {
        if let Source::File(_, path) = &self.source { path } else { Path::new("") }
    }

    pub fn is_prompt_loop(&self) -> bool {
        matches!(self.source, Source::Prompt { .. })
    }

    /// The name that the journal knows the backlog by.
    pub fn backlog_name(&self) -> String {
        match &self.source {
            Source::File(_, path) => self.stored_path(path),
            Source::Prompt { .. } => "the prompt".to_owned(),
        }
    }

    /// From the root of the working tree where possible, so that the project can be moved.
    pub(super) fn stored_path(&self, path: &Path) -> String {
        self.project
            .relative(path)
            .map_or_else(|| path.to_string_lossy().into_owned(), |path| path.to_string())
    }

    pub fn iteration_limit(&self, backlog: &Backlog) -> u32 {
        let open = backlog.stories.iter().filter(|story| !story.done).count() as u32;
        self.max_iterations.unwrap_or((3 * open).max(10))
    }

    /// The stories that this run may hand to an agent.
    pub(super) fn open_stories<'a>(&self, backlog: &'a Backlog) -> Result<Vec<&'a Story>> {
        let candidates = match &self.story {
            Some(id) => vec![backlog.find(id)?],
            None => backlog.stories.iter().collect(),
        };
        Ok(candidates.into_iter().filter(|story| !story.done && !story.human).collect())
    }
}
