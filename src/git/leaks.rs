//! Finding secrets in a change, before it is committed or pushed.

use anyhow::Result;

use super::{Checkout, CommitId, Delta, Entry, Objects, Project, RepoPath};
use crate::base::secrets::{self, Secret};

/// Larger files are not searched. No untracked file above this size is ever committed.
const LARGEST_SEARCHED: usize = 64 << 20;

/// A secret that a change would add to the repository.
pub struct Leak {
    pub variable: String,
    pub path: RepoPath,
}

impl std::fmt::Display for Leak {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{} holds the value of {}", secrets::mask(&self.path), self.variable)
    }
}

/// Whether any file of a commit or tree has this text.
pub(super) fn has_text(project: &Project, files: &str, text: &str) -> bool {
    // Outside git nothing need be ignored, so snapshots may hold the very file that the secret is from.
    let private = (!project.in_git).then_some(":(exclude,glob)**/.env*");
    let git = if project.store_folder().exists() { project.store() } else { project.git.clone() };
    // The text goes in on stdin, because other users can see a program's arguments.
    let search = git.command(["grep", "-qF", "-f", "-", files, "--"].into_iter().chain(private));
    search.input(format!("{text}\n").into_bytes()).output().is_ok_and(|output| output.status.success())
}

/// The secrets in `new` that are neither in `old` nor among the `known` files.
pub fn new_secrets(project: &Project, old: &[u8], new: &[u8], known: &str) -> Vec<std::sync::Arc<Secret>> {
    let mut added = secrets::added(old, new);
    added.retain(|secret| !has_text(project, known, &secret.value));
    added
}

/// The secrets that a change adds. `known` names the commit or tree of what the repository has already.
fn search(
    project: &Project,
    change: &[Delta],
    known: &str,
    read: impl Fn(&str, &Entry) -> Option<Vec<u8>>,
) -> Vec<Leak> {
    let mut leaks = Vec::new();
    for Delta { path, old, new } in change.iter().filter(|delta| delta.new.is_some() && secrets::exist()) {
        let with_name =
            |file: &Entry| [path.as_bytes(), b"\0", &read(path, file).unwrap_or_default()].concat();
        let new = new.as_ref().map(with_name).unwrap_or_default();
        if !secrets::added(b"", &new).is_empty() {
            let found = new_secrets(project, &old.as_ref().map(with_name).unwrap_or_default(), &new, known);
            leaks.extend(found.iter().map(|it| Leak { variable: it.variable.clone(), path: path.clone() }));
        }
    }
    leaks
}

/// Fails if a commit that neither the remote nor the `base` branch has would give a secret away.
pub fn refuse_in_commits(project: &Project, remote: &str, base: &str) -> Result<()> {
    if !secrets::exist() {
        return Ok(());
    }
    let (remotes, base) = (format!("--remotes={remote}"), format!("refs/heads/{base}"));
    let list =
        ["rev-list", "--reverse", "--parents", "--ignore-missing", "HEAD", "--not", &remotes, &base, "--"];
    let objects = Objects::open(project);
    for line in project.git.command(list).run()?.lines() {
        let ids: Vec<CommitId> = line.split(' ').map(CommitId::from).collect();
        let (commit, parent) = (ids.first(), ids.get(1));
        let Some(id) = commit else { continue };
        let known = objects.tree_of(parent)?;
        // The commits that a merge brings in are searched on their own, unless the remote has them. So only the
        // files that differ from every parent count here.
        let mut change = objects.diff_commits(parent, commit)?;
        for other in ids.iter().skip(2) {
            let differing = objects.diff_commits(Some(other), commit)?;
            change.retain(|delta| differing.iter().any(|it| it.path == delta.path));
        }
        let leaks = search(project, &change, &known, |_, file| objects.blob(file, LARGEST_SEARCHED).ok()?);
        let message = project.git.command(["cat-file", "commit", id]).bytes()?;
        let in_message = new_secrets(project, b"", &message, &known);
        let in_message =
            in_message.iter().map(|it| format!("the message holds the value of {}", it.variable));
        if let Some(leak) = leaks.iter().map(Leak::to_string).chain(in_message).next() {
            anyhow::bail!(
                "nothing is pushed, because in commit {id:.12} {leak}; take it out of the history with `git rebase -i`"
            );
        }
    }
    Ok(())
}

/// The secrets that a change adds, unless the `known` commit or tree has them already.
pub fn in_change(checkout: &Checkout, change: &[Delta], known: &str) -> Vec<Leak> {
    let read = |path: &str, file: &Entry| {
        let stored = checkout.objects.blob(file, LARGEST_SEARCHED).ok()??;
        // LFS publishes the file that its pointer stands for. Other filters, such as git-crypt, hide what they
        // store.
        if stored.starts_with(b"version https://git-lfs") {
            checkout.content(path, file)
        } else {
            Some(stored)
        }
    };
    search(&checkout.project, change, known, read)
}
