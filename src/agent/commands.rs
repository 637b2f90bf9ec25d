//! What an agent's own commands need to work as the checks do, and a sandbox in which to try that.

use std::env;
use std::ffi::OsStr;
use std::path::Path;

use anyhow::Result;
use serde_json::json;
use tempfile::TempDir;

use super::AgentConfig;
use super::cli::Cli;
use super::placeholders::SandboxPlaceholders;
use crate::base::files;
use crate::base::relocation::Relocation;
use crate::process::{Child, Ending, search_path, which};
use crate::sandbox::{Bounds, Needs, Sandbox, WriteRules};

/// What every agent needs: a PATH on which it finds the same programs as the checks.
pub(super) fn needs(project: &Path) -> Needs {
    let path = env::join_paths(search_path(project)).ok().and_then(|path| path.into_string().ok());
    let changed = path.filter(|path| env::var("PATH").as_ref() != Ok(path));
    Needs { folders: Vec::new(), variables: changed.map(|path| ("PATH", path)).into_iter().collect() }
}

pub(super) fn caches(dir: &Path, relocation: Option<&Relocation>, is_online: bool) -> Result<Needs> {
    Needs::of(&relocation.map_or(dir.to_owned(), |relocation| relocation.back(dir)), dir, is_online)
}

/// What an agent in a sandbox needs. A project with tsx also gets a script for Node, which is written to `preload`.
pub(super) fn needs_in_sandbox(
    project: &Path,
    relocation: Option<&Relocation>,
    is_online: bool,
    preload: &Path,
) -> Result<Needs> {
    let mut all = caches(project, relocation, is_online)?;
    all.variables.extend(needs(project).variables);
    all.variables.extend(crate::sandbox::NO_TELEMETRY.map(|(name, value)| (name, value.to_owned())));
    let hoisted = project.ancestors().map(|folder| folder.join("node_modules/.bin"));
    if hoisted.chain(search_path(project)).any(|folder| which(folder.join("tsx")).is_some()) {
        files::store(preload, include_bytes!("tsx.cjs"))?;
        let users = env::var("NODE_OPTIONS").unwrap_or_default();
        all.variables
            .push(("NODE_OPTIONS", format!("{users} --require {}", json!(preload.to_string_lossy()))));
    }
    Ok(all)
}

/// An implementer's sandbox with no agent in it.
pub struct TrialSandbox<'a> {
    /// A command that runs any arguments added to it inside the sandbox.
    sandbox: Child,
    dir: &'a Path,
    _preload: TempDir,
    _placeholders: SandboxPlaceholders,
}

impl<'a> TrialSandbox<'a> {
    pub(super) fn new(
        cli: &'a dyn Cli,
        program: &'a Path,
        dir: &'a Path,
        config: &AgentConfig,
    ) -> Result<Option<Self>> {
        let (preload, is_online) = (tempfile::tempdir()?, config.network);
        let mut needs = needs_in_sandbox(dir, None, is_online, &preload.path().join("tsx.cjs"))?;
        // Both Codex and Claude Code take `--add-dir` for more folders to write to.
        let args: Vec<&str> = config.args.iter().flat_map(|arg| arg.splitn(2, '=')).collect();
        needs
            .folders
            .extend(args.windows(2).filter(|pair| pair[0] == "--add-dir").map(|pair| dir.join(pair[1])));
        let Some(sandbox) =
            cli.sandbox_command(program, &needs, is_online).or_else(|| stand_in(&needs, dir, is_online))
        else {
            return Ok(None);
        };
        Ok(Some(Self { sandbox, dir, _preload: preload, _placeholders: SandboxPlaceholders::expect_in(dir) }))
    }

    pub fn child(&self, shell: &OsStr, arguments: &[String]) -> Child {
        self.sandbox.clone().args([shell]).args(arguments).dir(self.dir).env("CI", "true")
    }
}

/// Claude Code has no command that runs something in its sandbox, so one that is built in the same way stands in.
fn stand_in(needs: &Needs, dir: &Path, is_online: bool) -> Option<Child> {
    let own = [&needs.folders[..], &[dir.to_owned()]].concat();
    let sandbox = if cfg!(target_os = "macos") {
        let bounds =
            Bounds { dir, own, sealed: Vec::new(), is_always_sealed: false, reading: WriteRules::all(true) };
        Child::new("/usr/bin/env").fenced(Sandbox::default().fence("", &bounds).ok()?)
    } else {
        // Root keeps its capabilities unless told, and could mount everything writable again.
        let fixed = "--ro-bind / / --dev /dev --unshare-pid --proc /proc --die-with-parent --cap-drop ALL";
        let writable =
            own.into_iter().chain([env::temp_dir()]).flat_map(|it| ["--bind".into(), it.clone(), it]);
        Child::new(which("bwrap")?)
            .args(fixed.split(' '))
            .args((!is_online).then_some("--unshare-net"))
            .args(writable)
    };
    let (ending, _) = sandbox.clone().args(["true"]).probe().ok()?;
    (ending == Ending::Exited(0)).then(|| sandbox.envs(&needs.variables))
}
