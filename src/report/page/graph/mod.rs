//! The dependency graph, in which each story stands below those that it waits for. It does no I/O.
//!
//! The graph is never wider than the page, so a larger backlog only makes it longer.

mod across;
mod drawing;
mod frame;
mod groups;
mod rows;

use std::collections::HashMap;

use self::drawing::Drawing;
use super::story::Account;

/// The layout crate recurses once for each row. This many stories take up to 1.5 MB of stack in a debug build.
const MOST_STORIES: usize = 2000;

/// A drawing for each connected part, or none at all if there are too many stories.
pub fn draw(stories: &[Account]) -> Vec<Drawing> {
    let numbers: HashMap<_, _> = stories.iter().map(|it| (&it.view.story.id, it.number)).collect();
    let blockers =
        |it: &Account| it.view.story.blocked_by.iter().filter_map(|id| numbers.get(id).copied()).collect();
    drawings(&stories.iter().map(blockers).collect::<Vec<_>>())
}

fn drawings(blockers: &[Vec<usize>]) -> Vec<Drawing> {
    if blockers.len() > MOST_STORIES {
        return Vec::new();
    }
    groups::by_part(blockers).iter().map(|groups| Drawing::new(groups)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::frame::Frame;
    use super::*;

    fn chain(length: usize) -> Vec<Vec<usize>> {
        (0..length).map(|story| Vec::from_iter(story.checked_sub(1))).collect()
    }

    /// Each story has up to three blockers, from among the `reach` stories before it.
    fn backlogs() -> impl Strategy<Value = Vec<Vec<usize>>> {
        let picks = prop::collection::vec(prop::collection::vec(0..1000_usize, 0..4), 0..80);
        (picks, 1..80_usize).prop_map(|(picks, reach)| {
            let blockers = |(story, picks): (usize, &Vec<usize>)| {
                picks.iter().filter_map(|pick| story.checked_sub(1 + pick % reach)).collect()
            };
            picks.iter().enumerate().map(blockers).collect()
        })
    }

    fn stories(frame: &Frame) -> impl Iterator<Item = usize> {
        frame.cards.iter().map(|card| card.story)
    }

    proptest! {
        #[test]
        fn each_story_has_a_place_of_its_own_below_its_blockers(blockers in backlogs()) {
            let mut drawn = Vec::new();
            for Drawing { width, height, frames, .. } in drawings(&blockers) {
                prop_assert!(width <= rows::WIDTH);
                for (number, a) in frames.iter().enumerate() {
                    drawn.extend(stories(a));
                    prop_assert!(a.x + a.width <= width && a.y + a.height <= height);
                    for b in &frames[..number] {
                        let is_beside = a.x + a.width < b.x || b.x + b.width < a.x;
                        prop_assert!(is_beside || a.y + a.height < b.y || b.y + b.height < a.y);
                    }
                    for blocker in stories(a).flat_map(|story| &blockers[story]) {
                        let b = frames.iter().find(|frame| stories(frame).any(|it| it == *blocker));
                        prop_assert!(b.is_some_and(|b| b.y + b.height < a.y));
                    }
                }
            }
            drawn.sort_unstable();
            prop_assert_eq!(drawn, Vec::from_iter(0..blockers.len()));
        }

        #[test]
        fn a_backlog_is_always_drawn_the_same(blockers in backlogs()) {
            let drawn = || serde_json::to_string(&drawings(&blockers)).unwrap();
            prop_assert_eq!(drawn(), drawn());
        }
    }

    #[test]
    fn a_blocker_that_is_far_up_is_named_and_has_no_line() {
        let mut blockers = chain(10);
        blockers.extend([vec![], vec![9, 10]]);
        let frames = &drawings(&blockers)[0].frames;
        assert_eq!(Vec::from_iter(frames[11].names.iter().map(|name| name.story)), [10]);
        assert_eq!(frames[10].lines, "");
    }

    #[test]
    fn the_deepest_graph_within_the_limit_is_drawn() {
        assert_eq!(drawings(&chain(MOST_STORIES)).len(), 1);
        assert_eq!(drawings(&chain(MOST_STORIES + 1)).len(), 0);
    }
}
