//! The text of a backlog file, and where in it each story's done marker is.

use std::borrow::Cow;
use std::ops::Range;

use super::Story;
use crate::base::encoding::Encoding;

#[derive(Clone, Debug, Default)]
pub struct Document {
    pub text: String,
    pub encoding: Encoding,
    /// One for each story, in the same order.
    pub places: Vec<Place>,
    pub parents: Vec<Parent>,
}

/// An item that is no story, and is ticked with the last of its children.
#[derive(Clone, Debug)]
pub struct Parent {
    /// The name of its marker, which is among those of its first child.
    pub marker: String,
    pub children: Range<usize>,
}

#[derive(Clone, Debug, Default)]
pub struct Place {
    pub span: Range<usize>,
    pub markers: Vec<Marker>,
    /// Where a JSON property can be added, and what must come before it.
    pub append_at: usize,
    pub separator: String,
    /// What to add when no marker decides yet.
    pub template: Option<Template>,
}

/// A value that tells whether a story is done.
#[derive(Clone, Debug, Default)]
pub struct Marker {
    /// Tells the markers of one story apart.
    pub name: Cow<'static, str>,
    /// Where its key starts; for a box, where its value does.
    pub start: usize,
    pub value: Range<usize>,
    pub says_done: bool,
    /// False for one that another outranks, such as `status` beside `passes`. Marking leaves it alone.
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

#[derive(Clone, Debug)]
pub struct Template {
    pub name: &'static str,
    /// The quoted key and its colon.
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

    /// As the marker of the story's `nth` part, which is set with it. One that was done first stays so.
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

    /// Ticks those parents of the story at `index` that have no child left to run, or unticks them all.
    pub fn mark_parents(&mut self, index: usize, stories: &[Story]) {
        let done = stories[index].done;
        let parents: Vec<Parent> =
            self.parents.iter().filter(|it| it.children.contains(&index)).cloned().collect();
        for Parent { marker, children } in parents {
            let position = self.places[children.start].markers.iter().position(|it| it.name == marker);
            if let Some(position) =
                position.filter(|_| !done || !stories[children.clone()].iter().any(Story::is_open))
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
        self.splice(value, &word);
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
        let moved = self.places.iter_mut().filter(|place| place.span.end > range.start);
        let offsets = moved.flat_map(Place::offsets);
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
