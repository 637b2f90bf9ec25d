//! `prd.json` in any of its dialects: found in the text, rewritten in canonical form, then checked.

mod append;
mod canonical;
pub mod dialect;
mod evidence;
mod links;
mod marker;
mod schema;
mod strict;
pub mod syntax;
mod warnings;
pub(super) mod words;

use jsonc_parser::ast::{Object, ObjectProp, Value as Node};
use serde_json::Value;

use super::status::reason_to_skip;
use super::{Backlog, Criterion, Story};
use crate::base::diagnostic::Diagnostic;
use crate::base::markdown;
pub use append::{imports, insertions};
pub use dialect::priority_rank;
use dialect::{Field, Glossary, Record, STORY_KEYS, STORY_LISTS, TOP_KEYS};
pub use strict::{TYPECHECK, house_faults, is_house_id, is_typecheck};
use syntax::span;

const STORY_EXAMPLE: &str =
    r#"{"id": "US-001", "title": "...", "acceptanceCriteria": ["..."], "passes": false}"#;

/// Whether a Markdown file is a PRD in a code fence, as a chat window gives it, and not a plan that quotes some JSON.
pub fn is_in(markdown: &str) -> bool {
    let json = syntax::unwrapped(markdown);
    let has_boxes = markdown::lines(markdown).iter().any(|line| !line.is_code() && line.checkbox().is_some());
    let has_stories = |root: Node| !PrdObjects::of(&root, &mut Vec::new()).stories.is_empty();
    !has_boxes && (markdown.trim_start().starts_with('{') || syntax::parse(&json).is_ok_and(has_stories))
}

/// The JSON objects of a PRD: its top level, and each story.
struct PrdObjects<'a> {
    /// `None` when the file is a bare list.
    top: Option<Record<'a>>,
    stories: Vec<Record<'a>>,
}

/// The backlog is whole only if no error was added to `faults`.
pub fn read(text: &str, faults: &mut Vec<Diagnostic>) -> Backlog {
    let json = syntax::unwrapped(text);
    match syntax::parse(&json) {
        Ok(root) => backlog(&json, &PrdObjects::of(&root, faults), faults),
        Err(fault) => {
            faults.push(fault);
            Backlog::default()
        }
    }
}

fn backlog(json: &str, prd_objects: &PrdObjects, faults: &mut Vec<Diagnostic>) -> Backlog {
    let PrdObjects { top, stories: records } = prd_objects;
    if records.is_empty() {
        return Backlog::default();
    }
    let style = marker::Style::of(json, records);
    let mut places = Vec::new();
    let mut stories = Vec::new();
    for (record, number) in records.iter().zip(1..) {
        let (place, done) = style.read(record, faults);
        places.push(place);
        stories.push(canonical::story(record, number, done));
    }
    let mut prd = Value::Object(top.as_ref().map(canonical::top).unwrap_or_default());
    prd["userStories"] = stories.into();
    schema::check(&prd, prd_objects, faults);

    let mut backlog = Backlog {
        project: text(take(&mut prd, "project")).unwrap_or_default(),
        description: text(take(&mut prd, "description")).unwrap_or_default(),
        ground_rules: top.as_ref().map(|top| words::ground_rules(json, top.object)).unwrap_or_default(),
        branch: text(take(&mut prd, "branchName")),
        verify: list(take(&mut prd, "verify")).filter_map(text).collect(),
        declared: top.as_ref().map(canonical::declared).unwrap_or_default(),
        has_dependencies: records.iter().any(|record| record.has(Field::BlockedBy)),
        ..Backlog::default()
    };
    for ((canonical, record), place) in list(take(&mut prd, "userStories")).zip(records).zip(places) {
        backlog.push(story(canonical, record, json, faults), place);
    }
    links::resolve(&mut backlog.stories, records, faults);
    faults.extend(warnings::mixed_priorities(&backlog.stories, records));
    faults.extend(warnings::unknown_statuses(&backlog.document.places, records));
    top.iter().chain(records).for_each(|record| warnings::misspellings(record, faults));
    backlog
}

/// Builds a story from its canonical form. It takes what it can from one that the schema refused, so that faults in the
/// links are reported at the same time.
fn story(mut canonical: Value, record: &Record, json: &str, faults: &mut Vec<Diagnostic>) -> Story {
    let mut field = |key| take(&mut canonical, key);
    let [id, title, description] =
        ["id", "title", "description"].map(|key| text(field(key)).unwrap_or_default());
    let key = match (record.text(Field::Id), record.text(Field::Title)) {
        (Some(_), _) => &id,
        // A title made from a description is cut short, and so may not be unique.
        (None, None) if !description.is_empty() => &description,
        (None, _) => &title,
    };
    Story {
        key: key.as_str().into(),
        id: id.into(),
        title,
        description,
        criteria: list(field("acceptanceCriteria")).filter_map(criterion).collect(),
        verify: list(field("verify")).filter_map(text).collect(),
        declared: canonical::declared(record),
        browser: evidence::browser_steps(record.object, faults),
        waives_proof: evidence::waives_proof(record.object),
        test_gate: evidence::test_gate(record.object),
        origin: evidence::origin(record.object),
        skip: record.text(Field::Status).and_then(reason_to_skip),
        priority: field("priority").as_f64(),
        human: field("type") == "HITL",
        done: field("passes") == true,
        model: text(field("model")),
        source: json[span(record.object)].to_owned(),
        ..Story::default()
    }
}

