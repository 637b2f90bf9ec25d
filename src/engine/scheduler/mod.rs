//! Deciding what to start, retry, park, land or stop. The scheduler does no I/O: news comes in, and actions go out.

mod ending;
mod queue;
pub mod streak;
#[cfg(test)]
mod tests;
mod turns;

use std::collections::{HashMap, HashSet, VecDeque};

use self::queue::{Queue, QueueStep};
use self::streak::{Decision, Streak};
use self::turns::Turns;
use crate::attempt::AttemptNumber;
use crate::backlog::{Backlog, Story, StoryId, StoryKey};
use crate::base::text;
use crate::git::RepoPath;
use crate::settings::ITERATIONS_PER_STORY;
use crate::stop::{Reason, Stop};
use crate::verify::{Failure, FailureKind};

/// This many errors in a row that changed nothing mean that the agent can't work at all.
const MOST_AGENT_ERRORS: u32 = 3;
/// How many attempts a story may lose to conflicts with other work for free. Further ones count, since something may be
/// rewriting its files without end.
const MOST_RACES: u32 = 5;

/// What is fixed for the whole run.
#[derive(Clone, Default)]
pub struct Policy {
    pub jobs: usize,
    /// Whether the backlog has nothing but its order to say what depends on what.
    pub is_ordered: bool,
    /// Whether a story waits for those of earlier batches.
    pub keeps_batches: bool,
    /// The story of `--story`.
    pub only: Option<StoryKey>,
    /// 0 means no limit.
    pub max_iterations: u32,
    /// Whether `max_iterations` came from the number of stories, so that it grows when stories are added.
    pub is_limit_default: bool,
    pub max_attempts: u32,
    pub stall: u32,
    pub work: Work,
    pub reverts_failures: bool,
    pub in_copies: bool,
    pub commits: bool,
    /// Whether to wait for a person, rather than end, when only a person can help.
    pub waits: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Work {
    /// Stories, each with a limit on its attempts. One that gets nowhere is parked.
    #[default]
    Stories,
    /// One prompt, for which any new state of the tree is progress. If it gets nowhere, the run ends.
    Prompt,
}

pub enum News {
    Prepared(Result<(), Stop>),
    /// The outcomes of these commands are new to the baseline, or differ from those that it had.
    GatesChanged(Vec<String>),
    /// The story's attempt has passed, or its checks in the queue have. The paths are the files that it changes.
    Passed(StoryKey, Vec<RepoPath>),
    /// A check in the queue has begun, so the next story can be put on top.
    Checking,
    /// The story conflicts with stories that have yet to land, or its checks fail on top of them.
    FailedAhead(StoryKey),
    /// The branch holds other files than those on which the next story to land was checked.
    TipMoved,
    Failed(StoryKey, Setback),
    /// The run must end, and this story has no verdict.
    Interrupted(StoryKey, Stop),
    /// The story's attempt never began, because its tree is unusable. That leaves one job fewer.
    NoTree(StoryKey),
    Landed(StoryKey),
    /// The story now waits for this many parts.
    Split(StoryKey, usize),
    NotSplit(StoryKey),
    /// A person has said something about this open story, so its attempts are counted from zero again.
    Answered(StoryKey),
    /// The closing pass has ended, and reopened these stories.
    Closed(Result<Vec<StoryKey>, Stop>),
    /// A reason to end the run once the attempts in progress have finished.
    MustStop(Stop),
    /// A signal, `cancel` or the deadline. It outranks any other reason, since it cuts attempts short.
    Halted(Stop),
    OverBudget(Stop),
    Paused,
    Resumed,
    BacklogChanged,
    /// A person has added this many stories.
    Added(usize),
    /// This story's work is being taken out of the branch, or with `None`, no longer is.
    Reverting(Option<StoryKey>),
}

/// An attempt that did not pass.
#[derive(Default)]
pub struct Setback {
    pub failure: Failure,
    /// Whether another attempt could not help.
    pub is_final: bool,
    /// Identifies the state in which the attempt left the work.
    pub fingerprint: String,
    /// The error of an agent that failed and achieved nothing.
    pub agent_error: Option<String>,
    pub broken_gate: Option<BrokenGate>,
    /// Whether the attempt did part of the work, and changed the tree.
    pub has_advanced: bool,
    /// Whether the story is to be split rather than parked.
    pub may_split: bool,
    /// The files in which the story has collided with work that came first. If there are any, the attempt only lost a
    /// race.
    pub contested: Vec<RepoPath>,
}

/// A command that has failed just as it did before any work.
pub struct BrokenGate {
    pub command: String,
    /// The stories that must pass it.
    pub named_by: HashSet<StoryKey>,
}

#[derive(Debug, PartialEq)]
pub enum Action {
    /// Find the agents, run `setup` and try the gates. The story is the one that will start first.
    Prepare(StoryKey),
    /// See whether the stories that have landed have fixed a broken gate. The result comes as [`News::Prepared`].
    TryGatesAgain,
    Attempt(StoryKey, AttemptNumber),
    /// Check a story that has passed on top of this other one, or else on the tip of the branch.
    Check(StoryKey, Option<StoryKey>),
    Land(StoryKey),
    /// Shelve the story's edits, so that its next attempt starts clean.
    RollBack(StoryKey),
    Park(StoryKey, Why),
    /// Shelve the story's edits, and ask for smaller stories.
    Split(StoryKey),
    /// Stop working on the story, and keep its edits for later.
    Leave(StoryKey),
    ClosingPass,
    /// Leave the files to the user until they resume.
    Pause,
    /// Leave the files to the user until they have answered. The stop is how the run would otherwise have ended.
    WaitForPerson(Stop),
    Stop(Stop),
}

/// Why a story is given up on. Each holds the summary of its last failure.
#[derive(Debug, PartialEq)]
pub enum Why {
    Blocked(String),
    Stalled(String),
    OutOfAttempts(String),
}

impl std::fmt::Display for Why {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Blocked(summary) => write!(formatter, "{summary}"),
            Self::Stalled(summary) => write!(formatter, "stalled on the same failure: {summary}"),
            Self::OutOfAttempts(summary) => write!(formatter, "out of attempts: {summary}"),
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Pause {
    #[default]
    No,
    /// A pause has been asked for, and the attempts in progress may finish.
    Asked,
    InEffect,
    /// Only a person can unblock what is left.
    ForPerson,
}

/// A story's attempts in this run.
#[derive(Default)]
struct Attempts {
    count: u32,
    /// How many of the attempts only lost a race with other work. Those don't count against the story.
    races: u32,
    streak: Streak,
    escalates: bool,
}

#[derive(Default)]
pub struct Scheduler {
    pub policy: Policy,
    pub iterations: u32,
    /// Once every story is done, those with a criterion that only a person can approve.
    pub unapproved: Vec<StoryId>,
    attempts: HashMap<StoryKey, Attempts>,
    /// The stories that hold a tree.
    active: HashSet<StoryKey>,
    /// The active stories that are between two attempts.
    retries: VecDeque<StoryKey>,
    queue: Queue,
    turns: Turns,
    /// The stories that were left unfinished. They go first, since their edits may be in the tree.
    left: HashSet<StoryKey>,
    /// The parked stories, each with whether it had stalled.
    parked: HashMap<StoryKey, bool>,
    /// The stories that are being split, each with why it would have been parked.
    splitting: HashMap<StoryKey, Why>,
    reopened: HashSet<StoryKey>,
    /// The gates on which a story was parked. No other story that names one of them is started.
    broken_gates: Vec<BrokenGate>,
    /// Whether a story has landed since the broken gates were last seen to fail.
    may_have_fixed_gates: bool,
    agent_errors: u32,
    is_prepared: bool,
    needs_closing_pass: bool,
    has_closed: bool,
    /// Whether the preparation or the closing pass is running. Nothing runs beside those.
    is_checking: bool,
    /// The story that is being reverted. No story lands during a revert, and the run does not end.
    reverting: Option<StoryKey>,
    pause: Pause,
    over_budget: Option<Stop>,
    stop: Option<Stop>,
}

impl Scheduler {
    pub fn new(policy: Policy) -> Self {
        Self { policy, ..Self::default() }
    }

