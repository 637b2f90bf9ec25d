//! A plan under the hook: the agent ticks a phase, and the hook commits it.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::backlog::{Backlog, Format, Story, StoryKey};
use crate::base::{files, secrets, text};
use crate::verify::{Failure, output};
use crate::workspace::{Checkout, Commit, Committed, Delta, RepoPath, TreeId};

#[derive(Serialize, Deserialize)]
pub struct Phases {
    /// Those that are not committed yet, in order.
    pub open: Vec<Phase>,
    /// The tree that the next commit's change is measured from.
    pub base: TreeId,
    /// The files that held uncommitted work at the start.
    users: BTreeSet<RepoPath>,
}

#[derive(Serialize, Deserialize)]
pub struct Phase {
    pub title: String,
    id: StoryKey,
    message: String,
}

pub enum Landing {
    Committed(String),
    /// The agent may be able to fix it.
    Refused(Failure),
    /// Only a person can.
    Blocked(String),
}

impl Phase {
    /// By title, since agents add boxes of their own. By place if the title was reworded.
    fn find<'a>(&self, backlog: &'a Backlog) -> Option<&'a Story> {
        let placed = backlog.by_key(&self.id);
        let mut candidates = placed.into_iter().chain(&backlog.stories);
        candidates.find(|story| story.title == self.title).or(placed)
    }
}

impl Phases {
    pub fn new(checkout: &Checkout, handoff: &Path) -> Result<Self> {
        let phase = |story: Story| Phase {
            message: story.commit_message.unwrap_or_else(|| story.title.clone()),
            title: story.title,
            id: story.key,
        };
        let stories = Backlog::load(Format::Handoff, handoff)?.stories.into_iter();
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
        let backlog = Backlog::load(Format::Handoff, handoff)?;
        Ok(self.open.iter().take_while(|phase| phase.find(&backlog).is_some_and(|story| story.done)).count())
    }

    /// Clears the boxes of phases that were not committed, so that a restart does not skip them.
    pub fn untick(&self, handoff: &Path) -> Result<()> {
        let mut backlog = Backlog::load(Format::Handoff, handoff)?;
        let keys: Vec<StoryKey> =
            self.open.iter().filter_map(|phase| Some(phase.find(&backlog)?.key.clone())).collect();
        keys.iter().try_for_each(|key| backlog.mark(key, false))?;
        files::replace(handoff, &backlog.bytes())
    }

    /// Commits `change` as the first open phase. The last one takes the `handoff` file away.
    pub fn land(
        &mut self,
        checkout: &mut Checkout,
        mut change: Vec<Delta>,
        handoff: &Path,
        timeout: Duration,
    ) -> Result<Landing> {
        let [phase, later @ ..] = &self.open[..] else { anyhow::bail!("every phase is committed already") };
        checkout.project.refuse_unfinished_operation()?;
        let (head, now) = (checkout.head_tree()?, checkout.last_snapshot().tree.clone());
        let is_handoff = |delta: &Delta| checkout.project.absolute(&delta.path) == handoff;
        change.retain(|delta| !is_handoff(delta));
        let carried = checkout.transplant(&change, &head)?;
        let mut overlaps = Delta::paths(&carried.conflicts);
        let is_moved = |gone: &&Delta| {
            gone.new.is_none() && change.iter().any(|added| added.old.is_none() && added.new == gone.old)
        };
        overlaps.extend(change.iter().filter(is_moved).map(|gone| gone.path.clone()));
        overlaps.retain(|path| self.users.contains(path));
        if !overlaps.is_empty() {
            let paths = text::listed(&overlaps, 5);
            return Ok(Landing::Blocked(format!("the phase overlaps your uncommitted work in {paths}")));
        }
        let wanted = if later.is_empty() { checkout.objects.tree_of(None)? } else { now.clone() };
        let handoff = checkout.objects.diff(&head, &wanted)?.into_iter().filter(is_handoff).collect();
        let deltas = [carried.clean, carried.conflicts, handoff].concat();

        let message = secrets::mask(&text::printable(&phase.message)).into_owned();
        Ok(
            match checkout.commit(&Commit { message: &message, deltas: &deltas, from_disk: &[], timeout })? {
                Committed::Made(_) => {
                    self.open.remove(0);
                    self.base = now;
                    Landing::Committed(message)
                }
                Committed::ContentRefused(said) => Landing::Refused(Failure::new(
                    "the pre-commit hook refused the commit",
                    text::fenced(&output::failing_part(&text::printable(&said), 6000), ""),
                    "satisfy the hook",
                )),
                Committed::Failed(said) => Landing::Blocked(format!(
                    "git would not commit the phase: {}",
                    text::one_line(&said, 400)
                )),
                Committed::Halted => anyhow::bail!("the commit was interrupted"),
            },
        )
    }
}
