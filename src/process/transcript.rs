//! Output of any length, kept within a bound in memory and on disk.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::base::{files, secrets, text};

/// How much of each end is kept.
const KEPT: usize = 512 << 10;

/// The start and the end of a child's output. The start goes to the log as it comes, and the end in [`Self::finish`].
#[derive(Default)]
pub struct Transcript {
    start: String,
    end: String,
    dropped: usize,
    path: Option<PathBuf>,
    log: Option<File>,
}

impl Transcript {
    /// A transcript that also writes a log. Logs are only for people, so a failure to write is ignored. If there is no
    /// output, no file is made.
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
            self.log = files::make_log_parent(&path).and_then(|()| File::create(&path)).ok();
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_makes_its_own_folders_but_not_the_projects() {
        let root = tempfile::tempdir().unwrap();
        let project = root.path().join("project");
        let log = project.join(".ralph/runs/1/story/check.log");
        Transcript::logged(&log).push("lost\n");
        assert!(!project.exists());
        std::fs::create_dir(&project).unwrap();
        Transcript::logged(&log).push("kept\n");
        assert_eq!(std::fs::read_to_string(log).unwrap(), "kept\n");
    }
}
