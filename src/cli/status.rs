//! `status`: showing where every story stands, or all about one.

use anyhow::{Context, Result};
use itertools::Itertools;

use crate::backlog::Backlog;
use crate::base::{files, text};
use crate::engine::commands::status::{self, OtherRun};
use crate::git::{self, Project};
use crate::report::history::RunHistory;
use crate::report::view::{Overview, StoryView};
use crate::report::{self, err, out, out_json, page};
use crate::settings::{Options, ProjectArgs};

#[derive(clap::Args)]
pub struct StatusArgs {
    /// Show this story: its criteria beside their evidence, its attempts and its commits
    id: Option<String>,
    /// Print the log of the agent's latest attempt at it
    #[arg(long, requires = "id", conflicts_with = "json")]
    log: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    project_args: ProjectArgs,
}

/// The PRD's stories if there is one, and then those of a loop or plan that has run since.
pub fn overviews(options: &Options, project_args: &ProjectArgs) -> Result<Vec<(Overview, RunHistory)>> {
    let other = if project_args.prd.is_some() { None } else { OtherRun::find(options)? };
    let has_prd = other.is_none() || options.backlog_path().exists();
    let overviews =
        has_prd.then(|| status::overview(options)).into_iter().chain(other.map(|it| it.overview(options)));
    let with_history = |overview: Result<Overview>| {
        let overview = overview?;
        RunHistory::read(&options.project.journal(), &overview.backlog).map(|history| (overview, history))
    };
    overviews.map(with_history).collect()
}

pub fn run(args: &StatusArgs) -> Result<()> {
    let options = super::options(&args.project_args)?;
    let overviews = overviews(&options, &args.project_args)?;
    if let Some(id) = &args.id {
        let (view, history) = find(&overviews, id)?;
        match (args.log, args.json) {
            (true, _) => print_log(&options.project, view, history)?,
            (_, true) => out_json(&report::status::story_json(view, history)),
            _ => out(page::story_text(view, history)?.trim_end()),
        }
    } else if args.json {
        let mut all = overviews.iter().map(|(overview, history)| report::status::json(overview, history));
        let mut json = all.next().unwrap_or_default();
        if let Some(latest) = all.next() {
            json["latest_run"] = latest;
        }
        out_json(&json);
    } else {
        let mut tables = overviews.iter().map(|(overview, history)| report::status::table(overview, history));
        out(&tables.join("\n\n"));
    }
    Ok(())
}

fn find<'a>(overviews: &'a [(Overview, RunHistory)], id: &str) -> Result<(&'a StoryView, &'a RunHistory)> {
    let views = || {
        overviews.iter().flat_map(|(overview, history)| overview.stories.iter().map(move |it| (it, history)))
    };
    // Several loops may have had the same id, and then the latest is meant.
    let all = Backlog::of(views().map(|(view, _)| view.story.clone()).collect());
    let id = &all.find(id)?.id;
    views().rfind(|(view, _)| view.story.id == *id).context("the story has gone")
}

fn print_log(project: &Project, view: &StoryView, history: &RunHistory) -> Result<()> {
    let id = &view.story.id;
    let latest =
        history.attempts_at(view).pop().with_context(|| format!("no agent has worked on {id} yet"))?;
    let path = project.absolute(&latest.logs).join("implement.log");
    // An agent can write to the logs, so a link there must not show some other file.
    let is_log = git::logs::is_log(project, &path);
    let bytes = files::read(&path).ok().filter(|_| is_log);
    let bytes = bytes.with_context(|| {
        format!("{id} has no log: its agent has printed nothing yet, or that run's logs have been cleared")
    })?;
    err(&text::safe(&project.stored_path(&path)));
    super::say(String::from_utf8_lossy(&bytes).trim_end());
    Ok(())
}
