//! What will judge a story.

use serde::{Deserialize, Serialize};

use super::criterion::{self, Sorted};
use super::gate::Gate;
use super::toolchain::Tooling;
use super::{Baseline, Check};
use crate::backlog::{Story, TestGate};

/// The criterion that stands for a story's browser steps, if none of its own asks for the browser.
const STEPS: &str = "The browser steps pass";
/// With these, a warning makes the command fail.
const DENYING_WARNINGS: &[&str] =
    &["-D warnings", "-Werror", "-W error", "--max-warnings 0", "--max-warnings=0", "warnings-as-errors"];

/// What applies to every story.
pub struct Rules<'a> {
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
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PlannedCriterion {
    pub text: String,
    pub gates: Vec<Gate>,
    /// With what the gates resolve to.
    pub commands: Vec<String>,
    pub browser: bool,
    pub review: bool,
    /// Whether all that it asks is that its commands pass with no warning.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub no_warnings: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    pub criteria: Vec<PlannedCriterion>,
    /// Each distinct command once, in the order that they run.
    pub checks: Vec<Check>,
    /// What the backlog gives as a command, and is not run as it is written.
    pub not_run: Vec<String>,
    /// Whether the story itself asks for tests to pass.
    pub names_tests: bool,
}

pub fn wants_failing_tests(story: &Story) -> bool {
    let criteria = story.criteria.iter().map(|criterion| &criterion.text);
    criteria.chain([&story.title, &story.description]).any(|text| criterion::asks_for_failing_tests(text))
}

impl Check {
    /// Whether this check of a finished `story` must still pass, now that `latest` has finished too.
    pub fn still_applies(&self, story: &Story, latest: &Story) -> bool {
        // A story that asked for failing tests may check that they fail, which later stories end.
        let is_outdated = self.own && story.key != latest.key && self.expects_failures;
        let is_meant_to_fail =
            (wants_failing_tests(latest) || latest.test_gate == TestGate::Later) && self.runs_tests();
        !is_outdated && !is_meant_to_fail
    }
}

impl Plan {
    /// For a prompt loop. Checks that passed before it began can't show that it has done anything.
    pub fn of_prompt(rules: &Rules, has_promise: bool) -> Self {
        let mut plan = Planner::new(rules, false).plan;
        let was_green = rules.checks.iter().all(|command| rules.baseline.passed(command) == Some(true));
        if was_green && !rules.checks.is_empty() && !has_promise {
            let text = "What the prompt asks for has been done".to_owned();
            plan.criteria.push(PlannedCriterion { text, review: true, ..PlannedCriterion::default() });
        }
        plan
    }

    pub fn new(story: &Story, rules: &Rules) -> Self {
        let mut planner = Planner::new(rules, wants_failing_tests(story));
        for command in &story.verify {
            planner.add(Check { own: true, ..Check::new(command) });
        }
        let mut criteria = planner.sort_own(story);
        let lifted = criteria.iter().flat_map(|(_, sorted)| &sorted.commands);
        planner.own = story.verify.iter().chain(lifted).cloned().collect();
        planner.plan.names_tests = criteria.iter().any(|(_, sorted)| sorted.gates.contains(&Gate::Test))
            || planner.own.iter().any(|command| criterion::runs_tests(command));
        criteria.extend(rules.declared.iter().map(|text| (text.clone(), planner.sort_declared(text))));
        criteria.into_iter().for_each(|(text, sorted)| planner.add_criterion(text, sorted));
        if !story.browser.is_empty() && !planner.plan.needs_browser() {
            let steps = PlannedCriterion { text: STEPS.to_owned(), browser: true, ..Default::default() };
            planner.plan.criteria.push(steps);
        }
        for gate in rules.always {
            match (gate, story.test_gate) {
                (Gate::Test, TestGate::Later) => {}
                (Gate::Test, TestGate::Required) => _ = planner.add_gate(*gate, false),
                _ => _ = planner.add_gate(*gate, true),
            }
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
        self.checks.iter().any(|check| !check.implied && tooling.identity(&check.command) == identity)
    }
}

struct Planner<'a> {
    rules: &'a Rules<'a>,
    plan: Plan,
    /// The [identity](Tooling::identity) of each of the plan's checks.
    identities: Vec<String>,
    /// The commands that the story itself gives.
    own: Vec<String>,
    expects_failures: bool,
}

