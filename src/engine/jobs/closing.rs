//! The closing pass, which checks the passed stories on the final tree: their commands, their browser steps, and the
//! reviewed criteria whose evidence has gone stale.

use std::cmp::Reverse;

use anyhow::Result;

use super::recheck::{self, Passed};
use super::story_job::{JobKind, StoryDone, StoryJob};
use crate::attempt::{
    self, Ask, AttemptInput, AttemptOutput, Briefing, Broken, CheckPhase, Context, EarlierStory, Finding,
    Progress, Stage, Templates, Verdict, setup,
};
use crate::backlog::{BrowserStep, Criterion, Story, StoryKey};
use crate::base::text;
use crate::browser::{Browser, IN_BROWSER};
use crate::engine::commands::preview;
use crate::engine::records::Records;
use crate::engine::remote::Workers;
use crate::engine::story::briefing;
use crate::git::CommitId;
use crate::journal::{Event, Step};
use crate::progress;
use crate::settings::Options;
use crate::stop::{self, Stop};
use crate::toolchain::Tooling;
use crate::toolchain::gate::Gate;
use crate::tree::Writes;
use crate::verify::{Baseline, Check, CheckResult, Evidence, Failure, FailureKind, Reviewed};

/// The most criteria in one review. A longer list is split, because no reviewer would look into each.
const MOST_STATEMENTS: usize = 100;
/// How many of the latest stories the reviewer is told of.
const MOST_STORIES: usize = 200;

pub struct ClosingPass {
    /// The input that the browser checks and the review are built from.
    input: AttemptInput,
    /// The stories that ralph-flow has passed, the latest first.
    stories: Vec<Passed>,
    /// Whether the backlog is complete, so that no story is left to make failing tests pass.
    is_final: bool,
    last_in_queue: Option<Checked>,
    /// Why the run's reviewer can't be called. It ends the run only if a review turns out to be needed.
    pub no_reviewer: Option<Stop>,
}

/// Commands that have passed in the queue, and a commit of the files that they passed on.
#[derive(Clone)]
pub struct Checked {
    pub commit: CommitId,
    pub commands: Vec<String>,
}

/// What the closing pass has found of one story.
#[derive(Default)]
pub struct Replayed {
    story: Story,
    failures: Vec<Failure>,
    broken: Broken,
    evidence: Evidence,
}

#[derive(Default)]
pub struct Replay(Vec<Replayed>);

impl Replay {
    fn of(&mut self, story: &Story) -> &mut Replayed {
        let at = self.0.iter().position(|it| it.story.key == story.key).unwrap_or_else(|| {
            self.0.push(Replayed { story: story.clone(), ..Replayed::default() });
            self.0.len() - 1
        });
        &mut self.0[at]
    }
}

impl ClosingPass {
    /// `baseline` is `None` if this run has not tried the gates.
    pub fn new(
        options: &Options,
        templates: &Templates,
        records: &Records,
        baseline: Option<Baseline>,
        last_in_queue: Option<Checked>,
    ) -> Self {
        let known = records.known();
        let mut gates = recheck::last_known_gates(known);
        gates.update(baseline.unwrap_or_default());
        let story = Story { id: "closing".into(), key: "closing".into(), ..Story::default() };
        let input = AttemptInput {
            baseline: gates,
            is_closing: true,
            briefing: Briefing {
                project: briefing::about(known.backlog),
                documents: known.documents(options),
                ..Briefing::default()
            },
            ..preview::input(options, templates, known, &story)
        };
        let stories = Passed::all(options, known, known.passed().into_iter().map(|(story, _)| story));
        Self { input, stories, is_final: known.backlog.is_complete(), last_in_queue, no_reviewer: None }
    }

