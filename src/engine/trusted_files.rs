//! The backlog file and progress.txt, each beside a trusted copy that no agent writes.
//!
//! The copy is written first. So after a crash, the file is fixed from it like any other damage.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::backlog::{Backlog, Format, Reconciled, notes};
use crate::base::{encoding, files, secrets, text};
use crate::journal::Watched;
use crate::workspace::Project;

/// A larger progress.txt is never read into memory, so it may only grow at its end.
const LARGEST_COMPARED: u64 = 4 << 20;

pub struct TrustedFiles {
    project: Project,
    pub backlog: Backlog,
    file: Option<(Format, PathBuf)>,
    progress: PathBuf,
}

pub fn trusted_backlog(project: &Project) -> PathBuf {
    project.scratch().join("trusted-backlog")
}

impl TrustedFiles {
    pub fn new(project: &Project, watched: &Watched, backlog: Backlog) -> Self {
        let file = watched.backlog.as_ref().map(|(format, path)| (*format, project.absolute(path)));
        Self { project: project.clone(), backlog, file, progress: project.absolute(&watched.progress) }
    }

    fn trusted_progress(&self) -> PathBuf {
        self.project.scratch().join("trusted-progress")
    }

    /// Takes the backlog in memory, and progress.txt as it is, for the truth.
    pub fn trust(&self) -> Result<()> {
        files::store(&trusted_backlog(&self.project), &self.backlog.bytes())?;
        if self.progress.is_file() {
            files::copy(&files::resolved(&self.progress), &self.trusted_progress())
        } else {
            files::store(&self.trusted_progress(), b"")
        }
    }

    /// Reads the backlog file afresh, for when only people can have changed it.
    pub fn reload(&mut self) -> Result<()> {
        if let Some((format, path)) = self.file.as_ref().filter(|_| !self.is_cleared_away()) {
            self.backlog = Backlog::load(*format, path)?;
        }
        Ok(())
    }

    /// Undoes what may not be done to the two files, and says what that was.
    pub fn reconcile(&mut self) -> Result<Vec<String>> {
        Ok(self.reconcile_backlog()?.into_iter().chain(self.reconcile_progress()?).collect())
    }

    fn reconcile_backlog(&mut self) -> Result<Option<String>> {
        let Some((_, path)) = self.file.clone().filter(|_| !self.is_cleared_away()) else { return Ok(None) };
        let (name, on_disk) = (file_name(&path), files::read(&path).ok());
        match self.backlog.reconcile(&path, on_disk.as_deref()) {
            Reconciled::Unchanged => Ok(None),
            Reconciled::Edited { backlog, unmarked } => {
                self.backlog = backlog;
                self.save(on_disk.as_deref())?;
                let ids = text::listed(&unmarked, 5);
                Ok((!unmarked.is_empty())
                    .then(|| format!("The done marker of {ids} in {name} was changed, and is put back.")))
            }
            Reconciled::Rejected(why) => {
                let saved = self.clear_the_way(&path)?;
                self.save(None)?;
                Ok(Some(format!("{name} is put back, because {why}.{saved}")))
            }
        }
    }

    fn reconcile_progress(&self) -> Result<Option<String>> {
        let trusted = self.trusted_progress();
        let length = |path: &Path| fs::metadata(path).map_or(0, |metadata| metadata.len());
        let starts_with =
            |path: &Path, start: &Path| path.is_file() && files::starts_with(path, start).unwrap_or(false);
        let is_sound = self.progress.is_file() || self.progress.symlink_metadata().is_err();
        if self.progress.is_file()
            && (length(&trusted) + 1..LARGEST_COMPARED).contains(&length(&self.progress))
            && let Ok(now) = files::read(&self.progress)
            && let Some(kept) = with_additions(&files::read(&trusted).unwrap_or_default(), &now)
        {
            files::store(&trusted, &kept)?;
            return if kept == now { Ok(None) } else { files::replace(&self.progress, &kept).map(|()| None) };
        }
        if is_sound && (length(&trusted) == 0 || starts_with(&self.progress, &trusted)) {
            if length(&self.progress) > length(&trusted) {
                files::copy(&files::resolved(&self.progress), &trusted)?;
            }
            return Ok(None);
        }
        let only_shorter = self.progress.is_file() && starts_with(&trusted, &self.progress);
        let saved = if only_shorter { String::new() } else { self.clear_the_way(&self.progress)? };
        files::copy(&trusted, &self.progress)?;
        Ok(Some(format!("{} lost some of its text, and is put back.{saved}", file_name(&self.progress))))
    }

