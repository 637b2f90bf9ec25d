//! Putting stories after their blockers.

use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::DfsPostOrder;

/// Every index once, after its blockers as far as cycles allow, and otherwise close to the backlog's own order.
pub fn blockers_first(blockers: &[Vec<usize>]) -> Vec<usize> {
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
