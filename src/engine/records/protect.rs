//! Guarding what no agent may change, whichever story it is on: the backlog, progress.txt, the pinned files and the
//! run's branch. What a person commits to any of those is accepted rather than undone.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;

use super::pinned::{self, Pinned};
use super::trusted::TrustedFiles;
use crate::backlog::{Backlog, Editor, StoryKey};
use crate::base::files;
use crate::git::{self, CommitId, Head, Project, RepoPath};
use crate::journal::{History, Watched};
use crate::settings::{CONFIG_FILE, Options, Source};
use crate::stop::{Reason, Stop};
use crate::tree::Reserved;

pub struct Protection {
    pub project: Project,
    pub watched: Watched,
    pub trusted: TrustedFiles,
    pinned: Pinned,
    /// The branch's commit up to which people's changes have been taken into the trusted copies.
    followed: Option<CommitId>,
}

/// The file that shows that the guard's copies exist. It holds the commit that they were last brought up to.
fn armed_file(project: &Project) -> PathBuf {
    project.scratch().join("armed")
}

fn watched(options: &Options, backlog: &Backlog) -> Result<Watched> {
    let project = &options.project;
    let from_root = |glob: &String| {
        let glob = glob.trim_start_matches("./").trim_end_matches('/');
        let glob = Path::new(glob).strip_prefix(&project.dir).ok().and_then(Path::to_str).unwrap_or(glob);
        let anywhere = if glob.contains('/') { "" } else { "**/" };
        format!("{}{anywhere}{}", globset::escape(&project.prefix()), glob.trim_start_matches('/'))
    };
    // The backlog's input files are protected too, because criteria come from them.
    let inputs =
        backlog.inputs().filter_map(|path| project.relative(path)).map(|path| globset::escape(&path));
    let (backlog, keeps_agent_commits) = match &options.source {
        Source::File(format, path) => (Some((format.clone(), project.stored_path(path))), false),
        Source::Prompt { .. } => (None, !options.git.worktree),
    };
    Ok(Watched {
        backlog,
        progress: project.stored_path(&options.progress),
        pinned: pinned::paths(project).iter().map(|path| project.stored_path(path)).collect(),
        protect: options.verifying.protect.iter().map(from_root).chain(inputs).collect(),
        keeps_agent_commits,
        in_copies: options.copying().is_some(),
        branch: project.head()?.branch,
    })
}

impl Protection {
    pub fn of(options: &Options, backlog: Backlog) -> Result<Self> {
        Ok(Self::new(&options.project, watched(options, &backlog)?, backlog))
    }

    pub fn new(project: &Project, watched: Watched, backlog: Backlog) -> Self {
        let stored = std::fs::read_to_string(armed_file(project)).ok().filter(|commit| !commit.is_empty());
        Self {
            project: project.clone(),
            trusted: TrustedFiles::new(project, &watched, backlog),
            pinned: Pinned::new(project, &watched.pinned, watched.in_copies),
            followed: stored.map(CommitId::from).or_else(|| project.head().ok()?.commit),

            watched,
        }
    }

    /// The paths that every tree must treat specially: the run's own files, and the protected ones.
    pub fn reserved(&self) -> Result<Reserved> {
        let Watched { backlog, progress, pinned, protect, keeps_agent_commits, .. } = &self.watched;
        let is_in_tree = |path: &&String| !path.starts_with('/');
        let run_files = backlog.iter().map(|(_, path)| path).chain([progress]).filter(is_in_tree);
        let mut reserved = Reserved::new(run_files.map(|path| RepoPath::from(&**path)).collect());
        reserved.keeps_agent_commits = *keeps_agent_commits;
        let pinned = pinned.iter().filter(is_in_tree).map(|path| globset::escape(path));
        reserved.protecting(pinned.chain(protect.iter().cloned()))
    }

    /// Treats later changes to the user's tree as possibly an agent's. The caller must then arm the guard again.
    pub fn go_in_place(&mut self) {
        self.watched.in_copies = false;
        self.trusted.editor = Editor::Agent;
        self.pinned = Pinned::new(&self.project, &self.watched.pinned, false);
    }

    /// Keeps a copy of each guarded file as it is now, as the version to put back.
    pub fn arm(&mut self) -> Result<()> {
        self.trusted.trust()?;
        self.pinned.trust()?;
        self.note_followed(self.project.head()?.commit)
    }

    fn note_followed(&mut self, commit: Option<CommitId>) -> Result<()> {
        files::store(&armed_file(&self.project), commit.as_deref().unwrap_or_default().as_bytes())?;
        self.followed = commit;

        Ok(())
    }

