//! The queue of stories that have passed and are waiting to land. It does no I/O.
//!
//! Each story is checked on top of those ahead of it, on the guess that they will land. So all are checked at
//! once, and they land in order with no further check. When a guess turns out wrong, the stories behind it are
//! checked again. A failure counts only once the story is first, because until then it may be another's fault.
//!
//! A hook that changes every commit would make every guess wrong. So once the branch has held anything unexpected, only
//! the first story is checked, and one more with each landing that goes as expected.

use crate::backlog::StoryKey;

/// Stands for one state of the files. Equal numbers mean that the same stories are in it.
type Version = u64;

#[derive(Default)]
pub struct Queue {
    entries: Vec<Queued>,
    /// What the branch holds.
    tip: Version,
    newest: Version,
    /// How many stories from the front are checked. `None` means all.
    most_checked: Option<usize>,
}

struct Queued {
    story: StoryKey,
    state: QueueState,
    /// The version that the story was last checked on top of. `None` until the queue has had it checked.
    on: Option<Version>,
    /// The version that results from putting the story on top of `on`.
    makes: Version,
}

#[derive(Clone, Copy, PartialEq)]
enum QueueState {
    Checking,
    Passed,
    /// The story failed on top of stories that have yet to land. The stories behind it are checked without it.
    Failed,
    Landing,
}

#[derive(Debug, PartialEq)]
pub enum QueueStep {
    /// Check the story on top of another in the queue, or else on the tip of the branch.
    Check {
        story: StoryKey,
        on: Option<StoryKey>,
    },
    Land(StoryKey),
}

impl Queue {
    /// Adds a story whose attempt has passed, or notes that its check in the queue has passed. `is_on_tip` says that
    /// nothing can have landed since the story began.
    pub fn passed(&mut self, story: StoryKey, is_on_tip: bool) {
        if !self.set(&story, QueueState::Passed) {
            let on = is_on_tip.then_some(self.tip);
            self.entries.push(Queued { story, state: QueueState::Passed, on, makes: self.tip });
        }
    }

    pub fn failed_ahead(&mut self, story: &StoryKey) {
        self.set(story, QueueState::Failed);
    }

    pub fn landed(&mut self, story: &StoryKey) {
        if let Some(entry) = self.entries.iter().find(|entry| entry.story == *story) {
            self.tip = entry.makes;
        }
        self.most_checked = self.most_checked.map(|most_checked| most_checked + 1);
        self.remove(story);
    }

    /// Notes that the branch does not hold what the first story was checked on, as when somebody else has committed.
    pub fn tip_moved(&mut self) {
        self.newest += 1;
        (self.tip, self.most_checked) = (self.newest, Some(1));
        if let Some(story) = self.landing().cloned() {
            self.set(&story, QueueState::Passed);
        }
    }

    /// Takes out a story that can't land.
    pub fn remove(&mut self, story: &StoryKey) {
        self.entries.retain(|entry| entry.story != *story);
    }

    /// The next steps. They hold at most one check, because the check after it depends on whether that story conflicts.
    pub fn next(&mut self) -> Vec<QueueStep> {
        let mut steps = Vec::new();
        let (mut below, mut ahead) = (self.tip, None);
        for (place, entry) in
            self.entries.iter_mut().enumerate().take(self.most_checked.unwrap_or(usize::MAX))
        {
            let is_current = entry.on == Some(below);
            match entry.state {
                QueueState::Passed if is_current && place == 0 => {
                    entry.state = QueueState::Landing;
                    steps.push(QueueStep::Land(entry.story.clone()));
                }
                QueueState::Failed if is_current && place > 0 => continue,
                QueueState::Checking | QueueState::Passed | QueueState::Landing if is_current => {}
                // The story's tree is busy on an outdated version, so no story can be put on top until that job has
                // ended.
                QueueState::Checking | QueueState::Landing => break,
                QueueState::Passed | QueueState::Failed => {
                    self.newest += 1;
                    (entry.state, entry.on, entry.makes) = (QueueState::Checking, Some(below), self.newest);
                    steps.push(QueueStep::Check { story: entry.story.clone(), on: ahead });
                    break;
                }
            }
            (below, ahead) = (entry.makes, Some(entry.story.clone()));
        }
        steps
    }

    /// The story that is being committed.
    pub fn landing(&self) -> Option<&StoryKey> {
        self.entries.first().filter(|entry| entry.state == QueueState::Landing).map(|entry| &entry.story)
    }

    pub fn has(&self, story: &StoryKey) -> bool {
        self.entries.iter().any(|entry| entry.story == *story)
    }

    /// Sets the story's state. Returns false if the story is not in the queue.
    fn set(&mut self, story: &StoryKey, state: QueueState) -> bool {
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
                QueueStep::Check { story, on } => format!("{story}/{}", on.unwrap_or("tip".into())),
                QueueStep::Land(story) => format!("land {story}"),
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
        play(&format!("{ready}\ntip moved => a/tip\npassed a => land a\nlanded a => b/tip, c/b"));
    }

    #[test]
    fn while_each_commit_is_changed_no_story_is_checked_on_a_guess() {
        play(&format!(
            "{THREE}
            passed a, passed b, passed c => land a
            landed a, tip moved => b/tip
            passed b => land b
            landed b, tip moved => c/tip"
        ));
    }
}
