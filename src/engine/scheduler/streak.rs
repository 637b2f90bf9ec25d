//! Deciding whether a failed attempt is retried, or its story has stalled or run out of attempts. Nothing here does
//! I/O.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

/// A story's failures so far in this run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Streak {
    signature: String,
    repeats: u32,
    states_seen: HashSet<String>,
}

pub struct Limits {
    pub stall: u32,
    /// `None` for a prompt loop.
    pub max_attempts: Option<u32>,
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    Retry,
    Stalled,
    OutOfAttempts,
}

impl Streak {
    /// Whether the story would be parked if this attempt failed as the last one did.
    pub fn could_end_with(&self, attempt: u32, limits: &Limits) -> bool {
        self.repeats + 1 >= limits.stall || limits.max_attempts.is_some_and(|most| attempt >= most)
    }

    /// Counts a failure, and decides what follows. `state` identifies the tree's content. Only a prompt loop gives it,
    /// because there a tree that has not been seen before is progress in itself.
    pub fn decide(
        &mut self,
        signature: &str,
        state: Option<String>,
        attempt: u32,
        limits: &Limits,
    ) -> Decision {
        let progressed = state.is_some_and(|state| self.states_seen.insert(state));
        self.repeats = if self.signature == signature && !progressed { self.repeats + 1 } else { 1 };
        signature.clone_into(&mut self.signature);
        if self.repeats >= limits.stall {
            Decision::Stalled
        } else if limits.max_attempts.is_some_and(|most| attempt >= most) {
            Decision::OutOfAttempts
        } else {
            Decision::Retry
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Decision::*, *};

    /// Each failure is a signature and, after an `@`, a state.
    fn last_decision(failures: &str, max_attempts: Option<u32>) -> Option<Decision> {
        let mut streak = Streak::default();
        let decide = |(failure, attempt): (&str, u32)| {
            let (signature, state) =
                failure.split_once('@').map_or((failure, None), |(s, state)| (s, Some(state.into())));
            streak.decide(signature, state, attempt, &Limits { stall: 3, max_attempts })
        };
        failures.split(' ').zip(1..).map(decide).collect::<Vec<_>>().pop()
    }

    #[test]
    fn a_story_stalls_on_one_failure_and_runs_out_on_many() {
        assert_eq!(last_decision("a a b a", Some(5)), Some(Retry));
        assert_eq!(last_decision("b a a a", Some(5)), Some(Stalled));
        assert_eq!(last_decision("a b a b a", Some(5)), Some(OutOfAttempts));
    }

    #[test]
    fn a_loop_stalls_only_when_the_tree_goes_round_in_circles() {
        assert_eq!(last_decision("a@1 a@2 a@3 a@4 a@5 a@6", None), Some(Retry));
        assert_eq!(last_decision("a@1 a@2 a@1 a@2", None), Some(Stalled));
    }
}
