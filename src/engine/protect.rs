//! What no agent may change, whichever story it is on: the backlog, progress.txt, the config, prompt
//! overrides and git's hooks.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::trusted::TrustedFiles;
use crate::attempt::OVERRIDES;
use crate::backlog::Backlog;
use crate::base::files;
use crate::journal::Watched;
use crate::settings::{CONFIG_FILE, Options, Source};
use crate::tree::{self, Copies, Reserved};
use crate::workspace::{Project, RepoPath};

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

pub struct Protection {
    pub project: Project,
    pub watched: Watched,
    pub trusted: TrustedFiles,
    /// The files that are put back byte for byte.
    pinned: Copies,
}

fn watched(options: &Options) -> Result<Watched> {
    let project = &options.project;
    let mut pinned = vec![project.dir.join(CONFIG_FILE), project.dir.join(OVERRIDES)];
    if project.in_git {
        // Husky points git at a folder of stubs inside the folder of real hooks.
        let hooks = project.hooks.parent().filter(|_| project.hooks.ends_with("_")).unwrap_or(&project.hooks);
        pinned.extend([project.exclude_file(), project.config_file()]);
        pinned.extend((!project.dir.starts_with(hooks)).then(|| hooks.to_owned()));
    }
    let from_root = |glob: &String| {
        let glob = glob.trim_start_matches("./").trim_end_matches('/');
        let glob = Path::new(glob).strip_prefix(&project.dir).ok().and_then(Path::to_str).unwrap_or(glob);
        let anywhere = if glob.contains('/') { "" } else { "**/" };
        format!("{}{anywhere}{}", globset::escape(&project.prefix()), glob.trim_start_matches('/'))
    };
    let (backlog, keeps_agent_commits) = match &options.source {
        Source::File(format, path) => (Some((*format, project.stored_path(path))), false),
        Source::Prompt { .. } => (None, !options.git.worktree),
    };
    Ok(Watched {
        backlog,
        progress: project.stored_path(&options.progress),
        pinned: pinned.iter().map(|path| project.stored_path(path)).collect(),
        protect: options.verifying.protect.iter().map(from_root).collect(),
        keeps_agent_commits,
        branch: project.head()?.branch,
    })
}

impl Protection {
    pub fn of(options: &Options, backlog: Backlog) -> Result<Self> {
        Ok(Self::new(&options.project, watched(options)?, backlog))
    }

    pub fn new(project: &Project, watched: Watched, backlog: Backlog) -> Self {
        let trusted = TrustedFiles::new(project, &watched, backlog);
        Self { project: project.clone(), watched, trusted, pinned: Copies::new(project, "pinned") }
    }

    /// What each tree must know of these files.
    pub fn reserved(&self) -> Result<Reserved> {
        let Watched { backlog, progress, pinned, protect, keeps_agent_commits, .. } = &self.watched;
        let is_in_tree = |path: &&String| !path.starts_with('/');
        let own = backlog.iter().map(|(_, path)| path).chain([progress]).filter(is_in_tree);
        let mut reserved = Reserved::new(own.map(|path| RepoPath::from(&**path)).collect());
        reserved.keeps_agent_commits = *keeps_agent_commits;
        let pinned = pinned.iter().filter(is_in_tree).map(|path| globset::escape(path));
        reserved.protecting(pinned.chain(protect.iter().cloned()))
    }

    /// Takes the files as they are now for the ones to put back.
    pub fn arm(&self) -> Result<()> {
        self.trusted.trust()?;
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
    pub fn restore(&mut self) -> Result<Vec<String>> {
        if self.trusted.is_landing() {
            // A commit hook may have stashed the user's edits of the config. The next call sees to it all.
            return Ok(Vec::new());
        }
        let mut remarks = self.trusted.reconcile()?;
        if !self.project.scratch().join(ARMED).exists() {
            // With the copies gone, every pinned file would look planted.
            self.project.prepare()?;
            self.arm()?;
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
            let saved = tree::reject(&self.project, path)?;
            self.pinned.put_back(path)?;
            remarks.push(format!("{} was changed, and is put back.{saved}", self.project.stored_path(path)));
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
