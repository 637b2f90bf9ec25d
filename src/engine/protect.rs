//! What no agent may change, whichever story it is on: the backlog, progress.txt, the pinned files and the
//! run's branch. What a person commits to any of those is followed instead.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;

use super::pinned::{self, Pinned};
use super::trusted::TrustedFiles;
use crate::backlog::{Backlog, StoryKey};
use crate::base::files;
use crate::journal::{History, Watched};
use crate::settings::{CONFIG_FILE, Options, Source};
use crate::stop::{Reason, Stop};
use crate::tree::Reserved;
use crate::workspace::{CommitId, Head, Project, RepoPath, Stamp, stamp};

pub struct Protection {
    pub project: Project,
    pub watched: Watched,
    pub trusted: TrustedFiles,
    pinned: Pinned,
    /// The latest commit of the branch that has been followed.
    followed: Option<CommitId>,
    /// The branch's reflog at that time.
    followed_log: Option<Stamp>,
}

/// While this file exists, the guard's copies do. It holds the commit that they were last brought up to.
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
    // Criteria come from these too.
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
        uses_worktrees: options.git.worktree,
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
            pinned: Pinned::new(project, &watched.pinned),
            followed: stored.map(CommitId::from).or_else(|| project.head().ok()?.commit),
            followed_log: None,
            watched,
        }
    }

    /// What each tree must know of these files.
    pub fn reserved(&self) -> Result<Reserved> {
        let Watched { backlog, progress, pinned, protect, keeps_agent_commits, .. } = &self.watched;
        let is_in_tree = |path: &&String| !path.starts_with('/');
        let run_files = backlog.iter().map(|(_, path)| path).chain([progress]).filter(is_in_tree);
        let mut reserved = Reserved::new(run_files.map(|path| RepoPath::from(&**path)).collect());
        reserved.keeps_agent_commits = *keeps_agent_commits;
        let pinned = pinned.iter().filter(is_in_tree).map(|path| globset::escape(path));
        reserved.protecting(pinned.chain(protect.iter().cloned()))
    }

    /// Takes the files as they are now for the ones to put back.
    pub fn arm(&mut self) -> Result<()> {
        self.trusted.trust()?;
        self.pinned.trust()?;
        self.note_followed(self.project.head()?.commit)
    }

    fn note_followed(&mut self, commit: Option<CommitId>) -> Result<()> {
        files::store(&armed_file(&self.project), commit.as_deref().unwrap_or_default().as_bytes())?;
        self.followed = commit;
        self.followed_log = self.project.reflog_stamp(&self.project.head()?);
        Ok(())
    }

    /// Our own commit needs no following. After a kill, the reflog tells as much.
    pub fn note_own_commit(&mut self, commit: &CommitId) {
        self.followed = Some(commit.clone());
        let head = self.project.head().ok().filter(|head| head.commit == self.followed);
        self.followed_log = head.and_then(|head| self.project.reflog_stamp(&head));
    }

    /// Whether the branch has moved since the files were last put back.
    pub fn has_branch_moved(&self, head: &Head) -> bool {
        head.commit != self.followed || self.project.reflog_stamp(head) != self.followed_log
    }

    /// Makes sure that no marker of an agent's is believed in a project whose folder has been renamed within its
    /// repository. Nothing else can be put back there. `None` if the folder is where it was.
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
        Ok(!self.watched.keeps_agent_commits && self.project.has_person_left(self.watched.branch.as_ref())?)
    }

    /// What a person has done with git that the run can't follow, if anything.
    pub fn reason_to_stop(&self) -> Result<Option<Stop>> {
        if let Some(lost) = &self.trusted.lost {
            return Ok(Some(Stop::new(Reason::Blocked, lost, "Run again with the backlog that you want.")));
        }
        Ok(self.has_person_left()?.then(Stop::branch_changed))
    }

    /// Puts back whatever was changed, and says what. `died` is when the run was killed, if it was.
    pub fn restore(&mut self, history: &History, died: Option<SystemTime>) -> Result<Vec<String>> {
        self.project.ensure_present()?;
        if self.trusted.is_committing() {
            // A commit hook may have stashed the user's edits of the config. The next call sees to it all.
            return Ok(Vec::new());
        }
        if self.has_person_left()? {
            let may_have_markers = !self.watched.uses_worktrees;
            return Ok(Vec::from_iter(if may_have_markers {
                self.trusted.undo_new_markers()?
            } else {
                None
            }));
        }
        let mut remarks = self.follow_branch(history)?;
        remarks.extend(self.trusted.reconcile()?);
        if !armed_file(&self.project).exists() {
            // With the copies gone, every pinned file would look planted.
            self.project.prepare()?;
            self.arm()?;
            remarks.push("ralph-flow's own folder was deleted or left behind. Check the config and the git hooks yourself.".into());
        }
        remarks.extend(self.pinned.restore(died)?);
        Ok(remarks)
    }

    fn follow_branch(&mut self, history: &History) -> Result<Vec<String>> {
        let head = self.project.head()?;
        if head.branch != self.watched.branch
            || !self.has_branch_moved(&head)
            || !armed_file(&self.project).exists()
        {
            return Ok(Vec::new());
        }
        let mut remarks = Vec::new();
        let start = Head { branch: head.branch, commit: self.followed.clone() };
        let began =
            stamp(&armed_file(&self.project)).map(|(time, _)| time).filter(|_| self.watched.uses_worktrees);
        if let Some(began) = began
            && self.project.reclaim_from_worktrees(&start, began)?
        {
            remarks.push(
                "An agent had moved the run's branch from its worktree, and that is undone.".to_owned(),
            );
        }
        let Some(now) = self.project.head()?.commit.filter(|now| Some(now) != start.commit.as_ref()) else {
            return self.note_followed(start.commit).map(|()| remarks);
        };
        let commits = self.project.peoples_commits(&start, &now, began)?;
        for (path, commit) in commits.files.into_iter().collect::<BTreeMap<_, _>>() {
            let file = self.project.absolute(&path);
            let committed = || self.project.committed_file(&commit, &path);
            if self.trusted.covers(&file) {
                self.trusted.follow(&file, committed(), &suspects(history))?;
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
    let in_users_tree = running.filter(|it| {
        it.landing.is_some() || it.start.as_ref().is_some_and(|start| !start.slot.is_worktree())
    });
    in_users_tree.map(|record| &record.name.key).collect()
}
