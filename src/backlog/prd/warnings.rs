//! What the schema allows but is probably not what the author meant.

use std::collections::HashSet;

use super::canonical;
use super::dialect::{self, AliasedProperty, Field, HUMAN_TYPES, Record};
use super::marker::STATUS;
use super::syntax::{items, span, string};
use crate::backlog::Story;
use crate::backlog::document::Place;
use crate::backlog::status::Status;
use crate::base::diagnostic::Diagnostic;

/// The fields whose key is worth a warning if misspelt, since losing them weakens the checks, or repeats or reorders
/// work.
const WORTH_A_WARNING: &[Field] =
    &[Field::Criteria, Field::Verify, Field::Done, Field::Priority, Field::Branch];

/// Reports misspelt keys and values. Misspelt dependency keys are reported in `links`.
pub fn misspellings(record: &Record, faults: &mut Vec<Diagnostic>) {
    for node in record.values(Field::Type).flat_map(items) {
        let is_near = |kind: &&str| dialect::near_miss(&kind.replace('.', ""), &["HITL"]).is_some();
        if let Some(kind) = string(node).filter(|kind| !dialect::is_any(kind, HUMAN_TYPES)).filter(is_near) {
            let message = format!("type `{kind}` looks like a misspelling of `HITL`");
            faults.push(Diagnostic::new(
                span(node),
                message,
                "write `HITL` if it needs a person, otherwise `AFK`",
            ));
        }
    }
    for entry @ (alias, property) in &record.near_misses {
        if alias.field == Field::Type
            && string(&property.value).is_some_and(|v| dialect::is_any(v, HUMAN_TYPES))
        {
            faults.push(misspelt_key(entry));
        } else if WORTH_A_WARNING.contains(&alias.field) && !record.has(alias.field) {
            faults.push(misspelt_key(entry).warning());
        }
    }
}

fn misspelt_key((alias, property): &AliasedProperty) -> Diagnostic {
    let message = format!("`{}` looks like a misspelling of `{}`", property.name.as_str(), alias.name);
    Diagnostic::new(
        span(&property.name),
        message,
        format!("rename it to `{}`, or it has no effect", alias.name),
    )
}

/// Warns once of each unknown status, such as `closed` or `pass`, which may or may not mean that the work is finished.
pub fn unknown_statuses(places: &[Place], records: &[Record]) -> Vec<Diagnostic> {
    let by_status =
        places.iter().zip(records).filter(|(place, _)| place.marker(STATUS).is_some_and(|it| it.decides));
    let statuses = by_status.flat_map(|(_, record)| record.values(Field::Status));
    let mut seen = HashSet::from([""]);
    let unknown = |node| {
        let word = string(node).filter(|word| seen.insert(word) && Status::of(word) == Status::Unknown)?;
        let fix = "write `done` if it is, or `cancelled` to skip the story";
        Some(Diagnostic::new(span(node), format!("status `{word}` counts as not done"), fix).warning())
    };
    statuses.filter_map(unknown).collect()
}

/// Refuses a mix of numbers and words as the priorities of open stories, since nothing tells whether 2 comes before
/// `high`.
pub fn mixed_priorities(stories: &[Story], records: &[Record]) -> Option<Diagnostic> {
    let open = stories.iter().zip(records).filter(|(story, _)| !story.done && story.priority.is_some());
    let mut priorities =
        open.filter_map(|(story, record)| Some((story, record.values(Field::Priority).next()?)));
    let (first, first_node) = priorities.next()?;
    let is_number = canonical::number(first_node).is_some();
    let (other, node) = priorities.find(|(_, node)| canonical::number(node).is_some() != is_number)?;
    let (number, word) = if is_number { (&first.id, &other.id) } else { (&other.id, &first.id) };
    let message =
        format!("ambiguous priority: numbers ({number}) are mixed with words ({word}) among open stories");
    Some(Diagnostic::new(span(node), message, "use only numbers or only words"))
}
