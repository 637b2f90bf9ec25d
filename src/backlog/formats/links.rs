//! Resolving ids and blockers in other tools' backlogs. Those tools put up with faults in them, so a fault gives a
//! notice and not an error.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;

use crate::backlog::{Backlog, StoryId};
use crate::base::text;

const RANGE_WORDS: &[&str] = &[" through ", " thru ", " to ", "...", "..", "…", "–", "—", "~", "-"];

/// The places from the first to the last story of a range such as `T001 through T003`.
pub fn range(words: &str, place_of: impl Fn(&str) -> Option<usize>) -> Option<RangeInclusive<usize>> {
    let words = text::head(words, 200);
    let mut cuts = RANGE_WORDS.iter().flat_map(|word| words.match_indices(word));
    cuts.find_map(|(at, word)| {
        let first = words[..at].trim();
        let last = words[at + word.len()..].trim();
        // The second id may leave out the prefix, as in `T001-003`.
        let prefixed = format!("{}{last}", first.trim_end_matches(|c: char| c.is_ascii_digit()));
        Some(place_of(first)?..=place_of(&prefixed).or_else(|| place_of(last))?)
    })
}

/// Makes the ids unique, and spells each blocker as its story's id is spelt. Missing blockers and cycles get a notice.
pub fn resolve(backlog: &mut Backlog) {
    let mut places: HashMap<String, usize> = HashMap::new();
    let mut repeats: HashMap<String, usize> = HashMap::new();
    for place in 0..backlog.stories.len() {
        while places.contains_key(&backlog.stories[place].id.to_lowercase()) {
            let id = backlog.stories[place].id.clone();
            let count = repeats.entry(id.to_lowercase()).and_modify(|count| *count += 1).or_insert(2);
            let renamed = format!("{id}~{count}");
            if backlog.stories[place].is_open() {
                backlog.notice("These tasks repeat an earlier one's id, so they go by another", &renamed);
            }
            backlog.stories[place].id = renamed.into();
        }
        places.insert(backlog.stories[place].id.to_lowercase(), place);
    }

    let mut links = Vec::new();
    for place in 0..backlog.stories.len() {
        let story = &mut backlog.stories[place];
        let (names, id, is_open) = (std::mem::take(&mut story.blocked_by), story.id.clone(), story.is_open());
        let mut seen = HashSet::from([id.to_lowercase()]);
        for name in names.into_iter().filter(|name| seen.insert(name.to_lowercase())) {
            let blocker = places.get(&name.to_lowercase()).copied();
            match blocker {
                Some(blocker) if is_open => links.push((place, blocker)),
                None if is_open => backlog
                    .notice("These wait for a blocker that can't be found", &format!("{id} for {name}")),
                _ => {}
            }
            let name = blocker.map_or(name, |blocker| backlog.stories[blocker].id.clone());
            backlog.stories[place].blocked_by.push(name);
        }
    }
    for cycle in
        kosaraju_scc(&DiGraph::<(), (), usize>::from_edges(links)).iter().filter(|group| group.len() > 1)
    {
        let ids: Vec<&StoryId> = cycle.iter().map(|node| &backlog.stories[node.index()].id).collect();
        backlog.notice("These wait for each other, so none of them can run", &text::listed(&ids, 8));
    }
}
