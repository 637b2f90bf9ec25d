//! Writing new stories into a PRD in its own keys, ids and layout. Only an import replaces any text.

use std::collections::HashSet;
use std::ops::Range;

use anyhow::{Context, Result};
use jsonc_parser::ast::{ObjectProp, Value as Node};
use jsonc_parser::common::Ranged;
use serde_json::Value;

use super::dialect::{self, Field, Record};
use super::marker::Style;
use super::syntax::{self, space_before, span};
use super::{PrdObjects, is_typecheck};
use crate::backlog::convert::{Draft, DraftStory};
use crate::backlog::{Backlog, Story};
use crate::base::text;

type Insertion = (Range<usize>, String);

/// The insertions that add the draft's stories, and the place of the first among all the stories.
///
/// If `parent` gives a story's index, the new stories are parts of that story, and it waits for them.
pub fn insertions(
    backlog: &Backlog,
    draft: &Draft,
    parent: Option<usize>,
) -> Result<(Vec<Insertion>, usize)> {
    let json = syntax::unwrapped(&backlog.document.text);
    let root = syntax::parse(&json).ok().context("only a PRD in JSON can take new stories")?;
    let records = PrdObjects::of(&root, &mut Vec::new()).stories;
    let last = records.len().checked_sub(1).context("the PRD has no story to take the form from")?;
    let writer = Writer {
        json: &json,
        backlog,
        records: &records,
        model: parent.unwrap_or(last),
        parent,
        imports: &[],
    };

    let stories = writer.fitted(draft);
    let objects: Vec<String> =
        stories.iter().zip(1..).map(|(story, nth)| writer.object(story, nth)).collect();
    let insert = |at: usize, text: String| (at..at, text);
    let gap = |record: &Record| format!(",{}", space_before(&json, record.object.start()));
    Ok(match parent {
        // A file with no dependency keys goes by its order, so the parts are put just before their parent.
        Some(parent) if !backlog.has_dependencies => {
            let record = &records[parent];
            let text = objects.iter().map(|object| format!("{object}{}", gap(record))).collect();
            (vec![insert(record.object.start(), text)], parent)
        }
        _ => {
            let text = objects.iter().map(|object| format!("{}{object}", gap(&records[last]))).collect();
            let mut edits = vec![insert(records[last].object.end(), text)];
            edits.extend(parent.into_iter().flat_map(|parent| writer.make_wait(parent, &stories)));
            (edits, records.len())
        }
    })
}

/// The edits that add those of the stories whose ids are new, and update the others.
pub fn imports(backlog: &Backlog, stories: &[DraftStory]) -> Result<Vec<Insertion>> {
    let json = syntax::unwrapped(&backlog.document.text);
    let root = syntax::parse(&json).ok().context("only a PRD in JSON can take new stories")?;
    let records = PrdObjects::of(&root, &mut Vec::new()).stories;
    let last = records.last().context("the PRD has no story to take the form from")?.object;
    let writer = Writer {
        json: &json,
        backlog,
        records: &records,
        model: records.len() - 1,
        parent: None,
        imports: stories,
    };
    let mut edits = Vec::new();
    let mut nth = 0;
    for story in stories {
        match backlog.ids.get(&*story.id) {
            Some(index) => edits.extend(writer.update(*index, story)),
            None => {
                nth += 1;
                let object = format!(",{}{}", space_before(&json, last.start()), writer.object(story, nth));
                edits.push((last.end()..last.end(), object));
            }
        }
    }
    Ok(edits)
}

struct Writer<'a> {
    json: &'a str,
    backlog: &'a Backlog,
    records: &'a [Record<'a>],
    /// The story whose layout is copied.
    model: usize,
    parent: Option<usize>,
    /// Stories from elsewhere, whose ids and blockers are written even if the file has no such keys.
    imports: &'a [DraftStory],
}

impl<'a> Writer<'a> {
    /// The field as the model has it, or else as the latest story does that has it.
    fn example(&self, field: Field) -> Option<&'a ObjectProp<'a>> {
        let mut records = [&self.records[self.model]].into_iter().chain(self.records.iter().rev());
        records.find_map(|record| record.all(field).next())
    }

