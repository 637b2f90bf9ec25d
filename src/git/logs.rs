//! The folders that hold each run's logs.

use std::path::{Path, PathBuf};

use super::Project;
use crate::base::files;

/// How many runs' logs are kept.
const KEPT_RUNS: usize = 20;

/// Whether the file is among the logs. A link there that leads somewhere else does not count.
pub fn is_log(project: &Project, file: &Path) -> bool {
    [project.logs(), project.logs_in_tree()]
        .iter()
        .any(|logs| files::resolved(file).starts_with(files::resolved(logs)))
}

/// Names the folder for a run that starts now, and removes the oldest.
pub fn new_folder(project: &Project) -> PathBuf {
    let mut earlier = files::entries(&project.logs());
    earlier.retain(|path| {
        path.is_dir() && path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"20"))
    });
    for old in earlier.iter().rev().skip(KEPT_RUNS - 1) {
        let _ = files::remove(old);
    }
    project.logs().join(chrono::Local::now().format("%Y%m%d-%H%M%S%.3f").to_string())
}

/// Creates the folder for logs, with a file that keeps them out of a repository that is made later.
pub fn create_ignored_folder(project: &Project) {
    let marker = project.logs().join(".gitignore");
    if !marker.exists() && files::make_log_parent(&marker).is_ok() {
        // Logs are for people; snapshots skip them with or without this.
        let _ = files::store(&marker, b"*\n");
    }
}
