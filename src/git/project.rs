//! Where a project, its repository and our own files are.

use std::fs::DirBuilder;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::command::{self, Git};
use super::config::GitConfig;
use super::{CommitId, Delta, Head, RepoPath};
use crate::base::relocation::Relocation;
use crate::base::{files, locked, text};
use crate::sandbox::{Level, Sandbox};

#[derive(Clone, Debug)]
pub struct Project {
    /// Where agents and checks run.
    pub dir: PathBuf,
    /// The top of the working tree.
    pub root: PathBuf,
    /// Whether the project is in a git repository. If not, snapshots go to a repository of our own in the user's cache
    /// folder.
    pub in_git: bool,
    pub hooks: PathBuf,
    pub(super) git: Git,
    pub(super) git_dir: PathBuf,
    pub(super) common_dir: PathBuf,
    /// Git's settings, read once for the project and its copies.
    config: Arc<OnceLock<GitConfig>>,
    /// The stories that work which is shelved from here can belong to. Clones of this value, and the project's copies,
    /// share them.
    pub(super) stories: Arc<Mutex<Option<super::shelf_owners::Stories>>>,
    /// Set in a private copy, where `root` is the copy's and the repository is still the user's.
    pub relocation: Option<Arc<Relocation>>,
    pub sandbox: Arc<Sandbox>,
    pub(super) users_code: Arc<Mutex<Option<UsersCode>>>,
    /// The path by which the user came to `root`, if it leads through a symlink.
    pub(super) alias: Option<PathBuf>,
    own_scratch: Option<PathBuf>,
    /// The folder that holds a copy's `tree`, its `git` directory and our own files for it.
    pub(super) copys_place: Option<PathBuf>,
}

impl Project {
    /// Finds the project in `dir`, and its repository if it has one. Nothing is created.
    pub fn find(dir: &Path) -> Result<Self> {
        let spellings = as_typed(dir);
        let spelling_of = |folder: &Path| spellings.iter().find(|it| files::resolved(it) == folder);
        let dir = std::fs::canonicalize(dir).ok().filter(|path| path.is_dir()).with_context(|| {
            format!("{} is not a folder; name the project's folder with --project", dir.display())
        })?;
        let asked =
            "rev-parse --path-format=absolute --show-toplevel --git-dir --git-common-dir --git-path hooks";
        let command = Git::at(&dir).command(asked.split(' ')).with_hooks();
        let command = command.env("PWD", spelling_of(&dir).unwrap_or(&dir));
        let output = command.output()?;
        if String::from_utf8_lossy(&output.stderr).contains("not a git repository") {
            return Ok(Self::outside_git(dir));
        }
        let answer = command::from_bytes(&output.stdout);
        let paths: Vec<PathBuf> =
            answer.lines().map(|path| files::resolved(command::to_os(path).as_ref())).collect();
        let Ok([root, git_dir, common_dir, hooks]) = <[PathBuf; 4]>::try_from(paths) else {
            return command.fail(&output).context("cannot use this repository with git 2.34 or later");
        };
        // A repository that ignores the project, such as one of dotfiles, can see none of its changes.
        if dir != root && Git::at(&dir).command(["check-ignore", "-q", "."]).run().is_ok() {
            return Ok(Self::outside_git(dir));
        }
        // `includeIf "gitdir:…"` also matches the path by which the user came, through any symlinks.
        let alias = spelling_of(&root).cloned();
        let as_reached = alias.as_ref().map(|root| root.join(".git"));
        let as_reached = as_reached.filter(|path| files::resolved(path) == git_dir);
        Ok(Self {
            git: Git::apart(&root, as_reached.as_ref().unwrap_or(&git_dir)),
            dir,
            root,
            in_git: true,
            hooks,
            git_dir,
            common_dir,
            config: Arc::default(),
            stories: Arc::default(),
            relocation: None,
            sandbox: Arc::default(),
            users_code: Arc::default(),
            alias,
            own_scratch: None,
            copys_place: None,
        })
    }

    pub fn outside_git(dir: PathBuf) -> Self {
        let store = cache_for(&dir).join("snapshots.git");
        Self {
            git: Git::apart(&dir, &store),
            root: dir.clone(),
            dir,
            in_git: false,
            hooks: store.join("hooks"),
            git_dir: store.clone(),
            common_dir: store,
            config: Arc::default(),
            stories: Arc::default(),
            relocation: None,
            sandbox: Arc::default(),
            users_code: Arc::default(),
            alias: None,
            own_scratch: None,
            copys_place: None,
        }
    }

    /// Every project whose state may concern `folder`, nearest first. Git is run only for repositories.
    pub fn enclosing(folder: &Path) -> impl Iterator<Item = Self> {
        let folders: Vec<PathBuf> = files::resolved(folder).ancestors().map(Path::to_owned).collect();
        folders.into_iter().flat_map(|folder| {
            let repository = folder.join(".git").exists().then(|| Self::find(&folder).ok()).flatten();
            // A repository is also given as a project outside git, since `git init` may have been run after our state
            // was made.
            repository.filter(|project| project.in_git).into_iter().chain([Self::outside_git(folder)])
        })
    }

