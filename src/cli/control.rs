//! `pause`, `resume`, `steer`, `cancel`, `approve` and `reopen`.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::say;
use crate::base::files;
use crate::engine::{self, RunLock};
use crate::journal::control::{self, Request};
use crate::journal::{Holder, Lock};
use crate::process;
use crate::settings::{CONFIG_FILE, ProjectArgs};
use crate::workspace::Project;

#[derive(clap::Args)]
pub struct Steer {
    /// What later prompts should say
    #[arg(required = true)]
    text: Vec<String>,
    #[command(flatten)]
    project_args: ProjectArgs,
}

#[derive(clap::Args)]
pub struct Cancel {
    #[command(flatten)]
    hook: super::hook::Ending,
    #[command(flatten)]
    project_args: ProjectArgs,
}

#[derive(clap::Args)]
pub struct Mark {
    /// The story's id
    id: String,
    #[command(flatten)]
    project_args: ProjectArgs,
}

pub fn ask(project_args: &ProjectArgs, request: &Request) -> Result<()> {
    let project = super::project(project_args)?;
    let answer = control::send(&project, |run| match (request, other_project(&project, run)) {
        // The other requests are about the working tree's one run, and a note is about its stories.
        (Request::Steer { .. }, Some(other)) => {
            bail!("the live run is not that of {}; name its folder with --project", other.display())
        }
        _ => Ok(request.clone()),
    })?;
    say(&answer.context("no run is live in this project; start one with `ralph-flow`")?);
    Ok(())
}

/// The project that the command was typed in, unless it is the run's.
fn other_project<'a>(here: &'a Project, run: &Holder) -> Option<&'a Path> {
    let running = run.project.as_deref().filter(|folder| folder.exists())?;
    let is_project = |folder: &&Path| {
        *folder == running || ["prd.json", CONFIG_FILE].iter().any(|it| folder.join(it).exists())
    };
    match here.dir.ancestors().take_while(|folder| folder.starts_with(&here.root)).find(is_project) {
        Some(nearest) => (nearest != running).then_some(nearest),
        // The top of a repository, when it is no project itself, speaks for the one that is running.
        None => (!running.starts_with(&here.dir)).then_some(&here.dir),
    }
}

pub fn steer(args: Steer) -> Result<()> {
    let text = args.text.join(" ");
    if text.trim().is_empty() {
        bail!("the note is empty; say what later prompts should say");
    }
    ask(&args.project_args, &Request::Steer { text })
}

pub fn cancel(args: &Cancel) -> Result<()> {
    let project = super::project(&args.project_args)?;
    let ended = super::hook::cancel(&project, &args.hook)?;
    ended.iter().for_each(|ended| say(ended));
    if args.hook.session.is_some() || control::send(&project, |_| Ok(Request::Cancel))?.is_none() {
        if ended.is_none() {
            say("No run is live in this project, and there is no hook loop to end.");
        }
        return Ok(());
    }
    // So that whatever the person types next finds the lock free.
    let is_live = || Lock::holder(&project.scratch()).is_some();
    (0..750).take_while(|_| is_live()).for_each(|_| std::thread::sleep(Duration::from_millis(20)));
    say(if is_live() { "The run is cancelled, and is still ending." } else { "The run is cancelled." });
    Ok(())
}

pub fn mark(args: &Mark, done: bool) -> Result<()> {
    let project = super::project(&args.project_args)?;
    if process::is_supervised() && std::env::var_os("RALPH_ROLE").is_some() {
        bail!(control::NOT_FOR_AGENTS);
    }
    let request = |run: &Holder| {
        // The run refuses a mark that is meant for another PRD than its own.
        let backlog = match (&args.project_args.prd, other_project(&project, run)) {
            (Some(prd), _) => Some(files::resolved(&project.dir.join(prd))),
            (None, Some(other)) => {
                let there = ProjectArgs { project: Some(other.to_owned()), ..ProjectArgs::default() };
                Some(super::options(&there)?.backlog_path().to_owned())
            }
            (None, None) => None,
        };
        Ok(Request::Mark { id: args.id.clone(), done, backlog })
    };
    if let Some(answer) = control::send(&project, request)? {
        say(&answer);
        return Ok(());
    }
    let lock = RunLock::take_if_used(&project)?;
    let options = super::options(&args.project_args)?;
    options.load_backlog()?.find(&args.id)?;
    let lock = lock.map_or_else(|| RunLock::take(&project), Ok)?;
    lock.remarks.iter().for_each(|remark| say(remark));
    say(&engine::mark_between_runs(lock, &options, &args.id, done)?);
    Ok(())
}
