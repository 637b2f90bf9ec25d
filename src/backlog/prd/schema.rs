//! Checking the canonical form against the schema, and locating each error in the file as it was written.

use std::sync::LazyLock;

use jsonc_parser::ast::Value as Node;
use jsonschema::{ValidationError, Validator};
use serde_json::Value;

use super::PrdObjects;
use super::dialect::Record;
use super::syntax::{self, span};
use crate::backlog::PRD_SCHEMA;
use crate::base::diagnostic::Diagnostic;
use crate::base::text;

/// How many schema errors are collected, which is far more than are shown.
const MOST_ERRORS: usize = 1000;

/// Each canonical key, with what its value must be and an example.
const EXPECTED: &[(&str, &str, &str)] = &[
    ("id", "a string or a number", r#""US-001""#),
    ("branchName", "a string", r#""ralph/my-feature""#),
    ("acceptanceCriteria", "a list of sentences", r#"["Typecheck passes"]"#),
    ("verify", "a command or a list of commands", r#"["npm test"]"#),
    ("priority", "a number, or a word such as P0, high, medium or low", "1"),
    ("blockedBy", "a list of story ids", r#"["US-001"]"#),
    ("passes", "true or false", "false"),
];

static VALIDATOR: LazyLock<Validator> = LazyLock::new(|| {
    let schema = serde_json::from_str(PRD_SCHEMA).expect("the built-in schema is JSON");
    jsonschema::draft7::new(&schema).expect("the built-in schema is valid")
});

pub fn check(canonical: &Value, objects: &PrdObjects, faults: &mut Vec<Diagnostic>) {
    if !VALIDATOR.is_valid(canonical) {
        faults
            .extend(VALIDATOR.iter_errors(canonical).take(MOST_ERRORS).map(|error| locate(&error, objects)));
    }
}

fn locate(error: &ValidationError, objects: &PrdObjects) -> Diagnostic {
    let path: Vec<&str> = error.instance_path().as_str().split('/').skip(1).collect();
    let story = path.get(1).and_then(|index| objects.stories.get(index.parse::<usize>().ok()?));
    let located = match (path.as_slice(), story) {
        (["userStories", _], Some(story)) => {
            let fix = r#"add "title": "What to build""#;
            Some(Diagnostic::new(span(story.object), "this story has no title, description or criteria", fix))
        }
        (["userStories", _, key, rest @ ..], Some(story)) => wrong_value(error, story, key, rest),
        ([key, rest @ ..], _) => objects.top.as_ref().and_then(|top| wrong_value(error, top, key, rest)),
        _ => None,
    };
    located.unwrap_or_else(|| {
        let at = story.map_or(0..0, |story| span(story.object));
        Diagnostic::new(at, error.to_string(), "compare it with `ralph-flow schema`")
    })
}

fn wrong_value(error: &ValidationError, record: &Record, key: &str, rest: &[&str]) -> Option<Diagnostic> {
    let (_, expected, example) = EXPECTED.iter().find(|(known, ..)| *known == key)?;
    let (_, property) = record.entries.iter().find(|(alias, _)| alias.canonical == key)?;
    let is_culprit = |node: &&Node| syntax::stand_in(node) == **error.instance();
    let element =
        rest.first().and_then(|index| syntax::items(&property.value).get(index.parse::<usize>().ok()?));
    let found = match error.instance().as_ref() {
        Value::Array(_) => "a list".to_owned(),
        Value::Object(_) => "an object".to_owned(),
        other => text::one_line(&other.to_string(), 60),
    };
    let name = property.name.as_str();
    Some(Diagnostic::new(
        span(element.filter(is_culprit).unwrap_or(&property.value)),
        format!("`{name}` must be {expected}, but has {found}"),
        format!(r#"for example, "{name}": {example}"#),
    ))
}
