//! `watch`: following a run, on a full screen or as lines.

use std::io::IsTerminal;

use anyhow::{Result, bail};

use crate::git::Project;
use crate::journal::control::{self, Request};
use crate::journal::{self, Journal, Lock, Summary};
use crate::report::closing::{self, Closing};
use crate::report::watch::{self, WatchEnding};
use crate::report::{JsonLines, Reporter, Terminal, err, out};
use crate::settings::ProjectArgs;

#[derive(clap::Args)]
pub struct WatchArgs {
    /// Print the run's events as JSON lines
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    project_args: ProjectArgs,
}

pub fn run(args: &WatchArgs) -> Result<u8> {
    let project = super::project(&args.project_args)?;
    let is_live = Lock::holder(&project.scratch()).is_some();
    if !is_live && Journal::latest_run(&project.journal())?.is_empty() {
        bail!(
            "no run is live in this project, and there has been none; start one with `ralph-flow --detach`"
        );
    }
    if !is_live {
        err("No run is live, so this is the last one.");
    }
    let has_screen = std::io::stdin().is_terminal()
        && std::io::stdout().is_terminal()
        && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
    let summary = if is_live && has_screen && !args.json {
        match on_screen(project)? {
            WatchEnding::Left => {
                err(
                    "The run goes on. `ralph-flow watch` comes back to it, and `ralph-flow cancel` stops it.",
                );
                return Ok(0);
            }
            WatchEnding::RunEnded(summary) => {
                summary.inspect(|summary| out(&closing::render(summary))).map(|it| *it)
            }
        }
    } else {
        as_lines(&project, args.json)?
    };
    Ok(summary.map(|summary| summary.exit_code).unwrap_or_else(|| {
        err("The run ended with no report, as when it is killed or refused. The next one carries on from there.");
        1
    }))
}

fn on_screen(project: Project) -> Result<WatchEnding> {
    let followed = project.clone();
    let send = move |request: Request| {
        let answer = control::send(&project, |_| Ok(request.clone()))?;
        Ok(answer.unwrap_or_else(|| "The run has ended.".to_owned()))
    };
    watch::show(move |each| journal::follow(&followed, each), send)
}

fn as_lines(project: &Project, as_json: bool) -> Result<Option<Summary>> {
    let mut reporters: Vec<Box<dyn Reporter>> =
        if as_json { vec![Box::new(JsonLines)] } else { vec![Box::new(Terminal::new()), Box::new(Closing)] };
    journal::follow(project, |event| reporters.iter_mut().for_each(|reporter| reporter.report(&event)))
}
