//! The stories that shelved work can belong to.

use std::collections::HashMap;

use crate::base::text;

/// A backlog, as far as the shelf needs to know it.
#[derive(Clone, Debug)]
pub struct Stories {
    pub(super) backlog: String,
    /// The PRD's `branchName`.
    pub(super) branch: String,
    /// Each story's digests, by its id in lower case.
    pub(super) known: HashMap<String, Digests>,
}

impl Stories {
    /// `backlog` is the name that the journal knows it by. Each story comes with its id.
    pub fn new<'a>(
        backlog: &str,
        branch: &str,
        stories: impl IntoIterator<Item = (&'a str, Digests)>,
    ) -> Self {
        let known = stories.into_iter().map(|(id, digests)| (owner_key(id), digests)).collect();
        Self { backlog: backlog.to_owned(), branch: branch.to_owned(), known }
    }
}

/// What identifies a story. These are digests, so that no secret in a story is stored.
#[derive(Clone, Debug)]
pub struct Digests {
    pub title: String,
    pub description: String,
    pub criteria: String,
}

pub(super) fn owner_key(name: &str) -> String {
    text::unmasked_one_line(name, 200).to_ascii_lowercase()
}
