//! Faults between stories: duplicate ids, unknown blockers, cycles and misspelt dependency keys.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;

use super::canonical::blocker_name;
use super::dialect::{self, Field, NO_BLOCKER, Record};
use super::syntax::{items, span};
use crate::backlog::Story;
use crate::base::diagnostic::Diagnostic;
use crate::base::text;

/// Looking for a similar id reads every id, so only this many faults get a suggestion.
const MOST_SUGGESTIONS: usize = 20;
/// How many stories of a cycle are named.
const CYCLE_SHOWN: usize = 12;

/// The index of a blocker, and where the file names it.
type Edge = (usize, Range<usize>);

/// Checks the links, and fills in each story's blockers with the ids that they have in the backlog.
pub fn resolve(stories: &mut [Story], records: &[Record], faults: &mut Vec<Diagnostic>) {
    let edges = edges(stories, records, faults);
    cycles(stories, &edges, faults);
    for (index, edges) in edges.iter().enumerate() {
        stories[index].blocked_by = edges.iter().map(|(blocker, _)| stories[*blocker].id.clone()).collect();
    }
}

fn edges(stories: &[Story], records: &[Record], faults: &mut Vec<Diagnostic>) -> Vec<Vec<Edge>> {
    let ids = unique_ids(stories, records, faults);
    let others = LazyCell::new(|| other_names(stories));
    let one = |name: &str| ids.get(name).copied().or_else(|| *others.get(&normalized(name))?);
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
                let key = property.name.as_str();
                let meant = alias.name;
                let message =
                    format!("`{key}` looks like a misspelling of `{meant}`, so {} would not wait", story.id);
                faults.push(Diagnostic::new(
                    span(&property.name),
                    message,
                    format!("rename it to `{meant}`"),
                ));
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
    faults: &mut Vec<Diagnostic>,
) -> HashMap<&'a str, usize> {
    let mut ids = HashMap::with_capacity(stories.len());
    for (index, (story, record)) in stories.iter().zip(records).enumerate() {
        let first = *ids.entry(&*story.id).or_insert(index);
        if first != index && !story.id.is_empty() {
            let at = record.values(Field::Id).next().map_or(span(record.object), span);
            let message = format!("duplicate id {}: story {} has it too", story.id, first + 1);
            faults.push(Diagnostic::new(at, message, "give each story an id of its own"));
        }
    }
    ids
}

fn normalized(name: &str) -> String {
    name.trim_start_matches('#').to_lowercase()
}

/// The other names for a story: its id in any case, and its title. A name that two stories share stands for neither.
fn other_names(stories: &[Story]) -> HashMap<String, Option<usize>> {
    let mut names = HashMap::new();
    for (index, story) in stories.iter().enumerate() {
        for name in [&*story.id, &story.title] {
            let meant = names.entry(normalized(name)).or_insert(Some(index));
            *meant = meant.filter(|other| *other == index);
        }
    }
    names
}

fn unknown_blocker(story: &Story, name: &str, at: Range<usize>, candidates: &[Story]) -> Diagnostic {
    let ids = candidates.iter().map(|other| &*other.id).filter(|id| story.id != *id);
    let fix = match text::nearest(name, ids) {
        Some(near) => format!("did you mean {near}? If not, remove it"),
        None => "name a story of this PRD by its id, or remove it".to_owned(),
    };
    Diagnostic::new(
        at,
        format!("unknown blocker: {} depends on `{name}`, which is not in this PRD", story.id),
        fix,
    )
}

/// Reports one cycle for each group of stories that all wait for each other.
fn cycles(stories: &[Story], edges: &[Vec<Edge>], faults: &mut Vec<Diagnostic>) {
    let links = edges.iter().enumerate().flat_map(|(story, all)| all.iter().map(move |edge| (story, edge.0)));
    let graph = DiGraph::<(), (), usize>::from_edges(links);
    // petgraph's Tarjan algorithm recurses, and a long chain of stories could overflow the stack. Kosaraju's does not.
    for group in kosaraju_scc(&graph) {
        let group = group.iter().map(|node| node.index()).collect();
        let Some((cycle, at)) = cycle_within(&group, edges) else { continue };
        let mut ids: Vec<&str> = cycle.iter().take(CYCLE_SHOWN).map(|index| &*stories[*index].id).collect();
        if cycle.len() > CYCLE_SHOWN {
            ids.push("…");
        }
        let message = format!("dependency cycle: {} -> {}", ids.join(" -> "), ids[0]);
        faults.push(Diagnostic::new(at, message, "remove one of these dependencies"));
    }
}

/// The stories of a cycle in the group, and where the file names the blocker that closes it.
fn cycle_within(group: &HashSet<usize>, edges: &[Vec<Edge>]) -> Option<(Vec<usize>, Range<usize>)> {
    let mut story = *group.iter().min()?;
    let mut path = Vec::new();
    let mut places = HashMap::new();
    loop {
        let (blocker, at) = edges[story].iter().find(|(blocker, _)| group.contains(blocker))?;
        places.insert(story, path.len());
        path.push(story);
        if let Some(place) = places.get(blocker) {
            return Some((path.split_off(*place), at.clone()));
        }
        story = *blocker;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn messages(blockers: &[Vec<usize>]) -> Vec<String> {
        let story = |index: usize| Story { id: index.to_string().into(), ..Story::default() };
        let stories: Vec<Story> = (0..blockers.len()).map(story).collect();
        let edges: Vec<Vec<Edge>> =
            blockers.iter().map(|all| all.iter().map(|blocker| (*blocker, 0..0)).collect()).collect();
        let mut faults = Vec::new();
        cycles(&stories, &edges, &mut faults);
        let mut messages: Vec<String> = faults.into_iter().map(|fault| fault.message).collect();
        messages.sort();
        messages
    }

    #[test]
    fn a_cycle_names_only_its_own_stories() {
        let found = messages(&[vec![1], vec![2], vec![1, 4], vec![3], vec![], vec![]]);
        assert_eq!(found, ["dependency cycle: 1 -> 2 -> 1", "dependency cycle: 3 -> 3"]);
    }

    #[test]
    fn a_very_long_chain_fits_the_stack() {
        let mut chain: Vec<Vec<usize>> = (1..100_000).map(|next| vec![next]).chain([vec![]]).collect();
        assert!(messages(&chain).is_empty());
        chain[99_999].push(0);
        assert!(matches!(&messages(&chain)[..], [only] if only.ends_with("-> 11 -> … -> 0")));
    }
}
