//! The files of a copy that no commit will hold, because git ignores them.
//!
//! A story must pass on only the files that will land. So the ignored files that its agent writes are withheld while it
//! is judged, and given back for its next attempt. When the story ends they are stored.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::PrivateCopy;
use super::refresh::CopyFiles;
use crate::base::mark::Mark;
use crate::base::{files, text};
use crate::git::{self, Checkout, Project, RepoPath};
use crate::tree::sources::{Listing, Sources};
use crate::tree::{Owner, SharedEdit, Written, backups};

/// The folder, beside the copy's tree, that holds the withheld files.
pub(super) const WITHHELD: &str = "withheld";
/// The folder for files that are stored with the withheld ones in the end, but never given back to the agent.
pub(super) const TAKEN: &str = "taken";

fn names(paths: &[PathBuf]) -> Vec<String> {
    paths.iter().map(|path| path.display().to_string()).collect()
}

/// Stores the files of a tree that is about to be removed which neither its snapshot nor the user's tree has.
pub fn store_left_out(users: &Project, checkout: &Checkout) -> Result<Option<String>> {
    let root = &checkout.project.root;
    let listing = Sources::default().follow(checkout)?.left_out(root, &git::is_installed);
    let files = listing.into_iter().filter(|(_, mark)| mark.is_some()).map(|(path, _)| path);
    keep(
        users,
        root,
        files.filter(|path| !files::are_same(&root.join(path), &users.root.join(path))).collect(),
    )
}

/// Moves these paths of a folder to where files are stored for good, and says where.
pub(super) fn keep(users: &Project, folder: &Path, paths: Vec<PathBuf>) -> Result<Option<String>> {
    if paths.is_empty() {
        return Ok(None);
    }
    let kept = backups::new_folder(users, "ignored");
    paths.iter().try_for_each(|path| files::rename(&folder.join(path), &kept.join(path)))?;
    Ok(Some(format!(
        "{}, which no commit can hold, can be found in {}",
        text::listed(&names(&paths), 5),
        kept.display()
    )))
}

/// The files in a folder, by their paths from it.
pub(super) fn paths_in(folder: &Path) -> Vec<PathBuf> {
    files::walk(folder, usize::MAX)
        .iter()
        .rev()
        .filter_map(|file| Some(file.strip_prefix(folder).ok()?.to_owned()))
        .collect()
}

impl CopyFiles {
    pub fn withhold_for_good(&self, path: &RepoPath) -> Result<()> {
        files::rename(&self.project.absolute(path), &self.place.join(TAKEN).join(path.to_path()))
    }

    pub fn give_back_withheld(&self) -> Result<()> {
        let folder = self.place.join(WITHHELD);
        for path in paths_in(&folder) {
            files::rename(&folder.join(&path), &self.project.root.join(&path))?;
        }
        files::remove(&folder)
    }
}

impl PrivateCopy {
    /// The files that the story's agent has written and git ignores.
    pub fn withheld(&self) -> Vec<String> {
        names(&paths_in(&self.files.place.join(WITHHELD)))
    }

    pub(super) fn list_left_out(&mut self) -> Result<Listing> {
        let checkout = &self.ledger.checkout;
        Ok(self.sources.follow(checkout)?.left_out(&checkout.project.root, &git::is_installed))
    }

    /// Resets the ignored files that have changed since the `earlier` listing to the user's versions. If the story's
    /// agent wrote them, its versions are withheld. Otherwise a child wrote them whose output is unwanted, such as a
    /// mutant's tests.
    pub(super) fn restore_left_out(
        &mut self,
        earlier: &Listing,
        is_storys: bool,
        owner: &mut dyn Owner,
        written: &mut Written,
    ) -> Result<()> {
        let now = self.list_left_out()?;
        let (root, users) = (self.ledger.project().root.clone(), self.files.source.users.clone());
        let untracked: Vec<PathBuf> =
            self.ledger.story.untracked.iter().map(|it| it.path.to_path()).collect();
        let is_changed = |(path, mark): &(&PathBuf, &Option<Mark>)| {
            mark.is_some() && earlier.get(*path) != Some(mark) && !untracked.contains(path)
        };
        let mut changed: Vec<PathBuf> = now.iter().filter(is_changed).map(|(path, _)| path.clone()).collect();
        for path in &changed {
            let (ours, theirs) = (root.join(path), users.root.join(path));
            let name = self.ledger.project().relative(&ours).unwrap_or_default();
            written.tampered |= is_storys && self.ledger.reserved.is_protected(&name) && theirs.exists();
            let edit = || {
                Some(SharedEdit {
                    path: name.clone(),
                    old: files::read_text(&theirs).unwrap_or_default(),
                    new: files::read_text(&ours).ok()?,
                })
            };
            let is_shared = is_storys && self.ledger.reserved.is_run_file(&name);
            let is_adopted = is_shared && edit().map(|edit| owner.adopt(edit)).transpose()? == Some(true);
            if is_storys && !is_adopted && !files::are_same(&ours, &theirs) {
                files::rename(&ours, &self.files.place.join(WITHHELD).join(path))?;
            }
            if theirs.symlink_metadata().is_err() {
                files::remove_with_empty_folders(&ours, path.iter().count() - 1)?;
            }
        }
        changed.extend(
            earlier
                .keys()
                .filter(|path| !now.contains_key(*path) && root.join(path).symlink_metadata().is_err())
                .cloned(),
        );
        // If a file that `setup` made, or a whole folder of packages, is among those that are reset, `setup` must run
        // again.
        if changed.iter().any(|path| self.made_by_setup.contains(path) || earlier.get(path) == Some(&None)) {
            self.ledger.set_up_for = None;
        }
        self.files.reset(&changed)
    }

    /// Stores what the story has left that no commit and no shelf entry can hold, and says where.
    pub fn put_away_left_out(&mut self) -> Result<Option<String>> {
        let (place, root) = (self.files.place.clone(), self.ledger.project().root.clone());
        let withheld = place.join(WITHHELD);
        let submodules = self.edited_submodules();
        self.edited_submodules.clear();
        for submodule in &submodules {
            for path in git::nested::edits(&self.ledger.checkout, submodule)?.iter().map(RepoPath::to_path) {
                if root.join(&path).is_file() {
                    files::copy(&root.join(&path), &withheld.join(path))?;
                }
            }
        }
        if !submodules.is_empty() {
            self.files.reset(&submodules.iter().map(RepoPath::to_path).collect::<Vec<_>>())?;
            self.ledger.rescan()?;
        }
        for path in paths_in(&place.join(TAKEN)) {
            files::rename(&place.join(TAKEN).join(&path), &withheld.join(path))?;
        }
        // What a check has built again is no loss.
        let mut paths = paths_in(&withheld);
        paths.retain(|path| !files::are_same(&withheld.join(path), &root.join(path)));
        let stored = keep(&self.files.source.users, &withheld, paths)?;
        [withheld, place.join(TAKEN)].iter().try_for_each(|folder| files::remove(folder)).map(|()| stored)
    }
}
