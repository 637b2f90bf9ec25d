//! Making a pass official: the files in the user's tree, the done marker, the progress entry and the commit.
//!
//! The journal gets the whole plan first, so the next run can finish a landing that was cut short.

use anyhow::{Context, Result};

use super::records::Records;
use super::story::ActiveStory;
use crate::base::text;
use crate::journal::{AttemptReport, Landing, Step, StoryName};
use crate::progress;
use crate::settings::{Options, Source};
use crate::stop::{Reason, Stop};
use crate::tree::{Pool, Slot, Tree};
use crate::verify::{Failure, output};
use crate::workspace::{CommitId, Committed, RepoPath};

pub enum NotLanded {
    /// By the `pre-commit` hook, which the agent may be able to satisfy.
    Refused(Failure),
    /// These files of the user's can't take the change.
    Overlaps(Vec<RepoPath>),
    /// Only a person can help. The work stays where it is, and the next run lands it.
    Stopped(Stop),
}

/// Plans a story's landing, journals the plan, and brings the story's files into the user's tree.
pub(super) fn write(
    options: &Options,
    records: &mut Records,
    pool: &mut Pool,
    active: &ActiveStory,
) -> Result<Result<Landing, NotLanded>> {
    if let Some(stop) = obstacle(options, records, active)? {
        return Ok(Err(NotLanded::Stopped(stop)));
    }
    let output = active.passed()?;
    let separated = pool.tree(active.slot)?.separate(&output.files)?;
    let overlaps = match (options.git.commit, &options.source) {
        (true, _) => separated.overlaps,
        // With no commit to make, an overlap matters only if it has replaced the user's work outright.
        (false, Source::File(..)) => separated.replaced,
        // A prompt is often about that very work.
        (false, Source::Prompt { .. }) => Vec::new(),
    };
    if !overlaps.is_empty() {
        return Ok(Err(NotLanded::Overlaps(overlaps)));
    }
    let users_tree = pool.tree(Slot::USERS)?;
    let on_disk = match active.slot.is_worktree() {
        true => users_tree.fit(&separated.storys)?,
        false => Ok(output.files.clone()),
    };
    let on_disk = match on_disk {
        Ok(on_disk) => on_disk,
        Err(paths) => return Ok(Err(NotLanded::Overlaps(paths))),
    };

    let entry = progress::entry(&AttemptReport { passed: true, ..active.report(records, output) });
    let landing = Landing { head: options.project.head()?, on_disk, to_commit: separated.storys, entry };
    records.step(Step::Verified { story: active.name.clone(), landing: landing.clone() })?;
    if active.slot.is_worktree() {
        users_tree.receive(&landing.on_disk, Some(&output.tree))?;
    }
    for page in output.findings.page_results() {
        let line =
            format!("Visual verification of {}: {} {}.", active.story.id, page.command, page.outcome());
        records.files.trusted.note(&line);
    }
    Ok(Ok(landing))
}

/// What the user has done to the repository that rules out a commit now.
fn obstacle(options: &Options, records: &Records, active: &ActiveStory) -> Result<Option<Stop>> {
    let watched = &records.files.watched;
    if options.project.head()?.branch != watched.branch && !watched.keeps_agent_commits {
        let message = "The project is no longer on the branch that the run began on.";
        return Ok(Some(Stop::new(Reason::Blocked, message, "Switch back, and run again.")));
    }
    // A commit now would conclude a merge that the user has begun beside our worktrees.
    let unfinished =
        options.project.refuse_unfinished_operation().err().filter(|_| active.slot.is_worktree());
    Ok(unfinished
        .map(|error| Stop::resumable(Reason::Blocked, format!("{} passed, but {error}.", active.story.id))))
}

/// Records how the commit went, or takes the marker back if none was made. `committed` is `None` in a run
/// that makes no commits.
pub(super) fn finish(
    records: &mut Records,
    users_tree: &mut Tree,
    story: &StoryName,
    committed: Option<Committed>,
) -> Result<Result<Option<CommitId>, NotLanded>> {
    let record = records.record(story);
    let (start, landing) = record.start.zip(record.landing).context("the story is not being landed")?;
    let landed = committed.map(|committed| outcome(&story.id, committed)).transpose();
    match &landed {
        Ok(commit) => {
            let stays_uncommitted = commit.is_none() && users_tree.project().in_git;
            let uncommitted = if stays_uncommitted { landing.to_commit } else { Vec::new() };
            users_tree.own_changes_mut().add_passed(&uncommitted);
            records.end_story(story, Step::Passed { story: story.clone(), uncommitted })?;
        }
        // The worktree still has the story's files, for its next attempt.
        Err(NotLanded::Refused(_)) if start.slot.is_worktree() => users_tree.take_back(&landing.on_disk)?,
        Err(_) => {}
    }
    let remarks = records.files.trusted.end_landing(landed.is_ok())?;
    remarks.into_iter().for_each(|remark| records.remark(remark));
    Ok(landed)
}

/// What git's answer means for the work that is called `name`.
pub fn outcome(name: &str, committed: Committed) -> Result<CommitId, NotLanded> {
    Err(match committed {
        Committed::Made(commit) => return Ok(commit),
        Committed::ContentRefused(said) => NotLanded::Refused(Failure::new(
            "the pre-commit hook refused the commit",
            text::fenced(&output::failing_part(&text::safe(&said), 6000), ""),
            "satisfy the hook",
        )),
        Committed::Failed(said) => NotLanded::Stopped(not_committed(name, &said)),
        Committed::Halted => NotLanded::Stopped(Stop::halted().unwrap_or_else(|| not_committed(name, ""))),
    })
}

pub(super) fn not_committed(name: &str, said: &str) -> Stop {
    let said = Some(text::one_line(said, 600)).filter(|said| !said.is_empty());
    let said = said.unwrap_or_else(|| "a hook refused the message".to_owned());
    Stop::new(
        Reason::Blocked,
        format!("{name} passed, but git would not commit it: {said}"),
        "The work is in the tree. Set commit_message in ralph-flow.toml to suit your hooks, or fix signing, and run again.",
    )
}
