//! `status`.

use anyhow::Result;

use crate::engine;
use crate::report::overview::Chronicle;
use crate::report::{out, status};
use crate::settings::Place;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    place: Place,
}

pub fn run(args: &Args) -> Result<()> {
    let options = super::options(&args.place)?;
    let overview = engine::status::overview(&options)?;
    let chronicle = Chronicle::read(&options.site.journal(), &overview.backlog)?;
    out(&if args.json {
        status::json(&overview, &chronicle).to_string()
    } else {
        status::table(&overview, &chronicle)
    });
    Ok(())
}
