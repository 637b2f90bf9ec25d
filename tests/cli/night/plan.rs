//! What kind of night a seed stands for.

use std::time::Duration;

use super::agent::Habit;
use super::dice::Dice;
use super::run::Point;

#[derive(Debug)]
pub struct Plan {
    pub seed: u64,
    pub mode: Mode,
    pub stories: Vec<String>,
    /// The agent never gets this story right, so it is parked.
    pub hopeless: Option<String>,
    pub habits: Vec<Habit>,
    pub reverts_failures: bool,
    pub hook: Option<Hook>,
    pub has_setup: bool,
    pub has_byproducts: bool,
    pub has_service: bool,
    pub reviewer_objects: bool,
    /// Whether the user may edit a line that the agent edits too.
    pub may_overlap: bool,
    /// One for each run but the last.
    pub kills: Vec<Kill>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    UsersTree,
    Worktree,
    FourJobs,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hook {
    /// Passes, once the other actors have had their turn.
    Slow,
    RefusesOnce,
    FixesAndRefuses,
    /// Takes unstaged work out of the tree while it runs, as the pre-commit framework does.
    Stashes,
    PostCommit,
}

#[derive(Clone, Copy, Debug)]
pub struct Kill {
    pub signal: Signal,
    pub moment: Moment,
    /// Whether a hook that is waiting dies too. Otherwise it finishes, and so may its commit.
    pub ends_hook: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Signal {
    Kill,
    Interrupt,
    Terminate,
}

#[derive(Clone, Copy, Debug)]
pub enum Moment {
    /// While a child waits at this point, after `skip` others have passed it.
    At { point: Point, skip: usize },
    /// Some time after this many meetings. Counting them spreads the kills alike on any machine.
    After { meetings: usize, delay: Duration },
}

impl Plan {
    pub fn new(seed: u64) -> Self {
        let mut dice = Dice::new(seed, "plan");
        let mode =
            if dice.percent(55) { Mode::UsersTree } else { dice.pick(&[Mode::Worktree, Mode::FourJobs]) };
        let count =
            if mode == Mode::FourJobs { dice.pick(&[2, 2, 3, 4]) } else { dice.pick(&[2, 2, 2, 2, 2, 3]) };
        let stories: Vec<String> = (1..=count).map(|number| format!("US-{number:03}")).collect();
        let habits = dice.some(Habit::ALL, 25);
        // What a service writes after a story has begun has no copy, so nothing could bring it back.
        let sweeps_service = mode == Mode::UsersTree && habits.contains(&Habit::CleanIgnored);
        let hooks = [
            Hook::Slow,
            Hook::RefusesOnce,
            Hook::FixesAndRefuses,
            Hook::Stashes,
            Hook::Stashes,
            Hook::PostCommit,
        ];
        let mut plan = Self {
            seed,
            mode,
            hopeless: dice.percent(15).then(|| stories[dice.below(count)].clone()),
            stories,
            habits,
            reverts_failures: dice.percent(25),
            hook: dice.percent(60).then(|| dice.pick(&hooks)),
            has_setup: dice.percent(20),
            has_byproducts: dice.percent(40),
            has_service: dice.percent(50) && !sweeps_service,
            reviewer_objects: dice.percent(10),
            may_overlap: dice.percent(10),
            kills: Vec::new(),
        };
        plan.kills =
            (0..dice.pick(&[0, 1, 1, 1, 1, 1, 1, 2, 2, 3])).map(|_| plan.choose_kill(&mut dice)).collect();
        plan
    }

    fn choose_kill(&self, dice: &mut Dice) -> Kill {
        let mut points =
            vec![Point::AgentBegins, Point::AgentEnds, Point::AgentEnds, Point::Check, Point::Review];
        points.extend(self.has_setup.then_some(Point::Setup));
        match self.hook {
            Some(Hook::Stashes) => points.extend([Point::HookHasStashed; 4]),
            Some(Hook::PostCommit) => points.extend([Point::PostCommit; 3]),
            Some(_) => points.extend([Point::PreCommit; 3]),
            None => {}
        }
        let moment = if dice.percent(55) {
            Moment::At { point: dice.pick(&points), skip: dice.pick(&[0, 0, 1]) }
        } else {
            let longest = dice.pick(&[10_000, 40_000, 120_000]);
            Moment::After {
                meetings: dice.below(8),
                delay: Duration::from_micros(dice.below(longest) as u64),
            }
        };
        let signal =
            if dice.percent(75) { Signal::Kill } else { dice.pick(&[Signal::Interrupt, Signal::Terminate]) };
        Kill { signal, moment, ends_hook: dice.percent(50) }
    }

    pub fn args(&self) -> Vec<&'static str> {
        let mode = match self.mode {
            Mode::UsersTree => "--commit",
            Mode::Worktree => "--worktree",
            Mode::FourJobs => "--jobs=4",
        };
        let on_fail = if self.reverts_failures { "--on-fail=revert" } else { "--on-fail=repair" };
        vec![mode, on_fail, "--stall=2", "--max-attempts=9", "--max-iterations=40", "--json"]
    }
}
