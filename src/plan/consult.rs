//! One read-only agent call outside any run, for `plan` and `convert`.

use std::cell::RefCell;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::agent::{Request, Role};
use crate::attempt::{Context, Host, Progress, Tools};
use crate::base::text;
use crate::engine::RunLock;
use crate::journal::{Event, Stamped};
use crate::report::Reporter;
use crate::settings::Options;
use crate::stop::{self, Reason, Stop};
use crate::tree::{Author, Nobody, Tree, Writes};
use crate::workspace;

/// Asks twice at most for an answer that fits `schema`. Whatever the agent changes is undone.
pub fn consult<T: DeserializeOwned>(
    options: &Options,
    template: &str,
    context: &Value,
    schema: &str,
    reporter: impl Reporter,
) -> stop::Result<T> {
    let project = &options.project;
    let prompt =
        format!("{}\n{}\n", options.templates()?.render(template, context)?, text::fenced(schema, "json"));
    let agents = options.find_agents()?;
    let agent = agents.implementer.name();
    let _lock = RunLock::take(project)?;

    let reporter = RefCell::new(reporter);
    let listener = |progress| {
        reporter.borrow_mut().report(&Stamped::now(Event::of_progress(Some("plan".into()), progress)))
    };
    let host = Host::new(project, false)?;
    let mut env = workspace::agent_environment(project.config()?, false);
    env.extend([("RALPH_STORY_ID", "plan".to_owned()), ("RALPH_ITERATION", "0".to_owned())]);
    let tools =
        Tools { agents: Some(&agents), logs: project.new_logs_folder(), ..Tools::new(&host, &listener) };
    let mut tree = Tree::in_use(project, Default::default(), Default::default())?;
    tree.begin_here()?;
    let mut cx = Context { tree: &mut tree, owner: &mut Nobody, tools };
    cx.tools.tell(Progress::Note(format!("Asking {agent}, read-only.")));

    for number in 1..=2 {
        let writes = Writes::Undo(Author::Planner);
        let (reply, _) = cx.watch(writes, |tools, project| {
            tools.call_agent(&Request {
                role: Role::Plan,
                prompt: &prompt,
                dir: &project.dir,
                env: &[&env[..], &[("RALPH_ATTEMPT", number.to_string())]].concat(),
                schema: Some(schema),
                model: None,
                checks: &[],
                images: &[],
                sealed: &[project.scratch()],
                log_stem: &tools.logs.join(format!("plan-{number}")),
                cancel: tools.cancel.clone(),
            })
        })?;
        if let Some(answer) = reply?.answer.and_then(|answer| serde_json::from_value(answer).ok()) {
            return Ok(answer);
        }
    }
    let message =
        format!("{agent} gave no usable answer, twice; its logs are in {}", cx.tools.logs.display());
    Err(Stop::resumable(Reason::Blocked, message).into())
}
