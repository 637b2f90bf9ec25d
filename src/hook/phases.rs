//! A plan under the hook: the agent ticks a phase, and the hook commits it.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::backlog::{Backlog, Format, Story, StoryKey};
use crate::base::{files, text};
use crate::engine::story::commit::NotLanded;
use crate::git::{self, Checkout, Commit, Committer, Delta, RepoPath, TreeId};
use crate::tree::Tree;
use crate::tree::land::Delivery;

#[derive(Serialize, Deserialize)]
pub struct Phases {
    /// The phases that are not committed yet, in order.
    pub open: Vec<LoopPhase>,
    /// The tree that the next commit's change is measured from.
    pub base: TreeId,
    /// The files that held uncommitted work at the start.
    users: BTreeSet<RepoPath>,
}

#[derive(Serialize, Deserialize)]
pub struct LoopPhase {
    pub title: String,
    id: StoryKey,
    message: String,
}

impl LoopPhase {
    /// Finds the phase by its title, because agents add boxes of their own, or by its place if the title was reworded.
    fn find<'a>(&self, backlog: &'a Backlog) -> Option<&'a Story> {
        let placed = backlog.by_key(&self.id);
        let mut candidates = placed.into_iter().chain(&backlog.stories);
        candidates.find(|story| story.title == self.title).or(placed)
    }
}

impl Phases {
    pub fn new(checkout: &Checkout, handoff: &Path) -> Result<Self> {
        let phase = |story: Story| LoopPhase {
            message: story.commit_message.unwrap_or_else(|| story.title.clone()),
            title: story.title,
            id: story.key,
        };
        let stories = Backlog::load(&Format::Handoff, handoff)?.stories.into_iter();
        let base = checkout.last_snapshot().tree.clone();
        let users =
            Delta::paths(&checkout.objects.diff(&checkout.head_tree()?, &base)?).into_iter().collect();
        Ok(Self { open: stories.filter(|story| !story.done).map(phase).collect(), base, users })
    }

    /// How many of the open phases, from the first, are ticked.
    pub fn ticked(&self, handoff: &Path) -> Result<usize> {
        if self.open.is_empty() {
            return Ok(0);
        }
        let backlog = Backlog::load(&Format::Handoff, handoff)?;
        Ok(self.open.iter().take_while(|phase| phase.find(&backlog).is_some_and(|story| story.done)).count())
    }

    /// Clears the boxes of phases that were not committed, so that a restart does not skip them.
    pub fn untick(&self, handoff: &Path) -> Result<()> {
        let mut backlog = Backlog::load(&Format::Handoff, handoff)?;
        let keys: Vec<StoryKey> =
            self.open.iter().filter_map(|phase| Some(phase.find(&backlog)?.key.clone())).collect();
        keys.iter().try_for_each(|key| backlog.mark(key, false))?;
        files::replace(handoff, &backlog.bytes())
    }

    /// The commit of the tree's change as the first open phase. The last phase's commit takes the `handoff` file away.
    pub fn delivery_for_first(
        &self,
        tree: &mut dyn Tree,
        handoff: &Path,
        timeout: Duration,
    ) -> Result<Result<Delivery, NotLanded>> {
        let [phase, later @ ..] = &self.open[..] else { bail!("every phase is committed already") };
        git::readiness::refuse_unfinished_operation(tree.project())?;
        let handoff = tree.project().relative(handoff).unwrap_or_default();
        let mut change = tree.ledger().change()?;
        change.retain(|delta| delta.path != handoff);
        tree.ledger_mut().limit_users_files(&self.users);
        let mut separated = tree.ledger_mut().separate(&change)?;
        if !separated.overlaps.is_empty() {
            return Ok(Err(NotLanded::Overlaps(separated.overlaps)));
        }
        let now = tree.ledger().snapshot().tree.clone();
        let objects = &tree.ledger().checkout().objects;
        let old = objects.file(&tree.ledger().checkout().head_tree()?, &handoff)?;
        let new = objects.file(&now, &handoff)?.filter(|_| !later.is_empty());
        separated.change.push(Delta { path: handoff, old, new });

        let (message, parent) = (text::safe(&phase.message), tree.project().head()?);
        let commit = Commit {
            message,
            parent,
            deltas: separated.change,
            from_disk: Vec::new(),
            by: Committer::Run,
            timeout,
        };
        Ok(Ok(Delivery {
            name: phase.id.to_string(),
            files: Vec::new(),
            commit: Some(commit),
            can_wait: true,
        }))
    }

    /// Notes that the first open phase is committed with the files as they were in `tree`, and gives its message.
    pub fn close_first(&mut self, tree: TreeId) -> String {
        self.base = tree;
        self.open.remove(0).message
    }
}
