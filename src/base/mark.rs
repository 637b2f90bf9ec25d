//! Telling that a file has changed, without reading it.

use std::fs::Metadata;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// A hash of a file's metadata, which changes when the file does.
pub type Mark = u64;
/// The mark of a file that was written so lately that it could be written again and keep its time.
pub const UNSETTLED: Mark = 0;
const CLOCK_TICK: Duration = Duration::from_millis(12);

pub fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

pub fn mark(file: &Metadata) -> Mark {
    digest((file.ino(), file.ctime(), file.ctime_nsec(), file.mtime(), file.len(), file.mode()))
}

/// The file's mark, or [`UNSETTLED`] if the file changed within one tick of the disk's clock before `now`.
pub fn settled_mark(file: &Metadata, now: SystemTime) -> Mark {
    let changed = UNIX_EPOCH + Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32);
    // Some disks keep only whole seconds, or every other one.
    let tick = if file.ctime_nsec() == 0 { Duration::from_secs(2) } else { CLOCK_TICK };
    if changed + tick > now { UNSETTLED } else { mark(file) }
}
