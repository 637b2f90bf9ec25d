//! Which moves of a branch are an agent's. An agent's git commands carry a mark into the reflog.

use anyhow::Result;

use super::{CommitId, Head, Objects, Project, RepoPath, command};

/// What the reflog says of the agent's git commands, of our commits, and of our undoing the agent's.
pub(super) const AGENT_ACTION: &str = "ralph-flow agent";
pub(super) const COMMIT_ACTION: &str = "ralph-flow commit";
pub(super) const UNDO_ACTION: &str = "ralph-flow: undo the agent's git commands";

const MOST_ENTRIES: usize = 500;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Actor {
    Agent,
    OurCommit,
    OurUndo,
    Person,
}

/// One entry of a reflog.
pub(super) struct Move {
    pub to: CommitId,
    pub by: Actor,
    message: String,
}

impl Move {
    fn parse(line: &str) -> Option<Self> {
        let (commit, message) = line.split_once(' ')?;
        let ours =
            [(AGENT_ACTION, Actor::Agent), (COMMIT_ACTION, Actor::OurCommit), (UNDO_ACTION, Actor::OurUndo)];
        let by =
            ours.iter().find(|(start, _)| message.starts_with(start)).map_or(Actor::Person, |(_, by)| *by);
        Some(Self { to: commit.into(), by, message: message.to_owned() })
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

/// The latest entries of a reflog, newest first.
pub(super) fn read(project: &Project, reference: &str) -> Vec<Move> {
    let log = [
        "log",
        "-g",
        &format!("-n{MOST_ENTRIES}"),
        "--no-show-signature",
        "--format=%H %gs",
        reference,
        "--",
    ];
    let listing = command::from_bytes(&project.git.command(log).bytes().unwrap_or_default());
    listing.lines().filter_map(Move::parse).collect()
}

/// How the branch has moved since it stood at `start`, oldest first. Empty if the reflog can't tell.
pub(super) fn moves_since(project: &Project, start: &Head) -> Vec<Move> {
    let mut log = read(project, start.reference());
    // An agent can commit and then reset to where it began, so an entry of somebody else's is the better start.
    let is_start = |entry: &Move| start.commit.as_ref() == Some(&entry.to);
    let position = log.iter().position(|entry| is_start(entry) && entry.by != Actor::Agent);
    match position.or_else(|| log.iter().rposition(is_start)) {
        Some(position) => log.truncate(position),
        // The log was begun after `start`, unless it is full and `start` has dropped off its end.
        None if log.len() == MOST_ENTRIES => log.clear(),
        None => {}
    }
    log.reverse();
    log
}

/// The commit that we made on top of `start`, for a run of an earlier release, which kept no record of it.
pub fn own_commit_since(project: &Project, start: &Head) -> Option<CommitId> {
    moves_since(project, start).into_iter().find(|entry| entry.by == Actor::OurCommit).map(|entry| entry.to)
}

/// Whether the latest change of branch was an agent's.
pub fn has_agent_switched(project: &Project) -> bool {
    read(project, "HEAD").into_iter().find(Move::is_switch).is_some_and(|switch| switch.by == Actor::Agent)
}

/// What people have committed between `start` and `now`, leaving out what came before our last commit.
pub fn peoples_commits(project: &Project, start: &Head, now: &CommitId) -> Result<PeoplesCommits> {
    let mut moves = moves_since(project, start);
    if moves.is_empty() {
        moves.push(Move { to: now.clone(), by: Actor::Person, message: String::new() });
    }
    let objects = Objects::open(project);
    let mut commits = PeoplesCommits { files: Vec::new(), tip: start.commit.clone() };
    let mut previous = start.commit.clone();
    for Move { to, by, .. } in moves {
        match by {
            Actor::Person => {
                // A commit that was amended away may have been pruned.
                let changed = objects.diff_commits(previous.as_ref(), Some(&to));
                let deltas = changed.or_else(|_| objects.diff_commits(None, Some(&to)))?;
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
