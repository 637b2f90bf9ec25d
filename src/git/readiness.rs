//! Whether git is ready to take a commit. It is asked before any work is paid for.

use anyhow::{Result, bail};

use super::Project;
use crate::base::text;
use crate::process::{Ending, terminal};

/// Files whose presence means that git is in the middle of something, and that command's name.
const UNFINISHED: &[(&str, &str)] = &[
    ("MERGE_HEAD", "merge"),
    ("rebase-merge", "rebase"),
    ("rebase-apply", "rebase"),
    ("CHERRY_PICK_HEAD", "cherry-pick"),
    ("REVERT_HEAD", "revert"),
];
/// What ssh-keygen and gpg say when they can't ask for a passphrase.
const SIGNS_OF_A_LOCKED_KEY: &[&str] = &["passphrase", "pinentry", "/dev/tty", "inappropriate ioctl"];

pub fn refuse_unfinished_operation(project: &Project) -> Result<()> {
    match unfinished_operations(project).next() {
        Some(name) => bail!(
            "the repository is in the middle of a {name}; finish it, or run `git {name} --abort`, and try again"
        ),
        None => Ok(()),
    }
}

/// The git commands that have been begun and not finished.
pub(super) fn unfinished_operations(project: &Project) -> impl Iterator<Item = &'static str> {
    // With the reftable format, a marker that is a ref is a record in the table and not a file.
    let has_table = project.git_dir.join("reftable").is_dir();
    let is_in_table =
        move |marker: &str| has_table && project.git.command(["show-ref", "--exists", marker]).run().is_ok();
    let is_marked = move |marker: &str| project.git_dir.join(marker).exists() || is_in_table(marker);
    UNFINISHED.iter().filter(move |(marker, _)| is_marked(marker)).map(|(_, command)| *command)
}

pub fn refuse_unknown_committer(project: &Project) -> Result<()> {
    let config = project.config()?;
    let is_set = |name: &&str| config.get(name).is_some_and(|value| !value.is_empty());
    if ["user.name", "user.email"].iter().all(is_set) {
        return Ok(());
    }
    match project.git.command(["var", "GIT_COMMITTER_IDENT"]).run() {
        Ok(_) => Ok(()),
        Err(_) => {
            bail!("git does not know who is committing; set user.name and user.email with `git config`")
        }
    }
}

/// Tries the signing key if nobody could be asked for its passphrase.
pub fn refuse_locked_key(project: &Project) -> Result<()> {
    if project.config()?.flag("commit.gpgsign") != Some(true) || terminal::can_be_lent() {
        return Ok(());
    }
    let empty = project.git.command(["mktree"]).run()?;
    let trial = project.git.command(["commit-tree", "-S", "-m", "A trial of the signing key", &empty]);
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
