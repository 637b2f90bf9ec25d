//! A loop inside a live conversation. The agent's Stop hook calls [`stop`] after each turn, which takes
//! the same steps as a run does after an attempt: verify, then decide.

mod phases;
mod state;
mod status_files;
mod turn;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::json;

use self::phases::Phases;
use self::state::{Gating, LoopSettings, LoopState, LoopStore};
use crate::agent::hooks::{self, Payload};
use crate::attempt::Verdict;
use crate::backlog::{self, Backlog, Story, remove_handoff};
use crate::base::{files, text};
use crate::engine::jobs::prepare;
use crate::engine::streak::{Decision, Limits};
use crate::git::{Checkout, Project};
use crate::process::watchdog::Watchdog;
use crate::process::{self, halt};
use crate::settings::{DEFAULT_ITERATIONS, Options};
use crate::verify::{Failure, promise, script};

/// What a loop is to do, besides the prompt, checks and limits of its [`Options`].
pub struct LoopTask {
    pub session: String,
    pub promise: Option<String>,
    pub slug: Option<String>,
    /// Whether the handoff file holds phases to commit.
    pub is_plan: bool,
}

pub struct Started {
    /// What the user is shown.
    pub notice: String,
    /// What the agent is told.
    pub briefing: String,
}

/// The hook's answer to a stop.
pub enum HookReply {
    /// The hook has nothing to say, as when the session has no loop.
    Silence,
    Release {
        notice: String,
    },
    SendBack {
        notice: String,
        prompt: String,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum LoopEnd {
    Completed,
    Blocked,
    Stopped,
    Cancelled,
}

impl LoopEnd {
    fn name(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::Blocked => "blocked",
            Self::Stopped => "stopped",
            Self::Cancelled => "cancelled",
        }
    }
}

pub fn handoff_file(slug: &str) -> String {
    format!("docs/ralph-{slug}/HANDOFF.md")
}

pub fn start(options: &Options, task: LoopTask) -> Result<Started> {
    let (project, prompt) = (&options.project, &options.instructions);
    for command in &options.verifying.basic.checks {
        if let Some(why) = script::why_unstartable(command, &project.dir) {
            bail!("the check `{}` can never start: {why}", text::one_line(command, 100));
        }
    }
    if options.verifying.basic.checks.is_empty() && task.promise.is_none() {
        bail!("the loop has no way to succeed; give it --check or --completion-promise");
    }
    ensure!(!process::is_supervised(), "a run's own agent is never held, so it can't start a hook loop");
    let handoff = task.slug.as_deref().map(handoff_file);
    let path = handoff.as_ref().map(|file| project.dir.join(file));
    let is_link = path.as_ref().and_then(|path| path.parent()).is_some_and(Path::is_symlink);
    if is_link || !task.slug.as_deref().is_none_or(state::is_slug) {
        bail!("the slug must name a plain folder in docs/; use up to 100 letters, digits, `-`, `_` and `.`");
    }
    project.sandbox.require()?;
    let (rules, tooling) = (options.rules(&Backlog::default()), options.tooling());
    let watchdog = Watchdog::start()?;
    let deadline = Instant::now() + hooks::time_to_answer(&project.dir);
    let baseline = crate::stop::as_value(prepare::try_gates_in_place(options, deadline))?
        .map_err(|it| anyhow!(it.message))?;
    drop(watchdog);
    let checks = rules.plan(&Story::default(), &tooling, &baseline).checks;
    let context = json!({
        "instructions": prompt, "checks": checks.iter().map(|it| &it.command).collect::<Vec<_>>(),
        "known_failures": checks.iter().flat_map(|it| &it.known_failures).flatten().take(20).collect::<Vec<_>>(),
        "promise": task.promise,
        "handoff": handoff.filter(|_| !task.is_plan),
    });
    let settings = LoopSettings {
        project: project.prefix(),
        prompt: prompt.clone(),
        briefing: options.templates()?.render("hook.md", &context)?,
        promise: task.promise,
        slug: task.slug,
        checks: options.verifying.basic.checks.clone(),
        gating: Gating { always: rules.always, configured: rules.gates, tooling, baseline },
        browser: options.config.browser.clone().filter(|_| task.is_plan),
        allow_test_edits: options.verifying.basic.allow_test_edits,
        confinement: project.sandbox.settings().clone(),
        max_iterations: options.limits.basic.max_iterations.unwrap_or(DEFAULT_ITERATIONS),
        stall: options.limits.stall(),
        timeout: options.limits.timeout(),
        check_timeout: options.limits.check_timeout(),
    };

    let store = LoopStore::new(project, &task.session);
    let replaces = if store.exists() { " It replaces this session's earlier loop." } else { "" };
    let checkout = Checkout::open(store.workplace(&settings))?;
    let title =
        text::one_line(prompt.trim_start_matches(['#', ' ', '\n']).lines().next().unwrap_or_default(), 80);
    if let Some(path) = path.as_ref().filter(|path| !path.exists()) {
        files::replace(path, backlog::new_handoff(&title, &[], &[]).as_bytes())?;
    }
    let phases = path.filter(|_| task.is_plan).map(|path| Phases::new(&checkout, &path)).transpose()?;
    let mut state = LoopState::new(&task.session, settings, checkout.last_snapshot().tree.clone(), phases);
    state.note(&format!("STARTED: {title}"));
    keep(&store, &state)?;
    store.stay_awake();
    let notice = format!("The loop has started, at iteration {}.{replaces}", state.count());
    Ok(Started { notice, briefing: state.settings.briefing })
}

/// `terminals` are the ids of the terminal that the conversation is in.
pub fn stop(payload: &Payload, terminals: &[String]) -> Result<HookReply> {
    let sessions = [std::slice::from_ref(&payload.session), terminals].concat();
    let find =
        || LoopStore::find(&payload.cwd, &sessions).or_else(|| LoopStore::find(&payload.home(), &sessions));
    let Some(store) = find().filter(|_| !process::is_supervised()) else { return Ok(HookReply::Silence) };
    let mut state = match store.load() {
        Ok(state) => state,
        Err(error) => {
            store.remove()?;
            bail!("the loop's state is damaged ({error:#}), so the loop has ended; start it again");
        }
    };
    if *state.claimed_by.get_or_insert_with(|| payload.session.clone()) != payload.session {
        return Ok(HookReply::Silence);
    }
    store.stay_awake();
    let claims_done =
        state.settings.promise.as_ref().is_some_and(|p| promise::missing(&payload.message, p).is_none());
    if payload.has_background_tasks && !claims_done {
        return Ok(HookReply::Silence);
    }

    let _watchdog = Watchdog::start()?;
    halt_when_cancelled(store.clone());
    let (judged, remarks) = turn::judge(&store, &mut state, &payload.message);
    remarks.iter().for_each(|remark| state.note(&format!("NOTE: {remark}")));
    if !store.load().is_ok_and(|stored| stored.started_at == state.started_at) {
        return Ok(HookReply::Silence);
    }
    if halt::requested().is_some() {
        // The turn does not count, but a phase that it committed must be remembered.
        return keep(&store, &state).map(|()| HookReply::Silence);
    }
    // An error counts as a failed turn, because it is often the agent's own doing, such as a merge left half done. If
    // the agent can't remove the cause, the loop stalls and ends.
    let (verdict, work) = judged.unwrap_or_else(|error| {
        let failure =
            Failure::new(format!("the work could not be checked: {error:#}"), "", "remove the cause");
        (Verdict::Fail(failure), String::new())
    });
    let mut reply = decide(&store, state, verdict, work)?;
    if let HookReply::Release { notice } | HookReply::SendBack { notice, .. } = &mut reply {
        notice.extend(remarks.iter().map(|remark| format!("\n{remark}")));
    }
    Ok(reply)
}

fn halt_when_cancelled(store: LoopStore) {
    std::thread::spawn(move || {
        while store.exists() {
            std::thread::sleep(Duration::from_millis(100));
        }
        halt::cancel();
    });
}

fn decide(store: &LoopStore, mut state: LoopState, verdict: Verdict, work: String) -> Result<HookReply> {
    let failure = match verdict {
        Verdict::Fail(failure) => failure,
        Verdict::Park(reason) => return end(store, state, LoopEnd::Blocked, &reason),
        Verdict::Pass => {
            let passed =
                if state.settings.checks.is_empty() { "the promise was given" } else { "the checks pass" };
            state.note(&format!("ITERATION {}: {passed}", state.count()));
            return end(store, state, LoopEnd::Completed, passed);
        }
    };
    let Failure { summary, detail, next_fix, signature, .. } = &failure;
    state.note(&format!("ITERATION {}: {summary}; next: {next_fix}", state.count()));
    let limits = Limits {
        stall: state.settings.stall,
        max_attempts: Some(state.settings.max_iterations).filter(|most| *most > 0),
    };
    let why = match state.streak.decide(signature, Some(work), state.iteration, &limits) {
        Decision::Stalled => "nothing is changing",
        Decision::OutOfAttempts => "it has reached its max iterations",
        Decision::Retry if state.is_out_of_time() => "its time is up",
        Decision::Retry => {
            state.iteration = state.iteration.saturating_add(1);
            keep(store, &state)?;
            let count = state.count();
            let news =
                format!("## Iteration {count}\n\nNot done: {summary}.\n\n{detail}\n\nNext: {next_fix}.");
            let prompt = with_news(&state.settings.briefing, &news);
            return Ok(HookReply::SendBack { notice: format!("iteration {count}: {summary}"), prompt });
        }
    };
    end(store, state, LoopEnd::Stopped, &format!("{why}, and {summary}"))
}

/// Appends the news to the briefing. Codex keeps only the two ends of a long reply, so the news is abridged to fit in
/// the last end, with its first failure.
fn with_news(briefing: &str, news: &str) -> String {
    const LONGEST_REPLY: usize = 9000;
    let room = LONGEST_REPLY.saturating_sub(briefing.len()).max(LONGEST_REPLY / 2);
    format!("{briefing}\n{}", text::abridged(news, room))
}

fn keep(store: &LoopStore, state: &LoopState) -> Result<()> {
    store.pin(Some(state))?;
    store.save(state)?;
    // The status files are only for people to read, so a failure to write them must not end the loop.
    let _ = status_files::show(&store.project(&state.settings), state, None);
    Ok(())
}

fn end(store: &LoopStore, mut state: LoopState, ending: LoopEnd, why: &str) -> Result<HookReply> {
    store.remove()?;
    let project = store.project(&state.settings);
    let status = ending.name();
    let is_done = ending == LoopEnd::Completed;
    state.note(&format!("{}: {why}", status.to_uppercase()));
    let _ = status_files::show(&project, &state, Some(ending));
    match (state.settings.slug.as_ref().map(|slug| project.dir.join(handoff_file(slug))), &state.phases) {
        (Some(handoff), _) if is_done => remove_handoff(&handoff)?,
        (Some(handoff), Some(phases)) => _ = phases.untick(&handoff),
        _ => {}
    }
    let next = if is_done { "" } else { " The work is in the tree; start the loop again to carry on." };
    Ok(HookReply::Release { notice: format!("{status} at iteration {}: {why}.{next}", state.count()) })
}

/// Ends the loop of one session, or with `None`, every loop of the project. Gives how many it ended.
pub fn cancel(project: &Project, session: Option<&str>, keep_logs: bool) -> Result<usize> {
    let in_project = || {
        let is_near = |store: &LoopStore| {
            let dir = store.load().map(|state| store.project(&state.settings).dir);
            dir.map_or(true, |path| path.starts_with(&project.dir) || project.dir.starts_with(path))
        };
        Project::enclosing(&project.dir)
            .flat_map(|project| LoopStore::all(&project))
            .filter(is_near)
            .collect::<Vec<_>>()
    };
    let (stores, mut projects) = match session {
        Some(session) => (Vec::from_iter(LoopStore::find(&project.dir, &[session.to_owned()])), Vec::new()),
        None => (in_project(), vec![project.clone()]),
    };
    for store in &stores {
        match store.load() {
            Ok(state) => {
                projects.push(store.project(&state.settings));
                end(store, state, LoopEnd::Cancelled, "the user ended it")?;
            }
            Err(_) => store.remove()?,
        }
    }
    if !keep_logs && !projects.is_empty() {
        projects.iter().try_for_each(status_files::clear)?;
        for (store, state) in in_project().iter().filter_map(|store| Some((store, store.load().ok()?))) {
            status_files::show(&store.project(&state.settings), &state, None)?;
        }
    }
    Ok(stores.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn news_after_a_long_briefing_fits_in_the_end_that_codex_keeps() {
        let news = format!("first failure{}last line", " and more".repeat(2000));
        let reply = with_news(&"rule ".repeat(2000), &news);
        assert!(text::tail(&reply, 4800).contains("first failure") && reply.ends_with("last line"));
    }
}
