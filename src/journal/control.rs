//! Talking to a live run from another terminal, over a Unix socket that the lock file names.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};

use super::{Holder, Lock};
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
    /// `approve` and `reopen`. `backlog` is the file that the person named, if any.
    Mark {
        id: String,
        done: bool,
        backlog: Option<PathBuf>,
    },
}

pub const NOT_FOR_AGENTS: &str =
    "this command is for people; an agent or check that ralph-flow started can't use it";

/// Gives the run's answer, or `None` if no run is live.
pub fn send(lock_folder: &Path, request: &Request) -> Result<Option<String>> {
    // A run holds the lock for a moment before it listens, and after.
    for _ in 0..1500 {
        let Some(Holder { pid, socket }) = Lock::holder(lock_folder) else { return Ok(None) };
        if process::is_descendant(std::process::id(), pid) {
            bail!(NOT_FOR_AGENTS);
        }
        if let Some(reply) = socket.and_then(|socket| exchange(&socket, request).ok()) {
            return reply.map(Some).map_err(|refusal| anyhow!(refusal));
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    bail!("the run does not answer; stop it with Ctrl-C in its own terminal")
}

fn exchange(socket: &Path, request: &Request) -> Result<Result<String, String>> {
    let mut stream = UnixStream::connect(socket)?;
    writeln!(stream, "{}", serde_json::to_string(request)?)?;
    Ok(serde_json::from_reader(BufReader::new(stream))?)
}

pub struct Server {
    listener: UnixListener,
    socket: PathBuf,
    closed: AtomicBool,
    _folder: tempfile::TempDir,
}

impl Server {
    pub fn bind(lock: &Lock) -> Result<Self> {
        // Not beside the lock: a socket's path may be only about 100 bytes long.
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
        lock.announce(&server.socket)?;
        Ok(server)
    }

    /// Hands over requests until [`Self::close`]. It waits for no answer, so a slow one holds up no other.
    pub fn serve(&self, deliver: impl Fn(Request, Replier)) {
        while let Ok((stream, _)) = self.listener.accept()
            && !self.closed.load(SeqCst)
        {
            match read_request(&stream) {
                Ok(request) => {
                    if let Request::Cancel = request {
                        // This must work even while the run is too busy to answer.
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
        // Either wakes `accept`. The first works on Linux even if somebody has removed the socket.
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
    BufReader::new(stream.take(1 << 20)).read_line(&mut line)?;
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
    // Both answers begin with the id, and Linux's goes on with the user and group.
    let mut answer = [0_u32; 3];
    let mut size = size_of_val(&answer) as libc::socklen_t;
    // SAFETY: the buffer is as large as `size` says.
    let failed =
        unsafe { libc::getsockopt(stream.as_raw_fd(), level, option, answer.as_mut_ptr().cast(), &mut size) };
    (failed == 0).then_some(answer[0])
}
