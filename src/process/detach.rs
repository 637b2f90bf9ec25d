//! Running this program again in the background.
//!
//! At first the new process prints through its parent, so that a refusal reaches whoever asked. Then it
//! [lets go](let_go) of its parent, and prints to a file.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};

/// The name that the new process is started under. Unlike a variable, its children don't inherit it.
const NAME: &str = "ralph-flow-detached";
/// The last byte that the new process prints through its parent, if it carries on. No text of ours holds this byte.
const CARRYING_ON: u8 = 0;

pub enum Detached {
    InBackground { pid: u32 },
    Ended { exit_code: u8 },
}

pub fn is_detached() -> bool {
    std::env::args_os().next().is_some_and(|name| name == NAME)
}

pub fn start(args: &[OsString]) -> io::Result<Detached> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg0(NAME).args(args).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    // SAFETY: `setsid` is async-signal-safe.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
    let mut child = command.spawn()?;
    let (Some(stdout), Some(mut stderr)) = (child.stdout.take(), child.stderr.take()) else {
        return Err(io::Error::other("the new process has no pipes"));
    };
    let mut printed = Vec::new();
    std::thread::scope(|scope| {
        scope.spawn(move || io::copy(&mut stderr, &mut io::stderr()));
        BufReader::new(stdout).read_until(CARRYING_ON, &mut printed)
    })?;
    let carries_on = printed.pop_if(|last| *last == CARRYING_ON).is_some();
    // A reader that has gone away is no error.
    let _ = io::stdout().write_all(&printed);
    if carries_on {
        return Ok(Detached::InBackground { pid: child.id() });
    }
    let status = child.wait()?;
    Ok(Detached::Ended {
        exit_code: status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8,
    })
}

/// Tells the parent that it may return, and sends all later output to `log`.
pub fn let_go(log: &File) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    // The parent may have been interrupted, which changes nothing here.
    let _ = stdout.write_all(&[CARRYING_ON]).and_then(|()| stdout.flush());
    rustix::stdio::dup2_stdout(log)?;
    Ok(rustix::stdio::dup2_stderr(log)?)
}
