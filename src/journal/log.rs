//! The journal file: a header with the format version, then one JSON record a line.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;

use super::{Event, History, Stamped, Step};
use crate::base::files;

const VERSION: u64 = 1;

/// A kind of record: the first key of its lines, and the most bytes that one may have.
struct RecordKind {
    key: &'static str,
    longest: usize,
}

/// A landing lists each file twice, so this limit leaves 670 bytes for each mention in a change of 100,000 files.
const STEP: RecordKind = RecordKind { key: "step", longest: 128 << 20 };
const EVENT: RecordKind = RecordKind { key: "event", longest: 8 << 20 };
/// The most bytes of a line that are buffered. A longer line is measured first, and then parsed from the file.
const LONGEST_BUFFERED: u64 = 1 << 20;

pub struct Journal {
    path: PathBuf,
    file: File,
    /// How much of the file we have written or read.
    length: u64,
    pub history: History,
}

impl Journal {
    /// Opens the journal for writing, which only the holder of the lock may do.
    pub fn open(path: &Path) -> Result<Self> {
        let mut history = History::default();
        let whole = read(path, STEP, |step| history.apply(step))?;
        let open = || -> io::Result<File> {
            let file = create(path)?;
            // A crash can leave half a line. It is safe to cut off, because nothing was done that relied on it.
            file.set_len(whole)?;
            Ok(file)
        };
        let file = open().with_context(|| format!("cannot open {}", path.display()))?;
        let mut journal = Self { path: path.to_owned(), file, length: whole, history };
        if whole == 0 {
            journal.append(format!(r#"{{"format":"ralph-flow journal","version":{VERSION}}}"#))?;
        }
        Ok(journal)
    }

    pub fn history(path: &Path) -> Result<History> {
        let mut history = History::default();
        read(path, STEP, |step| history.apply(step))?;
        Ok(history)
    }

    pub fn events(path: &Path, each: impl FnMut(Stamped)) -> Result<()> {
        read(path, EVENT, each).map(drop)
    }

    /// The events of the latest run, from its start to its end.
    pub fn latest_run(path: &Path) -> Result<Vec<Stamped>> {
        let mut run: Vec<Stamped> = Vec::new();
        Self::events(path, |stamped| match (&stamped.event, run.last().map(|last| &last.event)) {
            (Event::RunStarted { .. }, _) => run = vec![stamped],
            (_, None | Some(Event::RunFinished(_))) => {}
            _ => run.push(stamped),
        })?;
        Ok(run)
    }

    pub fn step(&mut self, step: Step) -> Result<()> {
        let record = serde_json::to_string(&step)?;
        if record.len() >= STEP.longest {
            bail!(
                "the change has too many files to record ({} MiB of names, and the limit is {}); have git \
                 ignore the ones that are generated",
                record.len() >> 20,
                STEP.longest >> 20
            );
        }
        self.append(record)?;
        self.history.apply(step);
        Ok(())
    }

    pub fn event(&mut self, event: &Stamped) -> Result<()> {
        self.append(event.to_json_within(EVENT.longest - 1))
    }

    fn append(&mut self, record: String) -> Result<()> {
        let line = record + "\n";
        let mut write = || -> io::Result<()> {
            let metadata = self.file.metadata()?;
            // Only the holder of the lock may write here. Anybody else's line is cut off, since it could pass for a
            // person's words.
            if metadata.len() > self.length {
                self.file.set_len(self.length)?;
            }
            // Outside git the journal is in the project, where an agent may delete it.
            if metadata.nlink() == 0 {
                let mut again = create(&self.path)?;
                again.set_len(0)?;
                self.file.rewind()?;
                io::copy(&mut self.file, &mut again)?;
                self.file = again;
            }
            let before = metadata.len().min(self.length);
            self.file.write_all(line.as_bytes()).inspect_err(|_| _ = self.file.set_len(before))?;
            self.length = before + line.len() as u64;
            Ok(())
        };
        write().with_context(|| format!("cannot write {}", self.path.display()))
    }
}

fn create(path: &Path) -> io::Result<File> {
    files::make_parent(path)?;
    File::options().read(true).append(true).create(true).open(path)
}

/// Calls `each` with every record of this kind. Returns the length of the file up to the end of its last whole line.
fn read<T: DeserializeOwned>(path: &Path, kind: RecordKind, mut each: impl FnMut(T)) -> Result<u64> {
    let failed = || format!("cannot read {}", path.display());
    let mut reader = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(0),
        opened => BufReader::with_capacity(256 << 10, opened.with_context(failed)?),
    };
    let opening = format!("{{\"{}\"", kind.key);
    let mut line = Vec::new();
    let mut whole = 0;
    while let Some(length) = next_line(&mut reader, whole, &mut line).with_context(failed)? {
        if whole == 0 {
            let header: serde_json::Value = serde_json::from_slice(&line).unwrap_or_default();
            if header["version"].as_u64().is_some_and(|version| version > VERSION) {
                bail!("{} was written by a later ralph-flow; upgrade to read it", path.display());
            }
        }
        // A record that is damaged, or longer than any that ralph-flow writes, is skipped, and the rest are still read.
        if line.starts_with(opening.as_bytes()) && length <= kind.longest as u64 {
            let record = if length == line.len() as u64 {
                serde_json::from_slice(&line)
            } else {
                reader.seek(io::SeekFrom::Start(whole)).with_context(failed)?;
                let record = serde_json::from_reader(BufReader::new((&mut reader).take(length)));
                reader.seek(io::SeekFrom::Start(whole + length)).with_context(failed)?;
                record
            };
            if let Ok(record) = record {
                each(record);
            }
        }
        whole += length;
    }
    Ok(whole)
}

/// Reads past the line at `offset`, and keeps its first bytes in `start`. Returns its length, or `None` if it has no
/// newline.
fn next_line(reader: &mut BufReader<File>, offset: u64, start: &mut Vec<u8>) -> io::Result<Option<u64>> {
    start.clear();
    let held = reader.take(LONGEST_BUFFERED).read_until(b'\n', start)? as u64;
    if start.ends_with(b"\n") || held < LONGEST_BUFFERED {
        return Ok(start.ends_with(b"\n").then_some(held));
    }
    let length = held + reader.skip_until(b'\n')? as u64;
    let mut last = [0];
    reader.get_ref().read_exact_at(&mut last, offset + length - 1)?;
    Ok((last == *b"\n").then_some(length))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn steps(path: &Path) -> Vec<Step> {
        let mut steps = Vec::new();
        read(path, STEP, |step| steps.push(step)).unwrap();
        steps
    }

    #[test]
    fn a_huge_line_costs_only_itself_and_a_long_one_is_read() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal");
        let mut journal = Journal::open(&path).unwrap();
        journal.step(Step::Audited { backlog: "x".repeat(3 << 19) }).unwrap();
        journal.file.write_all(br#"{"step":"audited","backlog":""#).unwrap();
        journal.file.set_len(2 * STEP.longest as u64).unwrap();
        journal.file.write_all(b"\"}\n").unwrap();
        journal.length = journal.file.metadata().unwrap().len();
        journal.step(Step::StoodDown).unwrap();
        let whole = journal.file.metadata().unwrap().len();
        journal.file.set_len(whole + 2 * LONGEST_BUFFERED).unwrap();

        assert!(matches!(steps(&path)[..], [Step::Audited { .. }, Step::StoodDown]));
        assert_eq!(Journal::open(&path).unwrap().file.metadata().unwrap().len(), whole);
    }

    #[test]
    fn a_step_that_could_not_be_read_back_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal");
        // Each of these takes six bytes in JSON.
        let huge = Step::Audited { backlog: "\0".repeat(STEP.longest / 6) };
        let refusal = Journal::open(&path).unwrap().step(huge).unwrap_err();
        assert!(refusal.to_string().contains("too many files") && steps(&path).is_empty());
    }

    #[test]
    fn a_huge_event_is_cut() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal");
        let event = Event::StoryParked {
            story: "US-001".into(),
            title: String::new(),
            reason: String::new(),
            shelf: None,
            files: vec!["x".repeat(100).into(); 100_000],
        };
        Journal::open(&path).unwrap().event(&Stamped { event, time: chrono::Local::now() }).unwrap();
        let mut read = Vec::new();
        Journal::events(&path, |stamped| read.push(stamped.event)).unwrap();
        assert!(matches!(&read[..], [Event::StoryParked { files, .. }] if files.len() == 10_000));
    }
}
