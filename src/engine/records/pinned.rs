//! The files that are put back byte for byte: the config, prompt overrides, and git's hooks and settings.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;

use crate::attempt::OVERRIDES;
use crate::base::files;
use crate::base::mark::{Mark, UNSETTLED, settled_mark};
use crate::git::{Project, stamp};
use crate::settings::CONFIG_FILE;
use crate::tree::{self, Backups};

/// The git settings that decide which hooks run, and who signs a commit. Only these are guarded in the user's
/// global config, which they may well change for other reasons while a run is live.
const COMMIT_SETTINGS: &[&str] = &["core.hookspath", "hook.", "include", "commit.", "gpg.", "user."];

/// The other settings that decide what runs at a commit, what is seen, and where a push goes.
const SENSITIVE_SETTINGS: &[&str] = &[
    "core.fsmonitor",
    "core.excludesfile",
    "core.attributesfile",
    "core.worktree",
    "core.bare",
    "core.sshcommand",
    "core.pager",
    "core.editor",
    "alias.",
    "filter.",
    "url.",
    "credential.",
];

pub struct Pinned {
    project: Project,
    /// The pinned files and folders.
    paths: Vec<PathBuf>,
    copies: Backups,
    /// The files' marks from when they last matched their copies. While the marks stay the same, no file is compared.
    intact: RefCell<Option<Vec<Mark>>>,
}

/// The files and folders to pin for this project.
pub fn paths(project: &Project) -> Vec<PathBuf> {
    let mut pinned = vec![project.dir.join(CONFIG_FILE), project.dir.join(OVERRIDES)];
    if project.in_git {
        // Husky points git at a folder of stubs inside the folder of real hooks.
        let hooks = project.hooks.parent().filter(|_| project.hooks.ends_with("_")).unwrap_or(&project.hooks);
        pinned.extend([project.exclude_file(), project.config_file()]);
        pinned.extend((!project.dir.starts_with(hooks)).then(|| hooks.to_owned()));
        pinned.extend(global_configs(project));
    }
    pinned
}

/// The config files outside the repository, with those that any config includes.
fn global_configs(project: &Project) -> Vec<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let in_home = std::env::home_dir().map(|home| home.join(".gitconfig"));
    let usual = in_home.into_iter().chain([crate::git::users_git_folder().join("config")]);
    let mut configs: Vec<PathBuf> =
        variable("GIT_CONFIG_GLOBAL").map_or_else(|| usual.collect(), |named| vec![named]);
    configs.extend(project.included_configs());
    configs.iter().map(|path| files::resolved(path)).filter(|path| path.is_file() || !path.exists()).collect()
}

impl Pinned {
    /// While stories work `in_copies`, files in the user's tree or repository are not pinned, since only the user can
    /// have changed them.
    pub fn new(project: &Project, paths: &[String], in_copies: bool) -> Self {
        let mut paths: Vec<PathBuf> = paths.iter().map(|path| project.absolute(path)).collect();
        let users = [project.repository_paths(), vec![project.root.clone()]].concat();
        paths.retain(|path| !in_copies || !users.iter().any(|folder| path.starts_with(folder)));
        Self {
            project: project.clone(),
            paths,
            copies: Backups::new(project, "pinned"),
            intact: RefCell::default(),
        }
    }

    /// Keeps a copy of each file as it is now, as the version to put back.
    pub fn trust(&self) -> Result<()> {
        self.copies.keep(&self.files())
    }

    pub fn covers(&self, path: &Path) -> bool {
        self.paths.iter().any(|pinned| path.starts_with(pinned))
    }

    /// Keeps a copy of this one file as it is now, as the version to put back.
    pub fn trust_file(&self, path: &Path) -> Result<()> {
        let copy = self.copies.copy_of(path);
        if path.symlink_metadata().is_ok() { files::copy(path, &copy) } else { files::remove(&copy) }
    }

    fn files(&self) -> Vec<PathBuf> {
        let mut found: Vec<PathBuf> = self.paths.iter().flat_map(|path| files::walk(path, 500)).collect();
        found.retain(|path| path.extension().is_none_or(|extension| extension != "sample"));
        // A link's target is what really runs.
        let targets: Vec<PathBuf> =
            found.iter().filter(|path| path.is_symlink()).map(|path| files::resolved(path)).collect();
        found.extend(
            targets.into_iter().filter(|path| path.is_file() && path.starts_with(&self.project.root)),
        );
        found
    }

    /// Puts back whatever was changed, and returns a remark for each file. A file that was saved after the run `died`
    /// is the user's edit, and stays.
    pub fn restore(&self, died: Option<SystemTime>) -> Result<Vec<String>> {
        let (files, now) = (self.files(), SystemTime::now());
        let mark =
            |path: &PathBuf| path.symlink_metadata().map_or(UNSETTLED, |file| settled_mark(&file, now));
        let marks: Vec<Mark> = files.iter().map(mark).collect();
        if self.intact.borrow().as_ref() == Some(&marks) && !marks.contains(&UNSETTLED) {
            return Ok(Vec::new());
        }
        let known: BTreeSet<PathBuf> = files
            .into_iter()
            .chain(self.copies.originals().into_iter().filter(|path| self.covers(path)))
            .collect();
        let mut remarks = Vec::new();
        for path in known.iter().filter(|path| self.copies.differs(path)) {
            let is_later = died.zip(stamp(path)).is_some_and(|(died, (saved, _))| saved > died);
            if is_later || self.is_harmless(path) {
                self.trust_file(path)?;
                continue;
            }
            let saved = tree::reject(&self.project, path)?;
            self.copies.put_back(path)?;
            remarks.push(format!("{} was changed, and is put back.{saved}", self.project.stored_path(path)));
        }
        self.intact.replace(remarks.is_empty().then_some(marks));
        Ok(remarks)
    }

    /// Whether `path` is one of git's config files, and none of the guarded settings in it has changed.
    fn is_harmless(&self, path: &Path) -> bool {
        let is_local = path == self.project.config_file();
        let matters = |key: &String| {
            let is_sensitive =
                || key.ends_with("pushurl") || SENSITIVE_SETTINGS.iter().any(|start| key.starts_with(start));
            COMMIT_SETTINGS.iter().any(|start| key.starts_with(start)) || (is_local && is_sensitive())
        };
        let settings = |file: &Path| {
            let config = self.project.config_in(file).ok()?;
            Some(config.all().iter().filter(|(key, _)| matters(key)).cloned().collect::<Vec<_>>())
        };
        let is_config = if is_local {
            path.exists()
        } else {
            global_configs(&self.project).iter().any(|config| config == path)
        };
        is_config && settings(path) == settings(&self.copies.copy_of(path))
    }
}
