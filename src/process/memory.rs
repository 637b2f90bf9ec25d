//! Measuring how much memory a child takes with all that it starts, and holding it to a limit.
//!
//! The system's own limits count address space, of which Java, Node and Go reserve far more than they use.

use std::io;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::supervise::{Pieces, TICK};
use super::{Child, Ending, Flow, OutputLine, Running, Transcript, descendants};

/// How often a child with no limit is measured. Each look goes through all the machine's processes.
const INTERVAL_WITHOUT_LIMIT: Duration = Duration::from_millis(250);

impl Child {
    /// Like [`Self::transcribe`], but it also gives the most bytes of memory that it was seen to take.
    pub fn measure(&self, transcript: &mut Transcript, limit: Option<u64>) -> io::Result<(Ending, u64)> {
        let (mut peak, mut looked) = (0, Instant::now());
        let is_over = |peak: u64| limit.is_some_and(|limit| peak > limit);
        let mut listener = |line: OutputLine| {
            transcript.push(line.text);
            Flow::Continue
        };
        let mut attend = |running: &Running| {
            if looked.elapsed() >= limit.map_or(INTERVAL_WITHOUT_LIMIT, |_| TICK) {
                (peak, looked) = (descendants::memory_of(running.pid).max(peak), Instant::now());
            }
            if !is_over(peak) {
                return Flow::Continue;
            }
            // The child gets no grace period, because it would go on growing.
            running.signal(Signal::KILL);
            Flow::Abort
        };
        let ending = self.supervise(Pieces::LinesOfBoth, &mut listener, &mut attend)?;
        Ok((if is_over(peak) { Ending::OutOfMemory(peak) } else { ending }, peak))
    }
}
