//! Letting the commands that an agent runs do what the checks can.

use std::env;
use std::path::Path;

use anyhow::Result;
use serde_json::json;
use tempfile::TempDir;

use super::Config;
use super::cli::Cli;
use super::placeholders::SandboxPlaceholders;
use crate::base::files;
use crate::process::confine::Confinement;
use crate::process::toolchains::{Needs, search_path};
use crate::process::{Child, which};

/// For any agent: it finds the programs that the checks find.
pub(super) fn needs(project: &Path) -> Needs {
    let path = env::join_paths(search_path(project)).ok().and_then(|path| path.into_string().ok());
    let changed = path.filter(|path| env::var("PATH").as_ref() != Ok(path));
    Needs { folders: Vec::new(), variables: changed.map(|path| ("PATH", path)).into_iter().collect() }
}

/// For an agent in a sandbox. A project with tsx gets a script for Node, which is written to `preload`.
pub(super) fn needs_in_sandbox(project: &Path, is_online: bool, preload: &Path) -> Result<Needs> {
    let mut all = Needs::of(project, is_online);
    all.variables.extend(needs(project).variables);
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
    wrap: Box<dyn Fn(&str) -> Child + 'a>,
    dir: &'a Path,
    _preload: TempDir,
    _placeholders: SandboxPlaceholders,
}

impl<'a> TrialSandbox<'a> {
    pub(super) fn new(
        cli: &'a dyn Cli,
        program: &'a Path,
        dir: &'a Path,
        config: &Config,
    ) -> Result<Option<Self>> {
        let (preload, is_online) = (tempfile::tempdir()?, config.network);
        let mut needs = needs_in_sandbox(dir, is_online, &preload.path().join("tsx.cjs"))?;
        // Both CLIs take this flag for more folders to write to.
        let args: Vec<&str> = config.args.iter().flat_map(|arg| arg.splitn(2, '=')).collect();
        needs
            .folders
            .extend(args.windows(2).filter(|pair| pair[0] == "--add-dir").map(|pair| dir.join(pair[1])));
        let wrap: Box<dyn Fn(&str) -> Child> = match cli.sandbox_command(program, &needs, is_online) {
            Some(sandbox) => Box::new(move |command| sandbox.clone().args(["/bin/sh", "-c", command])),
            // Claude Code has no such command. Our own sandbox is built on the same program, and stands in.
            None => match Confinement::granting(needs, !is_online) {
                Ok(ours) => Box::new(move |command| ours.apply(Child::shell(command), dir, &[])),
                Err(_) => return Ok(None),
            },
        };
        Ok(Some(Self { wrap, dir, _preload: preload, _placeholders: SandboxPlaceholders::expect_in(dir) }))
    }

    pub fn child(&self, command: &str) -> Child {
        (self.wrap)(command).dir(self.dir).env("CI", "true")
    }
}
