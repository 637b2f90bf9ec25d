//! `status`.

use anyhow::Result;

use crate::base::secrets;
use crate::engine;
use crate::report::overview::Chronicle;
use crate::report::{out, out_json, status};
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
    if args.json {
        out_json(&status::json(&overview, &chronicle));
    } else {
        out(&secrets::mask(&status::table(&overview, &chronicle)));
    }
    Ok(())
}
