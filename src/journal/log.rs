//! The journal file: a header with the format version, then one JSON record a line.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;

use super::{History, Stamped, Step};
use crate::base::files;

const VERSION: u64 = 1;

pub struct Journal {
    path: PathBuf,
    file: File,
    pub history: History,
}

impl Journal {
    /// For the holder of the lock.
    pub fn open(path: &Path) -> Result<Self> {
        let mut history = History::default();
        let whole = read(path, "step", |step| history.apply(step))?;
        let open = || -> io::Result<File> {
            let file = create(path)?;
            // A crash can leave half a line. Nothing was done on the strength of it.
            file.set_len(whole)?;
            Ok(file)
        };
        let file = open().with_context(|| format!("cannot open {}", path.display()))?;
        let mut journal = Self { path: path.to_owned(), file, history };
        if whole == 0 {
            journal.append(format!(r#"{{"format":"ralph-flow journal","version":{VERSION}}}"#))?;
        }
        Ok(journal)
    }

    pub fn history(path: &Path) -> Result<History> {
        let mut history = History::default();
        read(path, "step", |step| history.apply(step))?;
        Ok(history)
    }

    pub fn events(path: &Path, each: impl FnMut(Stamped)) -> Result<()> {
        read(path, "event", each).map(drop)
    }

    pub fn step(&mut self, step: Step) -> Result<()> {
        self.append(serde_json::to_string(&step)?)?;
        self.history.apply(step);
        Ok(())
    }

    pub fn event(&mut self, event: &Stamped) -> Result<()> {
        self.append(event.to_json())
    }

    fn append(&mut self, record: String) -> Result<()> {
        let line = record + "\n";
        let mut write = || -> io::Result<()> {
            let metadata = self.file.metadata()?;
            // Outside git the journal is in the project, where an agent may delete it.
            if metadata.nlink() == 0 {
                let mut again = create(&self.path)?;
                again.set_len(0)?;
                self.file.rewind()?;
                io::copy(&mut self.file, &mut again)?;
                self.file = again;
            }
            self.file.write_all(line.as_bytes()).inspect_err(|_| _ = self.file.set_len(metadata.len()))
        };
        write().with_context(|| format!("cannot write {}", self.path.display()))
    }
}

fn create(path: &Path) -> io::Result<File> {
    files::make_parent(path)?;
    File::options().read(true).append(true).create(true).open(path)
}

/// Hands over each record whose first key is `kind`, and gives the length of the whole lines.
fn read<T: DeserializeOwned>(path: &Path, kind: &str, mut each: impl FnMut(T)) -> Result<u64> {
    let failed = || format!("cannot read {}", path.display());
    let mut reader = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(0),
        opened => BufReader::new(opened.with_context(failed)?),
    };
    let (opening, mut line, mut whole) = (format!("{{\"{kind}\""), Vec::new(), 0);
    while reader.read_until(b'\n', &mut line).with_context(failed)? > 0 && line.ends_with(b"\n") {
        if whole == 0 {
            let header: serde_json::Value = serde_json::from_slice(&line).unwrap_or_default();
            if header["version"].as_u64().is_some_and(|version| version > VERSION) {
                bail!("{} was written by a later ralph-flow; upgrade to read it", path.display());
            }
        }
        // A damaged record costs only itself.
        if line.starts_with(opening.as_bytes())
            && let Ok(record) = serde_json::from_slice(&line)
        {
            each(record);
        }
        whole += line.len() as u64;
        line.clear();
    }
    Ok(whole)
}
