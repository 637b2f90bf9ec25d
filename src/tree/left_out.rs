//! What an agent writes in a worktree and no commit will hold: ignored files, and other repositories.
//!
//! A story passes on what lands. So such a file either goes to the user's tree with the story, or is taken
//! away before the checks can pass thanks to it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use walkdir::WalkDir;
use walkdir::os::unix::MetadataExt;

use super::worktree::Worktree;
use super::{Kind, Tree, Written, backups};
use crate::base::{files, text};
use crate::workspace::{self, Checkout, Delta, Project, RepoPath, Snapshot};

/// This many files are a tool's output, whatever their folder is called.
const MOST_FILES: usize = 20_000;
const WORTHLESS: &[&str] = &[".pid", ".pyc", ".swp", ".DS_Store"];

/// The files, each with when it was last changed and its length.
pub type Listing = BTreeMap<RepoPath, (i64, i64, u64)>;

/// What a story has written and its commit will leave out.
#[derive(Default)]
pub struct LeftOut {
    files: BTreeSet<RepoPath>,
    submodules: BTreeSet<RepoPath>,
}

/// Whether nobody would miss the file. That holds for a log, unless it lies somewhere unusual, as a test's fixture does.
fn is_worthless(path: &str) -> bool {
    let is_usual_place = || matches!(path.rsplit('/').nth(1), None | Some("log" | "logs" | "tmp"));
    WORTHLESS.iter().any(|ending| path.ends_with(ending)) || (path.ends_with(".log") && is_usual_place())
}

/// All that snapshots leave out, apart from installed packages and caches.
pub fn list(checkout: &Checkout) -> Result<Listing> {
    let project = &checkout.project;
    let mut listing = Listing::new();
    for top in checkout.left_out()? {
        let walk = WalkDir::new(project.absolute(&top)).follow_root_links(false).into_iter();
        let walk =
            walk.filter_entry(|entry| !(entry.file_type().is_dir() && workspace::is_installed(entry.path())));
        let found: Vec<_> = walk
            .flatten()
            .filter(|entry| entry.file_type().is_file() || entry.path_is_symlink())
            .take(MOST_FILES)
            .collect();
        for entry in found.iter().filter(|_| found.len() < MOST_FILES) {
            if let (Some(path), Ok(file)) = (project.relative(entry.path()), entry.metadata())
                && !is_worthless(&path)
            {
                listing.insert(path, (file.ctime(), file.ctime_nsec(), file.len()));
            }
        }
    }
    Ok(listing)
}

/// Stores those of a worktree's files that the user's tree does not have, and says where.
pub fn store(
    users: &Project,
    worktree: &Project,
    paths: impl IntoIterator<Item = RepoPath>,
) -> Result<Option<String>> {
    let is_only_here = |path: &RepoPath| {
        worktree.absolute(path).symlink_metadata().is_ok()
            && !is_same(&worktree.absolute(path), &users.absolute(path))
    };
    let paths: Vec<RepoPath> = paths.into_iter().filter(is_only_here).collect();
    if paths.is_empty() {
        return Ok(None);
    }
    let folder = backups::store(users, "worktree", &paths, |path| worktree.absolute(path))?;
    Ok(Some(format!(
        "{}, which no commit can hold, can be found in {}",
        text::listed(&paths, 5),
        folder.display()
    )))
}

fn is_same(a: &Path, b: &Path) -> bool {
    match (a.read_link(), b.read_link()) {
        (Err(_), Err(_)) => {
            [(a, b), (b, a)].iter().all(|(a, b)| a.is_file() && files::starts_with(a, b).unwrap_or(false))
        }
        (a, b) => a.ok() == b.ok(),
    }
}

enum Destination {
    Free,
    /// The user has the same already, or their own build of it.
    NotNeeded,
    /// The user's file is the one that the worktree got a copy of.
    Replaceable,
    Taken,
}

impl Worktree {
    fn destination(&self, here: &Project, path: &RepoPath) -> Destination {
        let theirs = self.users.absolute(path);
        if !self.is_remote
            && theirs.symlink_metadata().is_err()
            && theirs.ancestors().all(|folder| folder.is_dir() || !folder.exists())
        {
            Destination::Free
        } else if is_same(&here.absolute(path), &theirs) {
            Destination::NotNeeded
        } else if self.copied.get(path).is_some_and(|stamp| *stamp == workspace::stamp(&theirs)) {
            Destination::Replaceable
        } else if workspace::output_folder(here, path).is_some() {
            Destination::NotNeeded
        } else {
            Destination::Taken
        }
    }
}

impl Tree {
    /// `None` in the user's own tree, where such files are in place already.
    pub(super) fn list_left_out(&self) -> Result<Option<Listing>> {
        self.slot().is_worktree().then(|| list(&self.checkout)).transpose()
    }

