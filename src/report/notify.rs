//! `--notify`: a command that hears when a person is needed and when the run ends. It can't affect the run.

use std::path::PathBuf;
use std::thread::JoinHandle;
use std::time::Duration;

use super::Reporter;
use crate::journal::{Event, Stamped};
use crate::process::{Child, Ending, Transcript};

/// How long the command may run, which is also the longest that it can delay our exit.
const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Notifier {
    command: String,
    dir: PathBuf,
    latest: Option<JoinHandle<()>>,
}

impl Notifier {
    pub fn new(command: String, dir: PathBuf) -> Self {
        Self { command, dir, latest: None }
    }
}

impl Reporter for Notifier {
    fn report(&mut self, event: &Stamped) {
        if !matches!(
            event.event,
            Event::StoryParked { .. } | Event::WaitingForPerson { .. } | Event::RunFinished(_)
        ) {
            return;
        }
        let child = Child::shell(&self.command).dir(&self.dir).timeout(TIMEOUT).patient();
        let json = event.to_json();
        // Each command waits up to a second for the one before it. So a quick command gets its events in order, and a
        // slow one does not hold up the next.
        let earlier = self.latest.take();
        self.latest = Some(std::thread::spawn(move || {
            let is_running = |_: &u32| earlier.as_ref().is_some_and(|thread| !thread.is_finished());
            (0..100).take_while(is_running).for_each(|_| std::thread::sleep(Duration::from_millis(10)));
            match send(child, &json) {
                Ok(Ending::Exited(0)) => {}
                Ok(ending) => super::err(&format!("warning: the --notify command failed ({ending})")),
                Err(error) => super::err(&format!("warning: cannot run the --notify command: {error}")),
            }
            let _ = earlier.map(JoinHandle::join);
        }));
    }
}

fn send(child: Child, json: &str) -> std::io::Result<Ending> {
    let input = tempfile::NamedTempFile::new()?;
    std::fs::write(&input, format!("{json}\n"))?;
    child.stdin(input.path()).transcribe(&mut Transcript::default())
}

impl Drop for Notifier {
    fn drop(&mut self) {
        let _ = self.latest.take().map(JoinHandle::join);
    }
}
