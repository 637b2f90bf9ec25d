//! A story that asks for the browser must leave pages that load without an error, and its steps must pass.

use std::path::Path;
use std::time::Instant;

use anyhow::Result;

use super::commands;
use crate::attempt::finding::{Finding, Seen, SeenPage, Standing};
use crate::attempt::stage_order::Stage;
use crate::attempt::{Attempt, Progress, Tools, old_tests, setup};
use crate::backlog::BrowserStep;
use crate::base::{files, text};
use crate::browser::{Browser, NotServed, OUTSIDE_SERVER, SERVER_LOG, Visit};
use crate::git;
use crate::process::Ending;
use crate::stop::{self, Reason, Stop};
use crate::toolchain::Site;
use crate::tree::{Author, Writes};
use crate::verify::{CheckResult, Failure, Runner};

/// How often the steps may be played. That is enough to lift each kind of fence, so a server that still fails has a
/// fault of its own.
const MOST_PLAYS: u32 = 4;

pub fn run(attempt: &mut Attempt) -> stop::Result<()> {
    let rules = &attempt.input.rules;
    let is_asked_for = attempt.plan().needs_browser();
    let has_steps = !attempt.answer.browser.is_empty() || !attempt.input.broken.steps.is_empty();
    let Some(browser) = rules.browser_in(&attempt.tooling) else {
        if is_asked_for && rules.browser.is_some() {
            without_site(attempt);
        }
        return Ok(());
    };
    if !is_asked_for && (!has_steps || browser.locate().is_err()) {
        return Ok(());
    }
    let browser = &match attempt.cx.tree.as_copy() {
        Some(_) if browser.uses_outside_server() => return Err(Stop::immovable(OUTSIDE_SERVER).into()),
        Some(_) => browser.migrating(),
        None => browser,
    };
    let steps = match steps(attempt) {
        Ok(steps) => steps,
        Err(failure) => {
            let finding =
                Finding::new(Stage::Browser, "The browser steps can be read.", Standing::NotMet(failure));
            attempt.findings.all.push(finding);
            return Ok(());
        }
    };
    let started = Instant::now();
    let visits = play(attempt, browser, &steps)?;
    let seconds = started.elapsed().as_secs_f64();
    let findings = match visits {
        Ok(mut visits) => {
            excuse_old_errors(attempt, browser, &steps, &mut visits)?;
            attempt.played = Some(steps);
            visits.into_iter().map(|visit| finding(visit, seconds)).collect()
        }
        Err(error)
            if attempt.input.is_closing && error.downcast_ref().is_some_and(NotServed::is_port_taken) =>
        {
            let message =
                format!("The closing pass can't run `{}`, because its port is taken.", name(browser));
            return Err(Stop::new(Reason::Blocked, message, "Stop what listens there, and run again.").into());
        }
        Err(error) if error.is::<NotServed>() && was_never_served(attempt, browser)? => {
            attempt.warn(format!(
                "No page was opened, because the server does not work on the old source either. Set [browser] in \
                 ralph-flow.toml. It said: {}",
                text::one_line(&error.to_string(), 600)
            ));
            return Ok(());
        }
        Err(error) => {
            let result = CheckResult::of_browser(name(browser), &[format!("{error:#}")], &[], seconds);
            vec![Finding::of_check(Stage::Browser, result)]
        }
    };
    for result in findings.iter().filter_map(Finding::check) {
        attempt.cx.tools.tell(Progress::Checked(attempt.phase, result.clone()));
    }
    // Steps that only the agent wanted can fail a story, but not pass it.
    attempt
        .findings
        .all
        .extend(findings.into_iter().map(|finding| Finding { is_proof: is_asked_for, ..finding }));
    Ok(())
}

