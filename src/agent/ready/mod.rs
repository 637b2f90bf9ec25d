//! An agent that has been found: what it may do, and what the run has learnt of it.

mod call;
mod seeds;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock};

use anyhow::{Result, bail};

use self::seeds::Seeds;
use super::cli::acp::Acp;
use super::cli::custom::{self, Custom};
use super::cli::{Cli, Permission};
use super::commands::{self, TrialSandbox};
use super::facts::{Confinement, Output};
use super::sessions::Sessions;
use super::{AgentConfig, AgentKind, Program, Reply, Role, SandboxMode, Unavailable, Window, doctor};
use crate::base::relocation::Relocation;

/// An agent that is ready to be called. It remembers its fallbacks for the run.
pub struct Agent {
    config: AgentConfig,
    backend: Backend,
    program: PathBuf,
    sandbox_fault: OnceLock<Option<String>>,
    fallback: AtomicBool,
    unknown_models: Mutex<Vec<String>>,
    /// The names of the extras that its version has refused.
    refused: Mutex<HashSet<String>>,
    sessions: Mutex<Sessions>,
    seeds: Mutex<Seeds>,
}

enum Backend {
    Known(AgentKind),
    Custom(Custom),
    Acp(Acp),
}

impl Agent {
    /// Fails with [`Unavailable`] if the agent is not installed, or can't be confined as asked.
    pub fn new(config: AgentConfig) -> Result<Self> {
        let kind = match &config.program {
            Program::Shell(script) if script.trim().is_empty() => {
                bail!("the agent's command is empty; give a command that reads the prompt on stdin")
            }
            Program::Shell(script) => {
                let backend = Backend::Custom(Custom(script.clone()));
                return Self::at(custom::SHELL.into(), backend, config);
            }
            Program::Acp(script) => {
                let backend = Backend::Acp(Acp(Custom(script.clone())));
                return Self::at(custom::SHELL.into(), backend, config);
            }
            Program::Known(kind) => *kind,
            Program::Auto => installed_kind()?,
        };
        if kind.cli().facts().confinement == Confinement::None && !config.dangerous {
            bail!(
                "{kind} has no sandbox; pass --dangerous to let it do all that you can, or use codex or claude"
            );
        }
        let missing = || Unavailable(format!("{}; {}", doctor::absence(kind), doctor::installation(kind)));
        Self::at(kind.locate().ok_or_else(missing)?, Backend::Known(kind), config)
    }

    fn at(program: PathBuf, backend: Backend, config: AgentConfig) -> Result<Self> {
        let agent = Self {
            config,
            backend,
            program,
            sandbox_fault: Default::default(),
            fallback: Default::default(),
            unknown_models: Default::default(),
            refused: Default::default(),
            sessions: Default::default(),
            seeds: Default::default(),
        };
        match (agent.cli().facts().confinement, agent.granted()) {
            (Confinement::None, _) | (_, Permission::Full | Permission::Dangerous) => return Ok(agent),
            (Confinement::Sandbox, _) => {
                if let Some(why) = agent.sandbox_fault() {
                    let name = agent.name();
                    let fix = doctor::SANDBOX_FIX;
                    bail!(Unavailable(format!("{name} can't start its sandbox ({why}); {fix}")));
                }
            }
            (Confinement::SandboxOrRules, Permission::ReadOnly) => {}
            (Confinement::SandboxOrRules, _) => agent.fallback.store(agent.sandbox_fault().is_some(), SeqCst),
        }
        Ok(agent)
    }

    pub fn name(&self) -> String {
        self.cli().facts().name.to_owned()
    }

    /// What the user should hear before the first call.
    pub fn warnings(&self) -> Vec<String> {
        let facts = self.cli().facts();
        let name = self.name();
        let key = facts.billed_key.filter(|key| std::env::var_os(key).is_some_and(|value| !value.is_empty()));
        let billing = key.map(|key| {
            format!("{key} is set, so {name} will bill that API key; unset it to use a subscription")
        });
        let fault = self.sandbox_fault.get().and_then(Option::as_ref);
        let restricted = fault.filter(|_| facts.confinement == Confinement::SandboxOrRules);
        let no_tools = (self.config.browser_tools && facts.confinement == Confinement::None).then(|| {
            format!("--browser-tools is ignored for {name}; add Playwright MCP to its own settings")
        });
        let no_effort = (!self.config.efforts.is_empty() && !facts.takes_effort)
            .then(|| format!("--effort is ignored for {name}"));
        [billing, restricted.map(|why| self.restriction(why)), no_tools, no_effort]
            .into_iter()
            .flatten()
            .collect()
    }

