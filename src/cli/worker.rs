//! `worker`.

use anyhow::Result;

use super::say;
use crate::engine::remote;
use crate::process::watchdog::Watchdog;
use crate::settings::{self, WorkerArgs};
use crate::workspace::Project;

/// Its config file is the one where it is started, and never one that comes with a repository.
pub fn run(args: WorkerArgs) -> Result<()> {
    let (repos, slots) = (args.repos.clone(), args.slots.into());
    let options = settings::resolve(Project::find(".".as_ref())?, &args.into_flags())?;
    let _watchdog = Watchdog::start()?;
    super::or_stopped(remote::serve(options, &repos, slots, say))
}