fn criterion(mut value: Value) -> Option<Criterion> {
    let command = text(take(&mut value, "testCommand"));
    Some(Criterion { text: text(if value.is_object() { take(&mut value, "text") } else { value })?, command })
}

fn take(object: &mut Value, key: &str) -> Value {
    object.get_mut(key).map(Value::take).unwrap_or_default()
}

fn text(value: Value) -> Option<String> {
    if let Value::String(text) = value { Some(text) } else { None }
}

fn list(value: Value) -> impl Iterator<Item = Value> {
    if let Value::Array(items) = value { items } else { Vec::new() }.into_iter()
}

impl<'a> PrdObjects<'a> {
    fn of(root: &'a Node<'a>, faults: &mut Vec<Diagnostic>) -> Self {
        let top = unwrapped(root).map(|object| Glossary::new(TOP_KEYS).record(object, faults));
        let lists = match &top {
            Some(top) => story_list(top).map_or_else(|| phase_lists(top, faults), |list| vec![list]),
            None => objects(root).into_iter().collect(),
        };
        if lists.is_empty() {
            faults.push(no_stories(root, top.as_ref()));
        }
        let mut glossary = Glossary::new(STORY_KEYS);
        let mut stories = Vec::new();
        for node in lists.into_iter().flatten() {
            match node.as_object() {
                Some(object) => stories.push(glossary.record(object, faults)),
                None => faults.push(Diagnostic::new(span(node), "a story must be an object", example())),
            }
        }
        Self { top, stories }
    }
}

/// The object with the stories, which may be inside one other, as in `{"prd": {"userStories": []}}`.
fn unwrapped<'a>(root: &'a Node<'a>) -> Option<&'a Object<'a>> {
    let has_stories = |object: &&'a Object<'a>| {
        let record = Glossary::new(TOP_KEYS).record(object, &mut Vec::new());
        record.has(Field::Stories) || record.has(Field::Phases)
    };
    let root = root.as_object()?;
    let mut inner = root.properties.iter().filter_map(|member| member.value.as_object()).filter(has_stories);
    let only = if has_stories(&root) { None } else { inner.next().filter(|_| inner.next().is_none()) };
    Some(only.unwrap_or(root))
}

/// The elements of a list that has objects in it.
fn objects<'a>(node: &'a Node<'a>) -> Option<&'a [Node<'a>]> {
    Some(node.as_array()?.elements.as_slice())
        .filter(|list| list.iter().any(|item| item.as_object().is_some()))
}

fn story_list<'a>(record: &Record<'a>) -> Option<&'a [Node<'a>]> {
    record.values(Field::Stories).find_map(objects)
}

fn phase_lists<'a>(top: &Record<'a>, faults: &mut Vec<Diagnostic>) -> Vec<&'a [Node<'a>]> {
    let phases: Vec<&Node> = match top.values(Field::Phases).next() {
        Some(Node::Object(named)) => named.properties.iter().map(|phase| &phase.value).collect(),
        Some(Node::Array(list)) => list.elements.iter().collect(),
        _ => Vec::new(),
    };
    let mut glossary = Glossary::new(TOP_KEYS);
    let stories = |phase: &'a Node<'a>| match phase {
        Node::Object(object) => story_list(&glossary.record(object, faults)),
        _ => objects(phase),
    };
    phases.into_iter().filter_map(stories).collect()
}

fn example() -> String {
    format!("write each story like {STORY_EXAMPLE}")
}

/// The fault that says why no story was found: an empty list, the wrong type, or a list under a key that is not read.
fn no_stories(root: &Node, top: Option<&Record>) -> Diagnostic {
    let given = top.and_then(|top| top.all(Field::Stories).next());
    let (at, problem, fix) = match (given, root) {
        (Some(ObjectProp { name, value, .. }), _) => (span(value), describe(name.as_str(), value), example()),
        (None, Node::Object(_)) => match likely_list(root, 3) {
            Some(ObjectProp { name, .. }) => (
                span(name),
                format!("the list `{}` is not where stories are read from", name.as_str()),
                "if these are the stories, put them under a top-level `userStories`".to_owned(),
            ),
            None => (
                span(root),
                format!("it has none of {}", STORY_LISTS.join(", ")),
                format!(r#"add "userStories": [{STORY_EXAMPLE}]"#),
            ),
        },
        (None, _) => (span(root), describe("the file", root), example()),
    };
    Diagnostic::new(at, format!("the PRD has no stories: {problem}"), fix)
}

fn describe(name: &str, node: &Node) -> String {
    match node.as_array() {
        Some(list) if list.elements.is_empty() => format!("{name} is an empty list"),
        _ => format!("{name} is not a list of objects"),
    }
}

/// The shallowest key that holds a list of objects.
fn likely_list<'a>(node: &'a Node<'a>, depth: usize) -> Option<&'a ObjectProp<'a>> {
    let mut members = node.as_object().filter(|_| depth > 0)?.properties.iter();
    let here = members.clone().find(|member| objects(&member.value).is_some());
    here.or_else(|| members.find_map(|member| likely_list(&member.value, depth - 1)))
}