    pub fn reports_tokens(&self) -> bool {
        matches!(self.cli().facts().output, Output::Events | Output::OpenEndedEvents)
    }

    pub fn reports_cost(&self) -> bool {
        self.cli().facts().reports_cost
    }

    /// Whether `--max-usage` is given, although the agent does not report how much of a window is used.
    pub(super) fn cannot_honour_max_usage(&self) -> bool {
        self.config.max_usage.is_some() && !self.cli().facts().reports_windows
    }

    /// Of the windows that have reached `--max-usage`, the last to reset.
    pub(super) fn used_up(&self, reply: &Reply) -> Option<Window> {
        let most = self.config.max_usage?;
        let filed = reply.conversation.iter().flat_map(|id| self.cli().windows_after(id));
        let windows = reply.windows.iter().copied().chain(filed);
        windows.filter(|window| window.used_percent >= most).max_by_key(|window| window.resets)
    }

    /// Whether it is sandboxed with no network.
    pub fn is_offline(&self) -> bool {
        self.is_confined() && !self.config.network
    }

    pub(super) fn is_confined(&self) -> bool {
        self.has_sandbox() && matches!(self.granted(), Permission::ReadOnly | Permission::Workspace)
    }

    /// Its name, and its model if one was chosen.
    pub(super) fn title(&self) -> String {
        self.config.model.as_ref().map_or(self.name(), |model| format!("{} with {model}", self.name()))
    }

    pub(super) fn program(&self) -> Program {
        match self.backend {
            Backend::Known(kind) => Program::Known(kind),
            _ => self.config.program.clone(),
        }
    }

    /// Whether both agents have the same program and model, and so meet the same limits.
    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        self.program() == other.program() && self.config.model == other.config.model
    }

    fn has_sandbox(&self) -> bool {
        self.cli().facts().confinement != Confinement::None
    }

    /// A sandbox in which to try commands as an implementer would run them, without a model. `None` if there is none.
    pub fn trial_sandbox<'a>(&'a self, dir: &'a Path) -> Result<Option<TrialSandbox<'a>>> {
        if self.granted() != Permission::Workspace || !self.has_sandbox() || self.sandbox_fault().is_some() {
            return Ok(None);
        }
        TrialSandbox::new(self.cli(), &self.program, dir, &self.config)
    }

    /// The variables that let checks find the packages which this agent downloads, since those go to caches of its own.
    pub fn cache_variables(
        &self,
        dir: &Path,
        relocation: Option<&Relocation>,
    ) -> Vec<(&'static str, String)> {
        let downloads = self.config.network
            && self.has_sandbox()
            && self.access(Role::Implement) == Permission::Workspace;
        if !downloads {
            return Vec::new();
        }
        commands::caches(dir, relocation, true).unwrap_or_default().variables
    }

    fn restriction(&self, why: &str) -> String {
        format!(
            "{} can't use its sandbox ({why}), so it may only edit files and run the story's checks; \
             `ralph-flow doctor` has the fix",
            self.name()
        )
    }

    fn cli(&self) -> &dyn Cli {
        match &self.backend {
            Backend::Known(kind) => kind.cli(),
            Backend::Custom(custom) => custom,
            Backend::Acp(acp) => acp,
        }
    }

    fn sandbox_fault(&self) -> Option<&String> {
        self.sandbox_fault.get_or_init(|| self.cli().sandbox_fault(&self.program)).as_ref()
    }

    /// What the user allows an implementer.
    fn granted(&self) -> Permission {
        match self.config.sandbox {
            _ if self.config.dangerous => Permission::Dangerous,
            SandboxMode::ReadOnly => Permission::ReadOnly,
            SandboxMode::WorkspaceWrite => Permission::Workspace,
            SandboxMode::DangerFullAccess => Permission::Full,
        }
    }

    fn access(&self, role: Role) -> Permission {
        // Where its sandbox can't start, a read-only Codex can't even read, so it gets an implementer's access. `new`
        // has refused that case unless the user waived the sandbox.
        let is_blind =
            || self.cli().facts().confinement == Confinement::Sandbox && self.sandbox_fault().is_some();
        if role == Role::Implement || is_blind() { self.granted() } else { Permission::ReadOnly }
    }
}

fn installed_kind() -> Result<AgentKind, Unavailable> {
    AgentKind::by_default().ok_or_else(|| {
        let [codex, claude] = [AgentKind::Codex, AgentKind::Claude].map(|kind| kind.cli().facts().package);
        Unavailable(format!(
            "neither codex nor claude is on PATH; run `npm install -g {codex}` or `npm install -g {claude}`, \
             or name another agent with --agent-cmd"
        ))
    })
}
