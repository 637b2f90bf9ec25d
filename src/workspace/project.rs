//! Where a project, its repository and our own files are.

use std::fs::DirBuilder;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Context, Result, bail};

use super::RepoPath;
use super::git::{self, Git};
use super::shelf;
use super::stash::KnownStash;
use crate::base::{files, text};

/// Files whose presence means that git is in the middle of something, and that command's name.
const UNFINISHED: &[(&str, &str)] = &[
    ("MERGE_HEAD", "merge"),
    ("rebase-merge", "rebase"),
    ("rebase-apply", "rebase"),
    ("CHERRY_PICK_HEAD", "cherry-pick"),
    ("REVERT_HEAD", "revert"),
];

/// How many runs' logs are kept.
const KEPT_RUNS: usize = 20;

#[derive(Clone, Debug)]
pub struct Project {
    /// Where agents and checks run.
    pub dir: PathBuf,
    /// The top of the working tree.
    pub root: PathBuf,
    /// Outside git, snapshots go to a repository of our own in the user's cache folder.
    pub in_git: bool,
    pub hooks: PathBuf,
    pub(super) git: Git,
    pub(super) git_dir: PathBuf,
    pub(super) common_dir: PathBuf,
    /// Git's settings, read once for the project and its worktrees.
    pub(super) settings: Arc<OnceLock<Vec<(String, String)>>>,
    /// Whose stories the work that is shelved from here belongs to. Clones and worktrees share it.
    pub(super) stories: Arc<Mutex<Option<shelf::Stories>>>,
    pub(super) stash: Arc<Mutex<KnownStash>>,
    own_scratch: Option<PathBuf>,
}

impl Project {
    /// Only looks; nothing is created.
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
        let answer = git::from_bytes(&output.stdout);
        let paths: Vec<PathBuf> =
            answer.lines().map(|path| files::resolved(git::to_os(path).as_ref())).collect();
        let Ok([root, git_dir, common_dir, hooks]) = <[PathBuf; 4]>::try_from(paths) else {
            return command.fail(&output).context("cannot use this repository with git 2.34 or later");
        };
        // A repository that ignores the project, such as one of dotfiles, can see none of its changes.
        if dir != root && Git::at(&dir).command(["check-ignore", "-q", "."]).run().is_ok() {
            return Ok(Self::outside_git(dir));
        }
        // `includeIf "gitdir:…"` also matches the path by which the user came, through any symlinks.
        let as_reached = spelling_of(&root).map(|root| root.join(".git"));
        let as_reached = as_reached.filter(|path| files::resolved(path) == git_dir);
        Ok(Self {
            git: Git::apart(&root, as_reached.as_ref().unwrap_or(&git_dir)),
            dir,
            root,
            in_git: true,
            hooks,
            git_dir,
            common_dir,
            settings: Arc::default(),
            stories: Arc::default(),
            stash: Arc::default(),
            own_scratch: None,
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
            settings: Arc::default(),
            stories: Arc::default(),
            stash: Arc::default(),
            own_scratch: None,
        }
    }

    /// Every project whose state may concern `folder`, nearest first. Git is run only for repositories.
    pub fn enclosing(folder: &Path) -> impl Iterator<Item = Self> {
        let folders: Vec<PathBuf> = files::resolved(folder).ancestors().map(Path::to_owned).collect();
        folders.into_iter().flat_map(|folder| {
            let repository = folder.join(".git").exists().then(|| Self::find(&folder).ok()).flatten();
            // Both, since `git init` may have been run after our state was made.
            repository.filter(|project| project.in_git).into_iter().chain([Self::outside_git(folder)])
        })
    }

    /// For work that goes on beside a run, and must not share its index.
    pub fn with_scratch(self, folder: PathBuf) -> Self {
        Self { own_scratch: Some(folder), ..self }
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
        Ok(())
    }

    /// Removes the drafts that a kill between writing and renaming has left in the working tree.
    pub fn remove_half_written_files(&self) -> Result<()> {
        let drafts = format!(":(glob)**/{}*", files::TEMPORARY_PREFIX);
        let found =
            self.git.command(["ls-files", "-z", "--others", "--exclude-standard", "--", &drafts]).list()?;
        found.iter().try_for_each(|path| files::remove(&self.absolute(path)))
    }

    /// Drops our copies of the user's files, once no story needs them.
    pub fn tidy(&self) -> Result<()> {
        let copies = [
            "exact",
            "ignored",
            "pinned",
            "armed",
            "trusted-progress",
            "users-index",
            "stash.json",
            "git-trace",
            "logs",
            "ignored.json",
            "ignored-copied.json",
        ];
        copies.iter().try_for_each(|name| files::remove(&self.scratch().join(name)))?;
        self.tidy_pins()?;
        if !self.in_git {
            ["HEAD", "objects", "refs"]
                .iter()
                .try_for_each(|name| files::remove(&self.git_dir.join(name)))?;
        }
        Ok(())
    }

    /// For the lock and the copies that the guard restores from: out of the reach of `git clean`.
    pub fn scratch(&self) -> PathBuf {
        self.own_scratch.clone().unwrap_or_else(|| self.git_dir.join("ralph-flow"))
    }

    pub fn journal(&self) -> PathBuf {
        if self.in_git { self.scratch() } else { self.logs().with_file_name("ralph-flow") }
            .join("journal.jsonl")
    }

    pub fn logs(&self) -> PathBuf {
        self.dir.join(".ralph/runs")
    }

