//! `status`.

use anyhow::Result;

use crate::engine;
use crate::report::history::RunHistory;
use crate::report::{out, out_json, status};
use crate::settings::ProjectArgs;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    project_args: ProjectArgs,
}

pub fn run(args: &Args) -> Result<()> {
    let options = super::options(&args.project_args)?;
    let overview = engine::status::overview(&options)?;
    let history = RunHistory::read(&options.project.journal(), &overview.backlog)?;
    if args.json {
        out_json(&status::json(&overview, &history));
    } else {
        out(&status::table(&overview, &history));
    }
    Ok(())
}
