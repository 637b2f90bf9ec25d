//! `pause`, `resume`, `steer` and `cancel`: sending requests to the live run.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::say;
use crate::engine::commands::editing;
use crate::engine::{self, RunLock};
use crate::git::Project;
use crate::journal::control::{self, Request};
use crate::journal::{Holder, Lock};
use crate::settings::{CONFIG_FILE, ProjectArgs};

#[derive(clap::Args)]
pub struct Steer {
    /// What later prompts should say
    #[arg(required_unless_present = "clear")]
    text: Vec<String>,
    /// Drop the notes so far. Otherwise they hold until `cancel`, or until the stories that were open are done
    #[arg(long, conflicts_with = "text")]
    clear: bool,
    #[command(flatten)]
    project_args: ProjectArgs,
}

#[derive(clap::Args)]
pub struct CancelArgs {
    #[command(flatten)]
    hook: super::hook::LoopEndArgs,
    #[command(flatten)]
    project_args: ProjectArgs,
}

pub fn ask(project_args: &ProjectArgs, request: &Request) -> Result<()> {
    let project = super::project(project_args)?;
    let answer = control::send(&project, |run| match (request, other_project(&project, run)) {
        // A note is about one project's stories, so it is refused from another project. The other requests are about
        // the working tree's only run, and so work from anywhere in that tree.
        (Request::Steer { .. }, Some(other)) => {
            bail!("the live run is not that of {}; name its folder with --project", other.display())
        }
        _ => Ok(request.clone()),
    })?;
    say(&answer.context("no run is live in this project; start one with `ralph-flow`")?);
    Ok(())
}

/// The project that the command was typed in, unless it is the run's.
pub fn other_project<'a>(here: &'a Project, run: &Holder) -> Option<&'a Path> {
    let running = run.project.as_deref().filter(|folder| folder.exists())?;
    let is_project = |folder: &&Path| {
        *folder == running || ["prd.json", CONFIG_FILE].iter().any(|it| folder.join(it).exists())
    };
    match here.dir.ancestors().take_while(|folder| folder.starts_with(&here.root)).find(is_project) {
        Some(nearest) => (nearest != running).then_some(nearest),
        // A folder that is in no project, such as the top of the repository, stands for a running project below it.
        None => (!running.starts_with(&here.dir)).then_some(&here.dir),
    }
}

pub fn steer(args: Steer) -> Result<()> {
    if !args.clear {
        let text = super::persons_text(&args.text)
            .context("the note is empty; say what later prompts should say")?;
        return ask(&args.project_args, &Request::Steer { text });
    }
    let project = super::project(&args.project_args)?;
    let answer = control::send(&project, |_| Ok(Request::ClearSteering))?;
    if answer.is_none()
        && let Some(lock) = RunLock::take_if_used(&project)?
    {
        editing::clear_steering(lock)?;
    }
    say(answer.as_deref().unwrap_or(engine::STEERING_CLEARED));
    Ok(())
}

pub fn cancel(args: &CancelArgs) -> Result<()> {
    let project = super::project(&args.project_args)?;
    let ended = super::hook::cancel(&project, &args.hook)?;
    if let Some(ended) = &ended {
        say(ended);
    }
    if args.hook.session.is_some() || control::send(&project, |_| Ok(Request::Cancel))?.is_none() {
        if ended.is_none() {
            say("No run is live in this project, and there is no hook loop to end.");
        }
        return Ok(());
    }
    // Wait up to 15 seconds for the run to end, so that the person's next command finds the lock free.
    let is_live = || Lock::holder(&project.scratch()).is_some();
    (0..750).take_while(|_| is_live()).for_each(|_| std::thread::sleep(Duration::from_millis(20)));
    say(if is_live() { "The run is cancelled, and is still ending." } else { "The run is cancelled." });
    Ok(())
}
