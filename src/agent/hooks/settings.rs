//! Editing an agent's settings file. Its layout, comments and encoding stay as they were saved.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use jsonc_parser::cst::{CstInputValue, CstNode, CstObject, CstRootNode};
use jsonc_parser::{ParseOptions, json};

use super::{HookHost, TIMEOUT};
use crate::base::encoding::{self, Encoding};
use crate::base::files;

/// Each event, and our subcommand for it.
const EVENTS: [(&str, &str); 2] = [("Stop", "stop"), ("UserPromptSubmit", "prompt")];
/// Claude Code ignores the ninth block in a row from a Stop hook, unless this variable raises the cap. The unusual
/// value tells our setting from the user's.
const BLOCK_CAP: (&str, &str) = ("CLAUDE_CODE_STOP_HOOK_BLOCK_CAP", "9999");
/// What both agents allow a hook that names no timeout.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

struct SettingsFile {
    root: CstRootNode,
    top: CstObject,
    encoding: Encoding,
}

impl SettingsFile {
    fn load(path: &Path) -> Result<Self> {
        let bytes = if path.exists() { files::read(path)? } else { Vec::new() };
        let (text, encoding) = encoding::decode(&bytes)
            .with_context(|| format!("{} is not text; save it as UTF-8", path.display()))?;
        let text = if text.trim().is_empty() { "{}\n" } else { &text };
        let root = CstRootNode::parse(text, &ParseOptions::default()).map_err(|error| {
            let (line, column) = (error.line_display(), error.column_display());
            anyhow!("{}:{line}:{column}: {}; fix the file, and try again", path.display(), error.kind())
        })?;
        let top = root.object_value_or_create().with_context(|| misshapen(path, "the whole", "an object"))?;
        Ok(Self { root, top, encoding })
    }

    fn save(&self, path: &Path) -> Result<()> {
        let bytes = self.encoding.encode(&self.root.to_string());
        if files::read(path).is_ok_and(|old| old == bytes) { Ok(()) } else { files::replace(path, &bytes) }
    }

    /// Our handlers for an event, each with the group that holds it.
    fn ours(&self, event: &str) -> Vec<(CstObject, CstObject)> {
        let groups = self.top.object_value("hooks").and_then(|hooks| objects(&hooks, event));
        let mut found = Vec::new();
        for group in groups.unwrap_or_default() {
            let handlers = objects(&group, "hooks").unwrap_or_default().into_iter();
            let ours = handlers.filter(|handler| string(handler, "command").is_some_and(|c| calls_us(&c)));
            found.extend(ours.map(|handler| (group.clone(), handler)));
        }
        found
    }
}

fn misshapen(path: &Path, part: &str, shape: &str) -> String {
    format!("in {}, {part} should be {shape}; fix the file, and try again", path.display())
}

fn objects(parent: &CstObject, key: &str) -> Option<Vec<CstObject>> {
    Some(parent.array_value(key)?.elements().iter().filter_map(CstNode::as_object).collect())
}

fn string(parent: &CstObject, key: &str) -> Option<String> {
    parent.get(key)?.value()?.as_string_lit()?.decoded_value().ok()
}

fn calls_us(command: &str) -> bool {
    let words = shell_words::split(command).unwrap_or_default();
    let [program, hook, subcommand] = &words[..] else { return false };
    let own = std::env::current_exe().unwrap_or_default();
    let is_us = [Some("ralph-flow".as_ref()), own.file_name()].contains(&Path::new(program).file_name());
    is_us && hook == "hook" && EVENTS.iter().any(|(_, ours)| ours == subcommand)
}

pub fn add(path: &Path, host: HookHost, program: &str) -> Result<()> {
    let settings = SettingsFile::load(path)?;
    let object =
        |key| settings.top.object_value_or_create(key).with_context(|| misshapen(path, key, "an object"));
    for (event, subcommand) in EVENTS {
        let command = format!("{program} hook {subcommand}");
        if let Some(old) = settings.ours(event).first().and_then(|(_, handler)| handler.get("command")) {
            old.set_value(CstInputValue::String(command));
            continue;
        }
        let groups = object("hooks")?.array_value_or_create(event);
        let timeout = TIMEOUT.as_secs();
        let group = json!({ "hooks": [{ "type": "command", "command": command, "timeout": timeout }] });
        groups.with_context(|| misshapen(path, event, "a list"))?.append(group);
    }
    if host == HookHost::Claude && object("env")?.get(BLOCK_CAP.0).is_none() {
        object("env")?.append(BLOCK_CAP.0, BLOCK_CAP.1.into());
    }
    settings.save(path)
}

/// Removes our hooks, and says whether there were any. A file that held nothing else is deleted.
pub fn remove(path: &Path) -> Result<bool> {
    let settings = SettingsFile::load(path)?;
    let mut found = false;
    for (event, _) in EVENTS {
        for (group, handler) in settings.ours(event) {
            found = true;
            handler.remove();
            if remove_if_empty(&group, "hooks") {
                group.remove();
            }
            if let Some(hooks) = settings.top.object_value("hooks") {
                remove_if_empty(&hooks, event);
            }
        }
    }
    if !found {
        return Ok(false);
    }
    remove_if_empty(&settings.top, "hooks");
    let env = settings.top.object_value("env");
    let env = env.filter(|env| string(env, BLOCK_CAP.0).as_deref() == Some(BLOCK_CAP.1));
    if let Some(cap) = env.and_then(|env| env.get(BLOCK_CAP.0)) {
        cap.remove();
        remove_if_empty(&settings.top, "env");
    }
    let is_empty = settings.root.to_string().split_whitespace().collect::<String>() == "{}";
    if is_empty && !path.is_symlink() {
        files::remove(path)?;
    } else {
        settings.save(path)?;
    }
    Ok(true)
}

fn remove_if_empty(parent: &CstObject, key: &str) -> bool {
    let is_empty = parent.object_value(key).is_some_and(|object| object.properties().is_empty())
        || parent.array_value(key).is_some_and(|list| list.elements().is_empty());
    let Some(property) = parent.get(key).filter(|_| is_empty) else { return false };
    property.remove();
    true
}

pub fn stop_timeout(path: &Path) -> Option<Duration> {
    let settings = SettingsFile::load(path).ok()?;
    let (_, handler) = settings.ours("Stop").pop()?;
    let seconds = || handler.get("timeout")?.value()?.to_string().parse().ok();
    Some(seconds().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).unwrap_or(DEFAULT_TIMEOUT))
}