    /// Names the folder for a run that starts now, and removes the oldest.
    pub fn new_logs_folder(&self) -> PathBuf {
        let mut earlier = files::entries(&self.logs());
        earlier.retain(|path| {
            path.is_dir() && path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"20"))
        });
        for old in earlier.iter().rev().skip(KEPT_RUNS - 1) {
            let _ = files::remove(old);
        }
        self.logs().join(chrono::Local::now().format("%Y%m%d-%H%M%S%.3f").to_string())
    }

    /// Keeps our files in `.ralph/` out of `git status`, and leaves other tools' files there alone.
    pub fn hide_logs(&self) {
        let marker = self.logs().join(".gitignore");
        if !marker.exists() && files::make_log_parent(&marker).is_ok() {
            // Logs are for people; snapshots skip them with or without this.
            let _ = files::store(&marker, b"*\n");
        }
    }

    /// Has git ignore one file, in this clone only.
    pub fn exclude(&self, path: &Path) -> Result<()> {
        let (list, Some(path)) = (self.exclude_file(), self.relative(path)) else { return Ok(()) };
        let (known, pattern) = (files::read_text(&list).unwrap_or_default(), super::excluded::pattern(&path));
        if self.in_git && !known.lines().any(|line| line == pattern) {
            files::replace(&list, format!("{}\n{pattern}\n", known.trim_end()).as_bytes())?;
        }
        Ok(())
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

    pub fn absolute(&self, path: &str) -> PathBuf {
        self.root.join(git::to_os(path))
    }

    /// `None` for a path outside the working tree.
    pub fn relative(&self, path: &Path) -> Option<RepoPath> {
        Some(git::from_bytes(path.strip_prefix(&self.root).ok()?.as_os_str().as_bytes()).into())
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

    /// The settings that applied when they were first asked for, as `(key, value)`.
    pub fn config(&self) -> Result<&[(String, String)]> {
        if let Some(settings) = self.settings.get() {
            return Ok(settings);
        }
        let settings = self.read_config(None)?;
        Ok(self.settings.get_or_init(|| settings))
    }

    /// A setting that is on or off, by its key in lower case, as git reads it.
    pub(super) fn switch_of(&self, key: &str) -> Option<bool> {
        self.config().ok()?.iter().find(|(name, _)| name == key)?;
        let value = self.git.command(["config", "--type=bool", key]).with_housekeeping().run().ok()?;
        value.parse().ok()
    }

    /// The settings as they are now, from one file or from all that apply.
    pub fn read_config(&self, file: Option<&Path>) -> Result<Vec<(String, String)>> {
        let mut command = self.git.command(["config", "--list", "-z"]).with_hooks().with_housekeeping();
        if let Some(file) = file {
            command = command.arg("--file").arg(file);
        }
        let pair = |record: &String| match record.split_once('\n') {
            Some((key, value)) => (key.to_owned(), value.to_owned()),
            None => (record.clone(), String::new()),
        };
        Ok(command.list()?.iter().map(pair).collect())
    }

    /// The files that git reads settings from because another includes them.
    pub fn included_configs(&self) -> Vec<PathBuf> {
        let is_include = |(key, _): &&(String, String)| key.starts_with("include") && key.ends_with(".path");
        let home = std::env::home_dir().unwrap_or_default();
        // A relative path starts at the file that names it, which is one of these.
        let starts = [&home, &git::users_git_folder(), &self.common_dir];
        let found = |(_, path): &(String, String)| match path.strip_prefix("~/") {
            Some(in_home) => Some(home.join(in_home)),
            None => starts.iter().map(|start| start.join(path)).find(|path| path.is_file()),
        };
        self.config().unwrap_or_default().iter().filter(is_include).filter_map(found).collect()
    }

    pub fn refuse_unfinished_operation(&self) -> Result<()> {
        match self.unfinished_operations().next() {
            Some(name) => bail!(
                "the repository is in the middle of a {name}; finish it, or run `git {name} --abort`, and try again"
            ),
            None => Ok(()),
        }
    }

    /// The git commands that have been begun and not finished.
    pub(super) fn unfinished_operations(&self) -> impl Iterator<Item = &'static str> {
        // With the reftable format, a marker that is a ref is a record in the table and not a file.
        let has_table = self.git_dir.join("reftable").is_dir();
        let is_in_table =
            move |marker: &str| has_table && self.git.command(["show-ref", "--exists", marker]).run().is_ok();
        let is_marked = move |marker: &str| self.git_dir.join(marker).exists() || is_in_table(marker);
        UNFINISHED.iter().filter(move |(marker, _)| is_marked(marker)).map(|(_, command)| *command)
    }

    pub fn refuse_unknown_committer(&self) -> Result<()> {
        let config = self.config()?;
        let is_set = |name: &&str| {
            config.iter().rfind(|(key, _)| key == name).is_some_and(|(_, value)| !value.is_empty())
        };
        if ["user.name", "user.email"].iter().all(is_set) {
            return Ok(());
        }
        match self.git.command(["var", "GIT_COMMITTER_IDENT"]).run() {
            Ok(_) => Ok(()),
            Err(_) => {
                bail!("git does not know who is committing; set user.name and user.email with `git config`")
            }
        }
    }

    /// Makes a repository of `folder` with everything in one commit, whatever git's settings are.
    pub fn create(folder: &Path, author: &str, email: &str) -> Result<()> {
        let git = Git::at(folder);
        git.command(["init", "-q", "--template=", "--initial-branch=main"]).run()?;
        let own = [("user.name", author), ("user.email", email), ("commit.gpgsign", "false")];
        for (key, value) in own.into_iter().chain([("core.hooksPath", ".git/hooks")]) {
            git.command(["config", key, value]).run()?;
        }
        git.command(["add", "-A", "-f"]).run()?;
        git.command(["commit", "-qm", "Start the project"]).run().map(drop)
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
