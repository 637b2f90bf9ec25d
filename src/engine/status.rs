//! Where every story stands, for `status` and `report`. It only reads.

use anyhow::Result;

use super::{Options, Source, summary, trusted_files};
use crate::backlog::{Backlog, Format, Story};
use crate::journal::{Event, History, Journal, Lock, StoryStatus};
use crate::report::overview::{Overview, RunHistory, State, StoryView};

pub fn overview(options: &Options) -> Result<Overview> {
    let (project, history) = (&options.project, Journal::history(&options.project.journal())?);
    let running = Lock::holder(&project.scratch()).is_some();
    let (name, backlog) = trusted_backlog(options, &history, running)?;

    let view = |story: &Story| {
        let past = history.of(&name, story).cloned().unwrap_or_default();
        let waits = summary::waits_for(&backlog, story);
        let is_proven = story.done && matches!(past.status, StoryStatus::Passed(_));
        let (state, why) = match past.status {
            _ if story.done => (State::Passed, None),
            _ if running && past.is_running() => (State::Running, None),
            _ if story.human && backlog.waiting_for(story).is_empty() => (State::Human, waits),
            _ if waits.is_some() => (if story.human { State::Human } else { State::Blocked }, waits),
            StoryStatus::Parked(reason) => {
                (State::Parked, Some(crate::base::secrets::mask(&reason).into_owned()))
            }
            _ => (State::Ready, past.start.map(|_| "in progress; its edits are in the tree".to_owned())),
        };
        StoryView { story: story.clone(), state, why, is_proven }
    };
    let mut ready = backlog.ready();
    ready.retain(|story| !running || !history.of(&name, story).is_some_and(|past| past.is_running()));
    Ok(Overview {
        project: backlog.project.clone(),
        next: history.first_of(&name, &ready).map(|story| story.id.clone()),
        stories: backlog.stories.iter().map(view).collect(),
        backlog: name.clone(),
        running,
    })
}

/// For a project with no PRD: the checklist, plan or prompt that ran last.
pub fn overview_of_latest_run(options: &Options) -> Result<Overview> {
    let (project, mut latest) = (&options.project, None);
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
        && let Ok(trusted) = Backlog::load(*format, &trusted_files::trusted_backlog(&options.project))
    {
        return Ok((path.clone(), trusted));
    }
    Ok((name, options.load_backlog()?))
}
