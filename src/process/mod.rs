//! The one supervised way to run a child.
//!
//! A child gets its own session, so it has no terminal and can be signalled as a group. It is ended
//! by TERM, a grace period, then KILL. Whatever it leaves behind is ended with it. Git gets only a group,
//! which is quicker to start, and lets it ask for the terminal.

mod cancel;
mod capture;
mod child;
mod descendants;
pub mod detach;
mod fence;
mod grace;
pub mod halt;
pub mod last_seen;
pub mod launcher;
mod memory;
mod output;
mod supervise;
mod suspend;
pub mod terminal;
mod transcript;
pub mod watchdog;

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

pub use cancel::Cancel;
pub use capture::CutShort;
pub use child::{Child, Running};
pub use descendants::{is_descendant, is_supervised, is_suspended};
pub use fence::Fence;
pub use output::output_files;
pub use supervise::{Ending, Flow, OutputLine};
pub use suspend::Stopwatch;
pub use transcript::Transcript;

const INHIBIT: [&str; 3] = ["--what=sleep:idle", "--who=ralph-flow", "--why=An agent is working"];

/// Whether an agent of some run has started this process.
pub fn is_agents() -> bool {
    is_supervised() && std::env::var_os("RALPH_ROLE").is_some()
}

/// Finds a program as the shell would, and gives its absolute path.
pub fn which(program: impl AsRef<OsStr>) -> Option<PathBuf> {
    std::path::absolute(which::which(program).ok()?).ok()
}

/// `PATH`, then the project's own tools. They come last so that an agent can't shadow a program there.
pub fn search_path(project: &Path) -> Vec<PathBuf> {
    let mut folders: Vec<PathBuf> =
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    let own = ["node_modules/.bin", ".venv/bin", "venv/bin"].map(|folder| project.join(folder));
    folders.extend(own.into_iter().filter(|folder| folder.is_dir()));
    folders
}

/// Keeps the machine from sleeping for as long as the result lives. Best effort.
pub fn keep_awake() -> Option<Running> {
    let child = match which("caffeinate") {
        Some(program) => Child::new(program).args(["-i", "-w", &std::process::id().to_string()]),
        None => Child::new(which("systemd-inhibit")?).args(INHIBIT).args(["sleep", "2147483647"]),
    };
    child.bystander().start_silent().ok()
}

/// Keeps the machine from sleeping until the file `lease` is gone or `limit` has passed. Best effort.
///
/// The process that does this outlives us, since nothing of ours runs between a hook loop's turns.
pub fn keep_awake_while(lease: &Path, limit: Duration) {
    const WAIT: &str =
        r#"left=$1; while [ -e "$0" ] && [ "$left" -gt 0 ] && sleep 1; do left=$((left - 1)); done"#;
    let inhibitors = [("caffeinate", &["-i"][..]), ("systemd-inhibit", &INHIBIT)];
    if let Some((program, args)) = inhibitors.iter().find_map(|(name, args)| Some((which(name)?, *args))) {
        let mut command = Command::new(program);
        command.args(args).args(["/bin/sh", "-c", WAIT]).arg(lease).arg(limit.as_secs().to_string());
        command.current_dir("/").process_group(0);
        let _ = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    }
}
