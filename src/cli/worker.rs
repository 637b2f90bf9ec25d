//! `worker`: doing jobs for coordinators on other machines.

use anyhow::Result;

use super::say;
use crate::engine::remote;
use crate::process::watchdog::Watchdog;
use crate::settings::{self, WorkerArgs};

/// A worker reads the config file of the folder where it is started, and never one that comes with a job's repository.
pub fn run(args: WorkerArgs) -> Result<()> {
    let (repos, slots) = (args.repos.clone(), args.slots.into());
    let options = settings::resolve(super::project(&Default::default())?, &args.into_flags())?;
    let _watchdog = Watchdog::start()?;
    super::or_stopped(remote::serve(options, &repos, slots, say))
}
