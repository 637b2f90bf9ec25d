//! Making stories that have collided take turns at the files that they collided in. Nothing here does I/O.
//!
//! If all of them tried again at once, one would land and the rest would collide again. So one at a time holds the
//! turn, from the start of its attempt until it lands or fails. Meanwhile no other story that changes those files may
//! join the queue.

use std::collections::{HashMap, HashSet};

use crate::backlog::StoryKey;
use crate::git::RepoPath;

#[derive(Default)]
pub struct Turns {
    /// The files that each story has collided in.
    contested: HashMap<StoryKey, Vec<RepoPath>>,
    holders: HashSet<StoryKey>,
    /// The stories that have passed and are not in the queue yet, each with its files.
    passed: Vec<(StoryKey, Vec<RepoPath>)>,
}

impl Turns {
    pub fn collided(&mut self, story: &StoryKey, files: Vec<RepoPath>) {
        self.contested.entry(story.clone()).or_default().extend(files);
    }

    pub fn may_start(&self, story: &StoryKey) -> bool {
        self.contested.get(story).is_none_or(|files| !self.is_taken(files))
    }

    pub fn started(&mut self, story: &StoryKey) {
        if self.contested.contains_key(story) {
            self.holders.insert(story.clone());
        }
    }

    pub fn passed(&mut self, story: StoryKey, files: Vec<RepoPath>) {
        self.passed.push((story, files));
    }

    /// Takes out the stories that have passed and may join the queue now.
    pub fn take_ready(&mut self) -> Vec<StoryKey> {
        let is_ready =
            |(story, files): &(StoryKey, Vec<_>)| self.holders.contains(story) || !self.is_taken(files);
        let (ready, waiting): (Vec<_>, _) = self.passed.iter().cloned().partition(is_ready);
        self.passed = waiting;
        ready.into_iter().map(|(story, _)| story).collect()
    }

    /// Ends the story's turn after a failed attempt. Its next attempt waits for a turn again.
    pub fn failed(&mut self, story: &StoryKey) {
        self.holders.remove(story);
        self.passed.retain(|(other, _)| other != story);
    }

    pub fn forget(&mut self, story: &StoryKey) {
        self.failed(story);
        self.contested.remove(story);
    }

    fn is_taken(&self, files: &[RepoPath]) -> bool {
        self.holders
            .iter()
            .filter_map(|holder| self.contested.get(holder))
            .flatten()
            .any(|file| files.contains(file))
    }
}
