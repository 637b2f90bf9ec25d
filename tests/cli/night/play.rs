//! Playing one night: starting runs, giving the actors their turns, and killing as the plan says.

use std::time::{Duration, Instant};

use super::agent::Agent;
use super::dice::Dice;
use super::ending;
use super::log::Log;
use super::model::{self, Fault, Model, ensure};
use super::plan::{Kill, Mode, Moment, Plan, Signal};
use super::project;
use super::run::{Ended, Meeting, News, PATIENCE, Point, Run};
use super::service::Service;
use super::tools::Tools;
use super::user::{User, When};
use crate::world::Project;

/// How often the service writes between meetings.
const TICK: Duration = Duration::from_millis(20);
/// A run tells edits after a kill from the agent's by their file times, so this pause is longer than a tick of those.
const PAUSE_AFTER_KILL: Duration = Duration::from_millis(25);

/// A limit on the runs of a night. Each run that stops for a git command has a new reason, so a night needs far fewer.
const MAX_RUNS: usize = 20;

pub struct Outcome {
    pub fault: Option<Fault>,
    pub log: Log,
}

struct Night {
    plan: Plan,
    project: Project,
    model: Model,
    agent: Agent,
    tools: Tools,
    service: Service,
    log: Log,
    runs: usize,
    /// The point of each of this run's meetings so far.
    met: Vec<Point>,
}

pub fn play(seed: u64) -> Outcome {
    let plan = Plan::new(seed);
    let project = project::create(&plan);
    let mut night = Night {
        model: Model::new(&project, plan.mode != Mode::InPlace),
        plan,
        project,
        agent: Agent::default(),
        tools: Tools::default(),
        service: Service::default(),
        log: Log::default(),
        runs: 0,
        met: Vec::new(),
    };
    let fault = night.play().err();
    if std::env::var_os("NIGHT_KEEP").is_some() {
        night.log.note(format!("The project is kept in {}", night.project.dir.display()));
        std::mem::forget(night.project);
    }
    Outcome { fault, log: night.log }
}

impl Night {
    fn play(&mut self) -> Result<(), Fault> {
        self.log.note(format!("{:?}", self.plan));
        self.log.count(format!("night: {:?}", self.plan.mode));
        if self.plan.has_service {
            self.log.count("night: with a service");
        }
        self.users_turn(When::Evening, "");
        loop {
            self.services_turn()?;
            let kill = self.plan.kills.get(self.runs).copied();
            let (ended, signal) = self.run(kill)?;
            self.services_turn()?;
            if signal != Some(Signal::Kill) && ending::was_in_order(&ended, signal)? {
                self.model.check(&self.project, &self.tools.approved)?;
            }
            let gave_way =
                self.plan.mode == Mode::InPlace && ending::gave_way(&ended) && self.runs < MAX_RUNS;
            if gave_way {
                self.log.count("run: gives way to a git command");
            } else if signal.is_none() {
                return ending::check_last(&self.plan, &self.project, &ended, &mut self.log);
            }
            std::thread::sleep(PAUSE_AFTER_KILL);
            if self.plan.mode == Mode::InPlace {
                // The user resolves what the agent's `git stash pop` has left, as the next run would ask them to.
                self.project.sh("git diff --name-only -z --diff-filter=U | xargs -0 sh -c '[ $# = 0 ] || git add -- \"$@\"' sh");
            }
            self.users_turn(When::BetweenRuns, "");
        }
    }

