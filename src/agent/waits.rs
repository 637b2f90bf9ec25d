//! Which agents are waiting out a limit or an outage, and so whose turn it is. Pure.

use std::collections::HashMap;

use chrono::{DateTime, Local};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Wait {
    /// The trouble may be over in a moment, so nobody takes the agent's place.
    Brief(DateTime<Local>),
    /// The next agent takes its place until then.
    Long(DateTime<Local>),
    /// Like `Long`, but until a time that the agent itself has given.
    Reset(DateTime<Local>),
    /// The agent can't work at all.
    Forever,
}

/// The wait of each agent that has one, by the agent's index in the chain.
#[derive(Default)]
pub(super) struct Waits(HashMap<usize, Wait>);

impl Waits {
    /// Several jobs may meet the same trouble, so the weightiest wait is kept: one that is still on, then the more
    /// lasting kind, then the later end.
    pub fn add(&mut self, agent: usize, wait: Wait, now: DateTime<Local>) {
        let weight = |wait: &Wait| match *wait {
            Wait::Brief(until) => (until > now, 0, until),
            Wait::Long(until) | Wait::Reset(until) => (until > now, 1, until),
            Wait::Forever => (true, 2, now),
        };
        let known = self.0.entry(agent).or_insert(wait);
        *known = std::cmp::max_by_key(*known, wait, weight);
    }

    pub fn is_out(&self, agent: usize) -> bool {
        self.0.get(&agent) == Some(&Wait::Forever)
    }

    /// The first of `agents` that can be called, or else when to ask again.
    pub fn turn(&self, agents: &[usize], now: DateTime<Local>) -> Result<usize, DateTime<Local>> {
        let mut ends = Vec::new();
        for agent in agents {
            match self.0.get(agent) {
                Some(Wait::Forever) => {}
                Some(&(Wait::Long(until) | Wait::Reset(until))) if until > now => ends.push(until),
                Some(&Wait::Brief(until)) if until > now => {
                    ends.push(until);
                    break;
                }
                _ => return Ok(*agent),
            }
        }
        Err(ends.into_iter().min().unwrap_or(now))
    }

    /// Ends every wait but [`Wait::Forever`], and says whether any of them was still on.
    pub fn end(&mut self, now: DateTime<Local>) -> bool {
        let ended = self.0.extract_if(|_, wait| *wait != Wait::Forever);
        let is_on = |wait: &Wait| match *wait {
            Wait::Brief(until) | Wait::Long(until) | Wait::Reset(until) => until > now,
            Wait::Forever => false,
        };
        // `count` drains the iterator. `any` would stop early, and leave the other waits in place.
        ended.filter(|(_, wait)| is_on(wait)).count() > 0
    }
}

#[cfg(test)]
mod tests {
    use chrono::TimeDelta;

    use super::Wait::*;
    use super::*;

    #[test]
    fn the_turn_goes_down_the_list_and_comes_back() {
        let now = Local::now();
        let at = |minutes| now + TimeDelta::minutes(minutes);
        for (added, turn) in [
            (vec![], Ok(0)),
            (vec![(0, Long(at(60)))], Ok(1)),
            (vec![(0, Long(at(-1)))], Ok(0)),
            (vec![(0, Brief(at(1)))], Err(at(1))),
            (vec![(0, Long(at(60))), (0, Brief(at(1)))], Ok(1)),
            (vec![(0, Long(at(-1))), (0, Brief(at(1)))], Err(at(1))),
            (vec![(0, Long(at(60))), (1, Forever)], Ok(2)),
            (vec![(0, Long(at(60))), (1, Long(at(5))), (2, Long(at(9)))], Err(at(5))),
        ] {
            let mut waits = Waits::default();
            added.iter().for_each(|&(agent, wait)| waits.add(agent, wait, now));
            assert_eq!(waits.turn(&[0, 1, 2], now), turn, "{added:?}");
        }
    }
}
