//! The dispatcher's memory of this run, and the choices that follow from it.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::attempt::{AttemptNumber, Attempted};
use super::policy::{Decision, Limits, Streak};
use super::run::Run;
use super::stop::Stop;
use super::work::ActiveStory;
use crate::backlog::{Backlog, Story, StoryKey};
use crate::base::text;
use crate::journal::{self, Event, Reason, Step, Unchecked};
use crate::report::progress;
use crate::verify::{Failure, Verdict};

/// This many errors in a row that changed nothing mean that the agent can't work at all.
const MOST_IDLE_ERRORS: u32 = 3;

pub enum Next {
    Retry,
    Park(String),
}

/// Stories go by their keys here.
#[derive(Default)]
pub struct Scheduler {
    pub iterations: u32,
    pub max_iterations: u32,
    /// The story of `--story`.
    pub only: Option<StoryKey>,
    /// Whether the backlog has nothing but its order to say what depends on what.
    pub is_ordered: bool,
    pub parked: HashMap<StoryKey, String>,
    pub unchecked: Vec<Unchecked>,
    pub last_result: Option<String>,
    active: HashSet<StoryKey>,
    attempts: HashMap<StoryKey, (u32, Streak)>,
    reopened: HashSet<StoryKey>,
    has_stalled: bool,
    idle_errors: u32,
}

impl Scheduler {
    pub fn new(options: &super::Options, backlog: &Backlog) -> Result<Self> {
        Ok(Self {
            max_iterations: options.iteration_limit(backlog),
            only: options
                .story
                .as_ref()
                .map(|id| backlog.find(id))
                .transpose()?
                .map(|story| story.key.clone()),
            is_ordered: !backlog.has_dependencies && !options.independent,
            ..Self::default()
        })
    }

    pub fn may_start(&self, run: &Run) -> Result<(), Stop> {
        Stop::if_halted()?;
        if self.max_iterations > 0 && self.iterations >= self.max_iterations {
            return Err(Stop::resumable(Reason::MaxIterations, "The iterations are used up."));
        }
        run.caller.check_budget(run.options)
    }

    /// The story to start now, if there is one and a slot for it.
    pub fn pick(&self, run: &Run) -> Result<Option<Story>> {
        let jobs = if self.is_ordered { 1 } else { run.options.jobs };
        if self.active.len() >= jobs || (self.is_ordered && !self.parked.is_empty()) {
            return Ok(None);
        }
        let mut trusted_files = run.guard.trusted_files();
        trusted_files.reconcile()?.into_iter().for_each(|remark| run.remark(remark));
        let mut ready = trusted_files.backlog.ready();
        ready.retain(|story| {
            self.only.as_ref().is_none_or(|only| *only == story.key)
                && !self.active.contains(&story.key)
                && !self.parked.contains_key(&story.key)
        });
        Ok(run.session.journal().history.first_of(&run.options.backlog_name(), &ready).cloned())
    }

    /// The story as it stands now, unless a person has approved it meanwhile.
    pub fn still_open(&mut self, run: &Run, story: &Story) -> Option<Story> {
        let open = run.guard.trusted_files().backlog.by_key(&story.key).filter(|story| !story.done).cloned();
        open.or_else(|| {
            self.release(story);
            None
        })
    }

    pub fn start(&mut self, run: &Run, story: &Story, slot: usize) -> AttemptNumber {
        let (attempt, _) = self.attempts.entry(story.key.clone()).or_default();
        *attempt += 1;
        self.iterations += 1;
        self.active.insert(story.key.clone());
        let (attempt, iteration) = (*attempt, self.iterations);
        run.emit(Event::AttemptStarted {
            story: story.id.clone(),
            title: story.title.clone(),
            attempt,
            iteration,
            slot,
        });
        AttemptNumber { attempt, iteration }
    }

    pub fn release(&mut self, story: &Story) {
        self.active.remove(&story.key);
    }

    pub fn passed(&mut self, run: &Run, work: &ActiveStory, report: journal::AttemptReport) {
        let story = &work.story;
        self.release(story);
        self.idle_errors = 0;
        self.attempts.entry(story.key.clone()).or_default().1 = Streak::default();
        self.last_result = Some(format!("{} passed", story.id));
        self.unchecked.extend(
            report
                .unchecked
                .iter()
                .map(|text| Unchecked { story: story.id.clone(), criterion: text.clone() }),
        );
        run.emit(Event::AttemptFinished(journal::AttemptReport { passed: true, ..report }));
    }

    pub fn parked(&mut self, story: &Story, why: String) {
        self.release(story);
        self.parked.insert(story.key.clone(), why);
    }

    /// Records an attempt that did not pass. Says what becomes of its story, and whether the run ends.
    pub fn failed(
        &mut self,
        run: &Run,
        work: &mut ActiveStory,
        attempted: Attempted,
    ) -> Result<(Next, Option<Stop>)> {
        let failure = match &attempted.verdict {
            Ok(Verdict::Fail(failure)) => failure.clone(),
            Ok(Verdict::Park(reason)) => Failure::new(reason, "", "see the reason"),
            Err(stop) => Failure::new(format!("the run stopped first ({})", stop.reason), "", "run again"),
            Ok(Verdict::Pass) => Failure::default(),
        };
        self.last_result = Some(format!("{}: {}", work.story.id, failure.summary));
        let report = journal::AttemptReport { failure: Some(failure.clone()), ..attempted.report.clone() };
        run.guard.trusted_files().append(&progress::entry(&report))?;
        run.emit(Event::AttemptFinished(report));
        if let Err(stop) = attempted.verdict {
            return Ok((Next::Retry, Some(stop)));
        }

        let (next, stop) = self.decide(run, work, &attempted, &failure);
        let remarks: String = attempted.report.remarks.iter().map(|remark| format!("\n\n{remark}")).collect();
        let failure = Failure { detail: failure.detail + &text::abridged(&remarks, 3000), ..failure };
        // The shelved patch is shown until the tree has work of the story's own again.
        if work.has_edits(run)? {
            work.shelf = None;
        }
        if run.options.revert_on_fail && matches!(next, Next::Retry) {
            work.roll_back(run, &failure.summary)?;
        }
        run.step(Step::Failed {
            story: work.name.clone(),
            failure: failure.clone(),
            shelf: work.shelf.clone(),
        })?;
        work.failure = Some(failure);
        Ok((next, stop))
    }

