//! Which git commands our children have run, as git's own trace records them.
//!
//! The reflog can't tell who began a merge, staged a file or popped a stash. A child that hides from the
//! trace is taken for a person, whose work is left alone.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;

use anyhow::Result;

use super::Project;
use crate::base::files;

/// A test suite that runs git thousands of times leaves more than is worth reading.
const MOST_READ: u64 = 32 << 20;

/// The commands that can change the index.
const STAGING: &str = "add am apply checkout cherry-pick commit merge mv pull read-tree rebase reset restore revert \
                       rm stage stash switch update-index";

#[derive(Default)]
pub struct Trace {
    /// Whether they ran a command that stages or unstages files.
    pub staged: bool,
    /// Whether they ran one that can stop half done, such as a merge.
    pub merged: bool,
    pub stashed: bool,
    /// Whether they popped, applied or dropped a stash entry.
    pub unstashed: bool,
}

impl Project {
    fn trace_file(&self) -> PathBuf {
        self.scratch().join("git-trace")
    }

    /// The variables that make a child's git commands leave a trace.
    pub fn trace_environment(&self) -> [(&'static str, String); 2] {
        [("GIT_TRACE2", self.trace_file().display().to_string()), ("GIT_TRACE2_BRIEF", "1".to_owned())]
    }

    pub fn clear_trace(&self) -> Result<()> {
        files::remove(&self.trace_file())
    }

    pub fn trace(&self) -> Trace {
        let mut trace = Trace::default();
        let Ok(file) = File::open(self.trace_file()) else { return trace };
        for line in BufReader::new(file.take(MOST_READ)).split(b'\n').map_while(Result::ok) {
            trace.add(&String::from_utf8_lossy(&line).split(' ').collect::<Vec<_>>());
        }
        trace
    }
}

impl Trace {
    fn add(&mut self, words: &[&str]) {
        match words {
            ["cmd_name", name, ..] => {
                self.staged |= STAGING.split(' ').any(|known| known == *name);
                self.merged |= ["am", "cherry-pick", "merge", "rebase", "revert"].contains(name);
            }
            ["start", ..] => match words.iter().position(|word| *word == "stash").map(|at| words.get(at + 1))
            {
                Some(Some(&("pop" | "apply" | "drop" | "clear" | "branch"))) => self.unstashed = true,
                Some(Some(&("list" | "show"))) | None => {}
                Some(_) => self.stashed = true,
            },
            _ => {}
        }
    }
}
