//! How the project's checks stood before a story's work.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::gate::{Gate, Gates};
use super::{CheckResult, output};

/// The journal once held the gates alone, so the other field stands beside them and may be missing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Baseline {
    /// For each gate that was tried: `None` if it passed, else the signature of its failure.
    #[serde(flatten)]
    gates: BTreeMap<Gate, Option<String>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    commands: BTreeMap<String, Outcome>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Passed,
    /// It ran tests, and printed a summary that we can read.
    PassedWithSummary,
    Failed {
        signature: String,
        output: String,
    },
}

/// How much of a failure's output is kept for the agent.
const SHOWN: usize = 2000;

impl Outcome {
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
        let passed = if has_summary { Outcome::PassedWithSummary } else { Outcome::Passed };
        let failed =
            |signature| Outcome::Failed { signature, output: output::failing_part(&result.output, SHOWN) };
        self.commands.insert(command.to_owned(), failure.map_or(passed, failed));
    }

    /// Takes later results, and gives the commands whose outcome they change.
    pub fn update(&mut self, later: Self) -> Vec<String> {
        self.gates.extend(later.gates);
        let is_changed = |(command, outcome): &(String, Outcome)| {
            let earlier = self.commands.insert(command.clone(), outcome.clone());
            earlier.is_none_or(|earlier| earlier.signature() != outcome.signature())
        };
        later.commands.into_iter().filter(is_changed).map(|(command, _)| command).collect()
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
        if let Outcome::Failed { output, .. } = self.commands.get(command)? { Some(output) } else { None }
    }

    pub fn had_summary(&self, command: &str) -> bool {
        self.commands.get(command) == Some(&Outcome::PassedWithSummary)
    }

    /// Whether `command` failed just as `result` has.
    pub fn failed_alike(&self, command: &str, result: &CheckResult) -> bool {
        let signature = result.signature_as(command);
        self.gates.values().flatten().any(|red| *red == signature)
            || self.commands.get(command).and_then(Outcome::signature) == Some(&signature)
    }
}

#[test]
fn a_baseline_of_gates_alone_is_still_read() {
    let baseline: Baseline = serde_json::from_str(r#"{"test": null, "lint": "signature"}"#).unwrap();
    assert!(baseline.is_red(Gate::Lint) && !baseline.is_red(Gate::Test));
}
