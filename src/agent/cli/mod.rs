//! What an agent CLI must tell the rest of this module about itself, and a file for each CLI.

pub mod acp;
mod acp_client;
pub mod claude;
pub mod codex;
mod codex_threads;
pub mod custom;
pub mod gemini;
pub mod opencode;
mod trust;

use std::borrow::Cow;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use serde_json::Value;

use super::facts::Facts;
use super::fault::Fault;
use super::stream::Stream;
use super::{AgentConfig, AgentRequest, Role, Window};
use crate::process::{Child, Ending, Flow, OutputLine, Transcript};
use crate::sandbox::Needs;

pub(super) trait Cli: Sync {
    fn facts(&self) -> &'static Facts;

    fn arguments(&self, launch: &Launch) -> Vec<String>;

    /// The options that can be left out if the installed version of the CLI refuses them.
    fn extras(&self, _launch: &Launch) -> Vec<Extra> {
        Vec::new()
    }

    fn environment(&self, launch: &Launch, child: Child) -> Result<Child> {
        Ok(child.envs(&launch.needs.variables))
    }

    /// The prompt, in the form that gets it to the model unchanged.
    fn prompt<'a>(&self, request: &AgentRequest<'a>) -> Cow<'a, str> {
        request.prompt.into()
    }

    /// Runs the CLI to its end. The child's stdin is already set to the prompt.
    fn run(
        &self,
        child: Child,
        _launch: &Launch,
        stream: &mut Stream,
        log: &mut Transcript,
    ) -> io::Result<Ending> {
        self.listen(child, stream, log)
    }

    fn listen(&self, child: Child, stream: &mut Stream, log: &mut Transcript) -> io::Result<Ending> {
        child.listen(&mut |line| {
            log.push(line.text);
            self.hear(&line, stream)
        })
    }

    /// Takes in one line of the CLI's stdout or stderr, and passes it to `read` or `read_stderr`.
    fn hear(&self, line: &OutputLine, stream: &mut Stream) -> Flow {
        match stream.hear(line) {
            Some(event) => self.read(&event, stream),
            None if line.is_stderr => self.read_stderr(line.text, stream),
            None => {}
        }
        stream.flow()
    }

    /// Takes in one JSON line of its stdout.
    fn read(&self, _event: &Value, _stream: &mut Stream) {}

    /// Takes in one line of its stderr.
    fn read_stderr(&self, _line: &str, _stream: &mut Stream) {}

    /// Makes a conversation that starts as `seed` did and shares its cache, and gives its id.
    fn branch(&self, _program: &Path, _launch: &Launch, _seed: &str) -> Option<String> {
        None
    }

    /// The subscription's windows, for a CLI that stores them in the conversation's file and does not print them.
    fn windows_after(&self, _conversation: &str) -> Vec<Window> {
        Vec::new()
    }

    /// How a launch with [`Launch::fallback`] would restrict the agent. `None` if it would not avoid this fault.
    fn fallback_for(&self, _fault: &Fault) -> Option<Fallback> {
        None
    }

    /// Why its sandbox can't work here, if a quick trial shows that.
    fn sandbox_fault(&self, _program: &Path) -> Option<String> {
        None
    }

    /// A command that runs any arguments added to it inside the CLI's sandbox, if the CLI has such a command.
    fn sandbox_command(&self, _program: &Path, _needs: &Needs, _is_online: bool) -> Option<Child> {
        None
    }

    /// Whether the CLI has credentials, which may still be wrong. `None` if it can't be asked for free.
    fn is_logged_in(&self, _program: &Path) -> Option<bool> {
        None
    }
}

/// An option that only saves tokens or sets the effort.
#[derive(Clone)]
pub(super) struct Extra {
    /// The word by which the CLI's error would name the option. If other values might be accepted, `=VALUE` follows.
    pub name: String,
    pub args: Vec<String>,
    /// Whether it gives the model [`Launch::rules`], so that the prompt need not.
    pub carries_rules: bool,
}

impl Extra {
    pub fn new<const N: usize>(name: impl Into<String>, args: [&str; N]) -> Self {
        Self { name: name.into(), args: args.map(str::to_owned).into(), carries_rules: false }
    }

    pub fn is_named_in(&self, message: &str) -> bool {
        self.name.split('=').next().is_some_and(|word| message.contains(word))
    }
}

/// A CLI's second way of being confined, for when its first does not work.
pub(super) enum Fallback {
    /// The agent can do all that it could, so the user need not be told.
    Equivalent,
    /// The agent can do less. Holds why the first way failed.
    Restricted(String),
}

/// What one launch may do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Permission {
    ReadOnly,
    Workspace,
    /// No sandbox, but the CLI's own permission rules still hold.
    Full,
    Dangerous,
}