/// Handles a browser criterion when no page can be opened. It stays unchecked, unless pages were opened for it before
/// and the site has gone since.
fn without_site(attempt: &mut Attempt) {
    const NO_SITE: &str = "the project has no dev script and no index.html";
    if attempt.tooling.site.is_some() {
        attempt.warn("No page was opened, because no Chromium is installed.".to_owned());
    } else if attempt.input.is_closing || !attempt.input.broken.steps.is_empty() {
        let failure = Failure::new(
            NO_SITE,
            "It had one when the story passed.",
            "bring back the way to serve the site",
        );
        attempt.findings.all.push(Finding::new(
            Stage::Browser,
            "The site is served.",
            Standing::NotMet(failure),
        ));
    } else {
        attempt.warn(format!("No page was opened, because {NO_SITE}."));
    }
}

fn name(browser: &Browser) -> &str {
    match (&browser.serve, &browser.site) {
        (Some(serve), _) if browser.url.is_empty() => serve,
        (_, Some(Site::File(page))) => page,
        _ => &browser.url,
    }
}

/// Opens the pages and plays the steps. In a copy, what the server wrote is undone, so each play has the same data.
fn play(attempt: &mut Attempt, browser: &Browser, steps: &[BrowserStep]) -> stop::Result<Result<Vec<Visit>>> {
    let rules = &attempt.input.rules;
    let is_in_copy = attempt.cx.tree.as_copy().is_some();
    let writes = if is_in_copy { Writes::Undo(Author::Browser) } else { Writes::Byproduct };
    let mut plays_left = MOST_PLAYS;
    loop {
        // Undoing an earlier play may have taken away data that `setup` had made.
        setup::before_retry(rules, attempt.cx)?;
        let ((visits, may_work_now), written) = attempt.watch(writes, |tools, project| {
            tools.tell(Progress::Doing(format!("browser: {}", name(browser))));
            git::logs::create_ignored_folder(&tools.host.project);
            let played = play_once(browser, steps, tools, &tools.runner(project, rules.check_timeout))?;
            Stop::if_cancelled(&tools.cancel)?;
            Ok(played)
        })?;
        commands::fail_if_tampered(attempt, Stage::Browser, &written);
        plays_left -= 1;
        if !may_work_now || plays_left == 0 {
            return Ok(visits);
        }
    }
}

/// Plays the steps, and also says whether a failure came from a fence that has since been lifted. The extra visits that
/// find that out play no step.
fn play_once(
    browser: &Browser,
    steps: &[BrowserStep],
    tools: &Tools,
    runner: &Runner,
) -> stop::Result<(Result<Vec<Visit>>, bool)> {
    let Some(serve) = &browser.serve else {
        return Ok((visit(browser, runner, steps, &tools.logs).1, false));
    };
    let trial = tools.host.trial.as_ref();
    let reach = trial.map_or(runner.reach, |trial| trial.usual_reach(runner.project, serve));
    let (server, visits) = visit(browser, &runner.within(reach), steps, &tools.logs);
    let without_steps = |runner: Runner| Ok(visit(browser, &runner, &[], tempfile::tempdir()?.path()).0);
    let do_pages_load =
        visits.as_ref().is_ok_and(|all| all.iter().all(|it| it.errors.is_empty() || !it.steps.is_empty()));
    let is_unfenced = match trial.filter(|_| !do_pages_load) {
        Some(trial) => trial.run_any(runner, serve, true, &|it| Ok((without_steps(it)?, ())))?.0.passed,
        None => false,
    };
    Ok((visits, is_unfenced || tools.relax(runner, serve, &server, &without_steps)?))
}

/// Whether a server that we only guessed at fails without the story's change too, as when it needs a database.
fn was_never_served(attempt: &mut Attempt, browser: &Browser) -> stop::Result<bool> {
    if browser.is_configured() || browser.site != attempt.input.tooling.site {
        return Ok(false);
    }
    Ok(old_pages(attempt, browser, &[])?
        .is_some_and(|visits| visits.is_err_and(|error| error.is::<NotServed>())))
}

