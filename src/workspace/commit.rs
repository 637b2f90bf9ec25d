//! Committing chosen changes with the user's hooks and signing.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::reflog::{COMMIT_ACTION, PERSONS_ACTION};
use super::trace::IN_COMMIT;
use super::{Checkout, Delta, Project};
use super::{CommitId, RepoPath, TreeId};
use crate::base::{files, text};
use crate::process::terminal::{self, Asked};
use crate::process::{Ending, Transcript};

pub struct Commit<'a> {
    pub message: &'a str,
    /// Each path gets its `new` content.
    pub deltas: &'a [Delta],
    /// Paths that go in as they are on disk, unless git ignores them.
    pub from_disk: &'a [RepoPath],
    pub by: Committer,
    pub timeout: Duration,
}

/// Whose doing a commit is, which the reflog records.
#[derive(Clone, Copy)]
pub enum Committer {
    Run,
    Person,
}

impl Committer {
    fn action(self) -> &'static str {
        match self {
            Self::Run => COMMIT_ACTION,
            Self::Person => PERSONS_ACTION,
        }
    }
}

pub enum Committed {
    Made(CommitId),
    /// The `pre-commit` hook objects to the content. Holds its output.
    ContentRefused(String),
    /// Something else went wrong: the message, the signature. Holds git's output.
    Failed(String),
    Halted,
}

const NEEDS_TERMINAL: &str =
    "a hook or the signing key needs a terminal, and this run has none; run it in the foreground of one.";
const UNANSWERED: &str = "a hook or the signing key asked a question in the terminal, and nobody answered.";

/// What ssh-keygen and gpg say when they can't ask for a passphrase.
const SIGNS_OF_A_LOCKED_KEY: &[&str] = &["passphrase", "pinentry", "/dev/tty", "inappropriate ioctl"];

impl Project {
    /// Makes a commit that is on no branch, and only holds these files for us.
    pub fn commit_aside(&self, files: &TreeId, parent: Option<&CommitId>, message: &str) -> Result<CommitId> {
        let parent = parent.into_iter().flat_map(|parent| ["-p", parent]);
        let args = ["commit-tree", "--no-gpg-sign", files].into_iter().chain(parent);
        self.git.command(args).by_ourselves().input(message.into()).id()
    }

    /// Tries the signing key if nobody could be asked for its passphrase, before any work is paid for.
    pub fn refuse_locked_key(&self) -> Result<()> {
        if self.switch_of("commit.gpgsign") != Some(true) || terminal::can_be_lent() {
            return Ok(());
        }
        let empty = self.git.command(["mktree"]).run()?;
        let trial = self.git.command(["commit-tree", "-S", "-m", "A trial of the signing key", &empty]);
        let (ending, said) = trial.env("LANGUAGE", "en").child()?.probe()?;
        let is_locked = SIGNS_OF_A_LOCKED_KEY.iter().any(|sign| said.to_lowercase().contains(sign));
        if ending != Ending::Exited(0) && is_locked {
            bail!(
                "the signing key needs its passphrase, and this run has no terminal to ask in ({}); unlock \
                 the key in ssh-agent or gpg-agent, or run in the foreground of a terminal",
                text::one_line(&said, 300)
            );
        }
        Ok(())
    }
}

/// Why a commit failed, if it was for want of a person. No edit of the agent's could mend that.
fn want_of_a_person(ending: Ending, asked: Asked, output: &str) -> Option<&'static str> {
    // Earlier in the output, it is the warning of a hook that went on without a terminal.
    let mut last_words = output.lines().rev().filter(|line| !line.trim().is_empty()).take(5);
    match (asked, ending) {
        (Asked::InVain, _) => Some(NEEDS_TERMINAL),
        (Asked::AndGotIt, Ending::TimedOut(_)) => Some(UNANSWERED),
        _ if last_words.any(|line| line.contains("/dev/tty")) && !terminal::exists() => Some(NEEDS_TERMINAL),
        _ => None,
    }
}

