//! One run of the binary, and the meetings at which its children wait for orders.
//!
//! Every process of the run inherits one pipe. A child announces itself there and reads a line of shell from
//! a FIFO of its own. The pipe ends when the last process has gone, so nothing has to be searched for.

use std::fs::{self, File};
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::Child;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::plan::Signal;
use crate::world::{BINARY, Project};

/// The descriptor that `meet` writes to.
const PIPE: i32 = 9;
/// How long a run may take. The limit is there only to make a hang fail.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Defines `meet POINT [STORY]`. The FIFO is open before the announcement, so no order can be missed.
pub const MEET: &str = r#"meet() {
    fifo=${fifo:-$SIDE/orders-$1-$$}
    [ -p "$fifo" ] || mkfifo "$fifo"
    exec 8<> "$fifo"
    echo "$1|$2|$fifo|$PWD" >&9
    read -r orders <&8
    eval "$orders"
}
"#;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Point {
    Setup,
    AgentBegins,
    AgentEnds,
    /// A process that the agent left running. It gets no orders, so only the run can end it.
    Stray,
    CheckBegins,
    Check,
    Review,
    PreCommit,
    HookHasStashed,
    PostCommit,
}

impl Point {
    fn named(name: &str) -> Self {
        use Point::*;
        [
            Setup,
            AgentBegins,
            AgentEnds,
            Stray,
            CheckBegins,
            Check,
            Review,
            PreCommit,
            HookHasStashed,
            PostCommit,
        ]
        .into_iter()
        .find(|point| format!("{point:?}") == name)
        .unwrap_or_else(|| panic!("no point is named {name:?}"))
    }

    /// A script that announces this point and waits for orders.
    pub fn script(self, story: &str) -> String {
        format!(r#". "$SIDE/meet"; meet {self:?} {story}"#)
    }

    pub fn is_in_hook(self) -> bool {
        matches!(self, Self::PreCommit | Self::HookHasStashed | Self::PostCommit)
    }
}

/// A child that is waiting for orders.
pub struct Meeting {
    pub point: Point,
    pub story: String,
    pub dir: PathBuf,
    fifo: PathBuf,
}

impl Meeting {
    /// Sends the child a script to run. Does nothing if the child has died meanwhile.
    pub fn order(&self, script: &str) {
        send(&self.fifo, script);
    }
}

pub enum News {
    Meeting(Meeting),
    Nothing,
    AllGone,
}

pub struct Run {
    child: Child,
    pipe: PipeReader,
    unread: String,
    side: PathBuf,
}

pub struct Ended {
    /// The exit code, or the negated number of the signal that killed the run.
    pub code: i32,
    pub events: Vec<Value>,
    pub err: String,
}

impl Ended {
    pub fn summary(&self) -> Option<&Value> {
        self.events.last().filter(|event| event["event"] == "run_finished")
    }
}

impl Run {
    pub fn start(project: &Project, args: &[&str]) -> Self {
        let (pipe, writer) = io::pipe().unwrap();
        let mut command = project.command(std::env::var("NIGHT_BINARY").as_deref().unwrap_or(BINARY));
        command.args(args);
        command.args(["--agent-cmd", &Point::AgentBegins.script("$RALPH_STORY_ID")]);
        command.args(["--reviewer-cmd", &Point::Review.script("$RALPH_STORY_ID")]);
        command.stdout(File::create(project.side.join("out")).unwrap());
        command.stderr(File::create(project.side.join("err")).unwrap());
        let descriptor = writer.as_raw_fd();
        // SAFETY: these calls are async-signal-safe, and the descriptor is open until the child has started.
        unsafe {
            command.pre_exec(move || {
                libc::dup2(descriptor, PIPE);
                libc::fcntl(PIPE, libc::F_SETFD, 0);
                // The tests may have been started with `&`, which makes a shell ignore this signal.
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                Ok(())
            })
        };
        Self { child: command.spawn().unwrap(), pipe, unread: String::new(), side: project.side.clone() }
    }

    pub fn listen(&mut self, patience: Duration) -> News {
        if self.unread.is_empty() {
            let mut wanted = libc::pollfd { fd: self.pipe.as_raw_fd(), events: libc::POLLIN, revents: 0 };
            // SAFETY: the pointer is to one live `pollfd`.
            if unsafe { libc::poll(&mut wanted, 1, patience.as_millis() as i32) } < 1 {
                return News::Nothing;
            }
            // Each line is one write, so a read that empties the pipe ends with a whole line.
            let mut bytes = [0; 1 << 16];
            let length = self.pipe.read(&mut bytes).unwrap();
            self.unread = String::from_utf8_lossy(&bytes[..length]).into_owned();
        }
        let Some(end) = self.unread.find('\n') else { return News::AllGone };
        let line: String = self.unread.drain(..=end).collect();
        let [point, story, fifo, dir] = line.trim_end().split('|').collect::<Vec<_>>()[..] else {
            panic!("a child said {line:?}")
        };
        News::Meeting(Meeting {
            point: Point::named(point),
            story: story.into(),
            dir: dir.into(),
            fifo: fifo.into(),
        })
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Sends the signal, and says whether the run was still there to get it.
    pub fn signal(&mut self, signal: Signal) -> bool {
        let number = match signal {
            Signal::Kill => libc::SIGKILL,
            Signal::Interrupt => libc::SIGINT,
            Signal::Terminate => libc::SIGTERM,
        };
        // SAFETY: the id is that of our own child, which has not been reaped.
        !self.has_exited() && unsafe { libc::kill(self.child.id() as i32, number) } == 0
    }

    pub fn end(mut self, by_force: bool) -> Ended {
        if by_force {
            self.signal(Signal::Kill);
        }
        let status = self.child.wait().unwrap();
        let read =
            |name: &str| String::from_utf8_lossy(&fs::read(self.side.join(name)).unwrap()).into_owned();
        Ended {
            code: status.code().unwrap_or_else(|| -status.signal().unwrap()),
            events: read("out").lines().filter_map(|line| serde_json::from_str(line).ok()).collect(),
            err: read("err"),
        }
    }
}

impl Drop for Run {
    /// Tells every child that still waits to exit, so that even a failed night leaves no process behind.
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        let started = Instant::now();
        while !matches!(self.listen(Duration::from_millis(20)), News::AllGone) && started.elapsed() < PATIENCE
        {
            for entry in fs::read_dir(&self.side).unwrap().flatten() {
                if entry.file_name().to_string_lossy().starts_with("orders-") {
                    send(&entry.path(), "exit 1");
                }
            }
        }
    }
}

fn send(fifo: &Path, script: &str) {
    let fifo = File::options().write(true).custom_flags(libc::O_NONBLOCK).open(fifo);
    let _ = fifo.and_then(|mut fifo| fifo.write_all(format!("{script}\n").as_bytes()));
}
