//! The guard: which edits to the backlog's file are kept, which are undone, and which have the whole file rejected.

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
    /// The reason for the rejection, such as "the criteria of US-001 changed".
    Rejected(String),
}

type Differs = fn(&Story, &Story) -> bool;

/// A story's terms: all that it is judged by, which an agent must therefore not change.
const TERMS: &[(&str, Differs)] = &[
    ("criteria", |old, new| old.criteria != new.criteria),
    ("verify commands", |old, new| old.verify != new.verify),
    ("test commands", |old, new| old.declared != new.declared),
    ("browser steps", |old, new| old.browser != new.browser),
    ("proof", |old, new| old.waives_proof != new.waives_proof),
    ("source", |old, new| old.origin != new.origin),
    // The next two can come from the story's status, which marking it done overwrites, so a done story is exempt.
    ("type", |old, new| old.human != new.human && !old.done),
    ("status", |old, new| old.skip.is_some() != new.skip.is_some() && !old.done),
    ("test gate", |old, new| old.test_gate != new.test_gate && !old.done),
    ("text", |old, new| !old.done && old.text_below.lines().any(|line| !new.text_below.contains(line))),
    ("commit message", |old, new| old.commit_message != new.commit_message),
    // If a story has no criteria, its description and title are all that the reviewer can judge it by.
    ("description", |old, new| {
        (old.criteria.is_empty() || old.is_held_to_description) && old.description != new.description
    }),
    ("title", |old, new| old.criteria.is_empty() && old.title != new.title),
];

impl Story {
    /// Whether a verdict on this story would hold for the other too.
    pub fn has_same_terms(&self, other: &Self) -> bool {
        self.title == other.title && TERMS.iter().all(|(_, differs)| !differs(self, other))
    }
}

/// Who may have edited the file.
#[derive(Clone, Copy, PartialEq)]
pub enum Editor {
    /// An agent may add stories and notes.
    Agent,
    /// The user may change anything but the done markers.
    User,
}

/// A story whose markers were changed.
struct Tampered<'a> {
    id: &'a str,
    /// The story's place in the trusted version, or `None` for a new story.
    before: Option<&'a Place>,
    after: &'a Place,
    was_done: bool,
}

impl Backlog {
    /// Judges the file as it is now against `self`, the trusted version.
    pub fn reconcile(&self, path: &Path, on_disk: Option<&[u8]>, editor: Editor) -> Reconciled {
        match (&self.format, on_disk) {
            (None, _) => Reconciled::Unchanged,
            (_, None) => Reconciled::Rejected("the file was deleted".into()),
            (_, Some(bytes)) if bytes == self.bytes() => Reconciled::Unchanged,
            (_, Some(bytes)) => self
                .accept(path, bytes, editor)
                .unwrap_or_else(|why| Reconciled::Rejected(text::one_line(&why, 400))),
        }
    }

    fn accept(&self, path: &Path, bytes: &[u8], editor: Editor) -> Result<Reconciled, String> {
        let allowed =
            |edited: &Self| if editor == Editor::User { Ok(()) } else { self.check_same_terms(edited) };
        let parse = |bytes: &[u8]| self.other_version(path, bytes).map_err(why_unreadable);
        let edited = parse(bytes)?;
        let tampered = self.tampered(&edited, editor);
        let unmarked: Vec<String> = tampered.iter().map(|story| story.id.to_owned()).collect();
        if unmarked.is_empty() {
            return allowed(&edited).map(|()| Reconciled::Edited { backlog: edited, unmarked });
        }
        let before = skeleton(&self.document, tampered.iter().filter_map(|story| story.before));
        let after = skeleton(&edited.document, tampered.iter().map(|story| story.after));
        // If nothing but markers and layout has changed in a JSON file, the trusted version is restored whole.
        if matches!(self.format, Some(Format::Prd | Format::TaskMaster { .. })) && before == after {
            return Ok(Reconciled::Edited { backlog: self.clone(), unmarked });
        }
        let edits = tampered.iter().flat_map(|story| story.undo(&self.document.text)).collect();
        let backlog = parse(&edited.document.encoding.encode(&edited.document.edited(edits)))?;
        allowed(&backlog)?;
        let was_done =
            |story: &Story| self.trusted_index(story, editor).is_some_and(|index| self.stories[index].done);
        match backlog.stories.iter().find(|story| story.done != was_done(story)) {
            Some(story) => Err(format!("the done marker of {} changed", story.id)),
            None => Ok(Reconciled::Edited { backlog, unmarked }),
        }
    }

    fn check_same_terms(&self, edited: &Self) -> Result<(), String> {
        if self.verify != edited.verify || self.declared != edited.declared {
            return Err("the commands for every story changed".into());
        }
        // The reviewer also judges by the description and the ground rules.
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

    /// The index of an edited `story` in this version. Returns `None` if the story is new, which includes a user giving
    /// an old id to another story.
    fn trusted_index(&self, story: &Story, editor: Editor) -> Option<usize> {
        self.keys
            .get(&story.key)
            .copied()
            .filter(|index| editor == Editor::Agent || self.stories[*index].is_same(story))
    }

    /// A sentence for each story that is judged by less, or by something else, in the `edited` version.
    pub fn lost_terms(&self, edited: &Self) -> Vec<String> {
        let terms = |story: &Story| -> Vec<String> {
            let criteria = story
                .criteria
                .iter()
                .map(|criterion| format!("\"{}\"", text::one_line(&criterion.text, 300)));
            criteria
                .chain(story.verify.iter().map(|command| format!("`{}`", text::one_line(command, 300))))
                .collect()
        };
        let lost = |old: &Story| {
            let new = edited.by_key(&old.key);
            let (kept, mut lost) = (new.map(terms).unwrap_or_default(), terms(old));
            lost.retain(|term| !kept.contains(term));
            match new {
                None => Some(format!(
                    "{} was removed during the run, with its criteria: {}",
                    old.id,
                    lost.join(", ")
                )),
                Some(_) if lost.is_empty() => None,
                Some(_) => Some(format!(
                    "{}: these were changed or removed during the run: {}",
                    old.id,
                    lost.join(", ")
                )),
            }
        };
        let shared = self.verify.iter().filter(|command| !edited.verify.contains(command));
        let shared = shared.map(|command| {
            format!("`{}` is no longer a command for every story.", text::one_line(command, 300))
        });
        self.stories.iter().filter_map(lost).chain(shared).collect()
    }

    fn tampered<'a>(&'a self, edited: &'a Self, editor: Editor) -> Vec<Tampered<'a>> {
        let stories = edited.stories.iter().zip(&edited.document.places);
        let tampered = stories.filter_map(|(story, after)| {
            let index = self.trusted_index(story, editor);
            let before = index.map(|index| &self.document.places[index]);
            let was_done = index.is_some_and(|index| self.stories[index].done);
            let is_intact = |old: &Marker| {
                let is_allowed =
                    |says_done| says_done == old.says_done || (says_done == was_done && !old.is_parent);
                // A parent's marker may be missing here, because it moves to any new first child that the parent gains.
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
    /// The edits that make the story's markers say what they said in the `trusted` text.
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
        // A deleted marker can be restored only as a key of a JSON object. Any other loss has the file rejected.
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

fn why_unreadable(error: anyhow::Error) -> String {
    let why = error.downcast::<Faulty>().map_or_else(|other| other.to_string(), |faulty| faulty.headline);
    format!("it no longer loads: {why}")
}
