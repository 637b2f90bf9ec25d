//! `add --from github`: importing GitHub issues as stories.

use anyhow::Result;
use itertools::Itertools;

use super::AddArgs;
use crate::backlog::{Backlog, Story};
use crate::base::{files, text};
use crate::cli::{ask, new_stories, say, starters};
use crate::engine::RunLock;
use crate::engine::commands::editing;
use crate::github::gh::Gh;
use crate::github::import;
use crate::journal::Lock;
use crate::journal::control::Addition;
use crate::process::watchdog::Watchdog;
use crate::report::err;
use crate::settings::Options;

pub fn run(args: &AddArgs, options: &Options) -> Result<u8> {
    let path = options.prd_to_write()?;
    let is_starter = starters::is_untouched_starter(options);
    let before = if path.exists() && !is_starter { options.load_backlog()? } else { Backlog::default() };
    let watchdog = Watchdog::start()?;
    let import = import::plan(&Gh::find(&options.project.dir)?, &before, args.repo.as_deref(), &args.labels)?;
    drop(watchdog);
    import.remarks.iter().for_each(|remark| err(&text::safe(remark)));

    let project = options.project.dir.file_name().unwrap_or_default().to_string_lossy();
    let after = if import.stories.is_empty() {
        before.clone()
    } else {
        before.with_imported(&project, &import.stories)?
    };
    let is_changed = |story: &&Story| before.by_key(&story.key).is_none_or(|old| old.source != story.source);
    let (new, changed): (Vec<Story>, Vec<Story>) = after
        .stories
        .iter()
        .filter(is_changed)
        .cloned()
        .partition(|story| before.by_key(&story.key).is_none());
    let name = options.backlog_name();
    if new.is_empty() && changed.is_empty() {
        say(&format!("No issue is new or has changed, so {name} stays as it is."));
        return Ok(0);
    }
    let (closed, updated): (Vec<Story>, Vec<Story>) =
        changed.into_iter().partition(|story| story.skipped().is_some());
    new_stories::show(&[&updated[..], &new].concat(), &[]);
    if !before.stories.is_empty() && after.has_dependencies && !before.has_dependencies {
        err("The PRD gains dependency keys, so its other stories no longer wait for each other in order.");
    }
    let kinds = [("Added", &new), ("Updated", &updated), ("Skipped, because the issue is closed", &closed)];
    let kinds = kinds.iter().filter(|(_, stories)| !stories.is_empty());
    let mut lines = kinds.map(|(what, stories)| {
        format!("{what}: {}.", text::listed(&Vec::from_iter(stories.iter().map(|it| &it.id)), 20))
    });
    say(&lines.join("\n"));
    if args.flags.output.dry_run || (!args.yes && !ask::confirm(&format!("Write that to {name}?"))?) {
        err("Nothing was written.");
        return Ok(u8::from(!args.flags.output.dry_run));
    }
    let is_beside_run = Lock::is_held_by_run(&options.project.scratch());
    if is_starter && starters::is_untouched_starter(options) {
        let _lock = RunLock::take(&options.project)?;
        files::remove(path)?;
    }
    let wrote =
        editing::add(options, Addition::Imported { project: project.into_owned(), stories: import.stories })?;
    let next = if is_beside_run {
        ""
    } else {
        " Next: `ralph-flow --checkout-branch --commit`, and then `ralph-flow pr`."
    };
    say(&format!("{wrote}{next}"));
    Ok(0)
}
