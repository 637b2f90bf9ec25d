//! The rules for where one kind of access, reading or writing, is allowed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Each rule holds for its path and all that is under it, unless a longer path has a rule. No path has a link in it.
#[derive(Clone, Debug)]
pub struct WriteRules(BTreeMap<PathBuf, bool>);

impl WriteRules {
    pub fn all(is_allowed: bool) -> Self {
        Self([("/".into(), is_allowed)].into())
    }

    pub fn set(&mut self, paths: impl IntoIterator<Item = PathBuf>, is_allowed: bool) {
        self.0.extend(paths.into_iter().map(|path| (path, is_allowed)));
    }

    /// The rules in order of path, so that a folder's rule comes before those for what is in it.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&Path, bool)> {
        self.0.iter().map(|(path, is_allowed)| (&**path, *is_allowed))
    }

    pub(super) fn allows_all(&self) -> bool {
        self.0.values().all(|is_allowed| *is_allowed)
    }

    pub(super) fn forbids_some_of(&self, folder: &Path) -> bool {
        self.iter().any(|(path, is_allowed)| !is_allowed && path.starts_with(folder))
    }

    /// The same rules for a system that can only allow. A folder with something forbidden in it is replaced by its
    /// other entries, so what is later made directly in that folder is forbidden too.
    #[cfg(target_os = "linux")]
    pub(super) fn allowed_paths(&self) -> Vec<PathBuf> {
        let (mut whole, mut waiting) = (Vec::new(), Vec::new());
        waiting.extend(self.iter().filter(|(_, is_allowed)| *is_allowed).map(|(path, _)| path.to_owned()));
        let forbidden: Vec<&Path> =
            self.iter().filter(|(_, is_allowed)| !is_allowed).map(|(path, _)| path).collect();
        while let Some(path) = waiting.pop() {
            if !forbidden.iter().any(|inner| inner.starts_with(&path)) {
                whole.push(path);
                continue;
            }
            let entries = std::fs::read_dir(&path).into_iter().flatten().flatten();
            // A rule for a link would open what it leads to, which may be forbidden.
            let entries = entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()));
            waiting.extend(entries.map(|entry| entry.path()).filter(|inner| !self.0.contains_key(inner)));
        }
        whole
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_forbidden_folder_is_left_out_by_allowing_what_lies_beside_it() {
    let top = tempfile::tempdir().unwrap();
    let path = |name: &str| top.path().join(name);
    ["open", "work/beside", "work/sealed/own", "work/sealed/other"]
        .iter()
        .for_each(|name| std::fs::create_dir_all(path(name)).unwrap());
    std::os::unix::fs::symlink(path("work/sealed"), path("link")).unwrap();
    let mut rules = WriteRules::all(false);
    rules.set([top.path().to_owned(), path("work/sealed/own")], true);
    rules.set([path("work/sealed")], false);
    let mut allowed = rules.allowed_paths();
    allowed.sort();
    assert_eq!(allowed, ["open", "work/beside", "work/sealed/own"].map(path));
}
