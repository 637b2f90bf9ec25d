//! Who has moved a branch, as its reflog tells.

use std::time::SystemTime;

use anyhow::Result;

use super::{CommitId, Head, Objects, Project, RepoPath, Stamp, git, stamp};

/// What the reflog says of the agent's git commands, of our commits, and of our undoing the agent's.
pub(super) const AGENT_ACTION: &str = "ralph-flow agent";
pub(super) const COMMIT_ACTION: &str = "ralph-flow commit";
/// This one is not among ours, so the commit counts as a person's.
pub(super) const PERSONS_ACTION: &str = "ralph-flow revert";
pub(super) const UNDO_ACTION: &str = "ralph-flow: undo the agent's git commands";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Actor {
    Agent,
    OurCommit,
    OurUndo,
    Person,
}

/// One entry of a reflog.
#[derive(PartialEq)]
pub(super) struct Move {
    pub to: CommitId,
    pub by: Actor,
    /// In seconds.
    time: u64,
    message: String,
}

impl Move {
    fn parse(line: &str) -> Option<Self> {
        let [commit, selector, message] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { return None };
        let time = selector.rsplit_once('{')?.1.trim_end_matches('}').parse().ok()?;
        let ours =
            [(AGENT_ACTION, Actor::Agent), (COMMIT_ACTION, Actor::OurCommit), (UNDO_ACTION, Actor::OurUndo)];
        let by =
            ours.iter().find(|(start, _)| message.starts_with(start)).map_or(Actor::Person, |(_, by)| *by);
        Some(Self { to: commit.into(), by, time, message: message.to_owned() })
    }

    /// Whether this entry of `HEAD`'s reflog is a change of branch.
    pub fn is_switch(&self) -> bool {
        self.message == AGENT_ACTION
            || ["checkout: ", "Branch: renamed"].iter().any(|start| self.message.starts_with(start))
            || self.message.contains("(start): checkout")
    }
}

/// What people have committed to a branch.
#[derive(Default)]
pub struct PeoplesCommits {
    /// Each file that they changed, with the commit that did, oldest first.
    pub files: Vec<(RepoPath, CommitId)>,
    /// The latest commit that is not an agent's.
    pub tip: Option<CommitId>,
}

impl Project {
    /// Newest first.
    pub(super) fn reflog(&self, reference: &str) -> Vec<Move> {
        let log = [
            "log",
            "-g",
            "-n500",
            "--no-show-signature",
            "--date=unix",
            "--format=%H %gd %gs",
            reference,
            "--",
        ];
        self.git
            .command(log)
            .bytes()
            .map(|bytes| git::from_bytes(&bytes))
            .unwrap_or_default()
            .lines()
            .filter_map(Move::parse)
            .collect()
    }

    /// How the branch has moved since it stood at `start`, oldest first. Empty if the reflog can't tell.
    pub(super) fn moves_since(&self, start: &Head) -> Vec<Move> {
        since(self.reflog(start.reference()), start)
    }

    /// The same for the branch that is checked out here, while agents have worked in other trees since `began`. A move that
    /// `HEAD` here has no record of was made from one of those, whatever its message says.
    pub(super) fn moves_since_beside_worktrees(&self, start: &Head, began: SystemTime) -> Vec<Move> {
        let mut log = self.reflog(start.reference());
        let here = self.reflog("HEAD");
        let began = began.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        // A person who was on another branch meanwhile has come back to this one's tip, which `HEAD` records.
        let was_switched_to = |entry: &Move| {
            here.iter().any(|seen| seen.to == entry.to && seen.is_switch() && seen.time >= entry.time)
        };
        for entry in log.iter_mut().take_while(|entry| entry.time >= began && !was_switched_to(entry)) {
            // A rebase moves the branch with another message, long after `HEAD` got there.
            let is_recorded = here.iter().any(|seen| {
                seen.to == entry.to
                    && (seen.message == entry.message || entry.message.contains("(finish)"))
                    && seen.time + 1 >= entry.time
            });
            // With reflogs turned off, `HEAD` has no record of anything.
            if entry.by == Actor::Person && !here.is_empty() && !is_recorded {
                entry.by = Actor::Agent;
            }
        }
        since(log, start)
    }

    /// Changes whenever the branch moves, even if it comes back to where it was.
    pub fn reflog_stamp(&self, head: &Head) -> Option<Stamp> {
        stamp(&self.common_dir.join("logs").join(head.reference()))
    }

    /// The commit that we made on top of `start`, if we got that far.
    pub fn own_commit_since(&self, start: &Head) -> Option<CommitId> {
        self.commit_since(start, COMMIT_ACTION)
    }

    pub(super) fn commit_since(&self, start: &Head, action: &str) -> Option<CommitId> {
        self.moves_since(start)
            .into_iter()
            .find(|entry| entry.message.starts_with(action))
            .map(|entry| entry.to)
    }

    /// Whether a person, and not an agent, has left this branch for another.
    pub fn has_person_left(&self, branch: Option<&String>) -> Result<bool> {
        if self.head()?.branch.as_ref() == branch {
            return Ok(false);
        }
        Ok(self
            .reflog("HEAD")
            .into_iter()
            .find(Move::is_switch)
            .is_none_or(|switch| switch.by != Actor::Agent))
    }

    /// What people have committed between `start` and `now`, leaving out what came before our last commit.
    pub fn peoples_commits(
        &self,
        start: &Head,
        now: &CommitId,
        worktrees_began: Option<SystemTime>,
    ) -> Result<PeoplesCommits> {
        let mut moves = match worktrees_began {
            Some(began) => self.moves_since_beside_worktrees(start, began),
            None => self.moves_since(start),
        };
        if moves.is_empty() {
            moves.push(Move { to: now.clone(), by: Actor::Person, time: 0, message: String::new() });
        }
        let objects = Objects::open(self);
        let mut commits = PeoplesCommits { files: Vec::new(), tip: start.commit.clone() };
        let mut previous = start.commit.clone();
        for Move { to, by, .. } in moves {
            match by {
                Actor::Person => {
                    let deltas = objects.diff_commits(previous.as_ref(), Some(&to))?;
                    commits.files.extend(deltas.into_iter().map(|delta| (delta.path, to.clone())));
                }
                Actor::OurCommit => commits.files.clear(),
                Actor::Agent | Actor::OurUndo => {}
            }
            previous = Some(to);
            if by != Actor::Agent {
                commits.tip.clone_from(&previous);
            }
        }
        Ok(commits)
    }
}

fn since(mut log: Vec<Move>, start: &Head) -> Vec<Move> {
    // An agent can commit and then reset to where it began.
    let is_start = |entry: &Move| start.commit.as_ref() == Some(&entry.to);
    let position = log.iter().position(|entry| is_start(entry) && entry.by != Actor::Agent);
    match position.or_else(|| log.iter().rposition(is_start)) {
        Some(position) => log.truncate(position),
        // The log was begun after `start`, unless it is full and `start` has dropped off its end.
        None if log.len() == 500 => log.clear(),
        None => {}
    }
    log.reverse();
    log
}
