//! Any other agent, as a shell command whose stdout is its final message.

use anyhow::Result;

use super::{Cli, Launch};
use crate::agent::facts::{Confinement, Facts, Output};
use crate::process::Child;

pub const SHELL: &str = "/bin/sh";

pub struct Custom(pub String);

impl Cli for Custom {
    fn facts(&self) -> &'static Facts {
        &Facts {
            name: "custom command",
            package: "",
            login: "",
            billed_key: None,
            confinement: Confinement::None,
            output: Output::Text,
            reports_cost: false,
            caches_by_conversation: false,
            takes_effort: true,
            reports_windows: false,
        }
    }

    fn arguments(&self, launch: &Launch) -> Vec<String> {
        let script = match launch.config.args.as_slice() {
            [] => self.0.clone(),
            args => format!("{} {}", self.0.trim_end(), shell_words::join(args)),
        };
        vec!["-c".into(), script]
    }

    fn environment(&self, launch: &Launch, child: Child) -> Result<Child> {
        let chosen = [("RALPH_MODEL", launch.model), ("RALPH_EFFORT", launch.effort())];
        Ok(chosen.into_iter().fold(child.envs(&launch.needs.variables), |child, (name, value)| match value {
            Some(value) => child.env(name, value),
            None => child.env_remove(name),
        }))
    }
}
