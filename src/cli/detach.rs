//! `--detach`: handing a run to a process in the background.

use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::base::files;
use crate::git::{self, Project};
use crate::journal::{Event, Stamped};
use crate::process::detach::{self, Detached};
use crate::report::{Reporter, err};
use crate::settings::Options;

/// Whether this process should hand the run to another.
pub fn is_due(options: &Options) -> bool {
    options.output.detach && !options.output.dry_run && !detach::is_detached()
}

/// Starts this same command in the background, and returns the exit code. `decided` are extra options that pass on what
/// this process has already settled, such as a plan's size.
pub fn start(options: &Options, decided: &[&str]) -> Result<u8> {
    let mut args = super::arguments::command_first(&super::program(), std::env::args_os().skip(1).collect());
    let after_subcommand = args.len().min(1);
    args.splice(after_subcommand..after_subcommand, decided.iter().map(OsString::from));
    match detach::start(&args).context("cannot start the run in the background")? {
        Detached::Ended { exit_code } => Ok(exit_code),
        Detached::InBackground { pid } => {
            let log = options.project.stored_path(&log_file(&options.project));
            err(&format!(
                "\nThe run goes on in the background, as process {pid}. Its output goes to {log}.\n\
                 `ralph-flow watch` follows it, and `ralph-flow cancel` stops it."
            ));
            Ok(0)
        }
    }
}

fn log_file(project: &Project) -> PathBuf {
    project.logs().join("detached.log")
}

/// A reporter in the background process. It lets the parent process exit once the run has started work and can no
/// longer be refused.
pub struct Detacher(Option<Project>);

impl Detacher {
    pub fn new(project: &Project) -> Self {
        Self(detach::is_detached().then(|| project.clone()))
    }
}

impl Reporter for Detacher {
    fn report(&mut self, Stamped { event, .. }: &Stamped) {
        let has_started = matches!(event, Event::AttemptStarted { .. } | Event::WaitingForPerson { .. });
        let Some(project) = self.0.take_if(|_| has_started) else { return };
        git::logs::create_ignored_folder(&project);
        let path = log_file(&project);
        // The journal has all that the log would, so the run can do without it.
        let log = files::make_log_parent(&path)
            .and_then(|()| File::create(&path))
            .or_else(|_| File::create("/dev/null"));
        let _ = log.and_then(|log| detach::let_go(&log));
    }
}
