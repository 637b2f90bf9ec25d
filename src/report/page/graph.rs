//! The dependency graph's layout: each story stands to the right of those that it waits for. Pure.

use std::collections::HashMap;

use serde::Serialize;

use super::line;
use super::story::Account;

struct Scale {
    width: usize,
    height: usize,
    /// From one node's corner to the next one's.
    across: usize,
    down: usize,
    /// A layer with more stories than this goes on in another column.
    rows: usize,
}

const LABELLED: Scale = Scale { width: 184, height: 50, across: 228, down: 64, rows: 7 };
const DOTS: Scale = Scale { width: 18, height: 18, across: 30, down: 24, rows: 16 };
const MOST_LABELLED: usize = 40;
/// More would be a blur.
const MOST_EDGES: usize = 2000;

#[derive(Serialize)]
pub struct Graph {
    width: usize,
    height: usize,
    node_width: usize,
    node_height: usize,
    is_labelled: bool,
    /// In the order of the stories.
    nodes: Vec<Node>,
    /// An SVG path.
    edges: String,
}

#[derive(Serialize)]
struct Node {
    x: usize,
    y: usize,
    id: String,
    title: String,
}

pub fn draw(stories: &[Account]) -> Graph {
    let numbers: HashMap<_, _> = stories.iter().map(|it| (&it.view.story.id, it.number)).collect();
    let blockers =
        |it: &Account| it.view.story.blocked_by.iter().filter_map(|id| numbers.get(id).copied()).collect();
    let blockers: Vec<Vec<usize>> = stories.iter().map(blockers).collect();
    let is_labelled = stories.len() <= MOST_LABELLED;
    let scale = if is_labelled { LABELLED } else { DOTS };

    let node = |(story, (column, row)): (&Account, (usize, usize))| Node {
        x: column * scale.across + 2,
        y: row * scale.down + 2,
        id: line(&story.id, 12),
        title: line(&story.view.story.title, 24),
    };
    let nodes: Vec<Node> = stories.iter().zip(cells(&blockers, scale.rows)).map(node).collect();
    let pairs = blockers.iter().zip(&nodes).flat_map(|(all, to)| all.iter().map(move |from| (*from, to)));
    Graph {
        width: nodes.iter().map(|node| node.x + scale.width + 2).max().unwrap_or(0),
        height: nodes.iter().map(|node| node.y + scale.down).max().unwrap_or(0),
        node_width: scale.width,
        node_height: scale.height,
        edges: pairs.take(MOST_EDGES).map(|(from, to)| edge(&nodes[from], to, &scale)).collect(),
        is_labelled,
        nodes,
    }
}

/// One that skips a column runs between the rows, so that it can't seem to end at a story on its way.
fn edge(from: &Node, to: &Node, scale: &Scale) -> String {
    let gap = scale.across - scale.width;
    let curve = |x: usize, y: usize, to_y: usize| {
        format!("C{bend} {y} {bend} {to_y} {} {to_y}", x + gap, bend = x + gap / 2)
    };
    let left = from.x + scale.width;
    let start = from.y + scale.height / 2;
    let end = to.y + scale.height / 2;
    if to.x <= left + gap {
        return format!("M{left} {start}{}", curve(left, start, end));
    }
    let lane = from.y.min(to.y) + scale.height.midpoint(scale.down);
    let turn = to.x - gap;
    format!("M{left} {start}{}H{turn}{}", curve(left, start, lane), curve(turn, lane, end))
}

/// Each story's column and row.
fn cells(blockers: &[Vec<usize>], rows: usize) -> Vec<(usize, usize)> {
    let mut dependants = vec![Vec::new(); blockers.len()];
    for (story, all) in blockers.iter().enumerate() {
        all.iter().for_each(|blocker| dependants[*blocker].push(story));
    }
    let mut unplaced: Vec<usize> = blockers.iter().map(Vec::len).collect();
    let mut layer: Vec<usize> = (0..blockers.len()).filter(|story| unplaced[*story] == 0).collect();
    let mut cells = vec![(0, 0); blockers.len()];
    let mut column = 0;
    while !layer.is_empty() {
        // Taking dependants in their blockers' order keeps most edges from crossing.
        let mut next = Vec::new();
        for (place, story) in layer.iter().enumerate() {
            cells[*story] = (column + place / rows, place % rows);
            for dependant in &dependants[*story] {
                unplaced[*dependant] -= 1;
                next.extend((unplaced[*dependant] == 0).then_some(*dependant));
            }
        }
        column += layer.len().div_ceil(rows);
        layer = next;
    }
    cells
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_story_stands_right_of_all_its_blockers_and_full_columns_wrap() {
        let blockers = [vec![4, 1], vec![], vec![], vec![], vec![1, 1]];
        assert_eq!(cells(&blockers, 2), [(3, 0), (0, 0), (0, 1), (1, 0), (2, 0)]);
    }
}
