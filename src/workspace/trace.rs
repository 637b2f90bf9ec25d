//! Which git commands our children have run in this tree, as git's own trace records them.
//!
//! The reflog can't tell who began a merge, staged a file or popped a stash. A child that hides from the
//! trace is taken for a person, whose work is left alone.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;

use super::Project;
use crate::base::files;

/// A test suite that runs git all the time can leave more than is worth reading.
const MOST_READ: u64 = 256 << 20;

/// Git starts the ids of our own commit and its hooks with this. They stage in an index of ours.
pub(super) const IN_COMMIT: &str = "ralph-flow-commit";

/// The commands that can stop half done.
const MERGING: &[&str] = &["am", "cherry-pick", "merge", "rebase", "revert"];
/// Those that change the index only where their arguments say.
const STAGING_PATHS: &[&str] = &["add", "mv", "rm", "stage"];
const STAGING: &[&str] =
    &["apply", "checkout", "commit", "read-tree", "reset", "restore", "stash", "switch", "update-index"];

#[derive(Default)]
pub struct Trace {
    pub ran_git: bool,
    /// Whether they ran a command that can stop half done, such as a merge.
    pub merged: bool,
    /// Whether they ran `git clean`, as `git stash --all` also does.
    pub cleaned: bool,
    /// How many stash entries they made and did not take off again.
    pub stashed: usize,
    /// Whether they popped, applied or dropped any stash entry, and one that they had not made.
    pub unstashed: bool,
    pub unstashed_anothers: bool,
    /// Whether they made any stash entry.
    pub has_stashed: bool,
    /// Whether the latest `git stash` has yet to be seen making an entry.
    may_stash: bool,
    staged_anything: bool,
    staged_paths: Vec<PathBuf>,
}

/// The fields that we use, of three kinds of event.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    sid: String,
    argv: Vec<String>,
    worktree: Option<PathBuf>,
    /// The command's name, after those of the git commands that started it.
    hierarchy: Option<String>,
}

impl Project {
    fn trace_file(&self) -> PathBuf {
        self.scratch().join("git-trace")
    }

