//! Trying the gates where a run would have them run: in the agent's sandbox, and in our own.

use std::cell::RefCell;

use anyhow::Result;

use super::Checkup;
use crate::agent::Agent;
use crate::attempt::{CheckPhase, Host, Progress, Tools};
use crate::base::text;
use crate::engine::users_code;
use crate::journal::Lock;
use crate::process::watchdog::Watchdog;
use crate::process::{Ending, Transcript};
use crate::settings::Options;
use crate::stop;
use crate::verify::{self, Check};

/// How systems and toolchains say that they may not write somewhere.
const READ_ONLY: [&str; 3] = ["read-only file system", "erofs", "operation not permitted (os error 1)"];

pub(super) fn try_gates(checkup: &mut Checkup, options: &Options) -> Result<()> {
    let project = &options.project;
    let gates = options.tooling().combined();
    let commands = gates.values().chain(&options.verifying.basic.checks);
    let commands: Vec<_> =
        commands.filter(|command| verify::missing_tool(command, &project.dir).is_none()).collect();
    if commands.is_empty() {
        return Ok(());
    }
    // Files that the gates wrote would become part of the change of the live run's story.
    if Lock::holder(&project.scratch()).is_some() {
        checkup.lacks(false, "sandbox", "the gates are not tried there while a run is live", "");
        return Ok(());
    }
    let _watchdog = Watchdog::start()?;
    let agent = Agent::new(options.agents.implementer.clone()).ok();
    let agent_sandbox = agent.as_ref().map(|agent| agent.trial_sandbox(&project.dir)).transpose()?.flatten();
    let (host, timeout, remarks) =
        (Host::new(project), options.limits.check_timeout(), RefCell::new(Vec::new()));
    let listener = |progress| {
        if let Progress::Remark(remark) = progress {
            remarks.borrow_mut().push(remark)
        }
    };
    let tools = Tools { code: users_code::find(options), ..Tools::new(&host, &listener) };
    for command in commands {
        let result =
            stop::as_value(tools.run_check(project, &Check::new(command), timeout, CheckPhase::Baseline, ""));
        let passes = matches!(&result, Ok(Ok(result)) if result.passed);
        match (result, remarks.take().pop()) {
            (Err(why), _) => checkup.lacks(true, "when confined", &format!("{why:#}"), ""),
            (_, Some(remark)) => checkup.lacks(false, "when confined", &remark, ""),
            _ if passes => checkup.ok("as a check", &format!("{command} passes")),
            _ => checkup.lacks(false, "as a check", &format!("{command} fails"), ""),
        }
        let Some((agent, sandbox)) = agent.as_ref().zip(agent_sandbox.as_ref()) else { continue };
        let (place, mut output) = (format!("in {}", agent.name()), Transcript::default());
        let (shell, arguments) = verify::script::invocation(command);
        match sandbox.child(&shell, &arguments).timeout(timeout).transcribe(&mut output)? {
            Ending::Exited(0) => checkup.ok(&place, &format!("{command} passes")),
            _ if !passes => {
                checkup.lacks(false, &place, &format!("{command} fails, but so it does outside"), "")
            }
            ending => {
                let (sign, fix) = diagnosis(&format!("{ending}\n{}", output.finish()), agent);
                let detail = format!("{command} fails only in the sandbox: {}", text::one_line(&sign, 300));
                checkup.lacks(true, &place, &detail, fix);
            }
        }
    }
    Ok(())
}

/// The words that show why a command failed in the sandbox of this agent, and what would help.
fn diagnosis(output: &str, agent: &Agent) -> (String, &'static str) {
    let refused_write =
        output.lines().find(|line| READ_ONLY.iter().any(|sign| line.to_lowercase().contains(sign)));
    let fix = match refused_write {
        Some(_) => {
            "make it write inside the project, or set agent_args = ['--add-dir=FOLDER'] in ralph-flow.toml"
        }
        None if agent.is_offline() => {
            "let it use sockets, local ones too: --network, or network = true in ralph-flow.toml"
        }
        None => "if this machine is itself a sandbox, set sandbox = 'danger-full-access' in ralph-flow.toml",
    };
    (refused_write.map_or_else(|| text::safe_tail(output, 300), str::to_owned), fix)
}
