//! What people ask of a run from another terminal.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use anyhow::{Result, bail};

use super::run::Run;
use super::trusted_files::TrustedFiles;
use super::{Options, RunLock, Source};
use crate::base::{locked, text};
use crate::journal::control::Request;
use crate::journal::{Event, Stamped, Step, StoryName, Watched};
use crate::process::halt;
use crate::report::progress;

const MOST_NOTES: usize = 20;

#[derive(Default)]
pub struct Steering {
    paused: AtomicBool,
    /// Set while a paused run has left the files to people.
    pub stood_down: AtomicBool,
    notes: Mutex<Vec<String>>,
}

impl Steering {
    pub fn is_paused(&self) -> bool {
        self.paused.load(SeqCst)
    }

    pub fn notes(&self) -> Vec<String> {
        let notes = locked(&self.notes);
        notes[notes.len().saturating_sub(MOST_NOTES)..].to_vec()
    }
}

/// Does what was asked, and gives the answer for the person who asked.
pub fn handle(run: &Run, request: Request) -> Result<String> {
    let answer = match request {
        Request::Pause => {
            run.steering.paused.store(true, SeqCst);
            "Pausing after the current attempt. `ralph-flow resume` carries on.".to_owned()
        }
        Request::Resume => match run.steering.paused.swap(false, SeqCst) | run.caller.end_wait() {
            true => "Resuming.".to_owned(),
            false => return Ok("The run is neither paused nor waiting.".to_owned()),
        },
        Request::Cancel => {
            halt::cancel();
            "Cancelling.".to_owned()
        }
        Request::Steer { text } => {
            let answer = format!("Later prompts will say: {}", text::one_line(&text, 200));
            locked(&run.steering.notes).push(text::abridged(&text, 4000));
            answer
        }
        Request::Mark { id, done, backlog } => return mark_in_run(run, &id, done, backlog),
    };
    run.note(&answer);
    Ok(answer)
}

fn mark_in_run(run: &Run, id: &str, done: bool, named: Option<std::path::PathBuf>) -> Result<String> {
    if !matches!(&run.options.source, Source::File(_, path) if named.as_ref().is_none_or(|named| named == path))
    {
        bail!("a run on {} is at work here; try again when it has ended", run.options.backlog_name());
    }
    let mut trusted_files = run.guard.trusted_files();
    if run.steering.stood_down.load(SeqCst) {
        trusted_files.reload()?;
    } else {
        trusted_files.reconcile()?.into_iter().for_each(|remark| run.remark(remark));
    }
    let (answer, event) = mark(run.session, run.options, &mut trusted_files, id, done)?;
    event.into_iter().for_each(|event| run.emit(event));
    Ok(answer)
}

/// `approve` or `reopen` when no run is live.
pub fn mark_by_user(session: &RunLock, options: &Options, id: &str, done: bool) -> Result<String> {
    let mut trusted_files =
        TrustedFiles::new(&options.project, &Watched::of(options)?, options.load_backlog()?);
    let (answer, event) = mark(session, options, &mut trusted_files, id, done)?;
    event.map_or(Ok(()), |event| session.journal().event(&Stamped::now(event)))?;
    Ok(answer)
}

fn mark(
    session: &RunLock,
    options: &Options,
    trusted_files: &mut TrustedFiles,
    id: &str,
    done: bool,
) -> Result<(String, Option<Event>)> {
    let story = trusted_files.backlog.find(id)?.clone();
    let state = if done { "done" } else { "not done" };
    if story.done == done {
        return Ok((format!("{} is marked {state} already.", story.id), None));
    }
    trusted_files.mark(&story.key, done)?;
    trusted_files.append(&progress::note(
        &story.id,
        if done { "Approved by a person." } else { "Reopened by a person." },
    ))?;
    session.journal().step(Step::Overruled { story: StoryName::new(options.backlog_name(), &story) })?;
    let event = match done {
        true => Event::StoryApproved { story: story.id.clone() },
        false => Event::StoryReopened { story: story.id.clone(), reason: "by a person".to_owned() },
    };
    Ok((format!("Marked {} {state}: {}", story.id, text::one_line(&story.title, 100)), Some(event)))
}
