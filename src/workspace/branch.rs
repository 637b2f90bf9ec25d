//! Where `HEAD` is, and putting it back after an agent has moved it.

use std::fs;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::CommitId;
use super::project::UNFINISHED;
use super::{Checkout, Project};

/// What the reflog says of the agent's git commands, and of our own commits.
pub(super) const AGENT_ACTION: &str = "ralph-flow agent";
pub(super) const COMMIT_ACTION: &str = "ralph-flow commit";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    /// The full name of the branch; `None` when detached.
    pub branch: Option<String>,
    /// `None` on a branch with no commit yet.
    pub commit: Option<CommitId>,
}

impl Head {
    fn reference(&self) -> &str {
        self.branch.as_deref().unwrap_or("HEAD")
    }

    pub fn branch_name(&self) -> Option<&str> {
        self.branch.as_deref()?.strip_prefix("refs/heads/")
    }
}

fn is_switch(reflog_message: &str) -> bool {
    reflog_message == AGENT_ACTION || reflog_message.starts_with("checkout: ")
}

impl Project {
    pub fn head(&self) -> Result<Head> {
        if !self.in_git {
            return Ok(Head::default());
        }
        if let Some(head) = self.head_from_files() {
            return Ok(head);
        }
        let branch = self.git.command(["symbolic-ref", "-q", "HEAD"]).run().ok();
        Ok(Head { branch, commit: self.resolve("HEAD") })
    }

    /// Saves two processes wherever the branch is a plain file.
    fn head_from_files(&self) -> Option<Head> {
        let read = |path| fs::read_to_string(path).ok().map(|text| text.trim_end().to_owned());
        let head = read(self.git_dir.join("HEAD"))?;
        let branch = head.strip_prefix("ref: ").map(str::to_owned);
        let commit = branch.as_ref().map_or(Some(head), |branch| read(self.common_dir.join(branch)))?;
        let is_id = matches!(commit.len(), 40 | 64) && commit.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_id.then_some(Head { branch, commit: Some(commit.into()) })
    }

    fn resolve(&self, reference: &str) -> Option<CommitId> {
        self.git.command(["rev-parse", "-q", "--verify", &format!("{reference}^{{commit}}")]).id().ok()
    }

    /// Switches to the branch, or creates it. Says whether `HEAD` moved.
    pub fn switch(&self, name: &str) -> Result<bool> {
        if self.head()?.branch_name() == Some(name) {
            return Ok(false);
        }
        if name.starts_with('-')
            || self.git.command(["check-ref-format", &format!("refs/heads/{name}")]).run().is_err()
        {
            bail!("{name:?} is not a valid branch name; change branchName in the PRD");
        }
        let patterns = [format!("refs/heads/{name}"), format!("refs/remotes/*/{name}")];
        let found =
            self.git.command(["for-each-ref", "--format=%(refname)", &patterns[0], &patterns[1]]).run()?;
        let exists = found.lines().any(|reference| reference.ends_with(&format!("/{name}")));
        let switch =
            self.git.command(["switch", "-q", if exists { "--guess" } else { "-c" }, name]).with_hooks();
        switch.run().with_context(|| format!("cannot switch to branch {name}"))?;
        Ok(true)
    }

    /// Reflog entries as `(commit, message)`, newest first.
    fn reflog(&self, reference: &str) -> Vec<(CommitId, String)> {
        let log = ["log", "-g", "-n500", "--no-show-signature", "--format=%H %gs", reference, "--"];
        let log = self.git.command(log).run().unwrap_or_default();
        log.lines().filter_map(|line| line.split_once(' ')).map(|(id, why)| (id.into(), why.into())).collect()
    }

    /// How the branch has moved since it stood at `start`, oldest first.
    fn moves_since(&self, start: &Head) -> Vec<(CommitId, String)> {
        let is_later = |(id, why): &(CommitId, String)| {
            start.commit.as_ref() != Some(id) || why.starts_with(AGENT_ACTION)
        };
        let mut moves: Vec<_> = self.reflog(start.reference()).into_iter().take_while(is_later).collect();
        moves.reverse();
        moves
    }

    /// The commit that we made on top of `start`, if we got that far.
    pub fn own_commit_since(&self, start: &Head) -> Option<CommitId> {
        self.moves_since(start).into_iter().find(|(_, why)| why.starts_with(COMMIT_ACTION)).map(|(id, _)| id)
    }

