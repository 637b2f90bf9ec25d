//! The backlog file and progress.txt, each beside a trusted copy that no agent writes.
//!
//! The trusted copy is always written first. A file that a crash has left behind its copy is then restored like any
//! other damaged one.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

use crate::backlog::{self, Backlog, Editor, Format, Reconciled, Story, StoryKey};
use crate::base::{files, secrets, text};
use crate::git::{self, Project};
use crate::journal::Watched;
use crate::progress::ProgressFile;
use crate::tree::{self, SharedEdit};

pub struct TrustedFiles {
    project: Project,
    backlog: Backlog,
    file: Option<(Format, PathBuf)>,
    progress: ProgressFile,
    commit: Option<PendingCommit>,
    /// Who is taken to have edited the two files.
    pub editor: Editor,
    /// How often the backlog has been changed by somebody else.
    edits: u64,
    /// Why the run can't go on with the backlog's file, if a person has removed or broken it.
    pub lost: Option<String>,
}

/// A story that is marked, and whose commit is being made. Meanwhile neither file is read or written: a
/// commit hook may have stashed them, and may take any change for its own doing.
struct PendingCommit {
    story: StoryKey,
    /// What the story's done marker said before, if the commit changes it.
    was_done: Option<bool>,
    /// The length of its progress entry.
    appended: u64,
}