    /// Notes what the agent has written since the `earlier` listing, and takes away what could not land.
    pub(super) fn note_left_out(
        &mut self,
        earlier: &Listing,
        before: &Snapshot,
        written: &mut Written,
    ) -> Result<()> {
        let Kind::Worktree(worktree) = &mut self.kind else { return Ok(()) };
        let checkout = &self.checkout;
        for path in checkout.last_snapshot().nested_changes(before) {
            if checkout.objects.file(&self.tracker.base.snapshot.tree, &path)?.is_some() {
                worktree.left_out.submodules.insert(path);
            }
        }
        let changed = list(checkout)?.into_iter().filter(|(path, stamp)| earlier.get(path) != Some(stamp));
        worktree.left_out.files.extend(changed.map(|(path, _)| path));
        written.remarks.extend(self.withhold_left_out()?);
        self.copy_users_files()
    }

    /// Takes away the story's left-out files whose place in the user's tree is taken. Says so, if there were any.
    pub fn withhold_left_out(&mut self) -> Result<Option<String>> {
        let Kind::Worktree(worktree) = &mut self.kind else { return Ok(None) };
        let here = &self.checkout.project;
        let is_taken = |path: &&RepoPath| matches!(worktree.destination(here, path), Destination::Taken);
        let taken = worktree.left_out.files.iter().filter(is_taken).cloned().collect();
        let why = match worktree.is_remote {
            true => "Files that git ignores can't come back from a worker",
            false => "The user has other files of the same names as some that git ignores",
        };
        Ok(worktree
            .take_away(here, taken)?
            .map(|stored| format!("{why}, so the checks run without the agent's. {stored}")))
    }

    /// The submodules that the story has edited in a worktree, from where such edits can't land.
    pub fn edited_submodules(&self) -> Vec<RepoPath> {
        let Kind::Worktree(worktree) = &self.kind else { return Vec::new() };
        self.nested_changes().into_iter().filter(|path| worktree.left_out.submodules.contains(path)).collect()
    }

    /// Copies the story's left-out files to the user's tree. Gives their paths.
    pub fn deliver_left_out(&mut self, change: &[Delta], remarks: &mut Vec<String>) -> Result<Vec<RepoPath>> {
        let Kind::Worktree(worktree) = &mut self.kind else { return Ok(Vec::new()) };
        let here = &self.checkout.project;
        let committed: BTreeSet<&RepoPath> = change.iter().map(|delta| &delta.path).collect();
        let is_left_out =
            |path: &&RepoPath| !committed.contains(path) && here.absolute(path).symlink_metadata().is_ok();
        let mut going = Vec::new();
        let mut replacing = Vec::new();
        for path in worktree.left_out.files.iter().filter(is_left_out).cloned() {
            match worktree.destination(here, &path) {
                Destination::Free => going.push(path),
                Destination::Replaceable => replacing.push(path),
                Destination::NotNeeded | Destination::Taken => {}
            }
        }
        let users = &worktree.users;
        if !replacing.is_empty() {
            let folder = backups::store(users, "ignored", &replacing, |path| users.absolute(path))?;
            remarks.push(format!(
                "Your earlier {} can be found in {}",
                text::listed(&replacing, 5),
                folder.display()
            ));
        }
        going.extend(replacing);
        for path in &going {
            files::copy(&here.absolute(path), &users.absolute(path))?;
            worktree.copied.insert(path.clone(), workspace::stamp(&users.absolute(path)));
        }
        if !going.is_empty() {
            remarks.push(format!(
                "No commit can hold these, so they are only copied to your tree: {}",
                text::listed(&going, 5)
            ));
        }
        Ok(going)
    }

    /// Stores and removes the story's left-out files, so that no later story passes thanks to them.
    pub(super) fn roll_back_left_out(&mut self) -> Result<Option<String>> {
        let Kind::Worktree(worktree) = &mut self.kind else { return Ok(None) };
        let LeftOut { files, submodules } = std::mem::take(&mut worktree.left_out);
        let mut paths = Vec::from_iter(files);
        for submodule in &submodules {
            paths.extend(self.checkout.nested_edits(submodule)?);
        }
        let stored = worktree.take_away(&self.checkout.project, paths)?;
        submodules.iter().try_for_each(|submodule| self.checkout.reset_nested(submodule))?;
        Ok(stored)
    }
}

impl Worktree {
    fn take_away(&mut self, here: &Project, paths: Vec<RepoPath>) -> Result<Option<String>> {
        if paths.is_empty() {
            return Ok(None);
        }
        let stored = store(&self.users, here, paths.iter().cloned())?;
        for path in &paths {
            files::remove_with_empty_folders(&here.absolute(path), path.matches('/').count())?;
            self.left_out.files.remove(path);
        }
        self.copy_files(here)?;
        Ok(stored)
    }
}
