//! Reading trees and blobs: in process with git2, or with the git program where git2 can't.

use std::collections::BTreeMap;
use std::sync::Once;

use anyhow::{Context, Result};
use git2::{Odb, Oid, Repository};
use serde::{Deserialize, Serialize};

use super::Project;
use super::git::{self, Git};
use super::{CommitId, RepoPath, TreeId};

const CACHE_SIZE: usize = 16 << 20;
const TREE: u32 = 0o040_000;
const GITLINK: u32 = 0o160_000;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Entry {
    pub mode: u32,
    pub id: String,
}

impl Entry {
    fn parse(mode: &str, id: &str) -> Option<Self> {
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

pub struct Objects {
    git: Git,
    /// Only the object store is opened, which works whatever the formats of the refs and the index.
    store: Option<Repository>,
}

impl Objects {
    pub fn open(project: &Project) -> Self {
        static CACHE: Once = Once::new();
        // By default git2 parses a large folder again for every file that is looked up in it.
        // SAFETY: the options are set before any object is read, and only once.
        CACHE.call_once(|| unsafe {
            let _ = git2::opts::set_cache_object_limit(git2::ObjectType::Tree, CACHE_SIZE);
            let _ = git2::opts::set_cache_max_size(CACHE_SIZE as isize);
        });
        let open = || {
            let odb = Odb::new().ok()?;
            odb.add_disk_alternate(project.common_dir.join("objects").to_str()?).ok()?;
            Repository::from_odb(odb).ok()
        };
        Self { git: project.git.clone(), store: open() }
    }

    /// A commit's tree, or the empty tree for a branch with no commit yet.
    pub fn tree_of(&self, commit: Option<&CommitId>) -> Result<TreeId> {
        let Some(commit) = commit else { return self.git.command(["mktree"]).id() };
        let quick =
            || Some(self.store.as_ref()?.find_commit(oid(commit)?).ok()?.tree_id().to_string().into());
        quick().map_or_else(|| self.git.command(["rev-parse", &format!("{commit}^{{tree}}")]).id(), Ok)
    }

    /// The files that differ between two trees, in path order.
    pub fn diff(&self, old: &TreeId, new: &TreeId) -> Result<Vec<Delta>> {
        let mut deltas = Vec::new();
        if old != new && self.walk("", Some(old), Some(new), &mut deltas).is_none() {
            let raw = ["diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", old, new];
            deltas = Delta::parse_raw(&self.git.command(raw).list()?);
        }
        deltas.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(deltas)
    }

    /// The same for two commits. `None` stands for a branch with no commit yet.
    pub fn diff_commits(&self, old: Option<&CommitId>, new: Option<&CommitId>) -> Result<Vec<Delta>> {
        self.diff(&self.tree_of(old)?, &self.tree_of(new)?)
    }

    /// Every file of a commit, as if it were new.
    #[cfg(feature = "temporal")]
    pub(super) fn files_of(&self, commit: &CommitId) -> Result<Vec<Delta>> {
        let mut files = Vec::new();
        match self.walk("", None, Some(&self.tree_of(Some(commit))?), &mut files) {
            Some(()) => Ok(files),
            None => self.diff_commits(None, Some(commit)),
        }
    }

    /// What a commit has changed.
    pub fn change_of(&self, commit: &CommitId) -> Result<Vec<Delta>> {
        self.diff_commits(Some(&format!("{commit}^").into()), Some(commit))
    }

    /// Skips equal subtrees, which git2's own diff would read in full.
    fn walk(
        &self,
        prefix: &str,
        old: Option<&str>,
        new: Option<&str>,
        deltas: &mut Vec<Delta>,
    ) -> Option<()> {
        let store = self.store.as_ref()?;
        let mut sides: BTreeMap<Vec<u8>, [Option<(u32, Oid)>; 2]> = BTreeMap::new();
        for (side, id) in [old, new].into_iter().enumerate() {
            let Some(id) = id else { continue };
            for item in &store.find_tree(oid(id)?).ok()? {
                sides.entry(item.name_bytes().to_vec()).or_default()[side] =
                    Some((item.filemode() as u32, item.id()));
            }
        }
        for (name, pair) in sides.into_iter().filter(|(_, [old, new])| old != new) {
            let path = format!("{prefix}{}", git::from_bytes(&name));
            let pair = pair.map(|side| side.map(|(mode, id)| Entry { mode, id: id.to_string() }));
            let [old, new] =
                pair.each_ref().map(|side| side.as_ref().filter(|e| e.is_tree()).map(|e| &*e.id));
            if old.or(new).is_some() {
                self.walk(&format!("{path}/"), old, new, deltas)?;
            }
            let [old, new] = pair.map(|side| side.filter(|entry| !entry.is_tree()));
            if old != new {
                deltas.push(Delta { path: path.into(), old, new });
            }
        }
        Some(())
    }

    /// The file or folder at `path`.
    pub(super) fn lookup(&self, tree: &TreeId, path: &str) -> Result<Option<Entry>> {
        let quick =
            || match self.store.as_ref()?.find_tree(oid(tree)?).ok()?.get_path(git::to_os(path).as_ref()) {
                Ok(item) => Some(Some(Entry { mode: item.filemode() as u32, id: item.id().to_string() })),
                Err(error) => (error.class() == git2::ErrorClass::Tree).then_some(None),
            };
        if let Some(found) = quick() {
            return Ok(found);
        }
        let listed = self.git.command(["ls-tree", "-z", tree]).paths(&[path]).run()?;
        let fields: Vec<&str> = listed.split([' ', '\t']).collect();
        Ok(fields.get(2).and_then(|id| Entry::parse(fields[0], id)))
    }

    pub fn file(&self, tree: &TreeId, path: &str) -> Result<Option<Entry>> {
        Ok(self.lookup(tree, path)?.filter(|entry| !entry.is_tree()))
    }

    /// `None` where git2 can't tell.
    pub(super) fn size(&self, entry: &Entry) -> Option<u64> {
        Some(self.store.as_ref()?.odb().ok()?.read_header(oid(&entry.id)?).ok()?.0 as u64)
    }

    /// A file's content, or `None` if it is over `limit` bytes.
    pub(super) fn blob(&self, entry: &Entry, limit: usize) -> Result<Option<Vec<u8>>> {
        if entry.is_repository() {
            return Ok(Some(format!("Subproject commit {}\n", entry.id).into_bytes()));
        }
        let quick = || {
            let (odb, id) = (self.store.as_ref()?.odb().ok()?, oid(&entry.id)?);
            if odb.read_header(id).ok()?.0 > limit {
                return Some(None);
            }
            Some(Some(odb.read(id).ok()?.data().to_vec()))
        };
        if let Some(content) = quick() {
            return Ok(content);
        }
        let size: usize =
            self.git.command(["cat-file", "-s", &entry.id]).run()?.parse().context("no size")?;
        (size <= limit).then(|| self.git.command(["cat-file", "blob", &entry.id]).bytes()).transpose()
    }

    /// Whether `part` is missing, or holds only the start of `whole`, as after a write that was cut short.
    pub fn is_start_of(&self, part: Option<&Entry>, whole: Option<&Entry>) -> bool {
        let content =
            |entry: Option<&Entry>| entry.map_or(Some(Vec::new()), |it| self.blob(it, 64 << 20).ok()?);
        content(part).zip(content(whole)).is_some_and(|(part, whole)| whole.starts_with(&part))
    }

    /// `None` if the file is very large or lost.
    pub fn bytes(&self, entry: &Entry) -> Option<Vec<u8>> {
        self.blob(entry, 16 << 20).ok()?
    }

    /// A file as text: empty if there is none, `None` if it is binary, very large or lost.
    pub fn text(&self, entry: Option<&Entry>) -> Option<String> {
        let Some(entry) = entry else { return Some(String::new()) };
        let bytes = self.blob(entry, 2 << 20).ok()??;
        crate::base::encoding::decode(&bytes).map(|(text, _)| text)
    }
}

/// git2 knows SHA-1 only.
fn oid(id: &str) -> Option<Oid> {
    Oid::from_str(id).ok().filter(|_| id.len() == 40)
}
