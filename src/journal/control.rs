//! Talking to a live run from another terminal, over a Unix socket that the lock file names.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};

use super::{Holder, Lock, Stamped};
use crate::backlog::Story;
use crate::backlog::convert::{Draft, DraftStory};
use crate::git::Project;
use crate::process::{self, halt};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "snake_case")]
pub enum Request {
    Pause,
    Resume,
    Cancel,
    /// Asks for the run's events from its start, one JSON line each, until it ends.
    Follow,
    Steer {
        text: String,
    },
    ClearSteering,
    Story(StoryRequest),
    Add {
        backlog: PathBuf,
        addition: Box<Addition>,
    },
}

/// Stories for a PRD.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Addition {
    /// These stories get new ids, and are the parts of `parent` if there is one.
    Drafted { draft: Draft, parent: Option<Box<Story>> },
    /// These stories have ids of their own, and update any stories with the same ids. `project` names a new PRD.
    Imported { project: String, stories: Vec<DraftStory> },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoryRequest {
    pub id: String,
    pub act: Act,
    pub text: Option<String>,
    /// The backlog's file, if the person has named one.
    pub backlog: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Act {
    Answer,
    Approve,
    /// Approve every story that has an unchecked criterion. The request names none.
    ApproveUnchecked,
    Reopen,
    /// Reopen the story, and take out its commits.
    Revert,
}

pub const NOT_FOR_AGENTS: &str =
    "this command is for people; an agent or check that ralph-flow started can't use it";

const NO_ANSWER: &str = "the run does not answer; stop it with Ctrl-C in its own terminal";
/// How long a run may take to listen, and then to answer.
const PATIENCE: Duration = Duration::from_secs(30);

/// The run that is live in this working tree, if there is one. Waits until that run listens on its socket.
fn live_run(project: &Project) -> Result<Option<Holder>> {
    let started = Instant::now();
    while let Some(holder) = Lock::holder(&project.scratch()) {
        if process::is_descendant(std::process::id(), holder.pid) {
            bail!(NOT_FOR_AGENTS);
        }
        // A copy of a linked worktree, or one made of hard links, shares the original's lock.
        let is_elsewhere = |folder: &&PathBuf| !folder.starts_with(&project.root) && folder.exists();
        if let Some(folder) = holder.project.as_ref().filter(is_elsewhere) {
            bail!("this folder is a copy of {}, and the live run is there", folder.display());
        }
        holder.refuse_suspended()?;
        // A run holds the lock for a moment before it starts to listen, and for a moment after it stops.
        if holder.socket.as_ref().is_some_and(|socket| socket.exists()) {
            return Ok(Some(holder));
        }
        if started.elapsed() > PATIENCE {
            bail!(NO_ANSWER);
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(None)
}

/// Builds a request with `request`, and sends it to the live run. Returns the answer, or `None` if no run is live.
pub fn send(project: &Project, request: impl Fn(&Holder) -> Result<Request>) -> Result<Option<String>> {
    let started = Instant::now();
    while let Some(run) = live_run(project)? {
        if let Some(answer) = exchange(&run, &request(&run)?)? {
            return answer.map(Some).map_err(|refusal| anyhow!(refusal));
        }
        if started.elapsed() > PATIENCE && Lock::holder(&project.scratch()).is_some() {
            bail!(NO_ANSWER);
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(None)
}

/// Calls `each` with the live run's events from its start, until the run ends or drops the connection. Returns whether
/// a run was live.
pub fn follow(project: &Project, each: impl FnMut(Stamped)) -> Result<bool> {
    let Some(socket) = live_run(project)?.and_then(|run| run.socket) else { return Ok(false) };
    let request = serde_json::to_string(&Request::Follow)?;
    // A run that is just ending may not listen any more.
    if let Ok(mut stream) = UnixStream::connect(socket)
        && writeln!(stream, "{request}").is_ok()
    {
        let lines = BufReader::new(stream).lines().map_while(Result::ok);
        lines.filter_map(|line| serde_json::from_str(&line).ok()).for_each(each);
    }
    Ok(true)
}

/// Sends the request, and reads the run's answer or refusal. Returns `None` if the run has stopped listening.
fn exchange(run: &Holder, request: &Request) -> Result<Option<Result<String, String>>> {
    let line = serde_json::to_string(request)?;
    let ask = |socket: &PathBuf| -> std::io::Result<UnixStream> {
        let mut stream = UnixStream::connect(socket)?;
        stream.set_read_timeout(Some(Duration::from_millis(200)))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        writeln!(stream, "{line}").map(|()| stream)
    };
    let Some(Ok(mut stream)) = run.socket.as_ref().map(ask) else { return Ok(None) };
    let started = Instant::now();
    let mut answer = Vec::new();
    while stream.read_to_end(&mut answer).is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
        run.refuse_suspended().context("the request is sent, but not answered")?;
        // A request about stories may wait for a commit and its hooks, which have a time limit of their own.
        if started.elapsed() > PATIENCE && !matches!(request, Request::Story(_) | Request::Add { .. }) {
            bail!("the request is sent, but {NO_ANSWER}");
        }
    }
    Ok(serde_json::from_slice(&answer).ok())
}

pub struct ControlServer {
    listener: UnixListener,
    socket: PathBuf,
    closed: AtomicBool,
    _folder: tempfile::TempDir,
}

impl ControlServer {
    pub fn bind(lock: &Lock, project: &Path) -> Result<Self> {
        // The socket is not put beside the lock, because a socket's path may be only about 100 bytes long.
        let bind_in = |parent: &Path| -> std::io::Result<Self> {
            let private = std::fs::Permissions::from_mode(0o700);
            let folder =
                tempfile::Builder::new().prefix("ralph-flow-").permissions(private).tempdir_in(parent)?;
            let socket = folder.path().join("control");
            Ok(Self {
                listener: UnixListener::bind(&socket)?,
                socket,
                closed: AtomicBool::new(false),
                _folder: folder,
            })
        };
        let server = bind_in(&std::env::temp_dir()).or_else(|_| bind_in(Path::new("/tmp")));
        let server = server.context("cannot create a socket in the temporary folder")?;
        lock.announce(&server.socket, project)?;
        Ok(server)
    }

    /// Passes each request to `deliver` until [`Self::close`]. It waits for no answer, so a slow one holds up no other.
    pub fn serve(&self, deliver: impl Fn(Request, Replier)) {
        while let Ok((stream, _)) = self.listener.accept()
            && !self.closed.load(SeqCst)
        {
            match read_request(&stream) {
                Ok(request) => {
                    if let Request::Cancel = request {
                        // Cancelling happens on this thread, so that it works even while the run is too busy to answer.
                        halt::cancel();
                    }
                    deliver(request, Replier(stream));
                }
                Err(error) => Replier(stream).send(Err(error)),
            }
        }
    }

    pub fn close(&self) {
        self.closed.store(true, SeqCst);
        // Either call wakes `accept`. The first works on Linux even if somebody has removed the socket.
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
        let _ = UnixStream::connect(&self.socket);
    }
}

/// The way back to the person who made a request.
pub struct Replier(pub(super) UnixStream);

impl Replier {
    pub fn send(mut self, answer: Result<String>) {
        let answer = answer.map_err(|error| format!("{error:#}"));
        let _ = self.0.write_all(&serde_json::to_vec(&answer).unwrap_or_default());
    }
}

fn read_request(stream: &UnixStream) -> Result<Request> {
    stream.set_read_timeout(Some(Duration::from_secs(2)))?;
    let mut line = String::new();
    BufReader::new(stream.take(crate::base::files::SIZE_LIMIT)).read_line(&mut line)?;
    if peer(stream).is_some_and(|pid| process::is_descendant(pid, std::process::id())) {
        bail!(NOT_FOR_AGENTS);
    }
    Ok(serde_json::from_str(&line)?)
}

/// The id of the process at the other end.
fn peer(stream: &UnixStream) -> Option<u32> {
    #[cfg(target_os = "linux")]
    let (level, option) = (libc::SOL_SOCKET, libc::SO_PEERCRED);
    #[cfg(not(target_os = "linux"))]
    let (level, option) = (libc::SOL_LOCAL, libc::LOCAL_PEERPID);
    // On both systems the answer begins with the process id. On Linux the user and group follow.
    let mut answer = [0_u32; 3];
    let mut size = size_of_val(&answer) as libc::socklen_t;
    // SAFETY: the buffer is as large as `size` says.
    let failed =
        unsafe { libc::getsockopt(stream.as_raw_fd(), level, option, answer.as_mut_ptr().cast(), &mut size) };
    (failed == 0).then_some(answer[0])
}