/// Where the backlog's trusted copies are. Outside git, ralph-flow's own folder does not move with the project, so a
/// second copy lies beside the journal.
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
            editor: if watched.in_copies { Editor::User } else { Editor::Agent },
            edits: 0,
            lost: None,
        }
    }

    pub fn edits(&self) -> u64 {
        self.edits
    }

    pub fn backlog(&self) -> &Backlog {
        &self.backlog
    }

    /// The backlog's file, unless it has none or no longer needs it.
    fn file(&self) -> Option<(Format, PathBuf)> {
        self.file.clone().filter(|_| !self.backlog.is_used_up())
    }

    /// Stores the backlog in memory, and progress.txt as it is on disk, as the trusted copies.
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

    /// The backlog's path, if `file` is the backlog's file or one of its files.
    fn backlog_path_of(&self, file: &Path) -> Option<PathBuf> {
        self.file().map(|(_, path)| path).filter(|path| self.backlog.has_file(path, file))
    }

    /// Trusts the version of `file` that a person has committed. `None` means that they removed the file.
    ///
    /// If that version marks one of the `suspects` done, the person has committed somebody else's markers along with
    /// their own work, and no new marker is believed.
    pub fn follow(
        &mut self,
        file: &Path,
        committed: Option<Vec<u8>>,
        suspects: &[&StoryKey],
    ) -> Result<Vec<String>> {
        let Some(path) = &self.backlog_path_of(file) else {
            return self.progress.trust_committed(&committed.unwrap_or_default()).map(|()| Vec::new());
        };
        let Some(Ok(mut backlog)) = self
            .backlog
            .bytes_with(file, committed.as_deref())
            .map(|bytes| self.backlog.other_version(path, &bytes))
        else {
            let name = self.project.stored_path(path);
            self.lost = Some(format!("Somebody's commit has removed {name}, or left it unable to load."));
            self.file = None;
            return backlog_copies(&self.project)
                .iter()
                .try_for_each(|copy| files::remove(copy))
                .map(|()| Vec::new());
        };
        let newly_done = self.newly_done_in(&backlog);
        if newly_done.iter().any(|key| suspects.contains(&key)) {
            newly_done.iter().try_for_each(|key| backlog.mark(key, false))?;
        }
        self.edits += 1;
        let remarks = self.backlog.lost_terms(&backlog);
        self.backlog.update(backlog);
        self.store_copies(&self.backlog.bytes()).map(|()| remarks)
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

    /// Undoes only the new, uncommitted done markers in the file on disk. On another branch the file is not the run's
    /// to put back, but a switch of branch takes an agent's markers along.
    pub fn undo_new_markers(&self) -> Result<Option<String>> {
        let Some((format, path)) = self.file() else { return Ok(None) };
        let Ok(mut on_disk) = Backlog::load(&format, &path) else { return Ok(None) };
        let name = self.project.stored_path(&path);
        let head = self.project.head()?.commit;
        let mut committed: HashMap<PathBuf, Option<Backlog>> = HashMap::new();
        let version = |file: &PathBuf| {
            let content =
                git::branch::committed_file(&self.project, head.as_ref()?, &self.project.stored_path(file))?;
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
        let remarks = self
            .reconcile_backlog()?
            .into_iter()
            .chain(self.progress.reconcile(self.editor == Editor::Agent)?)
            .collect();
        self.progress.append_waiting().map(|()| remarks)
    }

    fn reconcile_backlog(&mut self) -> Result<Vec<String>> {
        let Some((format, path)) = self.file() else { return Ok(Vec::new()) };
        let name = path.file_name().unwrap_or_default().display();
        let read = || {
            let on_disk = format.read_bytes(&path).ok();
            let masked = on_disk
                .as_ref()
                .filter(|_| self.editor == Editor::Agent)
                .and_then(|bytes| self.masked(bytes));
            (self.backlog.reconcile(&path, masked.as_deref().or(on_disk.as_deref()), self.editor), on_disk)
        };
        let (mut reconciled, mut on_disk) = read();
        // An editor or a git command may be in the middle of writing the file.
        for _ in 0..20 {
            if self.editor == Editor::User
                && self.lost.is_none()
                && matches!(reconciled, Reconciled::Rejected(_))
            {
                std::thread::sleep(Duration::from_millis(50));
                (reconciled, on_disk) = read();
            }
        }
        self.lost = None;
        match reconciled {
            Reconciled::Unchanged => Ok(Vec::new()),
            Reconciled::Edited { backlog, unmarked } => {
                self.edits += 1;
                let mut remarks = self.backlog.lost_terms(&backlog);
                self.backlog.update(backlog);
                self.save(on_disk.as_deref())?;
                let ids = text::listed(&unmarked, 5);
                if !unmarked.is_empty() {
                    remarks.push(format!("The done marker of {ids} in {name} was changed, and is put back."));
                }
                Ok(remarks)
            }
            Reconciled::Rejected(why) if self.editor == Editor::User => {
                self.lost = Some(format!("{name} can't be used, because {why}."));
                Ok(Vec::new())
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
                Ok(vec![format!("{name} is put back, because {why}.{saved}")])
            }
        }
    }

    /// An agent's version of the backlog with the secrets that it has added masked. `None` if it has added none.
    fn masked(&self, version: &[u8]) -> Option<Vec<u8>> {
        let text = str::from_utf8(version).ok().filter(|_| !secrets::added(b"", version).is_empty())?;
        Some(secrets::mask_added(&self.backlog.bytes(), text.to_owned()).into())
    }

    /// Takes over an edit that an agent has made to the backlog or progress.txt in a copy, and says whether it could.
    /// `None` means that the edit must be offered again when the commit has ended.
    pub fn adopt(&mut self, edit: &SharedEdit) -> Result<Option<bool>> {
        let path = self.project.absolute(&edit.path);
        if path == self.progress.path {
            return match edit.new.strip_prefix(&edit.old) {
                Some("") => Ok(Some(false)),
                Some(added) => self.append(added).map(|()| Some(true)),
                None if self.is_committing() => Ok(None),
                None => self.progress.insert(&edit.old, &edit.new).map(Some),
            };
        }
        let Some(backlog) = self.with_edit(&path, edit).filter(|_| self.lost.is_none()) else {
            return Ok(Some(false));
        };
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

    /// The backlog with a copy's edit, if that is allowed and changes more than done markers.
    fn with_edit(&self, file: &Path, edit: &SharedEdit) -> Option<Backlog> {
        let path = &self.backlog_path_of(file)?;
        let with_our_markers = |text: &str| match self.backlog.reconcile(
            path,
            self.backlog.bytes_with(file, Some(text.as_bytes())).as_deref(),
            Editor::Agent,
        ) {
            Reconciled::Unchanged => Some(self.backlog.clone()),
            Reconciled::Edited { backlog, .. } => Some(backlog),
            Reconciled::Rejected(_) => None,
        };
        // If the real file has had other edits meanwhile, this one would wipe them out.
        with_our_markers(&edit.old).filter(|old| old.bytes() == self.backlog.bytes())?;
        with_our_markers(&secrets::mask_added(edit.old.as_bytes(), edit.new.clone()))
            .filter(|new| new.bytes() != self.backlog.bytes())
    }

    fn save(&self, on_disk: Option<&[u8]>) -> Result<()> {
        let Some((format, path)) = &self.file else { return Ok(()) };
        let bytes = self.backlog.bytes();
        self.store_copies(&bytes)?;
        if self.backlog.is_used_up() {
            backlog::remove_handoff(path)
        } else if on_disk == Some(&bytes) || self.lost.is_some() {
            // Either the file is up to date, or it does not load and so is the user's edit in progress.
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

    /// Adds a line of notes to the backlog in memory. It reaches the disk when the next done marker is written.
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

    /// Does what [`Self::begin_commit`] does, for a landing of which a killed run may have done a part.
    pub fn begin_commit_again(&mut self, story: &StoryKey, entry: &str) -> Result<()> {
        self.mark(story, true)?;
        let appended = if self.progress.ends_with(entry) { 0 } else { self.progress.append(entry)? };
        self.commit = Some(PendingCommit { story: story.clone(), was_done: Some(false), appended });
        Ok(())
    }

    /// Takes the progress entry back if the story has not landed. Returns the story and its earlier marker if that must
    /// be put back too, which the caller does after it has reconciled the files.
    pub fn end_commit(&mut self, has_landed: bool) -> Result<Option<(StoryKey, bool)>> {
        let Some(commit) = self.commit.take().filter(|_| !has_landed) else { return Ok(None) };
        self.progress.retract(commit.appended)?;
        Ok(commit.was_done.map(|was_done| (commit.story, was_done)))
    }
}
