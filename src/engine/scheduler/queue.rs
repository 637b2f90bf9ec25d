//! The queue of stories that have passed and are waiting to land. Pure.
//!
//! Each story is checked on top of those ahead of it, on the guess that they will land. So all are checked at
//! once, and they land in order with no further check. When a guess turns out wrong, the stories behind it are
//! checked again. A failure counts only once the story is first, because until then it may be another's fault.

use crate::backlog::StoryKey;

/// Stands for one state of the files. Equal numbers mean that the same stories are in it.
type Version = u64;

#[derive(Default)]
pub struct Queue {
    entries: Vec<Entry>,
    /// What the branch holds.
    tip: Version,
    newest: Version,
}

struct Entry {
    story: StoryKey,
    state: State,
    /// What it was last checked on top of. `None` until the queue has had it checked.
    on: Option<Version>,
    /// That, with the story in it.
    makes: Version,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Checking,
    Passed,
    /// On top of stories that have yet to land. Those behind it are checked without it.
    Failed,
    Landing,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Check the story on top of another in the queue, or else on the tip of the branch.
    Check {
        story: StoryKey,
        on: Option<StoryKey>,
    },
    Land(StoryKey),
}

impl Queue {
    /// Adds a story whose attempt has passed, or notes that its check here has. `is_on_tip` says that nothing can
    /// have landed since it began.
    pub fn passed(&mut self, story: StoryKey, is_on_tip: bool) {
        if !self.set(&story, State::Passed) {
            let on = is_on_tip.then_some(self.tip);
            self.entries.push(Entry { story, state: State::Passed, on, makes: self.tip });
        }
    }

    pub fn failed_ahead(&mut self, story: &StoryKey) {
        self.set(story, State::Failed);
    }

    pub fn landed(&mut self, story: &StoryKey) {
        if let Some(entry) = self.entries.iter().find(|entry| entry.story == *story) {
            self.tip = entry.makes;
        }
        self.remove(story);
    }

    /// The branch does not hold what the first story was checked on, as when somebody else has committed.
    pub fn tip_moved(&mut self) {
        self.newest += 1;
        self.tip = self.newest;
        if let Some(story) = self.landing().cloned() {
            self.set(&story, State::Passed);
        }
    }

    /// Takes out a story that can't land.
    pub fn remove(&mut self, story: &StoryKey) {
        self.entries.retain(|entry| entry.story != *story);
    }

    /// What to do now. It asks for one check at a time, because the next depends on whether this story conflicts.
    pub fn next(&mut self) -> Vec<Step> {
        let mut steps = Vec::new();
        let (mut below, mut ahead) = (self.tip, None);
        for (place, entry) in self.entries.iter_mut().enumerate() {
            let is_current = entry.on == Some(below);
            match entry.state {
                State::Passed if is_current && place == 0 => {
                    entry.state = State::Landing;
                    steps.push(Step::Land(entry.story.clone()));
                }
                State::Failed if is_current && place > 0 => continue,
                State::Checking | State::Passed | State::Landing if is_current => {}
                // Its tree is busy, so nothing can be built on it until that is over.
                State::Checking | State::Landing => break,
                State::Passed | State::Failed => {
                    self.newest += 1;
                    (entry.state, entry.on, entry.makes) = (State::Checking, Some(below), self.newest);
                    steps.push(Step::Check { story: entry.story.clone(), on: ahead });
                    break;
                }
            }
            (below, ahead) = (entry.makes, Some(entry.story.clone()));
        }
        steps
    }

    /// The story that is being committed.
    pub fn landing(&self) -> Option<&StoryKey> {
        self.entries.first().filter(|entry| entry.state == State::Landing).map(|entry| &entry.story)
    }

    /// Says whether the story is in the queue.
    fn set(&mut self, story: &StoryKey, state: State) -> bool {
        self.entries.iter_mut().find(|entry| entry.story == *story).map(|entry| entry.state = state).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A line has what happens, then `=>`, then the steps that follow. `b/a` is a check of `b` on top of `a`.
    #[track_caller]
    fn play(table: &str) {
        let mut queue = Queue::default();
        for line in table.lines() {
            let (heard, expected) = line.split_once("=>").unwrap();
            for news in heard.trim().split(", ") {
                let (what, story) = news.split_once(' ').unwrap();
                match what {
                    "passed" => queue.passed(story.into(), false),
                    "failed" => queue.failed_ahead(&story.into()),
                    "landed" => queue.landed(&story.into()),
                    "out" => queue.remove(&story.into()),
                    "tip" => queue.tip_moved(),
                    other => panic!("{other} is no news"),
                }
            }
            let mut steps = queue.next();
            // A line that ends in `?` has a check that is answered at once, by the next line.
            while !line.ends_with('?')
                && let more = queue.next()
                && !more.is_empty()
            {
                steps.extend(more);
            }
            let describe = |step| match step {
                Step::Check { story, on } => format!("{story}/{}", on.unwrap_or("tip".into())),
                Step::Land(story) => format!("land {story}"),
            };
            assert_eq!(
                steps.into_iter().map(describe).collect::<Vec<_>>().join(", "),
                expected.trim_matches([' ', '?']),
                "at `{line}`"
            );
        }
    }

    const THREE: &str = "passed a, passed b, passed c => a/tip, b/a, c/b";

    #[test]
    fn all_are_checked_at_once_and_land_in_order_with_no_further_check() {
        play(&format!(
            "{THREE}
            passed c, passed b =>
            passed a => land a
            passed d => d/c
            landed a => land b
            landed b => land c
            landed c =>
            passed d => land d
            landed d, passed e => e/tip"
        ));
    }

    #[test]
    fn those_behind_a_bad_story_are_checked_without_it_and_only_once() {
        play(&format!(
            "{THREE}
            failed c =>
            failed b => c/a
            passed a, passed c => land a
            landed a => b/tip?
            out b => land c"
        ));
    }

    #[test]
    fn a_story_that_failed_on_a_bad_one_gets_a_fresh_check() {
        play(&format!(
            "{THREE}
            failed b, passed c => c/a
            out a => b/tip
            passed c => c/b
            passed b, passed c => land b
            landed b => land c"
        ));
    }

    #[test]
    fn a_check_on_a_wrong_guess_must_end_before_the_next_begins() {
        play(&format!("{THREE}\nout a =>\npassed c =>\npassed b => b/tip, c/b"));
    }

    #[test]
    fn a_refused_commit_or_a_moved_branch_has_everything_checked_again() {
        let ready = format!("{THREE}\npassed a, passed b, passed c => land a");
        play(&format!("{ready}\nout a => b/tip, c/b"));
        play(&format!("{ready}\ntip moved => a/tip, b/a, c/b"));
    }
}
