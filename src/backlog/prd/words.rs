//! A PRD's JSON as text that a model reads well: paragraphs and lists, with no quotes or escapes.

use jsonc_parser::ast::{Object, Value as Node};

use super::dialect::{self, Field, Glossary, STORY_KEYS};
use super::syntax::{self, span};

/// The top-level keys whose values hold for every story, each with the words that go before its items.
const GROUND_RULES: &[(&[&str], &str)] = &[
    (&["groundRules", "rules", "constraints", "conventions", "guidelines"], ""),
    (&["nonGoals", "outOfScope"], "Out of scope: "),
];

pub fn ground_rules(json: &str, top: &Object) -> Vec<String> {
    let mut rules = Vec::new();
    for property in &top.properties {
        let known = GROUND_RULES.iter().find(|(keys, _)| dialect::is_any(property.name.as_str(), keys));
        let Some((_, lead)) = known else { continue };
        let texts = syntax::items(&property.value).iter().map(|item| as_text(json, item));
        rules.extend(texts.filter(|text| !text.is_empty()).map(|text| format!("{lead}{text}")));
    }
    rules
}

/// A story's other keys, such as `notes`, as text. Values that are among the `told` texts are left out. Returns `None`
/// if `json` is not a JSON object.
pub fn other_keys(json: &str, told: &[&str]) -> Option<Vec<String>> {
    let root = syntax::parse(json).ok()?;
    let record = Glossary::new(STORY_KEYS).record(root.as_object()?, &mut Vec::new());
    let is_ours = |field| {
        use Field::{BlockedBy, Done, Model, Priority, Status, Verify};
        matches!(field, BlockedBy | Done | Model | Priority | Status | Verify)
    };
    let others = record.object.properties.iter().filter_map(|property| {
        let known = record.entries.iter().find(|(_, known)| std::ptr::eq(*known, property));
        let text = as_text(json, &property.value);
        let is_told = known.is_some_and(|(alias, _)| is_ours(alias.field))
            || ["", "AFK", "HITL"].iter().chain(told).any(|it| *it == text);
        (!is_told).then(|| labelled(property.name.as_str(), &text))
    });
    Some(others.collect())
}

fn as_text(json: &str, node: &Node) -> String {
    let lines: Vec<String> = match node {
        Node::NullKeyword(_) => Vec::new(),
        Node::StringLit(text) => vec![text.value.trim().to_owned()],
        Node::NumberLit(_) | Node::BooleanLit(_) => vec![json[span(node)].to_owned()],
        Node::Array(list) => list.elements.iter().map(|element| item(&as_text(json, element))).collect(),
        Node::Object(object) => {
            object.properties.iter().map(|it| labelled(it.name.as_str(), &as_text(json, &it.value))).collect()
        }
    };
    lines.join("\n")
}

pub fn item(text: &str) -> String {
    format!("- {}", text.replace('\n', "\n  "))
}

fn labelled(key: &str, text: &str) -> String {
    match text.contains('\n') || text.starts_with("- ") {
        true => format!("{key}:\n  {}", text.replace('\n', "\n  ")),
        false => format!("{key}: {text}"),
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use crate::backlog::{Backlog, Format};

    #[test]
    fn a_story_and_its_rules_read_as_text() {
        let prd = r#"{"constraints": "No \"new\" crates", "non_goals": ["Colours"], "stories": [{
            "id": "A", "title": "Tags", "description": "One.\n\nTwo.", "criteria": ["a\nb"], "passes": false,
            "notes": "", "files": ["x.rs"], "owner": {"team": "web"}}]}"#;
        let backlog = Backlog::parse(&Format::Prd, Path::new("prd.json"), prd.as_bytes()).unwrap();
        assert_eq!(backlog.ground_rules, ["No \"new\" crates", "Out of scope: Colours"]);
        assert_eq!(
            backlog.stories[0].as_text(),
            "Tags\n\nOne.\n\nTwo.\n\nAcceptance criteria:\n- a\n  b\n\nfiles:\n  - x.rs\n\nowner: team: web"
        );
    }
}