    /// Tells the scheduler of the stories that earlier runs have `left`, and whether their closing pass is still due.
    pub fn carry_on(&mut self, left: HashSet<StoryKey>, needs_closing_pass: bool) {
        (self.left, self.needs_closing_pass) =
            (left, needs_closing_pass && self.policy.work == Work::Stories);
    }

    pub fn is_paused(&self) -> bool {
        self.pause != Pause::No
    }

    pub fn is_waiting(&self) -> bool {
        self.pause == Pause::ForPerson
    }

    /// Takes in the news, and returns what to do next. Unless one of the actions is a stop, more news is sure to come.
    pub fn next(&mut self, backlog: &Backlog, news: impl IntoIterator<Item = News>) -> Vec<Action> {
        let mut actions = Vec::new();
        // A person may have approved a parked story, or removed it.
        self.parked.retain(|story, _| is_open(backlog, story));
        for item in news {
            actions.extend(self.hear(backlog, item));
        }
        while let Some(action) = self.start_one(backlog) {
            actions.push(action);
        }
        for story in self.turns.take_ready() {
            self.queue.passed(story, !self.policy.in_copies);
        }
        if self.reverting.is_some() {
            return actions;
        }
        actions.extend(self.queue.next().into_iter().map(|step| match step {
            QueueStep::Check { story, on } => Action::Check(story, on),
            QueueStep::Land(story) => Action::Land(story),
        }));
        if self.active.len() == self.retries.len() && !self.is_checking {
            actions.extend(self.when_idle(backlog));
        }
        actions
    }