    fn decide(
        &mut self,
        run: &Run,
        work: &ActiveStory,
        attempted: &Attempted,
        failure: &Failure,
    ) -> (Next, Option<Stop>) {
        self.idle_errors = if attempted.idle_error.is_some() { self.idle_errors + 1 } else { 0 };
        if let Some(error) = attempted.idle_error.as_ref().filter(|_| self.idle_errors >= MOST_IDLE_ERRORS) {
            let cause =
                format!("The agent failed {MOST_IDLE_ERRORS} times in a row and changed nothing: {error}");
            return (Next::Retry, Some(Stop::unavailable(text::one_line(&cause, 600))));
        }
        let is_loop = run.options.is_prompt_loop();
        let limits =
            Limits { stall: run.options.stall, max_attempts: (!is_loop).then_some(run.options.max_attempts) };
        let nested = &work.slot.checkout.last_snapshot().nested;
        let state = is_loop.then(|| text::digest(format!("{:?} {nested:?}", attempted.report.files)));
        let (attempt, streak) = self.attempts.entry(work.story.key.clone()).or_default();
        let (reason, why) = match streak.decide(&failure.signature, state, *attempt, &limits) {
            _ if matches!(attempted.verdict, Ok(Verdict::Park(_))) => {
                (Reason::Blocked, failure.summary.clone())
            }
            Decision::Retry => return (Next::Retry, None),
            // An agent that only ever fails is on its way to being unavailable, which is no stall.
            Decision::Stalled if self.idle_errors > 0 && *attempt < run.options.max_attempts => {
                return (Next::Retry, None);
            }
            Decision::Stalled => {
                (Reason::Convergence, format!("stalled on the same failure: {}", failure.summary))
            }
            Decision::OutOfAttempts => (Reason::Blocked, format!("out of attempts: {}", failure.summary)),
        };
        if is_loop {
            return (
                Next::Retry,
                Some(Stop::new(
                    reason,
                    format!("The loop gave up: {why}."),
                    "Its edits are in the tree. Change the prompt or the checks, and run again.",
                )),
            );
        }
        self.has_stalled |= reason == Reason::Convergence;
        let baseline = &work.tracker.start.baseline;
        let was_red = attempted
            .report
            .checks
            .iter()
            .find(|check| baseline.values().flatten().any(|red| *red == check.signature()));
        let stop = was_red.filter(|_| reason == Reason::Convergence).map(|gate| {
            let message = format!(
                "`{}` fails just as it did before any work, so other stories would stall on it too.",
                gate.command
            );
            Stop::new(
                reason,
                message,
                "Make that command pass, or change it under [gates] in ralph-flow.toml, and run again.",
            )
        });
        (Next::Park(why), stop)
    }

    /// Ends the run if the closing pass has reopened a story for the second time.
    pub fn reopened(&mut self, stories: &[Story]) -> Option<Stop> {
        let again = stories.iter().find(|story| !self.reopened.insert(story.key.clone()))?;
        let message =
            format!("{} was broken a second time, so two stories may contradict each other.", again.id);
        Some(Stop::new(
            Reason::Blocked,
            message,
            "Compare its checks with those of the other stories, and run again.",
        ))
    }

    /// Why the run ends when nothing is left to run.
    pub fn ending(&self, run: &Run) -> Stop {
        let backlog = &run.guard.trusted_files().backlog;
        let only = self.only.as_ref().and_then(|key| backlog.by_key(key));
        if backlog.is_complete() {
            let next_step =
                if run.options.commit { "Read the commits" } else { "Read the changes and commit them" };
            let message =
                if run.options.is_prompt_loop() { "The loop passed." } else { "Every story passes." };
            return Stop::new(
                Reason::Complete,
                message,
                format!("{next_step}; `ralph-flow report` shows the evidence."),
            );
        }
        if let Some(story) = only.filter(|story| story.done) {
            return Stop::new(
                Reason::Complete,
                format!("{} passes.", story.id),
                "Run without --story for the rest.",
            );
        }
        if self.parked.is_empty() {
            let person = backlog
                .stories
                .iter()
                .find(|story| !story.done && story.human && backlog.waiting_for(story).is_empty());
            return match person.filter(|person| only.is_none_or(|only| only.key == person.key)) {
                Some(story) => Stop::new(
                    Reason::Blocked,
                    "What is left waits for a person.",
                    format!(
                        "Do {0}, then run `ralph-flow approve {0}` and run again.",
                        shell_words::quote(&story.id)
                    ),
                ),
                None => Stop::new(Reason::Blocked, "The story waits for others.", "Run without --story."),
            };
        }
        let message = match self.is_ordered && only.is_none() && backlog.ready().len() > 1 {
            true => {
                "A story is parked, and with no dependency keys the later ones may rely on it (--independent says that they don't)."
            }
            false => "Nothing is left that can run.",
        };
        let reason = if self.has_stalled { Reason::Convergence } else { Reason::Blocked };
        Stop::new(
            reason,
            message,
            "Clarify or split what is parked, and run again; `ralph-flow shelf` lists the work so far.",
        )
    }
}
