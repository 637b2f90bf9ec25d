//! `add`: adding stories to the PRD, or splitting one.

mod issues;

use anyhow::{Result, bail};
use clap::builder::NonEmptyStringValueParser;

use super::new_stories::show;
use super::{ask, say};
use crate::backlog::convert::Draft;
use crate::backlog::{Backlog, Story};
use crate::base::text;
use crate::engine::commands::{editing, status};
use crate::journal::Lock;
use crate::journal::control::{self, Addition};
use crate::plan::{concerns, stories};
use crate::process;
use crate::process::watchdog::Watchdog;
use crate::report::history::RunHistory;
use crate::report::{Terminal, err};
use crate::settings::{self, Flags, Options};

#[derive(clap::Args)]
pub struct AddArgs {
    /// What the new stories should do
    #[arg(required_unless_present_any = ["split", "from"])]
    text: Vec<String>,
    /// Add smaller stories for this one, which keeps its criteria and waits for them
    #[arg(long, value_name = "ID", conflicts_with = "text")]
    split: Option<String>,
    /// Add stories from there, with no agent
    #[arg(long, value_name = "WHERE", ignore_case = true, conflicts_with_all = ["text", "split"])]
    from: Option<StorySource>,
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

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum StorySource {
    /// The open issues. Those that were added before are updated
    Github,
    /// The reviewer's concerns, as one story for each story that has any
    Concerns,
}

pub fn run(args: &AddArgs) -> Result<u8> {
    let project = super::project(&args.flags.project_args)?;
    let is_beside_run = Lock::is_held_by_run(&project.scratch());
    if !is_beside_run {
        super::recover(&project)?;
    }
    let options = settings::resolve(project, &args.flags)?;
    if is_beside_run {
        refuse_other_run(&options)?;
    }
    if args.from == Some(StorySource::Github) {
        return issues::run(args, &options);
    }
    options.prd_to_write()?;
    let backlog = options.load_backlog()?;
    let parent = args.split.as_ref().map(|id| backlog.find(id)).transpose()?;
    let draft = match args.from {
        Some(_) => concerns::as_stories(&status::overview(&options)?),
        None => drafted(args, &options, &backlog, parent)?,
    };
    if !draft.has_stories() {
        say("No story has a concern that is not a story already.");
        return Ok(0);
    }

    let (_, added) = backlog.with_stories(&draft, parent.map(|parent| &parent.key))?;
    show(&added, &draft.assumptions);
    if args.flags.output.dry_run {
        return Ok(0);
    }
    if !args.yes
        && !ask::confirm(&format!(
            "Add {} to {}?",
            text::counted(added.len(), "story"),
            options.backlog_name()
        ))?
    {
        err("Nothing was added.");
        return Ok(1);
    }
    say(&editing::add(&options, Addition::Drafted { draft, parent: parent.cloned().map(Box::new) })?);
    Ok(0)
}

/// Refuses a caller that is an agent, and a live run on another backlog. The live run would refuse both too, but only
/// after an agent had been paid to draft the stories.
fn refuse_other_run(options: &Options) -> Result<()> {
    if process::is_agents() {
        bail!(control::NOT_FOR_AGENTS);
    }
    if !RunHistory::read(&options.project.journal(), &options.backlog_name())?.is_latest {
        bail!(
            "a run on other work than {} is live here; try again when it has ended",
            options.backlog_name()
        );
    }
    Ok(())
}

fn drafted(args: &AddArgs, options: &Options, backlog: &Backlog, parent: Option<&Story>) -> Result<Draft> {
    let request = super::persons_text(&args.text);
    match parent {
        Some(Story { id, done: true, .. }) => {
            bail!("{id} is done, so it has nothing to split; `reopen` it first")
        }
        Some(Story { id, .. }) if status::overview(options)?.is_running(id) => {
            bail!("an agent is at work on {id}; run `ralph-flow cancel` first, or wait until it is parked")
        }
        None if request.is_none() => bail!("the request is empty; say what the new stories should do"),
        _ if args.yes || args.flags.output.dry_run => {}
        _ => ask::require_open_input()?,
    }
    let _watchdog = Watchdog::start()?;
    super::or_stopped(match parent {
        Some(parent) => stories::parts_of(options, backlog, parent, Terminal::new()),
        None => stories::for_backlog(options, backlog, &request.unwrap_or_default(), Terminal::new()),
    })
}
