//! Writing and guarding progress.txt, which may only grow. A trusted copy that no agent writes is kept beside it.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::notes;
use crate::base::{files, secrets};
use crate::git::Project;
use crate::tree;

/// A larger file is never read into memory, so it may only grow at its end.
const LARGEST_COMPARED: u64 = 4 << 20;
/// How far from the end an entry is looked for, since the entries of other jobs may have followed it.
const NEAR_THE_END: u64 = 1 << 20;

pub struct ProgressFile {
    pub path: PathBuf,
    trusted: PathBuf,
    project: Project,
}

impl ProgressFile {
    pub fn new(project: &Project, path: PathBuf) -> Self {
        Self { path, trusted: project.scratch().join("trusted-progress"), project: project.clone() }
    }

    /// Stores the file as it is now as the trusted copy.
    pub fn trust(&self) -> Result<()> {
        if self.path.is_file() {
            files::copy(&files::resolved(&self.path), &self.trusted)
        } else {
            files::store(&self.trusted, b"")
        }
    }

    /// Stores what a person has committed as the trusted copy.
    pub fn trust_committed(&self, bytes: &[u8]) -> Result<()> {
        files::store(&self.trusted, bytes)
    }

    /// Keeps an entry for [`Self::append_waiting`]. It is kept on disk, so that a kill does not lose it.
    pub fn append_later(&self, entry: &str) -> Result<()> {
        let waiting = fs::read_to_string(self.waiting()).unwrap_or_default();
        files::store(&self.waiting(), format!("{waiting}{}", secrets::mask(entry)).as_bytes())
    }

    pub fn append_waiting(&self) -> Result<()> {
        let Ok(waiting) = fs::read_to_string(self.waiting()) else { return Ok(()) };
        self.append(&waiting)?;
        files::remove(&self.waiting())
    }

    fn waiting(&self) -> PathBuf {
        self.trusted.with_file_name("waiting-progress")
    }

    /// Keeps what has been added. If text has been lost and the file `is_guarded`, puts it back and says so.
    pub fn reconcile(&self, is_guarded: bool) -> Result<Option<String>> {
        let Self { path, trusted, .. } = self;
        let length = |path: &Path| fs::metadata(path).map_or(0, |metadata| metadata.len());
        let starts_with =
            |path: &Path, start: &Path| path.is_file() && files::starts_with(path, start).unwrap_or(false);
        let put_back = |why: &str, saved: String| {
            files::copy(trusted, path)?;
            let name = path.file_name().unwrap_or_default().display();
            Ok(Some(format!("{name} {why}, and is put back.{saved}")))
        };
        if path.is_file()
            && (length(trusted) + 1..LARGEST_COMPARED).contains(&length(path))
            && let Ok(now) = files::read(path)
            && let earlier = files::read(trusted).unwrap_or_default()
            && let Some(kept) = with_additions(&earlier, &now)
        {
            if is_guarded && conflicts(&now) > conflicts(&earlier) {
                return put_back("has a merge conflict", tree::reject(&self.project, path)?);
            }
            files::store(trusted, &kept)?;
            return if kept == now { Ok(None) } else { files::replace(path, &kept).map(|()| None) };
        }
        let is_sound = path.is_file() || path.symlink_metadata().is_err();
        if is_sound && (length(trusted) == 0 || starts_with(path, trusted)) {
            if length(path) > length(trusted) {
                files::copy(&files::resolved(path), trusted)?;
            }
            return Ok(None);
        }
        if !is_guarded {
            return self.trust().map(|()| None);
        }
        let is_only_shorter = path.is_file() && starts_with(trusted, path);
        let saved = if is_only_shorter { String::new() } else { tree::reject(&self.project, path)? };
        put_back("lost some of its text", saved)
    }

    /// Takes over the lines that `new` has inserted among those of `old`, as when an agent adds patterns at the top.
    /// Returns false if any text was lost, or if the file no longer starts with `old`.
    pub fn insert(&self, old: &str, new: &str) -> Result<bool> {
        let is_small = fs::metadata(&self.path).is_ok_and(|file| file.len() < LARGEST_COMPARED);
        let now = if is_small { files::read(&self.path)? } else { return Ok(false) };
        let (Some(kept), Some(later)) =
            (with_additions(old.as_bytes(), new.as_bytes()), now.strip_prefix(old.as_bytes()))
        else {
            return Ok(false);
        };
        let merged = [&kept, later].concat();
        files::replace(&self.path, &merged)?;
        files::store(&self.trusted, &merged).map(|()| true)
    }

    /// Appends the entry to the file and to its trusted copy. Returns the number of bytes added.
    pub fn append(&self, entry: &str) -> Result<u64> {
        let bytes = notes::bytes_to_append(&self.path, &secrets::mask(entry));
        for path in [&self.trusted, &self.path] {
            let append = || -> io::Result<()> {
                files::make_parent(path)?;
                let mut file = File::options().append(true).create(true).open(path)?;
                let length = file.seek(io::SeekFrom::End(0))?;
                file.write_all(&bytes).inspect_err(|_| _ = file.set_len(length))
            };
            append().with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(bytes.len() as u64)
    }

    /// Takes back the last bytes that were added, unless somebody has written to the file since.
    pub fn retract(&self, added: u64) -> Result<()> {
        let length = fs::metadata(&self.trusted)?.len();
        if fs::metadata(&self.path).is_ok_and(|file| file.len() == length) {
            for path in [&self.trusted, &self.path] {
                File::options().write(true).open(path)?.set_len(length.saturating_sub(added))?;
            }
        }
        Ok(())
    }

    /// Whether this entry is at or near the end.
    pub fn ends_with(&self, entry: &str) -> bool {
        let bytes = notes::bytes_to_append(&self.path, entry);
        let mut end = Vec::new();
        let read = File::open(&self.path).and_then(|mut file| {
            let start = file.metadata()?.len().saturating_sub(bytes.len() as u64 + NEAR_THE_END);
            file.seek(io::SeekFrom::Start(start))?;
            io::copy(&mut file, &mut end)
        });
        read.is_ok() && !bytes.is_empty() && end.windows(bytes.len()).any(|window| window == bytes)
    }
}

/// `now` with secrets masked in its new lines, if it still has every line of `earlier` in order.
fn with_additions(earlier: &[u8], now: &[u8]) -> Option<Vec<u8>> {
    let is_newline = |byte: &u8| *byte == b'\n';
    let (mut expected, mut kept) = (earlier.split_inclusive(is_newline).peekable(), Vec::new());
    for line in now.split_inclusive(is_newline) {
        let (old, added) =
            line.split_at(expected.next_if(|old| line.starts_with(old)).map_or(0, <[u8]>::len));
        kept.extend(old);
        match str::from_utf8(added) {
            Ok(added) => kept.extend(secrets::mask(added).bytes()),
            Err(_) => kept.extend(added),
        }
    }
    expected.peek().is_none().then_some(kept)
}

fn conflicts(text: &[u8]) -> usize {
    text.split(|byte| *byte == b'\n').filter(|line| line.starts_with(b"<<<<<<< ")).count()
}
