//! Rewriting any dialect of PRD in the canonical form. A value that can't be rewritten is left for the schema to
//! refuse.

use jsonc_parser::ast::{Object, Value as Node};
use serde_json::{Map, Value, json};

use super::dialect::{self, COMMAND_KEYS, Field, HUMAN_TYPES, NO_BLOCKER, Record, TEXT_KEYS};
use super::syntax::{self, items, scalar, stand_in, string};
use crate::base::markdown::{self, LineKind};
use crate::base::text;

/// How much of a description stands in for a missing title.
const TITLE_LENGTH: usize = 120;

pub fn top(record: &Record) -> Map<String, Value> {
    let project = record.values(Field::Project).find_map(|node| match node {
        Node::Object(object) => dialect::member(object, &["name", "title"]).and_then(scalar),
        _ => scalar(node),
    });
    let branch = record.values(Field::Branch).next().map(text_or_stand_in);
    object([
        ("project", project.map(Value::from)),
        ("description", description(record).map(Value::from)),
        ("branchName", branch.filter(|branch| branch != "")),
        ("verify", verify(record)),
    ])
}

/// One story in the canonical form. `done` is what the story's markers say.
pub fn story(record: &Record, number: usize, done: Value) -> Value {
    let id = match record.values(Field::Id).map(text_or_stand_in).find(|id| id != "") {
        Some(id) => id,
        None => format!("#{number}").into(),
    };
    let description = description(record);
    let criteria = record.values(Field::Criteria).map(criteria).find(|list| !list.is_empty());
    let title = record.text(Field::Title).map(str::to_owned).or_else(|| {
        let first_criterion = criteria.as_ref().and_then(|list| list[0].as_str());
        let words = description.as_deref().or(first_criterion).or(record.text(Field::Id))?;
        // A story with no id is known by its title, so the title must not vary with which secrets are masked.
        Some(text::unmasked_one_line(words, TITLE_LENGTH))
    });
    // Nothing depends on the priority of finished work, so an odd one is no fault.
    let priority = record.values(Field::Priority).next().and_then(priority);
    let priority = priority.filter(|priority| priority.is_number() || done != true);
    let blockers: Vec<Value> = record.values(Field::BlockedBy).flat_map(items).filter_map(blocker).collect();
    Value::Object(object([
        ("id", Some(id)),
        ("title", title.map(Value::from)),
        ("description", description.map(Value::from)),
        ("acceptanceCriteria", criteria.map(Value::from)),
        ("verify", verify(record)),
        ("priority", priority),
        ("type", record.values(Field::Type).next().map(kind)),
        ("blockedBy", (!blockers.is_empty()).then(|| blockers.into())),
        ("passes", Some(done)),
        ("model", record.text(Field::Model).map(Value::from)),
    ]))
}

fn object<const N: usize>(members: [(&str, Option<Value>); N]) -> Map<String, Value> {
    let mut map = Map::with_capacity(N);
    map.extend(members.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))));
    map
}

fn text_or_stand_in(node: &Node) -> Value {
    scalar(node).map_or_else(|| stand_in(node), Value::from)
}

fn description(record: &Record) -> Option<String> {
    record.values(Field::Description).map(|node| strings(node, &[]).join("\n")).find(|text| !text.is_empty())
}

/// The strings under the keys that other dialects use for commands, such as `testCommands`.
pub fn declared(record: &Record) -> Vec<String> {
    record.values(Field::Declared).flat_map(|node| strings(node, COMMAND_KEYS)).map(str::to_owned).collect()
}

/// Every string in a value. Of an object with one of the `preferred` keys, only that member counts.
fn strings<'a>(node: &'a Node<'a>, preferred: &[&str]) -> Vec<&'a str> {
    match node {
        Node::Array(array) => array.elements.iter().flat_map(|item| strings(item, preferred)).collect(),
        Node::Object(object) => match dialect::member(object, preferred) {
            Some(member) => strings(member, preferred),
            None => object.properties.iter().flat_map(|member| strings(&member.value, preferred)).collect(),
        },
        _ => string(node).filter(|text| !text.is_empty()).into_iter().collect(),
    }
}

