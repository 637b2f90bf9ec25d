//! Making the graph smaller without changing what waits for what.

use std::collections::{BTreeSet, HashMap};

use petgraph::adj::UnweightedList;
use petgraph::algo::tred::dag_transitive_reduction_closure;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::unionfind::UnionFind;
use petgraph::visit::{DfsPostOrder, IntoNeighbors};

/// Stories that have the same blockers and the same dependants, and so can share their lines.
#[derive(Debug, PartialEq)]
pub struct Group {
    pub stories: BTreeSet<usize>,
    /// Earlier groups of the same part.
    pub blockers: BTreeSet<usize>,
}

/// A story's neighbours, each list in the same order for all stories.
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

/// Keeps close to the backlog's order, in which related stories tend to be neighbours.
fn blockers_first(blockers: &[Vec<usize>]) -> Vec<usize> {
    let mut graph = DiGraph::<(), (), usize>::default();
    let stories: Vec<NodeIndex<usize>> = blockers.iter().map(|_| graph.add_node(())).collect();
    for (story, all) in blockers.iter().enumerate() {
        graph.extend_with_edges(all.iter().map(|blocker| (story, *blocker)));
    }
    let mut search = DfsPostOrder::empty(&graph);
    let mut order = Vec::new();
    for story in stories {
        search.move_to(story);
        order.extend(std::iter::from_fn(|| search.next(&graph)).map(NodeIndex::index));
    }
    order
}

/// Each blocker and story whose link no other links imply. One that closes a cycle is left out too.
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