    /// Whether the latest change of branch was an agent's.
    pub fn was_switched_by_agent(&self) -> bool {
        self.reflog("HEAD").iter().find(|(_, why)| is_switch(why)).is_some_and(|(_, why)| why == AGENT_ACTION)
    }

    /// The subjects of the latest commits that lead from `old` to `new`.
    pub fn subjects_between(&self, old: &CommitId, new: &CommitId) -> Result<Vec<String>> {
        let log = ["log", "-n20", "--no-show-signature", "--format=%s", &format!("{old}..{new}"), "--"];
        Ok(self.git.command(log).run()?.lines().map(str::to_owned).collect())
    }
}

impl Checkout {
    /// Returns to the branch of `start` and takes the agent's commits off it, keeping their content in
    /// the tree and other people's commits on the branch. Gives the new head, and whether it undid anything.
    pub fn reclaim_branch(&mut self, start: &Head) -> Result<(Head, bool)> {
        for (marker, command) in UNFINISHED {
            if self.project.git_dir.join(marker).exists() {
                self.project.git.command([command, "--quit"]).output()?;
            }
        }
        let now = self.project.head()?;
        if now == *start {
            return Ok((now, false));
        }
        let kept = Head { branch: start.branch.clone(), commit: self.without_agent_commits(start)? };
        if now == kept {
            return Ok((now, false));
        }
        if now.branch != start.branch {
            self.undo_checkout()?;
        }
        let git = &self.project.git;
        let update = ["update-ref", "--no-deref", "-m", "ralph-flow: undo the agent's git commands"];
        match &kept.commit {
            Some(commit) => git.command(update).arg(start.reference()).arg(&**commit).run()?,
            None => git.command(update).arg("-d").arg(start.reference()).run()?,
        };
        if let Some(branch) = &start.branch {
            git.command(["symbolic-ref", "HEAD", branch]).run()?;
        }
        Ok((kept, true))
    }

    /// Where the branch would be if only other people had moved it.
    fn without_agent_commits(&self, start: &Head) -> Result<Option<CommitId>> {
        let (mut tip, mut previous) = (start.commit.clone(), start.commit.clone());
        let moves = self.project.moves_since(start);
        if moves.is_empty() {
            // With no reflog to go by, keep every commit.
            return Ok(self.project.resolve(start.reference()).or(tip));
        }
        for (commit, why) in moves {
            if why.starts_with("ralph-flow: undo") || (!why.starts_with(AGENT_ACTION) && previous == tip) {
                tip = Some(commit.clone());
            } else if !why.starts_with(AGENT_ACTION) {
                tip = Some(self.replay(previous.as_ref(), &commit, tip.as_ref())?);
            }
            previous = Some(commit);
        }
        Ok(tip)
    }

    /// Makes a commit again on another parent, with its author and message.
    fn replay(
        &self,
        parent: Option<&CommitId>,
        commit: &CommitId,
        onto: Option<&CommitId>,
    ) -> Result<CommitId> {
        let deltas =
            self.objects.diff(&self.objects.tree_of(parent)?, &self.objects.tree_of(Some(commit))?)?;
        let tree = self.overlay(&self.objects.tree_of(onto)?, &deltas)?;
        let format = "--format=%an%x00%ae%x00%aI%x00%B";
        let fields =
            self.project.git.command(["log", "-1", "--no-show-signature", format, commit, "--"]).list()?;
        let [name, email, date, message] = &fields[..] else { bail!("cannot read commit {commit}") };
        let mut command = self.project.git.command(["commit-tree", &tree]).env("GIT_AUTHOR_DATE", date);
        if let Some(onto) = onto {
            command = command.arg("-p").arg(&**onto);
        }
        let command = command.env("GIT_AUTHOR_NAME", name).env("GIT_AUTHOR_EMAIL", email);
        command.input(format!("{}\n", message.trim_end()).into_bytes()).id()
    }

    /// Takes back what switching branches did to the files, so that it does not pass for the story's work.
    fn undo_checkout(&mut self) -> Result<()> {
        let log = self.project.reflog("HEAD");
        if let Some([(arrived, _), (left, _)]) = log.windows(2).find(|pair| is_switch(&pair[0].1)) {
            let (arrived, left) = (self.objects.tree_of(Some(arrived))?, self.objects.tree_of(Some(left))?);
            let back = self.transplant_here(&self.objects.diff(&arrived, &left)?)?;
            self.write(&back.clean)?;
        }
        Ok(())
    }
}
