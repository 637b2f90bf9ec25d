//! What an agent CLI must tell the rest of this module about itself, and a file for each CLI.

pub mod acp;
pub mod claude;
pub mod codex;
pub mod custom;
pub mod gemini;
pub mod opencode;

use std::borrow::Cow;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;

use super::fault::Fault;
use super::stream::Stream;
use super::{Config, Request};
use crate::process::toolchains::Needs;
use crate::process::{Child, Ending, Transcript};

pub(super) trait Cli: Sync {
    fn facts(&self) -> &'static Facts;

    fn arguments(&self, launch: &Launch) -> Vec<String>;

    fn environment(&self, launch: &Launch, child: Child) -> Result<Child> {
        Ok(child.envs(&launch.needs.variables))
    }

    /// The prompt, in the form that gets it to the model unchanged.
    fn prompt<'a>(&self, request: &Request<'a>) -> Cow<'a, str> {
        request.prompt.into()
    }

    /// Whether its tools will open a file that git ignores, such as a screenshot among the logs.
    fn reads_ignored_files(&self) -> bool {
        true
    }

    /// Runs it to its end. Its stdin is already the prompt.
    fn run(
        &self,
        child: Child,
        _launch: &Launch,
        stream: &mut Stream,
        log: &mut Transcript,
    ) -> io::Result<Ending> {
        child.listen(&mut |line| {
            log.push(line.text);
            stream.hear(&line)
        })
    }

    /// Takes in one JSON line of its stdout.
    fn read(&self, _event: &Value, _stream: &mut Stream) {}

    /// Takes in one line of its stderr.
    fn read_stderr(&self, _line: &str, _stream: &mut Stream) {}

    /// What a launch with [`Launch::fallback`] would cost, if it would avoid this fault.
    fn fallback_for(&self, _fault: &Fault) -> Option<Fallback> {
        None
    }

    /// Why its sandbox can't work here, if a quick trial shows that.
    fn sandbox_fault(&self, _program: &Path) -> Option<String> {
        None
    }

    /// What runs the arguments that are added to it inside its sandbox, if it has a command for that.
    fn sandbox_command(&self, _program: &Path, _needs: &Needs, _is_online: bool) -> Option<Child> {
        None
    }

    /// Whether it has credentials, where it can be asked for free. They may still be wrong.
    fn is_logged_in(&self, _program: &Path) -> Option<bool> {
        None
    }
}

/// A CLI's second way of being confined, for when its first does not work.
pub(super) enum Fallback {
    /// The agent can do all that it could, so the user need not be told.
    Equivalent,
    /// The agent can do less. Holds why the first way failed.
    Restricted(String),
}

pub(super) struct Facts {
    pub name: &'static str,
    /// Its npm package.
    pub package: &'static str,
    /// How to log in, as advice.
    pub login: &'static str,
    /// A variable whose key is billed in place of a subscription.
    pub billed_key: Option<&'static str>,
    pub confinement: Confinement,
    pub output: Output,
    pub reports_cost: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Confinement {
    None,
    Sandbox,
    /// Without its sandbox, it can still be held to edits and a list of commands.
    SandboxOrRules,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Output {
    /// JSON lines, with an event that closes the turn.
    Events,
    /// JSON lines, which just stop.
    OpenEndedEvents,
    /// Requests and replies, which need not say what was spent.
    Conversation,
    Text,
}

/// What one launch may do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Access {
    ReadOnly,
    Workspace,
    /// No sandbox, but the CLI's own permission rules still hold.
    Full,
    Dangerous,
}

/// Everything that goes into one argv.
pub(super) struct Launch<'a> {
    pub config: &'a Config,
    pub request: &'a Request<'a>,
    pub access: Access,
    pub model: Option<&'a str>,
    pub schema: Option<&'a Schema>,
    /// What the commands that it runs are to be given.
    pub needs: &'a Needs,
    /// The CLI's preferred way of being confined is known not to work here.
    pub fallback: bool,
}

pub(super) struct Schema {
    pub json: Value,
    pub file: PathBuf,
}

impl Launch<'_> {
    /// `FLAG MODEL` if a model was chosen, then the user's own arguments.
    pub fn choices(&self, model_flag: &str) -> Vec<String> {
        let model = self.model.into_iter().flat_map(|model| [model_flag.to_owned(), model.to_owned()]);
        model.chain(self.config.args.iter().cloned()).collect()
    }

    /// The top of the git repository that it runs in.
    pub fn repository(&self) -> Option<&Path> {
        self.request.dir.ancestors().find(|folder| folder.join(".git").exists())
    }

    pub fn image_folders(&self) -> Vec<Cow<'_, str>> {
        let folders = self.request.images.iter().filter_map(|image| image.parent());
        let mut folders: Vec<_> = folders.map(Path::to_string_lossy).collect();
        folders.dedup();
        folders
    }

    /// The command line of Playwright MCP, if this launch gets it.
    pub fn browser_server(&self) -> Option<(&'static str, Vec<String>)> {
        if !self.config.browser_tools || self.access == Access::ReadOnly {
            return None;
        }
        let (program, mut args) = match crate::process::which("playwright-mcp") {
            Some(_) => ("playwright-mcp", Vec::new()),
            None => ("npx", words("--yes @playwright/mcp@0.0.86")),
        };
        args.extend(words("--headless --isolated"));
        // Its snapshots would otherwise land in the project, and so in the story's change.
        args.push(format!("--output-dir={}.playwright", self.request.log_stem.display()));
        // Left to itself it wants Google Chrome.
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
    use crate::agent::{Program, Role, Sandbox};

    pub fn config(program: Program) -> Config {
        Config {
            program,
            model: None,
            sandbox: Sandbox::default(),
            dangerous: false,
            network: false,
            browser_tools: false,
            args: Vec::new(),
            timeout: Duration::from_secs(30),
            idle_timeout: Duration::from_secs(30),
        }
    }

    pub fn request<'a>(dir: &'a Path, log_stem: &'a Path) -> Request<'a> {
        let role = Role::Implement;
        let prompt = "Do it.";
        let schema = None;
        let model = None;
        Request {
            role,
            prompt,
            dir,
            env: &[],
            schema,
            model,
            checks: &[],
            images: &[],
            sealed: &[],
            log_stem,
            escalates: false,
            cancel: Default::default(),
        }
    }

    pub fn launch<'a>(config: &'a Config, request: &'a Request, access: Access) -> Launch<'a> {
        let needs = const { &Needs { folders: Vec::new(), variables: Vec::new() } };
        Launch { config, request, access, model: None, schema: None, needs, fallback: false }
    }
}
