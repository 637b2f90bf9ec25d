//! Work that was set aside. Each entry is a commit under `refs/ralph-flow/shelf/` whose parent holds
//! the files as they were before that work.

use std::sync::Mutex;

use anyhow::{Context, Result, bail};
use chrono::{DateTime, Local};

use super::{Checkout, Delta, Objects, Project};
use super::{CommitId, RepoPath, ShelfId, TreeId};
use crate::base::{locked, text};

const REFS: &str = "refs/ralph-flow/shelf/";

pub struct Entry {
    pub id: ShelfId,
    /// The story's id, or a word for whose work it was.
    pub owner: String,
    pub reason: String,
    pub time: DateTime<Local>,
    commit: CommitId,
}

/// Oldest first.
pub fn list(project: &Project) -> Result<Vec<Entry>> {
    if !project.in_git {
        return Ok(Vec::new());
    }
    let format =
        "--format=%(refname:lstrip=3)%09%(objectname)%09%(committerdate:unix)%09%(subject)%09%(body)";
    let listing = project.git.command(["for-each-ref", "--sort=version:refname", format, REFS]).run()?;
    let parse = |line: &str| {
        let [id, commit, time, owner, reason] = line.splitn(5, '\t').collect::<Vec<_>>()[..] else {
            return None;
        };
        let time = DateTime::from_timestamp(time.parse().ok()?, 0)?.into();
        Some(Entry { id: id.into(), owner: owner.into(), reason: reason.into(), time, commit: commit.into() })
    };
    Ok(listing.lines().filter_map(parse).collect())
}

/// An entry by its id, or a story's latest.
pub fn find(project: &Project, name: &str) -> Result<Entry> {
    let mut entries = list(project)?;
    let position = entries.iter().position(|entry| entry.id == name);
    let position = position.or_else(|| {
        entries
            .iter()
            .rposition(|entry| entry.owner.eq_ignore_ascii_case(&text::unmasked_one_line(name, 200)))
    });
    position.map(|at| entries.swap_remove(at)).with_context(|| {
        format!("nothing on the shelf is named {name:?}; `ralph-flow shelf list` shows what is there")
    })
}

/// Shelves the change that `deltas` make to the tree `base`, and gives the entry's id.
pub fn put(
    checkout: &Checkout,
    owner: &str,
    reason: &str,
    base: &TreeId,
    deltas: &[Delta],
) -> Result<ShelfId> {
    static NUMBERING: Mutex<()> = Mutex::new(());
    let git = &checkout.project.git;
    let commit = |args: &[&str], message: String| {
        let mut command = git.command([&["commit-tree", "--no-gpg-sign"], args].concat());
        for variable in ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"] {
            command = command.env(variable, "ralph-flow");
        }
        command.input(message.into_bytes()).run()
    };
    let parent = commit(&[base], "Before the shelved work\n".to_owned())?;
    let message = format!("{}\n\n{}\n", text::unmasked_one_line(owner, 200), text::one_line(reason, 200));
    let entry = commit(&[&checkout.build(base, deltas)?, "-p", &parent], message)?;

    let _one_at_a_time = locked(&NUMBERING);
    let numbers = git.command(["for-each-ref", "--format=%(refname:lstrip=3)", REFS]).run()?;
    let latest = numbers.lines().filter_map(|id| id.strip_prefix('s')?.parse::<u32>().ok()).max();
    let id = format!("s{}", u64::from(latest.unwrap_or(0)) + 1);
    git.command(["update-ref", &format!("{REFS}{id}"), &entry, ""]).run()?;
    Ok(id.into())
}

impl Entry {
    pub fn deltas(&self, objects: &Objects) -> Result<Vec<Delta>> {
        let before = objects.tree_of(Some(&format!("{}^", self.commit).into()))?;
        objects.diff(&before, &objects.tree_of(Some(&self.commit))?)
    }

    /// A patch that `git apply` takes.
    pub fn patch(&self, project: &Project) -> Result<Vec<u8>> {
        let show = ["diff-tree", "-p", "--binary", "--no-commit-id", &self.commit];
        project.git.command(show).setting("core.quotePath=false").bytes()
    }

    /// Merges the work into the tree, wholly or not at all. Gives the paths that it changed.
    pub fn apply(&self, checkout: &mut Checkout) -> Result<Vec<RepoPath>> {
        let carried = checkout.transplant_here(&self.deltas(&checkout.objects)?)?;
        if !carried.conflicts.is_empty() {
            bail!(
                "{} overlaps later changes to {}, so nothing was applied; to merge by hand, run \
                 `git cherry-pick --no-commit {REFS}{}`",
                self.id,
                text::listed(&Delta::paths(&carried.conflicts), 10),
                self.id,
            );
        }
        checkout.write(&carried.clean)?;
        Ok(Delta::paths(&carried.clean))
    }
}
