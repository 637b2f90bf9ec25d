//! Making a pass official: the done marker, the progress entry and the commit.
//!
//! The journal gets the whole plan first, so a killed run's landing can be finished by the next.

use anyhow::Result;

use super::attempt::Attempted;
use super::run::Run;
use super::slot::Tree;
use super::stop::Stop;
use super::work::ActiveStory;
use crate::backlog::Story;
use crate::base::{secrets, text};
use crate::journal::{AttemptReport, Landing, Reason, Step, StoryName};
use crate::report::progress;
use crate::verify::Failure;
use crate::workspace::{Commit, CommitId, Committed, Delta, RepoPath, TreeId};

pub enum Landed {
    Done(Option<CommitId>),
    /// By the `pre-commit` hook, which the agent may be able to satisfy.
    Refused(Failure),
    /// These files of the user's can't take the change.
    Overlaps(Vec<RepoPath>),
    /// The work stays in the tree, and the next run lands it.
    Stopped(Stop),
}

/// `home` is the user's tree when the story is in a worktree.
pub fn land(
    run: &Run,
    work: &mut ActiveStory,
    home: Option<&mut Tree>,
    attempted: &Attempted,
) -> Result<Landed> {
    let (change, head) = (&attempted.report.files, run.options.project.head()?);
    if head.branch != run.guard.watched.branch && !run.guard.watched.keeps_agent_commits {
        let message = "The project is no longer on the branch that the run began on.";
        return Ok(Landed::Stopped(Stop::new(Reason::Blocked, message, "Switch back, and run again.")));
    }
    // A commit now would conclude a merge that the user has begun beside our worktrees.
    if let Err(error) = run.options.project.refuse_unfinished_operation()
        && work.slot.is_worktree
    {
        let message = format!("{} passed, but {error}.", work.story.id);
        return Ok(Landed::Stopped(Stop::resumable(Reason::Blocked, message)));
    }
    let (to_commit, mut overlaps) = without_users_hunks(run, work, change)?;
    let (in_worktree, verified) = (home.is_some(), work.slot.checkout.last_snapshot().tree.clone());
    let home = home.unwrap_or(&mut work.slot);
    let mut on_disk = change.clone();
    if in_worktree {
        let carried = home.checkout.transplant_here(&to_commit)?;
        home.checkout.keep_exact(&carried.clean.iter().map(Delta::reversed).collect::<Vec<_>>())?;
        overlaps.extend(Delta::paths(&carried.conflicts));
        on_disk = carried.clean;
    }
    if !overlaps.is_empty() {
        return Ok(Landed::Overlaps(overlaps));
    }

    let entry = progress::entry(&AttemptReport { passed: true, ..attempted.report.clone() });
    let landing = Landing { head, on_disk, to_commit, entry };
    run.step(Step::Verified { story: work.name.clone(), landing: landing.clone() })?;
    if in_worktree {
        // With nothing of the user's in their tree, it simply becomes the tree that was verified.
        let checkout = &mut home.checkout;
        let is_all = checkout.objects.diff(&checkout.last_snapshot().tree, &verified)? == landing.on_disk;
        if !is_all || checkout.fast_forward(&verified).is_err() {
            checkout.write(&landing.on_disk)?;
        }
    }
    for page in attempted.report.checks.iter().filter(|check| check.is_browser_check()) {
        run.guard.trusted_files().note_in_handoff(&format!(
            "Visual verification of {}: {} {}.",
            work.story.id,
            page.command,
            page.outcome()
        ))?;
    }
    let landed = finish(run, home, &work.story, &work.name, &landing, false)?;
    if in_worktree && matches!(landed, Landed::Refused(_)) {
        home.checkout.write(&landing.on_disk.iter().map(Delta::reversed).collect::<Vec<_>>())?;
    }
    Ok(landed)
}

/// The story's change as it applies to files without the user's work, and the paths where it can't.
fn without_users_hunks(
    run: &Run,
    work: &ActiveStory,
    change: &[Delta],
) -> Result<(Vec<Delta>, Vec<RepoPath>)> {
    let (checkout, mut ours, mut overlaps) = (&work.slot.checkout, Vec::new(), Vec::new());
    let head = checkout.head_tree()?;
    for delta in change {
        // A commit would take their work in under its new name.
        overlaps.extend(work.tracker.renamed.get(&delta.path).filter(|_| run.options.commit).cloned());
        let Some(theirs) = work.tracker.users.get(&delta.path) else {
            let passed = work.slot.own_changes.passed.get(&delta.path);
            let old = passed
                .map_or_else(|| checkout.objects.file(&head, &delta.path), |passed| Ok(passed.new.clone()))?;
            ours.push(Delta { old, ..delta.clone() });
            continue;
        };
        match checkout.carry(delta, &theirs.old)? {
            Some(carried) => ours.push(carried),
            None if run.options.commit => overlaps.push(delta.path.clone()),
            // With no commit to make, an overlap matters only if it has replaced the user's work outright.
            None if !run.options.is_prompt_loop() && checkout.has_lost(theirs, &delta.new) => {
                overlaps.push(delta.path.clone())
            }
            None => {}
        }
    }
    ours.retain(|delta| delta.old != delta.new);
    Ok((ours, overlaps))
}

