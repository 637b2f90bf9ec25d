//! `answer`, `approve` and `reopen`: a person's say on a story, during a run or between runs.

use anyhow::{Result, bail};

use super::control::other_project;
use super::say;
use crate::base::files;
use crate::engine::commands::status::OtherRun;
use crate::engine::{self, RunLock};
use crate::journal::Holder;
use crate::journal::control::{self, Act, Request, StoryRequest};
use crate::process;
use crate::process::watchdog::Watchdog;
use crate::settings::{Options, ProjectArgs, Source};

#[derive(clap::Args)]
pub struct AnswerArgs {
    /// The story's id
    id: String,
    /// What its agents, and those of the stories that it blocks, should know
    #[arg(required = true, allow_negative_numbers = true)]
    text: Vec<String>,
    #[command(flatten)]
    project_args: ProjectArgs,
}

#[derive(clap::Args)]
pub struct Approve {
    /// The story's id
    #[arg(required_unless_present = "unchecked")]
    id: Option<String>,
    /// Sign off every story that has an unchecked criterion
    #[arg(long, conflicts_with = "id")]
    unchecked: bool,
    /// Your decision, for the agents of the stories that it blocks
    #[arg(allow_negative_numbers = true)]
    text: Vec<String>,
    #[command(flatten)]
    project_args: ProjectArgs,
}

#[derive(clap::Args)]
pub struct Reopen {
    /// The story's id
    id: String,
    /// What must change. It is one more criterion
    #[arg(allow_negative_numbers = true)]
    text: Vec<String>,
    /// Also take out the story's commits, in one new commit
    #[arg(long)]
    revert: bool,
    #[command(flatten)]
    project_args: ProjectArgs,
}

pub fn answer(AnswerArgs { id, text, project_args }: &AnswerArgs) -> Result<()> {
    talk(Act::Answer, id, text, project_args)
}

pub fn approve(Approve { id, unchecked, text, project_args }: &Approve) -> Result<()> {
    let act = if *unchecked { Act::ApproveUnchecked } else { Act::Approve };
    talk(act, id.as_deref().unwrap_or_default(), text, project_args)
}

pub fn reopen(Reopen { id, text, revert, project_args }: &Reopen) -> Result<()> {
    talk(if *revert { Act::Revert } else { Act::Reopen }, id, text, project_args)
}

fn talk(act: Act, id: &str, text: &[String], project_args: &ProjectArgs) -> Result<()> {
    let project = super::project(project_args)?;
    if process::is_agents() {
        bail!(control::NOT_FOR_AGENTS);
    }
    let request = StoryRequest { id: id.to_owned(), act, text: super::persons_text(text), backlog: None };
    let for_run = |run: &Holder| {
        // The run refuses a request that is meant for another PRD than its own.
        let backlog = match (&project_args.prd, other_project(&project, run)) {
            (Some(prd), _) => Some(files::resolved(&project.dir.join(prd))),
            (None, Some(other)) => {
                let there = ProjectArgs { project: Some(other.to_owned()), ..ProjectArgs::default() };
                Some(super::options(&there)?.backlog_path().to_owned())
            }
            (None, None) => None,
        };
        Ok(Request::Story(StoryRequest { backlog, ..request.clone() }))
    };
    if let Some(answer) = control::send(&project, for_run)? {
        say(&answer);
        return Ok(());
    }
    let lock = RunLock::take_if_used(&project)?;
    let options = with_story(project_args, id, act)?;
    let lock = lock.map_or_else(|| RunLock::take(&project), Ok)?;
    lock.remarks.iter().for_each(|remark| say(remark));
    // A revert runs commit hooks.
    let _watchdog = (act == Act::Revert).then(Watchdog::start).transpose()?;
    say(&engine::apply_between_runs(lock, &options, &request)?);
    Ok(())
}

/// The settings for the backlog that has the story: the PRD, or else the one that ran last.
fn with_story(project_args: &ProjectArgs, id: &str, act: Act) -> Result<Options> {
    let has_story = |options: &Options| {
        let backlog = options.load_backlog()?;
        if act == Act::ApproveUnchecked { Ok(()) } else { backlog.find(id).map(drop) }
    };
    let options = super::options(project_args)?;
    let Err(missing) = has_story(&options) else { return Ok(options) };
    let other = if project_args.prd.is_some() { None } else { OtherRun::find(&options)? };
    if act == Act::Answer && other.as_ref().is_some_and(OtherRun::is_prompt_loop) && id == "loop" {
        return Ok(Options { source: Source::Prompt { promise: None }, ..options });
    }
    other.and_then(|other| other.options).filter(|other| has_story(other).is_ok()).ok_or(missing)
}
