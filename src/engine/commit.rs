//! Making a pass official: the files in the user's tree, the done marker, the progress entry and the commit.
//!
//! The journal gets the whole plan first, so the next run can finish a landing that was cut short.

use std::collections::HashSet;

use anyhow::{Context, Result};

use super::commit_body;
use super::records::Records;
use super::story::ActiveStory;
use crate::base::text;
use crate::journal::{AttemptReport, Landing, Step, StoryName};
use crate::progress;
use crate::settings::{Options, Source};
use crate::stop::{Reason, Stop};
use crate::tree::{CommitOutcome, Pool, Slot, Tree};
use crate::verify::{Failure, output};
use crate::workspace::{CommitId, Committed, Delta, RepoPath};

pub enum NotLanded {
    /// For a reason that another attempt may remove, as when the `pre-commit` hook objects.
    Refused(Failure),
    /// Nothing is wrong with the work, but it must be checked again first.
    Again(Changed),
    /// These files of the user's can't take the change.
    Overlaps(Vec<RepoPath>),
    /// Only a person can help. The work stays where it is, and the next run lands it.
    Stopped(Stop),
}

/// What has changed since a story passed.
pub enum Changed {
    Branch,
    /// A hook has fixed files of the commit, and refused it.
    ByHook(Failure),
}

/// Plans a story's landing, journals the plan, and brings the story's files into the user's tree.
pub(super) fn write(
    options: &Options,
    records: &mut Records,
    pool: &mut Pool,
    active: &ActiveStory,
) -> Result<Result<Landing, NotLanded>> {
    let output = active.passed()?;
    let head = options.project.head()?;
    if active.slot.is_worktree() && (head.commit != output.base || records.files.has_branch_moved(&head)) {
        return Ok(Err(NotLanded::Again(Changed::Branch)));
    }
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
    let on_disk = if active.slot.is_worktree() {
        // A file that the story only stops tracking, such as a `.env`, stays on the user's disk.
        let untracked: HashSet<Delta> =
            pool.tree(active.slot)?.checkout().ignored_removals(&separated.change).into_iter().collect();
        let change: Vec<Delta> =
            separated.change.iter().filter(|delta| !untracked.contains(delta)).cloned().collect();
        pool.tree(Slot::USERS)?.fit(&change)?
    } else {
        Ok(output.files.clone())
    };
    let on_disk = match on_disk {
        Ok(on_disk) => on_disk,
        Err(paths) => return Ok(Err(NotLanded::Overlaps(paths))),
    };

    let report = active.report_of_pass(records)?;
    let (entry, body) = (progress::entry(&report), commit_body::of(&report));
    let AttemptReport { proof, summary, concerns, assumptions, .. } = report;
    let landing = Landing {
        head,
        on_disk,
        to_commit: separated.change,
        entry,
        proof,
        body,
        summary,
        concerns,
        assumptions,
    };
    let made: HashSet<_> = output.files.iter().map(|delta| &delta.new).collect();
    if landing.to_commit.iter().any(|delta| !made.contains(&delta.new)) {
        // A version without the user's hunks is in no tree, so it could not be had again.
        let checkout = pool.tree(Slot::USERS)?.checkout();
        records.pin_commit(&active.name, &checkout.build(&checkout.head_tree()?, &landing.to_commit)?)?;
    }
    let mut remarks = Vec::new();
    let delivered = pool.tree(active.slot)?.deliver_left_out(&output.files, &mut remarks)?;
    active.remark(records, remarks);
    if !delivered.is_empty() {
        pool.also_copy(&delivered);
        records.step(Step::Delivered { paths: delivered })?;
    }
    records.step(Step::Verified { story: active.name.clone(), landing: landing.clone() })?;
    if active.slot.is_worktree() {
        pool.tree(Slot::USERS)?.receive(&landing.on_disk, Some(&output.tree))?;
    }
    for page in output.findings.page_results() {
        let line =
            format!("Visual verification of {}: {} {}.", active.story.id, page.command, page.outcome());
        records.files.trusted.note(&line);
    }
    Ok(Ok(landing))
}

/// What a person has done meanwhile that rules out landing the story now.
pub(super) fn obstacle(records: &Records, active: &ActiveStory) -> Result<Option<NotLanded>> {
    if let Some(stop) = records.files.reason_to_stop()? {
        return Ok(Some(NotLanded::Stopped(stop)));
    }
    // A commit now would conclude their merge.
    if let Err(error) = records.project.refuse_unfinished_operation() {
        let message = format!("{} passed, but {error}.", active.story.id);
        return Ok(Some(NotLanded::Stopped(Stop::resumable(Reason::Blocked, message))));
    }
    let is_same =
        records.backlog().by_key(&active.story.key).is_some_and(|story| story.has_same_terms(&active.story));
    let outdated = || Failure::new("a commit has changed the story meanwhile", "", "do it as it now stands");
    Ok((!is_same).then(outdated).or_else(|| active.overtaken(records)).map(NotLanded::Refused))
}

/// Records how the commit went, or takes the marker back if none was made. `committed` is `None` in a run
/// that makes no commits.
pub(super) fn finish(
    records: &mut Records,
    users_tree: &mut Tree,
    story: &StoryName,
    committed: Option<CommitOutcome>,
) -> Result<Result<Option<CommitId>, NotLanded>> {
    let record = records.record(story);
    let landing = record.landing.context("the story is not being landed")?;
    let landed = committed.map(|committed| outcome(&story.id, committed)).transpose();
    if let Ok(commit) = &landed {
        let stays_uncommitted = commit.is_none() && users_tree.project().in_git;
        let uncommitted = if stays_uncommitted { landing.to_commit } else { Vec::new() };
        users_tree.own_changes_mut().add_passed(&uncommitted);
        commit.iter().for_each(|commit| records.files.note_own_commit(commit));
        records
            .end_story(story, Step::Passed { story: story.clone(), uncommitted, commit: commit.clone() })?;
    }
    records.end_commit(landed.is_ok())?;
    Ok(landed)
}

/// What git's answer means for the work that is called `name`.
pub fn outcome(name: &str, outcome: CommitOutcome) -> Result<CommitId, NotLanded> {
    let refusal = |said: String| {
        let said = text::fenced(&output::failing_part(&text::safe(&said), 6000), "");
        Failure::new("the pre-commit hook refused the commit", said, "satisfy the hook")
    };
    Err(match outcome {
        CommitOutcome::BranchMoved => NotLanded::Again(Changed::Branch),
        CommitOutcome::FixedByHook(said) => NotLanded::Again(Changed::ByHook(refusal(said))),
        CommitOutcome::Git(Committed::Made(commit)) => return Ok(commit),
        CommitOutcome::Git(Committed::ContentRefused(said)) => NotLanded::Refused(refusal(said)),
        CommitOutcome::Git(Committed::Failed(said)) => NotLanded::Stopped(not_committed(name, &said)),
        CommitOutcome::Git(Committed::Halted) => {
            NotLanded::Stopped(Stop::halted().unwrap_or_else(|| not_committed(name, "")))
        }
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