/// Everything that goes into one argv.
#[derive(Clone)]
pub(super) struct Launch<'a> {
    pub config: &'a AgentConfig,
    pub request: &'a AgentRequest<'a>,
    pub access: Permission,
    pub model: Option<&'a str>,
    pub schema: Option<&'a Schema>,
    /// The folders and variables that the agent's own commands need.
    pub needs: &'a Needs,
    /// The CLI's preferred way of being confined is known not to work here.
    pub fallback: bool,
    /// The id of the conversation that it continues.
    pub continues: Option<&'a str>,
    /// A file with the start of the prompt, which is the same for every story.
    pub rules: Option<&'a Path>,
    /// The CLI's [extras](Cli::extras), without those that it has refused.
    pub extras: Vec<Extra>,
}

pub(super) struct Schema {
    pub json: Value,
    pub file: PathBuf,
}

impl Launch<'_> {
    /// The extras, `FLAG MODEL` if a model was chosen, and then the user's own arguments.
    pub fn choices(&self, model_flag: &str) -> Vec<String> {
        let extras = self.extras.iter().flat_map(|extra| extra.args.clone());
        let model = self.model.into_iter().flat_map(|model| [model_flag.to_owned(), model.to_owned()]);
        extras.chain(model).chain(self.config.args.iter().cloned()).collect()
    }

    /// The effort for this attempt. Only an implementer is given one.
    pub fn effort(&self) -> Option<&str> {
        let mut efforts = self.config.efforts.iter().take(self.request.attempt as usize);
        efforts.next_back().filter(|_| self.request.role == Role::Implement).map(String::as_str)
    }

    /// Whether the user's own arguments have this word, so that ours would clash with them.
    pub fn user_sets(&self, word: &str) -> bool {
        self.config.args.iter().any(|arg| arg.contains(word))
    }

    /// The top of the git repository that it runs in.
    pub fn repository(&self) -> Option<&Path> {
        self.request.dir.ancestors().find(|folder| folder.join(".git").exists())
    }

    pub fn image_folders(&self) -> Vec<Cow<'_, str>> {
        let folders = self.request.images.iter().filter_map(|image| image.parent());
        folders.unique().map(Path::to_string_lossy).collect()
    }

    /// The command line of Playwright MCP, if this launch gets it.
    pub fn browser_server(&self) -> Option<(&'static str, Vec<String>)> {
        if !self.config.browser_tools || self.access == Permission::ReadOnly {
            return None;
        }
        let (program, mut args) = match crate::process::which("playwright-mcp") {
            Some(_) => ("playwright-mcp", Vec::new()),
            None => ("npx", words("--yes @playwright/mcp@0.0.86")),
        };
        args.extend(words("--headless --isolated"));
        // Playwright's snapshots would otherwise be written to the project, and so join the story's change.
        args.push(format!("--output-dir={}.playwright", self.request.log_stem.display()));
        // Unless it is given a browser, Playwright MCP looks for Google Chrome.
        if let Some(chromium) = ["chromium", "chromium-browser"].into_iter().find_map(crate::process::which) {
            args.push(format!("--executable-path={}", chromium.display()));
        }
        if rustix::process::geteuid().is_root() {
            args.push("--no-sandbox".into());
        }
        Some((program, args))
    }
}

pub(super) fn words(line: &str) -> Vec<String> {
    line.split_whitespace().map(str::to_owned).collect()
}

/// Lenient reading of events, whose fields come and go between versions.
pub(super) trait Fields {
    fn text(&self) -> &str;
    fn list(&self) -> &[Value];
    fn sum(&self, keys: &[&str]) -> u64;
}

impl Fields for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn list(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn sum(&self, keys: &[&str]) -> u64 {
        keys.iter().filter_map(|key| self[*key].as_u64()).fold(0, u64::saturating_add)
    }
}

#[cfg(test)]
pub(super) mod sample {
    use std::time::Duration;

    use super::*;
    use crate::agent::{Program, SandboxMode};

    pub fn config(program: Program) -> AgentConfig {
        AgentConfig {
            program,
            model: None,
            efforts: Vec::new(),
            is_always_fresh: false,
            max_usage: None,
            sandbox: SandboxMode::default(),
            dangerous: false,
            network: false,
            browser_tools: false,
            args: Vec::new(),
            timeout: Duration::from_secs(30),
            idle_timeout: Duration::from_secs(30),
        }
    }

    pub fn request<'a>(dir: &'a Path, log_stem: &'a Path) -> AgentRequest<'a> {
        let role = Role::Implement;
        let prompt = "Do it.";
        let schema = None;
        let model = None;
        AgentRequest {
            relocation: None,
            role,
            prompt,
            heading: None,
            sequel: None,
            attempt: 1,
            stories_to_come: 0,
            dir,
            env: &[],
            schema,
            model,
            checks: &[],
            images: &[],
            sealed: &[],
            confine: &|_| Ok(Default::default()),
            log_stem,
            escalates: false,
            cancel: Default::default(),
        }
    }

    pub fn launch<'a>(config: &'a AgentConfig, request: &'a AgentRequest, access: Permission) -> Launch<'a> {
        let needs = const { &Needs { folders: Vec::new(), variables: Vec::new() } };
        Launch {
            config,
            request,
            access,
            model: None,
            schema: None,
            needs,
            fallback: false,
            continues: None,
            rules: None,
            extras: Vec::new(),
        }
    }
}
