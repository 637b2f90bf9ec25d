//! The git directory of a copy, which is there for the agent and the checks alone.
//!
//! It borrows the user's objects, and has its own refs, index and settings. Our snapshots never use it, so nothing
//! that is done to it matters, and it can be laid out afresh at any time.

use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::config::key_and_value;
use super::index::link_or_copy;
use super::{Checkout, CommitId, Delta, Head, Project, Stamp, branch, command, index, stamp};
use crate::base::files;

/// What git and its filters keep in the user's repository besides objects, refs and settings.
const CARRIED: &[&str] = &["info", "shallow", "git-crypt"];
/// These settings are not copied: they describe the user's git directory, or include files whose settings are copied
/// already.
const NOT_CARRIED: &[&str] =
    &["core.worktree", "core.bare", "extensions.refstorage", "extensions.worktreeconfig", "include"];
/// How long the user's refs and settings are taken to be as they were read.
const FRESH_FOR: Duration = Duration::from_secs(10);

pub struct PrivateRepository {
    users: Project,
    /// The git directory.
    folder: PathBuf,
    /// The working tree.
    root: PathBuf,
    laid_out: Option<Instant>,
    head: Head,
    /// The stamps of the files that a git command would change, as we left them. Other stamps show that a child has
    /// used git.
    stamps: Vec<Option<Stamp>>,
}

impl PrivateRepository {
    pub fn new(users: &Project, folder: PathBuf, root: PathBuf) -> Self {
        Self { users: users.clone(), folder, root, laid_out: None, head: Head::default(), stamps: Vec::new() }
    }

    /// Gives a submodule or nested repository of a copy a git directory that is like the user's.
    pub fn for_nested(users: &Path, folder: PathBuf, root: PathBuf) -> Result<()> {
        let Some(users) = Project::find(users).ok().filter(|found| found.in_git && found.root == users)
        else {
            return Ok(());
        };
        let mut repository = Self::new(&users, folder, root);
        repository.lay_out(b"")?;
        repository.set_head(users.head()?)?;
        users.copy_real_index(&repository.index())?;
        for shared in
            files::entries(&users.git_dir).iter().filter(|it| it.to_string_lossy().contains("/sharedindex."))
        {
            files::copy(shared, &repository.folder.join(shared.file_name().unwrap_or_default()))?;
        }
        Ok(())
    }

    fn index(&self) -> PathBuf {
        self.folder.join("index")
    }

    fn current_stamps(&self) -> Vec<Option<Stamp>> {
        let names = ["HEAD", "index", "config", "packed-refs", "logs", "refs", "refs/heads", "refs/tags"];
        let paths = names.map(|name| self.folder.join(name)).into_iter();
        let branch = self.folder.join(self.head.reference());
        paths.chain([branch, self.root.join(".git")]).map(|path| stamp(&path)).collect()
    }

    fn was_used(&self) -> bool {
        self.stamps != self.current_stamps()
    }

    /// Undoes what an earlier story has done to this repository, and takes the user's refs as they are now.
    pub fn renew(&mut self, checkout: &Checkout) -> Result<()> {
        if self.was_used() || self.laid_out.is_none_or(|time| time.elapsed() > FRESH_FOR) {
            self.lay_out(checkout.excluded.patterns())?;
        }
        Ok(())
    }

    fn lay_out(&mut self, ignored: &[u8]) -> Result<()> {
        let (users, folder) = (&self.users, &self.folder);
        // The `modules` folder stays, because it holds the git directories of submodules.
        for stale in files::entries(folder).iter().filter(|path| !path.ends_with("modules")) {
            files::remove(stale)?;
        }
        for name in ["refs/heads", "refs/tags", "hooks"] {
            std::fs::create_dir_all(folder.join(name))
                .with_context(|| format!("cannot create {}", folder.display()))?;
        }
        for from in [&users.common_dir, &users.git_dir] {
            for file in CARRIED.iter().flat_map(|name| files::walk(&from.join(name), usize::MAX)) {
                files::copy(&files::resolved(&file), &folder.join(file.strip_prefix(from)?))?;
            }
        }
        let excluded = std::fs::read(folder.join("info/exclude")).unwrap_or_default();
        files::store(&folder.join("info/exclude"), &[ignored, b"\n", &excluded].concat())?;
        let borrowed = users.object_folders().into_iter().filter(|objects| objects.is_dir());
        let borrowed: Vec<u8> =
            borrowed.flat_map(|it| [it.into_os_string().into_vec(), b"\n".into()].concat()).collect();
        files::store(&folder.join("objects/info/alternates"), &borrowed)?;
        let refs =
            ["for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/remotes", "refs/tags"];
        files::store(&folder.join("packed-refs"), &users.git.command(refs).bytes()?)?;
        files::store(&folder.join("config"), command::to_os(&self.settings()?).as_bytes())?;
        self.laid_out = Some(Instant::now());
        Ok(())
    }

