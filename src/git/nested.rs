//! The submodules and other repositories inside a working tree.

use anyhow::Result;

use super::command::{self, Git};
use super::{Checkout, RepoPath, Snapshot, TreeId};
use crate::base::files;

pub(super) fn tree(checkout: &Checkout, path: &str) -> Option<TreeId> {
    let folder = checkout.project.absolute(path);
    let git = folder.join(".git").exists().then(|| Git::at(&folder))?;
    let index = checkout.project.scratch().join("nested-index");
    let real = folder.join(command::to_os(&git.command(["rev-parse", "--git-path", "index"]).run().ok()?));
    if real.exists() { files::copy(&real, &index) } else { files::remove(&index) }.ok()?;
    git.command(["add", "-A", "--ignore-errors"])
        .setting(checkout.excluded.setting())
        .index(&index)
        .output()
        .ok()?;
    git.command(["write-tree"]).index(&index).id().ok()
}

/// The changes inside a nested repository, as a patch.
pub fn patch(checkout: &Checkout, path: &str, old: &Snapshot, new: &Snapshot) -> Result<String> {
    let git = Git::at(&checkout.project.absolute(path));
    let tree = |snapshot: &Snapshot| match snapshot.nested.get(path) {
        Some(tree) => Ok(tree.clone()),
        None => git.command(["mktree"]).id(),
    };
    let prefixes = [format!("--src-prefix=a/{path}/"), format!("--dst-prefix=b/{path}/")];
    git.command(["diff-tree", "-p", &prefixes[0], &prefixes[1], &*tree(old)?, &*tree(new)?]).run()
}

/// The files inside a submodule that its own commits do not hold.
pub fn edits(checkout: &Checkout, path: &str) -> Result<Vec<RepoPath>> {
    let git = Git::at(&checkout.project.absolute(path));
    let edited = git.command(["ls-files", "-z", "--modified", "--others", "--exclude-standard"]).list()?;
    Ok(edited.iter().map(|inside| format!("{path}/{inside}").into()).collect())
}

/// The repositories inside the tree that are no submodules, and that git does not ignore.
pub fn non_submodules(checkout: &Checkout) -> Vec<RepoPath> {
    checkout.first_scan.nested.iter().filter(|path| checkout.excluded.covers(path)).cloned().collect()
}

/// Has snapshots take the files of a folder that is no longer a repository.
pub fn take_as_plain_folder(checkout: &mut Checkout, path: &RepoPath) -> Result<()> {
    checkout.first_scan.nested.remove(path);
    checkout.excluded.take_in(path)
}
