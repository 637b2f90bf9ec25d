//! The backlog file and progress.txt, each beside a trusted copy that no agent writes.
//!
//! The copy is written first. So after a crash, the file is restored from it like any other damage.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::backlog::{self, Backlog, Format, Reconciled, StoryKey};
use crate::base::{files, text};
use crate::journal::Watched;
use crate::progress::ProgressFile;
use crate::tree::{self, SharedEdit};
use crate::workspace::Project;

pub struct TrustedFiles {
    project: Project,
    backlog: Backlog,
    file: Option<(Format, PathBuf)>,
    progress: ProgressFile,
    landing: Option<Landing>,
}

/// A story that is marked, and whose commit is being made. Meanwhile neither file is read or written: a
/// commit hook may have stashed them, and may take any change for its own doing.
struct Landing {
    story: StoryKey,
    /// Whether a person had approved it, which a refused commit must not undo.
    was_done: bool,
    /// The length of its progress entry.
    appended: u64,
    /// The entries of other stories.
    waiting: Vec<String>,
}

pub fn backlog_copy(project: &Project) -> PathBuf {
    project.scratch().join("trusted-backlog")
}

impl TrustedFiles {
    pub fn new(project: &Project, watched: &Watched, backlog: Backlog) -> Self {
        Self {
            project: project.clone(),
            backlog,
            file: watched.backlog.as_ref().map(|(format, path)| (*format, project.absolute(path))),
            progress: ProgressFile::new(project, project.absolute(&watched.progress)),
            landing: None,
        }
    }

    pub fn backlog(&self) -> &Backlog {
        &self.backlog
    }

    /// The backlog's file, unless it has none or no longer needs it.
    fn file(&self) -> Option<(Format, PathBuf)> {
        self.file.clone().filter(|_| !self.backlog.is_used_up())
    }

    /// Takes the backlog in memory, and progress.txt as it is, for the truth.
    pub fn trust(&self) -> Result<()> {
        files::store(&backlog_copy(&self.project), &self.backlog.bytes())?;
        self.progress.trust()
    }

    /// Reads the backlog file afresh, for when only people can have changed it.
    pub fn reload(&mut self) -> Result<()> {
        if let Some((format, path)) = self.file() {
            self.backlog = Backlog::load(format, &path)?;
        }
        Ok(())
    }

    /// Undoes what may not be done to the two files, and says what that was.
    pub fn reconcile(&mut self) -> Result<Vec<String>> {
        if self.is_landing() {
            return Ok(Vec::new());
        }
        Ok(self.reconcile_backlog()?.into_iter().chain(self.progress.reconcile()?).collect())
    }

    fn reconcile_backlog(&mut self) -> Result<Option<String>> {
        let Some((_, path)) = self.file() else { return Ok(None) };
        let name = path.file_name().unwrap_or_default().display();
        let on_disk = files::read(&path).ok();
        match self.backlog.reconcile(&path, on_disk.as_deref()) {
            Reconciled::Unchanged => Ok(None),
            Reconciled::Edited { backlog, unmarked } => {
                self.backlog = backlog;
                self.save(on_disk.as_deref())?;
                let ids = text::listed(&unmarked, 5);
                Ok((!unmarked.is_empty())
                    .then(|| format!("The done marker of {ids} in {name} was changed, and is put back.")))
            }
            Reconciled::Rejected(why) => {
                let saved = tree::reject(&self.project, &path)?;
                self.save(None)?;
                Ok(Some(format!("{name} is put back, because {why}.{saved}")))
            }
        }
    }