    fn hear(&mut self, backlog: &Backlog, news: News) -> Option<Action> {
        match news {
            News::GatesChanged(commands) => {
                self.broken_gates.retain(|gate| !commands.contains(&gate.command))
            }
            News::Passed(story, _) if self.queue.has(&story) => {
                self.queue.passed(story, !self.policy.in_copies)
            }
            News::Passed(story, files) => self.turns.passed(story, files),
            News::FailedAhead(story) => self.queue.failed_ahead(&story),
            News::TipMoved => self.queue.tip_moved(),
            News::Failed(story, setback) => return self.failed(backlog, story, setback),
            News::Interrupted(story, stop) => {
                self.must_stop(stop);
                return Some(self.leave(story));
            }
            News::NoTree(story) => {
                self.release(&story);
                self.attempts
                    .entry(story)
                    .and_modify(|attempts| attempts.count = attempts.count.saturating_sub(1));
                self.iterations -= 1;
                self.policy.jobs -= 1;
            }
            News::Landed(story) => {
                self.queue.landed(&story);
                self.release(&story);
                self.attempts.entry(story).or_default().streak = Streak::default();
                self.agent_errors = 0;
                self.may_have_fixed_gates = true;
                self.needs_closing_pass = self.policy.work == Work::Stories;
            }
            News::Split(story, parts) => {
                self.splitting.remove(&story);
                self.release(&story);
                self.start_afresh(&story, 1 + parts);
            }
            News::NotSplit(story) => return self.splitting.remove(&story).map(|why| self.park(story, why)),
            News::Answered(story) => self.start_afresh(&story, 1),
            News::Prepared(prepared) => {
                self.is_checking = false;
                self.is_prepared = true;
                self.stop = self.stop.take().or(prepared.err());
            }
            News::Closed(reopened) => {
                self.is_checking = false;
                (self.needs_closing_pass, self.has_closed) = (reopened.is_err(), true);
                let stop = reopened.map_or_else(Some, |stories| self.contradiction(backlog, stories));
                self.stop = self.stop.take().or(stop);
            }
            News::MustStop(stop) => self.must_stop(stop),
            News::Halted(stop) => self.stop = Some(stop),
            News::OverBudget(stop) => self.over_budget = Some(stop),
            News::Paused if self.pause == Pause::No => self.pause = Pause::Asked,
            News::Paused if self.is_waiting() => self.pause = Pause::InEffect,
            News::Resumed => {
                // The person may have edited the files since the closing pass, so another is needed.
                self.needs_closing_pass |=
                    self.has_closed && matches!(self.pause, Pause::InEffect | Pause::ForPerson);
                self.pause = Pause::No;
            }
            News::Reverting(story) => self.reverting = story,
            News::Added(stories) => self.allow_for(stories),
            News::Paused | News::BacklogChanged | News::Checking => {}
        }
        None
    }