    /// The draft's stories with ids, titles, criteria and blockers that suit this PRD.
    fn fitted(&self, draft: &Draft) -> Vec<DraftStory> {
        let known = &self.backlog.stories;
        let parent = self.parent.map(|index| &known[index]);
        let mut ids: HashSet<String> = known.iter().map(|story| story.id.to_lowercase()).collect();
        let new_id = |story: &DraftStory| {
            let is_free = |id: &String| !ids.contains(&id.to_lowercase());
            let id = self.ids_for(story).find(is_free).unwrap_or_default();
            ids.insert(id.to_lowercase());
            id
        };
        // A part may not name an existing story as a blocker, since that story might wait for the parent and make a
        // cycle.
        let existing = |name: &str| {
            self.backlog.find(name).ok().filter(|_| parent.is_none()).map(|story| story.id.to_string())
        };
        let mut stories = draft.linked(new_id, existing);

        let has_typecheck = known.iter().flat_map(|story| &story.criteria).any(|it| is_typecheck(&it.text));
        let mut titles: HashSet<String> = known.iter().map(|story| story.title.clone()).collect();
        for story in &mut stories {
            story.complete(has_typecheck);
            // A story with no id is known by its title, so a new story must not repeat an existing title.
            while self.example(Field::Id).is_none() && !titles.insert(story.title.clone()) {
                story.title += " (again)";
            }
            if let Some(parent @ Story { id, title, blocked_by, .. }) = parent {
                story.source = parent.origin_of_part();
                let inherited = blocked_by.iter().map(ToString::to_string);
                story.blocked_by = inherited.chain(story.blocked_by.drain(..)).collect();
                let name = if self.example(Field::Id).is_some() { id } else { title.as_str() };
                story.notes = format!("Part of {name}. {}", story.notes).trim_end().to_owned();
            }
        }
        stories
    }

