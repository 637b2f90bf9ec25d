//! Finding the files that a snapshot leaves out, without asking git.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;

use crate::base::mark::{Mark, UNSETTLED, mark, settled_mark};
use crate::git::{Checkout, TreeId};

/// Each file by its path from the root. A folder that is taken whole is one entry, with no mark.
pub(super) type Listing = BTreeMap<PathBuf, Option<Mark>>;

/// Tells the files that the last snapshot holds from those that it leaves out.
#[derive(Default)]
pub(super) struct Sources {
    tree: Option<TreeId>,
    paths: HashSet<OsString>,
    /// For each folder, its mark and those of its entries that the snapshot does not hold. They are valid while the
    /// mark stays the same.
    others: HashMap<PathBuf, (Mark, Vec<PathBuf>)>,
}

impl Sources {
    /// Brings the list of paths up to date with the checkout's last snapshot.
    pub fn follow(&mut self, checkout: &Checkout) -> Result<&mut Self> {
        let earlier = self.tree.take().map_or_else(|| checkout.objects.tree_of(None), Ok)?;
        let now = &checkout.last_snapshot().tree;
        for delta in
            checkout.objects.diff(&earlier, now)?.iter().filter(|it| it.old.is_none() || it.new.is_none())
        {
            let path = delta.path.to_path();
            self.others.remove(path.parent().unwrap_or(&path));
            if delta.new.is_some() {
                self.paths.insert(path.into());
            } else {
                self.paths.remove(path.as_os_str());
            }
        }
        self.tree = Some(now.clone());
        Ok(self)
    }

    pub fn contains(&self, path: &Path) -> bool {
        self.paths.contains(path.as_os_str())
    }

    /// Lists the files under `root` that the snapshot leaves out. It does not look inside a folder that `is_whole`.
    pub fn left_out(&mut self, root: &Path, is_whole: &dyn Fn(&Path) -> bool) -> Listing {
        let (mut listing, now) = (Listing::new(), SystemTime::now());
        let mut waiting = vec![PathBuf::new()];
        while let Some(path) = waiting.pop() {
            let place = root.join(&path);
            let Ok(found) = place.symlink_metadata() else { continue };
            let settled = settled_mark(&found, now);
            let known =
                self.others.get(&path).filter(|(earlier, _)| *earlier == settled && settled != UNSETTLED);
            if let Some((_, entries)) = known {
                waiting.extend_from_slice(entries);
            } else if !found.is_file() && path != Path::new("") && is_whole(&place) {
                listing.insert(path, None);
            } else if found.is_dir() {
                let entries = std::fs::read_dir(&place)
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|it| path.join(it.file_name()));
                let entries: Vec<PathBuf> =
                    entries.filter(|inner| !self.contains(inner) && !inner.ends_with(".git")).collect();
                waiting.extend_from_slice(&entries);
                self.others.insert(path, (settled, entries));
            } else if found.is_file() || found.is_symlink() {
                listing.insert(path, Some(mark(&found)));
            }
        }
        listing
    }
}
