//! Making a pass official: the files in the user's tree, the done marker, the progress entry and the commit.
//!
//! The journal gets the whole plan first, so the next run can finish a landing that was cut short.

use anyhow::{Context, Result};

use super::active::ActiveStory;
use super::commit_body;
use crate::base::text;
use crate::engine::records::Records;
use crate::git::{self, CommitId, Delta, Head, NotCommitted, RepoPath};
use crate::journal::{AttemptReport, Landing, Step, StoryName};
use crate::progress;
use crate::settings::{Options, Source};
use crate::stop::{Reason, Stop};
use crate::tree::Tree;
use crate::tree::land::Landed;
use crate::verify::{Failure, output};

pub enum NotLanded {
    /// The work was refused for a reason that another attempt may remove, as when the `pre-commit` hook objects.
    Refused(Failure),
    /// Nothing is wrong with the work, but it must be checked again first.
    Again(Changed),
    /// The user has made these changes to the same lines since the story began.
    Conflict(Vec<Delta>),
    /// In these files the story's edits can't be separated from the user's uncommitted work that it began with.
    Overlaps(Vec<RepoPath>),
    /// Only a person can help. The work stays where it is, and the next run lands it.
    Stopped(Stop),
}

/// What has changed since a story passed.
pub enum Changed {
    Branch,
    /// The user has edited what the story is judged by.
    Story,
    /// A hook has fixed files of the commit, and refused it.
    ByHook(Failure),
}

/// Plans a story's landing on `head`, and journals the plan.
pub fn plan(
    options: &Options,
    records: &mut Records,
    tree: &mut dyn Tree,
    active: &ActiveStory,
    head: Head,
) -> Result<Result<Landing, NotLanded>> {
    let output = active.passed()?;
    let separated = tree.ledger_mut().separate(&output.files)?;
    let overlaps = match (options.git.commit, &options.source) {
        (true, _) => separated.overlaps,
        // With no commit to make, an overlap matters only if it has replaced the user's work outright.
        (false, Source::File(..)) => separated.replaced,
        // A prompt loop is often asked to change the user's uncommitted work.
        (false, Source::Prompt { .. }) => Vec::new(),
    };
    if !overlaps.is_empty() {
        return Ok(Err(NotLanded::Overlaps(overlaps)));
    }
    let on_disk =
        tree.as_copy().map_or_else(|| Ok(output.files.clone()), |copy| copy.for_users_tree(&output.files))?;
    let report = active.report_of_pass(records, tree.ledger().checkout())?;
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
        evidence: output.evidence.clone(),
    };
    records.step(Step::Verified { story: active.name.clone(), landing: landing.clone() })?;
    Ok(Ok(landing))
}

/// What a person has done meanwhile that rules out landing the story now.
pub fn obstacle(records: &Records, active: &ActiveStory) -> Result<Option<NotLanded>> {
    if let Some(stop) = records.files.reason_to_stop()? {
        return Ok(Some(NotLanded::Stopped(stop)));
    }
    // A commit during a person's unfinished merge would conclude that merge.
    if let Err(error) = git::readiness::refuse_unfinished_operation(&records.project) {
        let message = format!("{} passed, but {error}.", active.story.id);
        return Ok(Some(NotLanded::Stopped(Stop::resumable(Reason::Blocked, message))));
    }
    Ok(match active.name.find_in(records.backlog()) {
        None => Some(NotLanded::Refused(Failure::new(
            "the story has left the backlog meanwhile",
            "",
            "do it as it now stands",
        ))),
        Some(story) if !story.has_same_terms(&active.story) => Some(NotLanded::Again(Changed::Story)),
        Some(_) => active.overtaken(records).map(NotLanded::Refused),
    })
}

/// Records the story as passed if it has landed, and otherwise takes its done marker back.
pub fn finish(
    records: &mut Records,
    users_tree: &mut dyn Tree,
    story: &StoryName,
    landed: Result<&Option<CommitId>, &NotLanded>,
) -> Result<()> {
    if let Ok(commit) = landed {
        let landing = records.record(story).landing.context("the story is not being landed")?;
        let stays_uncommitted = commit.is_none() && records.project.in_git;
        let uncommitted = if stays_uncommitted { landing.to_commit } else { Vec::new() };
        if let Some(commit) = commit {
            records.files.note_own_commit(commit);
        }
        records.end_story(
            story,
            Step::Passed { story: story.clone(), uncommitted: uncommitted.clone(), commit: commit.clone() },
        )?;
        if stays_uncommitted {
            users_tree.ledger_mut().add_passed(&uncommitted)?;
            records.note_own_changes(users_tree)?;
        }
    }
    records.end_commit(landed.is_ok())
}

/// Turns the end of a landing into its commit, or into the reason why there is none. Messages call the work `name`.
pub fn outcome(name: &str, landed: Landed) -> Result<Option<CommitId>, NotLanded> {
    let refusal = |said: String| {
        let said = text::fenced(&output::failing_part(&text::safe(&said), 6000), "");
        Failure::new("the pre-commit hook refused the commit", said, "satisfy the hook")
    };
    Err(match landed {
        Landed::Done(commit) => return Ok(commit),
        Landed::Conflict(theirs) => NotLanded::Conflict(theirs),
        Landed::CalledOff | Landed::NotCommitted(NotCommitted::BranchMoved) => {
            NotLanded::Again(Changed::Branch)
        }
        Landed::FixedByHook(said) => NotLanded::Again(Changed::ByHook(refusal(said))),
        Landed::NotCommitted(NotCommitted::ContentRefused(said)) => NotLanded::Refused(refusal(said)),
        Landed::NotCommitted(NotCommitted::Leaks(leak)) => NotLanded::Refused(Failure::of_leaks(&[leak])),
        Landed::NotCommitted(NotCommitted::Failed(said)) => NotLanded::Stopped(not_committed(name, &said)),
        Landed::NotCommitted(NotCommitted::Halted) => {
            NotLanded::Stopped(Stop::halted().unwrap_or_else(|| not_committed(name, "a hook was killed")))
        }
    })
}

pub fn not_committed(name: &str, said: &str) -> Stop {
    let said = Some(text::one_line(said, 600)).filter(|said| !said.is_empty());
    let said = said.unwrap_or_else(|| "a hook refused the message".to_owned());
    Stop::new(
        Reason::Blocked,
        format!("{name} passed, but git would not commit it: {said}"),
        "The work is in the tree. Fix that and run again. If a hook refused the message, set commit_message in ralph-flow.toml.",
    )
}
