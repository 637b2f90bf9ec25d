//! The names of things in a repository.

use std::path::{Path, PathBuf};

use super::command;
use crate::base::id_type;

id_type! {
    /// The id of a git tree, which names one state of all the files.
    TreeId
}

id_type! {
    /// The id of a git commit.
    CommitId
}

id_type! {
    /// The id of a shelf entry: `s1`, `s2` and so on.
    ShelfId
}

id_type! {
    /// A path from the root of the working tree, with `/` between its parts.
    RepoPath
}

impl RepoPath {
    pub fn to_path(&self) -> PathBuf {
        command::to_os(self).into()
    }
}

impl From<&Path> for RepoPath {
    fn from(path: &Path) -> Self {
        command::from_bytes(path.as_os_str().as_encoded_bytes()).into()
    }
}
