//! Streaming a live run's events to another process.

use std::io::Write;
use std::sync::mpsc::{self, SyncSender};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;

use super::control::{self, Replier};
use super::{Event, Journal, Stamped, Summary};
use crate::git::Project;

/// A follower that is this many events behind is dropped, so that it can't slow the run or fill its memory.
const MOST_WAITING: usize = 1000;
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);

/// Calls `each` with every event of the live run, or else of the latest one. Returns the run's summary, unless it was
/// killed.
pub fn follow(project: &Project, mut each: impl FnMut(Stamped)) -> Result<Option<Summary>> {
    let mut started = None;
    let mut summary = None;
    let mut handed_over = 0;
    // A run drops a follower that lags, and every new connection starts from the first event again.
    loop {
        let mut place = 0;
        let mut is_later_run = false;
        let mut take = |stamped: Stamped| {
            match &stamped.event {
                Event::RunStarted { .. } => {
                    is_later_run = *started.get_or_insert(stamped.time) != stamped.time
                }
                Event::RunFinished(finished) if !is_later_run => summary = Some(finished.clone()),
                // Activities are not replayed on a new connection, so they are not counted.
                Event::Activity { .. } if !is_later_run => return each(stamped),
                _ => {}
            }
            place += 1;
            if !is_later_run && place > handed_over {
                handed_over = place;
                each(stamped);
            }
        };
        let was_live = control::follow(project, &mut take)?;
        if !was_live {
            Journal::latest_run(&project.journal())?.into_iter().for_each(take);
        }
        if summary.is_some() || !was_live || is_later_run {
            return Ok(summary);
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub struct Follower {
    lines: Option<SyncSender<String>>,
    writer: Option<JoinHandle<()>>,
}

impl Follower {
    pub fn new(Replier(mut stream): Replier, earlier: Vec<Stamped>) -> Self {
        let (lines, later) = mpsc::sync_channel(MOST_WAITING);
        let writer = std::thread::spawn(move || {
            let mut lines = earlier.into_iter().map(|event| event.to_json()).chain(later);
            let _ = stream.set_write_timeout(Some(WRITE_TIMEOUT));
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
