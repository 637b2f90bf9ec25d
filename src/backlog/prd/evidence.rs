//! A story's `proof`, `failingTests`, `browser` and `source` keys. A PRD may use those names for something else, so a
//! value of another shape is treated as an unknown key.

use jsonc_parser::ast::{Object, Value as Node};
use serde_json::Value;

use super::syntax::{span, stand_in};
use crate::backlog::{BrowserStep, TestGate};
use crate::base::diagnostic::Diagnostic;

pub fn waives_proof(story: &Object) -> bool {
    story.get_boolean("proof").is_some_and(|proof| !proof.value)
}

pub fn test_gate(story: &Object) -> TestGate {
    match story.get_boolean("failingTests") {
        Some(key) if key.value => TestGate::Later,
        _ => TestGate::Usual,
    }
}

/// A `source` that is the address of an issue or a pull request, or of a part of one.
pub fn origin(story: &Object) -> Option<String> {
    let address = story.get_string("source")?.value.trim();
    let url = url::Url::parse(address).ok().filter(|url| url.scheme().starts_with("http"))?;
    let segments: Vec<&str> = url.path_segments()?.collect();
    let is_numbered = |pair: &[&str]| ["issues", "pull"].contains(&pair[0]) && pair[1].parse::<u64>().is_ok();
    segments.windows(2).any(is_numbered).then(|| address.to_owned())
}

pub fn browser_steps(story: &Object, faults: &mut Vec<Diagnostic>) -> Vec<BrowserStep> {
    let items = story.get_array("browser").map_or(&[][..], |list| &list.elements);
    let steps: Vec<_> = items.iter().map(step).collect();
    if let Some(index) = steps.iter().position(Option::is_none).filter(|_| steps.iter().any(Option::is_some))
    {
        let message = "this is not a browser step, so none of the story's steps is played";
        faults.push(
            Diagnostic::new(span(&items[index]), message, format!("write {}", BrowserStep::FORMS)).warning(),
        );
    }
    steps.into_iter().collect::<Option<_>>().unwrap_or_default()
}

fn step(node: &Node) -> Option<BrowserStep> {
    let value = |node: &Node| {
        node.as_array().map_or(stand_in(node), |list| list.elements.iter().map(stand_in).collect())
    };
    let fields = node
        .as_object()?
        .properties
        .iter()
        .map(|field| (field.name.as_str().to_owned(), value(&field.value)));
    BrowserStep::read(Value::Object(fields.collect()))
}
