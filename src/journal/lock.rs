//! The lock that allows only one run at a time in a working tree.

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use crate::base::files;
use crate::process::{self, halt};

/// How long to wait for the lock. It is long enough for `status` to finish its look at it.
const LOCK_WAIT: Duration = Duration::from_millis(400);
/// How long to wait for a killed run's children. It is long enough for their git commands to finish, and for the
/// watchdog to end the rest.
const ORPHAN_WAIT: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Holder {
    pub pid: u32,
    /// Where the holder listens for `pause`, `approve` and the like.
    pub socket: Option<PathBuf>,
    /// The folder of the project that it is running. One lock serves all the projects of a working tree.
    pub project: Option<PathBuf>,
}

impl Holder {
    /// A suspended process keeps the lock, and answers nothing.
    pub(super) fn refuse_suspended(&self) -> Result<()> {
        let pid = self.pid;
        if process::is_suspended(pid) {
            bail!(
                "the run (process {pid}) is suspended, as by Ctrl-Z; wake it with `fg` in its terminal or with \
                 `kill -CONT {pid}`"
            );
        }
        Ok(())
    }
}

pub struct Lock {
    file: File,
    /// A second lock, which every child inherits. It is free only when the last of them is gone.
    family: File,
}

impl Lock {
    /// Whether the lock is held by a run, and not by a command such as `add`.
    pub fn is_held_by_run(folder: &Path) -> bool {
        Self::holder(folder).is_some_and(|holder| holder.socket.is_some())
    }

    pub fn take(folder: &Path) -> Result<Self> {
        let file = open(&folder.join("lock"))?;
        if !lock_within(&file, LOCK_WAIT)? {
            let holder = read_holder(folder);
            holder.refuse_suspended()?;
            let pid = holder.pid;
            bail!(
                "another ralph-flow (process {pid}) is at work here; wait for it, or run `ralph-flow cancel`"
            );
        }
        let earlier = read_holder(folder).socket;
        announce(&file, Holder::default())?;
        if let Some(socket) = earlier {
            remove_if_dead(&socket);
        }

        let path = folder.join("family-lock");
        let mut family = open(&path)?;
        if !lock_within(&family, ORPHAN_WAIT)? {
            // Whatever still holds the children's lock is a daemon. The file is replaced, so that later runs don't wait
            // too.
            files::remove(&path)?;
            family = open(&path)?;
            family.lock()?;
        }
        rustix::io::fcntl_setfd(&family, rustix::io::FdFlags::empty())?;
        Ok(Self { file, family })
    }

    pub fn announce(&self, socket: &Path, project: &Path) -> Result<()> {
        // JSON can't hold a name that is not UTF-8.
        let project = project.to_str().map(PathBuf::from);
        announce(&self.file, Holder { socket: Some(socket.to_owned()), project, ..Holder::default() })
    }

    /// Who holds the lock now, if anybody.
    pub fn holder(folder: &Path) -> Option<Holder> {
        let file = File::open(folder.join("lock")).ok()?;
        matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)).then(|| read_holder(folder))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.family.unlock();
    }
}

fn open(path: &Path) -> Result<File> {
    let file = File::options().write(true).create(true).truncate(false).open(path);
    file.with_context(|| format!("cannot open {}", path.display()))
}

/// Removes an earlier run's socket if nothing listens on it. In a copy of a project, the lock file names the socket of
/// the original's run, which may be live.
fn remove_if_dead(socket: &Path) {
    let is_socket = std::fs::symlink_metadata(socket).is_ok_and(|file| file.file_type().is_socket());
    let is_dead =
        || UnixStream::connect(socket).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused);
    if is_socket && is_dead() && std::fs::remove_file(socket).is_ok() {
        let _ = socket.parent().map(std::fs::remove_dir);
    }
}

fn announce(file: &File, holder: Holder) -> Result<()> {
    let text = serde_json::to_vec(&Holder { pid: std::process::id(), ..holder })?;
    file.write_all_at(&text, 0)
        .and_then(|()| file.set_len(text.len() as u64))
        .context("cannot write the lock file")
}

fn read_holder(folder: &Path) -> Holder {
    serde_json::from_slice(&std::fs::read(folder.join("lock")).unwrap_or_default()).unwrap_or_default()
}

fn lock_within(file: &File, patience: Duration) -> Result<bool> {
    let started = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(true),
            Err(TryLockError::Error(error)) => {
                return Err(error).context("this file system can't lock files");
            }
            Err(_) if started.elapsed() > patience || halt::is_urgent() => return Ok(false),
            Err(_) => std::thread::sleep(Duration::from_millis(2)),
        }
    }
}
