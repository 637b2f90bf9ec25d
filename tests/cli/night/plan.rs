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
    /// How each run but the last is ended.
    pub kills: Vec<Kill>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    OneCopy,
    FourJobs,
    InPlace,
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
    /// The signal comes while a child waits at `point`, after `skip` others have passed that point.
    At { point: Point, skip: usize },
    /// The signal comes `delay` after this many meetings. Counting meetings spreads the kills alike on any machine.
    After { meetings: usize, delay: Duration },
}

impl Plan {
    pub fn new(seed: u64) -> Self {
        let mut dice = Dice::new(seed, "plan");
        let mode = match seed % 5 {
            4 => Mode::InPlace,
            _ => dice.pick(&[Mode::OneCopy, Mode::OneCopy, Mode::FourJobs]),
        };
        let count =
            if mode == Mode::FourJobs { dice.pick(&[2, 2, 3, 4]) } else { dice.pick(&[2, 2, 2, 2, 2, 3]) };
        let stories: Vec<String> = (1..=count).map(|number| format!("US-{number:03}")).collect();
        let habits = dice.some(Habit::ALL, 25);
        // A night has no service if the agent may clean its files away. What a service writes after a story has begun
        // is stored nowhere else, so nothing could bring it back.
        let sweeps_service = mode == Mode::InPlace && habits.contains(&Habit::CleanIgnored);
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
        if self.has_setup {
            points.push(Point::Setup);
        }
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
        let mode: &[&str] = match self.mode {
            Mode::OneCopy => &["--commit"],
            Mode::FourJobs => &["--jobs=4"],
            Mode::InPlace => &["--commit", "--in-place"],
        };
        let on_fail = if self.reverts_failures { "--on-fail=revert" } else { "--on-fail=repair" };
        [mode, &[on_fail, "--stall=2", "--max-attempts=9", "--max-iterations=40", "--json"]].concat()
    }
}