    pub fn run(&self, workers: Option<&Workers>, cx: &mut Context) -> stop::Result<Replay> {
        cx.refresh()?;
        let tooling = self.input.rules.tooling_in(&cx.tree.project().dir);
        let (checks, visits) = (self.checks(&tooling, cx)?, self.visits());
        let mut replay = Replay::default();
        if checks.is_empty() && visits.is_empty() && !self.input.rules.has_reviewer {
            return Ok(replay);
        }
        if !checks.is_empty() {
            cx.tools
                .tell(Progress::Note(format!("Closing pass: {}.", text::counted(checks.len(), "command"))));
        }
        if !checks.is_empty() || !visits.is_empty() {
            setup::between_stories(&self.input.rules, cx)?;
        }
        cx.tree.begin_here()?;

        let passed = self.run_checks(checks, &mut replay, cx)?;
        let judge = Judge { input: AttemptInput { tooling, ..self.input.clone() }, workers };
        for (passed, steps) in visits {
            judge.visit(passed, steps, &mut replay, cx)?;
        }
        // The review waits until nothing else is broken, because a repair brings another closing pass and may change
        // what the reviewer would be asked.
        if replay.0.is_empty() && self.input.rules.has_reviewer {
            for stale in self.stale(&judge.input.tooling, cx).chunks(MOST_STATEMENTS) {
                if let Some(stop) = &self.no_reviewer {
                    return Err(stop.clone().into());
                }
                judge.review(&self.stories, stale, &passed, &mut replay, cx)?;
            }
        }
        Ok(replay)
    }

    fn checks(&self, tooling: &Tooling, cx: &mut Context) -> Result<Vec<(&Passed, Check)>> {
        let AttemptInput { rules, baseline, .. } = &self.input;
        let planned = recheck::checks_of(&self.stories, rules, tooling, baseline.clone(), self.is_final);
        let mut checks = recheck::distinct(&planned, tooling);
        // A gate that nobody has asked for counts only if it has been seen to work, with its tools installed.
        checks.retain(|(_, check)| {
            let has_worked = baseline.passed(&check.command) == Some(true) || check.known_failures.is_some();
            has_worked || !check.implied && check.part.is_none()
        });
        // The last story in the queue was checked on top of all the others, so its commands need not run again.
        if let Some((checked, copy)) = self.last_in_queue.as_ref().zip(cx.tree.as_copy())
            && copy.stands_on_same_as(Some(&checked.commit))?
        {
            checks.retain(|(_, check)| !checked.commands.contains(&check.command));
        }
        // Tests may run what a build makes, so builds go first and each story's commands keep their order.
        checks.sort_by_cached_key(|(passed, check)| {
            let place = self.stories.iter().position(|it| it.story.key == passed.story.key);
            (check.gate != Some(Gate::Build), Reverse(place))
        });
        Ok(checks)
    }

    /// Runs the checks, and returns the results of those that are accepted. A command that fails twice is blamed, in
    /// `replay`, on the latest story to use it.
    fn run_checks(
        &self,
        checks: Vec<(&Passed, Check)>,
        replay: &mut Replay,
        cx: &mut Context,
    ) -> stop::Result<Vec<CheckResult>> {
        if checks.is_empty() {
            return Ok(Vec::new());
        }
        let earlier = |it: &Passed| EarlierStory {
            id: it.story.id.clone(),
            blocks: false,
            reviewed: it.evidence.reviewed.clone(),
        };
        let (results, _) = cx.watch(Writes::Byproduct, |tools, project| {
            let mut results = Vec::new();
            for ((passed, check), number) in checks.into_iter().zip(1..) {
                let run = |log: String| {
                    tools.run_check(
                        project,
                        &check,
                        self.input.rules.check_timeout,
                        CheckPhase::Closing,
                        &log,
                    )
                };
                let mut result = run(format!("closing-{number}"))?;
                if !check.accepts(&result) {
                    result = run(format!("closing-{number}-again"))?;
                    if check.accepts(&result) {
                        tools.tell(flaky(&format!("`{}`", text::one_line(&check.command, 200))));
                    }
                }
                if check.accepts(&result) {
                    results.push(result);
                    continue;
                }
                let mut failure = Failure::of_check(&result);
                failure.detail += &attempt::broken_criteria(
                    &self.stories.iter().map(earlier).collect::<Vec<_>>(),
                    &check,
                    &result,
                );
                let replayed = replay.of(&passed.story);
                replayed.failures.push(failure);
                replayed.broken.checks.push(Check { implied: false, ..check });
            }
            Ok(results)
        })?;
        results
    }

