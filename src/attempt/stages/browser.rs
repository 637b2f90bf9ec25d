//! A story that asks for the browser must leave pages that load without an error, and its steps must pass.

use std::time::Instant;

use super::{Stage, commands};
use crate::attempt::finding::{Evidence, Finding, Page, Standing};
use crate::attempt::{Attempt, Progress};
use crate::backlog::BrowserStep;
use crate::base::text;
use crate::stop::{self, Stop};
use crate::tree::Writes;
use crate::verify::browser::Visit;
use crate::verify::{CheckResult, Failure};

pub fn run(attempt: &mut Attempt) -> stop::Result<()> {
    let rules = &attempt.input.rules;
    let Some(browser) = &rules.browser else { return Ok(()) };
    let is_asked_for = attempt.plan().needs_browser();
    if !is_asked_for && (attempt.answer.browser.is_empty() || browser.locate().is_err()) {
        return Ok(());
    }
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
    let (visits, written) = attempt.watch(Writes::Byproduct, |tools, project| {
        tools.tell(Progress::Doing(format!("browser: {}", browser.url)));
        tools.host.project.hide_logs();
        let runner = tools.runner(project, rules.check_timeout);
        let visits = browser.check(&|command| runner.child(command), &steps, &tools.logs, runner.timeout);
        Stop::if_cancelled(&tools.cancel)?;
        Ok(visits)
    })?;
    commands::fail_if_tampered(attempt, Stage::Browser, &written);

    let seconds = started.elapsed().as_secs_f64();
    let findings = match visits {
        Ok(visits) => visits.into_iter().map(|visit| finding(visit, seconds)).collect(),
        Err(error) => {
            let result = CheckResult::of_browser(&browser.url, &[format!("{error:#}")], &[], seconds);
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

/// The story's steps, or else the implementer's.
fn steps(attempt: &Attempt) -> Result<Vec<BrowserStep>, Failure> {
    if !attempt.input.story.browser.is_empty() {
        return Ok(attempt.input.story.browser.clone());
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
    let page = Page { url: place, outline: visit.tree, steps: visit.steps, screenshot };
    Finding { evidence: Evidence::Page(result.clone(), page), ..Finding::of_check(Stage::Browser, result) }
}
