//! A run from its first refusal to its closing report, with the dispatcher in the middle.

use std::sync::{Arc, mpsc};
use std::time::Instant;

use anyhow::{Context, Result, bail};

use super::dispatcher::{Dispatcher, Memory};
use super::executor::{self, Agents, Executor, Message};
use super::protect::Protection;
use super::records::Records;
use super::scheduler::{Rules, Scheduler, Work};
use super::takeover::Takeover;
use super::{RunLock, STALE_INDEX, preview, remote, summary};
use crate::attempt::{Host, Templates};
use crate::backlog::{Backlog, Story};
use crate::base::text;
use crate::journal::control::Server;
use crate::journal::{Event, ListedStory, Step, Summary};
use crate::process::{self, halt, last_seen};
use crate::report::Reporter;
use crate::settings::{OnFail, Options, Source};
use crate::stop::{self, Reason, Stop};
use crate::tree::Pool;
use crate::workspace::{self, Switched};

/// An error means that the run was refused before any agent was called.
pub fn run(lock: Option<RunLock>, options: &Options, reporters: Vec<Box<dyn Reporter>>) -> Result<Summary> {
    let started = Instant::now();
    let project = &options.project;
    let mut backlog = options.load_backlog()?;
    refuse_unfit_repository(options)?;
    refuse_unfit_progress(options)?;
    let RunLock { lock, journal, mut remarks } = lock.map_or_else(|| RunLock::take(project), Ok)?;
    if options.git.checkout_branch {
        let branch = backlog.branch.as_ref().context("--checkout-branch needs a `branchName` in the PRD")?;
        if let Switched::Moved { complaint } = project.switch(branch, &options.backlog_name())? {
            remarks.extend(complaint);
            backlog = options.load_backlog()?;
        }
    }
    journal.history.hand_over(&options.backlog_name(), &mut backlog);
    preview::refuse_unverifiable(options, &backlog)?;
    let templates = preview::checked_templates(options, Some(&backlog))?;
    let rules = scheduling_rules(options, &backlog)?;
    let host = Host::new(project, options.verifying.confine_checks)?;
    let mut records =
        Records::new(journal, options.backlog_name(), Protection::of(options, backlog)?, reporters);
    let mut pool = Pool::new(
        project,
        records.files.reserved()?,
        options.git.worktree.then(|| options.config.copy.iter().map(|path| project.dir.join(path)).collect()),
    );
    pool.also_copy(&records.history().delivered);
    let mut scheduler = Scheduler::new(rules.clone(), Default::default(), false);
    let env = workspace::agent_environment(project.config()?, options.agents.implementer.dangerous);
    let server = Server::bind(&lock, &project.dir)?;
    halt::set_deadline(options.limits.timeout());
    workspace::allow_git(options.limits.check_timeout());

    // The scope ends only when every job has, so nothing is still writing when the run closes.
    let stop = std::thread::scope(|scope| {
        let (dispatcher, inbox) = mpsc::channel();
        let (server, from_people) = (&server, dispatcher.clone());
        scope.spawn(move || {
            let _awake = process::keep_awake();
            server.serve(|request, replier| _ = from_people.send(Message::FromPerson(request, replier)));
        });
        let stop = executor::without_panic(|| {
            let agents =
                match stop::as_value(open(options, &rules, &templates, &mut records, &mut pool, remarks))? {
                    Ok(agents) => agents.map(Arc::new),
                    Err(stop) => return Ok(stop),
                };
            scheduler = carry_on(rules, &records);
            let memory = Memory::with_steering(carried_steering(&mut records)?);
            let logs = project.new_logs_folder();
            let executor =
                Executor { scope, dispatcher, host: &host, agents, env, logs, cancel: Default::default() };
            Dispatcher {
                options,
                templates: &templates,
                scheduler: &mut scheduler,
                records: &mut records,
                pool: &mut pool,
                executor,
                inbox,
                memory,
            }
            .drive()
        });
        server.close();
        stop
    });
    if options.remote.temporal.is_some() && scheduler.iterations > 0 {
        records.remarks(remote::clear_up(options, records.backlog()));
    }
    let stop = close(&mut records, pool, stop, scheduler.iterations)?;
    let summary = summary::summarise(&records, &scheduler, stop, started.elapsed());
    records.emit(Event::RunFinished(summary.clone()));
    Ok(summary)
}

fn refuse_unfit_repository(options: &Options) -> Result<()> {
    let Options { project, git, .. } = options;
    let needs_git = [
        (options.remote.temporal.is_some(), "--temporal"),
        (git.worktree, "--jobs or --worktree"),
        (git.commit, "--commit"),
        (git.checkout_branch, "--checkout-branch"),
    ];
    if let Some((_, flag)) = needs_git.iter().find(|(given, _)| *given && !project.in_git) {
        bail!(
            "{flag} needs a git repository, and {} is in none; run `git init` there",
            project.dir.display()
        );
    }
    project.refuse_unfinished_operation()?;
    if git.commit {
        project.refuse_unknown_committer().and_then(|()| project.refuse_locked_key())
    } else {
        Ok(())
    }
}

fn refuse_unfit_progress(options: &Options) -> Result<()> {
    let progress = &options.progress;
    if progress.is_dir() || options.backlog_file() == Some(progress) {
        bail!("{} can't take the progress notes; give --progress a file of its own", progress.display());
    }
    Ok(())
}

