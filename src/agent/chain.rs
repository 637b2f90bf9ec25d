//! The agents of a run. Calls keep within the budget, and at a limit or an outage they go to a fallback or wait.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::anyhow;
use chrono::{DateTime, Local, TimeDelta};

use super::waits::{Wait, Waits};
use super::{
    Activity, Agent, AgentConfig, AgentRequest, Budget, Outcome, Program, Reply, Role, Unavailable, Usage,
    Window,
};
use crate::base::{locked, text};
use crate::process::halt;
use crate::stop::{self, Reason, Stop, StopOrFault};

const FIRST_BACKOFF: TimeDelta = TimeDelta::seconds(2);
const LONGEST_BACKOFF: TimeDelta = TimeDelta::minutes(5);
/// Clocks differ, so a limit may outlast its stated reset a little.
const AFTER_RESET: TimeDelta = TimeDelta::seconds(3);
/// An outage counts as lasting once it has failed this many calls in a row, each with the CLI's own retries.
const LASTING_OUTAGE_CALLS: u32 = 3;
const IMPLEMENTER: usize = 0;

/// The agent that is configured for each role.
#[derive(Clone, Debug)]
pub struct Lineup {
    pub implementer: AgentConfig,
    pub reviewer: Option<AgentConfig>,
    pub escalation: Option<AgentConfig>,
    pub fallbacks: Vec<AgentConfig>,
}

impl Lineup {
    pub fn all(&self) -> impl Iterator<Item = &AgentConfig> {
        [&self.implementer].into_iter().chain(&self.reviewer).chain(&self.escalation).chain(&self.fallbacks)
    }
}

/// The agents of a run, with their spending and waits. `reviewer`, `escalation` and `fallbacks` index into `agents`.
pub struct AgentChain {
    pub agents: Vec<Agent>,
    reviewer: usize,
    escalation: Option<usize>,
    fallbacks: Vec<usize>,
    budget: Budget,
    spent: Mutex<Usage>,
    waits: Mutex<Waits>,
    /// The windows that have reached `--max-usage`. All the models of one program share them.
    used_up: Mutex<Vec<(Program, Window)>>,
}

impl AgentChain {
    pub fn new(lineup: &Lineup, budget: Budget) -> stop::Result<Self> {
        let mut agents = Vec::new();
        let mut find = |config: &AgentConfig| {
            agents.push(Agent::new(config.clone()).map_err(|error| match error.downcast() {
                Ok(Unavailable(cause)) => StopOrFault::Stop(Stop::unavailable(cause)),
                Err(error) => StopOrFault::Fault(error),
            })?);
            stop::Result::Ok(agents.len() - 1)
        };
        let implementer = find(&lineup.implementer)?;
        let reviewer = lineup.reviewer.as_ref().map_or(Ok(implementer), &mut find)?;
        let escalation = lineup.escalation.as_ref().map(&mut find).transpose()?;
        let fallbacks: Vec<usize> = lineup.fallbacks.iter().map(find).collect::<Result<_, _>>()?;

        let mut stand_ins = escalation.iter().chain(&fallbacks).map(|number| &agents[*number]);
        if let Some(loose) = stand_ins.find(|agent| agents[implementer].is_confined() && !agent.is_confined())
        {
            let (loose, confined) = (loose.name(), agents[implementer].name());
            return Err(anyhow!(
                "the {loose} has no sandbox, so it can't take over from {confined}; name codex or claude in \
                 --fallback and --escalate, or pass --dangerous"
            )
            .into());
        }
        budget.refuse_unmeasured(&agents)?;
        if agents[implementer].cannot_honour_max_usage() {
            let name = agents[implementer].name();
            return Err(anyhow!(
                "{name} reports no usage window, so --max-usage could not stop it; use --max-iterations"
            )
            .into());
        }
        Ok(Self {
            agents,
            reviewer,
            escalation,
            fallbacks,
            budget,
            spent: Mutex::default(),
            waits: Mutex::default(),
            used_up: Mutex::default(),
        })
    }

    pub fn implementer(&self) -> &Agent {
        &self.agents[IMPLEMENTER]
    }

    /// What the user should hear before the first call.
    pub fn warnings(&self) -> BTreeSet<String> {
        self.agents.iter().flat_map(Agent::warnings).collect()
    }

    /// Fails if an attempt that began now could not call its agent before the run must end.
    pub fn check_budget(&self) -> Result<(), Stop> {
        self.budget.check(*locked(&self.spent))?;
        let implementers = [IMPLEMENTER].into_iter().chain(self.fallbacks.iter().copied());
        let pauses: Option<Vec<_>> = implementers.map(|number| self.pause_of(&self.agents[number])).collect();
        let shortest = pauses.into_iter().flatten().min_by_key(|(_, until)| *until);
        shortest.map_or(Ok(()), |(reason, until)| within_timeout(&reason, until))
    }

    /// Why and until when `--max-usage` keeps the agent from being called, if it does.
    fn pause_of(&self, agent: &Agent) -> Option<(String, DateTime<Local>)> {
        let is_current = |(program, window): &&(Program, Window)| {
            *program == agent.program() && window.resets > Local::now()
        };
        let (_, window) = locked(&self.used_up).iter().rfind(is_current)?.clone();
        let reason = format!(
            "{} has used {:.0}% of its window, which reaches --max-usage",
            agent.name(),
            window.used_percent
        );
        Some((reason, DateTime::<Local>::from(window.resets) + AFTER_RESET))
    }

    /// Ends the wait for a limit or an outage, and says whether there was one.
    pub fn end_wait(&self) -> bool {
        let mut waits = locked(&self.waits);
        let was_waiting = waits.end(Local::now());
        if was_waiting {
            locked(&self.used_up).clear();
        }
        was_waiting
    }