    /// Notes a commit of ralph-flow's own, so that it is not taken for a person's. This is not stored, because after a
    /// kill the reflog shows whose commit it was.
    pub fn note_own_commit(&mut self, commit: &CommitId) {
        self.followed = Some(commit.clone());
    }

    /// If the project's folder has been renamed within its repository, undoes any done markers that an agent has set,
    /// and returns the remarks. Nothing else can be put back there. Returns `None` if the folder is where it was.
    pub fn follow_rename(&mut self) -> Result<Option<Vec<String>>> {
        let Some((_, path)) = &self.watched.backlog else { return Ok(None) };
        let old = self.watched.pinned.first().and_then(|config| config.strip_suffix(CONFIG_FILE));
        let Some(inside) =
            old.filter(|old| !self.project.absolute(old).is_dir()).and_then(|old| path.strip_prefix(old))
        else {
            return Ok(None);
        };
        self.trusted.move_to(self.project.dir.join(inside));
        Ok(Some(Vec::from_iter(self.trusted.undo_new_markers()?)))
    }

    /// Whether a person has switched to another branch. The files there are not the run's to write.
    pub fn has_person_left(&self) -> Result<bool> {
        let Watched { keeps_agent_commits, in_copies, branch, .. } = &self.watched;
        Ok(!keeps_agent_commits
            && self.project.head()?.branch != *branch
            && (*in_copies || !git::reflog::has_agent_switched(&self.project)))
    }

    /// The stop for something that a person has done and the run can't go on from: losing the backlog, or switching
    /// branch.
    pub fn reason_to_stop(&self) -> Result<Option<Stop>> {
        if let Some(lost) = &self.trusted.lost {
            return Ok(Some(Stop::new(Reason::Blocked, lost, "Run again with the backlog that you want.")));
        }
        let head = self.project.head()?;
        Ok(self.has_person_left()?.then(|| Stop::branch_changed(head.branch_name())))
    }

    /// Puts back whatever was changed, and returns remarks that say what. `died` is when the run was killed, if it was.
    pub fn restore(&mut self, history: &History, died: Option<SystemTime>) -> Result<Vec<String>> {
        self.project.ensure_present()?;
        if self.trusted.is_committing() {
            // A commit hook may have stashed the user's edits of the config, so all checking waits for the next call.
            return Ok(Vec::new());
        }
        if self.has_person_left()? {
            let remark = if self.watched.in_copies { None } else { self.trusted.undo_new_markers()? };
            return Ok(Vec::from_iter(remark));
        }
        let mut remarks = self.follow_branch(history)?;
        remarks.extend(self.trusted.reconcile()?);
        if !armed_file(&self.project).exists() {
            // The guard's copies are gone, so every pinned file would look as if an agent had added it.
            self.project.prepare()?;
            self.arm()?;
            remarks.push("ralph-flow's own folder was deleted or left behind. Check the config and the git hooks yourself.".into());
        }
        remarks.extend(self.pinned.restore(died)?);
        Ok(remarks)
    }

    /// Takes what people have committed to the guarded files since the last look into the trusted copies.
    fn follow_branch(&mut self, history: &History) -> Result<Vec<String>> {
        let head = self.project.head()?;
        if head.branch != self.watched.branch
            || head.commit == self.followed
            || !armed_file(&self.project).exists()
        {
            return Ok(Vec::new());
        }
        let mut remarks = Vec::new();
        let start = Head { branch: head.branch, commit: self.followed.clone() };

        let Some(now) = head.commit else { return Ok(remarks) };
        let commits = git::reflog::peoples_commits(&self.project, &start, &now)?;
        for (path, commit) in commits.files.into_iter().collect::<BTreeMap<_, _>>() {
            let file = self.project.absolute(&path);
            let committed = || git::branch::committed_file(&self.project, &commit, &path);
            if self.trusted.covers(&file) {
                remarks.extend(self.trusted.follow(&file, committed(), &suspects(history))?);
            } else if self.pinned.covers(&file) && std::fs::read(&file).ok() == committed() {
                self.pinned.trust_file(&file)?;
            }
        }
        self.note_followed(commits.tip)?;
        Ok(remarks)
    }
}

/// The stories whose marker in the user's tree may have been set by an agent, or for a commit that failed.
fn suspects(history: &History) -> Vec<&StoryKey> {
    let running = history.in_progress().filter(|record| record.is_running());
    let in_users_tree = running
        .filter(|it| it.landing.is_some() || it.start.as_ref().is_some_and(|start| !start.slot.is_copy()));
    in_users_tree.map(|record| &record.name.key).collect()
}
