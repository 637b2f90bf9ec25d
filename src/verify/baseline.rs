//! How the project's checks stood before a story's work.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{CheckResult, output};
use crate::toolchain::gate::{Gate, Gates};

/// How much of a failure's output is kept for the agent.
const SHOWN: usize = 2000;

/// The results of the checks before any work. An older journal holds the gates alone, so the other fields are stored
/// beside the gates and may be missing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Baseline {
    /// For each gate that was tried: `None` if it passed, else the signature of its failure.
    #[serde(flatten)]
    gates: BTreeMap<Gate, Option<String>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    commands: BTreeMap<String, GateOutcome>,
    /// The numbers of tests, for each command that printed a summary of them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    counts: BTreeMap<String, Counts>,
    /// The signatures of the errors that pages logged.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    browser_errors: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum GateOutcome {
    Passed,
    /// It ran tests, and printed a summary that we can read.
    PassedWithSummary,
    Failed {
        signature: String,
        output: String,
        /// The tests that failed. `None` if the output did not name them all, and then the whole command is the known
        /// failure.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        tests: Option<Vec<String>>,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub ran: u64,
    pub skipped: u64,
}

/// Tests that a story has added and left failing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeftFailing {
    pub command: String,
    /// Empty if the command names no tests.
    pub tests: Vec<String>,
}

impl GateOutcome {
    fn signature(&self) -> Option<&String> {
        if let Self::Failed { signature, .. } = self { Some(signature) } else { None }
    }
}

impl Baseline {
    /// Notes the result of `command`, which may have been run in another spelling.
    pub fn record(&mut self, command: &str, result: &CheckResult, gates: &Gates) {
        let failure = (!result.passed).then(|| result.signature_as(command));
        let named = gates.iter().filter(|(_, known)| *known == command);
        self.gates.extend(named.map(|(gate, _)| (*gate, failure.clone())));

        let has_summary = result.summary.is_printed && !result.ran_no_tests;
        let passed = if has_summary { GateOutcome::PassedWithSummary } else { GateOutcome::Passed };
        let failed = |signature| GateOutcome::Failed {
            signature,
            output: output::failing_part(&result.output, SHOWN),
            tests: result.failed_tests().map(<[String]>::to_vec),
        };
        self.commands.insert(command.to_owned(), failure.map_or(passed, failed));
        if has_summary {
            let counts = Counts { ran: result.summary.size, skipped: result.summary.skipped };
            self.counts.insert(command.to_owned(), counts);
        }
    }

    pub fn record_browser_error(&mut self, error: &str) {
        if !self.had_browser_error(error) {
            self.browser_errors.push(output::signature(error));
        }
    }

    /// Takes later results, and gives the commands whose outcome they change.
    pub fn update(&mut self, later: Self) -> Vec<String> {
        self.gates.extend(later.gates);
        self.counts.extend(later.counts);
        self.browser_errors.retain(|error| !later.browser_errors.contains(error));
        self.browser_errors.extend(later.browser_errors);
        let is_changed = |(command, outcome): &(String, GateOutcome)| {
            let earlier = self.commands.insert(command.clone(), outcome.clone());
            earlier.is_none_or(|earlier| earlier.signature() != outcome.signature())
        };
        later.commands.into_iter().filter(is_changed).map(|(command, _)| command).collect()
    }

    /// Stops excusing the failures of the tests that are `due`.
    pub fn demand(&mut self, due: impl Fn(&str) -> bool) {
        for outcome in self.commands.values_mut() {
            if let GateOutcome::Failed { tests: Some(tests), .. } = outcome {
                tests.retain(|test| !due(test));
            }
        }
    }

    /// Stops excusing what a story has left failing.
    pub fn demand_green(&mut self, left: &LeftFailing) {
        if let Some(GateOutcome::Failed { tests, .. }) = self.commands.get_mut(&left.command)
            && left.tests.is_empty()
        {
            *tests = Some(Vec::new());
        }
        self.demand(|test| left.tests.iter().any(|own| output::stands_for(own, test)));
    }

    pub fn is_red(&self, gate: Gate) -> bool {
        self.gates.get(&gate).is_some_and(Option::is_some)
    }

    /// `None` if the command was not tried.
    pub fn passed(&self, command: &str) -> Option<bool> {
        self.commands.get(command).map(|outcome| outcome.signature().is_none())
    }

    /// What the command printed, if it failed.
    pub fn failure(&self, command: &str) -> Option<&str> {
        if let GateOutcome::Failed { output, .. } = self.commands.get(command)? { Some(output) } else { None }
    }

    /// The tests that failed, if the command failed and named them.
    pub fn known_failures(&self, command: &str) -> Option<&[String]> {
        if let GateOutcome::Failed { tests, .. } = self.commands.get(command)? {
            tests.as_deref()
        } else {
            None
        }
    }

    pub fn counts(&self, command: &str) -> Option<Counts> {
        self.counts.get(command).copied()
    }

    pub fn had_summary(&self, command: &str) -> bool {
        self.commands.get(command) == Some(&GateOutcome::PassedWithSummary)
            || self.counts.contains_key(command)
    }

    pub fn had_browser_error(&self, error: &str) -> bool {
        self.browser_errors.contains(&output::signature(error))
    }

    /// Whether `command` failed just as `result` has.
    pub fn failed_alike(&self, command: &str, result: &CheckResult) -> bool {
        let signature = result.signature_as(command);
        self.gates.values().flatten().any(|red| *red == signature)
            || self.commands.get(command).and_then(GateOutcome::signature) == Some(&signature)
    }
}

#[test]
fn a_baseline_of_gates_alone_is_still_read() {
    let baseline: Baseline = serde_json::from_str(r#"{"test": null, "lint": "signature"}"#).unwrap();
    assert!(baseline.is_red(Gate::Lint) && !baseline.is_red(Gate::Test));
}
