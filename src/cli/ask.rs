//! Questions for the person at the keyboard.

use std::io::{BufRead, IsTerminal};

use anyhow::{Result, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::base::text;
use crate::report::err;

const NOBODY: &str = "nobody is there to answer, so nothing was done; pass --yes to go ahead without asking";

/// Asks a question and reads one line. Returns `None` if the input has ended, which means that nobody is there to
/// answer.
pub fn line(question: &str) -> Result<Option<String>> {
    err(&text::safe(question));
    let mut answer = String::new();
    let length = std::io::stdin().read_line(&mut answer)?;
    Ok((length > 0).then(|| answer.trim().to_owned()))
}

pub fn is_yes(answer: Option<String>) -> bool {
    answer.is_some_and(|answer| matches!(&*answer.to_lowercase(), "y" | "yes"))
}

pub fn confirm(question: &str) -> Result<bool> {
    match line(&format!("{question} [y/N]"))? {
        None => bail!(NOBODY),
        answer => Ok(is_yes(answer)),
    }
}

/// Fails if stdin has already ended. A pipe that is open but silent passes, since an answer may still come.
pub fn require_open_input() -> Result<()> {
    let input = std::io::stdin();
    let moment = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };
    let is_ready =
        || poll(&mut [PollFd::new(&input, PollFlags::IN)], Some(&moment)).is_ok_and(|count| count > 0);
    if !input.is_terminal() && is_ready() && input.lock().fill_buf().map_or(true, <[u8]>::is_empty) {
        bail!(NOBODY);
    }
    Ok(())
}
