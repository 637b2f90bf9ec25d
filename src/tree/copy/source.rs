//! The user's tree as the source of copies, and where those are kept.

use std::fs::DirBuilder;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use anyhow::{Context, Result};
use globset::{GlobBuilder, GlobSet};

use crate::base::{files, text};
use crate::git::{self, Project};

/// What goes into a copy.
#[derive(Default)]
pub struct Copying {
    /// The paths and patterns of the `copy` key, which are taken whatever their size.
    pub named: Vec<String>,
    /// Whether a project that is too large is copied without its largest ignored files, where there is no other way to
    /// go on.
    pub may_leave_data: bool,
    /// Whether the user's uncommitted work stays out, because the copy's files go to other machines.
    pub only_commits: bool,
}

pub struct CopySource {
    pub(super) users: Project,
    pub(super) copying: Copying,
    /// Counts the landings, and is locked during one. The user's tree then holds half of a landing, and a hook may have
    /// stashed their work.
    landings: RwLock<u64>,
}

/// Beside the copies, this file names the git directory that they belong to.
const OWNER: &str = "owner";

/// The folder for a project's copies. It is outside every folder that a check may write to.
fn usual_folder(project: &Project) -> PathBuf {
    let configured = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let home = || std::env::home_dir().filter(|home| home.is_dir()).map(|home| home.join(".local/state"));
    let state = files::resolved(&configured.or_else(home).unwrap_or_else(std::env::temp_dir));
    state.join("ralph-flow").join(text::digest(project.git_dir().as_os_str().as_bytes()))
}

/// In the project, this file names the folder of its copies. It moves with the project.
fn record(project: &Project) -> PathBuf {
    project.own_folder().join("copies")
}

fn read_path(file: &Path) -> Option<PathBuf> {
    Some(std::ffi::OsStr::from_bytes(&std::fs::read(file).ok()?).into())
}

pub(super) fn pin_name(number: &str) -> String {
    format!("copy-{number}")
}

impl CopySource {
    pub fn new(users: &Project, copying: Copying) -> Self {
        Self { users: users.clone(), copying, landings: RwLock::default() }
    }

    /// Keeps copies from reading the user's tree for as long as the result lives.
    pub fn hold_for_landing(&self) -> RwLockWriteGuard<'_, u64> {
        let mut landings = self.landings.write().unwrap_or_else(PoisonError::into_inner);
        *landings += 1;
        landings
    }

    pub(super) fn wait_for_landing(&self) -> RwLockReadGuard<'_, u64> {
        self.landings.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits a moment for a landing to end, and says whether it is still going on.
    pub(super) fn is_landing_slowly(&self) -> bool {
        (0..40).all(|_| {
            let is_landing = self.landings.try_read().is_err();
            if is_landing {
                std::thread::sleep(std::time::Duration::from_millis(25));
            }
            is_landing
        })
    }

    /// Matches the paths from the root that the `copy` key names, and all that is under them.
    pub(super) fn named(&self) -> Result<GlobSet> {
        let mut named = GlobSet::builder();
        for pattern in &self.copying.named {
            let path =
                self.users.relative(&files::resolved(&self.users.dir.join(pattern))).unwrap_or_default();
            for glob in [format!("{path}/**"), path.to_string()] {
                let glob = GlobBuilder::new(&glob).literal_separator(true).build();
                named
                    .add(glob.context("`copy` in ralph-flow.toml takes paths, or patterns such as '.env*'")?);
            }
        }
        Ok(named.build()?)
    }

    /// The folder of the copies, if they would not be inside the project.
    pub(super) fn folder(&self) -> Option<PathBuf> {
        Some(usual_folder(&self.users)).filter(|folder| !folder.starts_with(&self.users.root))
    }

    /// Creates the folder of the copies, and records whose it is. Copies hold secrets, so only their owner may enter
    /// it.
    pub(super) fn claim(&self, folder: &Path) -> Result<()> {
        if read_path(&record(&self.users)).as_deref() != Some(folder) || !folder.join(OWNER).exists() {
            let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
            made.with_context(|| {
                format!("cannot create {}; set XDG_STATE_HOME, or pass --in-place", folder.display())
            })?;
            files::store(&folder.join(OWNER), self.users.git_dir().as_os_str().as_bytes())?;
            files::store(&record(&self.users), folder.as_os_str().as_bytes())?;
        }
        Ok(())
    }

    /// The folder that holds this project's copies. In a duplicate of the project, the record names the original's.
    pub(super) fn recorded_folder(project: &Project) -> Option<PathBuf> {
        let is_ours = |owner: PathBuf| owner == project.git_dir() || !owner.exists();
        read_path(&record(project)).filter(|folder| read_path(&folder.join(OWNER)).is_some_and(is_ours))
    }

    pub fn has_copies(project: &Project) -> bool {
        Self::recorded_folder(project).is_some()
    }

    /// Removes the project's copies. What a story left in them must be stored first.
    pub fn remove_copies(project: &Project) -> Result<()> {
        if let Some(folder) = Self::recorded_folder(project) {
            for copy in files::entries(&folder).iter().filter(|copy| copy.is_dir()) {
                git::pins::set_commit(
                    project,
                    &pin_name(&copy.file_name().unwrap_or_default().to_string_lossy()),
                    None,
                )?;
                files::remove(copy)?;
            }
            files::remove(&folder)?;
        }
        files::remove(&record(project))
    }

    /// Removes the copies of a project that has moved, since they hold its old path. Moves aside those of another
    /// repository that was here before, and says where to if a story was at work in one.
    pub fn remove_stale_copies(project: &Project) -> Result<Option<PathBuf>> {
        let usual = usual_folder(project);
        if Self::recorded_folder(project).as_ref() == Some(&usual) {
            return Ok(None);
        }
        Self::remove_copies(project)?;
        if !files::entries(&usual).iter().any(|copy| copy.join(WORK_FILE).exists()) {
            return files::remove(&usual).map(|()| None);
        }
        let aside =
            usual.with_extension(chrono::Local::now().format("orphaned-%Y%m%d-%H%M%S%3f").to_string());
        files::rename(&usual, &aside).map(|()| Some(aside))
    }
}

/// The file that holds a copy's `LastSeenWork` for as long as a run is using the copy.
pub(super) const WORK_FILE: &str = "work.json";
