//! What will judge a story.

use serde::{Deserialize, Serialize};

use super::criterion::{self, Sorted};
use super::gate::{Gate, Gates};
use crate::backlog::Story;

/// What applies to every story.
pub struct Rules<'a> {
    pub checks: &'a [String],
    /// What the backlog calls commands, which may be prose too.
    pub declared: &'a [String],
    pub gates: &'a Gates,
    /// The gates that guard a story whether it names them or not.
    pub always: &'a [Gate],
    pub has_browser: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlannedCriterion {
    pub text: String,
    pub gates: Vec<Gate>,
    /// With what the gates resolve to.
    pub commands: Vec<String>,
    pub browser: bool,
    pub review: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Check {
    pub command: String,
    /// From the story's own `verify`, so it can show that the story needs no change.
    pub own: bool,
    /// A gate that nothing asked for by name.
    pub implied: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    pub criteria: Vec<PlannedCriterion>,
    /// Each distinct command once, in the order that they run.
    pub checks: Vec<Check>,
}

fn wants_failing_tests(story: &Story) -> bool {
    let criteria = story.criteria.iter().map(|criterion| &criterion.text);
    criteria.chain([&story.title, &story.description]).any(|text| criterion::asks_for_failing_tests(text))
}

impl Check {
    /// Whether this check of a finished `story` must still pass, now that `latest` has finished too.
    pub fn still_applies(&self, story: &Story, latest: &Story, gates: &Gates) -> bool {
        let runs_tests =
            || gates.get(&Gate::Test) == Some(&self.command) || criterion::runs_tests(&self.command);
        // A story that asked for failing tests may check that they fail, which later stories end.
        let is_outdated = self.own && story.key != latest.key && wants_failing_tests(story);
        let is_meant_to_fail = wants_failing_tests(latest) && runs_tests();
        !is_outdated && !is_meant_to_fail
    }
}

impl Plan {
    pub fn of_commands(commands: &[String]) -> Self {
        let mut plan = Self::default();
        commands.iter().for_each(|command| plan.add(command, false, false));
        plan
    }

    pub fn new(story: &Story, rules: &Rules) -> Self {
        let spared = wants_failing_tests(story).then_some(Gate::Test);
        let mut plan = Self::of_commands(rules.checks);
        story.verify.iter().for_each(|command| plan.add(command, true, false));
        for (text, mut sorted) in sorted_criteria(story, rules.declared) {
            let named = sorted.gates.len();
            sorted.gates.retain(|gate| Some(*gate) != spared);
            let mut commands: Vec<String> =
                sorted.gates.iter().filter_map(|g| rules.gates.get(g)).cloned().collect();
            let review = sorted.review || commands.len() < named || (sorted.browser && rules.has_browser);
            commands.extend(sorted.commands);
            commands.iter().for_each(|command| plan.add(command, false, false));
            plan.criteria.push(PlannedCriterion {
                text,
                gates: sorted.gates,
                commands,
                browser: sorted.browser,
                review,
            });
        }
        let always = rules.always.iter().filter(|gate| Some(**gate) != spared);
        always.filter_map(|gate| rules.gates.get(gate)).for_each(|command| plan.add(command, false, true));
        plan
    }

    fn add(&mut self, command: &str, own: bool, implied: bool) {
        match self.checks.iter_mut().find(|check| check.command == command) {
            Some(check) => check.own |= own,
            None if command.trim().is_empty() => {}
            None => self.checks.push(Check { command: command.to_owned(), own, implied }),
        }
    }

    pub fn commands(&self) -> Vec<String> {
        self.checks.iter().map(|check| check.command.clone()).collect()
    }

    pub fn named_gates(&self) -> impl Iterator<Item = Gate> {
        self.criteria.iter().flat_map(|criterion| criterion.gates.iter().copied())
    }

    pub fn needs_browser(&self) -> bool {
        self.criteria.iter().any(|criterion| criterion.browser)
    }
}

fn sorted_criteria(story: &Story, for_every_story: &[String]) -> Vec<(String, Sorted)> {
    let mut all = Vec::new();
    for written in &story.criteria {
        let mut sorted = criterion::sort(&written.text);
        if let Some(declared) = written.command.as_deref().map(criterion::sort_declared) {
            sorted.gates.extend(declared.gates);
            sorted.commands.extend(declared.commands);
        }
        all.push((written.text.clone(), sorted));
    }
    if all.is_empty() {
        all.push((story.title.clone(), Sorted { review: true, ..Sorted::default() }));
    }
    let declared = story.declared.iter().chain(for_every_story);
    all.extend(declared.map(|text| (text.clone(), criterion::sort_declared(text))));
    all
}
