//! Output of any length, kept within a bound in memory and on disk.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::base::{files, secrets, text};

/// How much of each end is kept.
const KEPT: usize = 512 << 10;

/// The start of the output, which goes to the log as it comes, and its end, which follows at last.
#[derive(Default)]
pub struct Transcript {
    start: String,
    end: String,
    dropped: usize,
    path: Option<PathBuf>,
    log: Option<File>,
}

impl Transcript {
    /// Logs are for people, so one that can't be written stops nothing. Silence leaves no file.
    pub fn logged(path: &Path) -> Self {
        Self { path: Some(path.to_owned()), ..Self::default() }
    }

    pub fn push(&mut self, line: &str) {
        if self.end.is_empty() && self.start.len() + line.len() <= KEPT {
            self.start.push_str(line);
            return self.write(line);
        }
        let kept = text::tail(line, KEPT);
        self.dropped += line.len() - kept.len();
        self.end.push_str(kept);
        if self.end.len() > KEPT + KEPT / 2 {
            let excess = self.end.len() - text::tail(&self.end, KEPT).len();
            self.dropped += excess;
            self.end.drain(..excess);
        }
    }

    fn write(&mut self, text: &str) {
        if let Some(path) = self.path.take() {
            self.log = files::make_parent(&path).and_then(|_| File::create(&path)).ok();
        }
        if let Some(log) = &mut self.log {
            let _ = log.write_all(secrets::mask(text).as_bytes());
        }
    }

    /// Completes the log, and gives all that was kept.
    pub fn finish(mut self) -> String {
        let mut end = std::mem::take(&mut self.end);
        if self.dropped > 0 {
            end.insert_str(0, &format!("\n[… {} bytes left out …]\n", self.dropped));
        }
        if !end.is_empty() {
            self.write(&end);
        }
        self.start + &end
    }
}