    /// Gives the project another scratch folder, for work that goes on beside a run and must not share its index.
    pub fn with_scratch(self, folder: PathBuf) -> Self {
        Self { own_scratch: Some(folder), ..self }
    }

    /// The same project with its files at `root`. Git goes on reading the user's repository and settings, so nothing
    /// that an agent does to a copy's own repository reaches our commands.
    pub fn copied_to(&self, root: &Path, place: &Path) -> Self {
        let mut relocation = Relocation::new(&self.root, self.alias.as_deref(), root);
        if let Some(main_tree) = self.common_dir.parent().filter(|_| self.common_dir.ends_with(".git")) {
            relocation.main_tree = main_tree.to_owned();
        }
        Self {
            git: Git::apart(root, &self.git_dir),
            dir: root.join(command::to_os(&self.prefix())).components().collect(),
            root: root.to_owned(),
            relocation: Some(relocation.into()),
            copys_place: Some(place.to_owned()),
            ..self.clone().with_scratch(place.join("scratch"))
        }
    }

    /// A clone of this project in which every command is confined at this level.
    pub fn confined_at(&self, level: Level) -> Self {
        let mut project = self.clone();
        project.sandbox = Arc::new(self.sandbox.at(level));
        project
    }

    /// The project as it was before any story changed it. `None` if that is not known.
    pub fn users_code(&self) -> Option<UsersCode> {
        locked(&self.users_code).clone()
    }

    /// Sets the user's code, for this project and for its copies.
    pub fn set_users_code(&self, code: Option<UsersCode>) {
        *locked(&self.users_code) = code;
    }

    /// Fails if the folder has been moved or removed. Any write would then make a stray new one.
    pub fn ensure_present(&self) -> Result<()> {
        if !self.root.is_dir() {
            bail!("{} has been moved or removed; run ralph-flow again where it is now", self.root.display());
        }
        Ok(())
    }

