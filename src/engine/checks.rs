//! Running an attempt's checks, and sorting out what they wrote.

use std::collections::HashSet;
use std::sync::Mutex;
use std::time::Instant;

use anyhow::Result;

use super::attempt::Attempt;
use super::gates;
use super::stop::Stop;
use crate::base::locked;
use crate::journal::{CheckPhase, Event};
use crate::verify::{CheckResult, Failure, toolchain};
use crate::workspace::Delta;

impl Attempt<'_> {
    /// Runs the commands and sorts out what they wrote. Fails the attempt if they tampered.
    pub(super) fn check(&mut self, stage: CheckPhase) -> Result<Option<Failure>> {
        let (before, change) = (self.now.clone(), self.work.change(self.run, &self.now)?);
        let ran = self.run_commands(stage);
        let tampered = self.restore()?;

        let storys: HashSet<_> = change.iter().map(|delta| &delta.path).collect();
        let mut written = self.written_since(&before)?;
        written.retain(|delta| !storys.contains(&delta.path));
        let locks: Vec<Delta> =
            written.extract_if(.., |delta| toolchain::is_lock_file(&delta.path)).collect();
        if matches!(stage, CheckPhase::Story) && !self.evidence.changed && !locks.is_empty() {
            // Or the next attempt could do nothing, and still have a change to show.
            self.work.slot.checkout.write(&locks.iter().map(Delta::reversed).collect::<Vec<_>>())?;
            self.now = self.work.slot.checkout.snapshot()?;
        }
        let (users, ours): (Vec<Delta>, _) =
            written.into_iter().partition(|delta| self.work.tracker.users.contains_key(&delta.path));
        if !users.is_empty() {
            self.work.slot.undo("checks", "written over your uncommitted files", &before.tree, &users)?;
            self.now = self.work.slot.checkout.snapshot()?;
        }
        gates::note_written(self.run, &mut self.work.slot, ours)?;
        ran?;
        Ok(tampered.then(|| {
            let detail = "The checks passed or failed on files that they had changed themselves, which proves nothing.";
            Failure::new("running the checks changed protected files", detail, "stop the checks from writing there")
        }))
    }

    fn run_commands(&mut self, stage: CheckPhase) -> Result<()> {
        let (run, id) = (self.run, self.work.story.id.clone());
        if let Some(failed) = gates::set_up(run, &mut self.work.slot, Some(&id))? {
            self.evidence.results.push(failed);
            return Ok(());
        }
        for (check, number) in self.evidence.plan.checks.iter().zip(1..) {
            let log = self.logs().join(format!("check-{number}.log"));
            self.evidence.results.push(run.check(&self.work.slot, check, stage, Some(&id), &log)?);
        }
        if self.evidence.plan.needs_browser() && self.evidence.results.iter().all(|result| result.passed) {
            self.visit_pages(stage)?;
        }
        Ok(())
    }

    fn visit_pages(&mut self, stage: CheckPhase) -> Result<()> {
        // Every job's server wants the same port.
        static ONE_SERVER: Mutex<()> = Mutex::new(());
        let (run, story) = (self.run, Some(self.work.story.id.clone()));
        let Some(browser) = &run.options.browser else { return Ok(()) };
        run.emit(Event::Activity { story: story.clone(), text: format!("browser: {}", browser.url) });
        let (_turn, started, runner) = (locked(&ONE_SERVER), Instant::now(), run.runner(&self.work.slot));
        let visits = browser.check(&|command| runner.child(command), &self.logs(), run.options.check_timeout);
        Stop::if_halted()?;
        let seconds = started.elapsed().as_secs_f64();
        let results = match &visits {
            Ok(visits) => visits
                .iter()
                .map(|page| CheckResult::of_browser(&page.url, &page.errors, &page.warnings, seconds))
                .collect(),
            Err(error) => vec![CheckResult::of_browser(&browser.url, &[format!("{error:#}")], &[], seconds)],
        };
        for result in results {
            run.emit(Event::CheckFinished { story: story.clone(), stage, result: result.clone() });
            self.evidence.results.push(result);
        }
        self.visits = visits.unwrap_or_default();
        Ok(())
    }
}
