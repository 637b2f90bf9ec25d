//! Suspending a run on Ctrl-Z. The terminal stops only our own group, so we stop the children and later wake them.

use std::io;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use signal_hook::consts::SIGTSTP;
use signal_hook::iterator::Signals;

use super::descendants;
use crate::base::locked;

/// All the time spent suspended. It is locked during a suspension, so no thread wakes to an old value.
static SUSPENDED: Mutex<Duration> = Mutex::new(Duration::ZERO);

/// Measures time, less what was spent suspended by Ctrl-Z.
#[derive(Clone, Copy, Debug)]
pub struct Stopwatch {
    started: Instant,
    suspended_before: Duration,
}

impl Stopwatch {
    pub fn start() -> Self {
        let suspended = locked(&SUSPENDED);
        Self { started: Instant::now(), suspended_before: *suspended }
    }

    pub fn elapsed(self) -> Duration {
        let suspended = locked(&SUSPENDED);
        self.started.elapsed().saturating_sub(suspended.saturating_sub(self.suspended_before))
    }
}

pub(super) fn catch_ctrl_z() -> io::Result<()> {
    let mut signals = Signals::new([SIGTSTP])?;
    std::thread::Builder::new().spawn(move || signals.forever().for_each(|_| suspend())).map(drop)
}

fn suspend() {
    // While this is held, no child is started or reaped.
    let family = descendants::lock();
    let mut suspended = locked(&SUSPENDED);
    let started = Instant::now();

    family.signal_groups(Signal::STOP);
    let mut stopped: Vec<Pid> = Vec::new();
    // A process that has left its group may start another before it is stopped, so this takes several rounds.
    for _ in 0..20 {
        let known = stopped.len();
        for pid in family.everyone() {
            if !stopped.contains(&pid) {
                let _ = rustix::process::kill_process(pid, Signal::STOP);
                stopped.push(pid);
            }
        }
        if stopped.len() == known {
            break;
        }
    }

    stop_ourselves();

    // The processes are looked up afresh, since an id may have passed to another process by now.
    for pid in family.everyone() {
        let _ = rustix::process::kill_process(pid, Signal::CONT);
    }
    family.signal_groups(Signal::CONT);
    *suspended += started.elapsed();
}

/// Stops this process, and returns when it is continued. It raises SIGTSTP and not SIGSTOP, because the system drops
/// SIGTSTP where no shell is left to continue us.
fn stop_ourselves() {
    // SAFETY: zeroes are the default action, and the handler that is put back is the one that was read.
    unsafe {
        let default: libc::sigaction = std::mem::zeroed();
        let mut ours: libc::sigaction = std::mem::zeroed();
        if libc::sigaction(SIGTSTP, &default, &mut ours) == 0 {
            libc::raise(SIGTSTP);
            libc::sigaction(SIGTSTP, &ours, std::ptr::null_mut());
        }
    }
}
