//! A copy that holds the user's own code for a moment, and is then thrown away.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;

use super::other_code::built_among;
use super::refresh::CopyFiles;
use super::{CopySource, Copying, surroundings};
use crate::base::files;
use crate::git::{self, Checkout, Delta, Entry, Head, PrivateRepository, Project, TreeId, is_installed};
use crate::stop;
use crate::toolchain::extension;
use crate::tree::sources::Sources;

pub struct Spare {
    files: CopyFiles,
    pub variables: Vec<(&'static str, String)>,
}

impl Spare {
    /// Makes a copy with the user's data and packages, and their source as it was before any story. `None` if there can
    /// be no such copy.
    pub fn of_users_code(users: &Project) -> Result<Option<Self>> {
        let Some(code) = users.users_code() else { return Ok(None) };
        let source = Arc::new(CopySource::new(users, Copying { may_leave_data: true, ..Copying::default() }));
        // The number is one that no job has, in this process or in another.
        let Ok(files) = stop::as_value(CopyFiles::open(source, 1000 + std::process::id() as usize))? else {
            return Ok(None);
        };
        let spare = Self { variables: surroundings::variables(users, &files.project), files };
        let mut checkout = Checkout::reopen(spare.project().clone(), &[])?;
        let Some(tree) = git::users_code::tree(&checkout, &code)? else { return Ok(None) };
        checkout.write(&checkout.objects.diff(&checkout.last_snapshot().tree, &tree)?)?;
        checkout.snapshot()?;
        // What git ignores may have been built from a story's source.
        let root = &spare.project().root;
        let left_out = Sources::default().follow(&checkout)?.left_out(root, &is_installed);
        built_among(left_out, root).keys().try_for_each(|path| files::remove(&root.join(path)))?;
        if users.in_git {
            let committed = checkout.build(&tree, &removal_of_samples(&checkout, &tree)?)?;
            let commit =
                Some(checkout.objects.commit_aside(&committed, None, "The project before any story\n")?);
            let (git_dir, root) = (spare.files.place.join("git"), spare.project().root.clone());
            let staged = checkout.objects.diff(&committed, &tree)?;
            PrivateRepository::new(users, git_dir, root).reset(
                &mut checkout,
                Head { commit, ..users.head()? },
                &staged,
            )?;
        }
        Ok(Some(spare))
    }

    pub fn project(&self) -> &Project {
        &self.files.project
    }
}

/// The change that removes one file of each extension. Hooks do little unless a file of their language is staged, and a
/// file that is left out of `HEAD` counts as staged.
fn removal_of_samples(checkout: &Checkout, tree: &TreeId) -> Result<Vec<Delta>> {
    let (mut removals, mut kinds) =
        (checkout.objects.diff(tree, &checkout.objects.tree_of(None)?)?, HashSet::new());
    removals.retain(|it| {
        it.old.as_ref().is_some_and(Entry::is_file) && kinds.insert(extension(&it.path).to_owned())
    });
    Ok(removals)
}

impl Drop for Spare {
    fn drop(&mut self) {
        // What can't be removed now goes with the other copies.
        let _ = files::remove(&self.files.place);
    }
}
