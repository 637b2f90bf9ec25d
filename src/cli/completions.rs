//! `completions` and `man`.

use anyhow::Result;
use clap::CommandFactory;

use super::Cli;
use crate::report::out;
use crate::settings::ProjectArgs;

#[derive(clap::Args)]
pub struct Args {
    shell: clap_complete::Shell,
    #[command(flatten)]
    project_args: ProjectArgs,
}

pub fn print(args: &Args) {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "ralph-flow", &mut script);
    out(&String::from_utf8_lossy(&script));
}

pub fn man() -> Result<()> {
    let mut page = Vec::new();
    clap_mangen::Man::new(Cli::command()).render(&mut page)?;
    out(&String::from_utf8_lossy(&page));
    Ok(())
}