    /// Takes over an edit of a worktree's copy of one of the files, and says whether it could. `None` means
    /// that it must be offered again when the landing has ended.
    pub fn adopt(&mut self, edit: &SharedEdit) -> Result<Option<bool>> {
        let path = self.project.absolute(&edit.path);
        if path == self.progress.path {
            let added = edit.new.strip_prefix(&edit.old).filter(|added| !added.is_empty());
            return Ok(Some(added.map(|added| self.append(added.to_owned())).transpose()?.is_some()));
        }
        let Some(backlog) = self.with_edit(&path, edit) else { return Ok(Some(false)) };
        if self.is_landing() {
            return Ok(None);
        }
        self.backlog = backlog;
        self.save(None).map(|()| Some(true))
    }

    /// The backlog with a worktree's edit, if that is allowed and changes more than done markers.
    fn with_edit(&self, path: &Path, edit: &SharedEdit) -> Option<Backlog> {
        self.file.as_ref().filter(|(_, file)| file == path)?;
        let with_our_markers = |text: &str| match self.backlog.reconcile(path, Some(text.as_bytes())) {
            Reconciled::Unchanged => Some(self.backlog.clone()),
            Reconciled::Edited { backlog, .. } => Some(backlog),
            Reconciled::Rejected(_) => None,
        };
        // If the real file has had other edits meanwhile, this one would wipe them out.
        with_our_markers(&edit.old).filter(|old| old.bytes() == self.backlog.bytes())?;
        with_our_markers(&edit.new).filter(|new| new.bytes() != self.backlog.bytes())
    }

    fn save(&self, on_disk: Option<&[u8]>) -> Result<()> {
        let Some((_, path)) = &self.file else { return Ok(()) };
        let bytes = self.backlog.bytes();
        files::store(&backlog_copy(&self.project), &bytes)?;
        if self.backlog.is_used_up() {
            backlog::remove_handoff(path)
        } else if on_disk == Some(&bytes) {
            Ok(())
        } else {
            files::replace(path, &bytes)
        }
    }

    pub fn mark(&mut self, story: &StoryKey, done: bool) -> Result<()> {
        self.backlog.mark(story, done)?;
        self.save(None)
    }

    /// Adds a line of notes to the backlog, which the next marker takes to the disk.
    pub fn note(&mut self, line: &str) {
        self.backlog.note(line);
    }

    pub fn append(&mut self, entry: String) -> Result<()> {
        match &mut self.landing {
            Some(landing) => landing.waiting.push(entry),
            None => _ = self.progress.append(&entry)?,
        }
        Ok(())
    }

    pub fn is_landing(&self) -> bool {
        self.landing.is_some()
    }

    /// Marks the story and appends its entry, so that its commit can hold both.
    pub fn begin_landing(&mut self, story: &StoryKey, entry: &str) -> Result<()> {
        let was_done = self.backlog.by_key(story).is_some_and(|story| story.done);
        self.mark(story, true)?;
        let appended = self.progress.append(entry)?;
        self.landing = Some(Landing { story: story.clone(), was_done, appended, waiting: Vec::new() });
        Ok(())
    }

    /// The same where a killed run may have done some of that.
    pub fn begin_landing_again(&mut self, story: &StoryKey, entry: &str) -> Result<()> {
        self.mark(story, true)?;
        let appended = if self.progress.ends_with(entry) { 0 } else { self.progress.append(entry)? };
        self.landing = Some(Landing { story: story.clone(), was_done: false, appended, waiting: Vec::new() });
        Ok(())
    }

    /// Takes the marker and the entry back if the story has not landed, so that no false pass is on record.
    /// Says what had to be undone in the two files.
    pub fn end_landing(&mut self, has_landed: bool) -> Result<Vec<String>> {
        let Some(landing) = self.landing.take() else { return Ok(Vec::new()) };
        if has_landed && landing.waiting.is_empty() {
            return Ok(Vec::new());
        }
        if !has_landed {
            self.progress.retract(landing.appended)?;
        }
        let remarks = self.reconcile()?;
        if !has_landed {
            self.mark(&landing.story, landing.was_done)?;
        }
        landing.waiting.into_iter().try_for_each(|entry| self.append(entry))?;
        Ok(remarks)
    }
}
