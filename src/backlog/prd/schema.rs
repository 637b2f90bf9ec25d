//! Holding the canonical form to the schema, with each error put back where the file has it.

use std::sync::LazyLock;

use jsonc_parser::ast::Value as Node;
use jsonschema::{ValidationError, Validator};
use serde_json::Value;

use super::Outline;
use super::dialect::Record;
use super::syntax::{self, span};
use crate::backlog::PRD_SCHEMA;
use crate::base::diagnostic::Fault;
use crate::base::text;

/// Far more than are shown.
const MOST_ERRORS: usize = 1000;

/// By canonical key: what the value must be, and an example.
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

pub fn check(canonical: &Value, outline: &Outline, faults: &mut Vec<Fault>) {
    if !VALIDATOR.is_valid(canonical) {
        faults
            .extend(VALIDATOR.iter_errors(canonical).take(MOST_ERRORS).map(|error| locate(&error, outline)));
    }
}

fn locate(error: &ValidationError, outline: &Outline) -> Fault {
    let path: Vec<&str> = error.instance_path().as_str().split('/').skip(1).collect();
    let story = path.get(1).and_then(|index| outline.stories.get(index.parse::<usize>().ok()?));
    let located = match (path.as_slice(), story) {
        (["userStories", _], Some(story)) => {
            let fix = r#"add "title": "What to build""#;
            Some(Fault::new(span(story.object), "this story has no title, description or criteria", fix))
        }
        (["userStories", _, key, rest @ ..], Some(story)) => wrong_value(error, story, key, rest),
        ([key, rest @ ..], _) => outline.top.as_ref().and_then(|top| wrong_value(error, top, key, rest)),
        _ => None,
    };
    located.unwrap_or_else(|| {
        let at = story.map_or(0..0, |story| span(story.object));
        Fault::new(at, error.to_string(), "compare it with `ralph-flow schema`")
    })
}

fn wrong_value(error: &ValidationError, record: &Record, key: &str, rest: &[&str]) -> Option<Fault> {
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
    Some(Fault::new(
        span(element.filter(is_culprit).unwrap_or(&property.value)),
        format!("`{name}` must be {expected}, but has {found}"),
        format!(r#"for example, "{name}": {example}"#),
    ))
}
