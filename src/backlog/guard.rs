//! Which edits to the backlog's file are kept, which are undone, and which void the whole file.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use super::document::{Document, Marker, Place};
use super::{Backlog, Format, Story};
use crate::base::diagnostic::Faulty;
use crate::base::text;

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "made once per attempt and never stored")]
pub enum Reconciled {
    Unchanged,
    Edited {
        backlog: Backlog,
        /// The ids of the stories whose marker was put back.
        unmarked: Vec<String>,
    },
    /// Why, such as "the criteria of US-001 changed".
    Rejected(String),
}

type Differs = fn(&Story, &Story) -> bool;

/// What a story is judged by, and so must not change under it.
const TERMS: &[(&str, Differs)] = &[
    ("criteria", |old, new| old.criteria != new.criteria),
    ("verify commands", |old, new| old.verify != new.verify),
    ("test commands", |old, new| old.declared != new.declared),
    ("browser steps", |old, new| old.browser != new.browser),
    ("proof", |old, new| old.waives_proof != new.waives_proof),
    ("source", |old, new| old.origin != new.origin),
    // A status can say these two, and no longer does once the story is marked done.
    ("type", |old, new| old.human != new.human && !old.done),
    ("status", |old, new| old.skip.is_some() != new.skip.is_some() && !old.done),
    ("test gate", |old, new| old.test_gate != new.test_gate && !old.done),
    ("text", |old, new| !old.done && old.text_below.lines().any(|line| !new.text_below.contains(line))),
    ("commit message", |old, new| old.commit_message != new.commit_message),
    // With no criteria, these two are all that the reviewer has.
    ("description", |old, new| old.criteria.is_empty() && old.description != new.description),
    ("title", |old, new| old.criteria.is_empty() && old.title != new.title),
];

impl Story {
    /// Whether a verdict on this story would hold for the other too.
    pub fn has_same_terms(&self, other: &Self) -> bool {
        self.title == other.title && TERMS.iter().all(|(_, differs)| !differs(self, other))
    }
}

/// A story whose markers were changed.
struct Tampered<'a> {
    id: &'a str,
    /// `None` for a new story.
    before: Option<&'a Place>,
    after: &'a Place,
    was_done: bool,
}

impl Backlog {
    /// Judges the file as it is now against `self`, the trusted version.
    pub fn reconcile(&self, path: &Path, on_disk: Option<&[u8]>) -> Reconciled {
        match (&self.format, on_disk) {
            (None, _) => Reconciled::Unchanged,
            (_, None) => Reconciled::Rejected("the file was deleted".into()),
            (_, Some(bytes)) if bytes == self.bytes() => Reconciled::Unchanged,
            (_, Some(bytes)) => {
                self.accept(path, bytes).unwrap_or_else(|why| Reconciled::Rejected(text::one_line(&why, 400)))
            }
        }
    }

    fn accept(&self, path: &Path, bytes: &[u8]) -> Result<Reconciled, String> {
        let parse = |bytes: &[u8]| self.other_version(path, bytes).map_err(broken);
        let edited = parse(bytes)?;
        let tampered = self.tampered(&edited);
        let unmarked: Vec<String> = tampered.iter().map(|story| story.id.to_owned()).collect();
        if unmarked.is_empty() {
            return self.same_terms(&edited).map(|()| Reconciled::Edited { backlog: edited, unmarked });
        }
        let before = skeleton(&self.document, tampered.iter().filter_map(|story| story.before));
        let after = skeleton(&edited.document, tampered.iter().map(|story| story.after));
        if matches!(self.format, Some(Format::Prd | Format::TaskMaster { .. })) && before == after {
            return Ok(Reconciled::Edited { backlog: self.clone(), unmarked });
        }
        let edits = tampered.iter().flat_map(|story| story.undo(&self.document.text)).collect();
        let backlog = parse(&edited.document.encoding.encode(&edited.document.edited(edits)))?;
        self.same_terms(&backlog)?;
        let was_done = |story: &Story| self.by_key(&story.key).is_some_and(|old| old.done);
        match backlog.stories.iter().find(|story| story.done != was_done(story)) {
            Some(story) => Err(format!("the done marker of {} changed", story.id)),
            None => Ok(Reconciled::Edited { backlog, unmarked }),
        }
    }