impl<'a> Planner<'a> {
    fn new(rules: &'a Rules<'a>, expects_failures: bool) -> Self {
        let mut planner =
            Self { rules, plan: Plan::default(), identities: Vec::new(), own: Vec::new(), expects_failures };
        rules.checks.iter().for_each(|command| _ = planner.add(Check::new(command)));
        planner
    }

    /// Gives the spelling in which the command will run.
    fn add(&mut self, mut check: Check) -> Option<String> {
        if check.command.trim().is_empty() {
            return None;
        }
        check.expects_failures = self.expects_failures;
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
        let Rules { tooling, baseline, changed, .. } = self.rules;
        if gate == Gate::Test && self.expects_failures {
            return Vec::new();
        }
        let check = |command: &str| Check { implied, gate: Some(gate), ..Check::new(command) };
        let own = tooling.gates.get(&gate).filter(|_| !implied || !baseline.is_red(gate));
        let own = own.map(|command| self.narrower(gate, command).map_or_else(|| check(command), Check::new));
        let mut checks = Vec::from_iter(own);
        for part in &tooling.parts {
            let Some(command) = part.gates.get(&gate) else { continue };
            let is_changed = changed.iter().any(|path| part.holds(path));
            let applies = match implied {
                true => is_changed && baseline.passed(command) != Some(false),
                false => is_changed || !part.is_nested(),
            };
            checks.extend(applies.then(|| Check { part: Some(part.folder.clone()), ..check(command) }));
        }
        checks.into_iter().filter_map(|check| self.add(check)).collect()
    }

    /// The story's own way to run the tool of a gate that we guessed, and that failed before any work. The guess
    /// may well take in files that were never meant to pass. Fewer tests, though, don't show that the tests pass.
    fn narrower(&self, gate: Gate, command: &str) -> Option<&str> {
        let Rules { tooling, baseline, .. } = self.rules;
        let tool = |command: &str| tooling.identity(command).split(' ').next().map(str::to_owned);
        let is_guess = gate != Gate::Test && !tooling.chosen.contains(&gate) && baseline.is_red(gate);
        let is_same_tool = |own: &&String| tool(own) == tool(command) && criterion::runs_gate(own, gate);
        self.own.iter().filter(|_| is_guess).find(is_same_tool).map(String::as_str)
    }

    fn add_criterion(&mut self, text: String, mut sorted: Sorted) {
        let mut commands = Vec::new();
        let mut review = sorted.review || (sorted.browser && self.rules.has_browser);
        for gate in &sorted.gates {
            let of_gate = self.add_gate(*gate, false);
            review |= of_gate.is_empty();
            commands.extend(of_gate);
        }
        sorted.gates.retain(|gate| *gate != Gate::Test || !self.expects_failures);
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
    fn sort_own(&mut self, story: &Story) -> Vec<(String, Sorted)> {
        let mut all = Vec::new();
        for written in &story.criteria {
            let mut sorted = self.fit(criterion::sort(&written.text));
            if let Some(declared) = written.command.as_deref().map(|command| self.sort_declared(command)) {
                sorted.gates.extend(declared.gates);
                sorted.commands.extend(declared.commands);
            }
            // Strangers write issues, so their words may name a gate and nothing more.
            if story.origin.is_some() {
                sorted.review |= !std::mem::take(&mut sorted.commands).is_empty();
            }
            all.push((written.text.clone(), sorted));
        }
        if all.is_empty() {
            all.push((story.title.clone(), Sorted { review: true, ..Sorted::default() }));
        }
        all.extend(story.declared.iter().map(|text| (text.clone(), self.sort_declared(text))));
        all
    }

    fn sort_declared(&mut self, text: &str) -> Sorted {
        let sorted = self.fit(criterion::sort_declared(text));
        if sorted.review {
            self.plan.not_run.push(text.to_owned());
        }
        sorted
    }

    /// Fits the commands that were lifted from a text to this project.
    fn fit(&self, mut sorted: Sorted) -> Sorted {
        let tooling = self.rules.tooling;
        sorted.review |= sorted.commands.extract_if(.., |command| tooling.is_harmful(command)).count() > 0;
        sorted.commands.iter_mut().for_each(|command| *command = tooling.localised(command));
        sorted
    }
}
