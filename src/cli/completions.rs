//! `completions` and `man`: printing shell completions and the man page.

use anyhow::Result;

use crate::report::out;
use crate::settings::ProjectArgs;

#[derive(clap::Args)]
pub struct CompletionsArgs {
    shell: clap_complete::Shell,
    #[command(flatten)]
    project_args: ProjectArgs,
}

pub fn print(args: &CompletionsArgs) {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut super::program(), "ralph-flow", &mut script);
    out(&String::from_utf8_lossy(&script));
}

pub fn man() -> Result<()> {
    let mut page = Vec::new();
    clap_mangen::Man::new(super::program()).render(&mut page)?;
    out(&String::from_utf8_lossy(&page));
    Ok(())
}
