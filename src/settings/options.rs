//! What a run is asked to do.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::file::FileConfig;
use super::flags::{GitArgs, LimitArgs, OutputArgs, RemoteArgs, VerifyArgs};
use crate::agent::{AgentChain, Budget, Lineup};
use crate::attempt::{Installs, Rules, Task, Templates};
use crate::backlog::{Backlog, Format, Story};
use crate::base::text;
use crate::git::Project;
use crate::stop::{self, Stop};
use crate::toolchain::Tooling;
use crate::toolchain::gate::Gate;
use crate::tree::Copying;
use crate::verify;

/// What the default limit on iterations allows for each open story.
pub const ITERATIONS_PER_STORY: u32 = 3;
pub const DEFAULT_ITERATIONS: u32 = 10;

/// What the journal knows the backlog of any prompt loop by.
pub const PROMPT_NAME: &str = "the prompt";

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
    pub agents: Lineup,
    pub verifying: VerifyArgs,
    pub git: GitArgs,
    pub remote: RemoteArgs,
    pub limits: LimitArgs,
    pub output: OutputArgs,
    pub config: FileConfig,
}

impl Options {
    pub fn load_backlog(&self) -> Result<Backlog> {
        match &self.source {
            Source::File(format, path) => Backlog::load(format, path),
            Source::Prompt { .. } => Ok(Backlog::of(vec![Story {
                id: "loop".into(),
                key: text::digest(&self.instructions).into(),
                title: text::unmasked_one_line(
                    self.instructions.trim().lines().next().unwrap_or_default(),
                    60,
                ),
                source: text::abridged(&self.instructions, 20_000),
                ..Story::default()
            }])),
        }
    }

    pub fn backlog_file(&self) -> Option<&Path> {
        if let Source::File(_, path) = &self.source { Some(path) } else { None }
    }

    /// The path of the backlog's file, which is empty for a prompt loop.
    pub fn backlog_path(&self) -> &Path {
        self.backlog_file().unwrap_or(Path::new(""))
    }

    /// The name that the journal knows the backlog by.
    pub fn backlog_name(&self) -> String {
        self.backlog_file().map_or(PROMPT_NAME.to_owned(), |path| self.project.stored_path(path))
    }

    /// The most attempts that the run may make. 0 means no limit.
    pub fn iteration_limit(&self, backlog: &Backlog) -> u32 {
        let open = backlog.open().count() as u32;
        self.limits.basic.max_iterations.unwrap_or((ITERATIONS_PER_STORY * open).max(DEFAULT_ITERATIONS))
    }

    /// What goes into the copies that stories work in. `None` if they work in place, as a prompt loop does.
    pub fn copying(&self) -> Option<Copying> {
        let is_in_place =
            self.git.in_place || (matches!(self.source, Source::Prompt { .. }) && !self.git.worktree);
        (!is_in_place).then(|| Copying {
            named: self.config.copy.clone(),
            may_leave_data: self.git.worktree,
            only_commits: self.remote.temporal.is_some(),
        })
    }

    pub fn splits_stories(&self) -> bool {
        self.limits.auto_split && self.prd_to_write().is_ok()
    }

    /// The PRD's path, for a command that writes stories. Other tools' files are only ever marked.
    pub fn prd_to_write(&self) -> Result<&Path> {
        let Source::File(Format::Prd, path) = &self.source else {
            bail!(
                "{} is another tool's backlog, in which ralph-flow only marks stories; write them with that tool, or name a JSON file with --prd",
                self.backlog_name()
            );
        };
        Ok(path)
    }

    /// The stories that this run may hand to an agent.
    pub fn open_stories<'a>(&self, backlog: &'a Backlog) -> Result<Vec<&'a Story>> {
        let candidates = match &self.story {
            Some(id) => vec![backlog.find(id)?],
            None => backlog.stories.iter().collect(),
        };
        Ok(candidates.into_iter().filter(|story| story.is_open() && !backlog.needs_person(story)).collect())
    }

    /// How this backlog's stories are judged.
    pub fn rules(&self, backlog: &Backlog) -> Rules {
        let Self { verifying, config, .. } = self;
        let task = match &self.source {
            Source::File(..) => Task::Story,
            Source::Prompt { promise } => Task::Prompt { promise: promise.clone() },
        };
        Rules {
            task,
            always: config.always.clone().unwrap_or(vec![Gate::Typecheck, Gate::Test]),
            checks: [&verifying.basic.checks[..], &backlog.verify].concat(),
            declared: backlog.declared.clone(),
            gates: config.gates.clone(),
            browser: config.browser.clone(),
            setup: config.setup.clone().filter(|command| !command.trim().is_empty()),
            installs: match config.setup {
                Some(_) => Installs::Never,
                None if self.agents.implementer.may_use_network() => Installs::WithScripts,
                None => Installs::WithoutScripts,
            },
            has_reviewer: self.agents.reviewer.is_some(),
            strict: verifying.strict,
            allow_test_edits: verifying.basic.allow_test_edits,
            proof: verifying.proof.unwrap_or_default(),
            check_timeout: self.limits.check_timeout(),
        }
    }

    /// The tooling of the project as it is now.
    pub fn tooling(&self) -> Tooling {
        self.rules(&Backlog::default()).tooling_in(&self.project.dir)
    }

    pub fn templates(&self) -> Result<Templates> {
        Templates::load(&self.project.dir, self.config.commit_message.as_deref())
    }

    pub fn budget(&self) -> Budget {
        Budget { tokens: self.limits.max_tokens, cost_usd: self.limits.max_cost }
    }

    /// Finds the agents, and tries their sandboxes.
    pub fn find_agents(&self) -> stop::Result<AgentChain> {
        let agents = AgentChain::new(&self.agents, self.budget())?;
        // A missing reviewer or fallback would otherwise show only after paid work.
        let mut commands = self.agents.all().skip(1).filter_map(|config| config.program.command());
        if let Some(program) =
            commands.find_map(|command| verify::missing_program(command, &self.project.dir))
        {
            return Err(Stop::unavailable(format!("`{program}` is not installed, or not on PATH.")).into());
        }
        Ok(agents)
    }
}