fn scheduling_rules(options: &Options, backlog: &Backlog) -> Result<Rules> {
    let Options { git, limits, .. } = options;
    let is_ordered = !backlog.has_dependencies && !git.independent;
    let only = options.story.as_ref().map(|id| backlog.find(id)).transpose()?;
    Ok(Rules {
        jobs: if is_ordered { 1 } else { git.jobs() },
        is_ordered,
        keeps_batches: !git.independent && only.is_none(),
        only: only.map(|story| story.key.clone()),
        max_iterations: options.iteration_limit(backlog),
        is_limit_default: limits.basic.max_iterations.is_none(),
        max_attempts: limits.max_attempts(),
        stall: limits.stall(),
        work: match options.source {
            Source::File(..) => Work::Stories,
            Source::Prompt { .. } => Work::Prompt,
        },
        reverts_failures: git.on_fail == Some(OnFail::Revert),
        uses_worktrees: git.worktree,
        commits: git.commit,
        waits: options.output.wait,
    })
}

/// A scheduler that knows what earlier runs have not finished.
fn carry_on(rules: Rules, records: &Records) -> Scheduler {
    let history = records.history();
    let left = history.in_progress().filter(|record| record.name.backlog == records.backlog_name);
    let left = left.map(|record| record.name.key.clone()).collect();
    Scheduler::new(rules, left, history.unaudited.contains(&records.backlog_name))
}

/// The notes from `steer` that earlier runs were given, and that still hold.
fn carried_steering(records: &mut Records) -> Result<Vec<String>> {
    let history = records.history();
    let notes = history.steering(&records.backlog_name, records.backlog(), Story::is_open);
    let (lead, advice) = match history.is_steering_cancelled {
        true => (
            "No longer steered, since the last run was cancelled",
            "`ralph-flow steer TEXT` gives a note again.",
        ),
        false => ("Still steered by", "`ralph-flow steer --clear` drops that."),
    };
    if history.is_steering_cancelled {
        records.step(Step::SteeringCleared)?;
    }
    notes.iter().for_each(|note| records.note(format!("{lead}: {}", text::one_line(note, 200))));
    notes.first().into_iter().for_each(|_| records.note(advice));
    Ok(records.known().steering())
}

/// Announces the run, arms the guard, and finishes what earlier runs left half done. Gives the agents, if
/// any story is ready for them.
fn open(
    options: &Options,
    rules: &Rules,
    templates: &Templates,
    records: &mut Records,
    pool: &mut Pool,
    recovery_remarks: Vec<String>,
) -> stop::Result<Option<Agents>> {
    let backlog = records.backlog();
    let needs_agent =
        options.open_stories(backlog)?.iter().any(|story| backlog.waiting_for(story).is_empty());
    // Trying an agent's sandbox takes about as long as the first look at the tree.
    let (agents, users_tree) = std::thread::scope(|scope| {
        let agents = scope.spawn(|| needs_agent.then(|| Agents::find(options)).transpose());
        let users_tree = pool.open_users_tree(&records.history().own_changes);
        (agents.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), users_tree)
    });
    let users_tree = users_tree?;
    let agents = stop::as_value(agents)?;
    records.note_own_changes(users_tree)?;

    let agent = agents.iter().flatten().next().map_or("none".to_owned(), Agents::name);
    announce(options, rules, records, agent, recovery_remarks);
    let agents = agents?;
    records.arm()?;
    Takeover { options, templates, records, users_tree }.run()?;
    remote::forget_finished(options, records.backlog())?;
    Ok(agents)
}

fn announce(options: &Options, rules: &Rules, records: &mut Records, agent: String, remarks: Vec<String>) {
    let backlog = records.backlog();
    let warnings = options.backlog_file().and_then(|path| backlog.warnings(path));
    records.emit(Event::RunStarted {
        backlog: records.backlog_name.clone(),
        agent,
        stories: backlog.stories.len(),
        open: backlog.open().count(),
        max_iterations: rules.max_iterations,
        jobs: rules.jobs,
        story_list: ListedStory::all_of(backlog),
    });
    records.remarks(remarks);
    records.remarks(records.known().notices());
    warnings.into_iter().for_each(|warnings| records.warn(warnings.trim_start_matches("warning: ")));
    if rules.is_ordered && options.git.jobs() > 1 {
        records.warn(
            "No story has a dependency key, so they run one at a time, in order. --independent lifts that.",
        );
    }
}

/// After a fault in mid-run, the guard stays armed in the journal, and the next run recovers as from a crash.
fn close(records: &mut Records, pool: Pool, stop: Result<Stop>, iterations: u32) -> Result<Stop> {
    let clear_up = || {
        records.stand_down()?;
        pool.keep_up()?;
        if records.project.is_index_behind() {
            records.remark(STALE_INDEX.to_owned());
        }
        pool.close()?;
        if records.history().in_progress().next().is_none() { records.project.tidy() } else { Ok(()) }
    };
    let closed = if stop.is_ok() || iterations == 0 { clear_up() } else { Ok(()) };
    match stop.and_then(|stop| closed.map(|()| stop)) {
        Err(error) if iterations > 0 => {
            if records.is_armed() {
                let _ = records.reconcile();
                last_seen::note_death(&last_seen::death_note(&records.project.scratch()));
            }
            records.warn(format!("{error:#}"));
            let next_step = "Nothing is lost. Fix that, and run again to carry on.";
            // A halt cuts git commands short, so it is the cause of a fault that follows it.
            Ok(Stop::halted().unwrap_or_else(|| Stop::new(Reason::Blocked, format!("{error:#}"), next_step)))
        }
        other => other.inspect(|_| records.project.keep_house()),
    }
}