    /// Takes over an edit of a worktree's copy of one of the files. Says whether any of it could be kept.
    pub fn adopt(&mut self, path: &str, old: &str, new: &str) -> Result<bool> {
        let path = self.project.absolute(path);
        if path == self.progress {
            let added = new.strip_prefix(old).filter(|added| !added.is_empty());
            return added.map_or(Ok(false), |added| self.append(&secrets::mask(added)).map(|_| true));
        }
        if self.file.as_ref().is_none_or(|(_, file)| *file != path) {
            return Ok(false);
        }
        // With the done markers as they stand now. `None` inside means the same as the real file.
        let brought_up_to_date = |text: &str| match self.backlog.reconcile(&path, Some(text.as_bytes())) {
            Reconciled::Edited { backlog, .. } if backlog.bytes() != self.backlog.bytes() => {
                Some(Some(backlog))
            }
            Reconciled::Rejected(_) => None,
            _ => Some(None),
        };
        // If the real file has had other edits meanwhile, this one would wipe them out.
        let (Some(None), Some(Some(backlog))) = (brought_up_to_date(old), brought_up_to_date(new)) else {
            return Ok(false);
        };
        self.backlog = backlog;
        self.save(None).map(|()| true)
    }

    /// Saves what is at `path`, and says where. Anything but a plain file is then removed.
    fn clear_the_way(&self, path: &Path) -> Result<String> {
        let saved = self.project.set_aside(path)?;
        if !path.symlink_metadata().is_ok_and(|metadata| metadata.is_file()) {
            files::remove(path)?;
        }
        Ok(saved.map(|saved| format!(" The rejected version is {}", saved.display())).unwrap_or_default())
    }

    /// A plan's handoff file goes when its last phase is done.
    fn is_cleared_away(&self) -> bool {
        matches!(self.file, Some((Format::Handoff, _))) && self.backlog.is_complete()
    }

    fn save(&self, on_disk: Option<&[u8]>) -> Result<()> {
        let Some((_, path)) = &self.file else { return Ok(()) };
        let bytes = self.backlog.bytes();
        files::store(&trusted_backlog(&self.project), &bytes)?;
        if self.is_cleared_away() {
            crate::backlog::remove_handoff(path)
        } else if on_disk == Some(&bytes) {
            Ok(())
        } else {
            files::replace(path, &bytes)
        }
    }

    pub fn mark(&mut self, key: &crate::backlog::StoryKey, done: bool) -> Result<()> {
        self.backlog.mark(key, done)?;
        self.save(None)
    }

    /// Adds a line to the end of a plan's handoff file.
    pub fn note_in_handoff(&mut self, line: &str) -> Result<()> {
        if let Some((Format::Handoff, path)) = &self.file
            && let Some((text, encoding)) = encoding::decode(&self.backlog.bytes())
        {
            let noted = encoding.encode(&format!("{}\n\n{}\n", text.trim_end(), text::one_line(line, 600)));
            self.backlog = Backlog::parse(Format::Handoff, path, &noted)?;
        }
        Ok(())
    }

    /// Appends to progress.txt, and gives the number of bytes added.
    pub fn append(&self, entry: &str) -> Result<u64> {
        let bytes = notes::appendix(&self.progress, entry);
        for path in [&self.trusted_progress(), &self.progress] {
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

    /// Takes back the entry of a story whose commit was refused, so that no false pass is on record.
    pub fn retract(&self, added: u64) -> Result<()> {
        let trusted = self.trusted_progress();
        let length = fs::metadata(&trusted)?.len();
        if fs::metadata(&self.progress).is_ok_and(|progress| progress.len() == length) {
            for path in [&trusted, &self.progress] {
                File::options().write(true).open(path)?.set_len(length.saturating_sub(added))?;
            }
        }
        Ok(())
    }

    /// Whether a killed run had appended this entry already.
    pub fn has_appended(&self, entry: &str) -> bool {
        let bytes = notes::appendix(&self.progress, entry);
        let mut end = Vec::new();
        let read = File::open(&self.progress).and_then(|mut file| {
            let start = file.metadata()?.len().saturating_sub(bytes.len() as u64 + 4096);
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

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
