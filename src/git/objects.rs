//! Reading and writing trees and blobs: in process with git2, or with the git program where git2 can't.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Once;

use anyhow::{Context, Result};
use git2::{Odb, Oid, Repository, Signature};

use super::command::{self, Git};
use super::delta::{Delta, Entry, TREE};
use super::{CommitId, Project, TreeId};

const CACHE_SIZE: usize = 16 << 20;
pub(super) const LARGEST_TEXT: usize = 2 << 20;

/// Reads the objects of both the user's repository and our store, and writes only to our store.
pub struct Objects {
    git: Git,
    /// Only the object store is opened, which works whatever the formats of the refs and the index.
    store: Option<Repository>,
    /// Our own store alone, for writing. `None` where git2 can't write what this repository holds.
    own: OnceCell<Option<Repository>>,
    empty_tree: OnceCell<TreeId>,
    project: Project,
}

impl Objects {
    pub fn open(project: &Project) -> Self {
        static CACHE: Once = Once::new();
        // By default git2 parses a large folder again for every file that is looked up in it.
        // SAFETY: the options are set before any object is read, and only once.
        CACHE.call_once(|| unsafe {
            let _ = git2::opts::set_cache_object_limit(git2::ObjectType::Tree, CACHE_SIZE);
            let _ = git2::opts::set_cache_max_size(CACHE_SIZE as isize);
            // Objects in our store refer to objects in the user's, which a strict check would not find.
            git2::opts::strict_object_creation(false);
        });
        let open = || {
            let odb = Odb::new().ok()?;
            for folder in project.object_folders() {
                odb.add_disk_alternate(folder.to_str()?).ok()?;
            }
            Repository::from_odb(odb).ok()
        };
        Self {
            git: project.store(),
            store: open(),
            own: OnceCell::new(),
            empty_tree: OnceCell::new(),
            project: project.clone(),
        }
    }

    fn own(&self) -> Option<&Repository> {
        let open = || {
            let is_sha1 = self.project.config().ok()?.get("extensions.objectformat").is_none();
            Repository::open_bare(self.project.store_folder()).ok().filter(|_| is_sha1)
        };
        self.own.get_or_init(open).as_ref()
    }

    /// Stores the tree that an index holds.
    pub(super) fn write_index(&self, index: &Path) -> Result<TreeId> {
        let quick = || {
            let own = self.own()?;
            Some(git2::Index::open(index).ok()?.write_tree_to(own).ok()?.to_string().into())
        };
        quick().map_or_else(|| self.git.command(["write-tree"]).index(index).id(), Ok)
    }

    /// Changes entries of an index of ours. `None` where git2 can't.
    pub(super) fn edit_index(&self, file: &Path, deltas: &[Delta]) -> Option<()> {
        if self.own().is_none() || deltas.is_empty() {
            return None;
        }
        let (written, mut index) = (file.metadata().ok()?.modified().ok()?, git2::Index::open(file).ok()?);
        for Delta { path, new, .. } in deltas {
            let path = path.to_path();
            let Some(new) = new else {
                index.remove_path(&path).ok()?;
                continue;
            };
            let never = git2::IndexTime::new(0, 0);
            let entry = git2::IndexEntry {
                mode: new.mode,
                id: oid(&new.id)?,
                path: path.into_os_string().into_encoded_bytes(),
                ctime: never,
                mtime: never,
                dev: 0,
                ino: 0,
                uid: 0,
                gid: 0,
                file_size: 0,
                flags: 0,
                flags_extended: 0,
            };
            index.add(&entry).ok()?;
        }
        index.write().ok()?;
        // Git reads a file again only if it is as new as the index, so a later time could hide an edit.
        std::fs::File::open(file).and_then(|file| file.set_modified(written)).ok()
    }

    /// Stores the tree that `tree` becomes with `deltas`. `None` where git2 can't.
    pub(super) fn edit_tree(&self, tree: &TreeId, deltas: &[Delta]) -> Option<TreeId> {
        let edits = deltas.iter().map(|delta| (&*delta.path, delta.new.as_ref())).collect();
        Some(self.edit_folder(Some(oid(tree)?), edits)?.0.to_string().into())
    }

    /// Applies edits to one folder. Gives the folder's new id, and whether it is empty.
    fn edit_folder(&self, folder: Option<Oid>, edits: Vec<(&str, Option<&Entry>)>) -> Option<(Oid, bool)> {
        let earlier = match folder {
            Some(id) => Some(self.store.as_ref()?.find_tree(id).ok()?),
            None => None,
        };
        let own = self.own()?;
        let mut builder = own.treebuilder(None).ok()?;
        for item in earlier.iter().flatten() {
            builder.insert(item.name_bytes(), item.id(), item.filemode()).ok()?;
        }
        let mut inner: BTreeMap<&str, Vec<(&str, Option<&Entry>)>> = BTreeMap::new();
        let subfolder = |builder: &git2::TreeBuilder, name: &str| {
            let item = builder.get(command::to_os(name)).ok()??;
            (item.filemode() as u32 == TREE).then(|| item.id())
        };
        for (path, new) in edits {
            match (path.split_once('/'), new) {
                (Some((name, rest)), _) => inner.entry(name).or_default().push((rest, new)),
                (None, Some(new)) => {
                    _ = builder.insert(command::to_os(path), oid(&new.id)?, new.mode as i32).ok()?
                }
                (None, None) if subfolder(&builder, path).is_none() => {
                    _ = builder.remove(command::to_os(path))
                }
                (None, None) => {}
            }
        }
        for (name, edits) in inner {
            let before = subfolder(&builder, name);
            match self.edit_folder(before, edits)? {
                (id, false) => _ = builder.insert(command::to_os(name), id, TREE as i32).ok()?,
                (_, true) if before.is_some() => builder.remove(command::to_os(name)).ok()?,
                (_, true) => {}
            }
        }
        Some((builder.write().ok()?, builder.is_empty()))
    }

