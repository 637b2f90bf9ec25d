//! Telling whether a command has failed only because it is confined.
//!
//! Only the user's own code can show that, since a story's code that needs more room is just what confinement is for.
//! So a story's source, and what was built from it, never runs unconfined in order to find out.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;

use super::copy::Spare;
use crate::base::{locked, text};
use crate::git::{self, Allowance, Hook, Project};
use crate::process::{Ending, Transcript};
use crate::sandbox::{self, Level};
use crate::verify::{CheckResult, output};

/// Lets only one failure be looked into at a time, so that jobs which meet the same failure share the answer.
static TURN: Mutex<()> = Mutex::new(());

/// Where a command is to be tried, and what it is to be given there.
pub struct TrialSite<'a> {
    pub project: &'a Project,
    pub variables: &'a [(&'static str, String)],
    pub reach: Allowance,
}

/// Whose code a tree holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Code {
    /// Nothing that a story has written.
    Users,
    /// What earlier runs have left.
    Landed,
    /// A story in progress, whose checks often fail.
    Storys,
}

/// A command that has failed.
pub struct Suspect<'a> {
    /// The name under which the sandbox knows the command.
    pub command: &'a str,
    pub result: &'a CheckResult,
    /// The tree that it ran in.
    pub project: &'a Project,
    pub code: Code,
}

/// What has come of looking into a failure.
pub enum Relaxed {
    /// Confinement was not the cause.
    No,
    /// The command is worth running again. The remark is what the user must be told, if anything.
    RunAgain { remark: Option<String> },
}

/// Confines the command less strictly if that is shown to be needed. `run` runs the command at a given site.
pub fn relax(
    users: &Project,
    suspect: &Suspect,
    run: &mut dyn FnMut(TrialSite) -> Result<CheckResult>,
) -> Result<Relaxed> {
    let Suspect { command, result, project, code } = *suspect;
    let is_on_users_code = code == Code::Users;
    let (sandbox, was_refused) = (&project.sandbox, !result.refusals.is_empty());
    if sandbox.level(command) == Level::Unconfined || result.exit_code.is_none() {
        return Ok(Relaxed::No);
    }
    let bounds = git::confinement::bounds(project, Allowance::Usual);
    let closed_folders = sandbox.folders_closed_by_seals(command, &bounds);
    let names_any =
        |line: &str, paths: &[PathBuf]| paths.iter().any(|path| line.contains(&*path.to_string_lossy()));
    // A refusal that names no path counts too, because Java does not say which file it was refused.
    let wants_closed_folder =
        |line: &String| names_any(line, &closed_folders) || !line.contains('/') && !closed_folders.is_empty();
    if result.refusals.iter().any(wants_closed_folder)
        && !result.refusals.iter().any(|line| names_any(line, &bounds.sealed))
    {
        sandbox.set_level(command, Level::Loose);
        return Ok(Relaxed::RunAgain { remark: None });
    }
    let _turn = locked(&TURN);
    if sandbox.level(command) == Level::Unconfined {
        return Ok(Relaxed::RunAgain { remark: None });
    }
    let is_required = sandbox.settings().confine_checks;
    if !is_required && !sandbox.is_unhindered(command) && git::hindered::was_hindered(users, command) {
        sandbox.set_level(command, Level::Unconfined);
        return Ok(Relaxed::RunAgain { remark: Some(explanation(command, result)) });
    }
    // A spare copy costs too much to make for every failure of a story's, so such a failure must show a refusal.
    if sandbox.is_unhindered(command) || !was_refused && code == Code::Storys {
        return Ok(Relaxed::No);
    }
    let spare = if is_on_users_code { None } else { Spare::of_users_code(users).ok().flatten() };
    let (tree, variables, reach) = match &spare {
        // The story's code may be in the user's tree, where the spare must not find it.
        Some(spare) if project.relocation.is_none() => {
            (spare.project(), &spare.variables[..], Allowance::NoReading)
        }
        Some(spare) => (spare.project(), &spare.variables[..], Allowance::Usual),
        None if is_on_users_code => (project, &[][..], Allowance::Usual),
        None => return Ok(Relaxed::No),
    };
    let mut run_at = |level| run(TrialSite { project: &tree.confined_at(level), variables, reach });
    let confined = if is_on_users_code { result.clone() } else { run_at(Level::Loose)? };
    if let Some(sign) = confined.sign_of_confinement().filter(|_| is_required && !confined.passed) {
        let [command, sign] = [command, sign].map(|it| text::one_line(it, 200));
        return Err(sandbox.refuse(format!("`{command}` can't work confined on your own code ({sign})")));
    }
    if confined.passed || is_required || !does_better(&run_at(Level::Unconfined)?, &confined) {
        sandbox.note_unhindered(command);
        return Ok(Relaxed::No);
    }
    // The first run may have been flaky, or the unconfined one may have made what it lacked.
    let again = run_at(Level::Loose)?;
    if does_better(&again, &confined) {
        if !closed_folders.is_empty() {
            sandbox.set_level(command, Level::Loose);
        }
        sandbox.note_unhindered(command);
        return Ok(Relaxed::RunAgain { remark: None });
    }
    sandbox.set_level(command, Level::Unconfined);
    git::hindered::note_hindered(users, command, true);
    Ok(Relaxed::RunAgain { remark: Some(explanation(command, &confined)) })
}

fn explanation(command: &str, confined: &CheckResult) -> String {
    let sign = confined
        .sign_of_confinement()
        .map(|line| format!(" ({})", text::one_line(line, 200)))
        .unwrap_or_default();
    format!(
        "`{}` fails only when it is confined{sign}, so it runs unconfined. To confine it, list what it writes to under \
         `writable` in ralph-flow.toml.",
        text::one_line(command, 120)
    )
}

/// Whether a run got further than the `confined` one. It need not pass, as when it tests what no story has made yet.
fn does_better(run: &CheckResult, confined: &CheckResult) -> bool {
    let rest = |result: &CheckResult| {
        let mut lines = result.output.lines().filter(|line| !sandbox::tells_of_refusal(line));
        (result.exit_code, output::signature(&lines.join("\n")))
    };
    run.passed
        || run.exit_code.is_some()
            && run.refusals.len() < confined.refusals.len()
            && rest(run) != rest(confined)
}

/// Does as [`relax`] does for the hooks that fail in the user's tree.
pub struct HookRelaxer<'a> {
    users: &'a Project,
    timeout: Duration,
    /// What the user must be told.
    pub remarks: Vec<String>,
}

impl<'a> HookRelaxer<'a> {
    pub fn new(users: &'a Project, timeout: Duration) -> Self {
        Self { users, timeout, remarks: Vec::new() }
    }

    /// Says whether the hook, which has failed with this output, should be run again.
    pub fn relax(&mut self, hook: &Hook, output: &str) -> Result<bool> {
        let mut run = |place: TrialSite| {
            let mut transcript = Transcript::default();
            let child = git::hooks::command_for(place.project, hook, place.reach)?
                .envs(place.variables)
                .timeout(self.timeout);
            Ok(CheckResult::of_other(child.transcribe(&mut transcript)?, &transcript.finish()))
        };
        let result = &CheckResult::of_other(Ending::Exited(1), output);
        let suspect = Suspect { command: &hook.title(), result, project: self.users, code: Code::Storys };
        let Relaxed::RunAgain { remark } = relax(self.users, &suspect, &mut run)? else { return Ok(false) };
        self.remarks.extend(remark);
        Ok(true)
    }
}
