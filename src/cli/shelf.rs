//! `shelf`.

use std::io::{IsTerminal, Write};

use anyhow::Result;

use super::say;
use crate::base::text;
use crate::engine::Session;
use crate::report::out;
use crate::settings::Place;
use crate::workspace::{Checkout, Delta, Objects, Site, shelf};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    place: Place,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the entries, oldest first
    List(Place),
    /// Print an entry as a patch
    Show(Entry),
    /// Merge an entry into the working tree
    Apply(Entry),
}

#[derive(clap::Args)]
struct Entry {
    /// An entry's id, or a story's for its latest entry
    id: String,
    #[command(flatten)]
    place: Place,
}

pub fn run(args: &Args) -> Result<()> {
    let site = |inner: &Place| super::site(if inner.project.is_some() { inner } else { &args.place });
    match &args.action {
        None => list(&site(&args.place)?),
        Some(Action::List(place)) => list(&site(place)?),
        Some(Action::Show(entry)) => show(&site(&entry.place)?, &entry.id),
        Some(Action::Apply(entry)) => apply(site(&entry.place)?, &entry.id),
    }
}

fn list(site: &Site) -> Result<()> {
    let (entries, objects) = (shelf::list(site)?, Objects::open(site));
    if entries.is_empty() {
        say("The shelf is empty.");
    }
    for entry in entries {
        let paths = text::listed(&Delta::paths(&entry.deltas(&objects)?), 5);
        say(&format!(
            "{:4} {}  {}: {}\n     {paths}",
            entry.id,
            entry.time.format("%Y-%m-%d %H:%M"),
            entry.owner,
            entry.reason
        ));
    }
    Ok(())
}

fn show(site: &Site, id: &str) -> Result<()> {
    let patch = shelf::find(site, id)?.patch(site)?;
    if std::io::stdout().is_terminal() {
        out(text::printable(&String::from_utf8_lossy(&patch)).trim_end_matches('\n'));
    } else {
        // `git apply` needs every byte as it was. A reader that has gone away is no error.
        let _ = std::io::stdout().write_all(&patch);
    }
    Ok(())
}

fn apply(site: Site, id: &str) -> Result<()> {
    let entry = shelf::find(&site, id)?;
    let _session = Session::open(&site)?;
    match &entry.apply(&mut Checkout::open(site, &[])?)?[..] {
        [] => say(&format!("The tree has all of {} already.", entry.id)),
        paths => say(&format!("Applied {}: {}", entry.id, text::listed(paths, 20))),
    }
    Ok(())
}