    pub(super) fn write_blob(&self, content: Vec<u8>) -> Result<String> {
        match self.own().and_then(|own| own.blob(&content).ok()) {
            Some(id) => Ok(id.to_string()),
            None => self.git.command(["hash-object", "-w", "--stdin"]).input(content).run(),
        }
    }

    /// Makes a commit that is on no branch, and only holds these files for us.
    pub fn commit_aside(&self, files: &TreeId, parent: Option<&CommitId>, message: &str) -> Result<CommitId> {
        let quick = || {
            let us = Signature::now("ralph-flow", "ralph-flow").ok()?;
            self.write_commit([&us, &us], files, parent, message)
        };
        let parent = parent.into_iter().flat_map(|parent| ["-p", parent]);
        let args = ["commit-tree", "--no-gpg-sign", files].into_iter().chain(parent);
        quick().map_or_else(|| self.git.command(args).by_ourselves().input(message.into()).id(), Ok)
    }

    /// Makes a commit with the present time, and with the author and committer of `model`, which git has made. That
    /// saves a process. `None` where git would add an encoding, or take the time from a variable.
    pub(super) fn commit_like(
        &self,
        model: &CommitId,
        files: &TreeId,
        parent: Option<&CommitId>,
        message: &str,
    ) -> Option<CommitId> {
        let model = self.store.as_ref()?.find_commit(oid(model)?).ok()?;
        let has_date =
            ["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"].iter().any(|name| std::env::var_os(name).is_some());
        if has_date || model.header_field_bytes("encoding").is_ok() {
            return None;
        }
        let now = |who: Signature| {
            Signature::now(str::from_utf8(who.name_bytes()).ok()?, str::from_utf8(who.email_bytes()).ok()?)
                .ok()
        };
        self.write_commit([&now(model.author())?, &now(model.committer())?], files, parent, message)
    }

    fn write_commit(
        &self,
        [author, committer]: [&Signature; 2],
        files: &TreeId,
        parent: Option<&CommitId>,
        message: &str,
    ) -> Option<CommitId> {
        let store = self.store.as_ref()?;
        let parents: Vec<_> =
            parent.iter().map(|id| store.find_commit(oid(id)?).ok()).collect::<Option<_>>()?;
        let (tree, parents) = (store.find_tree(oid(files)?).ok()?, Vec::from_iter(&parents));
        let commit = store.commit_create_buffer(author, committer, message, &tree, &parents).ok()?;
        Some(self.own()?.odb().ok()?.write(git2::ObjectType::Commit, &commit).ok()?.to_string().into())
    }

    /// Copies an object from the user's packs to our store, where git2 can.
    pub(super) fn unpack_object(&self, id: &str) -> Option<()> {
        let all = self.store.as_ref()?.odb().ok()?;
        let object = all.read(oid(id)?).ok()?;
        self.own()?.odb().ok()?.write(object.kind(), object.data()).ok().map(drop)
    }

    fn empty_tree(&self) -> Result<TreeId> {
        if let Some(tree) = self.empty_tree.get() {
            return Ok(tree.clone());
        }
        let tree = self.git.command(["mktree"]).id()?;
        Ok(self.empty_tree.get_or_init(|| tree).clone())
    }

    /// A commit's tree, or the empty tree for a branch with no commit yet.
    pub fn tree_of(&self, commit: Option<&CommitId>) -> Result<TreeId> {
        let Some(commit) = commit else { return self.empty_tree() };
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

    /// The files that differ between two commits. `None` stands for a branch with no commit yet.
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

    /// Adds the differences between two folders to `deltas`. It skips equal subtrees, which git2's own diff would read
    /// in full.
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
            let path = format!("{prefix}{}", command::from_bytes(&name));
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
            || match self.store.as_ref()?.find_tree(oid(tree)?).ok()?.get_path(command::to_os(path).as_ref())
            {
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

    /// A stored file's size in bytes. `None` where git2 can't tell.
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

    /// A stored file's content. `None` if the file is very large or lost.
    pub fn bytes(&self, entry: &Entry) -> Option<Vec<u8>> {
        self.blob(entry, 16 << 20).ok()?
    }

    /// A file as text: empty if there is none, `None` if it is binary, very large or lost.
    pub fn text(&self, entry: Option<&Entry>) -> Option<String> {
        let Some(entry) = entry else { return Some(String::new()) };
        let bytes = self.blob(entry, LARGEST_TEXT).ok()??;
        crate::base::encoding::decode(&bytes).map(|(text, _)| text)
    }
}

/// git2 knows SHA-1 only.
fn oid(id: &str) -> Option<Oid> {
    Oid::from_str(id).ok().filter(|_| id.len() == 40)
}
