//! What no agent may change, whichever story it is on: the books, the config, prompts and git hooks.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use anyhow::{Context, Result};
use globset::{GlobBuilder, GlobSet};

use super::trusted_files::TrustedFiles;
use super::{CONFIG_FILE, Options, Source, prompts};
use crate::backlog::Backlog;
use crate::base::{files, locked};
use crate::journal::Watched;
use crate::workspace::{Copies, Project, RepoPath};

/// The git settings that decide what runs at a commit, what is seen, and where a push goes.
const SENSITIVE_SETTINGS: &[&str] = &[
    "core.hookspath",
    "core.fsmonitor",
    "core.excludesfile",
    "core.attributesfile",
    "core.worktree",
    "core.bare",
    "core.sshcommand",
    "core.pager",
    "core.editor",
    "alias.",
    "commit.",
    "gpg.",
    "user.",
    "hook.",
    "filter.",
    "include",
    "url.",
    "credential.",
];

/// A file that shows that the guard's copies are there.
const ARMED: &str = "armed";

pub struct Guard {
    pub watched: Watched,
    project: Project,
    trusted_files: Mutex<TrustedFiles>,
    pinned: Copies,
    protect: GlobSet,
    /// The paths in the tree that are ours to write, and so no part of any story's change.
    bookkeeping: Vec<RepoPath>,
}

impl Watched {
    pub(super) fn of(options: &Options) -> Result<Self> {
        let project = &options.project;
        let mut pinned = vec![project.dir.join(CONFIG_FILE), project.dir.join(prompts::OVERRIDES)];
        if project.in_git {
            // Husky points git at a folder of stubs inside the folder of real hooks.
            let hooks =
                project.hooks.parent().filter(|_| project.hooks.ends_with("_")).unwrap_or(&project.hooks);
            pinned.extend([project.exclude_file(), project.config_file()]);
            pinned.extend((!project.dir.starts_with(hooks)).then(|| hooks.to_owned()));
        }
        let from_root = |glob: &String| {
            let glob = glob.trim_start_matches("./").trim_end_matches('/');
            let glob = Path::new(glob).strip_prefix(&project.dir).ok().and_then(Path::to_str).unwrap_or(glob);
            let anywhere = if glob.contains('/') { "" } else { "**/" };
            format!("{}{anywhere}{}", globset::escape(&project.prefix()), glob.trim_start_matches('/'))
        };
        Ok(Self {
            backlog: match &options.source {
                Source::File(format, path) => Some((*format, options.stored_path(path))),
                Source::Prompt { .. } => None,
            },
            progress: options.stored_path(&options.progress),
            pinned: pinned.iter().map(|path| options.stored_path(path)).collect(),
            protect: options.protect.iter().map(from_root).collect(),
            keeps_agent_commits: options.is_prompt_loop() && !options.worktree,
            branch: project.head()?.branch,
        })
    }
}

impl Guard {
    pub fn new(project: &Project, watched: Watched, backlog: Backlog) -> Result<Self> {
        let mut protect = GlobSet::builder();
        for glob in watched.protect.iter().flat_map(|glob| [glob.clone(), format!("{glob}/**")]) {
            let built = GlobBuilder::new(&glob).literal_separator(true).build();
            protect.add(built.context("--protect takes a glob such as 'tests/**'")?);
        }
        let backlog_path = watched.backlog.as_ref().map(|(_, path)| &**path);
        let paths = backlog_path.into_iter().chain([&*watched.progress]);
        Ok(Self {
            bookkeeping: paths.filter(|path| !path.starts_with('/')).map(RepoPath::from).collect(),
            trusted_files: Mutex::new(TrustedFiles::new(project, &watched, backlog)),
            pinned: Copies::new(project, "pinned"),
            protect: protect.build()?,
            project: project.clone(),
            watched,
        })
    }

    pub fn trusted_files(&self) -> MutexGuard<'_, TrustedFiles> {
        locked(&self.trusted_files)
    }

    pub fn bookkeeping(&self) -> &[RepoPath] {
        &self.bookkeeping
    }

    pub fn is_bookkeeping(&self, path: &str) -> bool {
        self.bookkeeping.iter().any(|ours| Path::new(path).starts_with(&**ours))
    }

    pub fn is_protected(&self, path: &str) -> bool {
        self.protect.is_match(path)
            || self.watched.pinned.iter().any(|pinned| Path::new(path).starts_with(pinned))
    }

    /// Takes the files as they are now for the ones to put back.
    pub fn arm(&self) -> Result<()> {
        self.arm_with(&self.trusted_files())
    }

    fn arm_with(&self, trusted_files: &TrustedFiles) -> Result<()> {
        trusted_files.trust()?;
        self.pinned.keep(&self.pinned_files())?;
        files::store(&self.project.scratch().join(ARMED), b"")
    }

    fn pinned_files(&self) -> Vec<PathBuf> {
        let mut found = Vec::new();
        for path in self.watched.pinned.iter().map(|path| self.project.absolute(path)) {
            found.extend(files::walk(&path, 500));
        }
        found.retain(|path| path.extension().is_none_or(|extension| extension != "sample"));
        // A link's target is what really runs.
        let targets: Vec<PathBuf> =
            found.iter().filter(|path| path.is_symlink()).map(|path| files::resolved(path)).collect();
        found.extend(
            targets.into_iter().filter(|path| path.is_file() && path.starts_with(&self.project.root)),
        );
        found
    }

    /// Puts back whatever was changed, and says what.
    pub fn restore(&self) -> Result<Vec<String>> {
        let mut trusted_files = self.trusted_files();
        let mut remarks = trusted_files.reconcile()?;
        if !self.project.scratch().join(ARMED).exists() {
            // With the copies gone, every pinned file would look planted.
            self.project.prepare()?;
            self.arm_with(&trusted_files)?;
            remarks.push(
                "ralph-flow's own folder was deleted. Check the config and the git hooks yourself.".into(),
            );
        }
        let known: BTreeSet<PathBuf> =
            self.pinned_files().into_iter().chain(self.pinned.originals()).collect();
        for path in known.iter().filter(|path| self.pinned.differs(path)) {
            if *path == self.project.config_file()
                && self.sensitive(path) == self.sensitive(&self.pinned.copy_of(path))
            {
                files::copy(path, &self.pinned.copy_of(path))?;
                continue;
            }
            let saved = self
                .project
                .set_aside(path)?
                .map(|saved| format!(" The rejected version is {}", saved.display()));
            self.pinned.put_back(path)?;
            let name = self.project.relative(path).unwrap_or_else(|| path.display().to_string().into());
            remarks.push(format!("{name} was changed, and is put back.{}", saved.unwrap_or_default()));
        }
        Ok(remarks)
    }

    fn sensitive(&self, config: &Path) -> Option<Vec<(String, String)>> {
        let mut settings = self.project.read_config(Some(config)).ok()?;
        settings.retain(|(key, _)| {
            key.ends_with("pushurl") || SENSITIVE_SETTINGS.iter().any(|start| key.starts_with(start))
        });
        Some(settings)
    }
}
