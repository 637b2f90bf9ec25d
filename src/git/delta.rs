//! One version of a file, and the change from one version to another.

use serde::{Deserialize, Serialize};

use super::RepoPath;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Entry {
    pub mode: u32,
    pub id: String,
}

impl Entry {
    pub(super) fn parse(mode: &str, id: &str) -> Option<Self> {
        let mode = u32::from_str_radix(mode, 8).ok().filter(|mode| *mode != 0)?;
        Some(Self { mode, id: id.to_owned() })
    }

    pub(super) fn is_tree(&self) -> bool {
        self.mode == TREE
    }

    pub fn is_file(&self) -> bool {
        self.mode & 0o170_000 == 0o100_000
    }

    /// A submodule or nested repository.
    pub fn is_repository(&self) -> bool {
        self.mode == GITLINK
    }
}

/// One path's change. `None` means that there is no such file.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Delta {
    pub path: RepoPath,
    pub old: Option<Entry>,
    pub new: Option<Entry>,
}

impl Delta {
    pub fn reversed(&self) -> Self {
        Self { path: self.path.clone(), old: self.new.clone(), new: self.old.clone() }
    }

    pub fn paths(deltas: &[Self]) -> Vec<RepoPath> {
        deltas.iter().map(|delta| delta.path.clone()).collect()
    }

    /// Reads the output of `diff-tree` or `diff-index` with `-z`.
    pub(super) fn parse_raw(records: &[String]) -> Vec<Self> {
        let parse = |[fields, path]: &[String; 2]| {
            let fields: Vec<&str> = fields.trim_start_matches(':').split(' ').collect();
            let [old_mode, new_mode, old, new, _] = fields[..] else { return None };
            Some(Self {
                path: path.as_str().into(),
                old: Entry::parse(old_mode, old),
                new: Entry::parse(new_mode, new),
            })
        };
        records.as_chunks().0.iter().filter_map(parse).collect()
    }
}

pub(super) const TREE: u32 = 0o040_000;

const GITLINK: u32 = 0o160_000;