    /// The variables that make a child's git commands leave a trace.
    pub fn trace_environment(&self) -> [(&'static str, String); 3] {
        let file = self.trace_file().display().to_string();
        [
            ("GIT_TRACE2_EVENT", file),
            ("GIT_TRACE2_EVENT_BRIEF", "1".into()),
            ("GIT_TRACE2_EVENT_NESTING", "1".into()),
        ]
    }

    fn traced_root_file(&self) -> PathBuf {
        self.scratch().join("git-trace-root")
    }

    pub fn clear_trace(&self) -> Result<()> {
        let root = self.root.as_os_str().as_bytes();
        if std::fs::read(self.traced_root_file()).ok().as_deref() != Some(root) {
            files::store(&self.traced_root_file(), root)?;
        }
        files::remove(&self.trace_file())
    }

    pub fn trace(&self) -> Trace {
        let mut trace = Trace::default();
        let Ok(file) = File::open(self.trace_file()) else { return trace };
        let is_used = |line: &Vec<u8>| {
            let kind = line.strip_prefix(br#"{"event":""#).unwrap_or_default();
            ["start", "def_repo", "cmd_name"].iter().any(|used| kind.starts_with(used.as_bytes()))
        };
        // The project may have been moved since.
        let root = std::fs::read(self.traced_root_file())
            .map_or(self.root.clone(), |path| OsString::from_vec(path).into());
        let mut started: HashMap<String, Event> = HashMap::new();
        for line in BufReader::new(file.take(MOST_READ)).split(b'\n').map_while(Result::ok).filter(is_used) {
            let Ok(event) = serde_json::from_str::<Event>(&String::from_utf8_lossy(&line)) else { continue };
            let Some(hierarchy) = &event.hierarchy else {
                let known = started.entry(event.sid).or_default();
                known.argv.extend(event.argv);
                known.worktree = known.worktree.take().or(event.worktree);
                continue;
            };
            let Event { argv, worktree, .. } = started.remove(&event.sid).unwrap_or_default();
            if worktree.as_ref() == Some(&root) {
                trace.add(hierarchy, &argv, event.sid.starts_with(IN_COMMIT));
            }
        }
        trace
    }
}

impl Trace {
    /// Whether they ran any command that stages or unstages files.
    pub fn staged(&self) -> bool {
        self.staged_anything || !self.staged_paths.is_empty()
    }

    /// The folder that a command ran in is not known, so its arguments match at any depth.
    pub fn may_have_staged(&self, path: &str) -> bool {
        let is_named = |folder: &Path| self.staged_paths.iter().any(|named| folder.ends_with(named));
        self.staged_anything || Path::new(path).ancestors().any(is_named)
    }

    fn add(&mut self, hierarchy: &str, argv: &[String], is_in_commit: bool) {
        let (parents, name) = hierarchy.rsplit_once('/').unwrap_or(("", hierarchy));
        let args: Vec<&str> =
            argv.iter().map(String::as_str).skip_while(|arg| *arg != name).skip(1).collect();
        self.ran_git = true;
        self.merged |= MERGING.contains(&name);
        self.cleaned |= name == "clean";
        if name == "stash" {
            self.add_stash(&args);
        }
        // Git clears the tree with one of these only if it has found something to stash.
        let clears = matches!((name, args.first()), ("reset", Some(&"--hard")) | ("apply" | "clean", _));
        if clears && parents.ends_with("stash") && std::mem::take(&mut self.may_stash) {
            self.stashed += 1;
            self.has_stashed = true;
        }

        let is_only_reading = name == "stash" && matches!(args.first(), Some(&("list" | "show")));
        if is_in_commit || is_only_reading {
            return;
        }
        let paths: Vec<&str> = args
            .into_iter()
            .filter(|arg| !arg.starts_with('-'))
            .map(|arg| arg.trim_start_matches("./"))
            .collect();
        let is_plain = |path: &&str| {
            !matches!(*path, "" | ".")
                && !path.starts_with(['/', ':'])
                && !path.contains(['*', '?', '['])
                && !path.contains("..")
        };
        if STAGING_PATHS.contains(&name) && !paths.is_empty() && paths.iter().all(is_plain) {
            self.staged_paths.extend(paths.into_iter().map(PathBuf::from));
        } else {
            self.staged_anything |= [MERGING, STAGING_PATHS, STAGING].concat().contains(&name);
        }
    }

    fn add_stash(&mut self, args: &[&str]) {
        self.may_stash = true;
        let [verb @ ("pop" | "apply" | "drop" | "clear" | "branch"), rest @ ..] = args else { return };
        self.may_stash = false;
        let is_latest =
            *verb != "clear" && rest.iter().all(|arg| arg.starts_with('-') || *arg == "stash@{0}");
        self.unstashed = true;
        self.unstashed_anothers |= self.stashed == 0 || !is_latest;
        self.stashed -= usize::from(self.stashed > 0 && is_latest && *verb != "apply");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each command is its hierarchy, and then its arguments.
    fn after(commands: &str) -> Trace {
        let mut trace = Trace::default();
        for command in commands.split("; ") {
            let argv: Vec<String> = command.split(['/', ' ']).map(str::to_owned).collect();
            trace.add(command.split(' ').next().unwrap(), &argv, false);
        }
        trace
    }

    #[test]
    fn a_pop_is_of_somebody_elses_entry_unless_a_push_made_one() {
        for (commands, is_anothers) in [
            ("stash; stash/reset --hard; stash pop -q", false),
            ("stash; stash pop", true),
            ("stash -u; stash/clean; stash pop", false),
            ("stash -u; stash/clean; stash/reset --hard; stash pop; stash pop", true),
            ("stash; stash/reset --hard; stash apply; stash drop; stash pop", true),
            ("stash; stash/reset --hard; stash pop stash@{1}", true),
            ("commit -m stash pop", false),
        ] {
            assert_eq!(after(commands).unstashed_anothers, is_anothers, "{commands}");
        }
    }

    #[test]
    fn only_a_plain_path_limits_what_was_staged() {
        for (commands, may_have) in [
            ("add -f src", true),
            ("add a.rs", true),
            ("add b.rs; status; stash list", false),
            ("add -A", true),
            ("add *.md", true),
            ("reset", true),
        ] {
            assert_eq!(after(commands).may_have_staged("src/a.rs"), may_have, "{commands}");
        }
    }
}
