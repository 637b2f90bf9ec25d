//! One connected part of the graph, in pixels.

use std::ops::Range;

use serde::Serialize;

use super::across;
use super::frame::{CARD_HEIGHT, CARD_WIDTH, Frame, PADDING};
use super::groups::Group;
use super::rows::{self, Cell, LONGEST_LINE};

const LEAST_GAP: usize = 10;

#[derive(Serialize)]
pub struct Drawing {
    pub width: usize,
    pub height: usize,
    card_width: usize,
    card_height: usize,
    pub frames: Vec<Frame>,
    /// All the lines between frames, as one SVG path.
    lines: String,
}

impl Drawing {
    pub fn new(groups: &[Group]) -> Self {
        let rows = rows::assign(groups);
        // A group, its frame and its slot have the same number.
        let (mut frames, mut slots, mut links) = (Vec::new(), Vec::new(), Vec::new());
        for (number, group) in groups.iter().enumerate() {
            let (near, far): (Vec<usize>, Vec<usize>) =
                group.blockers.iter().partition(|blocker| rows[number] - rows[**blocker] <= LONGEST_LINE);
            let named = far.iter().flat_map(|blocker| &groups[*blocker].stories).copied().collect();
            let frame = Frame::new(&group.stories, &named);
            slots.push(Cell { row: rows[number], width: frame.width + 2 * PADDING, above: Vec::new() });
            frames.push(frame);
            links.extend(near.into_iter().map(|blocker| (blocker, number)));
        }
        let routes = rows::route(&links, &mut slots);
        let lefts = across::place(&slots);
        let middles = Vec::from_iter(slots.iter().zip(&lefts).map(|(slot, left)| left + slot.width / 2));
        let bands = bands(&frames, &slots, &middles);
        for (number, frame) in frames.iter_mut().enumerate() {
            (frame.x, frame.y) = (lefts[number] + PADDING, bands[rows[number]].start);
        }

        let mut lines = String::new();
        for ((from, to), route) in links.into_iter().zip(routes) {
            let stops = Vec::from_iter(route.iter().map(|slot| (middles[*slot], &bands[slots[*slot].row])));
            let line = line(&frames[from], &stops);
            frames[from].lines += &line;
            frames[to].lines += &line;
            lines += &line;
        }
        Self {
            width: slots.iter().zip(lefts).map(|(slot, left)| left + slot.width).max().unwrap_or(0),
            height: bands.last().map_or(0, |band| band.end + PADDING),
            card_width: CARD_WIDTH,
            card_height: CARD_HEIGHT,
            frames,
            lines,
        }
    }
}

/// Each row's top and bottom. Rows stand further apart where lines go far sideways, to keep those distinct.
fn bands(frames: &[Frame], slots: &[Cell], middles: &[usize]) -> Vec<Range<usize>> {
    let mut heights = vec![0; rows::count(slots)];
    let mut sideways = heights.clone();
    for (frame, slot) in frames.iter().zip(slots) {
        heights[slot.row] = frame.height.max(heights[slot.row]);
    }
    for (slot, middle) in slots.iter().zip(middles) {
        let distances = slot.above.iter().map(|above| middles[*above].abs_diff(*middle));
        sideways[slot.row] = distances.fold(sideways[slot.row], usize::max);
    }
    let mut bottom = 0;
    let band = |(height, sideways)| {
        let top = bottom + LEAST_GAP + sideways / 10;
        bottom = top + height;
        top..bottom
    };
    heights.into_iter().zip(sideways).map(band).collect()
}

/// The SVG path of one link. It bends only between rows, so it never runs behind a frame, and its ends cross the
/// padding to touch a card.
fn line(from: &Frame, stops: &[(usize, &Range<usize>)]) -> String {
    let mut line = format!("M{} {}", stops[0].0, from.y + from.height - PADDING);
    for [(x, upper), (to_x, lower)] in stops.array_windows() {
        let bend = upper.end.midpoint(lower.start);
        line += &format!("V{}C{x} {bend} {to_x} {bend} {to_x} {}", upper.end, lower.start);
    }
    line + &format!("v{PADDING}")
}
