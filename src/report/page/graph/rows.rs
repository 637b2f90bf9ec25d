//! What each row holds. The layout crate would make rows of any width, and doesn't say where lines run.

use std::collections::HashMap;

use super::frame::{CARD_WIDTH, CARDS_IN_ROW, PADDING};
use super::groups::Group;

/// The most rows that a line may span. A longer line is hard to follow, so its blocker is named instead.
pub const LONGEST_LINE: usize = 5;
const LANE_WIDTH: usize = 8;
/// The graph's width: enough for a full row of cards, and a lane for each card whose lines can pass through the row.
pub const WIDTH: usize = CARDS_IN_ROW * (CARD_WIDTH + 4 * PADDING + (LONGEST_LINE - 1) * LANE_WIDTH);

/// A slot: the room in a row for a frame, or for a lane, by which lines pass between frames.
pub struct Cell {
    pub row: usize,
    pub width: usize,
    /// The slots of the row above that have a line to this one.
    pub above: Vec<usize>,
}

/// Each group's row: the first below its blockers that has room for it.
pub fn assign(groups: &[Group]) -> Vec<usize> {
    let mut taken = vec![0; groups.len()];
    let mut rows: Vec<usize> = Vec::new();
    for group in groups {
        let cards = group.stories.len().min(CARDS_IN_ROW);
        let mut row = group.blockers.iter().map(|blocker| rows[*blocker] + 1).max().unwrap_or(0);
        while taken[row] + cards > CARDS_IN_ROW {
            row += 1;
        }
        taken[row] += cards;
        rows.push(row);
    }
    rows
}

/// The slots that each link visits. This adds a lane to each row on the way, which a blocker's links share.
pub fn route(links: &[(usize, usize)], slots: &mut Vec<Cell>) -> Vec<Vec<usize>> {
    let mut lanes_below = HashMap::new();
    let route = |&(from, to): &(usize, usize)| {
        let mut route = vec![from];
        let mut last = from;
        for row in slots[from].row + 1..slots[to].row {
            last = *lanes_below.entry(last).or_insert_with(|| {
                slots.push(Cell { row, width: LANE_WIDTH, above: vec![last] });
                slots.len() - 1
            });
            route.push(last);
        }
        slots[to].above.push(last);
        route.push(to);
        route
    };
    links.iter().map(route).collect()
}

pub fn count(slots: &[Cell]) -> usize {
    slots.iter().map(|slot| slot.row + 1).max().unwrap_or(0)
}
