//! Making a repository of a folder.

use std::path::Path;

use anyhow::{Result, bail};

use super::Project;
use super::command::Git;
use crate::base::files;

/// Runs `git init` in a project that is outside git, and gives the project that it then is.
pub fn with_users_settings(folder: &Project) -> Result<Project> {
    if std::env::home_dir().is_some_and(|home| files::resolved(&home).starts_with(&folder.dir)) {
        bail!("{} holds your home folder; give the project a folder of its own", folder.dir.display());
    }
    let git = Git::at(&folder.dir);
    let has_default = git.command(["config", "init.defaultBranch"]).run().is_ok();
    git.command(["init", "-q"].into_iter().chain((!has_default).then_some("--initial-branch=main"))).run()?;
    let mut project = Project::find(&folder.dir)?;
    project.sandbox = folder.sandbox.clone();
    Ok(project)
}

/// Makes a repository of `folder` with everything in one commit, whatever git's settings are.
pub fn with_first_commit(folder: &Path, author: &str, email: &str) -> Result<()> {
    let git = Git::at(folder);
    git.command(["init", "-q", "--template=", "--initial-branch=main"]).run()?;
    let own = [("user.name", author), ("user.email", email), ("commit.gpgsign", "false")];
    for (key, value) in own.into_iter().chain([("core.hooksPath", ".git/hooks")]) {
        git.command(["config", key, value]).run()?;
    }
    git.command(["add", "-A", "-f"]).run()?;
    git.command(["commit", "-qm", "Start the project"]).run().map(drop)
}
