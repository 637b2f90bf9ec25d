//! The attempts that have been sent to workers, and whose verdicts the journal does not have yet.
//!
//! A run that follows a killed one finds them here, and takes their results instead of paying again.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::protocol::Ticket;
use crate::attempt::AttemptInput;
use crate::backlog::{Backlog, StoryKey};
use crate::base::{files, text};
use crate::settings::Options;

#[derive(Clone, Serialize, Deserialize)]
pub struct Sent {
    pub ticket: Ticket,
    /// The queue that the job was sent to. A run on another queue or remote can't take the job up.
    pub queue: String,
    /// See [`terms`].
    pub terms: String,
    /// Whether a run has already taken in the job's costs and notes, which must not be counted twice.
    pub is_heard: bool,
}

/// A digest that is equal for two attempts if they are asked for the same work and are judged in the same way.
pub fn terms(input: &AttemptInput) -> Result<String> {
    let AttemptInput { story, rules, must_change, briefing, .. } = input;
    let asked = (&story.title, &story.description, &story.criteria, &story.verify, &story.browser);
    Ok(text::digest(serde_json::to_vec(&(asked, rules, must_change, &briefing.words))?))
}

/// The folder of one backlog's sent attempts, with a file for each story.
pub struct Pending(PathBuf);

impl Pending {
    pub fn of(options: &Options) -> Self {
        Self(options.project.scratch().join("sent").join(text::digest(options.backlog_name())))
    }

    fn file(&self, story: &StoryKey) -> PathBuf {
        self.0.join(text::digest(&**story))
    }

    pub fn get(&self, story: &StoryKey) -> Option<Sent> {
        serde_json::from_slice(&std::fs::read(self.file(story)).ok()?).ok()
    }

    pub fn put(&self, story: &StoryKey, sent: &Sent) -> Result<()> {
        files::store(&self.file(story), &serde_json::to_vec(sent)?)
    }

    pub fn remove(&self, story: &StoryKey) -> Result<()> {
        files::remove(&self.file(story))
    }

    /// Forgets the attempts of stories that are no longer open, and returns the ticket ids of the rest.
    pub fn keep_open(&self, backlog: &Backlog) -> Result<Vec<String>> {
        if !self.0.exists() {
            return Ok(Vec::new());
        }
        let open: Vec<PathBuf> = backlog.open().map(|story| self.file(&story.key)).collect();
        files::entries(&self.0)
            .iter()
            .filter(|file| !open.contains(file))
            .try_for_each(|file| files::remove(file))?;
        Ok(backlog.open().filter_map(|story| Some(self.get(&story.key)?.ticket.id)).collect())
    }
}
