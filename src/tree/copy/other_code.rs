//! Running a child while some files of a copy have other content: the old source, a mutant, or nonsense.
//!
//! A kill needs no undoing here. The copy is then thrown away, and the story's work is taken from its last snapshot.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};

use super::PrivateCopy;
use crate::base::{encoding, files};
use crate::git::{Delta, Project, RepoPath};
use crate::toolchain::{extension, matches};
use crate::tree::sources::Listing;
use crate::tree::{Author, Owner, Tree, Writes, Written};
use crate::verify::test_files::is_code;

/// What compilers write, apart from scripts and programs.
const COMPILED: &str = "o a so dylib class jar dll wasm node";

/// The content that a file gets for a while.
pub struct Replacement {
    /// The file's path from the root of the tree.
    pub path: PathBuf,
    /// `None` removes the file.
    pub content: Option<Vec<u8>>,
    pub is_executable: bool,
}

/// The ignored files that a build has written.
#[derive(PartialEq)]
pub struct BuiltFiles(Listing);

impl BuiltFiles {
    pub fn exist(&self) -> bool {
        !self.0.is_empty()
    }
}

/// Keeps only the ignored files that can be run: code, compiled files and programs.
pub(super) fn built_among(mut listing: Listing, root: &Path) -> Listing {
    listing.retain(|path, mark| {
        let name = path.to_string_lossy();
        mark.is_some()
            && (is_code(&name)
                || matches(COMPILED, extension(&name))
                || files::is_executable(&root.join(path)))
    });
    listing
}

/// Python takes a file for unchanged if its size and the second of its time are the same, and make and Cargo if it is
/// older than their output. So each replacement gets a second of its own, in the future.
fn unused_time() -> SystemTime {
    static REPLACEMENTS: AtomicU64 = AtomicU64::new(0);
    SystemTime::now() + Duration::from_hours(1) + Duration::from_secs(REPLACEMENTS.fetch_add(1, Relaxed))
}

/// The true files, while they are out of the tree.
struct Swap<'a> {
    root: &'a Path,
    aside: PathBuf,
    /// What to remove again, each with whether a true file had its place.
    written: Vec<(PathBuf, bool)>,
}

impl Swap<'_> {
    fn replace(&mut self, Replacement { path, content, is_executable }: &Replacement) -> Result<()> {
        let file = self.root.join(path);
        let _writable = files::Writable::new(file.parent().map(Path::to_owned));
        let true_file = file.symlink_metadata().ok();
        if true_file.is_some() {
            files::rename(&file, &self.aside.join(self.written.len().to_string()))?;
        }
        // A folder that the story has removed must not stay, not even empty.
        let top =
            file.ancestors().take_while(|place| place.symlink_metadata().is_err()).last().unwrap_or(&file);
        self.written.push((top.to_owned(), true_file.is_some()));
        let Some(content) = content else { return Ok(()) };
        let mode = Permissions::from_mode(if *is_executable { 0o755 } else { 0o644 });
        let write = || {
            files::make_parent(&file)?;
            fs::write(&file, content)?;
            fs::File::open(&file)?.set_modified(unused_time())?;
            fs::set_permissions(&file, true_file.map_or(mode, |it| it.permissions()))
        };
        write().with_context(|| format!("cannot write {}", file.display()))
    }

    fn undo(self) -> Result<()> {
        for (number, (path, had_file)) in self.written.iter().enumerate().rev() {
            let _writable = files::Writable::new(path.parent().map(Path::to_owned));
            files::remove(path)?;
            if *had_file {
                files::rename(&self.aside.join(number.to_string()), path)?;
                files::touch(path)?;
            }
        }
        Ok(())
    }
}

impl PrivateCopy {
    /// Runs `child` with these files replaced, and undoes that and whatever else it wrote. No snapshot ever holds a
    /// replacement.
    pub fn with_files<T>(
        &mut self,
        replacements: &[Replacement],
        owner: &mut dyn Owner,
        child: impl FnOnce(&Project) -> T,
    ) -> Result<(T, Written)> {
        let (root, aside) = (self.ledger.project().root.clone(), self.files.place.join("aside"));
        let (outcome, written) =
            (self as &mut dyn Tree).watch(Writes::Undo(Author::Proof), owner, |project| {
                let mut swap = Swap { root: &root, aside, written: Vec::new() };
                let outcome =
                    replacements.iter().try_for_each(|it| swap.replace(it)).map(|()| child(project));

                swap.undo().and(outcome)
            })?;

        Ok((outcome?, written))
    }

    /// A replacement of a file by content that no language accepts as a program.
    pub fn garbled(path: &RepoPath) -> Replacement {
        let nonsense = b")]} ralph-flow has garbled this file for a moment {[(\n";
        Replacement { path: path.to_path(), content: Some(nonsense.into()), is_executable: false }
    }

    /// A replacement of the file that `delta` changes by this content. `None` if it is not a plain file.
    fn replacement(&self, delta: &Delta, content: Option<Vec<u8>>) -> Option<Replacement> {
        let project = self.ledger.project();
        let file = project.absolute(&delta.path);
        // The story may have put a folder where the file was, or a link on the way to it.
        let is_plain_folder =
            |path: &Path| path.symlink_metadata().ok().is_none_or(|metadata| metadata.is_dir());
        let is_reachable =
            file.ancestors().skip(1).take_while(|folder| *folder != project.root).all(is_plain_folder);
        let is_plain = delta.old.iter().chain(&delta.new).all(|entry| entry.is_file()) && !file.is_dir();
        let is_executable = delta.old.as_ref().is_some_and(|old| old.mode & 0o100 != 0);
        (is_reachable && is_plain).then(|| Replacement { path: delta.path.to_path(), content, is_executable })
    }

    /// A replacement of the changed file by this text, in the encoding that the file has now.
    pub fn with_text(&self, delta: &Delta, text: &str) -> Option<Replacement> {
        let now = fs::read(self.ledger.project().absolute(&delta.path)).unwrap_or_default();
        self.replacement(
            delta,
            Some(encoding::decode(&now).map_or(text.into(), |(_, encoding)| encoding.encode(text))),
        )
    }

    /// A replacement of the changed file by its old content. `None` if it is not a plain file, or that content is very
    /// large.
    pub fn as_before(&self, delta: &Delta) -> Option<Replacement> {
        let content = delta.old.as_ref().map(|old| self.ledger.checkout.content(&delta.path, old).ok_or(()));
        self.replacement(delta, content.transpose().ok()?)
    }

    /// The plain files that snapshots hold.
    pub fn source_files(&self) -> Result<Vec<RepoPath>> {
        let objects = &self.ledger.checkout.objects;
        let all = objects.diff(&objects.tree_of(None)?, &self.ledger.snapshot().tree)?;
        Ok(all
            .into_iter()
            .filter(|it| it.new.as_ref().is_some_and(|file| file.is_file()))
            .map(|it| it.path)
            .collect())
    }

    pub fn built_files(&mut self) -> Result<BuiltFiles> {
        Ok(BuiltFiles(built_among(self.list_left_out()?, &self.ledger.project().root)))
    }
}
