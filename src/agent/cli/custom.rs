//! Any other agent, as a shell command whose stdout is its final message.

use anyhow::Result;

use super::{Cli, Confinement, Facts, Launch, Output};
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
        let child = child.envs(&launch.needs.variables);
        Ok(match launch.model {
            Some(model) => child.env("RALPH_MODEL", model),
            None => child.env_remove("RALPH_MODEL"),
        })
    }
}
