//! Ending with the npm package's launcher, which can't replace itself with us and so stays as our parent.
//!
//! The launcher holds one end of a socket. It writes there the number of each signal that it gets, and the system
//! closes the socket when the launcher dies, even by `kill -9`.

use std::fs::File;
use std::io::Read;
use std::os::fd::{FromRawFd, RawFd};

use signal_hook::consts::SIGTERM;

use super::halt;

const VARIABLE: &str = "RALPH_FLOW_LAUNCHED";
const SOCKET: RawFd = 3;

/// # Safety
///
/// It changes the environment and takes over a descriptor, so no thread may have been started, nor any file opened.
pub unsafe fn follow() {
    if std::env::var_os(VARIABLE).is_none() {
        return;
    }
    // SAFETY: the caller has promised both. Our children, and a detached run, must inherit neither.
    let mut socket = unsafe {
        std::env::remove_var(VARIABLE);
        if libc::fcntl(SOCKET, libc::F_SETFD, libc::FD_CLOEXEC) == -1 {
            return;
        }
        File::from_raw_fd(SOCKET)
    };
    std::thread::spawn(move || {
        let mut signal = [0];
        let signal = socket.read_exact(&mut signal).map_or(SIGTERM, |()| signal[0].into());
        // Ctrl-C reaches both of us, and must not count as a second one.
        if !matches!(halt::requested(), Some(halt::Halt::Signal(_))) {
            let _ = signal_hook::low_level::raise(signal);
        }
    });
}
