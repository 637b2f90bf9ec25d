//! Read-only agent calls outside any run, for `plan`, `convert`, `init`, `add` and the audit.

use std::cell::RefCell;

use super::RunLock;
use crate::attempt::{Context, Host, Progress, Tools};
use crate::journal::{Event, Stamped};
use crate::report::Reporter;
use crate::settings::Options;
use crate::stop::{self, Reason, Stop};
use crate::tree::{Nobody, Tree};
use crate::workspace;

/// Gives `ask` the project's tree and its agent. `None` from it means that the agent gave no usable answer.
pub fn consult<T>(
    options: &Options,
    reporter: impl Reporter,
    ask: impl FnOnce(&mut Context) -> stop::Result<Option<T>>,
) -> stop::Result<T> {
    let project = &options.project;
    let agents = options.find_agents()?;
    let agent = agents.implementer().name();
    let _lock = RunLock::take(project)?;

    let reporter = RefCell::new(reporter);
    let listener = |progress| {
        reporter.borrow_mut().report(&Stamped::now(Event::of_progress(Some("plan".into()), progress)))
    };
    let host = Host::new(project, false)?;
    let tools = Tools {
        agents: Some(&agents),
        env: workspace::agent_environment(project.config()?, false),
        logs: project.new_logs_folder(),
        ..Tools::new(&host, &listener)
    };
    let mut tree = Tree::in_use(project, Default::default(), Default::default())?;
    tree.begin_here()?;
    let mut cx = Context { tree: &mut tree, owner: &mut Nobody, tools };
    cx.tools.tell(Progress::Note("Asking the agent, read-only.".to_owned()));
    ask(&mut cx)?.ok_or_else(|| {
        let message =
            format!("{agent} gave no usable answer, twice; its logs are in {}", cx.tools.logs.display());
        Stop::resumable(Reason::Blocked, message).into()
    })
}