    /// Starts a run and answers its children until the last has gone. Also gives the signal that the run got, if any.
    fn run(&mut self, mut kill: Option<Kill>) -> Result<(Ended, Option<Signal>), Fault> {
        self.runs += 1;
        self.met.clear();
        self.log.record("run: starts", format!("(number {})", self.runs));
        let mut run = Run::start(&self.project, &self.plan.args());
        let started = Instant::now();
        let mut due = None;
        let mut sent = None;
        let served = loop {
            if let Some(Kill { moment: Moment::After { meetings, delay }, .. }) = kill
                && self.met.len() >= meetings
                && Instant::now() >= *due.get_or_insert(Instant::now() + delay)
            {
                sent = kill.take().and_then(|kill| self.send(&mut run, kill, "after a delay"));
                due = None;
            }
            let wait = due.map_or(TICK, |due| due.saturating_duration_since(Instant::now()).min(TICK));
            let turn = match run.listen(wait) {
                News::AllGone => break Ok(()),
                News::Nothing if started.elapsed() < PATIENCE => Ok(()),
                News::Nothing if run.has_exited() => Err(Fault::new("a process outlived its run", "")),
                News::Nothing => Err(Fault::new("a run did not end", "")),
                News::Meeting(meeting) if meeting.point == Point::Stray => Ok(()),
                News::Meeting(meeting) => {
                    // The user does not act after a signal: their edit could come before the watchdog notes the kill.
                    if sent.is_none() {
                        self.visit(&meeting);
                    }
                    match kill.take_if(|kill| self.is_due_at(kill, meeting.point)) {
                        Some(kill) => {
                            sent = self.send(&mut run, kill, &format!("at {:?}", meeting.point));
                            self.answer_after(kill, &meeting)
                        }
                        None => self.answer(&meeting),
                    }
                }
            };
            if let Err(fault) = turn.and_then(|()| self.services_turn()) {
                break Err(fault);
            }
        };
        let ended = run.end(served.is_err());
        ending::describe(&ended, &mut self.log);
        served.map(|()| (ended, sent))
    }

    fn is_due_at(&self, kill: &Kill, here: Point) -> bool {
        let visits = self.met.iter().filter(|point| **point == here).count();
        matches!(kill.moment, Moment::At { point, skip } if point == here && visits > skip)
    }

    fn send(&mut self, run: &mut Run, kill: Kill, moment: &str) -> Option<Signal> {
        run.signal(kill.signal).then(|| {
            self.log.record(format!("signal: {:?} {moment}", kill.signal), "");
            kill.signal
        })
    }

    /// Counts the meeting, and lets the user act while the child waits.
    fn visit(&mut self, meeting: &Meeting) {
        if meeting.point == Point::CheckBegins {
            return;
        }
        self.met.push(meeting.point);
        if meeting.point != Point::Setup {
            self.log.note(format!("  at {:?} {}", meeting.point, meeting.story));
            let visits = self.met.iter().filter(|point| **point == meeting.point).count();
            self.users_turn(When::During(meeting.point), &visits.to_string());
        }
    }

    fn answer(&mut self, meeting: &Meeting) -> Result<(), Fault> {
        let Self { plan, tools, log, .. } = self;
        let script = match meeting.point {
            Point::AgentBegins => {
                let is_finished = model::landed(&self.project).contains(&meeting.story);
                ensure(!is_finished, "a finished story was begun again", &meeting.story)?;
                let attempt = self.agent.attempt(plan, &meeting.story, log);
                if attempt.wipes {
                    self.model.agent_wiped_its_tree();
                }
                if attempt.applies_stash {
                    self.model.agent_applied_stash(&self.project);
                }
                attempt.script
            }
            Point::Setup => tools.setup(log),
            Point::CheckBegins => tools.begin_check(plan, meeting, log),
            Point::Check => tools.check(meeting, log),
            Point::Review => tools.review(plan, meeting, log),
            Point::PreCommit => tools.pre_commit(plan, meeting, log),
            Point::HookHasStashed => tools.unstash(log),
            Point::AgentEnds | Point::PostCommit | Point::Stray => "exit 0".into(),
        };
        meeting.order(&script);
        Ok(())
    }

    /// Answers the child at whose meeting the run was signalled. A hook is answered or killed, because the run gives a
    /// commit seconds to finish. Any other child is left waiting, for the run to end it.
    fn answer_after(&mut self, kill: Kill, meeting: &Meeting) -> Result<(), Fault> {
        if meeting.point.is_in_hook() && kill.ends_hook {
            self.log.record("hook: dies", format!("at {:?}", meeting.point));
            meeting.order("kill -9 $$");
        } else if meeting.point.is_in_hook() {
            self.answer(meeting)?;
        }
        Ok(())
    }

    fn users_turn(&mut self, when: When, occasion: &str) {
        let mut dice = Dice::new(self.plan.seed, &format!("user {} {when:?} {occasion}", self.runs));
        let Self { plan, project, model, log, .. } = self;
        User { plan, project, model, log, when }.take_turn(&mut dice);
    }

    fn services_turn(&mut self) -> Result<(), Fault> {
        if self.plan.has_service {
            self.service.write(&self.project)?;
            self.log.count("service: writes");
        }
        Ok(())
    }
}
