//! The backlog file and progress.txt, each beside a trusted copy that no agent writes.
//!
//! The copy is written first. So after a crash, the file is restored from it like any other damage.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::backlog::{self, Backlog, Format, Reconciled, Story, StoryKey};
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
    commit: Option<PendingCommit>,
    /// Why the backlog's file is no longer looked after, if a person's commit has removed or broken it.
    pub lost: Option<String>,
}

/// A story that is marked, and whose commit is being made. Meanwhile neither file is read or written: a
/// commit hook may have stashed them, and may take any change for its own doing.
struct PendingCommit {
    story: StoryKey,
    /// What its marker said before, if that was something else.
    was_done: Option<bool>,
    /// The length of its progress entry.
    appended: u64,
}

/// Outside git, our own folder does not move with the project, so a second copy lies beside the journal.
fn backlog_copies(project: &Project) -> Vec<PathBuf> {
    let mut copies =
        vec![project.scratch().join("trusted-backlog"), project.journal().with_file_name("trusted-backlog")];
    copies.dedup();
    copies
}

/// The backlog as a killed run last trusted it.
pub fn load_copy(project: &Project, format: &Format, path: &str) -> Option<Backlog> {
    let load =
        |copy: &PathBuf| Backlog::parse(format, &project.absolute(path), &files::read(copy).ok()?).ok();
    backlog_copies(project).iter().find_map(load)
}

