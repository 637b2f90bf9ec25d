//! The hooks of a live agent session: putting ours into a project, and what the agent sends them.

mod settings;
pub mod slash;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use crate::base::files;
use crate::process;
use slash::Slash;

/// How long the agent is told to wait for one of our hooks.
const TIMEOUT: Duration = Duration::from_secs(3600);
/// This line marks a command file as ours, because somebody else's may have the same name.
const SIGNATURE: &str = "<!-- Written by `ralph-flow hook install`. -->";

const SKILL: &str = "ralph-flow";
const ABOUT_SKILL: &str = "Use when the user wants work planned and run unattended, as in 'plan this and run it tonight', \
    or asks how such a run went, or answers its questions.";

/// An agent CLI that has Stop hooks.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum HookHost {
    Claude,
    Codex,
}

impl HookHost {
    pub const ALL: [Self; 2] = [Self::Claude, Self::Codex];

    /// The hosts that have a folder in the project or a program on PATH. If none has, all are given.
    pub fn in_use(project: &Path) -> Vec<Self> {
        let is_used = |host: &Self| {
            let name = format!("{host:?}").to_lowercase();
            project.join(format!(".{name}")).exists() || process::which(name).is_some()
        };
        let used: Vec<Self> = Self::ALL.into_iter().filter(is_used).collect();
        if used.is_empty() { Self::ALL.to_vec() } else { used }
    }

    pub fn settings_file(self) -> &'static str {
        match self {
            Self::Claude => ".claude/settings.json",
            Self::Codex => ".codex/hooks.json",
        }
    }

    fn command_file(self, command: Slash) -> String {
        match self {
            Self::Claude => format!(".claude/commands/{}.md", command.name()),
            Self::Codex => format!(".agents/skills/{}/SKILL.md", command.name()),
        }
    }

    fn skill_file(self) -> String {
        format!("{}/skills/{SKILL}/SKILL.md", if self == Self::Claude { ".claude" } else { ".agents" })
    }

    /// Writes our hooks, commands and skill. Gives the files that were left alone because they are somebody else's.
    pub fn install(self, project: &Path) -> Result<Vec<String>> {
        let program = own_program()?;
        settings::add(&project.join(self.settings_file()), self, &program)?;
        let slash = include_str!("../../../prompts/slash.md");
        let commands = Slash::ALL.map(|it| (self.command_file(it), it.name(), it.description(), slash));
        let skill = include_str!("../../../prompts/skill.md").replace("PROGRAM", &program);
        let mut foreign = Vec::new();
        for (file, name, about, body) in
            commands.into_iter().chain([(self.skill_file(), SKILL, ABOUT_SKILL, &*skill)])
        {
            let path = project.join(&file);
            if path.symlink_metadata().is_ok() && !is_signed(&path) {
                foreign.push(file);
                continue;
            }
            let text = format!("---\nname: {name}\ndescription: {about}\n---\n{SIGNATURE}\n\n{body}");
            files::replace(&path, text.as_bytes())?;
        }
        Ok(foreign)
    }

    /// Removes our hooks, commands and skill, and the folders that this empties. Says whether there were any.
    pub fn uninstall(self, project: &Path) -> Result<bool> {
        let settings = project.join(self.settings_file());
        let mut touched = Vec::from_iter(settings::remove(&settings)?.then_some(settings));
        let ours =
            Slash::ALL.map(|command| self.command_file(command)).into_iter().chain([self.skill_file()]);
        for path in ours.map(|file| project.join(file)).filter(|path| is_signed(path)) {
            files::remove(&path)?;
            touched.push(path);
        }
        for path in &touched {
            let folders = path.ancestors().skip(1).take_while(|folder| *folder != project);
            for folder in folders {
                if std::fs::remove_dir(folder).is_err() {
                    break;
                }
            }
        }
        Ok(!touched.is_empty())
    }
}

fn is_signed(path: &Path) -> bool {
    files::read_text(path).is_ok_and(|text| text.contains(SIGNATURE))
}

/// The command that starts this program. It is the bare name if PATH leads here, because the settings may be shared
/// with other machines.
fn own_program() -> Result<String> {
    let own = files::resolved(&std::env::current_exe()?);
    Ok(match process::which("ralph-flow").is_some_and(|found| files::resolved(&found) == own) {
        true => "ralph-flow".to_owned(),
        false => shell_words::quote(&own.to_string_lossy()).into_owned(),
    })
}

/// The shortest timeout that the project gives our Stop hook. `None` if it is not installed there.
fn stop_timeout(project: &Path) -> Option<Duration> {
    HookHost::ALL.iter().filter_map(|host| settings::stop_timeout(&project.join(host.settings_file()))).min()
}

pub fn is_installed(project: &Path) -> bool {
    project.ancestors().any(|folder| stop_timeout(folder).is_some())
}

/// How long a hook may work, and still end its children and answer before the agent gives up on it.
pub fn time_to_answer(project: &Path) -> Duration {
    let timeout = project.ancestors().find_map(stop_timeout).unwrap_or(TIMEOUT);
    timeout.saturating_sub(Duration::from_secs(30)).max(timeout / 2)
}

/// What a hook gets on stdin. A field that is missing, or of another type, is empty.
pub struct Payload {
    pub host: HookHost,
    pub session: String,
    pub cwd: PathBuf,
    /// The agent's last message, at a stop.
    pub message: String,
    /// What the user typed, when a prompt is submitted.
    pub typed: String,
    pub has_background_tasks: bool,
}

impl Payload {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let fields: Value =
            serde_json::from_str(&String::from_utf8_lossy(bytes)).ok().filter(Value::is_object)?;
        let text = |key: &str| fields[key].as_str().unwrap_or_default().to_owned();
        let is_live =
            |task: &Value| !matches!(task["status"].as_str(), Some("completed" | "failed" | "killed"));
        Some(Self {
            host: if fields["turn_id"].is_null() { HookHost::Claude } else { HookHost::Codex },
            session: text("session_id"),
            cwd: std::env::current_dir().unwrap_or_default().join(text("cwd")),
            message: text("last_assistant_message"),
            typed: text("prompt"),
            has_background_tasks: fields["background_tasks"]
                .as_array()
                .is_some_and(|all| all.iter().any(is_live)),
        })
    }

    /// The folder that the conversation began in. Claude Code's `cwd` follows the agent's `cd`.
    pub fn home(&self) -> PathBuf {
        let named = std::env::var_os("CLAUDE_PROJECT_DIR").filter(|_| self.host == HookHost::Claude);
        named.map_or_else(|| self.cwd.clone(), PathBuf::from)
    }
}
