//! The closing pass: does everything that passed still pass?

use std::collections::HashSet;

use anyhow::Result;

use super::gates;
use super::run::Run;
use super::slot::Tree;
use crate::backlog::Story;
use crate::base::{locked, text};
use crate::journal::{CheckPhase, Event, Step, StoryStatus};
use crate::report::progress;
use crate::verify::{Check, CheckResult, Failure};

pub fn is_due(run: &Run) -> bool {
    let has_passes = run.session.journal().history.unaudited.contains(&run.options.backlog_name());
    has_passes && !run.options.is_prompt_loop()
}

/// Runs each distinct command again, and reopens the latest story to use one that fails twice.
pub fn pass(run: &Run, slot: &mut Tree, has_baseline: bool) -> Result<Vec<Story>> {
    let mut commands = commands(run, slot);
    // Without a baseline, a gate that no story names may have been failing all along.
    commands.retain(|(check, _)| has_baseline || !check.implied);
    let mut broken: Vec<(Story, Vec<CheckResult>)> = Vec::new();
    if !commands.is_empty() {
        run.note(format!("Closing pass: {}.", text::counted(commands.len(), "command")));
        gates::set_up_between_stories(run, slot)?;
        let (outcome, tracker, written) = gates::guarded(run, slot, |slot| {
            for (number, (check, story)) in commands.into_iter().enumerate() {
                let Some(failed) = failing_twice(run, slot, &check, number + 1)? else { continue };
                match broken.iter_mut().find(|(known, _)| known.key == story.key) {
                    Some((_, results)) => results.push(failed),
                    None => broken.push((story, vec![failed])),
                }
            }
            anyhow::Ok(())
        })?;
        let (forbidden, written): (Vec<_>, _) = written.into_iter().partition(|delta| {
            tracker.users.contains_key(&delta.path) || run.guard.is_protected(&delta.path)
        });
        let reason = "written over uncommitted or protected files";
        slot.undo("checks", reason, &tracker.start.snapshot.tree, &forbidden)?;
        gates::note_written(run, slot, written)?;
        outcome?;
    }
    for (story, results) in &broken {
        let mut failure = Failure::of_checks(results).unwrap_or_default();
        failure.detail.insert_str(
            0,
            "This story passed earlier, and later work has broken it. Fix it without undoing that work.\n\n",
        );
        let reason = format!("in the closing pass, {}", failure.summary);
        let mut trusted_files = run.guard.trusted_files();
        trusted_files.mark(&story.key, false)?;
        run.step(Step::Broke { story: run.name_of(story), failure })?;
        trusted_files.append(&progress::note(&story.id, &format!("Reopened: {reason}")))?;
        run.emit(Event::StoryReopened { story: story.id.clone(), reason });
    }
    run.step(Step::Audited { backlog: run.options.backlog_name() })?;
    Ok(broken.into_iter().map(|(story, _)| story).collect())
}

fn failing_twice(run: &Run, slot: &Tree, check: &Check, number: usize) -> Result<Option<CheckResult>> {
    let try_it = |name: &str| {
        run.check(
            slot,
            check,
            CheckPhase::Closing,
            None,
            &run.logs.join(format!("closing-{number}{name}.log")),
        )
    };
    if try_it("")?.passed {
        return Ok(None);
    }
    let second = try_it("-again")?;
    if second.passed {
        run.remark(format!(
            "`{}` is flaky: in the closing pass it failed, then passed.",
            text::one_line(&check.command, 200)
        ));
    }
    Ok(Some(second).filter(|second| !second.passed))
}

/// Each command of the stories that we passed, with the latest story to use it.
fn commands(run: &Run, slot: &Tree) -> Vec<(Check, Story)> {
    let (trusted_files, baseline) = (run.guard.trusted_files(), locked(&run.baseline).clone());
    let order_of = |story: &Story| {
        if let StoryStatus::Passed(order) = run.past_of(story).status { Some(order) } else { None }
    };
    let done = trusted_files.backlog.stories.iter().filter(|story| story.done);
    let mut passed: Vec<(u64, &Story)> = done.filter_map(|story| Some((order_of(story)?, story))).collect();
    passed.sort_by_key(|(order, _)| std::cmp::Reverse(*order));

    let gates = gates::resolve(run.options, &slot.checkout.project.dir);
    let Some(&(_, latest)) = passed.first() else { return Vec::new() };
    let (mut seen, mut commands) = (HashSet::new(), Vec::new());
    for (_, story) in passed {
        for check in gates::plan(run.options, &trusted_files.backlog, story, &gates, &baseline).checks {
            if check.still_applies(story, latest, &gates) && seen.insert(check.command.clone()) {
                commands.push((check, story.clone()));
            }
        }
    }
    commands.reverse();
    commands
}
