//! Reading a child's output while holding it to its time limits.

use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::Receiver;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};

use super::grace::{GRACE, PATIENCE, wait_for_grace};
use super::{Child, Running, Stopwatch, Transcript, halt};
use crate::base::text;

/// How long a child may go on after its listener has answered [`Flow::Finished`].
const LINGER: Duration = Duration::from_secs(10);
/// How often the time limits of a silent child are checked.
pub(super) const TICK: Duration = Duration::from_millis(50);
/// A longer line is handed over in pieces.
const LONGEST_LINE: usize = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Exited(i32),
    TimedOut(Duration),
    Idle(Duration),
    /// Killed for its use of memory. Holds the bytes that it had taken.
    OutOfMemory(u64),
    /// Ended by us, because the listener needed no more of it.
    Dismissed,
    Halted,
}

impl std::fmt::Display for Ending {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Exited(code) => write!(formatter, "exit {code}"),
            Self::TimedOut(limit) => write!(formatter, "timed out after {}", text::duration(*limit)),
            Self::Idle(limit) => write!(formatter, "timed out, silent for {}", text::duration(*limit)),
            Self::OutOfMemory(bytes) => write!(formatter, "ended at {} MiB of memory", bytes >> 20),
            Self::Dismissed | Self::Halted => write!(formatter, "stopped"),
        }
    }
}

/// A listener's answer to a line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flow {
    Continue,
    /// The child is doing work that prints nothing, so silence does not count as being idle.
    Busy,
    /// The child has printed its last line, so it should exit soon.
    Finished,
    Abort,
}

pub struct OutputLine<'a> {
    /// The line, with its newline if it had one.
    pub text: &'a str,
    pub is_stderr: bool,
}

/// How output is handed to a listener.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pieces {
    LinesOfEachStream,
    LinesOfBoth,
    /// Both streams, without waiting for the end of a line.
    AsTheyCome,
}

impl Child {
    /// Runs the child to its end, with stdout and stderr together in the transcript.
    pub fn transcribe(&self, transcript: &mut Transcript) -> io::Result<Ending> {
        let mut listener = |line: OutputLine| {
            transcript.push(line.text);
            Flow::Continue
        };
        self.supervise(Pieces::LinesOfBoth, &mut listener, &mut |_| Flow::Continue)
    }

    /// Runs a quick probe, and gives how it ended and what it printed.
    pub fn probe(self) -> io::Result<(Ending, String)> {
        let mut transcript = Transcript::default();
        let ending = self.timeout(Duration::from_secs(20)).transcribe(&mut transcript)?;
        Ok((ending, transcript.finish()))
    }

    /// Runs the child to its end, and hands each line to the listener as it comes.
    pub fn listen(&self, listener: &mut dyn FnMut(OutputLine) -> Flow) -> io::Result<Ending> {
        self.supervise(Pieces::LinesOfEachStream, listener, &mut |_| Flow::Continue)
    }

    /// Like [`Self::listen`], with `input` written to the child's stdin, which is closed when the sender is dropped.
    pub fn exchange(
        &self,
        input: Receiver<String>,
        listener: &mut dyn FnMut(OutputLine) -> Flow,
    ) -> io::Result<Ending> {
        let (stdin, mut writer) = io::pipe()?;
        // A thread does the writing, so that a child which does not read can't keep us from checking its time limits.
        std::thread::Builder::new()
            .spawn(move || input.iter().try_for_each(|text| writer.write_all(text.as_bytes())))?;
        self.clone().stdin_pipe(stdin).listen(listener)
    }

    /// Runs the child to its end or to a limit. `attend` is called at least once a [`TICK`], and can have the child
    /// ended.
    pub(super) fn supervise(
        &self,
        pieces: Pieces,
        listener: &mut dyn FnMut(OutputLine) -> Flow,
        attend: &mut dyn FnMut(&Running) -> Flow,
    ) -> io::Result<Ending> {
        let (stdout, stdout_writer) = io::pipe()?;
        let mut streams = vec![Pipe::new(stdout, false, pieces)];
        let stderr_writer = if pieces != Pieces::LinesOfEachStream {
            stdout_writer.try_clone()?
        } else {
            let (stderr, writer) = io::pipe()?;
            streams.push(Pipe::new(stderr, true, pieces));
            writer
        };
        let pipe = self.stdin_pipe.as_ref().map(|pipe| pipe.try_clone()).transpose()?;
        let running = self.start(|child| {
            let child = child.stdout_file(stdout_writer).stderr_file(stderr_writer);
            match (pipe, &self.stdin) {
                (Some(pipe), _) => child.stdin_file(pipe),
                (None, Some(path)) => child.stdin_path(path),
                (None, None) => child.stdin_null(),
            }
        })?;
        let exit = exit_notifier(&running);
        let mut watch = Supervision { running, exit, streams, listener, flow: Flow::Continue };

        let cut_short = watch.until_exit_or_limit(self, attend);
        if cut_short.is_some() {
            watch.running.ask_to_end();
            // Open pipes mean that something under a dead wrapper is still cleaning up.
            wait_for_grace(|| {
                !watch.read(Duration::ZERO) && watch.streams.is_empty() && watch.running.has_exited()
            });
        }
        let code = watch.running.end()?;
        watch.drain();
        Ok(cut_short.unwrap_or(Ending::Exited(code)))
    }
}

