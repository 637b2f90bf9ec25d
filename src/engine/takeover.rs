//! What earlier runs left: work that passed uncommitted, half-made landings and unfinished stories.

use anyhow::Context;
use anyhow::{Result, bail};

use super::landing::{Landed, commit, finish, not_committed};
use super::run::Run;
use super::slot::Tree;
use super::slots::Slots;
use super::stop::Stop;
use super::work::ActiveStory;
use crate::backlog::Story;
use crate::base::text;
use crate::journal::{Event, Landing, Step, StoryRecord};
use crate::workspace::{Committed, Delta};

pub fn take_over(run: &Run, slots: &mut Slots) -> Result<()> {
    slots.home.iter_mut().try_for_each(|home| commit_earlier_work(run, home))?;
    let mut unfinished: Vec<StoryRecord> = run.session.journal().history.in_progress().cloned().collect();
    unfinished.retain(|past| past.name.backlog == run.options.backlog_name());
    for past in unfinished {
        let story = run.guard.trusted_files().backlog.by_key(&past.name.key).cloned();
        let mut home = slots.home.take().context("the working tree is in use")?;
        let taken_over = match story.filter(|story| story.title == past.name.title) {
            Some(story) if past.landing.is_some() => finish_landing(run, &mut home, story, past),
            // Its edits would be in the way when a worktree's version of it lands.
            Some(story) if !story.done && run.options.worktree => {
                home = ActiveStory::begin(run, home, story)?.leave(run)?;
                Ok(())
            }
            Some(story) if !story.done => Ok(()),
            _ => run.step(Step::Dropped { story: past.name, shelf: None }),
        };
        slots.home = Some(home);
        taken_over?;
    }
    Ok(())
}

/// Commits what earlier runs passed without committing, so that it goes before this run's stories.
fn commit_earlier_work(run: &Run, home: &mut Tree) -> Result<()> {
    let passed: Vec<Delta> = home.own_changes.passed.values().cloned().collect();
    if !run.options.commit || passed.is_empty() {
        return Ok(());
    }
    let earlier =
        Story { id: "earlier".into(), title: "Work that passed in earlier runs".into(), ..Story::default() };
    let message = run.prompts.commit_message(&earlier, &run.guard.trusted_files().backlog.project)?;
    match commit(run, home, &message, &passed)? {
        Committed::Made(_) => {
            run.note(format!("Committed {} that earlier runs passed.", text::counted(passed.len(), "file")))
        }
        Committed::ContentRefused(output) | Committed::Failed(output) => {
            bail!(not_committed("Earlier work", &output))
        }
        Committed::Halted => Stop::if_halted()?,
    }
    home.own_changes.passed.clear();
    home.checkout.pin("passed", None)?;
    run.step(Step::OwnChanges(home.own_changes.clone()))
}

/// Lands a story that an earlier run verified, if its files are still as they were verified.
fn finish_landing(run: &Run, home: &mut Tree, story: Story, past: StoryRecord) -> Result<()> {
    let (name, Some(start), Some(landing)) = (past.name, past.start, past.landing) else { return Ok(()) };
    let (now, head) = (home.checkout.recent_snapshot()?, home.checkout.head_tree()?);
    let objects = &home.checkout.objects;
    let is = |tree: &crate::workspace::TreeId, delta: &Delta, wanted| {
        objects.file(tree, &delta.path).is_ok_and(|found| found == wanted)
    };
    let unwritten: Vec<Delta> =
        landing.on_disk.iter().filter(|d| !is(&now.tree, d, d.new.clone())).cloned().collect();
    let is_intact = unwritten.iter().all(|d| start.worktree.is_some() && is(&now.tree, d, d.old.clone()))
        && (!run.options.commit
            || landing.to_commit.iter().all(|d| is(&head, d, d.old.clone()) || is(&head, d, d.new.clone())));

    let mut failure = past.failure;
    if is_intact {
        home.checkout.write(&unwritten)?;
        let landing = Landing { head: run.options.project.head()?, ..landing };
        run.step(Step::Began { story: name.clone(), start: start.clone() })?;
        run.step(Step::Verified { story: name.clone(), landing: landing.clone() })?;
        match finish(run, home, &story, &name, &landing, true)? {
            Landed::Done(commit) => {
                run.emit(Event::StoryPassed { story: story.id, title: story.title, commit });
                return Ok(());
            }
            Landed::Stopped(stop) => {
                run.step(Step::Left { story: name, tree: past.left.unwrap_or(now.tree) })?;
                bail!(stop)
            }
            Landed::Refused(refusal) => failure = Some(refusal),
            Landed::Overlaps(_) => {}
        }
    }
    run.guard.trusted_files().mark(&story.key, false)?;
    if start.worktree.is_some() {
        return run.step(Step::Dropped { story: name, shelf: None });
    }
    // It goes on as an unfinished story.
    run.step(Step::Began { story: name.clone(), start })?;
    if let Some(failure) = failure {
        run.step(Step::Failed { story: name.clone(), failure, shelf: None })?;
    }
    run.step(Step::Left { story: name, tree: past.left.unwrap_or(now.tree) })
}