    /// The settings of the user's repository, as a config file for this one.
    fn settings(&self) -> Result<String> {
        let list = self.users.git.command(["config", "--list", "--show-scope", "-z"]).with_hooks().list()?;
        let local = list.as_chunks().0.iter().filter(|[scope, _]| scope == "local" || scope == "worktree");
        let mut settings: Vec<(&str, &str)> = local.map(|[_, record]| key_and_value(record)).collect();
        settings.retain(|(key, _)| !NOT_CARRIED.iter().any(|start| key.starts_with(start)));
        let root = command::from_bytes(self.root.as_os_str().as_bytes());
        // A daemon would outlive the story, and git's housekeeping would copy the user's objects.
        let own = [
            ("core.worktree", &*root),
            ("core.fsmonitor", ""),
            ("gc.auto", "0"),
            ("maintenance.auto", "false"),
        ];
        let quoted = |text: &str| {
            format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
        };
        let line = |(key, value): (&str, &str)| {
            let (section, name) = key.rsplit_once('.').unwrap_or_default();
            let section = section
                .split_once('.')
                .map_or(section.to_owned(), |(top, sub)| format!("{top} {}", quoted(sub)));
            format!("[{section}]\n\t{name} = {}\n", quoted(value))
        };
        Ok(settings.into_iter().chain(own).map(line).collect())
    }

    fn set_head(&mut self, head: Head) -> Result<()> {
        let unfinished =
            ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply", "index.lock"];
        unfinished.iter().try_for_each(|name| files::remove(&self.folder.join(name)))?;
        let mut contents =
            vec![(self.root.join(".git"), [b"gitdir: ", self.folder.as_os_str().as_bytes()].concat())];
        contents.extend(
            head.branch.iter().map(|branch| (self.folder.join("HEAD"), format!("ref: {branch}").into())),
        );
        match &head.commit {
            Some(commit) => contents.push((self.folder.join(head.reference()), commit.as_bytes().into())),
            None => files::remove(&self.folder.join(head.reference()))?,
        }
        for (path, mut content) in contents {
            content.push(b'\n');
            if std::fs::read(&path).ok().as_ref() != Some(&content) {
                files::remove(&path)?;
                let written = files::make_parent(&path).and_then(|_| std::fs::write(&path, content));
                written.with_context(|| format!("cannot write {}", path.display()))?;
            }
        }
        self.head = head;
        Ok(())
    }

    /// Puts `HEAD` at this commit, with nothing staged but the paths of `staged`, such as files that are untracked now.
    pub fn reset(&mut self, checkout: &mut Checkout, head: Head, staged: &[Delta]) -> Result<()> {
        if !self.folder.join("config").exists() {
            self.lay_out(checkout.excluded.patterns())?;
        }
        let committed = checkout.objects.tree_of(head.commit.as_ref())?;
        self.set_head(head)?;
        checkout.catch_up_index()?;
        if checkout.index.exists() {
            link_or_copy(&checkout.index, &self.index())
        } else {
            files::remove(&self.index())
        }?;
        let mut unstaged = checkout.objects.diff(&checkout.last.tree, &committed)?;
        unstaged.retain(|delta| staged.iter().all(|it| it.path != delta.path));
        checkout.update_index(&self.index(), &unstaged)?;
        self.stamps = self.current_stamps();
        Ok(())
    }

    pub fn head(&self) -> &Head {
        &self.head
    }

    /// What a child has staged, if it has used the repository at all. If it has gone to another of the user's
    /// branches, the files that this wrote are taken back, since they are no work of the story's.
    pub fn take_in(&self, checkout: &mut Checkout) -> Result<Option<Vec<Delta>>> {
        if !self.was_used() {
            return Ok(None);
        }
        if let Some(arrived) = self.other_branch() {
            branch::take_back_switch(checkout, self.head.commit.as_ref(), &arrived)?;
        }
        let committed = checkout.objects.tree_of(self.head.commit.as_ref())?;
        // An index that was removed or damaged stages nothing.
        let staged =
            self.index().exists().then(|| index::staged_in(checkout, &self.index(), &committed).ok());
        Ok(Some(staged.flatten().unwrap_or_default()))
    }

    /// The user's commit of the branch that is checked out here, if that is not the story's own branch.
    fn other_branch(&self) -> Option<CommitId> {
        let head = std::fs::read_to_string(self.folder.join("HEAD")).ok()?;
        let branch =
            head.trim_end().strip_prefix("ref: ").filter(|it| Some(*it) != self.head.branch.as_deref())?;
        let refs = std::fs::read_to_string(self.folder.join("packed-refs")).ok()?;
        refs.lines()
            .filter_map(|line| line.split_once(' '))
            .find(|(_, name)| *name == branch)
            .map(|(id, _)| id.into())
    }
}
