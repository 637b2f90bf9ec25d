//! What only the index can say of a change: that a file is no longer tracked, its mode where git does not
//! trust the disk's, and the letter case of its name where the disk ignores case.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use crate::git::{Checkout, Delta};

impl Checkout {
    /// Whether git does not trust the modes of files here, or the letter case of their names.
    pub(super) fn has_unusual_disk(&self) -> Result<bool> {
        let config = self.project.config()?;
        Ok(config.flag("core.filemode") == Some(false)
            || config.flag("core.symlinks") == Some(false)
            || config.flag("core.ignorecase") == Some(true))
    }

    /// Those of the `deltas` that remove a file which git is to ignore from then on.
    pub fn ignored_removals<'a>(&self, deltas: impl IntoIterator<Item = &'a Delta>) -> Vec<Delta> {
        let mut removals: Vec<Delta> =
            deltas.into_iter().filter(|delta| delta.new.is_none()).cloned().collect();
        if !removals.is_empty() {
            let name = |delta: &Delta| format!("./{}", delta.path);
            let check = self.project.git.command(["check-ignore", "--no-index", "-z", "--stdin"]);
            let ignored: HashSet<String> =
                check.records(removals.iter().map(name)).list().into_iter().flatten().collect();
            removals.retain(|delta| ignored.contains(&name(delta)));
        }
        removals
    }

    /// Copies into our index those `staged` changes of the agent's that the files on disk can't show. Gives the files
    /// that the agent has stopped tracking, which stay on disk.
    pub fn adopt_staged(&mut self, staged: &[Delta]) -> Result<Vec<Delta>> {
        let is_on_disk = |delta: &&Delta| self.project.absolute(&delta.path).is_file();
        // Only ignored files count, because any other would come back with the next `git add`.
        let untracked = self.ignored_removals(staged.iter().filter(is_on_disk));
        untracked.iter().for_each(|delta| self.excluded.remember(&delta.path));
        self.edit_index(&untracked)?;
        if self.project.config()?.flag("core.filemode") == Some(false) {
            let is_new_mode = |delta: &&Delta| {
                delta.new.as_ref().is_some_and(|new| {
                    new.is_file() && new.mode != delta.old.as_ref().map_or(0o100_644, |old| old.mode)
                })
            };
            // The next snapshot brings their content up to date, and keeps the mode.
            self.edit_index(&staged.iter().filter(is_new_mode).cloned().collect::<Vec<_>>())?;
        }
        Ok(untracked)
    }

    /// Lets snapshots see files again that [`Self::adopt_staged`] took out of them.
    pub fn track_again(&mut self, entries: &[Delta]) -> Result<()> {
        entries.iter().for_each(|entry| self.excluded.forget(&entry.path));
        self.edit_index(entries)
    }

    /// Gives our index the names that the disk has, where it ignores case. `git add` would keep the old ones.
    pub fn follow_letter_case(&mut self) -> Result<()> {
        if self.project.config()?.flag("core.ignorecase") != Some(true) {
            return Ok(());
        }
        let list = |args: &[&str]| self.git(args).setting("core.ignoreCase=false").list();
        let unknown = list(&["ls-files", "-z", "--others", "--exclude-standard"])?;
        if unknown.is_empty() {
            return Ok(());
        }
        let on_disk: HashMap<String, &String> =
            unknown.iter().map(|path| (path.to_lowercase(), path)).collect();
        let tracked = list(&["ls-files", "-z"])?;
        let (old, new): (Vec<&String>, Vec<&String>) =
            tracked.iter().filter_map(|path| Some((path, *on_disk.get(&path.to_lowercase())?))).unzip();
        for (flag, paths) in
            [("--force-remove", old), ("--add", new)].into_iter().filter(|(_, paths)| !paths.is_empty())
        {
            self.git(&["update-index", flag, "-z", "--stdin"])
                .setting("core.ignoreCase=false")
                .records(paths)
                .run()?;
            self.edited = true;
        }
        Ok(())
    }
}
