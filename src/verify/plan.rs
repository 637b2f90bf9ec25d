//! Planning the commands, browser check and review that will judge a story.

use serde::{Deserialize, Serialize};

use super::criterion::{self, Classified};
use super::{Baseline, Check};
use crate::backlog::{Story, TestGate};
use crate::toolchain::Tooling;
use crate::toolchain::gate::Gate;

/// The criterion that stands for a story's browser steps, if none of its own asks for the browser.
const STEPS: &str = "The browser steps pass";
/// With one of these flags, a warning makes the command fail.
const DENYING_WARNINGS: &[&str] =
    &["-D warnings", "-Werror", "-W error", "--max-warnings 0", "--max-warnings=0", "warnings-as-errors"];

/// What applies to every story.
pub struct CommonChecks<'a> {
    pub checks: &'a [String],
    /// What the backlog calls commands, which may be prose too.
    pub declared: &'a [String],
    pub tooling: &'a Tooling,
    /// The gates that guard a story whether it names them or not, if they passed before it.
    pub always: &'a [Gate],
    pub baseline: &'a Baseline,
    /// The files that the story has changed so far, from the project's folder.
    pub changed: &'a [String],
    pub has_browser: bool,
    pub has_reviewer: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PlannedCriterion {
    pub text: String,
    pub gates: Vec<Gate>,
    /// The criterion's commands, including those that its gates stand for.
    pub commands: Vec<String>,
    pub browser: bool,
    pub review: bool,
    /// Whether all that it asks is that its commands pass with no warning.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub no_warnings: bool,
}

impl PlannedCriterion {
    pub fn for_review(text: &str) -> Self {
        Self { text: text.to_owned(), review: true, ..Self::default() }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    pub criteria: Vec<PlannedCriterion>,
    /// Each distinct command once, in the order that they run.
    pub checks: Vec<Check>,
    /// What the backlog gives as a command, and is not run as it is written.
    pub not_run: Vec<String>,
}

impl Plan {
    /// The plan of a prompt loop. Checks that passed before the loop began can't show that it has done anything, so the
    /// reviewer is asked unless there is a promise.
    pub fn of_prompt(rules: &CommonChecks, has_promise: bool) -> Self {
        let mut planner = Planner::new(rules);
        planner.add_implied_gates();
        let mut plan = planner.plan;
        let was_green = rules.checks.iter().all(|command| rules.baseline.passed(command) == Some(true));
        if was_green && !rules.checks.is_empty() && !has_promise {
            plan.criteria.push(PlannedCriterion::for_review("What the prompt asks for has been done"));
        }
        plan
    }

    pub fn new(story: &Story, rules: &CommonChecks) -> Self {
        let mut planner = Planner::new(rules);
        for command in &story.verify {
            planner.add(Check { own: true, ..Check::new(command) });
        }
        let mut criteria = planner.sort_own(story);
        let lifted = criteria.iter().flat_map(|(_, sorted)| &sorted.commands);
        planner.own = story.verify.iter().chain(lifted).cloned().collect();

        criteria.extend(rules.declared.iter().map(|text| (text.clone(), planner.sort_declared(text))));
        criteria.into_iter().for_each(|(text, sorted)| planner.add_criterion(text, sorted));
        if !story.browser.is_empty() && !planner.plan.needs_browser() {
            let steps = PlannedCriterion { text: STEPS.to_owned(), browser: true, ..Default::default() };
            planner.plan.criteria.push(steps);
        }
        planner.add_implied_gates();
        // The tests that earlier stories left failing are due now, and nobody can excuse them.
        if story.test_gate == TestGate::Required && rules.always.contains(&Gate::Test) {
            let is_named = |command: &String| rules.baseline.known_failures(command).is_some();
            planner.add_gate(Gate::Test, rules.tooling.gates.get(&Gate::Test).is_some_and(is_named));
        }
        planner.plan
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

    /// Whether the story must pass this command even if it failed before.
    pub fn names(&self, command: &str, tooling: &Tooling) -> bool {
        let identity = tooling.identity(command);
        let is_strict = |check: &&Check| !check.implied && check.known_failures.is_none();
        self.checks.iter().filter(is_strict).any(|check| tooling.identity(&check.command) == identity)
    }
}

struct Planner<'a> {
    rules: &'a CommonChecks<'a>,
    plan: Plan,
    /// The [identity](Tooling::identity) of each of the plan's checks.
    identities: Vec<String>,
    /// The commands that the story itself gives.
    own: Vec<String>,
}

impl<'a> Planner<'a> {
    fn new(rules: &'a CommonChecks<'a>) -> Self {
        let mut planner = Self { rules, plan: Plan::default(), identities: Vec::new(), own: Vec::new() };
        for command in rules.checks {
            planner.add(Check::new(command));
        }
        planner
    }

    fn add_implied_gates(&mut self) {
        for gate in self.rules.always {
            self.add_gate(*gate, true);
        }
    }

