//! Starting the next PRD. The last one and its progress.txt move to the archive, and their history goes with them.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::base::{files, text};
use crate::engine::{RunLock, pins};
use crate::journal::{Event, Stamped, Step, StoryName};
use crate::progress;
use crate::settings::Options;

/// Writes `prd` in place of the project's PRD. Returns the folder that the old one has gone to, if there was one.
pub fn start_next(mut lock: RunLock, options: &Options, prd: &[u8]) -> Result<Option<PathBuf>> {
    let Options { project, progress, .. } = options;
    let path = options.backlog_path();
    if !path.exists() {
        return files::replace(path, prd).map(|()| None);
    }
    let old = options.load_backlog().unwrap_or_default();
    let branch = old.branch.as_deref().map(|branch| branch.trim_start_matches("ralph/"));
    let folder = free_folder(path, [&*old.project, branch.unwrap_or_default()]);
    let in_folder = |file: &Path| folder.join(file.file_name().unwrap_or_default());

    // The PRD and progress.txt are both copied before either is replaced, so that a kill loses nothing.
    let moving: Vec<&Path> = [path, progress].into_iter().filter(|file| file.is_file()).collect();
    moving.iter().try_for_each(|file| files::copy(file, &in_folder(file)))?;

    let backlog = options.backlog_name();
    let to = project.stored_path(&in_folder(path));
    let unfinished = lock.journal.history.in_progress().map(|record| record.name.clone());
    let unfinished: Vec<StoryName> = unfinished.filter(|name| name.backlog == backlog).collect();
    for story in unfinished {
        pins::unpin(project, &story)?;
        lock.journal.step(Step::Dropped { story, shelf: None })?;
    }
    let files = moving.iter().filter_map(|file| project.relative(&in_folder(file))).collect();
    lock.journal.step(Step::Archived { backlog: backlog.clone(), to: to.clone(), files })?;
    lock.journal.event(&Stamped::now(Event::Archived { backlog, to }))?;

    files::replace(path, prd)?;
    if progress.is_file() {
        files::replace(progress, progress::carried_over(progress).as_bytes())?;
    }
    Ok(Some(folder))
}

/// An unused folder `archive/DATE-NAME` beside the PRD, with a number added if need be. NAME is the first usable one of
/// `names`.
fn free_folder(prd: &Path, names: [&str; 2]) -> PathBuf {
    let name = names.map(text::slug).into_iter().find(|name| !name.is_empty()).unwrap_or("prd".to_owned());
    let stem = format!("{}-{name}", chrono::Local::now().format("%Y-%m-%d"));
    let archive = prd.with_file_name("archive");
    let mut folder = archive.join(&stem);
    for number in 2.. {
        if folder.symlink_metadata().is_err() {
            break;
        }
        folder = archive.join(format!("{stem}-{number}"));
    }
    folder
}
