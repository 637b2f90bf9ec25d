//! `run`, and what `loop`, `plan` and `demo` share with it.

use anyhow::Result;
use serde_json::json;

use super::detach::{self, Detacher};
use super::say;
use crate::base::text;
use crate::engine::commands::preview;
use crate::engine::{self, RunLock};
use crate::process::watchdog::Watchdog;
use crate::report::closing::{COMPLETE, Closing};
use crate::report::{JsonLines, Notifier, Reporter, Terminal, err, out_json};
use crate::settings::{self, Flags, Options};

/// Carries out a run, and returns its exit code. `adapt` may point the resolved options at a backlog other than the
/// PRD.
pub fn run(flags: &Flags, adapt: impl FnOnce(&mut Options) -> Result<()>) -> Result<u8> {
    let project = super::project(&flags.project_args)?;
    // Recovery comes first, since the config may be one of the files that it puts back.
    let lock = if flags.output.dry_run { None } else { RunLock::take_if_used(&project)? };
    let mut options = settings::resolve(project, flags)?;
    adapt(&mut options)?;
    if flags.output.dry_run {
        return dry_run(&options, flags.output.json);
    }
    if detach::is_due(&options) {
        lock.into_iter().flat_map(|lock| lock.remarks).for_each(|remark| err(&text::safe(&remark)));
        return detach::start(&options, &[]);
    }
    let _watchdog = Watchdog::start_for_run(&options.project.scratch())?;
    let mut reporters: Vec<Box<dyn Reporter>> =
        vec![Box::new(Detacher::new(&options.project)), Box::new(Terminal::new())];
    reporters.push(if flags.output.json { Box::new(JsonLines) } else { Box::new(Closing) });
    if let Some(command) = options.output.notify.clone() {
        reporters.push(Box::new(Notifier::new(command, options.project.dir.clone())));
    }
    Ok(engine::run(lock, &options, reporters)?.exit_code)
}

fn dry_run(options: &Options, as_json: bool) -> Result<u8> {
    let backlog = options.load_backlog()?;
    let first = preview::first_attempt(options, &backlog)?;
    super::validate::warn(options, &backlog)?;
    let file = options.backlog_file().map(|path| path.display().to_string());
    let only_is_done =
        options.story.as_ref().is_some_and(|id| backlog.find(id).is_ok_and(|story| story.done));
    let code = u8::from(first.is_none() && !backlog.is_complete() && !only_is_done);
    if as_json {
        let (story, checks, prompt) = match &first {
            Some((story, plan, prompt)) => (Some(&story.id), plan.commands(), Some(prompt)),
            None => (None, Vec::new(), None),
        };
        let time = chrono::Local::now();
        out_json(&json!({
            "event": "dry_run", "time": time, "story": story, "file": file, "checks": checks, "prompt": prompt,
        }));
        return Ok(code);
    }
    let file = file.map(|path| format!("PRD file: {path}\n")).unwrap_or_default();
    match first {
        Some((story, plan, prompt)) => {
            let limit = options.iteration_limit(&backlog);
            let planned = super::explain::describe(options, &plan);
            say(&format!(
                "{} - {}\n{file}Max iterations: {limit}\n\nPlanned checks:\n{planned}\n\nPrompt:\n\n{prompt}",
                story.id, story.title
            ));
        }
        None if backlog.is_complete() => {
            let skipped: Vec<_> =
                backlog.stories.iter().filter(|story| !story.done).map(|story| &story.id).collect();
            let but = (!skipped.is_empty()).then(|| format!(" Skipped: {}.", text::listed(&skipped, 50)));
            say(&format!("{file}Every story passes.{}\n{COMPLETE}", but.unwrap_or_default()));
        }
        None if only_is_done => say(&format!("{file}That story passes already.")),
        None => say(&format!("{file}No story can run; `ralph-flow status` shows who waits for what.")),
    }
    Ok(code)
}