    /// Adds the check, or merges it with one that runs the same thing. Returns the spelling in which it will run.
    fn add(&mut self, mut check: Check) -> Option<String> {
        if check.command.trim().is_empty() {
            return None;
        }

        check.had_summary = self.rules.baseline.had_summary(&check.command);
        let identity = self.rules.tooling.identity(&check.command);
        // Two gates keep their own commands, even while those do the same.
        let is_other_gate = |known: &Check| {
            known.command != check.command && known.gate.zip(check.gate).is_some_and(|(a, b)| a != b)
        };
        let mut known = self.identities.iter().zip(&self.plan.checks);
        let Some(index) =
            known.position(|(known, its_check)| *known == identity && !is_other_gate(its_check))
        else {
            self.identities.push(identity);
            self.plan.checks.push(check.clone());
            return Some(check.command);
        };
        let known = &mut self.plan.checks[index];
        known.own |= check.own;
        known.had_summary |= check.had_summary;
        known.gate = known.gate.or(check.gate);
        Some(known.command.clone())
    }

    /// Adds the commands that the gate stands for in this story, and gives them.
    fn add_gate(&mut self, gate: Gate, implied: bool) -> Vec<String> {
        let CommonChecks { tooling, baseline, changed, has_reviewer, .. } = self.rules;

        // Only a reviewer can tell whether a story that names the gate asks for its old failures to be mended.
        let known = |command: &str| baseline.known_failures(command).filter(|_| implied || *has_reviewer);
        let check = |command: &str| Check {
            implied,
            gate: Some(gate),
            known_failures: known(command).map(<[String]>::to_vec),
            ..Check::new(command)
        };

        let applies = |command: &&String| !implied || !baseline.is_red(gate) || known(command).is_some();
        let own = tooling.gates.get(&gate).filter(applies);
        let own = own.map(|command| self.narrower(gate, command).map_or_else(|| check(command), Check::new));
        let mut checks = Vec::from_iter(own);
        for part in &tooling.parts {
            let Some(command) = part.gates.get(&gate) else { continue };
            let is_changed = changed.iter().any(|path| part.holds(path));
            let applies = match implied {
                true => is_changed && (baseline.passed(command) != Some(false) || known(command).is_some()),
                false => is_changed || !part.is_nested(),
            };
            checks.extend(applies.then(|| Check { part: Some(part.folder.clone()), ..check(command) }));
        }
        checks.into_iter().filter_map(|check| self.add(check)).collect()
    }

    /// The story's own command for a gate's tool, if the gate's command was only guessed and failed before any work.
    /// The guess may well cover files that were never meant to pass. The test gate is never narrowed, because running
    /// fewer tests does not show that the tests pass.
    fn narrower(&self, gate: Gate, command: &str) -> Option<&str> {
        let CommonChecks { tooling, baseline, .. } = self.rules;
        let tool = |command: &str| tooling.identity(command).split(' ').next().map(str::to_owned);
        let is_guess = gate != Gate::Test && !tooling.chosen.contains(&gate) && baseline.is_red(gate);
        let is_same_tool = |own: &&String| tool(own) == tool(command) && criterion::runs_gate(own, gate);
        if is_guess { self.own.iter().find(is_same_tool).map(String::as_str) } else { None }
    }

    fn add_criterion(&mut self, text: String, sorted: Classified) {
        let mut commands = Vec::new();
        let mut review = sorted.review || (sorted.browser && self.rules.has_browser);
        for gate in &sorted.gates {
            let of_gate = self.add_gate(*gate, false);
            review |= of_gate.is_empty();
            commands.extend(of_gate);
        }

        commands.extend(sorted.commands.iter().filter_map(|command| self.add(Check::new(command))));
        commands.dedup();
        let denies = |command: &String| {
            DENYING_WARNINGS.iter().any(|flag| self.rules.tooling.identity(command).contains(flag))
        };
        let may_warn = sorted.names_warnings && !commands.iter().all(denies);
        self.plan.criteria.push(PlannedCriterion {
            text,
            gates: sorted.gates,
            commands,
            browser: sorted.browser,
            no_warnings: may_warn && !review,
            review: review || may_warn,
        });
    }

    /// The story's own criteria and declared commands.
    fn sort_own(&mut self, story: &Story) -> Vec<(String, Classified)> {
        let mut all = Vec::new();
        for written in &story.criteria {
            let mut sorted = self.fit(criterion::sort(&written.text));
            if let Some(declared) = written.command.as_deref().map(|command| self.sort_declared(command)) {
                sorted.gates.extend(declared.gates);
                sorted.commands.extend(declared.commands);
            }
            // Strangers write issues, so a criterion from one may name a gate, but its commands go to the reviewer
            // unrun.
            if story.origin.is_some() {
                sorted.review |= !std::mem::take(&mut sorted.commands).is_empty();
            }
            all.push((written.text.clone(), sorted));
        }
        if all.is_empty() {
            all.push((story.title.clone(), Classified { review: true, ..Classified::default() }));
        }
        all.extend(story.declared.iter().map(|text| (text.clone(), self.sort_declared(text))));
        all
    }

    fn sort_declared(&mut self, text: &str) -> Classified {
        let sorted = self.fit(criterion::sort_declared(text));
        if sorted.review {
            self.plan.not_run.push(text.to_owned());
        }
        sorted
    }

    /// Fits the commands that were found in a text to this project. A harmful one is left to the reviewer, and the
    /// others get the project's own programs.
    fn fit(&self, mut sorted: Classified) -> Classified {
        let tooling = self.rules.tooling;
        sorted.review |= sorted.commands.extract_if(.., |command| tooling.is_harmful(command)).count() > 0;
        sorted.commands.iter_mut().for_each(|command| *command = tooling.localised(command));
        sorted
    }
}
