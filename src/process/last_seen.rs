//! When a killed run was last alive. Files that were saved after that are a person's, and not its agent's.
//!
//! The watchdog notes the moment once it has ended the run's children. Where it died too, as in a power cut,
//! the run's last heartbeat has to do.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;

use crate::base::files;

const BEAT: Duration = Duration::from_secs(1);
/// The file that holds the id of the run's process. Its time is the last heartbeat.
const ALIVE: &str = "alive";
const DIED: &str = "died-";
/// What the death note holds while the run lives. The note is made in advance, so that no file appears after the run
/// has gone.
const NOT_YET: &str = "not yet";

pub struct LastSeen {
    file: PathBuf,
    last: Instant,
}

impl LastSeen {
    /// `folder` is the one that the watchdog was given.
    pub fn start(folder: &Path) -> Result<Self> {
        let is_note = |path: &PathBuf| {
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(DIED.as_bytes()))
        };
        files::entries(folder).into_iter().filter(is_note).try_for_each(|note| files::remove(&note))?;
        files::store(&death_note(folder), NOT_YET.as_bytes())?;
        files::store(&folder.join(ALIVE), std::process::id().to_string().as_bytes())?;
        Ok(Self { file: folder.join(ALIVE), last: Instant::now() })
    }

    /// Records that the run is alive, at most once a second, so it is cheap enough to call all the time.
    pub fn beat(&mut self) {
        if self.last.elapsed() >= BEAT {
            self.last = Instant::now();
            let _ = File::open(&self.file).and_then(|file| file.set_modified(SystemTime::now()));
        }
    }
}

/// The file to write once this process has ended its children, or has died and they have been ended.
pub fn death_note(folder: &Path) -> PathBuf {
    folder.join(format!("{DIED}{}", std::process::id()))
}

/// Writes the note's own time into it. If the two differ later, the folder was copied without the times of its files.
pub fn note_death(note: &Path) {
    let Ok(file) = File::options().write(true).truncate(true).open(note) else { return };
    let Ok(time) = file.metadata().and_then(|file| file.modified()) else { return };
    let _ = write!(&file, "{time:?}").and_then(|()| file.set_modified(time));
}

/// When the last run died. `None` if the folder was copied without the times of its files, which then say nothing.
pub fn time_of_death(folder: &Path) -> Option<SystemTime> {
    let modified = |path: PathBuf| path.metadata().ok()?.modified().ok();
    let pid = fs::read_to_string(folder.join(ALIVE)).ok()?;
    let note = folder.join(format!("{DIED}{pid}"));
    match fs::read_to_string(&note) {
        Ok(written) if written != NOT_YET => {
            modified(note).filter(|time| written.is_empty() || written == format!("{time:?}"))
        }
        _ => Some(modified(folder.join(ALIVE))? + 3 * BEAT),
    }
}
