//! The files in `.ralph/` that show the latest loop to people. Nothing reads them back.
//!
//! Other tools use the same folder and names, so a file is ours only while it holds what we last wrote.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;

use super::LoopEnd;
use super::state::LoopState;
use crate::base::{files, secrets, text};
use crate::git::{self, Project, RepoPath};

const NAMES: [&str; 3] = ["prompt.md", "state.md", "progress.log"];
/// This prefix goes before a file's name if another tool has taken the plain name.
const OWN_PREFIX: &str = "ralph-flow-";

/// Every path that a status file may have.
pub fn paths(project: &Project) -> Vec<RepoPath> {
    NAMES.iter().flat_map(|name| places(project, name)).filter_map(|path| project.relative(&path)).collect()
}

pub fn show(project: &Project, state: &LoopState, end: Option<LoopEnd>) -> Result<()> {
    let settings = &state.settings;
    let status = end.map_or("running", LoopEnd::name);
    let front_matter = format!(
        "---\nsession_id: {}\nstatus: {status}\niteration: {}\nmax_iterations: {}\ncompletion_promise: {}\n\
         task_slug: {}\nstarted_at: {}\n---\n",
        json!(state.session),
        state.iteration,
        settings.max_iterations,
        json!(settings.promise),
        json!(settings.slug),
        state.started_at.format("%Y-%m-%dT%H:%M:%S%:z"),
    );
    let _lock = lock_files(project)?;
    let neighbours = files::entries(&project.dir.join(".ralph"));
    let is_free = |path: &PathBuf| {
        let mut same = neighbours.iter().filter(|other| other.as_os_str().eq_ignore_ascii_case(path));
        same.all(|other| is_ours(project, other))
    };
    for (name, content) in NAMES.iter().zip([&settings.prompt, &front_matter, &(state.log.join("\n") + "\n")])
    {
        if let Some(path) = places(project, name).into_iter().find(is_free) {
            let content = secrets::mask(content);
            git::excluded::ignore_in_this_clone(project, &path)?;
            files::store(&path, content.as_bytes())?;
            files::store(&receipt(project, &path), text::digest(&*content).as_bytes())?;
        }
    }
    Ok(())
}

pub fn clear(project: &Project) -> Result<()> {
    for path in NAMES.iter().flat_map(|name| places(project, name)).filter(|path| is_ours(project, path)) {
        files::remove(&path)?;
        files::remove(&receipt(project, &path))?;
        let _ = path.parent().map(std::fs::remove_dir);
    }
    Ok(())
}

fn places(project: &Project, name: &str) -> [PathBuf; 2] {
    ["", OWN_PREFIX].map(|prefix| project.dir.join(format!(".ralph/{prefix}{name}")))
}

/// The file that holds the digest of what we last wrote to `path`.
fn receipt(project: &Project, path: &Path) -> PathBuf {
    project.scratch().join("hook-board").join(text::digest(&*project.relative(path).unwrap_or_default()))
}

fn is_ours(project: &Project, path: &Path) -> bool {
    let recorded = files::read_text(&receipt(project, path));
    recorded.is_ok_and(|digest| files::read(path).is_ok_and(|content| text::digest(content) == digest))
}

/// Locks the status files, because two conversations may stop at once and a file must match its receipt.
fn lock_files(project: &Project) -> Result<File> {
    let lock = File::create(project.scratch().join("hook-board.lock"))?;
    lock.lock()?;
    Ok(lock)
}
