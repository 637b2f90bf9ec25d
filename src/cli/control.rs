//! `pause`, `resume`, `steer`, `cancel`, `approve` and `reopen`.

use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::say;
use crate::base::files;
use crate::engine::{self, RunLock};
use crate::journal::Lock;
use crate::journal::control::{self, Request};
use crate::process;
use crate::settings::ProjectArgs;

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
    let answer = control::send(&super::project(project_args)?.scratch(), request)?;
    say(&answer.context("no run is live in this project; start one with `ralph-flow`")?);
    Ok(())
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
    if args.hook.session.is_some() || control::send(&project.scratch(), &Request::Cancel)?.is_none() {
        if ended.is_none() {
            say("No run is live in this project, and there is no hook loop to end.");
        }
        return Ok(());
    }
    // So that whatever the person types next finds the lock free.
    let is_live = |_: &u32| Lock::holder(&project.scratch()).is_some();
    (0..750).take_while(is_live).for_each(|_| std::thread::sleep(Duration::from_millis(20)));
    say("The run is cancelled.");
    Ok(())
}

pub fn mark(args: &Mark, done: bool) -> Result<()> {
    let project = super::project(&args.project_args)?;
    if process::is_supervised() && std::env::var_os("RALPH_ROLE").is_some() {
        bail!(control::NOT_FOR_AGENTS);
    }
    let backlog = args.project_args.prd.as_ref().map(|prd| files::resolved(&project.dir.join(prd)));
    if let Some(answer) =
        control::send(&project.scratch(), &Request::Mark { id: args.id.clone(), done, backlog })?
    {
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
