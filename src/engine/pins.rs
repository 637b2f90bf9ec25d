//! The refs that keep an unfinished story's snapshots from `git gc`.

use anyhow::Result;

use crate::git::{self, Project, TreeId};
use crate::journal::StoryName;

/// Keeps the snapshot that a story began from, and the one that it was left at, safe from `git gc`. `None` removes that
/// ref.
pub fn pin(project: &Project, story: &StoryName, base: Option<&TreeId>, left: Option<&TreeId>) -> Result<()> {
    git::pins::set_tree(project, &pin_name("base", story), base)?;
    git::pins::set_tree(project, &pin_name("left", story), left)
}

pub fn unpin(project: &Project, story: &StoryName) -> Result<()> {
    ["base", "left", "commit"]
        .iter()
        .try_for_each(|kind| git::pins::set_tree(project, &pin_name(kind, story), None))
}

fn pin_name(kind: &str, story: &StoryName) -> String {
    format!("{kind}:{}:{}", story.backlog, story.key)
}
