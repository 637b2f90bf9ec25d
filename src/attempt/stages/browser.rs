//! A story that says "Verify in browser" must leave pages that load without an error.

use std::time::Instant;

use super::{Stage, commands};
use crate::attempt::finding::{Evidence, Finding, Page};
use crate::attempt::{Attempt, Progress};
use crate::stop::{self, Stop};
use crate::tree::Writes;
use crate::verify::CheckResult;
use crate::verify::browser::Visit;

pub fn run(attempt: &mut Attempt) -> stop::Result<()> {
    let rules = &attempt.input.rules;
    let Some(browser) = rules.browser.as_ref().filter(|_| attempt.plan().needs_browser()) else {
        return Ok(());
    };
    let started = Instant::now();
    let (visits, written) = attempt.watch(Writes::Byproduct, |tools, project| {
        tools.tell(Progress::Doing(format!("browser: {}", browser.url)));
        tools.host.project.hide_logs();
        let runner = tools.runner(project, rules.check_timeout);
        let visits = browser.check(&|command| runner.child(command), &tools.logs, runner.timeout);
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
    attempt.findings.all.extend(findings);
    Ok(())
}

fn finding(visit: Visit, seconds: f64) -> Finding {
    let result = CheckResult::of_browser(&visit.url, &visit.errors, &visit.warnings, seconds);
    let screenshot = visit.screenshot.and_then(|path| Some(path.file_name()?.to_str()?.to_owned()));
    let page = Page { url: visit.url, outline: visit.tree, screenshot };
    Finding { evidence: Evidence::Page(result.clone(), page), ..Finding::of_check(Stage::Browser, result) }
}
