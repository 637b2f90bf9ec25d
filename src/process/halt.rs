//! The request that everything stop: a signal, `cancel`, or the run's deadline.
//!
//! The request is process-wide, because signals are.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGXFSZ};

use super::suspend;

static SIGNAL: AtomicI32 = AtomicI32::new(0);
static REPEATED: AtomicBool = AtomicBool::new(false);
static CATCHING: AtomicBool = AtomicBool::new(false);
static CANCELLED: AtomicBool = AtomicBool::new(false);
static DEADLINE: OnceLock<SystemTime> = OnceLock::new();

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Halt {
    Signal(i32),
    Cancelled,
    Deadline,
}

/// Turns the signals that ask us to end into a halt. One that is ignored, as under `nohup`, stays so.
pub(super) fn catch_signals() -> io::Result<()> {
    static REGISTERED: AtomicBool = AtomicBool::new(false);
    CATCHING.store(true, SeqCst);
    if REGISTERED.swap(true, SeqCst) {
        return Ok(());
    }
    for signal in [SIGINT, SIGTERM, SIGHUP, SIGQUIT].into_iter().filter(|signal| !is_ignored(*signal)) {
        let note = move || {
            if !CATCHING.load(SeqCst) {
                let _ = signal_hook::low_level::emulate_default_handler(signal);
            } else {
                interrupt(signal);
            }
        };
        // SAFETY: the handler touches only atomics, or raises the signal again.
        unsafe { signal_hook::low_level::register(signal, note) }?;
    }
    if !is_ignored(SIGTSTP) {
        suspend::catch_ctrl_z()?;
    }
    // A write past a file size limit should fail like one to a full disk, not kill us.
    // SAFETY: the handler does nothing.
    unsafe { signal_hook::low_level::register(SIGXFSZ, || {}) }.map(drop)
}

/// Halts as this signal does. Safe to call in a signal handler.
pub(super) fn interrupt(signal: i32) {
    // A terminal that closes sends SIGHUP twice, through the shell and by itself, so a repeated SIGHUP is not urgent.
    if SIGNAL.compare_exchange(0, signal, SeqCst, SeqCst).is_err() && signal != SIGHUP {
        REPEATED.store(true, SeqCst);
    }
}

/// Lets the signals end the process again, as they should while it waits for a person's answer.
pub(super) fn release_signals() {
    CATCHING.store(false, SeqCst);
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: zeroes are a valid `sigaction`, and a null new action only reads the current one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

pub fn cancel() {
    CANCELLED.store(true, SeqCst);
}

/// Halts after `limit` by the wall clock.
pub fn set_deadline(limit: Duration) {
    if let Some(deadline) = SystemTime::now().checked_add(limit) {
        DEADLINE.get_or_init(|| deadline);
    }
}

pub fn is_past_deadline(time: SystemTime) -> bool {
    DEADLINE.get().is_some_and(|deadline| time >= *deadline)
}

pub fn requested() -> Option<Halt> {
    match SIGNAL.load(SeqCst) {
        0 if CANCELLED.load(SeqCst) => Some(Halt::Cancelled),
        0 => is_past_deadline(SystemTime::now()).then_some(Halt::Deadline),
        signal => Some(Halt::Signal(signal)),
    }
}

/// Sleeps for this long, and gives the halt that has cut it short, if one has.
pub fn sleep(time: Duration) -> Option<Halt> {
    let started = std::time::Instant::now();
    while started.elapsed() < time && requested().is_none() {
        std::thread::sleep(Duration::from_millis(50));
    }
    requested()
}

/// Whether a second signal has asked us to skip every grace period.
pub fn is_urgent() -> bool {
    REPEATED.load(SeqCst)
}
