//! What keeps a child within bounds, in the form that the system takes.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

#[derive(Clone, Debug, Default)]
pub struct Fence {
    /// A Landlock ruleset, which the child enters before it runs anything.
    pub ruleset: Option<Arc<OwnedFd>>,
    /// A program and its first arguments, which run the child.
    pub wrapper: Vec<OsString>,
    /// The variables that the child needs in order to work inside the fence.
    pub variables: Vec<(&'static str, String)>,
}

/// Confines this process and all that it starts. Unlike the `landlock` crate's call, it is safe between `fork` and
/// `exec`.
#[cfg(target_os = "linux")]
pub(super) fn enter(ruleset: &OwnedFd) -> io::Result<()> {
    use std::os::fd::AsRawFd;

    // SAFETY: neither call takes a pointer, and the descriptor is open.
    let is_bound = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
            && libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) == 0
    };
    if is_bound { Ok(()) } else { Err(io::Error::last_os_error()) }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn enter(_ruleset: &OwnedFd) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