    /// Each distinct list of browser steps once, with the latest story to have played it.
    fn visits(&self) -> Vec<(&Passed, &[BrowserStep])> {
        let mut visits: Vec<(&Passed, &[BrowserStep])> = Vec::new();
        let rules = &self.input.rules;
        // If the site was detected rather than configured, only the stories that passed a browser check get another.
        let is_configured = rules.browser.as_ref().is_some_and(Browser::is_configured);
        for passed in self
            .stories
            .iter()
            .filter(|it| is_configured || it.evidence.browser.is_some() && rules.may_browse())
        {
            let steps = Some(&passed.story.browser)
                .filter(|steps| !steps.is_empty())
                .or(passed.evidence.browser.as_ref());
            let steps = steps.filter(|steps| visits.iter().all(|(_, known)| known != steps));
            visits.extend(steps.map(|steps| (passed, &steps[..])));
        }
        visits.reverse();
        visits
    }

    /// The criteria whose evidence has gone stale, and those that no reviewer has been asked about.
    fn stale<'a>(&'a self, tooling: &Tooling, cx: &Context) -> Vec<(&'a Passed, Reviewed)> {
        let now = cx.tree.ledger().checkout();
        let of_story = |passed: &'a Passed| {
            let Passed { story, evidence, is_signed_off, .. } = passed;
            let planned = self.input.rules.plan(story, tooling, &self.input.baseline).criteria;
            let is_asked = |text: &String| *text == story.title || planned.iter().any(|it| it.text == *text);
            // A criterion that rests on no known file may have been undone by any later story.
            let is_latest = self.stories.first().is_some_and(|latest| latest.story.key == story.key);
            let is_stale =
                |it: &Reviewed| it.is_stale(now) || !is_latest && it.files.is_empty() && it.test.is_none();
            let changed =
                evidence.reviewed.iter().filter(|it| is_asked(&it.criterion) && is_stale(it)).cloned();
            // A sign-off in a journal from before evidence was kept covers every criterion.
            let is_all_approved =
                *is_signed_off && evidence.reviewed.is_empty() && evidence.unchecked.is_empty();
            let unasked = planned.iter().filter(|it| {
                it.review
                    && !is_all_approved
                    && evidence.of(&it.text).is_none()
                    && !evidence.unchecked.contains(&it.text)
            });
            let files: Vec<_> =
                passed.changed.iter().filter_map(|path| now.project.path_from_root(path)).collect();
            let unasked = unasked.map(|it| Reviewed::new(&it.text, "", files.clone(), None, now));
            changed.chain(unasked).map(|reviewed| (passed, reviewed)).collect::<Vec<_>>()
        };
        self.stories.iter().rev().flat_map(of_story).collect()
    }
}

fn flaky(what: &str) -> Progress {
    Progress::Remark(format!("{what} is flaky: in the closing pass it failed, then passed."))
}

/// Runs stages of an attempt on the final tree, on a worker if the run has workers.
struct Judge<'a> {
    input: AttemptInput,
    workers: Option<&'a Workers>,
}