    fn failed(&mut self, backlog: &Backlog, story: StoryKey, setback: Setback) -> Option<Action> {
        self.queue.remove(&story);
        self.turns.failed(&story);
        let is_excused = self.excuse_race(&story, &setback);
        let why = if is_excused { None } else { self.reason_to_give_up(&story, &setback) };
        if !is_open(backlog, &story) {
            // A person has approved the story meanwhile, so it is neither tried again nor parked.
            return Some(self.leave(story));
        }
        match (why, self.policy.work) {
            (None, _) => {}
            (Some(why), Work::Prompt) if self.policy.waits => {
                self.parked.insert(story.clone(), matches!(why, Why::Stalled(_)));
                return Some(self.leave(story));
            }
            (Some(why), Work::Prompt) => self.must_stop(ending::loop_gave_up(&why)),
            (Some(why), Work::Stories) => {
                let is_too_big = !matches!(why, Why::Blocked(_)) && setback.agent_error.is_none();
                if let Some(gate) = setback.broken_gate {
                    self.broken_gates.push(gate);
                    self.may_have_fixed_gates = false;
                } else if is_too_big && setback.may_split && self.stop.is_none() && self.over_budget.is_none()
                {
                    self.splitting.insert(story.clone(), why);
                    return Some(Action::Split(story));
                }
                return Some(self.park(story, why));
            }
        }
        self.retries.push_back(story.clone());
        let is_faulty = matches!(setback.failure.kind, FailureKind::Fault | FailureKind::Veto);
        (self.policy.reverts_failures && is_faulty && setback.contested.is_empty())
            .then_some(Action::RollBack(story))
    }

    /// Says whether the attempt only lost a race, and so is not held against the story.
    fn excuse_race(&mut self, story: &StoryKey, setback: &Setback) -> bool {
        if setback.contested.is_empty() {
            return false;
        }
        self.turns.collided(story, setback.contested.clone());
        let attempts = self.attempts.entry(story.clone()).or_default();
        if attempts.races >= MOST_RACES.min(attempts.count) {
            return false;
        }
        (attempts.races, attempts.streak) = (attempts.races + 1, Streak::default());
        self.policy.max_iterations += u32::from(self.policy.is_limit_default);
        true
    }

    fn park(&mut self, story: StoryKey, why: Why) -> Action {
        self.release(&story);
        self.parked.insert(story.clone(), matches!(why, Why::Stalled(_)));
        Action::Park(story, why)
    }

    /// Forgets the story's failures. `more_stories` is how many stories' worth of work that adds to the run.
    fn start_afresh(&mut self, story: &StoryKey, more_stories: usize) {
        self.attempts.remove(story);
        self.parked.remove(story);
        self.reopened.remove(story);
        // The person may have fixed the gate, and the story's next attempt will show.
        self.broken_gates.retain(|gate| !gate.named_by.contains(story));
        self.allow_for(more_stories);
    }

