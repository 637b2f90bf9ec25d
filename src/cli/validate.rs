//! `validate`: showing every fault in the PRD and the config.

use anyhow::Result;

use crate::backlog::Backlog;
use crate::base::text;
use crate::engine::commands::preview;
use crate::journal::Journal;
use crate::report::err;
use crate::settings::{Options, ProjectArgs};

#[derive(clap::Args)]
pub struct ValidateArgs {
    /// Add the house rules: canonical keys, US-NNN ids, unique priorities, a ralph/ branch, "Typecheck passes"
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    project_args: ProjectArgs,
}

pub fn run(args: &ValidateArgs) -> Result<()> {
    let options = super::options(&args.project_args)?;
    let backlog = options.load_backlog()?;
    let path = options.backlog_path();
    warn(&options, &backlog)?;
    preview::refuse_unstartable(&options, &backlog)?;
    preview::commands_not_run(&options, &backlog)?.iter().for_each(|it| err(&format!("warning: {it}")));
    if args.strict {
        backlog.check_strict(path)?;
    }
    preview::checked_templates(&options, Some(&backlog))?;
    let open = backlog.open().count();
    super::say(&format!(
        "{} is valid: {}, {open} not done.",
        path.display(),
        text::counted(backlog.stories.len(), "story")
    ));
    Ok(())
}

/// Prints what is doubtful in the backlog, and what in it would not be run.
pub fn warn(options: &Options, backlog: &Backlog) -> Result<()> {
    if let Some(warnings) = backlog.warnings(options.backlog_path()) {
        err(&warnings);
    }
    let notices = Journal::history(&options.project.journal())?.notices(&options.backlog_name(), backlog);
    notices.iter().for_each(|notice| err(&format!("warning: {notice}")));
    Ok(())
}
