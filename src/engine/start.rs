//! A run from its first refusal to its closing report, with the dispatcher in the middle.

use std::sync::{Mutex, mpsc};
use std::time::Instant;

use anyhow::{Context, Result, bail};

use super::dispatcher::{self, Dispatcher, Message};
use super::guard::Guard;
use super::prompts::Prompts;
use super::run::Run;
use super::scheduler::Scheduler;
use super::slots::Slots;
use super::stop::Stop;
use super::{Options, RunLock, Source, preview, steering, summary};
use super::{protect_files, takeover};
use crate::backlog::Backlog;
use crate::journal::control::Server;
use crate::journal::{Event, Reason, Summary, Watched};
use crate::process::confine::Confinement;
use crate::process::{self, halt};
use crate::report::Reporter;
use crate::workspace::{self};

/// An error means that the run was refused before any agent was called.
pub fn run(
    session: Option<RunLock>,
    options: &Options,
    reporters: Vec<Box<dyn Reporter>>,
) -> Result<Summary> {
    let started = Instant::now();
    let mut backlog = options.load_backlog()?;
    refuse_unfit_repository(options)?;
    refuse_unfit_progress(options)?;
    let session = session.map_or_else(|| RunLock::open(&options.project), Ok)?;
    if options.checkout_branch {
        let branch = backlog.branch.as_ref().context("--checkout-branch needs a `branchName` in the PRD")?;
        if options.project.switch(branch)? {
            backlog = options.load_backlog()?;
        }
    }
    preview::refuse_unverifiable(options, &backlog)?;
    preview::check_templates(options)?;
    let scheduler = Scheduler::new(options, &backlog)?;
    let run = Run::new(options, &session, backlog, reporters)?;
    let (server, (wake, inbox)) = (Server::bind(&session.lock)?, mpsc::channel());
    halt::set_deadline(options.timeout);

    std::thread::scope(|scope| {
        let mut dispatcher = Dispatcher::new(&run, scope, (wake.clone(), inbox), scheduler);
        let opened = open(&run, &mut dispatcher);
        scope.spawn(|| {
            let _awake = process::keep_awake();
            server.serve(|request| steering::handle(&run, request).inspect(|_| _ = wake.send(Message::Wake)));
        });
        let stop = match opened {
            Ok(()) => dispatcher::without_panic(|| dispatcher.drive()),
            Err(error) => Stop::from_error(error),
        };
        server.close();
        let stop = close(&run, dispatcher.slots, stop, dispatcher.scheduler.iterations)?;
        let summary = summary::summarise(&run, &dispatcher.scheduler, stop, started.elapsed());
        run.emit(Event::RunFinished(summary.clone()));
        Ok(summary)
    })
}

fn refuse_unfit_repository(options: &Options) -> Result<()> {
    let project = &options.project;
    let needs_git = [
        (options.worktree, "--jobs or --worktree"),
        (options.commit, "--commit"),
        (options.checkout_branch, "--checkout-branch"),
    ];
    if let Some((_, flag)) = needs_git.iter().find(|(given, _)| *given && !project.in_git) {
        bail!(
            "{flag} needs a git repository, and {} is in none; run `git init` there",
            project.dir.display()
        );
    }
    project.refuse_unfinished_operation()?;
    if options.commit { project.refuse_unknown_committer() } else { Ok(()) }
}

fn refuse_unfit_progress(options: &Options) -> Result<()> {
    let progress = &options.progress;
    if progress.is_dir() || matches!(&options.source, Source::File(_, backlog) if backlog == progress) {
        bail!("{} can't take the progress notes; give --progress a file of its own", progress.display());
    }
    Ok(())
}

impl<'a> Run<'a> {
    fn new(
        options: &'a Options,
        session: &'a RunLock,
        backlog: Backlog,
        reporters: Vec<Box<dyn Reporter>>,
    ) -> Result<Self> {
        let project = &options.project;
        Ok(Self {
            prompts: Prompts::load(options)?,
            confinement: options.confine_checks.then(Confinement::new).transpose()?,
            guard: Guard::new(project, Watched::of(options)?, backlog)?,
            git_env: workspace::agent_environment(project.config()?, options.agent.dangerous),
            logs: project.new_logs_folder(),
            reporters: Mutex::new(reporters),
            caller: Default::default(),
            steering: Default::default(),
            baseline: Default::default(),
            remarks: Default::default(),
            options,
            session,
        })
    }
}

/// Announces the run, arms the guard, and finishes what earlier runs left half done.
fn open(run: &Run, dispatcher: &mut Dispatcher) -> Result<()> {
    let (options, scheduler, backlog) =
        (run.options, &dispatcher.scheduler, run.guard.trusted_files().backlog.clone());
    let needs_agent =
        options.open_stories(&backlog)?.iter().any(|story| backlog.waiting_for(story).is_empty());
    // Trying an agent's sandbox takes about as long as the first look at the tree.
    let (agents, home) = std::thread::scope(|scope| {
        let agents = scope.spawn(|| needs_agent.then(|| run.caller.agents(options)).transpose());
        let home = dispatcher.slots.open_home();
        (agents.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), home)
    });
    home?;
    let agents = match agents {
        Ok(agents) => Ok(agents),
        Err(error) => Err(Stop::from_error(error)?),
    };
    run.emit(Event::RunStarted {
        backlog: options.backlog_name(),
        agent: agents
            .iter()
            .flatten()
            .map(|agents| agents.implementer.name())
            .next()
            .unwrap_or("none".into()),
        stories: backlog.stories.len(),
        open: backlog.stories.iter().filter(|story| !story.done).count(),
        max_iterations: scheduler.max_iterations,
        jobs: if scheduler.is_ordered { 1 } else { options.jobs },
    });
    run.session.remarks.iter().for_each(|remark| run.remark(remark));
    if let Source::File(_, path) = &options.source {
        backlog
            .warnings(path)
            .into_iter()
            .for_each(|warnings| run.warn(warnings.trim_start_matches("warning: ")));
    }
    if scheduler.is_ordered && options.jobs > 1 {
        run.warn(
            "No story has a dependency key, so they run one at a time, in order. --independent lifts that.",
        );
    }
    agents?;

    protect_files::arm(run)?;
    takeover::take_over(run, &mut dispatcher.slots)
}

/// After a fault in mid-run, the guard stays armed in the journal, and the next run recovers as from a crash.
fn close(run: &Run, slots: Slots, stop: Result<Stop>, iterations: u32) -> Result<Stop> {
    let closed = if stop.is_ok() || iterations == 0 {
        protect_files::stand_down(run).and_then(|()| slots.close())
    } else {
        Ok(())
    };
    match stop.and_then(|stop| closed.map(|()| stop)) {
        Err(error) if iterations > 0 => {
            // Other jobs must not work on without a dispatcher.
            halt::cancel();
            let _ = run.guard.restore();
            run.warn(format!("{error:#}"));
            Ok(Stop::new(
                Reason::Blocked,
                format!("{error:#}"),
                "Nothing is lost. Fix that, and run again to carry on.",
            ))
        }
        other => other,
    }
}
