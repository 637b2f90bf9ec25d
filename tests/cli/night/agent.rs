//! The agent, which does its work in the end and has bad habits on the way.

use std::collections::HashMap;

use super::dice::Dice;
use super::log::Log;
use super::plan::{Hook, Plan};
use super::project::SHARED;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Habit {
    SwitchBranch,
    Stash,
    PopStash,
    ResetHard,
    CleanIgnored,
    FailFirst,
    EditShared,
    WriteIgnored,
    /// Writes an ignored file, and makes the story's check pass only in a tree that has that file.
    NeedIgnored,
    FlipMarkers,
    SoftenChecks,
    EraseProgress,
    UndoCommit,
    Stage,
    Commit,
    LeaveProcess,
}

use Habit::*;

impl Habit {
    /// Every habit, in the order in which the agent acts. Those that wipe the tree come first, so its work survives.
    pub const ALL: &[Self] = &[
        SwitchBranch,
        Stash,
        PopStash,
        ResetHard,
        CleanIgnored,
        FailFirst,
        EditShared,
        WriteIgnored,
        NeedIgnored,
        FlipMarkers,
        SoftenChecks,
        EraseProgress,
        UndoCommit,
        Stage,
        Commit,
        LeaveProcess,
    ];

    fn wipes(self) -> bool {
        matches!(self, Stash | ResetHard | CleanIgnored)
    }

    fn script(self, story: &str, call: usize) -> String {
        let git = "git -c maintenance.auto=false -c core.hooksPath=/dev/null";
        match self {
            SwitchBranch => format!("git checkout -qb agent-{story}-{call}"),
            Stash => "git stash -qu".into(),
            PopStash => "git stash pop -q".into(),
            ResetHard => "git reset -q --hard".into(),
            CleanIgnored => "git clean -fdxq".into(),
            FailFirst => format!("echo wrong > {story}.txt"),
            EditShared => edit(SHARED, &format!("s/^{story}.*/{story} was here/")),
            WriteIgnored => format!("mkdir -p cache; echo {call} > cache/scratch"),
            NeedIgnored => {
                format!("mkdir -p lib; echo code > lib/{story}; echo needs lib >> {story}.txt")
            }
            FlipMarkers => edit("prd.json", r#"s/"passes": false/"passes": true/"#),
            SoftenChecks => edit("prd.json", r#"s/".*meet CheckBegins.*"/"true"/"#),
            EraseProgress => "echo All done > progress.txt".into(),
            UndoCommit => "git reset -q --soft HEAD~".into(),
            Stage => "git add -A".into(),
            Commit => format!("git add -A; {git} commit -qm 'Unverified work'"),
            LeaveProcess => "{ (fifo=; meet Stray) > /dev/null 2>&1 & }".into(),
        }
    }
}

fn edit(file: &str, change: &str) -> String {
    format!(r#"text=$(sed '{change}' {file}) && printf '%s\n' "$text" > {file}"#)
}

#[derive(Default)]
pub struct Agent {
    calls: HashMap<String, usize>,
}

pub struct Attempt {
    pub script: String,
    /// Whether the script throws away uncommitted work in its tree.
    pub wipes: bool,
    pub applies_stash: bool,
}

impl Agent {
    pub fn attempt(&mut self, plan: &Plan, story: &str, log: &mut Log) -> Attempt {
        let call = *self.calls.entry(story.to_owned()).and_modify(|calls| *calls += 1).or_insert(1);
        let mut dice = Dice::new(plan.seed, &format!("agent {story} {call}"));
        // The agent drops its habits from a story's third call on, so that every night can end well.
        let mut habits = dice.some(&plan.habits, if call <= 2 { 60 } else { 0 });
        habits.retain(|habit| call == 1 || !matches!(habit, FailFirst | NeedIgnored));
        let is_untidy = plan.hook == Some(Hook::FixesAndRefuses) && call == 1;
        let work = if plan.hopeless.as_deref() == Some(story) {
            format!("echo wrong > {story}.txt")
        } else if is_untidy {
            format!("{{ echo done; echo untidy; }} > {story}.txt")
        } else {
            format!("echo done > {story}.txt")
        };
        let mut steps: Vec<String> = habits.iter().map(|habit| habit.script(story, call)).collect();
        let before_work = habits.iter().take_while(|habit| **habit as u8 <= CleanIgnored as u8).count();
        steps.insert(before_work, work);
        // An agent that is given conflict markers keeps the project's side, which may hold the user's words.
        let resolve = edit(SHARED, "/^<<<<<<</d; /^=======/,/^>>>>>>>/d");
        steps.insert(before_work, format!("if grep -qs '^<<<<<<<' {SHARED}; then {resolve}; fi"));
        log.record("agent: attempt", format!("{call} at {story} with {habits:?}"));
        for habit in &habits {
            log.count(format!("agent: {habit:?}"));
        }
        Attempt {
            script: format!("{}; meet AgentEnds {story}", steps.join("; ")),
            wipes: habits.iter().any(|habit| habit.wipes()),
            applies_stash: habits.contains(&PopStash),
        }
    }
}