    /// Creates the places for our own files.
    pub fn prepare(&self) -> Result<()> {
        self.ensure_present()?;
        let scratch = self.scratch();
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&scratch);
        made.with_context(|| format!("cannot create {}", scratch.display()))?;
        if !self.in_git && !self.git_dir.join("HEAD").exists() {
            Git::at(&self.git_dir).command(["init", "-q", "--bare", "--template="]).run()?;
        }
        self.create_store()
    }

    /// Removes the drafts that a kill between writing and renaming has left in the working tree.
    pub fn remove_half_written_files(&self) -> Result<()> {
        let drafts = format!(":(glob)**/{}*", files::TEMPORARY_PREFIX);
        let found =
            self.git.command(["ls-files", "-z", "--others", "--exclude-standard", "--", &drafts]).list()?;
        found.iter().try_for_each(|path| files::remove(&self.absolute(path)))
    }

    /// Our folder in the git directory, which a run, its copies and the hook loops share.
    pub fn own_folder(&self) -> PathBuf {
        self.git_dir.join("ralph-flow")
    }

    /// The folder for our working files, such as the lock and the copies that the guard restores from. `git clean`
    /// can't reach it.
    pub fn scratch(&self) -> PathBuf {
        self.own_scratch.clone().unwrap_or_else(|| self.own_folder())
    }

    pub fn journal(&self) -> PathBuf {
        if self.in_git { self.scratch() } else { self.logs().with_file_name("ralph-flow") }
            .join("journal.jsonl")
    }

    /// In a repository the logs are in the git directory, where no formatter or linter meets them.
    pub fn logs(&self) -> PathBuf {
        if self.in_git { self.own_folder().join("runs") } else { self.logs_in_tree() }
    }

    /// Where the logs are outside git, and where earlier releases kept them.
    pub(super) fn logs_in_tree(&self) -> PathBuf {
        self.dir.join(".ralph/runs")
    }

    /// Our store, which is a bare repository with objects and no refs.
    pub(super) fn store_folder(&self) -> PathBuf {
        self.own_folder().join("store")
    }

    /// Our folder of objects, and the user's.
    pub(super) fn object_folders(&self) -> [PathBuf; 2] {
        [self.store_folder().join("objects"), self.common_dir.join("objects")]
    }

    fn create_store(&self) -> Result<()> {
        let folder = self.store_folder();
        if !folder.join("HEAD").exists() {
            let made =
                ["objects", "refs"].iter().try_for_each(|name| std::fs::create_dir_all(folder.join(name)));
            made.with_context(|| format!("cannot create {}", folder.display()))?;
            files::store(&folder.join("HEAD"), b"ref: refs/heads/none\n")?;
        }
        Ok(())
    }

    /// Git for the commands that read or write snapshots.
    pub(super) fn store(&self) -> Git {
        let [own, users] = self.object_folders();
        // A command that only looks does not create the store.
        if own.is_dir() { self.git.writing_to(&own, &users) } else { self.git.clone() }
    }

    pub fn real_index(&self) -> PathBuf {
        self.git_dir.join("index")
    }

    /// Copies the user's index with its time, by which git knows which files it must compare by content.
    pub(super) fn copy_real_index(&self, to: &Path) -> Result<()> {
        let real = self.real_index();
        if real.exists() { files::copy(&real, to) } else { files::remove(to) }
    }

    pub fn exclude_file(&self) -> PathBuf {
        self.common_dir.join("info/exclude")
    }

    pub fn config_file(&self) -> PathBuf {
        self.common_dir.join("config")
    }

    /// Everything that makes up the repository, as opposed to the working tree.
    pub fn repository_paths(&self) -> Vec<PathBuf> {
        vec![self.root.join(".git"), self.common_dir.clone()]
    }

    /// A name that tells this working tree from the repository's others, and stays the same if the repository is moved.
    pub(super) fn name_in_repository(&self) -> String {
        self.git_dir.strip_prefix(&self.common_dir).unwrap_or(&self.git_dir).display().to_string()
    }

    /// The path that names this working tree on this machine.
    pub fn git_dir(&self) -> &Path {
        &self.git_dir
    }

    pub fn absolute(&self, path: &str) -> PathBuf {
        self.root.join(command::to_os(path))
    }

    /// `None` for a path outside the working tree.
    pub fn relative(&self, path: &Path) -> Option<RepoPath> {
        Some(command::from_bytes(path.strip_prefix(&self.root).ok()?.as_os_str().as_bytes()).into())
    }

    /// A path as it is stored: from the root where possible, so that the project can be moved.
    pub fn stored_path(&self, path: &Path) -> String {
        self.relative(path).map_or_else(|| path.to_string_lossy().into_owned(), |path| path.to_string())
    }

    /// The project's path from the root, with a final slash unless it is empty.
    pub fn prefix(&self) -> String {
        self.relative(&self.dir)
            .filter(|path| !path.is_empty())
            .map(|path| format!("{path}/"))
            .unwrap_or_default()
    }

    /// A path of the repository as seen from the project's folder. It may start with `../`.
    pub fn path_from_folder(&self, path: &str) -> String {
        let prefix = self.prefix();
        let outside = || format!("{}{path}", "../".repeat(prefix.matches('/').count()));
        path.strip_prefix(&prefix).map_or_else(outside, str::to_owned)
    }

    /// The reverse of [`Self::path_from_folder`]. `None` for a path that leaves the repository.
    pub fn path_from_root(&self, path: &str) -> Option<RepoPath> {
        let prefix = self.prefix();
        let mut parts = Vec::new();
        for part in prefix.split('/').chain(path.split('/')) {
            match part {
                "" | "." => {}
                ".." => _ = parts.pop()?,
                name => parts.push(name),
            }
        }
        (!parts.is_empty()).then(|| parts.join("/").into())
    }

    pub fn head(&self) -> Result<Head> {
        if !self.in_git {
            return Ok(Head::default());
        }
        if let Some(head) = Head::from_files(&self.git_dir, &self.common_dir) {
            return Ok(head);
        }
        let branch = self.git.command(["symbolic-ref", "-q", "HEAD"]).run().ok();
        Ok(Head { branch, commit: self.resolve("HEAD") })
    }

    pub(super) fn resolve(&self, reference: &str) -> Option<CommitId> {
        self.git.command(["rev-parse", "-q", "--verify", &format!("{reference}^{{commit}}")]).id().ok()
    }

    /// Git's settings as they were when they were first asked for.
    pub fn config(&self) -> Result<&GitConfig> {
        if let Some(config) = self.config.get() {
            return Ok(config);
        }
        let config = GitConfig::read(&self.git, None)?;
        Ok(self.config.get_or_init(|| config))
    }

    /// The settings that one file holds now.
    pub fn config_in(&self, file: &Path) -> Result<GitConfig> {
        if file.exists() { GitConfig::read(&self.git, Some(file)) } else { Ok(GitConfig::default()) }
    }

    pub fn included_configs(&self) -> Vec<PathBuf> {
        self.config().map(|config| config.included_files(&self.common_dir)).unwrap_or_default()
    }
}

/// `dir` and the current folder as the shell names them, with their symlinks unresolved.
fn as_typed(dir: &Path) -> Vec<PathBuf> {
    let current = PathBuf::from(std::env::var_os("PWD").unwrap_or_default());
    let is_plain =
        |path: &PathBuf| path.is_absolute() && path.components().all(|it| it != Component::ParentDir);
    [current.join(dir).components().collect(), current].into_iter().filter(is_plain).collect()
}

/// A folder of our own that belongs to `path` but is outside it.
pub(super) fn cache_for(path: &Path) -> PathBuf {
    let configured = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let home = || std::env::home_dir().filter(|home| home.is_dir()).map(|home| home.join(".cache"));
    let cache = files::resolved(&configured.or_else(home).unwrap_or_else(std::env::temp_dir));
    cache.join("ralph-flow").join(text::digest(path.as_os_str().as_bytes()))
}

/// The project as it was before any story changed it: the tree `start`, with `written` taken out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct UsersCode {
    /// The tree or commit that the run began with. `None` stands for the files as they are now.
    pub start: Option<String>,
    /// What earlier runs' stories have changed in `start`, the earliest first.
    pub written: Vec<Delta>,
}
