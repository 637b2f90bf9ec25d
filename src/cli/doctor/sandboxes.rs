//! Trying the gates where a run would have them run: in the agent's sandbox, and under `--confine-checks`.

use anyhow::Result;

use super::Findings;
use crate::agent::Agent;
use crate::base::text;
use crate::journal::Lock;
use crate::process::confine::Confinement;
use crate::process::watchdog::Watchdog;
use crate::process::{Cancel, Child, Ending, Transcript};
use crate::settings::Options;
use crate::verify::{self, Runner};

/// How systems and toolchains say that they may not write somewhere.
const READ_ONLY: [&str; 3] = ["read-only file system", "erofs", "operation not permitted (os error 1)"];

pub(super) fn try_gates(findings: &mut Findings, options: &Options) -> Result<()> {
    let project = &options.project;
    let gates = options.tooling().combined();
    let commands = gates.values().chain(&options.verifying.basic.checks);
    let commands: Vec<_> =
        commands.filter(|command| verify::missing_tool(command, &project.dir).is_none()).collect();
    if commands.is_empty() {
        return Ok(());
    }
    // What the gates wrote would become part of the live run's story.
    if Lock::holder(&project.scratch()).is_some() {
        findings.lacks(false, "sandbox", "the gates are not tried there while a run is live", "");
        return Ok(());
    }
    let _watchdog = Watchdog::start()?;
    let agent = Agent::new(options.agents.implementer.clone()).ok();
    let agent_sandbox = agent.as_ref().map(|agent| agent.trial_sandbox(&project.dir)).transpose()?.flatten();
    let confinement = options.verifying.confine_checks.then(|| Confinement::new(&project.dir).ok()).flatten();
    let (cancel, timeout) = (&Cancel::default(), options.limits.check_timeout());
    let check = |confinement, command: &str| {
        Runner { project, env: Vec::new(), timeout, confinement, cancel }.child(command)
    };
    let run = |child: Child| -> Result<Option<String>> {
        let mut output = Transcript::default();
        let ending = child.timeout(timeout).transcribe(&mut output)?;
        Ok((ending != Ending::Exited(0)).then(|| format!("{ending}\n{}", output.finish())))
    };

    for command in commands {
        let in_agents = agent
            .as_ref()
            .zip(agent_sandbox.as_ref())
            .map(|(agent, sandbox)| (format!("in {}", agent.name()), sandbox.child(command), Some(agent)));
        let confined =
            confinement.as_ref().map(|it| ("when confined".to_owned(), check(Some(it), command), None));
        for (place, child, agent) in in_agents.into_iter().chain(confined) {
            match run(child)? {
                None => findings.ok(&place, &format!("{command} passes")),
                Some(_) if run(check(None, command))?.is_some() => {
                    findings.lacks(false, &place, &format!("{command} fails, but so it does outside"), "");
                }
                Some(output) => {
                    let (sign, fix) = diagnosis(&output, agent);
                    let detail =
                        format!("{command} fails only in the sandbox: {}", text::one_line(&sign, 300));
                    findings.lacks(true, &place, &detail, fix);
                }
            }
        }
    }
    Ok(())
}

/// The words that show why a command failed in the sandbox of this agent, or in ours, and what would help.
fn diagnosis(output: &str, agent: Option<&Agent>) -> (String, &'static str) {
    let refused_write =
        output.lines().find(|line| READ_ONLY.iter().any(|sign| line.to_lowercase().contains(sign)));
    let fix = match (agent, refused_write) {
        (None, _) => {
            "make it write inside the project or $TMPDIR, or set confine_checks = false in ralph-flow.toml"
        }
        (Some(_), Some(_)) => {
            "make it write inside the project, or set agent_args = ['--add-dir=FOLDER'] in ralph-flow.toml"
        }
        (Some(agent), None) if agent.is_offline() => {
            "let it use sockets, local ones too: --network, or network = true in ralph-flow.toml"
        }
        (Some(_), None) => {
            "if this machine is itself a sandbox, set sandbox = 'danger-full-access' in ralph-flow.toml"
        }
    };
    (refused_write.map_or_else(|| text::safe_tail(output, 300), str::to_owned), fix)
}
