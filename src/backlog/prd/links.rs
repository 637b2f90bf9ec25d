//! Faults between stories: duplicate ids, unknown blockers, cycles and misspelt dependency keys.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::ops::Range;

use super::canonical::blocker_name;
use super::dialect::{self, Field, NO_BLOCKER, Record};
use super::syntax::{items, span};
use crate::backlog::Story;
use crate::base::diagnostic::Fault;
use crate::base::text;

/// Looking for a near id reads every id, so only this many faults get one.
const MOST_SUGGESTIONS: usize = 20;
/// How many stories of a cycle are named.
const CYCLE_SHOWN: usize = 12;

/// The index of a blocker, and where the file names it.
type Edge = (usize, Range<usize>);

/// Checks the links, and fills in each story's blockers with the ids that they have in the backlog.
pub fn resolve(stories: &mut [Story], records: &[Record], faults: &mut Vec<Fault>) {
    let edges = edges(stories, records, faults);
    cycles(stories, &edges, faults);
    for (index, edges) in edges.iter().enumerate() {
        stories[index].blocked_by = edges.iter().map(|(blocker, _)| stories[*blocker].id.clone()).collect();
    }
}

fn edges(stories: &[Story], records: &[Record], faults: &mut Vec<Fault>) -> Vec<Vec<Edge>> {
    let ids = unique_ids(stories, records, faults);
    let others = LazyCell::new(|| other_names(stories));
    let one = |name: &str| ids.get(name).copied().or_else(|| *others.get(&loose(name))?);
    let named = |name: &str| -> Option<Vec<usize>> {
        one(name).map(|index| vec![index]).or_else(|| name.split(',').map(|part| one(part.trim())).collect())
    };
    let mut all = Vec::with_capacity(records.len());
    for (story, record) in stories.iter().zip(records) {
        let mut edges: Vec<Edge> = Vec::new();
        for node in record.values(Field::BlockedBy).flat_map(items) {
            let Some(name) = blocker_name(node).filter(|name| !dialect::is_any(name, NO_BLOCKER)) else {
                continue;
            };
            match named(name) {
                Some(blockers) => edges.extend(blockers.into_iter().map(|blocker| (blocker, span(node)))),
                None => {
                    let candidates = if faults.len() < MOST_SUGGESTIONS { stories } else { &[] };
                    faults.push(unknown_blocker(story, name, span(node), candidates));
                }
            }
        }
        for (alias, property) in
            record.near_misses.iter().filter(|(alias, _)| alias.field == Field::BlockedBy)
        {
            if items(&property.value).iter().filter_map(blocker_name).any(|name| named(name).is_some()) {
                let (key, meant) = (property.name.as_str(), alias.name);
                let message =
                    format!("`{key}` looks like a misspelling of `{meant}`, so {} would not wait", story.id);
                faults.push(Fault::new(span(&property.name), message, format!("rename it to `{meant}`")));
            }
        }
        edges.sort_by_key(|(blocker, _)| *blocker);
        edges.dedup_by_key(|(blocker, _)| *blocker);
        all.push(edges);
    }
    all
}

fn unique_ids<'a>(
    stories: &'a [Story],
    records: &[Record],
    faults: &mut Vec<Fault>,
) -> HashMap<&'a str, usize> {
    let mut ids = HashMap::with_capacity(stories.len());
    for (index, (story, record)) in stories.iter().zip(records).enumerate() {
        let first = *ids.entry(&*story.id).or_insert(index);
        if first != index && !story.id.is_empty() {
            let at = record.values(Field::Id).next().map_or(span(record.object), span);
            let message = format!("duplicate id {}: story {} has it too", story.id, first + 1);
            faults.push(Fault::new(at, message, "give each story an id of its own"));
        }
    }
    ids
}

fn loose(name: &str) -> String {
    name.trim_start_matches('#').to_lowercase()
}

/// Ids in any case, and titles. A name that two stories share stands for neither.
fn other_names(stories: &[Story]) -> HashMap<String, Option<usize>> {
    let mut names = HashMap::new();
    for (index, story) in stories.iter().enumerate() {
        for name in [&*story.id, &story.title] {
            let meant = names.entry(loose(name)).or_insert(Some(index));
            *meant = meant.filter(|other| *other == index);
        }
    }
    names
}

fn unknown_blocker(story: &Story, name: &str, at: Range<usize>, candidates: &[Story]) -> Fault {
    let ids = candidates.iter().map(|other| &*other.id).filter(|id| story.id != *id);
    let fix = match text::nearest(name, ids) {
        Some(near) => format!("did you mean {near}? If not, remove it"),
        None => "name a story of this PRD by its id, or remove it".to_owned(),
    };
    Fault::new(
        at,
        format!("unknown blocker: {} depends on `{name}`, which is not in this PRD", story.id),
        fix,
    )
}

#[derive(Clone, Copy)]
enum Visit {
    NotYet,
    /// At this depth of the current path.
    OnPath(usize),
    Finished,
}

/// A depth-first search with its own stack, since a chain may be as long as the backlog.
fn cycles(stories: &[Story], edges: &[Vec<Edge>], faults: &mut Vec<Fault>) {
    let mut visits = vec![Visit::NotYet; stories.len()];
    let mut path = Vec::new();
    for root in 0..stories.len() {
        if let Visit::NotYet = visits[root] {
            visits[root] = Visit::OnPath(0);
            path.push((root, edges[root].iter()));
        }
        while let Some((current, remaining)) = path.last_mut() {
            let Some((blocker, at)) = remaining.next() else {
                visits[*current] = Visit::Finished;
                path.pop();
                continue;
            };
            match visits[*blocker] {
                Visit::NotYet => {
                    visits[*blocker] = Visit::OnPath(path.len());
                    path.push((*blocker, edges[*blocker].iter()));
                }
                Visit::OnPath(depth) => {
                    let members = path[depth..].iter().map(|(index, _)| &*stories[*index].id);
                    let mut ids: Vec<&str> = members.take(CYCLE_SHOWN).collect();
                    ids.extend((path.len() - depth > CYCLE_SHOWN).then_some("…"));
                    let message = format!("dependency cycle: {} -> {}", ids.join(" -> "), ids[0]);
                    faults.push(Fault::new(at.clone(), message, "remove one of these dependencies"));
                }
                Visit::Finished => {}
            }
        }
    }
}
