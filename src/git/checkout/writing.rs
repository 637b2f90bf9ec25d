//! Turning stored files back into bytes: in the working tree, in another folder, or in a new tree.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::base::{encoding, files};
use crate::git::delta::Entry;
use crate::git::{Checkout, Delta, TreeId, command, objects};

impl Checkout {
    /// Gives each path its `new` content on disk. What is there now must be in a snapshot.
    pub fn write(&mut self, deltas: &[Delta]) -> Result<()> {
        let is_plain = |delta: &&Delta| !delta.old.iter().chain(&delta.new).any(Entry::is_repository);
        let deltas: Vec<Delta> = deltas.iter().filter(is_plain).cloned().collect();
        if deltas.is_empty() {
            return Ok(());
        }
        self.edit_index(&deltas)?;
        let folders: BTreeSet<PathBuf> = deltas
            .iter()
            .filter_map(|it| Some(self.project.absolute(&it.path).parent()?.to_owned()))
            .collect();
        let _writable = files::Writable::new(folders);
        let (present, gone): (Vec<&Delta>, Vec<&Delta>) =
            deltas.iter().partition(|delta| delta.new.is_some());
        for delta in gone {
            let path = self.project.absolute(&delta.path);
            if !path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
                files::remove(&path)?;
            }
            let folders = path.ancestors().skip(1).take_while(|folder| !self.project.dir.starts_with(folder));
            folders.take_while(|folder| std::fs::remove_dir(folder).is_ok()).for_each(drop);
        }
        let paths = present.iter().map(|delta| &delta.path);
        self.git(&["checkout-index", "-f", "-u", "-z", "--stdin"]).records(paths).run()?;
        present.into_iter().try_for_each(|delta| self.restore_exact(delta))
    }

    /// Writes each path's `new` content under another folder.
    pub fn export(&self, deltas: &[Delta], folder: &Path) -> Result<()> {
        let mut from_git = Vec::new();
        for delta in deltas.iter().filter(|delta| delta.new.is_some()) {
            match self.exact_copy(delta).filter(|copy| copy.exists()) {
                Some(copy) => files::copy(&copy, &folder.join(command::to_os(&delta.path)))?,
                None => from_git.push(delta.clone()),
            }
        }
        if from_git.is_empty() {
            return Ok(());
        }
        let index = self.project.scratch().join("build-index");
        files::remove(&index)?;
        self.update_index(&index, &from_git)?;
        let export = self.project.store().command(["checkout-index", "-a", "--prefix"]);
        export.arg(folder.join("")).index(&index).run().map(drop)
    }

    /// The tree that `tree` becomes with `deltas`.
    pub fn build(&self, tree: &TreeId, deltas: &[Delta]) -> Result<TreeId> {
        if deltas.is_empty() {
            return Ok(tree.to_owned());
        }
        if let Some(tree) = self.objects.edit_tree(tree, deltas) {
            return Ok(tree);
        }
        let index = self.project.scratch().join("build-index");
        files::remove(&index.with_extension("lock"))?;
        self.project.store().command(["read-tree", "--no-sparse-checkout", tree]).index(&index).run()?;
        self.update_index(&index, deltas)?;
        self.objects.write_index(&index)
    }

    pub fn update_index(&self, index: &Path, deltas: &[Delta]) -> Result<()> {
        if deltas.is_empty() {
            return Ok(());
        }
        let record = |delta: &Delta| match &delta.new {
            Some(entry) => format!("{:o} {}\t{}", entry.mode, entry.id, delta.path),
            None => format!("0 {}\t{}", "0".repeat(self.first.len()), delta.path),
        };
        let command = self.project.store().command(["update-index", "-z", "--index-info"]);
        command.index(index).records(deltas.iter().map(record)).run().map(drop)
    }

    /// A version of a file as a checkout would write it. `None` if it is very large or lost.
    pub fn content(&self, path: &str, entry: &Entry) -> Option<Vec<u8>> {
        let stored = self.objects.bytes(entry)?;
        if !self.may_convert().ok()? || !entry.is_file() {
            return Some(stored);
        }
        let command = self.project.store().command(["cat-file", "--filters"]);
        command.arg(command::to_os(&format!("--path={path}"))).arg(&entry.id).bytes().ok()
    }

    /// The text of a file in the last snapshot.
    pub fn text_at(&self, path: &str) -> Option<String> {
        self.text(path, &self.objects.file(&self.last_snapshot().tree, path).ok()??)
    }

    /// A version of a file as text. `None` if it is very large, lost or binary.
    pub fn text(&self, path: &str, entry: &Entry) -> Option<String> {
        let bytes = self.content(path, entry).filter(|bytes| bytes.len() <= objects::LARGEST_TEXT)?;
        encoding::decode(&bytes).map(|(text, _)| text)
    }
}