impl TrustedFiles {
    pub fn new(project: &Project, watched: &Watched, backlog: Backlog) -> Self {
        Self {
            project: project.clone(),
            backlog,
            file: watched.backlog.as_ref().map(|(format, path)| (format.clone(), project.absolute(path))),
            progress: ProgressFile::new(project, project.absolute(&watched.progress)),
            commit: None,
            lost: None,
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
        self.store_copies(&self.backlog.bytes())?;
        self.progress.trust()
    }

    fn store_copies(&self, bytes: &[u8]) -> Result<()> {
        backlog_copies(&self.project).iter().try_for_each(|copy| files::store(copy, bytes))
    }

    pub fn move_to(&mut self, path: PathBuf) {
        self.file = self.file.take().map(|(format, _)| (format, path));
    }

    pub fn covers(&self, path: &Path) -> bool {
        path == self.progress.path || self.backlog_path_of(path).is_some()
    }

    /// Where the backlog is, if this is its file or one of them.
    fn backlog_path_of(&self, file: &Path) -> Option<PathBuf> {
        self.file().map(|(_, path)| path).filter(|path| self.backlog.has_file(path, file))
    }

    /// Takes the version that a person has committed for the truth. `None` means that they removed the file.
    ///
    /// If it has one of the `suspects` newly done, they have committed somebody else's markers along with their
    /// own work, and no new marker is believed.
    pub fn follow(&mut self, file: &Path, committed: Option<Vec<u8>>, suspects: &[&StoryKey]) -> Result<()> {
        let Some(path) = &self.backlog_path_of(file) else {
            return self.progress.trust_committed(&committed.unwrap_or_default());
        };
        let Some(Ok(mut backlog)) = self
            .backlog
            .bytes_with(file, committed.as_deref())
            .map(|bytes| self.backlog.other_version(path, &bytes))
        else {
            let name = self.project.stored_path(path);
            self.lost = Some(format!("Somebody's commit has removed {name}, or left it unable to load."));
            self.file = None;
            return backlog_copies(&self.project).iter().try_for_each(|copy| files::remove(copy));
        };
        let newly_done = self.newly_done_in(&backlog);
        if newly_done.iter().any(|key| suspects.contains(&key)) {
            newly_done.iter().try_for_each(|key| backlog.mark(key, false))?;
        }
        self.backlog.update(backlog);
        self.store_copies(&self.backlog.bytes())
    }

    fn newly_done_in(&self, other: &Backlog) -> Vec<StoryKey> {
        let is_open = |story: &Story| {
            self.backlog.by_key(&story.key).is_some_and(|ours| !ours.done && ours.title == story.title)
        };
        other
            .stories
            .iter()
            .filter(|story| story.done && is_open(story))
            .map(|story| story.key.clone())
            .collect()
    }

    /// On another branch the file is not ours to put back. But a switch takes an agent's markers along.
    pub fn undo_new_markers(&self) -> Result<Option<String>> {
        let Some((format, path)) = self.file() else { return Ok(None) };
        let Ok(mut on_disk) = Backlog::load(&format, &path) else { return Ok(None) };
        let name = self.project.stored_path(&path);
        let head = self.project.head()?.commit;
        let mut committed: HashMap<PathBuf, Option<Backlog>> = HashMap::new();
        let version = |file: &PathBuf| {
            let content = self.project.committed_file(head.as_ref()?, &self.project.stored_path(file))?;
            on_disk.other_version(&path, &on_disk.bytes_with(file, Some(&content))?).ok()
        };
        let mut keys = self.newly_done_in(&on_disk);
        keys.retain(|key| {
            let committed = committed.entry(on_disk.file_of(&path, key)).or_insert_with_key(version);
            !committed.as_ref().and_then(|it| it.by_key(key)).is_some_and(|story| story.done)
        });
        if keys.is_empty() {
            return Ok(None);
        }
        keys.iter().try_for_each(|key| on_disk.mark(key, false))?;
        format.write_bytes(&path, &on_disk.bytes())?;
        Ok(Some(format!(
            "The done marker of {} in {name} was changed, and is put back.",
            text::listed(&keys, 5)
        )))
    }

    /// Reads the backlog file afresh, for when only people can have changed it.
    pub fn reload(&mut self) -> Result<()> {
        if let Some((format, path)) = self.file() {
            self.backlog.update(Backlog::load(&format, &path)?);
        }
        Ok(())
    }

    /// Undoes what may not be done to the two files, and says what that was.
    pub fn reconcile(&mut self) -> Result<Vec<String>> {
        let remarks = self.reconcile_backlog()?.into_iter().chain(self.progress.reconcile()?).collect();
        self.progress.append_waiting().map(|()| remarks)
    }

    fn reconcile_backlog(&mut self) -> Result<Option<String>> {
        let Some((format, path)) = self.file() else { return Ok(None) };
        let name = path.file_name().unwrap_or_default().display();
        let on_disk = format.read_bytes(&path).ok();
        match self.backlog.reconcile(&path, on_disk.as_deref()) {
            Reconciled::Unchanged => Ok(None),
            Reconciled::Edited { backlog, unmarked } => {
                self.backlog.update(backlog);
                self.save(on_disk.as_deref())?;
                let ids = text::listed(&unmarked, 5);
                Ok((!unmarked.is_empty())
                    .then(|| format!("The done marker of {ids} in {name} was changed, and is put back.")))
            }
            Reconciled::Rejected(why) => {
                let mut saved = String::new();
                for file in self.backlog.in_the_way(&path) {
                    saved += &tree::reject(&self.project, &file)?;
                    if file != path || format == Format::BacklogMd {
                        files::remove(&file)?;
                    }
                }
                self.save(None)?;
                Ok(Some(format!("{name} is put back, because {why}.{saved}")))
            }
        }
    }

    /// Takes over an edit of a worktree's copy of one of the files, and says whether it could. `None` means
    /// that it must be offered again when the commit has ended.
    pub fn adopt(&mut self, edit: &SharedEdit) -> Result<Option<bool>> {
        let path = self.project.absolute(&edit.path);
        if path == self.progress.path {
            let added = edit.new.strip_prefix(&edit.old).filter(|added| !added.is_empty());
            return Ok(Some(added.map(|added| self.append(added)).transpose()?.is_some()));
        }
        let Some(backlog) = self.with_edit(&path, edit) else { return Ok(Some(false)) };
        if self.is_committing() {
            return Ok(None);
        }
        self.replace(backlog).map(|()| Some(true))
    }

    /// Writes a later version of the backlog.
    pub fn replace(&mut self, backlog: Backlog) -> Result<()> {
        self.backlog.update(backlog);
        self.save(None)
    }

    pub fn hand_over(&mut self, story: Story) {
        self.backlog.hand_over(story);
    }

    /// The backlog with a worktree's edit, if that is allowed and changes more than done markers.
    fn with_edit(&self, file: &Path, edit: &SharedEdit) -> Option<Backlog> {
        let path = &self.backlog_path_of(file)?;
        let with_our_markers = |text: &str| match self
            .backlog
            .reconcile(path, self.backlog.bytes_with(file, Some(text.as_bytes())).as_deref())
        {
            Reconciled::Unchanged => Some(self.backlog.clone()),
            Reconciled::Edited { backlog, .. } => Some(backlog),
            Reconciled::Rejected(_) => None,
        };
        // If the real file has had other edits meanwhile, this one would wipe them out.
        with_our_markers(&edit.old).filter(|old| old.bytes() == self.backlog.bytes())?;
        with_our_markers(&edit.new).filter(|new| new.bytes() != self.backlog.bytes())
    }

    fn save(&self, on_disk: Option<&[u8]>) -> Result<()> {
        let Some((format, path)) = &self.file else { return Ok(()) };
        let bytes = self.backlog.bytes();
        self.store_copies(&bytes)?;
        if self.backlog.is_used_up() {
            backlog::remove_handoff(path)
        } else if on_disk == Some(&bytes) {
            Ok(())
        } else {
            format.write_bytes(path, &bytes)
        }
    }

    pub fn mark(&mut self, story: &StoryKey, done: bool) -> Result<()> {
        self.backlog.mark(story, done)?;
        self.save(None)
    }

    /// Takes a marker back after a switch of branch has taken it along.
    pub fn unmark_elsewhere(&mut self, story: &StoryKey) -> Result<()> {
        self.backlog.mark(story, false)?;
        self.store_copies(&self.backlog.bytes())?;
        self.undo_new_markers().map(drop)
    }

    /// Adds a line of notes to the backlog, which the next marker takes to the disk.
    pub fn note(&mut self, line: &str) {
        self.backlog.note(line);
    }

    pub fn append(&self, entry: &str) -> Result<()> {
        if self.is_committing() {
            self.progress.append_later(entry)
        } else {
            self.progress.append(entry).map(drop)
        }
    }

    pub fn is_committing(&self) -> bool {
        self.commit.is_some()
    }

    /// Marks the story and appends its entry, so that its commit can hold both.
    pub fn begin_commit(&mut self, story: &StoryKey, done: bool, entry: &str) -> Result<()> {
        let was_done =
            self.backlog.by_key(story).map(|story| story.done).filter(|was_done| *was_done != done);
        self.mark(story, done)?;
        let appended = self.progress.append(entry)?;
        self.commit = Some(PendingCommit { story: story.clone(), was_done, appended });
        Ok(())
    }

    /// The same where a killed run may have done some of that.
    pub fn begin_commit_again(&mut self, story: &StoryKey, entry: &str) -> Result<()> {
        self.mark(story, true)?;
        let appended = if self.progress.ends_with(entry) { 0 } else { self.progress.append(entry)? };
        self.commit = Some(PendingCommit { story: story.clone(), was_done: Some(false), appended });
        Ok(())
    }

    /// Takes the entry back if the story has not landed. Gives the story and its earlier marker if that must be
    /// put back too, which is for after the files have been reconciled.
    pub fn end_commit(&mut self, has_landed: bool) -> Result<Option<(StoryKey, bool)>> {
        let Some(commit) = self.commit.take().filter(|_| !has_landed) else { return Ok(None) };
        self.progress.retract(commit.appended)?;
        Ok(commit.was_done.map(|was_done| (commit.story, was_done)))
    }
}
