//! A story's change as text, which is what the rules about tests read.

use crate::git::{Checkout, Delta};

/// One file before and after a story; `None` where it did not exist.
pub struct Edit<'a> {
    /// The path from the project's folder. It may start with `../`.
    pub path: &'a str,
    pub old: Option<&'a str>,
    pub new: Option<&'a str>,
}

/// The owned texts of one changed file, which an [`Edit`] borrows.
pub struct Texts<'a> {
    pub delta: &'a Delta,
    pub path: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

impl<'a> Texts<'a> {
    /// Reads the files that are `wanted`, by their path from the project's folder. An id stands in for each of
    /// the others, and for a file that is not text, so that a change to it still shows.
    pub fn read(checkout: &Checkout, deltas: &'a [Delta], wanted: impl Fn(&str) -> bool) -> Vec<Self> {
        let read = |delta: &'a Delta| {
            let path = checkout.project.path_from_folder(&delta.path);
            let [old, new] = [&delta.old, &delta.new].map(|side| {
                let entry = side.as_ref()?;
                let text = if wanted(&path) { checkout.text(&delta.path, entry) } else { None };
                Some(text.unwrap_or(entry.id.clone()))
            });
            Self { delta, path, old, new }
        };
        deltas.iter().map(read).collect()
    }

    pub fn edit(&self) -> Edit<'_> {
        Edit { path: &self.path, old: self.old.as_deref(), new: self.new.as_deref() }
    }
}
