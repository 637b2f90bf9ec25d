//! `demo`: the real engine on a small project, with recorded edits in place of a model.

use std::path::PathBuf;

use anyhow::{Result, bail};

use crate::base::files;
use crate::git;
use crate::report::err;
use crate::settings::{Flags, ProjectArgs};

macro_rules! embedded {
    ($($name:literal),+) => { &[$(($name, include_str!(concat!("../../fixtures/demo/", $name)))),+] };
}

const FILES: &[(&str, &str)] = embedded!(
    "prd.json",
    "ralph-flow.toml",
    "slugify.sh",
    "run-tests.sh",
    "tests/lower-case.sh",
    "recording.sh"
);

#[derive(clap::Args)]
pub struct DemoArgs {
    /// A new or empty folder for the project [default: a temporary one]
    dir: Option<PathBuf>,
    /// The same as DIR
    #[arg(long, value_name = "DIR", conflicts_with = "dir")]
    project: Option<PathBuf>,
}

pub fn run(args: &DemoArgs) -> Result<u8> {
    let folder = match args.dir.as_ref().or(args.project.as_ref()) {
        Some(dir) if dir.is_file() || !files::entries(dir).is_empty() => {
            bail!("{} is not empty; name a new folder", dir.display())
        }
        Some(dir) => std::path::absolute(dir)?,
        None => tempfile::Builder::new().prefix("ralph-flow-demo-").tempdir()?.keep(),
    };
    for (name, content) in FILES {
        files::store(&folder.join(name), content.as_bytes())?;
    }
    git::init::with_first_commit(&folder, "ralph-flow demo", "demo@example.invalid")?;
    err(&format!(
        "No model is involved: the agent and the reviewer are recordings.\n\
         The loop, the checks and the commits are real.\n\
         Watch US-002. The agent says \"done\" and marks the story passed, and it is not.\n\
         The project is in {}\n",
        folder.display()
    ));
    super::run::run(
        &Flags {
            project_args: ProjectArgs { project: Some(folder), ..ProjectArgs::default() },
            ..Flags::default()
        },
        |_| Ok(()),
    )
}
