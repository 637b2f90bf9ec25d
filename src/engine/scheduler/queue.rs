//! The order in which passed stories land: one at a time, first come first served. Pure.

use std::collections::VecDeque;

use crate::backlog::StoryKey;

#[derive(Default)]
pub struct Queue {
    stories: VecDeque<StoryKey>,
    /// Whether the first story is being checked on the new tip, or committed.
    is_busy: bool,
}

impl Queue {
    /// Adds a story that has passed. The first story keeps its place when it passes again on a new tip.
    pub fn push(&mut self, story: StoryKey) {
        if self.landing() == Some(&story) {
            self.is_busy = false;
        } else {
            self.stories.push_back(story);
        }
    }

    /// Takes out a story that has landed, or can't.
    pub fn remove(&mut self, story: &StoryKey) {
        self.is_busy &= self.landing() != Some(story);
        self.stories.retain(|queued| queued != story);
    }

    /// The story to land now, unless one is being landed.
    pub fn start_next(&mut self) -> Option<StoryKey> {
        let next = self.stories.front().filter(|_| !self.is_busy)?;
        self.is_busy = true;
        Some(next.clone())
    }

    pub fn landing(&self) -> Option<&StoryKey> {
        self.stories.front().filter(|_| self.is_busy)
    }
}
