//! Where every story stands, for `status` and `report`. It only reads.

use anyhow::Result;

use super::trusted;
use crate::backlog::{Backlog, Format};
use crate::journal::{Event, History, Journal, Lock};
use crate::report::history::RunHistory;
use crate::report::view::Overview;
use crate::settings::{Options, Source};

pub fn overview(options: &Options) -> Result<Overview> {
    let history = Journal::history(&options.project.journal())?;
    let running = Lock::holder(&options.project.scratch()).is_some();
    let (name, backlog) = trusted_backlog(options, &history, running)?;
    Ok(Overview::new(name, &backlog, &history, running))
}

/// For a project with no PRD: the checklist, plan or prompt that ran last.
pub fn overview_of_latest_run(options: &Options) -> Result<Overview> {
    let project = &options.project;
    let mut latest = None;
    Journal::events(&project.journal(), |stamped| {
        if let Event::RunStarted { backlog, .. } = stamped.event {
            latest = Some(backlog);
        }
    })?;
    let Some(backlog) = latest else { return overview(options) };
    let path = project.absolute(&backlog);
    // The journal has only the file's name, so its format is the first that finds stories in it.
    let has_stories = |format: &Format| Backlog::load(*format, &path).is_ok_and(|it| !it.stories.is_empty());
    if let Some(format) = [Format::Prd, Format::Handoff, Format::Checklist].into_iter().find(has_stories) {
        return overview(&Options { source: Source::File(format, path), ..options.clone() });
    }
    let running = Lock::holder(&project.scratch()).is_some();
    let stories = RunHistory::read(&project.journal(), &backlog)?.recall(running);
    let project = project.dir.file_name().unwrap_or_default().to_string_lossy().into_owned();
    Ok(Overview { backlog, project, running, next: None, stories })
}

/// While an agent may have been at the file, its done markers prove nothing. The guard's copy does.
fn trusted_backlog(options: &Options, history: &History, running: bool) -> Result<(String, Backlog)> {
    let name = options.backlog_name();
    let is_asked_for = |path: &String| {
        *path == name || (running && matches!(&options.source, Source::File(_, path) if !path.exists()))
    };
    if let Some((format, path)) = history.watched.as_ref().and_then(|watched| watched.backlog.as_ref())
        && is_asked_for(path)
        && let Some(trusted) = trusted::load_copy(&options.project, *format)
    {
        return Ok((path.clone(), trusted));
    }
    Ok((name, options.load_backlog()?))
}