    fn allow_for(&mut self, more_stories: usize) {
        if self.policy.is_limit_default {
            self.policy.max_iterations += ITERATIONS_PER_STORY * more_stories as u32;
        }
    }

    fn reason_to_give_up(&mut self, story: &StoryKey, setback: &Setback) -> Option<Why> {
        self.agent_errors = if setback.agent_error.is_some() { self.agent_errors + 1 } else { 0 };
        if let Some(error) = setback.agent_error.as_ref().filter(|_| self.agent_errors >= MOST_AGENT_ERRORS) {
            let cause =
                format!("The agent failed {MOST_AGENT_ERRORS} times in a row and changed nothing: {error}");
            self.must_stop(Stop::unavailable(text::one_line(&cause, 600)));
            return None;
        }
        let state = (self.policy.work == Work::Prompt).then(|| setback.fingerprint.clone());
        let limits = self.limits();
        let Attempts { count, races, streak, .. } = self.attempts.entry(story.clone()).or_default();
        let attempt = *count - *races;
        let summary = setback.failure.summary.clone();
        if setback.has_advanced {
            *streak = Streak::default();
            return limits.max_attempts.filter(|most| attempt >= *most).map(|_| Why::OutOfAttempts(summary));
        }
        match streak.decide(&setback.failure.signature, state, attempt, &limits) {
            _ if setback.is_final => Some(Why::Blocked(summary)),
            Decision::Retry => None,
            // Errors of the agent itself are no stall. If they go on, the run ends with the agent unavailable.
            Decision::Stalled if self.agent_errors > 0 && attempt < self.policy.max_attempts => None,
            Decision::Stalled => Some(Why::Stalled(summary)),
            Decision::OutOfAttempts => Some(Why::OutOfAttempts(summary)),
        }
    }

    fn limits(&self) -> streak::Limits {
        let max_attempts = (self.policy.work == Work::Stories).then_some(self.policy.max_attempts);
        streak::Limits { stall: self.policy.stall, max_attempts }
    }

    fn start_one(&mut self, backlog: &Backlog) -> Option<Action> {
        // When stories work in place there is only one tree, and a revert is using it.
        let has_no_tree = self.reverting.is_some() && !self.policy.in_copies;
        if has_no_tree
            || self.stop.is_some()
            || self.is_paused()
            || self.is_checking
            || self.limit_reached().is_some()
        {
            return None;
        }
        let turn = self.retries.iter().position(|story| self.turns.may_start(story));
        let story = match turn.and_then(|at| self.retries.remove(at)) {
            // A person may have approved the story, or reopened one that it waits for.
            Some(story) if !can_go_on(backlog, &story) => return Some(self.leave(story)),
            Some(story) => story,
            None => self.pick(backlog)?.key.clone(),
        };
        if !self.is_prepared {
            self.is_checking = true;
            return Some(Action::Prepare(story));
        }
        self.iterations += 1;
        self.active.insert(story.clone());
        self.left.remove(&story);
        self.turns.started(&story);
        let limits = self.limits();
        let Attempts { count, races, streak, escalates } = self.attempts.entry(story.clone()).or_default();
        *count += 1;
        *escalates |= streak.could_end_with(*count - *races, &limits);
        let number =
            AttemptNumber { of_story: *count, of_run: self.iterations, races: *races, escalates: *escalates };
        Some(Action::Attempt(story, number))
    }

    fn limit_reached(&self) -> Option<Stop> {
        if self.policy.max_iterations > 0 && self.iterations >= self.policy.max_iterations {
            return Some(Stop::resumable(Reason::MaxIterations, "The iterations are used up."));
        }
        self.over_budget.clone()
    }

