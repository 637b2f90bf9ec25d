//! A run from its first refusal to its closing report, with the dispatcher in the middle.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, mpsc};
use std::time::Instant;

use anyhow::{Context, Result, bail};

use super::dispatcher::{self, Dispatcher, Message};
use super::guard::Guard;
use super::prompts::Prompts;
use super::run::Run;
use super::slots::{self, Slots};
use super::stop::Stop;
use super::tally::Tally;
use super::work::Work;
use super::{Options, Session, Source, gates, landing, preview, steering, summary};
use crate::backlog::{Backlog, Story};
use crate::base::{files, locked, text};
use crate::journal::control::Server;
use crate::journal::{Event, Past, Reason, Step, Summary, Watched};
use crate::process::confine::Confinement;
use crate::process::{self, halt};
use crate::report::Reader;
use crate::verify::toolchain;
use crate::workspace::{self, Site};

/// How many runs' logs are kept.
const KEPT_RUNS: usize = 20;

/// An error means that the run was refused before any agent was called.
pub fn run(session: Option<Session>, options: &Options, readers: Vec<Box<dyn Reader>>) -> Result<Summary> {
    let started = Instant::now();
    let mut backlog = options.load_backlog()?;
    refuse_unfit_repository(options)?;
    let session = session.map_or_else(|| Session::open(&options.site), Ok)?;
    if options.checkout_branch {
        let branch = backlog.branch.as_ref().context("--checkout-branch needs a `branchName` in the PRD")?;
        if options.site.switch(branch)? {
            backlog = options.load_backlog()?;
        }
    }
    preview::refuse_unverifiable(options, &backlog)?;
    preview::check_templates(options)?;
    let tally = Tally::new(options, &backlog)?;
    let run = Run::new(options, &session, backlog, readers)?;
    let (server, (wake, inbox)) = (Server::bind(&session.lock)?, mpsc::channel());
    halt::set_deadline(options.timeout);
    let _awake = process::keep_awake();

    std::thread::scope(|scope| {
        let mut dispatcher = Dispatcher::new(&run, scope, (wake.clone(), inbox), tally);
        let opened = open(&run, &mut dispatcher);
        scope.spawn(|| {
            server.serve(|request| steering::obey(&run, request).inspect(|_| _ = wake.send(Message::Wake)));
        });
        let stop = match opened {
            Ok(()) => dispatcher::without_panic(|| dispatcher.drive()),
            Err(error) => Stop::from_error(error),
        };
        server.close();
        let stop = close(&run, dispatcher.slots, stop, dispatcher.tally.iterations)?;
        let summary = summary::summarise(&run, &dispatcher.tally, stop, started.elapsed());
        run.emit(Event::RunFinished(summary.clone()));
        Ok(summary)
    })
}

fn refuse_unfit_repository(options: &Options) -> Result<()> {
    let site = &options.site;
    let needs_git = [
        (options.worktree, "--jobs or --worktree"),
        (options.commit, "--commit"),
        (options.checkout_branch, "--checkout-branch"),
    ];
    if let Some((_, flag)) = needs_git.iter().find(|(given, _)| *given && !site.in_git) {
        bail!(
            "{flag} needs a git repository, and {} is in none; run `git init` there",
            site.project.display()
        );
    }
    site.refuse_unfinished_operation()?;
    if options.commit { site.refuse_unknown_committer() } else { Ok(()) }
}

impl<'a> Run<'a> {
    fn new(
        options: &'a Options,
        session: &'a Session,
        backlog: Backlog,
        readers: Vec<Box<dyn Reader>>,
    ) -> Result<Self> {
        let site = &options.site;
        Ok(Self {
            prompts: Prompts::load(options)?,
            confinement: options.confine_checks.then(Confinement::new).transpose()?,
            guard: Guard::new(site, Watched::of(options)?, backlog)?,
            git_env: workspace::agent_environment(&site.config(None)?, options.agent.dangerous),
            logs: new_logs_folder(site),
            readers: Mutex::new(readers),
            caller: Default::default(),
            steering: Default::default(),
            baseline: Default::default(),
            remarks: Default::default(),
            options,
            session,
        })
    }
}

pub(super) fn new_logs_folder(site: &Site) -> PathBuf {
    let mut earlier = files::entries(&site.logs());
    earlier.retain(|path| {
        path.is_dir() && path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"20"))
    });
    for old in earlier.iter().rev().skip(KEPT_RUNS - 1) {
        let _ = files::remove(old);
    }
    site.logs().join(chrono::Local::now().format("%Y%m%d-%H%M%S%.3f").to_string())
}

/// Announces the run, arms the guard, and finishes what earlier runs left half done.
fn open(run: &Run, dispatcher: &mut Dispatcher) -> Result<()> {
    let (options, tally, backlog) = (run.options, &dispatcher.tally, run.guard.books().backlog.clone());
    let needs_agent =
        options.open_stories(&backlog)?.iter().any(|story| backlog.waiting_for(story).is_empty());
    let agents = match needs_agent.then(|| run.caller.agents(options)).transpose() {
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
        max_iterations: tally.max_iterations,
        jobs: if tally.is_ordered { 1 } else { options.jobs },
    });
    run.session.remarks.iter().for_each(|remark| run.remark(remark));
    if let Source::File(_, path) = &options.source {
        backlog
            .warnings(path)
            .into_iter()
            .for_each(|warnings| run.warn(warnings.trim_start_matches("warning: ")));
    }
    if tally.is_ordered && options.jobs > 1 {
        run.warn(
            "No story has a dependency key, so they run one at a time, in order. --independent lifts that.",
        );
    }
    agents?;

    arm(run)?;
    landing::commit_earlier_work(run, dispatcher.slots.open_home()?)?;
    take_over_unfinished(run, &mut dispatcher.slots)
}