    /// Calls an agent, and calls again or calls a fallback for as long as a usage limit or an outage is in the way.
    pub fn call(&self, request: &AgentRequest, observe: &dyn Fn(Activity)) -> stop::Result<Reply> {
        let mut setbacks = vec![0; self.agents.len()];
        loop {
            let number = self.wait_for_turn(request)?;
            self.budget.check(*locked(&self.spent))?;
            let agent = &self.agents[number];
            if let Some((reason, until)) = self.pause_of(agent) {
                observe(self.set_aside(agent, Wait::Reset(until), reason, request)?);
                continue;
            }
            // The story's model means nothing to another agent.
            let model = request.model.filter(|_| agent.program() == self.implementer().program());
            let reply = agent.call(&AgentRequest { model, ..request.clone() }, observe)?;
            let usage = reply.usage;
            locked(&self.spent).add(usage);
            let used_up = agent.used_up(&reply).map(|window| (agent.program(), window));
            locked(&self.used_up).extend(used_up);
            observe(Activity::Finished {
                role: request.role,
                agent: agent.name(),
                model: reply.model.clone(),
                usage,
            });

            let now = Local::now();
            setbacks[number] += 1;
            let others: Vec<usize> = self
                .candidates(request)
                .into_iter()
                .filter(|other| !self.agents[*other].is_same_as(agent))
                .collect();
            let has_stand_in = locked(&self.waits).turn(&others, now).is_ok();
            let backoff = now + (FIRST_BACKOFF * (1 << (setbacks[number] - 1).min(10))).min(LONGEST_BACKOFF);
            // When nobody knows when the trouble ends, the agent is tried less often if a stand-in works meanwhile.
            let next_try = if has_stand_in { now + LONGEST_BACKOFF } else { backoff };
            let (reason, wait) = match &reply.outcome {
                Outcome::Limited(reset) => {
                    let reset = reset.map(|reset| DateTime::<Local>::from(reset) + AFTER_RESET);
                    let wait = reset.filter(|reset| *reset > now).map_or(Wait::Long(next_try), Wait::Reset);
                    (format!("{} has hit its usage limit", agent.name()), wait)
                }
                Outcome::Outage(cause) if setbacks[number] < LASTING_OUTAGE_CALLS => {
                    (text::one_line(cause, 200), Wait::Brief(backoff))
                }
                Outcome::Outage(cause) => (text::one_line(cause, 200), Wait::Long(next_try)),
                Outcome::Unavailable(cause) if [IMPLEMENTER, self.reviewer].contains(&number) => {
                    return Err(Stop::unavailable(cause).into());
                }
                // A fallback or escalation agent is only there to help, so the run need not end when it can't work.
                Outcome::Unavailable(cause) => {
                    observe(Activity::Warning(format!(
                        "{cause}. The run goes on without {}.",
                        agent.title()
                    )));
                    locked(&self.waits).add(number, Wait::Forever, now);
                    continue;
                }
                _ => return Ok(Stop::if_cancelled(&request.cancel).map(|()| reply)?),
            };
            observe(self.set_aside(agent, wait, reason, request)?);
        }
    }

    /// The indexes of the agents that may take this call, in order of preference.
    fn candidates(&self, request: &AgentRequest) -> Vec<usize> {
        let escalation =
            self.escalation.filter(|number| request.escalates && !locked(&self.waits).is_out(*number));
        let first = match request.role {
            Role::Review => self.reviewer,
            Role::Implement => escalation.unwrap_or(IMPLEMENTER),
            Role::Plan => IMPLEMENTER,
        };
        let is_confined = |number: usize| self.agents[number].is_confined();
        let fallbacks =
            self.fallbacks.iter().copied().filter(|number| is_confined(*number) || !is_confined(first));
        std::iter::once(first).chain(fallbacks).collect()
    }

    /// Makes every job leave this agent alone for a while, and says what happens meanwhile.
    fn set_aside(
        &self,
        agent: &Agent,
        wait: Wait,
        reason: String,
        request: &AgentRequest,
    ) -> Result<Activity, Stop> {
        let (candidates, now) = (self.candidates(request), Local::now());
        let mut waits = locked(&self.waits);
        for (number, _) in self.agents.iter().enumerate().filter(|(_, other)| other.is_same_as(agent)) {
            waits.add(number, wait, now);
        }
        match waits.turn(&candidates, now) {
            Ok(next) => {
                let (next, resting) = (self.agents[next].title(), agent.title());
                Ok(Activity::Warning(format!("{reason}, so {next} takes over until {resting} is back.")))
            }
            Err(until) => {
                if matches!(wait, Wait::Reset(_)) {
                    within_timeout(&reason, until)?;
                }
                Ok(Activity::Waiting { reason, until })
            }
        }
    }

    /// Waits until an agent may take the call, and gives its index. The wait goes by the wall clock, so that time for
    /// which the machine sleeps counts towards a reset.
    fn wait_for_turn(&self, request: &AgentRequest) -> Result<usize, Stop> {
        loop {
            Stop::if_cancelled(&request.cancel)?;
            // Another job may have found out meanwhile that the stronger agent can't work.
            let candidates = self.candidates(request);
            if let Ok(number) = locked(&self.waits).turn(&candidates, Local::now()) {
                return Ok(number);
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

/// Fails if `until` is later than the run's `--timeout` allows.
fn within_timeout(reason: &str, until: DateTime<Local>) -> Result<(), Stop> {
    if !halt::is_past_deadline(until.into()) {
        return Ok(());
    }
    let message = format!("{reason} until {}, past --timeout.", until.format("%a %e %b %H:%M"));
    Err(Stop::new(Reason::Timeout, message, "Run again then, or with a longer --timeout."))
}
