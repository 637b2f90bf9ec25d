//! `add`.

use anyhow::{Result, bail};
use clap::builder::NonEmptyStringValueParser;

use super::{ask, say};
use crate::backlog::Story;
use crate::base::text;
use crate::engine::{RunLock, editing};
use crate::plan::stories;
use crate::process::watchdog::Watchdog;
use crate::report::{Terminal, err};
use crate::settings::{self, Flags};

#[derive(clap::Args)]
pub struct Args {
    /// What the new stories should do
    #[arg(required_unless_present_any = ["split", "from"])]
    text: Vec<String>,
    /// Add smaller stories for this one, which keeps its criteria and waits for them
    #[arg(long, value_name = "ID", conflicts_with = "text")]
    split: Option<String>,
    /// Add the open issues there, and update those added before. It needs no agent
    #[arg(long, value_name = "WHERE", value_parser = ["github"], ignore_case = true, conflicts_with_all = ["text", "split"])]
    from: Option<String>,
    /// Only issues with this label, whoever wrote them (repeatable)
    #[arg(long = "label", value_name = "L", requires = "from", value_parser = NonEmptyStringValueParser::new())]
    pub labels: Vec<String>,
    /// The repository [default: this one]
    #[arg(long, value_name = "O/R", requires = "from")]
    pub repo: Option<String>,
    /// Add them without asking
    #[arg(long, short)]
    pub yes: bool,
    #[command(flatten)]
    pub flags: Flags,
}

pub fn run(args: &Args) -> Result<u8> {
    let project = super::project(&args.flags.project_args)?;
    super::recover(&project)?;
    let options = settings::resolve(project, &args.flags)?;
    if args.from.is_some() {
        return super::issues::run(args, &options);
    }
    options.prd_to_write()?;
    let backlog = options.load_backlog()?;
    let parent = args.split.as_ref().map(|id| backlog.find(id)).transpose()?;
    let request = super::persons_text(&args.text);
    let watchdog = Watchdog::start()?;
    let draft = super::or_stopped(match (parent, request) {
        (Some(Story { id, done: true, .. }), _) => {
            bail!("{id} is done, so it has nothing to split; `reopen` it first")
        }
        (Some(parent), _) => stories::parts_of(&options, &backlog, parent, Terminal::new()),
        (None, Some(request)) => stories::for_backlog(&options, &backlog, &request, Terminal::new()),
        (None, None) => bail!("the request is empty; say what the new stories should do"),
    })?;
    drop(watchdog);

    let (_, added) = backlog.with_stories(&draft, parent.map(|parent| &parent.key))?;
    show(&added, &draft.assumptions);
    if args.flags.output.dry_run {
        return Ok(0);
    }
    let name = options.backlog_name();
    if !args.yes && !ask::confirm(&format!("Add {} to {name}?", text::counted(added.len(), "story")))? {
        err("Nothing was added.");
        return Ok(1);
    }
    let added = editing::add_stories(RunLock::take(&options.project)?, &options, &draft, parent)?;
    let ids: Vec<_> = added.iter().map(|story| &story.id).collect();
    let waits = parent.map(|parent| {
        format!(" “{}” keeps its criteria, and comes after them.", text::one_line(&parent.title, 60))
    });
    say(&format!("Added {} to {name}.{}", text::listed(&ids, 20), waits.unwrap_or_default()));
    Ok(0)
}

/// Prints new stories, with every command that they would run, and what their agent assumed.
pub fn show(stories: &[Story], assumptions: &[String]) {
    for story in stories {
        let person = if story.human { " (for a person)" } else { "" };
        let mut lines = vec![format!("\n{} - {}{person}", story.id, text::one_line(&story.title, 200))];
        if !story.blocked_by.is_empty() {
            lines.push(format!("  after {}", text::listed(&story.blocked_by, 20)));
        }
        lines.extend(story.criteria.iter().map(|it| format!("  - {}", text::one_line(&it.text, 1000))));
        lines.extend(story.verify.iter().map(|command| format!("  $ {command}")));
        say(&lines.join("\n"));
    }
    if !assumptions.is_empty() {
        say("\nThe agent assumed:");
        assumptions.iter().for_each(|it| say(&format!("  - {}", text::one_line(it, 1000))));
    }
    say("");
}