impl Checkout {
    pub fn commit(&mut self, commit: &Commit) -> Result<Committed> {
        if self.edited {
            self.recent_snapshot()?;
        }
        let before = self.project.head()?;
        let old_tree = self.objects.tree_of(before.commit.as_ref())?;
        let has_hooks = self.has_hooks();
        // Usually our index is the commit already, and needs no copy.
        let corrections = self.corrections(&old_tree, commit)?;
        let in_place = corrections.is_empty() && !has_hooks;
        let index = if in_place { self.index.clone() } else { self.project.scratch().join("commit-index") };
        if !in_place {
            files::remove(&index.with_extension("lock"))?;
            if self.index.exists() { files::copy(&self.index, &index) } else { files::remove(&index) }?;
            self.update_index(&index, &corrections)?;
        }

        // Git writes this file once `pre-commit` has passed, which tells that refusal from others.
        let draft = self.project.git_dir.join("COMMIT_EDITMSG");
        files::remove(&draft)?;
        let (ending, asked, output) = self.run_commit(commit, &index, in_place)?;
        self.scanned = self.scanned.filter(|_| !has_hooks);
        self.edited = in_place;

        let made = self.project.head()?.commit.filter(|now| before.commit.as_ref() != Some(now));
        let made = if ending == Ending::Exited(0) {
            made
        } else {
            self.project.commit_since(&before, commit.by.action())
        };
        let Some(made) = made else {
            return Ok(match (ending, want_of_a_person(ending, asked, &output)) {
                (Ending::Halted, _) => Committed::Halted,
                (_, Some(why)) => Committed::Failed(format!("{why}\n{}", text::safe_tail(&output, 400))),
                _ if has_hooks && !draft.exists() => Committed::ContentRefused(format!("{ending}\n{output}")),
                _ => Committed::Failed(output),
            });
        };
        let new_tree = self.objects.tree_of(Some(&made))?;
        self.index_own_commit(&index, before.commit.as_ref(), &made)?;
        if in_place {
            (self.last.tree, self.edited) = (new_tree, false);
        }
        Ok(Committed::Made(made))
    }

    pub fn has_hooks(&self) -> bool {
        let is_hook = |path: &PathBuf| path.extension().is_none() && files::is_executable(path);
        self.project.config().is_ok_and(|config| config.iter().any(|(key, _)| key.starts_with("hook.")))
            || files::entries(&self.project.hooks).iter().any(is_hook)
    }

    /// What must change in our index for it to hold `HEAD` and the commit's files, and nothing else.
    fn corrections(&self, head: &TreeId, commit: &Commit) -> Result<Vec<Delta>> {
        let chosen: HashSet<&RepoPath> =
            commit.deltas.iter().map(|delta| &delta.path).chain(commit.from_disk).collect();
        let mut corrections = self.objects.diff(&self.last.tree, head)?;
        corrections.retain(|delta| !chosen.contains(&delta.path));
        for delta in commit.deltas {
            if self.objects.file(&self.last.tree, &delta.path)? != delta.new {
                corrections.push(delta.clone());
            }
        }
        Ok(corrections)
    }

    fn run_commit(&self, commit: &Commit, index: &Path, in_place: bool) -> Result<(Ending, Asked, String)> {
        let mut included = Vec::new();
        for path in commit.from_disk {
            if in_place && self.objects.file(&self.last.tree, path)?.is_some() {
                included.push(&**path);
            } else {
                // Fails for a file that is ignored, which is then rightly left out.
                self.project.git.command(["add", "-A", "--sparse"]).paths(&[path]).index(index).output()?;
            }
        }
        let message = self.project.scratch().join("commit-message");
        std::fs::write(&message, commit.message).context("cannot write the commit message")?;
        let command =
            self.project.git.command(["commit", "-q", "--allow-empty", "--cleanup=whitespace", "-F"]);
        let mut command =
            command.arg(&message).index(index).env("GIT_REFLOG_ACTION", commit.by.action()).with_hooks();
        for (name, value) in
            self.project.trace_environment().into_iter().chain([("GIT_TRACE2_PARENT_SID", IN_COMMIT.into())])
        {
            command = command.env(name, value);
        }
        if !included.is_empty() {
            command = command.arg("--include").paths(&included);
        }
        let mut transcript = Transcript::default();
        let git = command.child()?.timeout(commit.timeout).patient();
        let may_ask = self.has_hooks() || self.project.switch_of("commit.gpgsign") == Some(true);
        let (ending, asked) = if may_ask {
            git.converse(&mut transcript)?
        } else {
            (git.transcribe(&mut transcript)?, Asked::No)
        };
        Ok((ending, asked, transcript.finish()))
    }
}
