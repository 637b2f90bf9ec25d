//! `shelf`: listing, showing and applying work that was set aside.

use std::io::{IsTerminal, Write};

use anyhow::Result;

use super::say;
use crate::base::{secrets, text};
use crate::engine::RunLock;
use crate::engine::commands::editing;
use crate::git::{Delta, Objects, Project, shelf};
use crate::process::watchdog::Watchdog;
use crate::report::out;
use crate::settings::{Options, ProjectArgs};

#[derive(clap::Args)]
pub struct ShelfArgs {
    #[command(subcommand)]
    action: Option<ShelfCommand>,
    #[command(flatten)]
    project_args: ProjectArgs,
}

#[derive(clap::Subcommand)]
enum ShelfCommand {
    /// List the entries, oldest first
    List(ProjectArgs),
    /// Print an entry as a patch
    Show(EntryArgs),
    /// Merge an entry into the working tree
    Apply(EntryArgs),
}

#[derive(clap::Args)]
struct EntryArgs {
    /// An entry's id, or a story's for its latest entry
    id: String,
    #[command(flatten)]
    project_args: ProjectArgs,
}

pub fn run(args: &ShelfArgs) -> Result<()> {
    let merged = |inner: &ProjectArgs| ProjectArgs {
        project: inner.project.clone().or(args.project_args.project.clone()),
        prd: inner.prd.clone().or(args.project_args.prd.clone()),
        tag: inner.tag.clone().or(args.project_args.tag.clone()),
        progress: None,
    };
    match &args.action {
        None => list(&super::project(&args.project_args)?),
        Some(ShelfCommand::List(project_args)) => list(&super::project(&merged(project_args))?),
        Some(ShelfCommand::Show(entry)) => show(&with_stories(&merged(&entry.project_args))?.0, &entry.id),
        Some(ShelfCommand::Apply(entry)) => apply(with_stories(&merged(&entry.project_args))?, &entry.id),
    }
}

/// The project, with its PRD's stories made known to the shelf, and its settings. Settings or a PRD that can't be read
/// are no error, since the user must still be able to get their work back.
fn with_stories(project_args: &ProjectArgs) -> Result<(Project, Option<Options>)> {
    let Ok(options) = super::options(project_args) else { return Ok((super::project(project_args)?, None)) };
    if options.backlog_path().exists() {
        let backlog = options.load_backlog().unwrap_or_default();
        shelf::serve(&options.project, backlog.for_shelf(&options.backlog_name()));
    }
    Ok((options.project.clone(), Some(options)))
}

fn list(project: &Project) -> Result<()> {
    let entries = shelf::list(project)?;
    let objects = Objects::open(project);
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
    let masked =
        |chunk: std::str::Utf8Chunk| [secrets::mask(chunk.valid()).as_bytes(), chunk.invalid()].concat();
    let patch: Vec<u8> = patch.utf8_chunks().flat_map(masked).collect();
    if std::io::stdout().is_terminal() {
        out(text::printable(&String::from_utf8_lossy(&patch)).trim_end_matches('\n'));
    } else {
        // `git apply` needs every byte as it was. A reader that has gone away is no error.
        let _ = std::io::stdout().write_all(&patch);
    }
    Ok(())
}

fn apply((project, options): (Project, Option<Options>), id: &str) -> Result<()> {
    let entry = shelf::find(&project, id)?;
    let _watchdog = Watchdog::start()?;
    let (paths, story) = editing::unshelve(RunLock::take(&project)?, options.as_ref(), &project, &entry)?;
    match &paths[..] {
        [] => say(&format!("The tree has all of {} already.", entry.id)),
        paths => say(&format!("Applied {}: {}", entry.id, text::listed(paths, 20))),
    }
    if let Some(story) = story {
        say(&format!("That work is {}'s, and the next run goes on with it.", story.id));
    }
    Ok(())
}
