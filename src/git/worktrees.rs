//! The linked worktrees in which earlier releases ran stories. A run that was killed has left its own behind.

use std::path::PathBuf;

use anyhow::Result;

use super::command::Git;
use super::{Project, project};
use crate::base::files;

/// The worktrees that are left, each with its slot. The project may have been moved since, so they are found
/// through git's records.
pub fn leftover(project: &Project) -> Vec<(usize, Project)> {
    let open = |record: PathBuf| {
        let link = files::resolved(&record.join(files::read_text(&record.join("gitdir")).ok()?.trim_end()));
        let root = link.parent()?.to_owned();
        let slot = root.file_name()?.to_str()?.strip_prefix("ralph-flow-")?.parse().ok()?;
        // Other working trees of this repository have runs of their own.
        let is_ours = match files::read_text(&record.join("ralph-flow-owner")) {
            Ok(owner) => owner == project.name_in_repository(),
            Err(_) => root.starts_with(project::cache_for(&project.git_dir)),
        };
        let mut worktree = project.clone().with_scratch(record.join("ralph-flow"));
        worktree.git = Git::apart(&root, &record);
        worktree.dir = root.join(project.prefix());
        worktree.root = root;
        is_ours.then_some((slot, worktree))
    };
    files::entries(&project.common_dir.join("worktrees")).into_iter().filter_map(open).collect()
}

/// Removes a leftover worktree, and git's record of it. What it held must be stored first.
pub fn remove(project: Project) -> Result<()> {
    // In a copy of the project, the record leads to a worktree that is the original's.
    let link = files::read_text(&project.root.join(".git")).unwrap_or_default();
    let record =
        link.trim_end().strip_prefix("gitdir: ").map(|path| files::resolved(&project.root.join(path)));
    let own = project.scratch().with_file_name("");
    if record.is_none_or(|record| record == own || !record.exists()) {
        files::remove_with_empty_folders(&project.root, 2)?;
    }
    // `git worktree prune` is not used, because it would also forget the user's worktrees on an unplugged disk.
    files::remove(&own)
}