fn verify(record: &Record) -> Option<Value> {
    let given = items(record.values(Field::Verify).next()?).iter();
    Some(given.filter(|node| !syntax::is_null(node) && string(node) != Some("")).map(stand_in).collect())
}

fn criteria(node: &Node) -> Vec<Value> {
    let mut list = Vec::new();
    match string(node) {
        Some(text) => list.extend(bullets(text).unwrap_or_else(|| vec![text]).into_iter().map(Value::from)),
        None => add_criteria(node, &mut list),
    }
    list
}

/// The items of a string that is a Markdown list and nothing else.
fn bullets(text: &str) -> Option<Vec<&str>> {
    let lines = markdown::lines(text).into_iter().filter(|line| !line.text.is_empty());
    lines.map(|line| matches!(line.kind, LineKind::Item(_)).then(|| line.words())).collect()
}

fn add_criteria(node: &Node, list: &mut Vec<Value>) {
    match node {
        Node::NullKeyword(_) => {}
        Node::StringLit(_) => list.extend(string(node).filter(|text| !text.is_empty()).map(Value::from)),
        Node::Array(array) => array.elements.iter().for_each(|item| add_criteria(item, list)),
        Node::Object(object) => add_criterion_object(object, list),
        _ => list.push(stand_in(node)),
    }
}

fn add_criterion_object(object: &Object, list: &mut Vec<Value>) {
    let text_of = |keys| dialect::member(object, keys).and_then(string).filter(|text| !text.is_empty());
    match (text_of(TEXT_KEYS), text_of(COMMAND_KEYS)) {
        (text, Some(command)) => {
            list.push(json!({ "text": text.unwrap_or(command), "testCommand": command }))
        }
        (Some(text), None) => list.push(text.into()),
        // The object holds clauses such as given, when and then, or else lists of criteria under headings.
        (None, None) => {
            let members = object.properties.iter().map(|member| (member.name.as_str(), &member.value));
            let clauses: Vec<String> = (members.clone())
                .filter(|(key, _)| !dialect::is_any(key, &["id", "status"]))
                .filter_map(|(key, value)| Some(format!("{key}: {}", string(value)?)))
                .collect();
            if !clauses.is_empty() {
                list.push(clauses.join("; ").into());
            }
            let nested = members.filter(|(_, value)| matches!(value, Node::Array(_) | Node::Object(_)));
            nested.for_each(|(_, value)| add_criteria(value, list));
        }
    }
}

/// A number, quoted or not.
pub fn number(node: &Node) -> Option<f64> {
    scalar(node)?.parse().ok().filter(|number: &f64| number.is_finite())
}

fn priority(node: &Node) -> Option<Value> {
    let rank = number(node).or_else(|| string(node).and_then(dialect::priority_rank));
    (string(node) != Some("")).then(|| rank.map_or_else(|| stand_in(node), Value::from))
}

fn kind(node: &Node) -> Value {
    let is_human = strings(node, &[]).iter().any(|kind| dialect::is_any(kind, HUMAN_TYPES));
    (if is_human { "HITL" } else { "AFK" }).into()
}

/// The id in one entry of a dependency list.
pub fn blocker_name<'a>(node: &'a Node<'a>) -> Option<&'a str> {
    scalar(node.as_object().and_then(|object| dialect::member(object, &["id"])).unwrap_or(node))
}

fn blocker(node: &Node) -> Option<Value> {
    match blocker_name(node) {
        Some(name) => (!dialect::is_any(name, NO_BLOCKER)).then(|| name.into()),
        None => (!syntax::is_null(node)).then(|| stand_in(node)),
    }
}
