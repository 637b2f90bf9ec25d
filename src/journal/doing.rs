//! What a live run is doing right now. Its activities are too many for the journal, so only the latest are kept.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Event, Pace, Stamped};
use crate::base::note;

/// The latest activity of each story at work, by its id. The run's own activity, such as the closing pass, has the
/// empty id.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Doing(BTreeMap<String, String>);

fn file(scratch: &Path) -> PathBuf {
    scratch.join("doing.json")
}

impl Doing {
    pub(super) fn add(&mut self, event: &Event) {
        match event {
            Event::Activity { story, text } => {
                self.0.insert(story.as_deref().unwrap_or_default().to_owned(), text.clone());
            }
            Event::AttemptStarted { story, .. } => {
                self.0.remove("");
                self.0.insert(story.to_string(), "the agent is at work".to_owned());
            }
            Event::AttemptFinished(report) => _ = self.0.remove(&*report.story),
            Event::StoryParked { story, .. } | Event::StorySplit { story, .. } => _ = self.0.remove(&**story),
            Event::CheckFinished { story: None, .. } => _ = self.0.remove(""),
            Event::WaitingForPerson { .. }
            | Event::PaceChanged { pace: Pace::Paused }
            | Event::RunFinished(_) => self.0.clear(),
            _ => {}
        }
    }

    pub fn all(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter()
    }

    pub fn of_story(&self, id: &str) -> Option<&String> {
        self.0.get(id)
    }

    pub fn of_run(&self) -> Option<&String> {
        self.0.get("")
    }

    /// The current activities as events, for a follower that has just connected.
    pub fn as_events(&self) -> impl Iterator<Item = Event> {
        let story = |id: &String| (!id.is_empty()).then(|| id.as_str().into());
        self.all().map(move |(id, text)| Event::Activity { story: story(id), text: text.clone() })
    }

    /// Only `status` reads the file, so a failure to write it is no reason to stop.
    pub fn write(&self, scratch: &Path) {
        let masked = self.all().map(|(id, text)| (Stamped::safe(id), Stamped::safe(text)));
        let _ = note::write(&file(scratch), &Self(masked.collect()));
    }

    pub fn read(scratch: &Path) -> Self {
        note::read(&file(scratch)).unwrap_or_default()
    }
}
