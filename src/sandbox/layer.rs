//! Giving an agent a cache that starts with all that the user's has, but through which the user's can't be changed.
//!
//! Packages and large files are linked, which costs no space. The agent's sandbox forbids writing to what a link leads
//! to. Small files are copied, because they are the indexes and locks that tools write to in place.

use std::os::unix::fs::symlink;
use std::path::Path;

use globset::{GlobBuilder, GlobSet};
use walkdir::WalkDir;

use crate::base::files;

const LARGEST_COPIED: u64 = 256 << 10;

/// Each field is a list of patterns for paths in the cache.
pub(super) struct CacheLayer {
    /// The files and folders that never change once they are there, and so can be linked.
    pub linked: &'static str,
    pub skipped: &'static str,
}

fn patterns(list: &str) -> GlobSet {
    let globs = list.split_whitespace().flat_map(|it| GlobBuilder::new(it).literal_separator(true).build());
    GlobSet::new(globs.collect::<Vec<_>>()).unwrap_or_default()
}

impl CacheLayer {
    pub const EMPTY: Self = Self { linked: "", skipped: "*" };

    /// Adds to `own` what it lacks of `users`, down to this depth. A cache may lack anything, so no failure matters.
    pub fn fill(&self, users: &Path, own: &Path, depth: usize) {
        let (linked, skipped) = (patterns(self.linked), patterns(self.skipped));
        let mut walk = WalkDir::new(users).min_depth(1).max_depth(depth).into_iter();
        while let Some(entry) = walk.next() {
            let Ok(entry) = entry else { continue };
            let Ok(path) = entry.path().strip_prefix(users) else { continue };
            let (ours, is_folder) = (own.join(path), entry.file_type().is_dir());
            let is_small = || entry.metadata().is_ok_and(|file| file.len() <= LARGEST_COPIED);
            let goes_on = match ours.symlink_metadata() {
                _ if skipped.is_match(path) => false,
                // The agent may have put a link here, which would lead our writes out of its cache.
                Ok(found) => found.is_dir() && !linked.is_match(path),
                Err(_) if is_folder && !linked.is_match(path) => std::fs::create_dir(&ours).is_ok(),
                Err(_) if !linked.is_match(path) && is_small() => files::copy(entry.path(), &ours).is_ok(),
                Err(_) => symlink(entry.path(), &ours).is_ok() && !is_folder,
            };
            if is_folder && !goes_on {
                walk.skip_current_dir();
            }
        }
    }
}

/// Removes the links to what the user has since cleared out, so that the tool can fetch it again.
pub(super) fn remove_dead_links(own: &Path) {
    let links = WalkDir::new(own)
        .follow_root_links(false)
        .into_iter()
        .flatten()
        .filter(|entry| entry.file_type().is_symlink());
    links.filter(|link| !link.path().exists()).for_each(|link| _ = std::fs::remove_file(link.path()));
}

#[test]
fn packages_are_linked_and_indexes_copied_but_never_through_a_link() {
    let top = tempfile::tempdir().unwrap();
    let [users, own, outside] = ["users", "own", "outside"].map(|name| top.path().join(name));
    for name in ["packages/a/lib", "index/a", "logs/1", "planted/b"] {
        files::store(&users.join(name), b"text").unwrap();
    }
    [&own, &outside].iter().for_each(|folder| std::fs::create_dir(folder).unwrap());
    symlink(&outside, own.join("planted")).unwrap();
    CacheLayer { linked: "packages/*", skipped: "logs" }.fill(&users, &own, usize::MAX);
    assert!(own.join("packages/a").is_symlink() && own.join("packages/a/lib").exists());
    assert!(!own.join("index/a").is_symlink() && own.join("index/a").exists());
    assert!(!own.join("logs").exists() && !outside.join("b").exists());
    files::remove(&users.join("packages")).unwrap();
    remove_dead_links(&own);
    assert!(!own.join("packages/a").is_symlink());
}