/// The visits on the source as it was before the story, where that can be tried. A repair and the closing pass get
/// `None`, because their old source already has the breakage that they look for.
fn old_pages(
    attempt: &mut Attempt,
    browser: &Browser,
    steps: &[BrowserStep],
) -> stop::Result<Option<Result<Vec<Visit>>>> {
    if attempt.input.is_repair || attempt.input.is_closing {
        return Ok(None);
    }
    let Some(old) = old_tests::all_taken_back(attempt)? else { return Ok(None) };
    let timeout = attempt.input.rules.check_timeout;
    attempt.doing(format!("browser, on the old source: {}", name(browser)));
    attempt.with_files(&old, |tools, project| {
        let logs = tempfile::tempdir().map_err(anyhow::Error::from)?;
        Ok(Some(visit(browser, &tools.runner(project, timeout), steps, logs.path()).1))
    })
}

/// Turns the errors that the pages also logged before the story into warnings. The old pages are opened only if needed.
fn excuse_old_errors(
    attempt: &mut Attempt,
    browser: &Browser,
    steps: &[BrowserStep],
    visits: &mut [Visit],
) -> stop::Result<()> {
    let mut known = attempt.input.baseline.clone();
    let is_in_doubt =
        visits.iter().flat_map(|visit| &visit.logged).any(|error| !known.had_browser_error(error));
    let has_failed = visits.iter().any(|visit| visit.errors.len() > visit.logged.len());
    if is_in_doubt && !has_failed {
        let before = old_pages(attempt, browser, steps)?.and_then(Result::ok).unwrap_or_default();
        before.iter().flat_map(|visit| &visit.logged).for_each(|error| known.record_browser_error(error));
    }
    for Visit { errors, logged, warnings, .. } in visits {
        for error in errors.extract_if(.., |error| logged.contains(error) && known.had_browser_error(error)) {
            warnings.push(format!("As before the story: {error}"));
            attempt.old_browser_errors.push(error);
        }
    }
    Ok(())
}

/// Serves the site and visits it. Gives a result that stands for the server, and the visits.
fn visit(
    browser: &Browser,
    runner: &Runner,
    steps: &[BrowserStep],
    logs: &Path,
) -> (CheckResult, Result<Vec<Visit>>) {
    let browser = browser.relocated(&runner.project.dir, runner.project.relocation.as_deref());
    let visits = browser.check(&|command| runner.child(command), steps, logs, runner.timeout);
    let has_failed = !visits.as_ref().is_ok_and(|visits| visits.iter().all(|visit| visit.errors.is_empty()));
    let printed = files::read_text(&logs.join(SERVER_LOG)).unwrap_or_default();
    (CheckResult::of_other(Ending::Exited(has_failed.into()), &printed), visits)
}

/// The story's steps, or else the implementer's, or else those that a repair is for.
fn steps(attempt: &Attempt) -> Result<Vec<BrowserStep>, Failure> {
    if !attempt.input.story.browser.is_empty() {
        return Ok(attempt.input.story.browser.clone());
    }
    if attempt.answer.browser.is_empty() {
        return Ok(attempt.input.broken.steps.clone());
    }
    let read = |step: &serde_json::Value| {
        BrowserStep::read(step.clone()).ok_or_else(|| {
            let summary = format!("{} is not a browser step", text::one_line(&step.to_string(), 200));
            Failure::new(
                summary,
                format!("A step is {}.", BrowserStep::FORMS),
                "give `browser` steps of those forms",
            )
        })
    };
    attempt.answer.browser.iter().map(read).collect()
}

fn finding(visit: Visit, seconds: f64) -> Finding {
    let mut notes = visit.warnings;
    let mut place = visit.url;
    if !visit.steps.is_empty() {
        place = format!("{place}, {}", text::counted(visit.steps.len(), "step"));
        notes.extend((!visit.errors.is_empty()).then(|| format!("The page then held:\n{}", visit.tree)));
    }
    let result = CheckResult::of_browser(&place, &visit.errors, &notes, seconds);
    let screenshot = visit.screenshot.and_then(|path| Some(path.file_name()?.to_str()?.to_owned()));
    let page = SeenPage { url: place, outline: visit.tree, steps: visit.steps, screenshot };
    Finding { evidence: Seen::Page(result.clone(), page), ..Finding::of_check(Stage::Browser, result) }
}