/// Measures the time that counts against a child's limits.
pub(super) struct Ticker(Stopwatch);

impl Ticker {
    pub(super) fn start() -> Self {
        Self(Stopwatch::start())
    }

    /// The time since the last call. A long gap means that we were stopped, which is not the child's time.
    pub(super) fn tick(&mut self) -> Duration {
        std::mem::replace(&mut self.0, Stopwatch::start()).elapsed().min(Duration::from_millis(500))
    }
}

/// A descriptor that becomes readable when the child exits, where the system has such a thing.
pub(super) fn exit_notifier(_running: &Running) -> Option<OwnedFd> {
    #[cfg(target_os = "linux")]
    return rustix::process::pidfd_open(_running.pid, rustix::process::PidfdFlags::empty()).ok();
    #[cfg(not(target_os = "linux"))]
    None
}

struct Supervision<'a> {
    running: Running,
    exit: Option<OwnedFd>,
    streams: Vec<Pipe>,
    listener: &'a mut dyn FnMut(OutputLine) -> Flow,
    flow: Flow,
}

impl Supervision<'_> {
    fn until_exit_or_limit(
        &mut self,
        child: &Child,
        attend: &mut dyn FnMut(&Running) -> Flow,
    ) -> Option<Ending> {
        let [mut total, mut silent, mut finished, mut halted] = [Duration::ZERO; 4];
        let mut ticker = Ticker::start();
        while !self.running.has_exited() {
            let heard = self.read(if self.exit.is_none() && self.streams.is_empty() {
                Duration::from_millis(1)
            } else {
                TICK
            });
            if attend(&self.running) == Flow::Abort {
                self.flow = Flow::Abort;
            }
            let tick = ticker.tick();
            let since = |holds: bool, time: Duration| if holds { time + tick } else { Duration::ZERO };
            total += tick;
            silent = since(!heard && self.flow != Flow::Busy, silent);
            finished = since(self.flow == Flow::Finished, finished);
            halted = since(child.cancel.is_requested(), halted);

            let patience = if child.patient && !halt::is_urgent() { PATIENCE } else { Duration::ZERO };
            let limits = [
                (halted > patience, Ending::Halted),
                (self.flow == Flow::Abort || finished > LINGER, Ending::Dismissed),
                (total > child.timeout, Ending::TimedOut(child.timeout)),
                (silent > child.idle_timeout, Ending::Idle(child.idle_timeout)),
            ];
            if let Some((_, ending)) = limits.into_iter().find(|(reached, _)| *reached) {
                return Some(ending);
            }
        }
        None
    }

    /// Waits up to `limit` for output or the child's exit. Says whether there was output.
    fn read(&mut self, limit: Duration) -> bool {
        let pipes = self.streams.iter().map(|stream| stream.pipe.as_fd());
        let sources = pipes.chain(self.exit.as_ref().map(AsFd::as_fd));
        let mut polled: Vec<PollFd> = sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let timeout = Timespec::try_from(limit).unwrap_or_default();
        // An error means that a signal has interrupted the wait. The caller sees that when it next checks for a halt.
        let _ = rustix::event::poll(&mut polled, Some(&timeout));
        let ready: Vec<bool> = polled.iter().map(|fd| !fd.revents().is_empty()).collect();

        let (mut ready, mut heard) = (ready.into_iter(), false);
        let mut deliver = |line: OutputLine| match (self.listener)(line) {
            Flow::Continue if self.flow != Flow::Busy => {}
            flow => self.flow = flow,
        };
        self.streams.retain_mut(|stream| {
            let is_ready = ready.next() == Some(true);
            heard |= is_ready;
            !is_ready || stream.read(&mut deliver)
        });
        heard
    }

    /// Reads what the pipes still hold, but never waits for an escaped process that keeps them open.
    fn drain(&mut self) {
        let started = Stopwatch::start();
        while self.read(Duration::ZERO) && started.elapsed() < GRACE {}
        for stream in &mut self.streams {
            stream.flush(&mut |line| _ = (self.listener)(line));
        }
    }
}

struct Pipe {
    pipe: PipeReader,
    is_stderr: bool,
    pieces: Pieces,
    partial: Vec<u8>,
}

impl Pipe {
    fn new(pipe: PipeReader, is_stderr: bool, pieces: Pieces) -> Self {
        Self { pipe, is_stderr, pieces, partial: Vec::new() }
    }

    /// Reads once. Says whether the stream is still open.
    fn read(&mut self, deliver: &mut dyn FnMut(OutputLine)) -> bool {
        let mut buffer = [0; 32 << 10];
        let count = match self.pipe.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return true,
            result => result.unwrap_or(0),
        };
        for piece in buffer[..count].split_inclusive(|byte| *byte == b'\n') {
            self.partial.extend_from_slice(piece);
            if piece.ends_with(b"\n") || self.partial.len() >= LONGEST_LINE {
                self.flush(deliver);
            }
        }
        if count == 0 || self.pieces == Pieces::AsTheyCome {
            self.flush(deliver);
        }
        count > 0
    }

    fn flush(&mut self, deliver: &mut dyn FnMut(OutputLine)) {
        if !self.partial.is_empty() {
            deliver(OutputLine { text: &String::from_utf8_lossy(&self.partial), is_stderr: self.is_stderr });
            self.partial.clear();
        }
    }
}
