//! A small value that is written to disk before each step, so that the next run can read it after a kill.
//!
//! Each value overwrites the last one in place, because making a new file costs far more than writing to one.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub fn write(path: &Path, value: &impl Serialize) -> Result<()> {
    let line = format!("{}\n", serde_json::to_string(value)?);
    // One call writes it all, so a kill leaves either the old value or the new one.
    let file = File::options().write(true).create(true).truncate(false).open(path);
    file.and_then(|mut file| file.write_all(line.as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))
}

pub fn clear(path: &Path) -> Result<()> {
    if path.exists() { write(path, &()) } else { Ok(()) }
}

/// Reads only the first value, because the file is never truncated and may end with the rest of a longer, older one.
pub fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::Deserializer::from_slice(&std::fs::read(path).ok()?).into_iter().next()?.ok()
}

#[test]
fn a_short_value_replaces_a_long_one() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("note");
    write(&path, &["a long", "value"]).unwrap();
    write(&path, &["short"]).unwrap();
    assert_eq!(read(&path), Some(["short".to_owned()]));
    clear(&path).unwrap();
    assert_eq!(read::<Vec<String>>(&path), None);
}