fn take_over_unfinished(run: &Run, slots: &mut Slots) -> Result<()> {
    let mut unfinished: Vec<Past> = run.session.journal().history.in_progress().cloned().collect();
    unfinished.retain(|past| past.name.backlog == run.options.backlog_name());
    for past in unfinished {
        let story = run.guard.books().backlog.by_key(&past.name.key).cloned();
        let mut home = slots.home.take().context("the working tree is in use")?;
        let taken_over = match story.filter(|story| story.title == past.name.title) {
            Some(story) if past.landing.is_some() => landing::resume(run, &mut home, story, past),
            // Its edits would be in the way when a worktree's version of it lands.
            Some(story) if !story.done && run.options.worktree => {
                home = Work::begin(run, home, story)?.leave(run)?;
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

fn arm(run: &Run) -> Result<()> {
    run.guard.arm()?;
    run.steering.stood_down.store(false, SeqCst);
    run.step(Step::Guarding(run.guard.watched.clone()))
}

pub(super) fn stand_down(run: &Run) -> Result<()> {
    if run.session.journal().history.watched.is_none() {
        return Ok(());
    }
    run.restore_shared_files()?;
    run.steering.stood_down.store(true, SeqCst);
    run.step(Step::StoodDown)
}

pub(super) fn take_up_again(run: &Run, slots: &mut Slots) -> Result<()> {
    run.options.site.refuse_unfinished_operation()?;
    if run.options.site.head()?.branch != run.guard.watched.branch {
        bail!(Stop::resumable(Reason::Blocked, "The branch was changed during the pause."));
    }
    run.guard.books().reload()?;
    arm(run)?;
    slots.open_home().map(drop)
}

/// What comes before the first attempt: the agents, `setup` and the baseline.
pub(super) fn prepare(run: &Run, slots: &mut Slots, first: &Story) -> Result<()> {
    let (options, backlog) = (run.options, run.guard.books().backlog.clone());
    let agents = run.caller.agents(options)?;
    agents
        .all()
        .flat_map(|agent| agent.warnings())
        .collect::<BTreeSet<_>>()
        .into_iter()
        .for_each(|warning| run.warn(warning));

    let (mut named, mut needs_browser) = (BTreeSet::new(), false);
    for story in options.open_stories(&backlog)? {
        let plan = gates::plan(options, &backlog, story, &Default::default(), &Default::default());
        named.extend(plan.named_gates());
        needs_browser |= plan.needs_browser();
    }
    options.browser.iter().filter(|_| needs_browser).try_for_each(|browser| browser.locate().map(drop))?;

    let mut slot = slots.take()?;
    let mut prepare = || {
        slots::refresh(run, &mut slot)?;
        if let Some(failed) = gates::set_up_between_stories(run, &mut slot)? {
            bail!(
                "setup, `{}`, {}; mend it in ralph-flow.toml\n{}",
                failed.command,
                failed.outcome(),
                text::tail(&failed.output, 2000)
            );
        }
        if agents.implementer.is_offline() && options.setup.is_none() {
            warn_of_nothing_installed(run, &slot.checkout.site);
        }
        match run.past_of(first).start {
            Some(continued) => *locked(&run.baseline) = continued.baseline,
            None => gates::take_baseline(run, &mut slot, &named)?,
        }
        Ok(())
    };
    let prepared = prepare();
    slots.give_back(slot);
    prepared
}

fn warn_of_nothing_installed(run: &Run, site: &Site) {
    let fix = match toolchain::missing_install(&site.project) {
        Some(install) => format!("Pass --network, or set `setup = \"{install}\"` in ralph-flow.toml."),
        None if toolchain::is_empty_project(&site.project) => {
            "If a story must install packages, pass --network.".to_owned()
        }
        None => return,
    };
    run.warn(format!("The project has nothing installed, and the agent's sandbox has no network. {fix}"));
}

/// After a fault in mid-run, the guard stays armed in the journal, and the next run recovers as from a crash.
fn close(run: &Run, slots: Slots, stop: Result<Stop>, iterations: u32) -> Result<Stop> {
    let closed =
        if stop.is_ok() || iterations == 0 { stand_down(run).and_then(|()| slots.close()) } else { Ok(()) };
    match stop.and_then(|stop| closed.map(|()| stop)) {
        Err(error) if iterations > 0 => {
            // Other jobs must not work on without a dispatcher.
            halt::cancel();
            let _ = run.guard.restore();
            run.warn(format!("{error:#}"));
            Ok(Stop::new(
                Reason::Blocked,
                format!("{error:#}"),
                "Nothing is lost. Mend that, and run again to carry on.",
            ))
        }
        other => other,
    }
}
