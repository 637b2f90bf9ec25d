//! A group as it is drawn: a card for each story, under the names of the blockers that have no line.

use std::collections::BTreeSet;

use serde::Serialize;

pub const CARDS_IN_ROW: usize = 4;
pub const CARD_WIDTH: usize = 190;
pub const CARD_HEIGHT: usize = 40;
/// The space around each card, and again around the frame.
pub const PADDING: usize = 5;
const NAME_HEIGHT: usize = 16;
const MOST_NAMES: usize = 8;

#[derive(Default, Serialize)]
pub struct Frame {
    pub x: usize,
    pub y: usize,
    pub width: usize,
    pub height: usize,
    pub names: Vec<Spot>,
    /// How many names there was no room for.
    unnamed: usize,
    pub cards: Vec<Spot>,
    /// An SVG path of the lines that start or end here.
    pub lines: String,
}

/// Where a story's card or name is, measured from the frame's corner.
#[derive(Serialize)]
pub struct Spot {
    pub story: usize,
    x: usize,
    y: usize,
}

impl Frame {
    pub fn new(stories: &BTreeSet<usize>, named: &BTreeSet<usize>) -> Self {
        let top = PADDING + named.len().min(MOST_NAMES) * NAME_HEIGHT;
        let (across, down) = (CARD_WIDTH + PADDING, CARD_HEIGHT + PADDING);
        let name = |(place, &story)| Spot { story, x: PADDING, y: PADDING + place * NAME_HEIGHT };
        let card = |(place, &story)| Spot {
            story,
            x: PADDING + place % CARDS_IN_ROW * across,
            y: top + place / CARDS_IN_ROW * down,
        };
        Self {
            width: PADDING + stories.len().min(CARDS_IN_ROW) * across,
            height: top + stories.len().div_ceil(CARDS_IN_ROW) * down,
            names: named.iter().take(MOST_NAMES).enumerate().map(name).collect(),
            unnamed: named.len().saturating_sub(MOST_NAMES),
            cards: stories.iter().enumerate().map(card).collect(),
            ..Self::default()
        }
    }
}