    /// Ids in the form that the file uses, in the order in which to try them.
    fn ids_for(&self, story: &DraftStory) -> impl Iterator<Item = String> {
        let given: Vec<&str> = self.records.iter().filter_map(|record| record.text(Field::Id)).collect();
        let numbered = |id: &&'a str| {
            let (prefix, digits) = id.split_at(id.trim_end_matches(|c: char| c.is_ascii_digit()).len());
            Some((prefix, digits.len(), digits.parse::<u32>().ok()?))
        };
        let (prefix, width, highest) = match given.iter().rev().find_map(numbered) {
            Some((prefix, width, _)) => {
                let alike = given.iter().filter_map(numbered).filter(|(other, ..)| *other == prefix);
                (prefix.to_owned(), width, alike.map(|(.., number)| number).max().unwrap_or(0) as usize)
            }
            None if given.is_empty() => ("#".to_owned(), 0, self.records.len()),
            None => (format!("{}-", text::slug(&story.title)), 0, 0),
        };
        (highest + 1..).map(move |number| format!("{prefix}{number:0width$}"))
    }

    /// The story as a JSON object, laid out like the model story. `nth` counts the new stories from 1.
    fn object(&self, story: &DraftStory, nth: u32) -> String {
        let has = |field| self.example(field).is_some() || !self.imports.is_empty();
        let has_links =
            self.backlog.has_dependencies || self.imports.iter().any(|it| !it.blocked_by.is_empty());
        let model = &self.records[self.model];
        let is_typed = self.example(Field::Type).and_then(|kind| syntax::string(&kind.value));
        let is_typed = is_typed.is_some_and(|kind| dialect::is_any(kind, &["AFK", "HITL"]));
        let description = match story.description == story.title {
            false if !has(Field::Title) => format!("{}: {}", story.title, story.description),
            _ => story.description.clone(),
        };
        let strings = |texts: &[String]| texts.iter().map(|text| quoted(text)).collect();
        let blockers = story.blocked_by.iter().map(|id| self.id(id)).collect();
        let fields = [
            (Field::Id, has(Field::Id).then(|| self.id(&story.id))),
            (Field::Title, has(Field::Title).then(|| quoted(&story.title))),
            (Field::Description, Some(quoted(&description))),
            (Field::Criteria, Some(self.list(Field::Criteria, strings(&story.acceptance_criteria)))),
            (
                Field::Verify,
                (!story.verify.is_empty()).then(|| self.list(Field::Verify, strings(&story.verify))),
            ),
            (Field::Priority, self.priority(nth)),
            (
                Field::Type,
                (is_typed || story.needs_human)
                    .then(|| quoted(if story.needs_human { "HITL" } else { "AFK" })),
            ),
            // One dependency key would turn a file that goes by its order into one that doesn't.
            (Field::BlockedBy, has_links.then(|| self.list(Field::BlockedBy, blockers))),
        ];
        let mut members: Vec<(String, String)> =
            fields.into_iter().filter_map(|(field, value)| Some((self.key(field), value?))).collect();
        members.extend(Style::of(self.json, self.records).fresh_markers(model));
        members.extend(story.source.iter().map(|url| (quoted("source"), quoted(url))));
        if !story.notes.is_empty() || model.object.get("notes").is_some() {
            members.push((quoted("notes"), quoted(&story.notes)));
        }

        let properties = &model.object.properties;
        let place =
            |key: &str| properties.iter().position(|property| self.json[span(&property.name)] == *key);
        members.sort_by_key(|(key, _)| place(key).unwrap_or(usize::MAX));
        let space =
            |property: Option<&ObjectProp>| property.map_or("", |it| space_before(self.json, it.start()));
        let members: Vec<String> = members.iter().map(|(key, value)| self.member(key, value)).collect();
        format!(
            "{{{}{}{}}}",
            space(properties.first()),
            members.join(&format!(",{}", space(properties.last()))),
            space_before(self.json, model.object.end() - 1)
        )
    }

    /// The edits that make the story at `index` say what `new` does.
    fn update(&self, index: usize, new: &DraftStory) -> Vec<Insertion> {
        let old = DraftStory::of(&self.backlog.stories[index]);
        let criteria = new.acceptance_criteria.iter().map(|text| quoted(text)).collect();
        let blockers = new.blocked_by.iter().map(|id| self.id(id)).collect();
        let set = |ids: &[String]| HashSet::<String>::from_iter(ids.iter().cloned());
        let fields = [
            (Field::Title, old.title != new.title, quoted(&new.title)),
            (Field::Description, old.description != new.description, quoted(&new.description)),
            (
                Field::Criteria,
                old.acceptance_criteria != new.acceptance_criteria,
                self.list(Field::Criteria, criteria),
            ),
            (
                Field::BlockedBy,
                set(&old.blocked_by) != set(&new.blocked_by),
                self.list(Field::BlockedBy, blockers),
            ),
            (
                Field::Type,
                old.needs_human != new.needs_human,
                quoted(if new.needs_human { "HITL" } else { "AFK" }),
            ),
            (Field::Status, old.skip != new.skip, quoted(new.skip.as_deref().unwrap_or("open"))),
        ];
        let place = &self.backlog.document.places[index];
        let edit = |(field, _, value): (Field, bool, String)| match self.records[index].all(field).next() {
            Some(property) => (span(&property.value), value),
            None => (
                place.append_at..place.append_at,
                format!("{}{}", place.separator, self.member(&self.key(field), &value)),
            ),
        };
        fields.into_iter().filter(|(_, differs, _)| *differs).map(edit).collect()
    }

    fn key(&self, field: Field) -> String {
        let canonical = || quoted(dialect::canonical_key(field));
        self.example(field).map_or_else(canonical, |property| self.json[span(&property.name)].to_owned())
    }

    fn member(&self, key: &str, value: &str) -> String {
        let first = self.records[self.model].object.properties.first();
        let is_tight = first.is_some_and(|first| first.name.end() + 1 == first.value.start());
        format!("{key}:{}{value}", if is_tight { "" } else { " " })
    }

    fn id(&self, id: &str) -> String {
        let is_number = self.example(Field::Id).is_some_and(|it| it.value.as_number_lit().is_some());
        if is_number && id.parse::<serde_json::Number>().is_ok() { id.to_owned() } else { quoted(id) }
    }

    /// A JSON list, on one line unless the file gives each item of this field a line of its own.
    fn list(&self, field: Field, items: Vec<String>) -> String {
        let mut lists = self.records.iter().rev().flat_map(|record| record.values(field));
        let example =
            lists.find_map(|list| Some((list.as_array()?.elements.first()?.start(), list.end() - 1)));
        match example.map(|(first, end)| [first, end].map(|at| space_before(self.json, at))) {
            Some([inside, end]) if inside.contains('\n') && !items.is_empty() => {
                format!("[{inside}{}{end}]", items.join(&format!(",{inside}")))
            }
            _ => format!("[{}]", items.join(", ")),
        }
    }

    /// The priority of the `nth` new story. A part has its parent's, and any other story comes after all existing ones.
    fn priority(&self, nth: u32) -> Option<String> {
        let written = |index: usize| self.records[index].values(Field::Priority).next();
        let as_written = |node: &Node| self.json[span(node)].to_owned();
        if let Some(parent) = self.parent {
            return written(parent).map(as_written);
        }
        let ranks =
            self.backlog.stories.iter().enumerate().filter_map(|(index, it)| Some((index, it.priority?)));
        let (index, lowest) = ranks.max_by(|(_, a), (_, b)| a.total_cmp(b))?;
        written(index).map(|node| match node {
            Node::NumberLit(_) => (lowest.floor() + f64::from(nth)).to_string(),
            _ => as_written(node),
        })
    }

    /// The insertions that add the parts to the parent's blockers.
    fn make_wait(&self, parent: usize, parts: &[DraftStory]) -> Vec<Insertion> {
        let ids: Vec<String> = parts.iter().map(|part| self.id(&part.id)).collect();
        let insert = |at: usize, text: String| (at..at, text);
        let Some(value) = self.records[parent].all(Field::BlockedBy).next().map(|property| &property.value)
        else {
            let place = &self.backlog.document.places[parent];
            let member = self.member(&self.key(Field::BlockedBy), &self.list(Field::BlockedBy, ids));
            return vec![insert(place.append_at, format!("{}{member}", place.separator))];
        };
        match value.as_array().map(|list| list.elements.last()) {
            Some(Some(last)) => {
                let space = Some(space_before(self.json, last.start())).filter(|space| !space.is_empty());
                vec![insert(
                    last.end(),
                    ids.iter().map(|id| format!(",{}{id}", space.unwrap_or(" "))).collect(),
                )]
            }
            Some(None) => vec![insert(value.start() + 1, ids.join(", "))],
            None => {
                vec![insert(value.start(), "[".into()), insert(value.end(), format!(", {}]", ids.join(", ")))]
            }
        }
    }
}

fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use serde_json::json;

    use super::*;
    use crate::backlog::Format;

    /// The PRD's text with one story more, as a part of the first story if it `is_part`.
    fn longer(prd: &str, is_part: bool) -> String {
        let backlog = Backlog::parse(&Format::Prd, Path::new("prd.json"), prd.as_bytes()).unwrap();
        let draft = json!({ "stories": [{ "id": "x", "title": "N", "acceptanceCriteria": ["c"] }] });
        let parent = is_part.then(|| &backlog.stories[0].key);
        let (longer, added) = backlog.with_stories(&serde_json::from_value(draft).unwrap(), parent).unwrap();
        assert!(added.len() == 1 && added[0].title == "N" && !added[0].done, "{added:?}");
        String::from_utf8(longer.bytes()).unwrap()
    }

    #[test]
    fn a_new_story_is_written_as_the_others_are() {
        // Each is the text before the new story, the story, and the text after it.
        let cases = [
            [
                r#"{"tasks":[{"id":7,"name":"A","criteria":["a"],"status":"Done","deps":[]}"#,
                r#",{"id":8,"name":"N","criteria":["c"],"status":"Todo","deps":[],"description":"N"}"#,
                "]}",
            ],
            [
                "[\r\n\t{ \"id\": \"T-09\", \"title\": \"A\", \"priority\": 3, \"passes\": true }",
                ",\r\n\t{ \"id\": \"T-10\", \"title\": \"N\", \"priority\": 4, \"passes\": false, \
                 \"description\": \"N\", \"acceptanceCriteria\": [\"c\"] }",
                ", // last\r\n]",
            ],
        ];
        for [before, story, after] in cases {
            assert_eq!(longer(&[before, after].concat(), false), [before, story, after].concat());
        }
    }

    #[test]
    fn a_split_story_waits_for_its_parts_or_comes_after_them() {
        for (blockers, expected) in
            [("[]", r#"["A-3"]"#), (r#"["A-2"]"#, r#"["A-2", "A-3"]"#), (r#""A-2""#, r#"["A-2", "A-3"]"#)]
        {
            let prd = format!(
                r#"[{{"id": "A-1", "title": "A", "deps": {blockers}}}, {{"id": "A-2", "title": "B"}}]"#
            );
            assert!(longer(&prd, true).contains(&format!(r#""A", "deps": {expected}"#)), "{blockers}");
        }
        let text = longer(r#"[{"id": "A-1", "title": "A"}]"#, true);
        assert!(text.starts_with(r#"[{"id": "A-2""#) && !text.contains("blockedBy"), "{text}");
    }
}
