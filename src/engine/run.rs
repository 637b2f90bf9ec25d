//! A whole run: the reasons to refuse it, its set-up, the dispatcher's loop, and the closing report.

use std::sync::{Arc, mpsc};
use std::time::Instant;

use anyhow::{Context, Result, bail};

use super::commands::preview;
use super::dispatcher::{Dispatcher, Memory};
use super::jobs::executor::{self, Agents, Executor, Message};
use super::records::protect::Protection;
use super::records::{Records, summary};
use super::scheduler::{Policy, Scheduler, Work};
use super::{RunLock, remote, users_code};
use crate::attempt::Host;
use crate::attempt::trial::Trial;
use crate::backlog::{Backlog, Story};
use crate::base::text;
use crate::git::{self, Switched};
use crate::journal::control::ControlServer;
use crate::journal::{Event, ListedStory, Step, Summary};
use crate::process::{self, halt, last_seen};
use crate::report::Reporter;
use crate::settings::{OnFail, Options, Source};
use crate::stop::{self, Reason, Stop};
use crate::tree::{self, Pool, hindered::HookRelaxer};

/// Runs the backlog. An error means that the run was refused before any agent was called.
pub fn run(lock: Option<RunLock>, options: &Options, reporters: Vec<Box<dyn Reporter>>) -> Result<Summary> {
    let started = Instant::now();
    let project = &options.project;
    let mut backlog = options.load_backlog()?;
    refuse_unfit_repository(options)?;
    refuse_unfit_progress(options)?;
    let RunLock { lock, journal, mut remarks } = lock.map_or_else(|| RunLock::take(project), Ok)?;
    if options.git.checkout_branch {
        users_code::find_in(&journal.history, options, Some(&backlog));
        remarks.extend(check_out_branch(options, &mut backlog)?);
    }
    journal.history.hand_over(&options.backlog_name(), &mut backlog);
    users_code::find_in(&journal.history, options, Some(&backlog));
    preview::refuse_unstartable(options, &backlog)?;
    preview::refuse_unverifiable(options, &backlog)?;
    let templates = preview::checked_templates(options, Some(&backlog))?;
    let policy = scheduling_policy(options, &backlog)?;
    project.sandbox.require()?;
    let mut host = Host::new(project);
    // With workers, the copies here hold only commits, so the user's tree is nothing to compare them with.
    host.trial = options.copying().filter(|copying| !copying.only_commits).map(|_| Trial::default());
    let mut records =
        Records::new(journal, options.backlog_name(), Protection::of(options, backlog)?, reporters);
    let mut pool = Pool::new(project, records.files.reserved()?, options.copying());
    let mut scheduler = Scheduler::new(policy.clone());
    let mut env = git::agent_environment(project.config()?, options.agents.implementer.dangerous);
    env.extend(remote::without_credentials().filter(|_| options.remote.temporal.is_some()));
    let server = ControlServer::bind(&lock, &project.dir)?;
    halt::set_deadline(options.limits.timeout());
    git::allow_git(options.limits.check_timeout());

    // The scope ends only when every job has, so nothing is still writing when the run closes.
    let stop = std::thread::scope(|scope| {
        let (dispatcher, inbox) = mpsc::channel();
        let (server, from_people) = (&server, dispatcher.clone());
        scope.spawn(move || {
            let _awake = process::keep_awake();
            server.serve(|request, replier| _ = from_people.send(Message::FromPerson(request, replier)));
        });
        let stop = executor::without_panic(|| {
            let agents = match stop::as_value(open(options, &policy, &mut records, &mut pool, remarks))? {
                Ok(agents) => agents.map(Arc::new),
                Err(stop) => return Ok(stop),
            };

            let memory = Memory::with_steering(carried_steering(&mut records)?);
            let logs = git::logs::new_folder(project);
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
    let mut summary = summary::summarise(&records, &scheduler, stop, started.elapsed());
    if project.sandbox.has_refused() {
        summary.exit_code = 2;
    }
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
    git::readiness::refuse_unfinished_operation(project)?;
    if git.commit {
        git::readiness::refuse_unknown_committer(project)
            .and_then(|()| git::readiness::refuse_locked_key(project))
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

/// Switches to the backlog's branch, and reads the backlog again from there. Returns remarks about the hooks.
fn check_out_branch(options: &Options, backlog: &mut Backlog) -> Result<Vec<String>> {
    let project = &options.project;
    let branch = backlog.branch.as_ref().context("--checkout-branch needs a `branchName` in the PRD")?;
    let mut hooks = HookRelaxer::new(project, options.limits.check_timeout());
    let switched = git::branch::switch(project, branch, &options.backlog_name(), &mut |hook, output| {
        hooks.relax(hook, output)
    })?;
    let mut remarks = hooks.remarks;
    if let Switched::Moved { complaint } = switched {
        remarks.extend(complaint);
        *backlog = options.load_backlog()?;
    }
    Ok(remarks)
}

fn scheduling_policy(options: &Options, backlog: &Backlog) -> Result<Policy> {
    let Options { git, limits, .. } = options;
    let is_ordered = !backlog.has_dependencies && !git.independent;
    let only = options.story.as_ref().map(|id| backlog.find(id)).transpose()?;
    Ok(Policy {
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
        in_copies: options.copying().is_some(),
        commits: git.commit,
        waits: options.output.wait,
    })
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
    if !notes.is_empty() {
        records.note(advice);
    }
    Ok(records.known().steering())
}

/// Announces the run and arms the guard. Returns the agents, if any story is ready for them.
fn open(
    options: &Options,
    policy: &Policy,
    records: &mut Records,
    pool: &mut Pool,
    recovery_remarks: Vec<String>,
) -> stop::Result<Option<Agents>> {
    let backlog = records.backlog();
    let needs_agent =
        options.open_stories(backlog)?.iter().any(|story| backlog.waiting_for(story).is_empty());
    // Trying an agent's sandbox takes about as long as the first look at the tree, so the two run side by side.
    let (agents, users_tree) = std::thread::scope(|scope| {
        let agents = scope.spawn(|| needs_agent.then(|| Agents::find(options)).transpose());
        let users_tree = pool.open_users_tree(&records.history().own_changes);
        (agents.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), users_tree)
    });
    let users_tree = users_tree?;
    let agents = stop::as_value(agents)?;
    records.note_own_changes(users_tree)?;
    if let Some(mut code) = options.project.users_code() {
        let base = users_tree.ledger().base();
        // Workers have only what is committed.
        let commit = base.head.commit.as_deref().filter(|_| options.remote.temporal.is_some());
        code.start.get_or_insert_with(|| commit.unwrap_or(&base.snapshot.tree).to_owned());
        options.project.set_users_code(Some(code));
    }

    let agent = agents.iter().flatten().next().map_or("none".to_owned(), Agents::name);
    announce(options, policy, records, agent, recovery_remarks);
    let agents = agents?;
    records.arm()?;

    Ok(agents)
}

fn announce(options: &Options, policy: &Policy, records: &mut Records, agent: String, remarks: Vec<String>) {
    let backlog = records.backlog();
    let warnings = options.backlog_file().and_then(|path| backlog.warnings(path));
    records.emit(Event::RunStarted {
        backlog: records.backlog_name.clone(),
        agent,
        stories: backlog.stories.len(),
        open: backlog.open().count(),
        max_iterations: policy.max_iterations,
        jobs: policy.jobs,
        story_list: ListedStory::all_of(backlog),
    });
    records.remarks(remarks);
    records.remarks(records.known().notices());
    if let Some(warnings) = warnings {
        records.warn(warnings.trim_start_matches("warning: "));
    }
    if policy.is_ordered && options.git.jobs() > 1 {
        records.warn(
            "No story has a dependency key, so they run one at a time, in order. --independent lifts that.",
        );
    }
}

/// Clears up after the run, and turns a fault in mid-run into a stop. After such a fault the guard stays armed in the
/// journal, so that the next run recovers as from a crash.
fn close(records: &mut Records, pool: Pool, stop: Result<Stop>, iterations: u32) -> Result<Stop> {
    let clear_up = || {
        records.stand_down()?;
        git::store::publish_again(&records.project)?;
        if iterations > 0 && records.project.in_git {
            git::index::refresh(&records.project);
        }
        pool.close(records.backlog().is_complete())?;
        if records.history().in_progress().next().is_some() {
            return Ok(());
        }
        git::housekeeping::tidy(&records.project)?;
        if tree::CopySource::has_copies(&records.project) {
            Ok(())
        } else {
            git::housekeeping::tidy_snapshots(&records.project)
        }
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
        other => other.inspect(|_| git::housekeeping::run_maintenance(&records.project)),
    }
}
