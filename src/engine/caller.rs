//! Calling agents within the budget, and waiting out limits and outages for all jobs at once.

use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Result, bail};
use chrono::{DateTime, Local, TimeDelta};

use super::Options;
use super::stop::Stop;
use crate::agent::{Activity, Agent, Outcome, Program, Reply, Request, Role, Usage};
use crate::backlog::StoryId;
use crate::base::{locked, text};
use crate::journal::{Event, Reason};
use crate::process::halt;
use crate::verify;

const FIRST_BACKOFF: TimeDelta = TimeDelta::seconds(2);
const LONGEST_BACKOFF: TimeDelta = TimeDelta::minutes(5);
/// Clocks differ, so a limit may outlast its stated reset a little.
const AFTER_RESET: TimeDelta = TimeDelta::seconds(3);

pub struct Agents {
    pub implementer: Agent,
    pub reviewer: Option<Agent>,
}

impl Agents {
    fn new(options: &Options) -> Result<Self> {
        let implementer = Agent::new(options.agent.clone())?;
        if let Some(Program::Shell(command)) = options.reviewer.as_ref().map(|config| &config.program)
            && let Some(program) = verify::missing_program(command, &options.project.dir)
        {
            bail!(Stop::unavailable(format!("`{program}` is not installed, or not on PATH.")));
        }
        let agents = Self { implementer, reviewer: options.reviewer.clone().map(Agent::new).transpose()? };
        for agent in agents.all() {
            if options.max_cost.is_some() && !agent.reports_cost() {
                bail!(
                    "{} reports no cost, so --max-cost could not stop it; use --max-tokens or --max-iterations",
                    agent.name()
                );
            }
            if options.max_tokens.is_some() && !agent.reports_tokens() {
                bail!(
                    "{} reports no tokens, so --max-tokens could not stop it; use --max-iterations",
                    agent.name()
                );
            }
        }
        Ok(agents)
    }

    pub fn all(&self) -> impl Iterator<Item = &Agent> {
        self.reviewer.iter().chain([&self.implementer])
    }
}

#[derive(Default)]
pub struct AgentChain {
    /// Found when first needed, since a finished backlog needs none.
    agents: OnceLock<Agents>,
    spent: Mutex<Usage>,
    resume_at: Mutex<Option<DateTime<Local>>>,
}

impl AgentChain {
    pub fn agents(&self, options: &Options) -> Result<&Agents> {
        if let Some(agents) = self.agents.get() {
            return Ok(agents);
        }
        let agents = Agents::new(options)?;
        Ok(self.agents.get_or_init(|| agents))
    }

    pub fn spent(&self) -> Usage {
        *locked(&self.spent)
    }

    pub fn check_budget(&self, options: &Options) -> Result<(), Stop> {
        let Usage { tokens, cost_usd } = self.spent();
        let spent = match (options.max_tokens, options.max_cost.zip(cost_usd)) {
            (Some(most), _) if tokens >= most => {
                format!("{} tokens reach --max-tokens.", text::thousands(tokens))
            }
            (_, Some((most, cost))) if cost >= most => format!("${cost:.2} reaches --max-cost."),
            _ => return Ok(()),
        };
        Err(Stop::resumable(Reason::Budget, spent))
    }

    /// Says whether there was a wait to end.
    pub fn end_wait(&self) -> bool {
        locked(&self.resume_at).take().is_some_and(|time| time > Local::now())
    }

    /// Calls until the agent has had a real chance to answer.
    pub fn call(
        &self,
        options: &Options,
        story: &StoryId,
        request: &Request,
        emit: &dyn Fn(Event),
    ) -> Result<Reply> {
        let agents = self.agents(options)?;
        let agent =
            agents.reviewer.as_ref().filter(|_| request.role == Role::Review).unwrap_or(&agents.implementer);
        let observe = |activity| match activity {
            Activity::Doing(text) => emit(Event::Activity { story: Some(story.to_owned()), text }),
            Activity::Warning(message) => emit(Event::Warning { message }),
        };
        let mut backoff = FIRST_BACKOFF;
        loop {
            self.wait()?;
            self.check_budget(options)?;
            options.project.hide_logs();
            let reply = agent.call(request, &observe)?;
            let Usage { tokens, cost_usd } = reply.usage;
            self.spend(reply.usage);
            emit(Event::AgentFinished {
                story: story.to_owned(),
                role: request.role.to_string(),
                tokens,
                cost_usd,
            });

            let (reason, reset) = match &reply.outcome {
                Outcome::Limited(reset) => (format!("{} has hit its usage limit", agent.name()), *reset),
                Outcome::Outage(cause) => (text::one_line(cause, 200), None),
                Outcome::Unavailable(cause) => bail!(Stop::unavailable(cause)),
                _ => return Ok(Stop::if_halted().map(|()| reply)?),
            };
            let reset =
                reset.map(DateTime::<Local>::from).filter(|reset| *reset + AFTER_RESET > Local::now());
            let until = reset.map_or_else(|| Local::now() + backoff, |reset| reset + AFTER_RESET);
            if reset.is_some() && halt::is_past_deadline(until.into()) {
                let when = until.format("%a %e %b %H:%M");
                bail!(Stop::new(
                    Reason::Timeout,
                    format!("{reason} until {when}, past --timeout."),
                    "Run again then, or with a longer --timeout."
                ));
            }
            backoff = (backoff * 2).min(LONGEST_BACKOFF);
            let mut resume_at = locked(&self.resume_at);
            *resume_at = resume_at.max(Some(until));
            emit(Event::Waiting { reason, until });
        }
    }

    fn spend(&self, usage: Usage) {
        let mut spent = locked(&self.spent);
        spent.tokens = spent.tokens.saturating_add(usage.tokens);
        spent.cost_usd = spent.cost_usd.into_iter().chain(usage.cost_usd).reduce(|sum, cost| sum + cost);
    }

    /// Goes by the wall clock, so that time asleep counts towards a reset.
    fn wait(&self) -> Result<(), Stop> {
        while locked(&self.resume_at).is_some_and(|time| time > Local::now()) && halt::requested().is_none() {
            std::thread::sleep(Duration::from_millis(50));
        }
        Stop::if_halted()
    }
}
