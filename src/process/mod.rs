//! The one supervised way to run a child.
//!
//! A child gets its own session, so it has no terminal and can be signalled as a group. It is ended
//! by TERM, a grace period, then KILL. Whatever it leaves behind is ended with it.

mod child;
pub mod confine;
mod family;
pub mod halt;
mod supervise;
mod transcript;
pub mod watchdog;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

pub use child::{Child, Running};
pub use family::{is_descendant, is_supervised};
pub use supervise::{Ending, Flow, Line};
pub use transcript::Transcript;

use crate::base::files;

/// Finds a program as the shell would, and gives its absolute path.
pub fn which(program: impl AsRef<OsStr>) -> Option<PathBuf> {
    let program = Path::new(program.as_ref());
    let found = if program.components().count() > 1 {
        Some(program.to_owned()).filter(|path| files::is_executable(path))
    } else {
        let path = std::env::var_os("PATH")?;
        let mut candidates = std::env::split_paths(&path).map(|folder| folder.join(program));
        candidates.find(|candidate| files::is_executable(candidate))
    };
    std::path::absolute(found?).ok()
}

/// Keeps the machine from sleeping for as long as the result lives. Best effort.
pub fn keep_awake() -> Option<Running> {
    let child = match which("caffeinate") {
        Some(program) => Child::new(program).args(["-i", "-w", &std::process::id().to_string()]),
        None => Child::new(which("systemd-inhibit")?).args([
            "--what=sleep:idle",
            "--who=ralph-flow",
            "--why=An agent is working",
            "sleep",
            "2147483647",
        ]),
    };
    child.bystander().start_silent().ok()
}
