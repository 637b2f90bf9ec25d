//! Making the graph smaller without changing what waits for what.

use std::collections::{BTreeSet, HashMap};

use petgraph::adj::UnweightedList;
use petgraph::algo::tred::dag_transitive_reduction_closure;
use petgraph::unionfind::UnionFind;
use petgraph::visit::IntoNeighbors;

use crate::backlog::order::blockers_first;

/// Stories that have the same blockers and the same dependants, and so can share their lines.
#[derive(Debug, PartialEq)]
pub struct Group {
    pub stories: BTreeSet<usize>,
    /// The indexes of the groups that this one waits for, which come earlier in the same connected part.
    pub blockers: BTreeSet<usize>,
}

/// A story's blockers and dependants. Every story lists them in the same order, so equal links compare as equal.
#[derive(Clone, Default, Eq, Hash, PartialEq)]
struct Links {
    blockers: Vec<usize>,
    dependants: Vec<usize>,
}

/// The groups of each connected part. The stories that have no links make up one last part.
pub fn by_part(blockers: &[Vec<usize>]) -> Vec<Vec<Group>> {
    let order = blockers_first(blockers);
    let mut links = vec![Links::default(); blockers.len()];
    let mut connected = UnionFind::new(blockers.len());
    for (blocker, story) in direct_links(blockers, &order) {
        links[story].blockers.push(blocker);
        links[blocker].dependants.push(story);
        connected.union(blocker, story);
    }
    let mut parts = HashMap::<_, Vec<usize>>::new();
    for story in order {
        let part = (links[story] != Links::default()).then(|| connected.find(story));
        parts.entry(part).or_default().push(story);
    }
    let mut parts = Vec::from_iter(parts);
    parts.sort_by_key(|(part, stories)| (part.is_none(), stories[0]));
    parts.iter().map(|(_, stories)| groups(stories, &links)).collect()
}

fn groups(stories: &[usize], links: &[Links]) -> Vec<Group> {
    let mut groups = Vec::new();
    let mut numbers = HashMap::new();
    for &story in stories {
        let blockers = links[story].blockers.iter().map(|blocker| numbers[&links[*blocker]]).collect();
        let number = *numbers.entry(&links[story]).or_insert_with(|| {
            groups.push(Group { stories: BTreeSet::new(), blockers });
            groups.len() - 1
        });
        groups[number].stories.insert(story);
    }
    groups
}

/// The links, as (blocker, story), that no other links imply. A link that closes a cycle is left out too.
fn direct_links(blockers: &[Vec<usize>], order: &[usize]) -> Vec<(usize, usize)> {
    let mut places = vec![None; order.len()];
    let mut graph = UnweightedList::<usize>::new();
    for &story in order {
        let place = graph.add_node();
        for blocker in blockers[story].iter().filter_map(|it| places[*it]).collect::<BTreeSet<_>>() {
            graph.add_edge(blocker, place, ());
        }
        places[story] = Some(place);
    }
    let (direct, _) = dag_transitive_reduction_closure(&graph);
    let links_from = |from: usize| direct.neighbors(from).map(move |to| (order[from], order[to]));
    (0..order.len()).flat_map(links_from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(stories: &[usize], blockers: &[usize]) -> Group {
        Group { stories: stories.iter().copied().collect(), blockers: blockers.iter().copied().collect() }
    }

    #[test]
    fn stories_with_the_same_links_are_one_group_and_implied_links_are_dropped() {
        let parts = by_part(&[vec![1, 2, 3], vec![3, 3], vec![3], vec![]]);
        assert_eq!(parts, [[group(&[3], &[]), group(&[1, 2], &[0]), group(&[0], &[1])]]);
    }

    #[test]
    fn stories_with_no_links_come_last() {
        let parts = by_part(&[vec![], vec![], vec![], vec![1]]);
        assert_eq!(parts, [vec![group(&[1], &[]), group(&[3], &[0])], vec![group(&[0, 2], &[])]]);
    }

    #[test]
    fn a_cycle_is_cut() {
        assert_eq!(by_part(&[vec![0, 1], vec![0]]), [[group(&[1], &[]), group(&[0], &[0])]]);
    }
}
