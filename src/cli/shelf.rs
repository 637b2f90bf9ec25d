//! `shelf`.

use std::io::{IsTerminal, Write};

use anyhow::Result;

use super::say;
use crate::base::text;
use crate::engine::RunLock;
use crate::report::out;
use crate::settings::ProjectArgs;
use crate::workspace::{Checkout, Delta, Objects, Project, shelf};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    project_args: ProjectArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the entries, oldest first
    List(ProjectArgs),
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
    project_args: ProjectArgs,
}

pub fn run(args: &Args) -> Result<()> {
    let project = |inner: &ProjectArgs| {
        super::project(if inner.project.is_some() { inner } else { &args.project_args })
    };
    match &args.action {
        None => list(&project(&args.project_args)?),
        Some(Action::List(project_args)) => list(&project(project_args)?),
        Some(Action::Show(entry)) => show(&project(&entry.project_args)?, &entry.id),
        Some(Action::Apply(entry)) => apply(project(&entry.project_args)?, &entry.id),
    }
}

fn list(project: &Project) -> Result<()> {
    let (entries, objects) = (shelf::list(project)?, Objects::open(project));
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

fn show(project: &Project, id: &str) -> Result<()> {
    let patch = shelf::find(project, id)?.patch(project)?;
    if std::io::stdout().is_terminal() {
        out(text::printable(&String::from_utf8_lossy(&patch)).trim_end_matches('\n'));
    } else {
        // `git apply` needs every byte as it was. A reader that has gone away is no error.
        let _ = std::io::stdout().write_all(&patch);
    }
    Ok(())
}

fn apply(project: Project, id: &str) -> Result<()> {
    let entry = shelf::find(&project, id)?;
    let _lock = RunLock::take(&project)?;
    match &entry.apply(&mut Checkout::open(project, &[])?)?[..] {
        [] => say(&format!("The tree has all of {} already.", entry.id)),
        paths => say(&format!("Applied {}: {}", entry.id, text::listed(paths, 20))),
    }
    Ok(())
}
