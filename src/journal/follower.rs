//! Streaming a live run's events to another process.

use std::io::Write;
use std::sync::mpsc::{self, SyncSender};
use std::thread::JoinHandle;
use std::time::Duration;

use super::Stamped;
use super::control::Replier;

/// A follower that is this many events behind is dropped, so that it can't slow the run or fill its memory.
const MOST_WAITING: usize = 1000;
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Follower {
    lines: Option<SyncSender<String>>,
    writer: Option<JoinHandle<()>>,
}

impl Follower {
    pub fn new(Replier(mut stream): Replier, earlier: Vec<Stamped>) -> Self {
        let (lines, later) = mpsc::sync_channel(MOST_WAITING);
        let writer = std::thread::spawn(move || {
            let mut lines = earlier.into_iter().map(|event| event.to_json()).chain(later);
            let _ = stream.set_write_timeout(Some(PATIENCE));
            let _ = lines.try_for_each(|line| writeln!(stream, "{line}"));
        });
        Self { lines: Some(lines), writer: Some(writer) }
    }

    pub fn send(&mut self, event: &Stamped) {
        self.lines.take_if(|lines| lines.try_send(event.to_json()).is_err());
    }
}

impl Drop for Follower {
    /// The last event must get out before the process ends.
    fn drop(&mut self) {
        self.lines = None;
        let _ = self.writer.take().map(JoinHandle::join);
    }
}