impl Judge<'_> {
    fn run(
        &self,
        input: AttemptInput,
        log: &str,
        cx: &mut Context,
    ) -> stop::Result<(Verdict, AttemptOutput)> {
        let job = StoryJob { input, kind: JobKind::Judge(Default::default()) };
        let own_logs = cx.tools.logs.join(format!("closing-{log}"));
        let all_logs = std::mem::replace(&mut cx.tools.logs, own_logs);
        let done = match self.workers {
            Some(workers) => workers.run(&job, cx),
            None => job.run(cx),
        };
        cx.tools.logs = all_logs;
        let StoryDone::Attempted(output) = done? else {
            return Err(anyhow::anyhow!("the job gave no verdict").into());
        };
        if let Some(error) = &output.agent_error {
            return Err(Stop::unavailable(text::one_line(&format!("The agent failed {error}"), 600)).into());
        }
        Ok((output.end.clone()?, *output))
    }

    fn visit(
        &self,
        passed: &Passed,
        steps: &[BrowserStep],
        replay: &mut Replay,
        cx: &mut Context,
    ) -> stop::Result<()> {
        let Passed { story, .. } = passed;
        let visit = Story {
            browser: steps.to_vec(),
            criteria: vec![Criterion::new(IN_BROWSER)],
            ..self.input.story.clone()
        };
        let input = AttemptInput { story: visit, stages: vec![Stage::Browser], ..self.input.clone() };
        let log = text::slug(&story.id);
        let Verdict::Fail(_) = self.run(input.clone(), &log, cx)?.0 else { return Ok(()) };
        let Verdict::Fail(failure) = self.run(input, &log, cx)?.0 else {
            cx.tools.tell(flaky(&format!("The browser check of {}", story.id)));
            return Ok(());
        };
        let planned = self.input.rules.plan(story, &self.input.tooling, &self.input.baseline).criteria;
        let replayed = replay.of(story);
        replayed.failures.push(failure);
        replayed.broken.steps = steps.to_vec();
        replayed.broken.criteria.extend(planned.into_iter().filter(|it| it.browser).map(|it| it.text));
        Ok(())
    }

    /// Has the reviewer judge the `stale` criteria again. `passed` are the results of the commands, which show the
    /// tests that may guard a criterion.
    fn review(
        &self,
        stories: &[Passed],
        stale: &[(&Passed, Reviewed)],
        passed: &[CheckResult],
        replay: &mut Replay,
        cx: &mut Context,
    ) -> stop::Result<()> {
        let line = |it: &Passed| {
            format!(
                "{}: {}",
                it.story.id,
                text::one_line(&format!("{}. {}", it.story.title, it.story.description), 300)
            )
        };
        let lines: Vec<String> = stories.iter().take(MOST_STORIES).rev().map(line).collect();
        let source = format!("These stories are done, in this order:\n\n{}", lines.join("\n"));
        let question = |(passed, reviewed): &(&Passed, Reviewed)| {
            let statement = format!("[{}] {}", passed.story.id, reviewed.criterion);
            Finding::of_criterion(&statement, None, Ask::Must).once_backed_by(reviewed.clone())
        };
        let results = passed
            .iter()
            .filter(|it| it.summary.is_printed)
            .map(|it| Finding::of_check(Stage::Commands, it.clone()));
        let input = AttemptInput {
            story: Story { source, ..self.input.story.clone() },
            stages: vec![Stage::Review],
            earlier: stale.iter().map(question).chain(results).collect(),
            ..self.input.clone()
        };
        cx.tools.tell(Progress::Note(format!(
            "Closing pass: reviewing {} again.",
            text::counted(stale.len(), "criterion")
        )));

        let (_, output) = self.run(input, "review", cx)?;
        for ((passed, earlier), answered) in stale.iter().zip(&output.findings.all) {
            let (replayed, criterion) = (replay.of(&passed.story), earlier.criterion.clone());
            match (answered.failure(), answered.reviewed().filter(|_| answered.ask().is_none())) {
                (Some(failure), _) => {
                    replayed.failures.push(Failure { kind: FailureKind::Veto, ..failure.clone() });
                    replayed.broken.criteria.push(criterion);
                }
                (None, Some(reviewed)) => replayed.evidence.reviewed.push(reviewed.clone().of(criterion)),
                (None, None) => replayed.evidence.unchecked.push(criterion),
            }
        }
        Ok(())
    }
}

/// Records the closing pass, and reopens the stories that it has found broken. Returns those stories.
pub fn record(records: &mut Records, replay: Replay) -> Result<Vec<StoryKey>> {
    let mut reopened = Vec::new();
    for Replayed { story, failures, broken, evidence } in replay.0 {
        let name = records.name_of(&story);
        if !evidence.reviewed.is_empty() || !evidence.unchecked.is_empty() {
            records.step(Step::Reviewed { story: name.clone(), evidence })?;
        }
        let Some(mut failure) = Failure::merged(&failures.iter().collect::<Vec<_>>()) else { continue };
        failure.detail.insert_str(
            0,
            "This story passed earlier, and later work has broken it. Fix it without undoing that work.\n\n",
        );
        let reason = format!("in the closing pass, {}", failure.summary);
        records.files.trusted.mark(&story.key, false)?;
        records.step(Step::Broke { story: name, failure, broken })?;
        records.add_progress(&progress::reopened(&story.id, &reason))?;
        records.emit(Event::StoryReopened { story: story.id, reason });
        reopened.push(story.key);
    }
    records.step(Step::Audited { backlog: records.backlog_name.clone() })?;
    Ok(reopened)
}
