//! Read-only agent calls that are no part of a run, for `plan`, `convert`, `init`, `add` and the audit.

use std::cell::RefCell;

use anyhow::Context as _;

use crate::agent::AgentChain;
use crate::attempt::{Context, Host, Progress, Tools};
use crate::engine::RunLock;
use crate::git;
use crate::journal::{Event, Lock, Stamped};
use crate::report::Reporter;
use crate::settings::Options;
use crate::stop::{self, Reason, Stop};
use crate::tree::{InUse, Nobody, Tree, Unwatched};

/// The project's agent, which keeps its conversations from one call to the next.
pub struct Consultant<'a> {
    pub options: &'a Options,
    agents: AgentChain,
}

impl<'a> Consultant<'a> {
    pub fn find(options: &'a Options) -> stop::Result<Self> {
        Ok(Self { options, agents: options.find_agents()? })
    }

    /// Calls `ask` with the project's tree and its agent. `ask` returns `None` if the agent gave no usable answer, and
    /// that becomes a stop.
    pub fn ask<T>(
        &self,
        reporter: impl Reporter,
        ask: impl FnOnce(&mut Context) -> stop::Result<Option<T>>,
    ) -> stop::Result<T> {
        let project = &self.options.project;
        let scratch = tempfile::tempdir().context("cannot create a temporary folder")?;
        let lock = (!Lock::is_held_by_run(&project.scratch())).then(|| RunLock::take(project)).transpose()?;
        let mut tree: Box<dyn Tree> = match lock {
            Some(_) => Box::new(InUse::open(project, Default::default(), &Default::default())?),
            None => Box::new(Unwatched::open(project, scratch.path())?),
        };
        let reporter = RefCell::new(reporter);
        let listener = |progress| {
            if let Some(event) = Event::of_progress(Some("plan".into()), progress) {
                reporter.borrow_mut().report(&Stamped::now(event));
            }
        };
        let host = Host::new(project);
        let tools = Tools {
            agents: Some(&self.agents),
            env: git::agent_environment(project.config()?, false),
            logs: git::logs::new_folder(project),
            ..Tools::new(&host, &listener)
        };
        let mut cx = Context { tree: &mut *tree, owner: &mut Nobody, tools };
        cx.tools.tell(Progress::Note("Asking the agent, read-only.".to_owned()));
        ask(&mut cx)?.ok_or_else(|| {
            let (agent, logs) = (self.agents.implementer().name(), cx.tools.logs.display());
            Stop::resumable(
                Reason::Blocked,
                format!("{agent} gave no usable answer, twice; its logs are in {logs}"),
            )
            .into()
        })
    }
}
