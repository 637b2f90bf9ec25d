//! `approve` and `reopen`, which do the same whether or not a run is live.

use std::path::Path;

use anyhow::{Result, bail};

use super::RunLock;
use super::protect::Protection;
use super::records::Records;
use crate::base::text;
use crate::journal::{Event, Step};
use crate::progress;
use crate::settings::Options;

/// `named` is the backlog file that the person named, if they did.
pub(super) fn mark_in_run(
    records: &mut Records,
    options: &Options,
    id: &str,
    done: bool,
    named: Option<&Path>,
) -> Result<String> {
    if options.backlog_file().is_none_or(|path| named.is_some_and(|named| named != path)) {
        bail!("a run on {} is at work here; try again when it has ended", records.backlog_name);
    }
    records.reconcile()?;
    if let Some(stop) = records.files.reason_to_stop()? {
        bail!("the run is ending; try again when it has ({})", stop.message);
    }
    mark_by_user(records, id, done)
}

pub fn mark_between_runs(lock: RunLock, options: &Options, id: &str, done: bool) -> Result<String> {
    let files = Protection::of(options, options.load_backlog()?)?;
    mark_by_user(&mut Records::new(lock.journal, options.backlog_name(), files, Vec::new()), id, done)
}

fn mark_by_user(records: &mut Records, id: &str, done: bool) -> Result<String> {
    let story = records.backlog().find(id)?.clone();
    let state = if done { "done" } else { "not done" };
    if story.done == done {
        return Ok(format!("{} is marked {state} already.", story.id));
    }
    let (note, event) = match done {
        true => ("Approved by a person.", Event::StoryApproved { story: story.id.clone() }),
        false => (
            "Reopened by a person.",
            Event::StoryReopened { story: story.id.clone(), reason: "by a person".into() },
        ),
    };
    records.files.trusted.mark(&story.key, done)?;
    records.add_progress(&progress::note(&story.id, note))?;
    records.step(Step::Overruled { story: records.name_of(&story) })?;
    records.emit(event);
    Ok(format!("Marked {} {state}: {}", story.id, text::one_line(&story.title, 100)))
}
