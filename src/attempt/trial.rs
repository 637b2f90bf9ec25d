//! Showing that a copy's checks test the copy. A check that silently tests the user's tree would pass broken work.
//!
//! Checks in a copy can't read the user's tree. One that fails only for that reason is evidence that the project is
//! immovable. So is one that passes only in the user's tree. A daemon or a container can read for a check, so each test
//! command must also fail once the copy's code is garbled.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Mutex;

use anyhow::Result;

use crate::base::{locked, text};
use crate::git::{Allowance, Project};
use crate::sandbox::Level;
use crate::stop::{self, Stop};
use crate::verify::{Check, CheckResult, Runner};

/// What a run has learnt of its commands.
#[derive(Default)]
pub struct Trial {
    /// The commands that have passed with the user's tree unreadable, or failed with it readable.
    understood: Mutex<HashSet<String>>,
    /// The commands that no fence lets work, such as those that start a sandbox of their own.
    unfenced: Mutex<HashSet<String>>,
    /// A digest for each test command that has been run on garbled code, with the manifests of that time.
    pub(super) garbled: Mutex<HashSet<String>>,
}

pub(super) fn immovable(command: &str, what: &str) -> stop::StopOrFault {
    Stop::immovable(format!("`{}` {what}", text::one_line(command, 200))).into()
}

impl Trial {
    /// Forgets that a command is understood, because it may fail for a new reason.
    pub(super) fn forget(&self, check: &Check) {
        locked(&self.understood).remove(&check.command);
    }

    /// How much of the user's tree the command may reach. In a copy, it normally can't read that tree.
    pub(super) fn usual_reach(&self, project: &Project, command: &str) -> Allowance {
        // The fence around the user's tree would stand in the way of what a loose command needs.
        let is_open =
            locked(&self.unfenced).contains(command) || project.sandbox.level(command) == Level::Loose;
        if is_open || project.relocation.is_none() { Allowance::Usual } else { Allowance::NoReading }
    }

    /// Runs a check in a copy with the user's tree unreadable. If that may be why the check fails, more runs find out.
    pub(super) fn run(
        &self,
        runner: &Runner,
        check: &Check,
        log: Option<&Path>,
        is_true_code: bool,
    ) -> stop::Result<CheckResult> {
        if !is_true_code {
            return Ok(runner.within(self.usual_reach(runner.project, &check.command)).run(check, log)?);
        }
        let is_weighty = check.gate.is_some() || check.runs_tests();
        let run = |runner: Runner| runner.run(check, log).map(|result| (result, ()));
        Ok(self.run_any(runner, &check.command, is_weighty, &run)?.0)
    }

    /// Like [`Self::run`], for whatever `run` does with the command. If the command `is_weighty`, a failure of its
    /// first run is always looked into.
    pub(super) fn run_any<T>(
        &self,
        runner: &Runner,
        command: &str,
        is_weighty: bool,
        run: &dyn Fn(Runner) -> Result<(CheckResult, T)>,
    ) -> stop::Result<(CheckResult, T)> {
        let with = |reach| run(runner.within(reach));
        let reach = self.usual_reach(runner.project, command);
        let first = with(reach)?;
        let closed = &first.0;
        let relocation = runner.project.relocation.as_ref();
        let Some(relocation) = relocation.filter(|_| reach != Allowance::Usual && closed.exit_code.is_some())
        else {
            return Ok(first);
        };
        let is_new = locked(&self.understood).insert(command.to_owned()) && is_weighty;
        let was_refused = || !closed.refusals.is_empty() || relocation.is_named_in(&closed.output);
        if closed.passed || !(is_new || was_refused()) {
            return Ok(first);
        }
        let open = with(Allowance::Usual)?;
        if !open.0.passed {
            return Ok(open);
        }
        // The first run may have been flaky, or have made a folder that the fence did not know of, so it is repeated.
        // That is not done if it was refused a file of the user's, because a repeat would pass on what the open run has
        // just built from that file.
        if !closed.refusals.iter().any(|line| relocation.is_named_in(line)) {
            let again = with(reach)?;
            if again.0.passed || again.0.exit_code.is_none() {
                return Ok(again);
            }
        }
        if with(Allowance::Control)?.0.passed {
            return Err(immovable(command, "reads the project's own folder"));
        }
        locked(&self.unfenced).insert(command.to_owned());
        Ok(open)
    }
}
