//! How long a child gets to end by itself.

use std::time::Duration;

use super::{Stopwatch, halt};

/// How long a child has between TERM and KILL.
pub(super) const GRACE: Duration = Duration::from_secs(3);

/// How long a patient child may go on after a halt.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);

pub(super) fn wait_for_grace(mut is_gone: impl FnMut() -> bool) {
    let started = Stopwatch::start();
    while !is_gone() && started.elapsed() < GRACE && !halt::is_urgent() {
        std::thread::sleep(Duration::from_millis(2));
    }
}
