//! One read-only agent call outside any run, for `plan` and `convert`.

use std::sync::Mutex;

use anyhow::{Result, bail};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::caller::AgentChain;
use super::prompts::Prompts;
use super::slot::Tree;
use super::stop::Stop;
use super::{Options, RunLock};
use crate::agent::{Request, Role};
use crate::base::locked;
use crate::journal::{Event, Reason, Stamped};
use crate::report::Reporter;
use crate::workspace::{self, Checkout};

/// Asks twice at most for an answer that fits `schema`. Whatever the agent changes is undone.
pub fn consult<T: DeserializeOwned>(
    options: &Options,
    template: &str,
    context: &Value,
    schema: &str,
    reporter: impl Reporter,
) -> Result<T> {
    let (project, caller, reporter) = (&options.project, AgentChain::default(), Mutex::new(reporter));
    let prompt = format!(
        "{}\n{}\n",
        Prompts::load(options)?.render(template, context)?,
        crate::base::text::fenced(schema, "json")
    );
    let emit = |event| locked(&reporter).report(&Stamped::now(event));
    let agent = caller.agents(options)?.implementer.name();
    let _session = RunLock::open(project)?;
    let mut slot = Tree::in_users_tree(Checkout::open(project.clone(), &[])?, Default::default());
    let (before, logs) = (slot.checkout.recent_snapshot()?, project.new_logs_folder());
    slot.checkout.keep_exact(&slot.checkout.objects.diff(&slot.checkout.head_tree()?, &before.tree)?)?;
    emit(Event::Note { message: format!("Asking {agent}, read-only.") });

    for number in 1..=2 {
        let mut env = workspace::agent_environment(project.config()?, false);
        env.extend([
            ("RALPH_STORY_ID", "plan".to_owned()),
            ("RALPH_ATTEMPT", number.to_string()),
            ("RALPH_ITERATION", "0".to_owned()),
        ]);
        let request = Request {
            role: Role::Plan,
            prompt: &prompt,
            dir: &project.dir,
            env: &env,
            schema: Some(schema),
            model: None,
            checks: &[],
            images: &[],
            sealed: &[project.scratch()],
            log_stem: &logs.join(format!("plan-{number}")),
        };
        let reply = caller.call(options, &"plan".into(), &request, &emit);
        let after = slot.checkout.snapshot()?;
        let written = slot.checkout.objects.diff(&before.tree, &after.tree)?;
        slot.undo("plan", "written while an agent studied the project", &before.tree, &written)?;
        if let Some(answer) = reply?.answer.and_then(|answer| serde_json::from_value(answer).ok()) {
            return Ok(answer);
        }
    }
    bail!(Stop::resumable(
        Reason::Blocked,
        format!("{agent} gave no usable answer, twice; its logs are in {}", logs.display())
    ))
}
