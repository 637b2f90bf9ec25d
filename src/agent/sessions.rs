//! The folder, the number of turns and the spending of each conversation that an agent has had in this run. Pure.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::Usage;

/// A conversation that has had this many turns without a pass is more likely to mislead than to help, so it is not continued.
const MOST_TURNS: u32 = 3;

#[derive(Default)]
pub(super) struct Sessions(HashMap<String, Session>);

struct Session {
    /// The folder that the conversation worked in. It can't go on in another, because its messages name these paths.
    dir: PathBuf,
    turns: u32,
    spent: Usage,
}

/// What a CLI has said of one launch's spending.
#[derive(Clone, Copy, Default)]
pub(super) struct Reported {
    /// The sum over the replies that were seen. A call that was cut short has no other figure.
    pub seen: Usage,
    /// The CLI's closing figure, which for a continued conversation may cover the earlier turns too.
    pub total: Option<Usage>,
}

impl Reported {
    /// What the launch alone has spent, in a conversation that had spent `earlier`.
    pub fn since(self, earlier: Usage, has_finished: bool) -> Usage {
        // A total below `least` can't include the earlier turns, so it is this turn's own. A finished turn has spent at
        // least one token.
        let least = earlier.tokens.saturating_add(self.seen.tokens.max(has_finished.into()));
        match self.total {
            Some(total) if total.tokens >= least => total.since(earlier),
            total => total.unwrap_or(self.seen),
        }
    }
}

impl Sessions {
    pub fn can_continue(&self, id: &str, dir: &Path) -> bool {
        self.0.get(id).is_some_and(|known| known.dir == dir && known.turns < MOST_TURNS)
    }

    /// Notes a launch in this conversation, and gives what that launch alone has spent.
    pub fn note(&mut self, id: &str, dir: &Path, reported: Reported, has_finished: bool) -> Usage {
        let new = || Session { dir: dir.to_owned(), turns: 0, spent: Usage::default() };
        let known = self.0.entry(id.to_owned()).or_insert_with(new);
        let own = reported.since(known.spent, has_finished);
        known.spent.add(own);
        known.turns += u32::from(has_finished);
        own
    }

    /// Forgets an id when a new conversation starts, because a CLI may give it the id of an old one.
    pub fn forget(&mut self, id: &str) {
        self.0.remove(id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_that_was_refused_adds_nothing() {
        let (mut sessions, dir) = (Sessions::default(), Path::new("/"));
        let total = |count| Reported { total: Some(Usage::of(count, 0, 0)), ..Reported::default() };
        let spent = [(100, true), (100, false), (110, true)]
            .map(|(count, is_ok)| sessions.note("a", dir, total(count), is_ok).tokens);
        assert_eq!(spent, [100, 0, 10]);
    }

    #[test]
    fn nothing_is_counted_twice_and_nothing_is_left_out() {
        let tokens = |count| Usage::of(count, 0, 0);
        // Each launch has the tokens that were seen, and the CLI's total.
        for (launches, expected) in [
            ([(0, Some(100)), (0, Some(130)), (0, Some(170))], [100, 30, 40]),
            ([(90, Some(100)), (25, Some(130)), (40, Some(170))], [100, 30, 40]),
            ([(100, Some(100)), (120, Some(120)), (40, Some(40))], [100, 120, 40]),
            ([(100, Some(100)), (30, None), (40, Some(170))], [100, 30, 40]),
        ] {
            let mut sessions = Sessions::default();
            let spent = launches.map(|(seen, total)| {
                let reported = Reported { seen: tokens(seen), total: total.map(tokens) };
                sessions.note("a", Path::new("/"), reported, true).tokens
            });
            assert_eq!(spent, expected);
            assert!(!sessions.can_continue("a", Path::new("/")));
        }
    }
}
