//! Reading and patching the files in which Codex keeps our threads. A file in an unknown format is left alone.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use serde_json::Value;

use super::trust;
use crate::base::files;

/// How many days' folders are searched for a thread. A run's threads are always in the latest ones.
const MOST_DAYS: usize = 7;

/// The thread's file, which is under `sessions/YEAR/MONTH/DAY`.
fn file_of(thread: &str) -> Option<PathBuf> {
    let newest_first = |folder: PathBuf| files::entries(&folder).into_iter().rev();
    let days =
        newest_first(trust::codex_home()?.join("sessions")).flat_map(newest_first).flat_map(newest_first);
    let name = format!("-{thread}.jsonl");
    days.take(MOST_DAYS).flat_map(newest_first).find(|path| path.to_string_lossy().ends_with(&name))
}

/// The subscription's limits, as the thread last heard of them.
pub fn last_limits(thread: &str) -> Option<Value> {
    let lines = BufReader::new(File::open(file_of(thread)?).ok()?).lines().map_while(Result::ok);
    let events =
        lines.filter(|line| line.contains("rate_limits")).filter_map(|line| serde_json::from_str(&line).ok());
    events.map(|event: Value| event["payload"]["rate_limits"].clone()).filter(Value::is_object).last()
}

/// Puts a thread that has just been forked into the session of its `seed`, as a sub-agent's thread is in its parent's.
///
/// The provider caches prompts by session. Codex keeps the session for an `--ephemeral` fork, but such a thread can't be
/// resumed for a repair, and there is no option that does both.
pub fn join_session(thread: &str, seed: &str) -> Option<()> {
    let path = file_of(thread).filter(|_| thread.len() == seed.len())?;
    let text = fs::read_to_string(&path).ok()?;
    let header =
        text.lines().next().filter(|header| header.contains(&format!(r#""forked_from_id":"{seed}""#)))?;
    let key = r#""session_id":""#;
    if header.contains(&format!("{key}{seed}")) {
        return Some(());
    }
    // The two ids are equally long, so every other byte stays where Codex's index has it.
    let at = header.find(&format!("{key}{thread}"))? + key.len();
    File::options().write(true).open(&path).ok()?.write_all_at(seed.as_bytes(), at as u64).ok()
}
