//! Running a child while some files have other content: the story's old source, or a mutant.

use std::path::Path;

use anyhow::Result;

use super::left_out::{self, Listing};
use super::{Author, Owner, Tree, Writes, Written, backups};
use crate::base::files;
use crate::base::swap::{self, Replacement, Swap};
use crate::verify::test_files::is_code;
use crate::verify::toolchain::{extension, matches};
use crate::workspace::{Delta, Project};

/// What compilers write, apart from scripts and programs.
const COMPILED: &str = "o a so dylib class jar dll wasm node";

/// The ignored files that a build has written.
#[derive(PartialEq)]
pub struct BuiltFiles(Listing);

impl BuiltFiles {
    pub fn exist(&self) -> bool {
        !self.0.is_empty()
    }
}

impl Tree {
    /// Runs `child` with these files replaced, and undoes that and whatever else it wrote. No snapshot ever holds
    /// a replacement.
    pub fn with_files<T>(
        &mut self,
        replacements: &[Replacement],
        owner: &mut dyn Owner,
        child: impl FnOnce(&Project) -> T,
    ) -> Result<(T, Written)> {
        let mut remarks = Vec::new();
        if !self.has_just_swapped {
            swap::wait_for_new_second();
        }
        let (outcome, mut written) = self.watch(Writes::Undo(Author::Proof), owner, |project| {
            let outcome =
                Swap::new(&project.scratch(), &project.root).apply(replacements).map(|()| child(project));
            swap::wait_for_new_second();
            remarks = undo_swap(project, project)?;
            outcome
        })?;
        self.has_just_swapped = true;
        written.remarks.extend(remarks);
        Ok((outcome?, written))
    }

    /// The file that a change has changed, with this content. `None` for what is not a plain file.
    pub fn replacement(&self, delta: &Delta, content: Option<Vec<u8>>) -> Option<Replacement> {
        let root = &self.project().root;
        let file = self.project().absolute(&delta.path);
        // The story may have put a folder where the file was, or a link on the way to it.
        let is_in_place = file.ancestors().skip(1).take_while(|folder| folder != root).all(is_plain_folder);
        let is_plain = delta.old.iter().chain(&delta.new).all(|entry| entry.is_file()) && !file.is_dir();
        let path = file.strip_prefix(root).ok().filter(|_| is_in_place && is_plain)?.to_owned();
        Some(Replacement {
            path,
            content,
            is_executable: delta.old.as_ref().is_some_and(|old| old.mode & 0o100 != 0),
        })
    }

    /// The same with the content that it had before. `None` also if that is very large.
    pub fn as_before(&self, delta: &Delta) -> Option<Replacement> {
        let content = delta.old.as_ref().map(|old| self.checkout.objects.bytes(old).ok_or(()));
        self.replacement(delta, content.transpose().ok()?)
    }

    pub fn built_files(&self) -> Result<BuiltFiles> {
        let mut listing = left_out::list(&self.checkout)?;
        listing.retain(|path, _| {
            is_code(path)
                || matches(COMPILED, extension(path))
                || files::is_executable(&self.project().absolute(path))
        });
        Ok(BuiltFiles(listing))
    }
}

fn is_plain_folder(path: &Path) -> bool {
    path.symlink_metadata().ok().is_none_or(|metadata| metadata.is_dir())
}

/// Puts back the files that are swapped in this `tree`, if any are. Says which edits of them had to be stored
/// in the `users` project.
pub fn undo_swap(users: &Project, tree: &Project) -> Result<Vec<String>> {
    let mut remarks = Vec::new();
    Swap::new(&tree.scratch(), &tree.root).undo(|file| {
        let Some(path) = tree.relative(file).filter(|_| file.is_file()) else { return Ok(()) };
        let folder = backups::store(users, "swapped", std::slice::from_ref(&path), |_| file.to_owned())?;
        remarks.push(format!(
            "{path} was edited while the tests were tried on other code. That version is in {}",
            folder.display()
        ));
        Ok(())
    })?;
    Ok(remarks)
}
