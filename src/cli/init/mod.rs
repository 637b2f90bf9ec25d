//! `init`: writing a PRD from an idea, or the starter files.

mod idea;

use anyhow::{Result, bail};

use super::starters::write_starters;
use crate::settings::Flags;

#[derive(clap::Args)]
pub struct InitArgs {
    /// What you want built. An agent studies the project, asks a few questions and writes the PRD
    /// [default: write a starter prd.json and ralph-flow.toml]
    idea: Vec<String>,
    /// Ask nothing, and print what the agent assumed
    #[arg(long, short, requires = "idea")]
    pub yes: bool,
    /// Archive the PRD even if it has stories that are not done
    #[arg(long, requires = "idea")]
    pub force: bool,
    #[command(flatten)]
    pub flags: Flags,
    /// The options of a run that were given to this command, which the run will need too.
    #[arg(skip)]
    pub given: Vec<String>,
}

pub fn run(args: &InitArgs) -> Result<()> {
    match super::persons_text(&args.idea) {
        Some(idea) => idea::run(args, &idea),
        None if args.idea.is_empty() && !args.flags.output.dry_run => {
            write_starters(&args.flags.project_args)
        }
        None => bail!(
            "there is no idea to work from; say what you want built, as in `ralph-flow init \"Add tags\"`"
        ),
    }
}