/// Marks, records and commits. `again` means that a killed run may have done some of that.
pub fn finish(
    run: &Run,
    home: &mut Tree,
    story: &Story,
    name: &StoryName,
    landing: &Landing,
    again: bool,
) -> Result<Landed> {
    let mut trusted_files = run.guard.trusted_files();
    let message = run.prompts.commit_message(story, &trusted_files.backlog.project)?;
    // A person may have approved the story meanwhile, which a refused commit must not undo.
    let was_approved = !again && trusted_files.backlog.by_key(&story.key).is_some_and(|story| story.done);
    trusted_files.mark(&story.key, true)?;
    let appended = if again && trusted_files.has_appended(&landing.entry) {
        0
    } else {
        trusted_files.append(&landing.entry)?
    };

    let refusal =
        match run.options.commit.then(|| commit(run, home, &message, &landing.to_commit)).transpose()? {
            Some(Committed::Made(commit)) => {
                run.step(Step::Passed { story: name.clone(), uncommitted: Vec::new() })?;
                return Ok(Landed::Done(Some(commit)));
            }
            None => {
                let uncommitted =
                    if home.checkout.project.in_git { landing.to_commit.clone() } else { Vec::new() };
                home.own_changes.add_passed(&uncommitted);
                run.step(Step::Passed { story: name.clone(), uncommitted })?;
                return Ok(Landed::Done(None));
            }
            Some(Committed::ContentRefused(output)) => {
                let output =
                    crate::verify::output::failing_part(&secrets::mask(&text::printable(&output)), 6000);
                Landed::Refused(Failure::new(
                    "the pre-commit hook refused the commit",
                    text::fenced(&output, ""),
                    "satisfy the hook",
                ))
            }
            Some(Committed::Failed(output)) => Landed::Stopped(not_committed(&story.id, &output)),
            Some(Committed::Halted) => {
                Landed::Stopped(Stop::if_halted().err().unwrap_or_else(|| not_committed(&story.id, "")))
            }
        };
    trusted_files.retract(appended)?;
    trusted_files.mark(&story.key, was_approved)?;
    Ok(refusal)
}

pub fn commit(run: &Run, home: &mut Tree, message: &str, deltas: &[Delta]) -> Result<Committed> {
    let (from_disk, timeout) = (run.guard.bookkeeping(), run.options.check_timeout);
    // Beside worktrees, what changes meanwhile is more likely the user's doing than a hook's.
    let watches_hooks = !run.options.worktree && home.checkout.has_hooks();
    let before = watches_hooks.then(|| home.checkout.recent_snapshot()).transpose()?;
    let committed = home.checkout.commit(&Commit { message, deltas, from_disk, timeout })?;
    deltas.iter().for_each(|delta| _ = home.own_changes.written.remove(&delta.path));
    if let Some(before) = before {
        note_what_hooks_wrote(run, home, &before.tree)?;
    }
    Ok(committed)
}

/// Like what checks write, it is neither the user's work nor a story's.
fn note_what_hooks_wrote(run: &Run, home: &mut Tree, before: &TreeId) -> Result<()> {
    let (after, head) = (home.checkout.snapshot()?, home.checkout.head_tree()?);
    let owned = home.own_changes.users_part(home.checkout.objects.diff(&head, before)?);
    let mut written = home.checkout.objects.diff(before, &after.tree)?;
    written.retain(|delta| !run.guard.is_bookkeeping(&delta.path) && !owned.contains_key(&delta.path));
    super::gates::note_written(run, home, written)
}

pub fn not_committed(what: &str, output: &str) -> Stop {
    let said = Some(text::one_line(output, 600)).filter(|said| !said.is_empty());
    let said = said.unwrap_or_else(|| "a hook refused the message".to_owned());
    Stop::new(
        Reason::Blocked,
        format!("{what} passed, but git would not commit it: {said}"),
        "The work is in the tree. Set commit_message in ralph-flow.toml to suit your hooks, or fix signing, and run again.",
    )
}
