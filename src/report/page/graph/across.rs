//! Where the slots (the frames and lanes of `rows::Cell`) stand within their rows, so that few lines cross.

use rust_sugiyama::configure::{Config, RankingType};

use super::rows::{self, Cell, WIDTH};

/// Each slot's left edge: the layout crate's choice, squeezed to fit the page.
pub fn place(slots: &[Cell]) -> Vec<usize> {
    let middles = middles(slots);
    let halves = || middles.iter().zip(slots).map(|(middle, slot)| (middle, slot.width as f64 / 2.0));
    let start = halves().map(|(middle, half)| middle - half).fold(f64::MAX, f64::min);
    let end = halves().map(|(middle, half)| middle + half).fold(f64::MIN, f64::max);
    let scale = (WIDTH as f64 / (end - start)).min(1.0);
    let mut lefts = Vec::from_iter(halves().map(|(middle, half)| ((middle - start) * scale - half) as usize));

    let mut order = Vec::from_iter(0..slots.len());
    order.sort_by(|a, b| slots[*a].row.cmp(&slots[*b].row).then(middles[*a].total_cmp(&middles[*b])));
    for row in order.chunk_by(|a, b| slots[*a].row == slots[*b].row) {
        let mut free = 0;
        let mut needed: usize = row.iter().map(|slot| slots[*slot].width).sum();
        for &slot in row {
            lefts[slot] = lefts[slot].clamp(free, WIDTH - needed);
            free = lefts[slot] + slots[slot].width;
            needed -= slots[slot].width;
        }
    }
    lefts
}

fn middles(slots: &[Cell]) -> Vec<f64> {
    // The layout crate can't be told the rows. So it gets an invisible chain of vertices, one for each row (the spine),
    // and a slot with nothing above it is linked to that chain.
    let rows = rows::count(slots);
    let spine = |row: usize| (slots.len() + row) as u32;
    let widths = slots.iter().map(|slot| slot.width).chain(vec![0; rows + 1]);
    let vertices = Vec::from_iter((0..).zip(widths.map(|width| (width as f64, 1.0))));
    let mut edges = Vec::from_iter((0..rows).map(|row| (spine(row), spine(row + 1))));
    for (number, slot) in (0..).zip(slots) {
        edges.extend(slot.above.iter().map(|above| (*above as u32, number)));
        if slot.above.is_empty() {
            edges.push((spine(slot.row), number));
        }
    }
    // The layout crate visits the last edge first, and earlier stories should tend to the left.
    edges.reverse();

    let config = Config { vertex_spacing: 0.0, ranking_type: RankingType::Up, ..Config::default() };
    let mut middles = vec![0.0; vertices.len()];
    for (places, ..) in rust_sugiyama::from_vertices_and_edges(&vertices, &edges, &config) {
        places.into_iter().for_each(|(vertex, (x, _))| middles[vertex] = x);
    }
    middles.truncate(slots.len());
    middles
}
