//! Where every story stands, for `status` and `report`. Nothing here writes.

use anyhow::Result;

use crate::backlog::{Backlog, Format};
use crate::engine::records::trusted;
use crate::journal::{Doing, Event, History, Journal, Lock};
use crate::report::history::RunHistory;
use crate::report::view::Overview;
use crate::settings::{Options, PROMPT_NAME, Source};

pub fn overview(options: &Options) -> Result<Overview> {
    let history = Journal::history(&options.project.journal())?;
    let running = Lock::is_held_by_run(&options.project.scratch());
    let (name, mut backlog) = trusted_backlog(options, &history, running)?;
    history.hand_over(&name, &mut backlog);
    let doing = if running { Doing::read(&options.project.scratch()) } else { Doing::default() };
    Ok(Overview { doing, ..Overview::new(name, &backlog, &history, running) })
}

/// The backlog or prompt loop that the latest run was on, if that was not the project's PRD.
pub struct OtherRun {
    name: String,
    /// The options with that run's backlog as their source. `None` for a prompt loop, or for a file that is gone.
    pub options: Option<Options>,
}

impl OtherRun {
    pub fn find(options: &Options) -> Result<Option<Self>> {
        let project = &options.project;
        let mut latest = None;
        Journal::events(&project.journal(), |stamped| match stamped.event {
            Event::RunStarted { backlog, .. } => latest = Some(backlog),
            Event::Archived { .. } => latest = None,
            _ => {}
        })?;
        let Some(name) = latest.filter(|name| *name != options.backlog_name()) else { return Ok(None) };
        let path = project.absolute(&name);
        let format = Journal::history(&project.journal())?.formats.remove(&name);
        // Somebody who keeps several PRDs names the one that they mean.
        let is_prd =
            format.as_ref().is_some_and(|format| !matches!(format, Format::Checklist | Format::Handoff));
        if is_prd && options.backlog_path().exists() {
            return Ok(None);
        }
        let format = format.filter(|format| Backlog::load(format, &path).is_ok());
        let options = format.map(|format| Options { source: Source::File(format, path), ..options.clone() });
        Ok(Some(Self { name, options }))
    }

    pub fn is_prompt_loop(&self) -> bool {
        self.name == PROMPT_NAME
    }

    pub fn overview(&self, options: &Options) -> Result<Overview> {
        if let Some(options) = &self.options {
            return overview(options);
        }
        let project = &options.project;
        let running = Lock::is_held_by_run(&project.scratch());
        Ok(Overview {
            backlog: self.name.clone(),
            project: project.dir.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            running,
            next: None,
            stories: RunHistory::read(&project.journal(), &self.name)?.recall(running),
            notices: Vec::new(),
            owes_closing_pass: false,
            doing: if running { Doing::read(&project.scratch()) } else { Doing::default() },
            steering: Journal::history(&project.journal())?.latest_steering(&self.name),
        })
    }
}

/// The backlog's name and content. While an agent may have edited the file, its done markers prove nothing, so the
/// guard's trusted copy is read instead.
fn trusted_backlog(options: &Options, history: &History, running: bool) -> Result<(String, Backlog)> {
    let name = options.backlog_name();
    let is_asked_for = |path: &String| {
        *path == name || (running && matches!(&options.source, Source::File(_, path) if !path.exists()))
    };
    if let Some((format, path)) = history.watched.as_ref().and_then(|watched| watched.backlog.as_ref())
        && is_asked_for(path)
        && let Some(trusted) = trusted::load_copy(&options.project, format, path)
    {
        return Ok((path.clone(), trusted));
    }
    Ok((name, options.load_backlog()?))
}
