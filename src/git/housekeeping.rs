//! Tidying up: our own files that no story needs, and git's housekeeping, which is off for all our other commands.

use anyhow::Result;

use super::{Project, command, pins, shelf, store};
use crate::base::files;
use crate::process::{Transcript, halt};

/// Does what git does after a commit of the user's, under the user's settings. Nothing depends on it, so
/// a failure is ignored, and a halt ends it.
pub fn run_maintenance(project: &Project) {
    if !project.in_git
        || halt::requested().is_some()
        || project.config().is_ok_and(|config| config.flag("maintenance.auto") == Some(false))
    {
        return;
    }
    let command = project.git.command(["maintenance", "run", "--auto", "--quiet"]);
    if let Ok(child) = command.with_housekeeping().with_hooks().child() {
        let _ = child.timeout(command::time_limit()).transcribe(&mut Transcript::default());
    }
}

/// Drops our copies of the user's files, once no story needs them.
pub fn tidy(project: &Project) -> Result<()> {
    let copies = ["ignored", "ignored.json", "pinned", "armed", "trusted-progress", "users-index", "logs"];
    copies.iter().try_for_each(|name| files::remove(&project.scratch().join(name)))?;
    pins::tidy(project)
}

/// Drops the old snapshots too, once no copy of the project needs them either.
pub fn tidy_snapshots(project: &Project) -> Result<()> {
    files::remove(&project.own_folder().join("exact"))?;
    if project.in_git {
        store::prune(project);
        return Ok(());
    }
    // Outside git every snapshot holds the whole project, so none is kept. The repository stays only for the shelf.
    let repository = ["HEAD", "objects", "refs"].into_iter().filter(|_| !shelf::has_entries(project));
    repository.chain(["ralph-flow/store"]).try_for_each(|name| files::remove(&project.git_dir.join(name)))
}
