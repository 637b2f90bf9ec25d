//! Running a short command, such as one of git's, for the exact bytes that it prints.
//!
//! A halted run still needs such commands to save its work, so a halt ends only a command that takes too long.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Output};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};

use super::grace::{GRACE, PATIENCE, wait_for_grace};
use super::supervise::{TICK, Ticker, exit_notifier};
use super::terminal::{Asked, TerminalLoan};
use super::{Child, Ending, Flow, Running, Stopwatch, halt};

/// How long a command may go on after a halt, if Ctrl-C came twice or an earlier command has hung. The next command may
/// hang in the same way.
const SHORT_PATIENCE: Duration = Duration::from_secs(2);

static HAS_HUNG: AtomicBool = AtomicBool::new(false);

/// Why a command was ended before it had finished.
#[derive(Debug, PartialEq)]
pub enum CutShort {
    TimedOut(Duration),
    Halted,
    NeedsTerminal,
}

impl Child {
    pub fn capture(self, input: &[u8]) -> io::Result<Result<Output, CutShort>> {
        let (stdin, feed) = io::pipe()?;
        let (stdout, stdout_writer) = io::pipe()?;
        let (stderr, stderr_writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&feed, true)?;
        let child = self.in_our_session().patient().bystander();
        let mut running = child
            .start(|child| child.stdin_file(stdin).stdout_file(stdout_writer).stderr_file(stderr_writer))?;
        let mut pipes = Pipes {
            input,
            feed: (!input.is_empty()).then_some(feed),
            outputs: [stdout, stderr].map(|pipe| Collected { pipe: Some(pipe), bytes: Vec::new() }),
            exit: exit_notifier(&running),
        };

        let mut loan = TerminalLoan::default();
        let cut_short = until_exit_or_limit(&running, &mut pipes, &mut loan, child.timeout);
        if cut_short.is_some() {
            // On TERM, git removes its lock files.
            running.ask_to_end();
            wait_for_grace(|| running.has_exited());
        }
        let code = if cut_short.is_some() { running.end() } else { running.end_quickly() }?;
        let draining = Stopwatch::start();
        while pipes.pump(Duration::ZERO) && draining.elapsed() < GRACE {}

        let was_interrupted = loan.pass_on_interruption(Ending::Exited(code)) == Ending::Halted;
        if let Some(why) = cut_short.or(was_interrupted.then_some(CutShort::Halted)) {
            return Ok(Err(why));
        }
        let [stdout, stderr] = pipes.outputs.map(|output| output.bytes);
        Ok(Ok(Output { status: ExitStatus::from_raw(code << 8), stdout, stderr }))
    }
}

fn until_exit_or_limit(
    running: &Running,
    pipes: &mut Pipes,
    loan: &mut TerminalLoan,
    timeout: Duration,
) -> Option<CutShort> {
    let mut ticker = Ticker::start();
    let [mut total, mut halted] = [Duration::ZERO; 2];
    while !running.has_exited() {
        let is_about_to_exit = pipes.exit.is_none() && pipes.outputs.iter().all(|it| it.pipe.is_none());
        let is_busy = pipes.pump(if is_about_to_exit { Duration::from_micros(100) } else { TICK });
        if !is_busy && loan.attend(running) == Flow::Abort && loan.asked == Asked::InVain {
            return Some(CutShort::NeedsTerminal);
        }
        let tick = ticker.tick();
        total += tick;
        if halt::requested().is_some() {
            halted += tick;
        }
        let patience = if halt::is_urgent() || HAS_HUNG.load(SeqCst) { SHORT_PATIENCE } else { PATIENCE };
        if halted > patience {
            HAS_HUNG.store(true, SeqCst);
            return Some(CutShort::Halted);
        }
        if total > timeout {
            return Some(CutShort::TimedOut(timeout));
        }
    }
    None
}

struct Pipes<'a> {
    /// What is yet to be written.
    input: &'a [u8],
    feed: Option<PipeWriter>,
    outputs: [Collected; 2],
    exit: Option<OwnedFd>,
}

struct Collected {
    pipe: Option<PipeReader>,
    bytes: Vec<u8>,
}

impl Pipes<'_> {
    /// Waits up to `limit` for the child to print, read or exit. Says whether stdout or stderr was ready to be read.
    fn pump(&mut self, limit: Duration) -> bool {
        let readable = self.outputs.iter().flat_map(|output| &output.pipe).map(AsFd::as_fd);
        let readable = readable.chain(self.exit.as_ref().map(AsFd::as_fd));
        let mut polled: Vec<PollFd> =
            readable.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        polled.extend(self.feed.iter().map(|feed| PollFd::new(feed, PollFlags::OUT)));
        let timeout = Timespec::try_from(limit).unwrap_or_default();
        if rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, Some(&timeout))).is_err() {
            return false;
        }
        let ready: Vec<bool> = polled.iter().map(|fd| !fd.revents().is_empty()).collect();

        self.write();
        let open = self.outputs.iter_mut().filter(|output| output.pipe.is_some());
        open.zip(ready).filter(|(_, is_ready)| *is_ready).map(|(output, _)| output.read()).count() > 0
    }

    fn write(&mut self) {
        let Some(feed) = &mut self.feed else { return };
        match feed.write(self.input) {
            Ok(count) => self.input = &self.input[count..],
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
            // The child has stopped reading, and its exit code will say why.
            Err(_) => self.input = &[],
        }
        if self.input.is_empty() {
            self.feed = None;
        }
    }
}

impl Collected {
    fn read(&mut self) {
        let Some(pipe) = &mut self.pipe else { return };
        let mut buffer = [0; 64 << 10];
        match pipe.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => self.pipe = None,
            Ok(count) => self.bytes.extend_from_slice(&buffer[..count]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_than_a_pipe_holds_goes_in_and_comes_out_exactly() {
        let input: Vec<u8> = (0..=255).cycle().take(3 << 20).collect();
        let output = Child::shell("cat; echo said >&2; exit 3").capture(&input).unwrap().unwrap();
        assert!(output.stdout == input);
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(3), &b"said\n"[..]));
    }

    #[test]
    fn what_it_leaves_behind_holds_nothing_up() {
        let output = Child::shell("sleep 300 & echo done").capture(&vec![0; 1 << 20]).unwrap().unwrap();
        assert_eq!(output.stdout, b"done\n");
    }

    #[test]
    fn one_that_hangs_is_ended_at_its_timeout() {
        let limit = Duration::from_millis(50);
        let hung = Child::shell("sleep 300").timeout(limit).capture(&[]).unwrap();
        assert_eq!(hung, Err(CutShort::TimedOut(limit)));
    }
}
