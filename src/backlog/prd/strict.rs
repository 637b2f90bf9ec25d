//! The house rules that `validate --strict` adds.

use std::collections::HashSet;

use jsonc_parser::ast::Value as Node;

use super::dialect::{self, Field, Record, TEXT_KEYS};
use super::syntax::{self, items, span, string};
use super::{PrdObjects, canonical};
use crate::base::diagnostic::Diagnostic;

pub const TYPECHECK: &str = "Typecheck passes";

struct KeyRule {
    field: Field,
    key: &'static str,
    is_required: bool,
    holds: fn(&Node) -> bool,
    /// The words that complete the message "`key` must ...".
    demand: &'static str,
    example: &'static str,
}

impl KeyRule {
    const fn new(
        field: Field,
        key: &'static str,
        holds: fn(&Node) -> bool,
        demand: &'static str,
        example: &'static str,
    ) -> Self {
        Self { field, key, is_required: true, holds, demand, example }
    }

    const fn optional(self) -> Self {
        Self { is_required: false, ..self }
    }
}

#[rustfmt::skip]
const TOP_RULES: &[KeyRule] = &[
    KeyRule::new(Field::Project, "project", is_text, "be a name", r#""Shop""#),
    KeyRule::new(Field::Branch, "branchName", is_house_branch, "start with `ralph/`", r#""ralph/my-feature""#),
    KeyRule::new(Field::Description, "description", is_text, "be a sentence", r#""Add tags""#).optional(),
    KeyRule::new(Field::Stories, "userStories", is_list, "be a list", "[...]"),
];

#[rustfmt::skip]
const STORY_RULES: &[KeyRule] = &[
    KeyRule::new(Field::Id, "id", |node| string(node).is_some_and(is_house_id), "have the form US-NNN", r#""US-001""#),
    KeyRule::new(Field::Title, "title", is_text, "be a few words", r#""Store tags""#),
    KeyRule::new(Field::Description, "description", is_text, "be a sentence", r#""As a user, I want ...""#),
    KeyRule::new(Field::Criteria, "acceptanceCriteria", has_typecheck, r#"include "Typecheck passes""#, r#"[..., "Typecheck passes"]"#),
    KeyRule::new(Field::Priority, "priority", |node| node.as_number_lit().is_some(), "be a number", "1"),
    KeyRule::new(Field::Done, "passes", |node| node.as_boolean_lit().is_some(), "be true or false", "false"),
    KeyRule::new(Field::Type, "type", |node| matches!(string(node), Some("AFK" | "HITL")), "be AFK or HITL", r#""AFK""#).optional(),
    KeyRule::new(Field::BlockedBy, "blockedBy", is_list, "be a list", "[]").optional(),
];

pub fn house_faults(text: &str) -> Vec<Diagnostic> {
    let json = syntax::unwrapped(text);
    let root = match syntax::parse(&json) {
        Ok(root) => root,
        Err(fault) => return vec![fault],
    };
    let objects = PrdObjects::of(&root, &mut Vec::new());
    let mut faults: Vec<Diagnostic> = match &objects.top {
        Some(top) => TOP_RULES.iter().flat_map(|rule| breaches(rule, top)).collect(),
        None => {
            let fix = r#"wrap it: {"project": ..., "branchName": "ralph/...", "userStories": [...]}"#;
            vec![Diagnostic::new(span(&root), "the stories must be under `userStories`", fix)]
        }
    };
    let mut priorities = HashSet::new();
    for story in &objects.stories {
        faults.extend(STORY_RULES.iter().flat_map(|rule| breaches(rule, story)));
        if let Some(node) = story.values(Field::Priority).next()
            && let Some(priority) = canonical::number(node)
            && !priorities.insert(priority.to_bits())
        {
            let message = format!("duplicate priority {priority}: an earlier story has it too");
            faults.push(Diagnostic::new(span(node), message, "give each story a priority of its own"));
        }
    }
    faults
}

fn breaches(
    KeyRule { field, key, is_required, holds, demand, example }: &KeyRule,
    record: &Record,
) -> Vec<Diagnostic> {
    let Some(property) = record.all(*field).next() else {
        let at = span(record.object);
        let missing =
            || Diagnostic::new(at, format!("`{key}` is missing"), format!(r#"add "{key}": {example}"#));
        return is_required.then(missing).into_iter().collect();
    };
    let mut faults = Vec::new();
    let name = property.name.as_str();
    if name != *key {
        let message = format!("`{name}` is not the canonical key");
        faults.push(Diagnostic::new(span(&property.name), message, format!("rename it to `{key}`")));
    }
    if !holds(&property.value) {
        let fix = format!(r#"for example, "{key}": {example}"#);
        faults.push(Diagnostic::new(span(&property.value), format!("`{key}` must {demand}"), fix));
    }
    faults
}

pub fn is_house_id(id: &str) -> bool {
    id.strip_prefix("US-")
        .is_some_and(|digits| digits.len() >= 3 && digits.bytes().all(|b| b.is_ascii_digit()))
}

pub fn is_typecheck(criterion: &str) -> bool {
    criterion.trim().trim_end_matches('.').eq_ignore_ascii_case(TYPECHECK)
}

fn is_text(node: &Node) -> bool {
    string(node).is_some_and(|text| !text.is_empty())
}

fn is_list(node: &Node) -> bool {
    node.as_array().is_some()
}

fn is_house_branch(node: &Node) -> bool {
    string(node).and_then(|branch| branch.strip_prefix("ralph/")).is_some_and(|name| !name.is_empty())
}

fn has_typecheck(node: &Node) -> bool {
    items(node).iter().any(|item| {
        let text = item.as_object().and_then(|object| dialect::member(object, TEXT_KEYS));
        string(text.unwrap_or(item)).is_some_and(is_typecheck)
    })
}
