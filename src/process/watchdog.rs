//! A second process that ends our children if we are killed outright.
//!
//! The watchdog reads a pipe that only we hold open. Through the pipe it is told of each child that starts (is
//! enlisted) and that ends (is discharged). The end of the pipe means that we are gone.

use std::collections::HashMap;
use std::io::{self, PipeWriter, Read};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal};

use super::grace::PATIENCE;
use super::{descendants, halt, last_seen};

/// The first argument of the watchdog process.
const COMMAND: &str = "__watchdog";

const ENLIST: u8 = b'+';
const ENLIST_PATIENT: u8 = b'~';
const DISCHARGE: u8 = b'-';
const DISMISS: u8 = b'.';

/// The living watchdog's pipe, or -1. It is a bare descriptor, because a child uses it between `fork` and `exec`.
static PIPE: AtomicI32 = AtomicI32::new(-1);

/// While this value lives, a signal causes an orderly halt, and no child can outlive us.
pub struct Watchdog {
    process: duct::Handle,
    _pipe: PipeWriter,
}

impl Watchdog {
    /// Starts a watchdog unless one is running, for work that is done both inside and outside a run.
    pub fn unless_started() -> Result<Option<Self>> {
        (PIPE.load(SeqCst) < 0).then(Self::start).transpose()
    }

    pub fn start() -> Result<Self> {
        Self::start_with(Path::new(""))
    }

    /// Starts a watchdog that also notes in `folder` when we were [last seen](last_seen).
    pub fn start_for_run(folder: &Path) -> Result<Self> {
        Self::start_with(&last_seen::death_note(folder))
    }

    fn start_with(death_note: &Path) -> Result<Self> {
        let start = || -> io::Result<Self> {
            halt::catch_signals()?;
            let run = descendants::lock().begin_run().to_owned();
            let (reader, writer) = io::pipe()?;
            let watchdog =
                duct::cmd!(std::env::current_exe()?, COMMAND, run, death_note).dir("/").unchecked();
            let apart = watchdog.stdin_file(reader).stdout_null().stderr_null().before_spawn(|command| {
                command.process_group(0);
                Ok(())
            });
            let process = apart.start()?;
            PIPE.store(writer.as_raw_fd(), SeqCst);
            Ok(Self { process, _pipe: writer })
        };
        start().context("cannot start the watchdog process")
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        send(DISMISS, 0);
        PIPE.store(-1, SeqCst);
        halt::release_signals();
        let _ = self.process.wait_timeout(Duration::from_secs(1));
    }
}

/// Tells the watchdog of a child, from inside that child. It is safe to call between `fork` and `exec`.
pub(super) fn enlist(pid: Pid, patient: bool) {
    // SAFETY: `signal` is async-signal-safe. A dead watchdog must not cost the child a SIGPIPE.
    unsafe {
        let before = libc::signal(libc::SIGPIPE, libc::SIG_IGN);
        enlist_started(pid, patient);
        libc::signal(libc::SIGPIPE, before);
    }
}

pub(super) fn enlist_started(pid: Pid, patient: bool) {
    send(if patient { ENLIST_PATIENT } else { ENLIST }, pid.as_raw_pid());
}

pub(super) fn discharge(pid: Pid) {
    send(DISCHARGE, pid.as_raw_pid());
}

/// Tells the watchdog of a child that enlisted itself but then failed to start.
pub(super) fn forget_the_dead() {
    send(DISCHARGE, 0);
}

fn send(kind: u8, pid: i32) {
    let [a, b, c, d] = pid.to_le_bytes();
    if let pipe @ 0..=RawFd::MAX = PIPE.load(SeqCst) {
        // SAFETY: the descriptor is open for as long as it is in `PIPE`, and no child runs after that.
        let _ = rustix::io::write(unsafe { BorrowedFd::borrow_raw(pipe) }, &[kind, a, b, c, d]);
    }
}

/// Does the watchdog's job if this process was started as one, and says whether it was.
pub fn serve_if_asked() -> bool {
    let args: Vec<_> = std::env::args_os().skip(1).collect();
    match &args[..] {
        [command, run, note] if command == COMMAND => serve(&run.to_string_lossy(), note.as_ref()),
        _ => return false,
    }
    true
}

fn serve(run: &str, death_note: &Path) {
    let (mut groups, mut message) = (HashMap::new(), [0; 5]);
    while io::stdin().read_exact(&mut message).is_ok() {
        let [kind, pid @ ..] = message;
        match (kind, descendants::signallable(i32::from_le_bytes(pid))) {
            (DISMISS, _) => return,
            (DISCHARGE, Some(pid)) => _ = groups.remove(&pid),
            (_, Some(pid)) => _ = groups.insert(pid, kind == ENLIST_PATIENT),
            (_, None) => groups.retain(|group, _| descendants::group_is_alive(*group)),
        }
    }
    let (patient, others): (Vec<Pid>, Vec<Pid>) = groups.keys().partition(|group| groups[group]);
    end_groups(others);
    // We may have been killed while suspended, with the children stopped.
    let patient = survivors(patient, Duration::ZERO);
    for group in &patient {
        let _ = rustix::process::kill_process_group(*group, Signal::CONT);
    }
    end_groups(survivors(patient, PATIENCE));
    for _ in 0..3 {
        for pid in descendants::marked(run) {
            let _ = rustix::process::kill_process(pid, Signal::KILL);
        }
    }

    last_seen::note_death(death_note);
}

fn end_groups(groups: Vec<Pid>) {
    let escaped = descendants::descendants(&groups);
    for group in &groups {
        let _ = rustix::process::kill_process_group(*group, Signal::TERM);
        let _ = rustix::process::kill_process_group(*group, Signal::CONT);
    }
    for group in survivors(groups, Duration::from_secs(1)) {
        let _ = rustix::process::kill_process_group(group, Signal::KILL);
    }
    for pid in escaped {
        let _ = rustix::process::kill_process(pid, Signal::KILL);
    }
}

/// Waits up to `limit` for the groups to end, and gives those that are left. A group that was seen to be gone is never
/// signalled, because its id may be reused.
fn survivors(mut groups: Vec<Pid>, limit: Duration) -> Vec<Pid> {
    let started = Instant::now();
    loop {
        groups.retain(|group| descendants::group_is_alive(*group));
        if groups.is_empty() || started.elapsed() >= limit {
            return groups;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}