    /// The story to start now, if one is ready and fewer than `--jobs` are active.
    fn pick<'a>(&self, backlog: &'a Backlog) -> Option<&'a Story> {
        if self.active.len() >= self.policy.jobs || (self.policy.is_ordered && !self.parked.is_empty()) {
            return None;
        }
        // A story is marked before its commit is made, and the commit may yet be refused.
        let landing = self.queue.landing().and_then(|key| backlog.by_key(key));
        let batch = backlog.current_batch().into_iter().chain(landing.map(|story| story.batch)).min();
        let mut ready = backlog.ready();
        ready.retain(|story| !self.policy.keeps_batches || Some(story.batch) == batch);
        ready.retain(|story| {
            self.policy.only.as_ref().is_none_or(|only| *only == story.key)
                && !self.active.contains(&story.key)
                && self.reverting.as_ref() != Some(&story.key)
                && !self.parked.contains_key(&story.key)
                && !self.is_held_back(story)
                && landing.is_none_or(|landing| !story.blocked_by.contains(&landing.id))
        });
        ready.iter().find(|story| self.left.contains(&story.key)).or(ready.first()).copied()
    }

    fn is_held_back(&self, story: &Story) -> bool {
        self.broken_gates.iter().any(|gate| gate.named_by.contains(&story.key))
            && !self.parked.contains_key(&story.key)
    }

    /// What to do when nothing is running and nothing more could be started.
    fn when_idle(&mut self, backlog: &Backlog) -> Vec<Action> {
        let has_work = !self.retries.is_empty() || self.pick(backlog).is_some();
        let may_wait = self.policy.waits && !self.unapproved.is_empty() && self.stop.is_none();
        if backlog.is_complete() && !self.needs_closing_pass && self.retries.is_empty() && !may_wait {
            // All the work is done, so any other reason to stop has come too late to matter.
            return vec![Action::Stop(self.ending(backlog))];
        }
        if let Some(stop) = self.stop.clone().or_else(|| self.limit_reached().filter(|_| has_work)) {
            return self.leave_retries().into_iter().chain([Action::Stop(stop)]).collect();
        }
        if matches!(self.pause, Pause::InEffect | Pause::ForPerson) {
            return Vec::new();
        }
        if has_work {
            self.pause = Pause::InEffect;
            // The user may edit their own tree during the pause, so a story that works there must be left first.
            let left = if self.policy.in_copies { Vec::new() } else { self.leave_retries() };
            return left.into_iter().chain([Action::Pause]).collect();
        }
        let may_go_on =
            self.limit_reached().is_none() && backlog.ready().iter().any(|it| self.is_held_back(it));
        if may_go_on && std::mem::take(&mut self.may_have_fixed_gates) {
            self.is_checking = true;
            return vec![Action::TryGatesAgain];
        }
        if std::mem::take(&mut self.needs_closing_pass) {
            self.is_checking = true;
            return vec![Action::ClosingPass];
        }
        if self.policy.waits && self.person_can_help(backlog) && self.limit_reached().is_none() {
            self.pause = if self.is_paused() { Pause::InEffect } else { Pause::ForPerson };
            return vec![Action::WaitForPerson(self.ending(backlog))];
        }
        vec![Action::Stop(self.ending(backlog))]
    }

    fn leave_retries(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.retries).into_iter().map(|story| self.leave(story)).collect()
    }

    fn leave(&mut self, story: StoryKey) -> Action {
        self.release(&story);
        self.left.insert(story.clone());
        Action::Leave(story)
    }

    fn release(&mut self, story: &StoryKey) {
        self.active.remove(story);
        self.turns.forget(story);
        self.queue.remove(story);
    }

    fn must_stop(&mut self, stop: Stop) {
        self.stop.get_or_insert(stop);
    }
}

fn is_open(backlog: &Backlog, story: &StoryKey) -> bool {
    backlog.by_key(story).is_some_and(Story::is_open)
}

fn can_go_on(backlog: &Backlog, story: &StoryKey) -> bool {
    backlog
        .by_key(story)
        .is_some_and(|story| story.is_open() && backlog.open_blockers(story).next().is_none())
}
