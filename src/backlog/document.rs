//! The text of a backlog file, and where in it each story's done marker is.

use std::borrow::Cow;
use std::ops::Range;

use super::Story;
use crate::base::encoding::Encoding;

#[derive(Clone, Debug, Default)]
pub struct Document {
    pub text: String,
    pub encoding: Encoding,
    /// Where each story is in `text`, in the order of the backlog's stories.
    pub places: Vec<Place>,
    pub parents: Vec<Parent>,
}

/// A task that only groups others, as in Kiro. It is not a story, and is ticked when its last child is.
#[derive(Clone, Debug)]
pub struct Parent {
    /// The name of the parent's marker, which is stored with the markers of its first child.
    pub marker: String,
    pub children: Range<usize>,
}

/// Where one story and its done markers are in the text.
#[derive(Clone, Debug, Default)]
pub struct Place {
    pub span: Range<usize>,
    pub markers: Vec<Marker>,
    /// Where a new key can be added to the story, and the `separator` that must come before that key.
    pub append_at: usize,
    pub separator: String,
    /// The marker to add when the story is first marked, if none of its markers decides whether it is done.
    pub template: Option<Template>,
}

/// A value that tells whether a story is done.
#[derive(Clone, Debug, Default)]
pub struct Marker {
    /// The name tells the markers of one story apart.
    pub name: Cow<'static, str>,
    /// Where the marker's key starts. A box has no key, so there this is where its value starts.
    pub start: usize,
    pub value: Range<usize>,
    pub says_done: bool,
    /// False if another marker outranks this one, as `passes` outranks `status`. Marking then leaves this one alone.
    pub decides: bool,
    pub is_parent: bool,
    pub words: Words,
}

/// How a marker spells its two states.
#[derive(Clone, Debug, Default)]
pub struct Words {
    pub done: String,
    pub open: String,
}

/// A marker that is yet to be added to a story.
#[derive(Clone, Debug)]
pub struct Template {
    pub name: &'static str,
    /// The text before the value, such as the quoted key and its colon.
    pub lead: String,
    pub words: Words,
}

impl Marker {
    pub fn new(name: &'static str, value: Range<usize>, says_done: bool, words: Words) -> Self {
        Self {
            name: name.into(),
            start: value.start,
            value,
            says_done,
            decides: true,
            is_parent: false,
            words,
        }
    }

    /// Makes this the marker of the story's `nth` part, such as a subtask, which is marked along with the story. A part
    /// that was done while its story was open stays done when the story is unmarked.
    pub fn following(mut self, nth: usize, is_story_done: bool) -> Self {
        if self.says_done && !is_story_done {
            self.words.open.clone_from(&self.words.done);
        }
        Self { name: format!("part {nth}").into(), ..self }
    }

    pub fn of_parent(self, name: &str) -> Self {
        Self { name: name.to_owned().into(), decides: false, is_parent: true, ..self }
    }
}

impl Words {
    pub fn new(done: impl Into<String>, open: impl Into<String>) -> Self {
        Self { done: done.into(), open: open.into() }
    }

    pub fn say(&self, done: bool) -> &str {
        if done { &self.done } else { &self.open }
    }
}

impl Place {
    pub fn marker(&self, name: &str) -> Option<&Marker> {
        self.markers.iter().find(|marker| marker.name == name)
    }

    fn offsets(&mut self) -> impl Iterator<Item = &mut usize> {
        let markers = self.markers.iter_mut();
        let inner =
            markers.flat_map(|marker| [&mut marker.start, &mut marker.value.start, &mut marker.value.end]);
        [&mut self.span.start, &mut self.span.end, &mut self.append_at].into_iter().chain(inner)
    }
}

impl Document {
    /// Sets the markers of the story at `index`, and returns the story's new text.
    pub fn mark(&mut self, index: usize, done: bool) -> Option<&str> {
        if let Some(template) = self.places.get_mut(index)?.template.take() {
            self.add_marker(index, template);
        }
        for position in 0..self.places[index].markers.len() {
            if self.places[index].markers[position].decides {
                self.set(index, position, done);
            }
        }
        self.text.get(self.places[index].span.clone())
    }

    /// If the story at `index` is done, ticks those of its parents that have no open child. Otherwise unticks them all.
    pub fn mark_parents(&mut self, index: usize, stories: &[Story]) {
        let done = stories[index].done;
        let parents: Vec<Parent> =
            self.parents.iter().filter(|it| it.children.contains(&index)).cloned().collect();
        for Parent { marker, children } in parents {
            let position = self.places[children.start].markers.iter().position(|it| it.name == marker);
            if let Some(position) = position
                && (!done || !stories[children.clone()].iter().any(Story::is_open))
            {
                self.set(children.start, position, done);
            }
        }
    }

    fn set(&mut self, index: usize, position: usize, done: bool) {
        let marker = &mut self.places[index].markers[position];
        let word = marker.words.say(done).to_owned();
        marker.says_done = word == marker.words.done;
        let value = marker.value.clone();
        self.splice(value.clone(), &word);
        // `splice` does not move the end of an empty range, such as that of a heading with no box, so set the end here.
        self.places[index].markers[position].value.end = value.start + word.len();
    }

    fn add_marker(&mut self, index: usize, Template { name, lead, words }: Template) {
        let Place { append_at, separator, .. } = &self.places[index];
        let (at, start) = (*append_at, append_at + separator.len());
        let property = format!("{separator}{lead}{}", words.open);
        self.splice(at..at, &property);
        let value = start + lead.len()..at + property.len();
        let place = &mut self.places[index];
        place.append_at = value.end;
        place.markers.push(Marker { start, ..Marker::new(name, value, false, words) });
    }

    /// Replaces a range of the text, and moves every offset that is past its start.
    pub fn splice(&mut self, range: Range<usize>, replacement: &str) {
        self.text.replace_range(range.clone(), replacement);
        let offsets = self.places.iter_mut().flat_map(Place::offsets);
        for offset in offsets.filter(|offset| **offset > range.start) {
            *offset = *offset + replacement.len() - range.len();
        }
    }

    /// The text with many ranges replaced in one pass. They must not overlap.
    pub fn edited(&self, mut edits: Vec<(Range<usize>, String)>) -> String {
        edits.sort_by_key(|(range, _)| range.start);
        let mut result = String::with_capacity(self.text.len());
        let mut copied = 0;
        for (range, replacement) in edits {
            result.push_str(&self.text[copied..range.start]);
            result.push_str(&replacement);
            copied = range.end;
        }
        result + &self.text[copied..]
    }
}
