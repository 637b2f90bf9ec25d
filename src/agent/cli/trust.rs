//! What the user has told Codex and Claude Code about a project.
//!
//! Both keep these settings under the project's path, so they would take a copy for an unknown folder. The settings are
//! read from the user's own files, so that nothing in a copy can widen them. Those files are never written.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::base::files;
use crate::base::relocation::Relocation;

pub(super) fn codex_home() -> Option<PathBuf> {
    folder_in("CODEX_HOME").or_else(|| Some(std::env::home_dir()?.join(".codex")))
}

/// Codex's own settings.
pub(super) fn codex_config() -> Option<toml::Table> {
    std::fs::read_to_string(codex_home()?.join("config.toml")).ok()?.parse().ok()
}

/// The setting that makes Codex trust the copy as far as it trusts the project. `dir` is where Codex starts.
pub(super) fn for_codex(relocation: &Relocation, dir: &Path) -> Option<String> {
    let config = codex_config()?;
    let entry = |folder: &Path| config.get("projects")?.get(folder.to_str()?).cloned();
    let users_dir = relocation.back(dir);
    let nearest =
        [&users_dir, &relocation.original, &relocation.main_tree].into_iter().find_map(|it| entry(it))?;
    let projects = toml::Table::from_iter([(relocation.copy.to_str()?.to_owned(), nearest)]);
    Some(format!("projects={}", toml::Value::Table(projects)))
}

/// What Claude Code would have in the project, and would lack in a copy.
#[derive(Default)]
pub(super) struct ForClaude {
    /// The rules of `.claude/settings.json`, which count only in a folder that the user has trusted.
    pub allowed: Vec<Value>,
    /// The MCP servers that the user added for this project alone, in the form that `--mcp-config` takes.
    pub servers: Option<Value>,
    /// The folder of the project's automatic memory. `None` if the user's settings choose the folder.
    pub memory: Option<PathBuf>,
}

impl ForClaude {
    /// `dir` is the folder of the copy in which Claude Code starts.
    pub fn read(relocation: &Relocation, dir: &Path) -> Self {
        let [config, state] = claudes_state();
        let state = json_in(&state);
        let entry = |folder: &Path| &state["projects"][folder.to_string_lossy().as_ref()];
        let users_dir = relocation.back(dir);
        let [shared, local] = ["settings.json", "settings.local.json"]
            .map(|name| json_in(&users_dir.join(".claude").join(name)));

        let mut folders = users_dir.ancestors().chain([relocation.main_tree.as_path()]);
        let is_trusted = folders.any(|folder| entry(folder)["hasTrustDialogAccepted"] == true);
        let allowed = shared["permissions"]["allow"].as_array().filter(|_| is_trusted);

        let project = entry(&relocation.main_tree);
        let mut servers = project["mcpServers"].as_object().cloned().unwrap_or_default();
        let disabled = project["disabledMcpServers"].as_array();
        servers.retain(|name, _| !disabled.is_some_and(|names| names.iter().any(|it| it == name)));

        let users = json_in(&config.join("settings.json"));
        let is_chosen = [users, local].iter().any(|settings| settings["autoMemoryDirectory"].is_string());
        let name = relocation.main_tree.to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        Self {
            allowed: allowed.cloned().unwrap_or_default(),
            servers: (!servers.is_empty()).then(|| json!({ "mcpServers": servers })),
            memory: (!is_chosen).then(|| config.join("projects").join(name).join("memory")),
        }
    }
}

/// The names for which the user has a Claude Code skill, a command or a setting.
pub(super) fn users_skills(dir: &Path) -> HashSet<String> {
    let [home, _] = claudes_state();
    let mut names = HashSet::new();
    for folder in dir.ancestors().map(|folder| folder.join(".claude")).chain([home]).filter(|it| it.is_dir())
    {
        for path in ["skills", "commands"].iter().flat_map(|kind| files::entries(&folder.join(kind))) {
            names.extend(path.file_stem().map(|name| name.to_string_lossy().into_owned()));
        }
        for settings in ["settings.json", "settings.local.json"].map(|file| json_in(&folder.join(file))) {
            names
                .extend(settings["skillOverrides"].as_object().into_iter().flat_map(|it| it.keys().cloned()));
        }
    }
    names
}

fn folder_in(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).map(PathBuf::from)
}

/// A file that is missing or broken grants nothing.
fn json_in(path: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap_or_default()).unwrap_or_default()
}

/// Claude Code's folder, and the file of its state.
pub fn claudes_state() -> [PathBuf; 2] {
    let (home, chosen) = (std::env::home_dir().unwrap_or_default(), folder_in("CLAUDE_CONFIG_DIR"));
    [chosen.clone().unwrap_or_else(|| home.join(".claude")), chosen.unwrap_or(home).join(".claude.json")]
}
