//! Finding out, without spending a token, whether an agent can work here.

use std::path::Path;

use super::cli::Cli;
use super::facts::Confinement;
use super::{AgentKind, Diagnosis};
use crate::base::text;
use crate::process::{self, Child, Ending};

pub(super) const SANDBOX_FIX: &str = "allow unprivileged user namespaces or, inside a container that is \
                                      itself the sandbox, pass --sandbox danger-full-access";

/// Finds out whether the agent is installed and, if so, whether it has a login and a sandbox. Topics that the CLI can't
/// be asked about are left out.
pub fn diagnose(kind: AgentKind) -> Vec<Diagnosis> {
    let Some(program) = kind.locate() else {
        return vec![bad("installed", absence(kind), installation(kind))];
    };
    let version = match Child::new(&program).args(["--version"]).probe() {
        Ok((Ending::Exited(0), output)) => Ok(text::one_line(output.trim().lines().last().unwrap_or(""), 80)),
        Ok((ending, output)) => Err(format!("{ending}: {}", text::one_line(&output, 200))),
        Err(error) => Err(error.to_string()),
    };
    let cli = kind.cli();
    let path = program.display();
    let installed = match version {
        Ok(version) => good("installed", format!("{version} at {path}")),
        Err(why) => {
            return vec![bad("installed", format!("{path} does not run ({why})"), installation(kind))];
        }
    };
    let login = cli.is_logged_in(&program).map(|is_logged_in| match is_logged_in {
        true => good("login", "has credentials, which only a real call can prove".into()),
        false => bad("login", "not logged in".into(), cli.facts().login.into()),
    });
    [Some(installed), login, Some(sandbox(cli, &program))].into_iter().flatten().collect()
}

fn sandbox(cli: &dyn Cli, program: &Path) -> Diagnosis {
    let is_missing = |tool: &&str| cfg!(target_os = "linux") && process::which(tool).is_none();
    match (cli.facts().confinement, ["bwrap", "socat"].into_iter().find(is_missing)) {
        (Confinement::None, _) => good("sandbox", "has none, so it needs --dangerous".into()),
        (Confinement::SandboxOrRules, Some(tool)) => bad(
            "sandbox",
            format!("`{tool}` is missing, so it may only edit files and run the checks"),
            "install bubblewrap and socat".into(),
        ),
        _ => match cli.sandbox_fault(program) {
            Some(why) => bad("sandbox", format!("can't start ({why})"), SANDBOX_FIX.into()),
            None => good("sandbox", "no fault found".into()),
        },
    }
}

pub(super) fn absence(kind: AgentKind) -> String {
    match kind.named_program() {
        Some(path) => format!("{} names {}, which is not a program", kind.variable(), path.display()),
        None => format!("{kind} is not on PATH"),
    }
}

pub(super) fn installation(kind: AgentKind) -> String {
    format!("run `npm install -g {}`, or set {} to its path", kind.cli().facts().package, kind.variable())
}

fn good(topic: &'static str, detail: String) -> Diagnosis {
    Diagnosis { topic, ok: true, detail, fix: String::new() }
}

fn bad(topic: &'static str, detail: String, fix: String) -> Diagnosis {
    Diagnosis { topic, ok: false, detail, fix }
}
