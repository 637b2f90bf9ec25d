//! When the guard is on duty: for the whole of a run, except while it is paused.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::{Result, bail};

use super::run::Run;
use super::slots::Slots;
use super::stop::Stop;
use crate::journal::{Reason, Step};

pub fn arm(run: &Run) -> Result<()> {
    run.guard.arm()?;
    run.steering.stood_down.store(false, SeqCst);
    run.step(Step::Guarding(run.guard.watched.clone()))
}

pub fn stand_down(run: &Run) -> Result<()> {
    if run.session.journal().history.watched.is_none() {
        return Ok(());
    }
    run.restore_shared_files()?;
    run.steering.stood_down.store(true, SeqCst);
    run.step(Step::StoodDown)
}

/// While paused, the files are the user's to edit, as they are between runs.
pub fn pause(run: &Run, slots: &mut Slots) -> Result<()> {
    stand_down(run)?;
    run.note("Paused.");
    while run.steering.is_paused() {
        Stop::if_halted()?;
        std::thread::sleep(Duration::from_millis(20));
    }
    run.options.project.refuse_unfinished_operation()?;
    if run.options.project.head()?.branch != run.guard.watched.branch {
        bail!(Stop::resumable(Reason::Blocked, "The branch was changed during the pause."));
    }
    run.guard.trusted_files().reload()?;
    arm(run)?;
    slots.open_home()
}
