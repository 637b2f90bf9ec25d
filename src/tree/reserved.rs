//! The paths that are not a story's to change.

use std::path::Path;

use anyhow::{Context, Result};
use globset::{GlobBuilder, GlobSet};
use serde::{Deserialize, Serialize};

use crate::git::RepoPath;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Reserved {
    /// The files that ralph-flow itself writes, such as the PRD. They are no part of any story's change.
    pub run_files: Vec<RepoPath>,
    /// Whether the agent may move the branch, as it may in a prompt loop.
    pub keeps_agent_commits: bool,
    globs: Vec<String>,
    /// The matcher for `globs`. It is not stored, so [`Self::protecting`] must build it again after this value is read
    /// back.
    #[serde(skip)]
    protected: GlobSet,
}

impl Reserved {
    pub fn new(run_files: Vec<RepoPath>) -> Self {
        Self { run_files, ..Self::default() }
    }

    /// Protects what these globs match, and everything in a folder that they match.
    pub fn protecting(mut self, globs: impl IntoIterator<Item = String>) -> Result<Self> {
        let mut protected = GlobSet::builder();
        self.globs.extend(globs);
        for glob in self.globs.iter().flat_map(|glob| [format!("{glob}/**"), glob.clone()]) {
            let built = GlobBuilder::new(&glob).literal_separator(true).build();
            protected.add(built.context("--protect takes a glob such as 'tests/**'")?);
        }
        Ok(Self { protected: protected.build()?, ..self })
    }

    pub fn is_run_file(&self, path: &RepoPath) -> bool {
        self.run_files.iter().any(|file| Path::new(&**path).starts_with(&**file))
    }

    pub fn is_protected(&self, path: &RepoPath) -> bool {
        self.protected.is_match(&**path)
    }
}
