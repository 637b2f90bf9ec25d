//! The agents of a run. Calls keep within the budget, and all jobs wait out a limit or an outage together.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::anyhow;
use chrono::{DateTime, Local, TimeDelta};

use super::{Activity, Agent, Config, Outcome, Reply, Request, Role, Unavailable, Usage};
use crate::base::{locked, text};
use crate::process::{Cancel, halt};
use crate::stop::{self, Reason, Stop, StopOrFault};

const FIRST_BACKOFF: TimeDelta = TimeDelta::seconds(2);
const LONGEST_BACKOFF: TimeDelta = TimeDelta::minutes(5);
/// Clocks differ, so a limit may outlast its stated reset a little.
const AFTER_RESET: TimeDelta = TimeDelta::seconds(3);

/// How much all calls together may spend.
#[derive(Clone, Copy, Default)]
pub struct Budget {
    pub tokens: Option<u64>,
    pub cost_usd: Option<f64>,
}

pub struct AgentChain {
    pub implementer: Agent,
    reviewer: Option<Agent>,
    budget: Budget,
    spent: Mutex<Usage>,
    resume_at: Mutex<Option<DateTime<Local>>>,
}

impl AgentChain {
    pub fn new(implementer: &Config, reviewer: Option<&Config>, budget: Budget) -> stop::Result<Self> {
        let find = |config: &Config| {
            Agent::new(config.clone()).map_err(|error| match error.downcast() {
                Ok(Unavailable(cause)) => StopOrFault::Stop(Stop::unavailable(cause)),
                Err(error) => StopOrFault::Fault(error),
            })
        };
        let chain = Self {
            implementer: find(implementer)?,
            reviewer: reviewer.map(find).transpose()?,
            budget,
            spent: Mutex::default(),
            resume_at: Mutex::default(),
        };
        for agent in chain.all() {
            let problem = if budget.cost_usd.is_some() && !agent.reports_cost() {
                "no cost, so --max-cost could not stop it; use --max-tokens or --max-iterations"
            } else if budget.tokens.is_some() && !agent.reports_tokens() {
                "no tokens, so --max-tokens could not stop it; use --max-iterations"
            } else {
                continue;
            };
            return Err(anyhow!("{} reports {problem}", agent.name()).into());
        }
        Ok(chain)
    }

    fn all(&self) -> impl Iterator<Item = &Agent> {
        self.reviewer.iter().chain([&self.implementer])
    }

    /// What the user should hear before the first call.
    pub fn warnings(&self) -> BTreeSet<String> {
        self.all().flat_map(Agent::warnings).collect()
    }

    pub fn check_budget(&self) -> Result<(), Stop> {
        let Usage { tokens, cost_usd } = *locked(&self.spent);
        let spent = match (self.budget.tokens, self.budget.cost_usd.zip(cost_usd)) {
            (Some(most), _) if tokens >= most => {
                format!("{} tokens reach --max-tokens.", text::thousands(tokens))
            }
            (_, Some((most, cost))) if cost >= most => format!("${cost:.2} reaches --max-cost."),
            _ => return Ok(()),
        };
        Err(Stop::resumable(Reason::Budget, spent))
    }

    /// Ends the wait for a limit or an outage, and says whether there was one.
    pub fn end_wait(&self) -> bool {
        locked(&self.resume_at).take().is_some_and(|time| time > Local::now())
    }

    /// Calls until the agent has had a real chance to answer.
    pub fn call(&self, request: &Request, observe: &dyn Fn(Activity)) -> stop::Result<Reply> {
        let reviewer = self.reviewer.as_ref().filter(|_| request.role == Role::Review);
        let agent = reviewer.unwrap_or(&self.implementer);
        let mut backoff = FIRST_BACKOFF;
        loop {
            self.wait(&request.cancel)?;
            self.check_budget()?;
            let reply = agent.call(request, observe)?;
            locked(&self.spent).add(reply.usage);
            observe(Activity::Finished { role: request.role, usage: reply.usage });

            let (reason, reset) = match &reply.outcome {
                Outcome::Limited(reset) => (format!("{} has hit its usage limit", agent.name()), *reset),
                Outcome::Outage(cause) => (text::one_line(cause, 200), None),
                Outcome::Unavailable(cause) => return Err(Stop::unavailable(cause).into()),
                _ => return Ok(Stop::if_cancelled(&request.cancel).map(|()| reply)?),
            };
            let reset = reset.map(|reset| DateTime::<Local>::from(reset) + AFTER_RESET);
            let until = match reset.filter(|reset| *reset > Local::now()) {
                Some(reset) if halt::is_past_deadline(reset.into()) => {
                    let message =
                        format!("{reason} until {}, past --timeout.", reset.format("%a %e %b %H:%M"));
                    let next_step = "Run again then, or with a longer --timeout.";
                    return Err(Stop::new(Reason::Timeout, message, next_step).into());
                }
                Some(reset) => reset,
                None => Local::now() + backoff,
            };
            backoff = (backoff * 2).min(LONGEST_BACKOFF);
            let mut resume_at = locked(&self.resume_at);
            *resume_at = resume_at.max(Some(until));
            observe(Activity::Waiting { reason, until });
        }
    }

    /// Goes by the wall clock, so that time asleep counts towards a reset.
    fn wait(&self, cancel: &Cancel) -> Result<(), Stop> {
        while locked(&self.resume_at).is_some_and(|time| time > Local::now()) && !cancel.is_requested() {
            std::thread::sleep(Duration::from_millis(50));
        }
        Stop::if_cancelled(cancel)
    }
}
