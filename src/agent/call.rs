//! Launching an agent, and launching it again where a fallback can fix the failure.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock};

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::cli::acp::Acp;
use super::cli::custom::{self, Custom};
use super::cli::{Access, Cli, Confinement, Fallback, Launch, Output, Schema};
use super::commands::TrialSandbox;
use super::fault::{Cause, Fault};
use super::placeholders::SandboxPlaceholders;
use super::stream::Stream;
use super::{Activity, Config, Kind, Outcome, Program, Reply, Request, Role, Sandbox, Unavailable};
use super::{answer, commands, doctor};
use crate::base::{files, locked};
use crate::process::{Child, Ending, Transcript};

/// An agent that is ready to be called. It remembers its fallbacks for the run.
pub struct Agent {
    config: Config,
    backend: Backend,
    program: PathBuf,
    sandbox_fault: OnceLock<Option<String>>,
    fallback: AtomicBool,
    unknown_models: Mutex<Vec<String>>,
}

enum Backend {
    Known(Kind),
    Custom(Custom),
    Acp(Acp),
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

    fn at(program: PathBuf, backend: Backend, config: Config) -> Result<Self> {
        let agent = Self {
            config,
            backend,
            program,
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
        matches!(self.cli().facts().output, Output::Events | Output::OpenEndedEvents)
    }

    pub fn reports_cost(&self) -> bool {
        self.cli().facts().reports_cost
    }

    /// Whether it is sandboxed with no network.
    pub fn is_offline(&self) -> bool {
        self.is_confined() && !self.config.network
    }

    pub(super) fn is_confined(&self) -> bool {
        self.has_sandbox() && matches!(self.granted(), Access::ReadOnly | Access::Workspace)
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

    /// Two agents with the same program and model meet the same limits.
    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        self.program() == other.program() && self.config.model == other.config.model
    }

    fn has_sandbox(&self) -> bool {
        self.cli().facts().confinement != Confinement::None
    }

    /// Where to try commands as an implementer would run them, without a model. `None` if it has no sandbox.
    pub fn trial_sandbox<'a>(&'a self, dir: &'a Path) -> Result<Option<TrialSandbox<'a>>> {
        if self.granted() != Access::Workspace || !self.has_sandbox() || self.sandbox_fault().is_some() {
            return Ok(None);
        }
        TrialSandbox::new(self.cli(), &self.program, dir, &self.config)
    }

    /// Fails only if our own files can't be written, or the system can't start a process.
    pub fn call(&self, request: &Request, observe: &dyn Fn(Activity)) -> Result<Reply> {
        if request.images.is_empty() || self.cli().reads_ignored_files() {
            return self.call_as_asked(request, observe);
        }
        let folder = tempfile::tempdir()?;
        let (prompt, images) = with_images_in(folder.path(), request)?;
        self.call_as_asked(&Request { prompt: &prompt, images: &images, ..request.clone() }, observe)
    }

    fn call_as_asked(&self, request: &Request, observe: &dyn Fn(Activity)) -> Result<Reply> {
        let schema = request.schema.map(|text| schema(text, request)).transpose()?;
        let access = self.access(request.role);
        let needs = match access == Access::Workspace && self.has_sandbox() {
            true => commands::needs_in_sandbox(request.dir, self.config.network, &request.file("tsx.cjs"))?,
            false => commands::needs(request.dir),
        };
        loop {
            let is_known =
                |model: &&str| !locked(&self.unknown_models).iter().any(|unknown| unknown == model);
            let launch = Launch {
                config: &self.config,
                request,
                access,
                model: self.config.model.as_deref().or(request.model.filter(is_known)),
                schema: schema.as_ref(),
                needs: &needs,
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
            let mut reply = Reply { model: launch.model.map(str::to_owned), ..stream.finish(ending) };
            // What an agent said before it died is a remark, however much it looks like an answer.
            let said = reply.answer.take();
            let schema = schema.filter(|_| reply.outcome == Outcome::Finished);
            reply.answer = schema.and_then(|schema| answer::find(said, &reply.message, &schema.json));
            return Ok(reply);
        }
    }

    /// How it ended, or why it could not start.
    fn launch(&self, launch: &Launch, stream: &mut Stream) -> Result<Result<Ending, Outcome>> {
        let cli = self.cli();
        let request = launch.request;
        let prompt = request.file("prompt.md");
        files::store(&prompt, cli.prompt(request).as_bytes())?;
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
        let _placeholders = self.has_sandbox().then(|| SandboxPlaceholders::expect_in(request.dir));
        let mut log = Transcript::logged(&request.file("log"));
        let ending = cli.run(cli.environment(launch, child)?, launch, stream, &mut log);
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
            Backend::Acp(acp) => acp,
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

fn schema(text: &str, request: &Request) -> Result<Schema> {
    let mut json: Value = serde_json::from_str(text).context("the answer's schema is not JSON")?;
    if let Some(keywords) = json.as_object_mut() {
        // Claude Code's validator knows only one draft.
        keywords.retain(|key, _| key != "$schema" && key != "$id");
    }
    Ok(Schema { json, file: request.file("schema.json") })
}

/// Copies the images into `folder`, and gives the prompt that names the copies, with their paths.
fn with_images_in(folder: &Path, request: &Request) -> Result<(String, Vec<PathBuf>)> {
    let (mut prompt, mut copies) = (request.prompt.to_owned(), Vec::new());
    for image in request.images {
        let copy = folder.join(image.file_name().unwrap_or_default());
        std::fs::copy(image, &copy).with_context(|| format!("cannot copy {}", image.display()))?;
        prompt = prompt.replace(&*image.to_string_lossy(), &copy.to_string_lossy());
        copies.push(copy);
    }
    Ok((prompt, copies))
}

#[cfg(test)]
#[path = "call_tests.rs"]
mod tests;