    fn same_terms(&self, edited: &Self) -> Result<(), String> {
        if self.verify != edited.verify || self.declared != edited.declared {
            return Err("the commands for every story changed".into());
        }
        // The reviewer goes by these too.
        if self.description != edited.description || self.ground_rules != edited.ground_rules {
            return Err("its description or its ground rules changed".into());
        }
        if self.other_lists != edited.other_lists {
            return Err("the tasks of another tag changed".into());
        }
        for old in &self.stories {
            let Some(new) = edited.by_key(&old.key) else {
                let named = if *old.key == *old.id { String::new() } else { format!(" ({})", old.title) };
                return Err(format!("{}{named} was removed or renamed", old.id));
            };
            if let Some((term, _)) = TERMS.iter().find(|(_, differs)| differs(old, new)) {
                return Err(format!("the {term} of {} changed", old.id));
            }
            if self.blocker_keys(old) != edited.blocker_keys(new) {
                return Err(format!("the dependencies of {} changed", old.id));
            }
        }
        Ok(())
    }

    fn blocker_keys<'a>(&'a self, story: &'a Story) -> BTreeSet<&'a str> {
        story.blocked_by.iter().map(|id| self.by_id(id).map_or(&**id, |blocker| &*blocker.key)).collect()
    }

    fn tampered<'a>(&'a self, edited: &'a Self) -> Vec<Tampered<'a>> {
        let stories = edited.stories.iter().zip(&edited.document.places);
        let tampered = stories.filter_map(|(story, after)| {
            let index = self.keys.get(&story.key).copied();
            let before = index.map(|index| &self.document.places[index]);
            let was_done = index.is_some_and(|index| self.stories[index].done);
            let is_intact = |old: &Marker| {
                let is_allowed =
                    |says_done| says_done == old.says_done || (says_done == was_done && !old.is_parent);
                // A parent's marker moves when it gains a first child.
                after.marker(&old.name).map_or(old.is_parent, |new| is_allowed(new.says_done))
            };
            let is_same =
                story.done == was_done && before.is_none_or(|place| place.markers.iter().all(is_intact));
            (!is_same).then_some(Tampered { id: &story.id, before, after, was_done })
        });
        tampered.collect()
    }
}

impl Tampered<'_> {
    /// The edits that make its markers say what they said in `trusted`.
    fn undo(&self, trusted: &str) -> Vec<(Range<usize>, String)> {
        let Place { markers, append_at, separator, .. } = self.after;
        let reset = markers.iter().filter_map(|new| {
            let word = match self.before.and_then(|place| place.marker(&new.name)) {
                Some(old) => &trusted[old.value.clone()],
                None if new.says_done != self.was_done => new.words.say(self.was_done),
                None => return None,
            };
            Some((new.value.clone(), word.to_owned()))
        });
        // Only a key of a JSON object can be added again. Any other loss voids the file.
        let earlier = self.before.into_iter().flat_map(|place| &place.markers);
        let restored =
            earlier.filter(|old| separator.starts_with(',') && self.after.marker(&old.name).is_none()).map(
                |old| (*append_at..*append_at, format!("{separator}{}", &trusted[old.start..old.value.end])),
            );
        reset.chain(restored).collect()
    }
}

/// JSON without its layout and without the markers at `places`, to tell whether anything else changed.
fn skeleton<'a>(document: &Document, places: impl Iterator<Item = &'a Place>) -> String {
    let cuts =
        places.flat_map(|place| &place.markers).map(|marker| (marker.start..marker.value.end, String::new()));
    let mut json = document.edited(cuts.collect());
    let mut in_string = false;
    let mut escaped = false;
    json.retain(|c| {
        in_string ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
        in_string || !(c == ',' || c.is_whitespace())
    });
    json
}

fn broken(error: anyhow::Error) -> String {
    let why = error.downcast::<Faulty>().map_or_else(|other| other.to_string(), |faulty| faulty.headline);
    format!("it no longer loads: {why}")
}
