//! Launching an agent, and launching it again where a fallback can fix the failure.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock};

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::cli::custom::{self, Custom};
use super::cli::{Access, Cli, Confinement, Fallback, Launch, Output, Schema};
use super::fault::{Cause, Fault};
use super::placeholders::SandboxPlaceholders;
use super::stream::Stream;
use super::{Activity, Config, Kind, Outcome, Program, Reply, Request, Role, Sandbox, Unavailable};
use super::{answer, doctor};
use crate::base::{files, locked};
use crate::process::{Child, Ending, Transcript, confine};

/// An agent that is ready to be called. It remembers its fallbacks for the run.
pub struct Agent {
    config: Config,
    backend: Backend,
    program: PathBuf,
    caches: Vec<PathBuf>,
    sandbox_fault: OnceLock<Option<String>>,
    fallback: AtomicBool,
    unknown_models: Mutex<Vec<String>>,
}

enum Backend {
    Known(Kind),
    Custom(Custom),
}

impl Agent {
    /// Fails with [`Unavailable`] if the agent is not installed, or can't be confined as asked.
    pub fn new(config: Config) -> Result<Self> {
        let kind = match &config.program {
            Program::Shell(script) if script.trim().is_empty() => {
                bail!("the agent's command is empty; give a command that reads the prompt on stdin")
            }
            Program::Shell(script) => {
                let backend = Backend::Custom(Custom(script.clone()));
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

    fn at(program: PathBuf, backend: Backend, config: Config) -> Result<Self> {
        let mut agent = Self {
            config,
            backend,
            program,
            caches: Vec::new(),
            sandbox_fault: Default::default(),
            fallback: Default::default(),
            unknown_models: Default::default(),
        };
        match (agent.cli().facts().confinement, agent.granted()) {
            (Confinement::None, _) | (_, Access::Full | Access::Dangerous) => return Ok(agent),
            (Confinement::Sandbox, _) => {
                if let Some(why) = agent.sandbox_fault() {
                    let name = agent.name();
                    let fix = doctor::SANDBOX_FIX;
                    bail!(Unavailable(format!("{name} can't start its sandbox ({why}); {fix}")));
                }
            }
            (Confinement::SandboxOrRules, Access::ReadOnly) => {}
            (Confinement::SandboxOrRules, _) => agent.fallback.store(agent.sandbox_fault().is_some(), SeqCst),
        }
        if agent.config.network {
            agent.caches = confine::package_caches();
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
        [billing, restricted.map(|why| self.restriction(why)), no_tools].into_iter().flatten().collect()
    }

    pub fn reports_tokens(&self) -> bool {
        self.cli().facts().output != Output::Text
    }

    pub fn reports_cost(&self) -> bool {
        self.cli().facts().reports_cost
    }

    /// Whether it is sandboxed with no network.
    pub fn is_offline(&self) -> bool {
        let is_confined = matches!(self.granted(), Access::ReadOnly | Access::Workspace);
        is_confined && self.cli().facts().confinement != Confinement::None && !self.config.network
    }

    /// Fails only if our own files can't be written, or the system can't start a process.
    pub fn call(&self, request: &Request, observe: &dyn Fn(Activity)) -> Result<Reply> {
        let schema = request.schema.map(|text| schema(text, request.log_stem)).transpose()?;
        loop {
            let is_known =
                |model: &&str| !locked(&self.unknown_models).iter().any(|unknown| unknown == model);
            let launch = Launch {
                config: &self.config,
                request,
                access: self.access(request.role),
                model: self.config.model.as_deref().or(request.model.filter(is_known)),
                schema: schema.as_ref(),
                caches: &self.caches,
                fallback: self.fallback.load(SeqCst),
            };
            let mut stream = Stream::new(self.cli(), request.dir, observe);
            let ending = match self.launch(&launch, &mut stream)? {
                Ok(ending) => ending,
                Err(why) => return Ok(Reply { outcome: why, ..stream.finish(Ending::Dismissed) }),
            };
            if stream.fault(ending).is_some_and(|fault| self.fall_back(&fault, &launch, observe)) {
                continue;
            }
            let mut reply = stream.finish(ending);
            reply.answer =
                schema.and_then(|schema| answer::find(reply.answer.take(), &reply.message, &schema.json));
            return Ok(reply);
        }
    }

    /// How it ended, or why it could not start.
    fn launch(&self, launch: &Launch, stream: &mut Stream) -> Result<Result<Ending, Outcome>> {
        let cli = self.cli();
        let request = launch.request;
        let prompt = beside(request.log_stem, "prompt.md");
        files::store(&prompt, request.prompt.as_bytes())?;
        if let Some(schema) = launch.schema {
            files::store(&schema.file, answer::all_required(schema.json.clone()).to_string().as_bytes())?;
        }
        let child = Child::new(&self.program)
            .args(cli.arguments(launch))
            .dir(request.dir)
            .envs(request.env)
            .env("RALPH_ROLE", request.role.to_string())
            .stdin(&prompt)
            .cancelled_by(&request.cancel)
            .timeout(self.config.timeout)
            .idle_timeout(self.config.idle_timeout);
        let _placeholders = (cli.facts().confinement != Confinement::None)
            .then(|| SandboxPlaceholders::expect_in(request.dir));
        let mut log = Transcript::logged(&beside(request.log_stem, "log"));
        let ending = cli.environment(launch, child).listen(&mut |line| {
            log.push(line.text);
            stream.hear(&line)
        });
        log.finish();
        let failed = || format!("cannot start {} in {}", self.program.display(), request.dir.display());
        match ending {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {
                Ok(Err(Outcome::Unavailable(format!("{} ({error}); check that both exist", failed()))))
            }
            ending => ending.map(Ok).with_context(failed),
        }
    }

    /// Arranges for the next launch to avoid this fault, if there is a way that is no less confined.
    fn fall_back(&self, fault: &Fault, launch: &Launch, observe: &dyn Fn(Activity)) -> bool {
        let has_fallback = launch.access == Access::Workspace && !launch.fallback;
        if has_fallback && let Some(fallback) = self.cli().fallback_for(fault) {
            let is_first = !self.fallback.swap(true, SeqCst);
            if is_first && let Fallback::Restricted(why) = fallback {
                observe(Activity::Warning(self.restriction(&why)));
            }
            return true;
        }
        let storys_model = launch.model.filter(|_| self.config.model.is_none());
        let Some(model) = storys_model.filter(|_| fault.cause == Cause::Model) else { return false };
        locked(&self.unknown_models).push(model.to_owned());
        let name = self.name();
        observe(Activity::Warning(format!("{name} does not know the model `{model}`; using its default")));
        true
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
        }
    }

    fn sandbox_fault(&self) -> Option<&String> {
        self.sandbox_fault.get_or_init(|| self.cli().sandbox_fault(&self.program)).as_ref()
    }

    /// What the user allows an implementer.
    fn granted(&self) -> Access {
        match self.config.sandbox {
            _ if self.config.dangerous => Access::Dangerous,
            Sandbox::ReadOnly => Access::ReadOnly,
            Sandbox::WorkspaceWrite => Access::Workspace,
            Sandbox::DangerFullAccess => Access::Full,
        }
    }

    fn access(&self, role: Role) -> Access {
        // Without its sandbox, a read-only Codex can't even read. `new` has refused that case
        // unless the user waived the sandbox.
        let is_blind =
            || self.cli().facts().confinement == Confinement::Sandbox && self.sandbox_fault().is_some();
        if role == Role::Implement || is_blind() { self.granted() } else { Access::ReadOnly }
    }
}

fn installed_kind() -> Result<Kind, Unavailable> {
    Kind::by_default().ok_or_else(|| {
        let [codex, claude] = [Kind::Codex, Kind::Claude].map(|kind| kind.cli().facts().package);
        Unavailable(format!(
            "neither codex nor claude is on PATH; run `npm install -g {codex}` or `npm install -g {claude}`, \
             or name another agent with --agent-cmd"
        ))
    })
}

fn schema(text: &str, log_stem: &Path) -> Result<Schema> {
    let mut json: Value = serde_json::from_str(text).context("the answer's schema is not JSON")?;
    if let Some(keywords) = json.as_object_mut() {
        // Claude Code's validator knows only one draft.
        keywords.retain(|key, _| key != "$schema" && key != "$id");
    }
    Ok(Schema { json, file: beside(log_stem, "schema.json") })
}

/// Not `with_extension`, as a story's id may hold a dot. Absolute, as the agent runs elsewhere.
fn beside(stem: &Path, extension: &str) -> PathBuf {
    let path = stem.with_added_extension(extension);
    std::path::absolute(&path).unwrap_or(path)
}

#[cfg(test)]
#[path = "call_tests.rs"]
mod tests;
