//! Reading a story's done markers, and working out how the file would spell a change to them.

use jsonc_parser::ast::{ObjectProp, Value as Node};
use jsonc_parser::common::Ranged;
use serde_json::Value;

use super::dialect::{AliasedProperty, Field, Record};
use super::syntax::{self, span, string};
use crate::backlog::document::{Marker, Place, Template, Words};
use crate::backlog::status::Status;
use crate::base::diagnostic::Diagnostic;

const PASSES: &str = "passes";
pub const STATUS: &str = "status";

/// The pairs of words for done and not done.
const BOOLEANS: &[(&str, &str)] = &[("true", "false"), ("yes", "no"), ("1", "0")];

/// How one file writes its markers.
pub struct Style<'a> {
    json: &'a str,
    done_status: Option<&'a str>,
    open_status: Option<&'a str>,
    /// The marker of the first story that has one, which is the model for any story that has none.
    usual: Option<Template>,
}

impl<'a> Style<'a> {
    pub fn of(json: &'a str, stories: &[Record<'a>]) -> Self {
        let status_among = |words| {
            let mut statuses = stories.iter().flat_map(|story| story.values(Field::Status));
            statuses.find(|node| is_status(node, words)).map(|node| &json[span(node)])
        };
        let (done_status, open_status) = (status_among(Status::Done), status_among(Status::NotBegun));
        let mut style = Self { json, done_status, open_status, usual: None };
        style.usual = stories.iter().find_map(|story| {
            let Marker { name, start, value, words, .. } =
                style.markers(story).into_iter().find(|m| m.decides)?;
            let name = story.entries.iter().map(|(alias, _)| alias.name).find(|alias| *alias == name)?;
            let key = &json[start..value.start];
            let key = key.split_inclusive('"').take(2).collect::<String>();
            Some(Template { name, lead: key, words })
        });
        style
    }

    /// Where the story's markers are, and its canonical `passes`.
    pub fn read(&self, story: &Record, faults: &mut Vec<Diagnostic>) -> (Place, Value) {
        let markers = self.markers(story);
        let mut deciding = markers.iter().filter(|marker| marker.decides);
        let first = deciding.next();
        let done = first.is_some_and(|marker| marker.says_done);
        if let (Some(first), Some(other)) = (first, deciding.find(|marker| marker.says_done != done)) {
            let (first, name) = (&first.name, &other.name);
            let message = format!("ambiguous done marker: `{first}` and `{name}` disagree");
            faults.push(Diagnostic::new(
                other.start..other.value.end,
                message,
                "make them agree, or remove one",
            ));
        }
        let unreadable = story.entries.iter().find(|(alias, property)| {
            alias.name == PASSES && !markers.iter().any(|marker| marker.start == property.start())
        });
        let passes = unreadable.map_or(done.into(), |(_, property)| syntax::stand_in(&property.value));

        let last = story.object.properties.last();
        let place = Place {
            span: span(story.object),
            append_at: last.map_or(story.object.start(), Ranged::end),
            separator: last
                .map(|last| format!(",{}", syntax::space_before(self.json, last.start())))
                .unwrap_or_default(),
            template: last.filter(|_| first.is_none()).map(|last| self.template(story, last)),
            markers,
        };
        (place, passes)
    }

    /// The story's markers, of which those with the best rank decide. A boolean outranks a status, which outranks a
    /// null.
    fn markers(&self, story: &Record) -> Vec<Marker> {
        let ranked: Vec<(u8, Marker)> = story.entries.iter().filter_map(|entry| self.marker(entry)).collect();
        let best = ranked.iter().map(|(rank, _)| *rank).min();
        ranked.into_iter().map(|(rank, marker)| Marker { decides: Some(rank) == best, ..marker }).collect()
    }

    fn marker(&self, (alias, property): &AliasedProperty) -> Option<(u8, Marker)> {
        let node = &property.value;
        let written = &self.json[span(node)];
        let (rank, says_done, words) = match (alias.field, node) {
            // A null under a key such as `completed` may be waiting for a date, so it is not a marker.
            (Field::Done, Node::NullKeyword(_)) if ![PASSES, "passed", "done"].contains(&alias.name) => {
                return None;
            }
            (Field::Done, Node::NullKeyword(_)) => (2, false, Words::new("true", "false")),
            (Field::Done, Node::NumberLit(_)) if alias.name != PASSES => return None,
            (Field::Done, _) => {
                let (says_done, words) = boolean(written)?;
                (0, says_done, words)
            }
            (Field::Status, Node::NullKeyword(_)) => (3, false, self.status_words(written, false)),
            (Field::Status, Node::StringLit(_)) => {
                let says_done = is_status(node, Status::Done);
                (1, says_done, self.status_words(written, says_done))
            }
            _ => return None,
        };
        Some((
            rank,
            Marker { start: property.start(), ..Marker::new(alias.name, span(node), says_done, words) },
        ))
    }

    fn status_words(&self, written: &str, is_done: bool) -> Words {
        let or_like =
            |usual: Option<&str>, word| usual.map_or_else(|| spelt_like(written, word), str::to_owned);
        match (is_done, written) {
            (true, _) => Words::new(written, or_like(self.open_status, "todo")),
            (false, "null") => Words::new(self.done_status.unwrap_or(r#""done""#), written),
            (false, _) => Words::new(or_like(self.done_status, "done"), written),
        }
    }

    /// The marker keys and values for a new story, copied from this story's and set to "not begun".
    pub fn fresh_markers(&self, story: &Record) -> Vec<(String, String)> {
        let fresh = |entry: &AliasedProperty| {
            let (_, Marker { name, words, .. }) = self.marker(entry)?;
            // This story's own status may be `in progress`, so use the file's word for a story that is not begun.
            let word = if name == STATUS { self.status_words(&words.done, true).open } else { words.open };
            Some((self.json[span(&entry.1.name)].to_owned(), word))
        };
        story.entries.iter().filter_map(fresh).collect()
    }

    fn template(&self, story: &Record, last: &ObjectProp) -> Template {
        let is_free = |usual: &Template| story.entries.iter().all(|(alias, _)| alias.name != usual.name);
        let plain =
            || Template { name: PASSES, lead: r#""passes""#.into(), words: Words::new("true", "false") };
        let mut template = self.usual.clone().filter(is_free).unwrap_or_else(plain);
        template.lead += if last.name.end() + 1 == last.value.start() { ":" } else { ": " };
        template
    }
}

fn is_status(node: &Node, status: Status) -> bool {
    string(node).is_some_and(|word| Status::of(word) == status)
}

fn boolean(written: &str) -> Option<(bool, Words)> {
    let word = written.trim_matches('"').trim();
    BOOLEANS.iter().find_map(|(done, open)| {
        let as_done = || (true, Words::new(written, spelt_like(written, open)));
        let as_open = || (false, Words::new(spelt_like(written, done), written));
        word.eq_ignore_ascii_case(done)
            .then(as_done)
            .or_else(|| word.eq_ignore_ascii_case(open).then(as_open))
    })
}

/// `word` with the quotes and the capitals of `model`.
fn spelt_like(model: &str, word: &str) -> String {
    let quote = if model.starts_with('"') { "\"" } else { "" };
    let capitals = match model.trim_matches('"').as_bytes() {
        [b'A'..=b'Z', b'A'..=b'Z', ..] => word.len(),
        [b'A'..=b'Z', ..] => 1,
        _ => 0,
    };
    [quote, &word[..capitals].to_ascii_uppercase(), &word[capitals..], quote].concat()
}
