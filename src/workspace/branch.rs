//! Where `HEAD` is, and putting it back after an agent has moved it.

use std::fs;
use std::time::SystemTime;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::CommitId;
use super::reflog::{Actor, Move, UNDO_ACTION};
use super::{Checkout, Delta, Project};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    /// The full name of the branch; `None` when detached.
    pub branch: Option<String>,
    /// `None` on a branch with no commit yet.
    pub commit: Option<CommitId>,
}

impl Head {
    pub(super) fn reference(&self) -> &str {
        self.branch.as_deref().unwrap_or("HEAD")
    }

    pub fn branch_name(&self) -> Option<&str> {
        self.branch.as_deref()?.strip_prefix("refs/heads/")
    }
}

pub enum Switched {
    AlreadyThere,
    Moved { complaint: Option<String> },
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

    /// Switches to the branch, or creates it, but never goes back to an older `prd`.
    pub fn switch(&self, name: &str, prd: &str) -> Result<Switched> {
        if self.head()?.branch_name() == Some(name) {
            return Ok(Switched::AlreadyThere);
        }
        if name.starts_with('-')
            || self.git.command(["check-ref-format", &format!("refs/heads/{name}")]).run().is_err()
        {
            bail!("{name:?} is not a valid branch name; change branchName in the PRD");
        }
        let patterns = [format!("refs/heads/{name}"), format!("refs/remotes/*/{name}")];
        let found =
            self.git.command(["for-each-ref", "--format=%(refname)", &patterns[0], &patterns[1]]).run()?;
        let existing = found.lines().find(|reference| reference.ends_with(&format!("/{name}")));
        let how = match existing {
            None => "-c",
            Some(reference) if !self.has_older_version(reference, prd) => "--guess",
            // All its commits are here, so it only moves forward.
            Some(reference)
                if self.git.command(["merge-base", "--is-ancestor", reference, "HEAD"]).run().is_ok() =>
            {
                "-C"
            }
            Some(_) => bail!(
                "{prd} has changed here since branch {name} left this one, so that branch has an older PRD; give this \
                 one another branchName, or merge this branch into that one"
            ),
        };
        let switch = self.git.command(["switch", "-q", how, name]).with_hooks();
        match switch.run() {
            Ok(_) => Ok(Switched::Moved { complaint: None }),
            // Git gives the exit code of the `post-checkout` hook, which runs when all is done.
            Err(error) if self.head()?.branch_name() == Some(name) => Ok(Switched::Moved {
                complaint: Some(format!("Now on {name}, but a hook complained: {error}")),
            }),
            Err(error) => Err(error.context(format!("cannot switch to branch {name}"))),
        }
    }

    /// Whether `HEAD` has a change to the file that the other branch lacks.
    fn has_older_version(&self, branch: &str, path: &str) -> bool {
        let version = |commit: &str| {
            let name = super::git::to_os(&format!("{commit}:{path}"));
            self.git.command(["rev-parse", "-q", "--verify"]).arg(name).run().ok()
        };
        let shared =
            self.git.command(["merge-base", branch, "HEAD"]).run().ok().and_then(|commit| version(&commit));
        version("HEAD").is_some_and(|ours| Some(&ours) != shared.as_ref() && Some(ours) != version(branch))
    }

    /// Takes off the branch here what agents have put on it from their worktrees since it stood at `start`.
    /// Says whether there was anything. The files and the index here never had it, so they stay as they are.
    pub fn reclaim_from_worktrees(&self, start: &Head, began: SystemTime) -> Result<bool> {
        let now = self.head()?;
        if let (None, Some(last)) = (&now.commit, &start.commit) {
            // Git lets nobody delete the branch that is checked out, except with its plumbing.
            return self
                .git
                .command(["update-ref", "-m", UNDO_ACTION, now.reference(), last])
                .run()
                .map(|_| true);
        }
        let moves = self.moves_since_beside_worktrees(start, began);
        let Some(tip) = now.commit.as_ref().filter(|_| moves.iter().any(|entry| entry.by == Actor::Agent))
        else {
            return Ok(false);
        };
        // A job may be using our index of this tree.
        let checkout = Checkout::reopen(self.clone().with_scratch(self.scratch().join("reclaim")), &[])?;
        let Some(kept) = checkout.without_agent_commits(start, moves)?.filter(|kept| kept != tip) else {
            return Ok(false);
        };
        // This fails if the branch has moved again meanwhile, and the next look sees to that.
        Ok(self.git.command(["update-ref", "-m", UNDO_ACTION, now.reference(), &kept, tip]).run().is_ok())
    }

    /// Whether a squash, or a cherry-pick or revert with `--no-commit`, waits for its commit.
    pub fn has_merge_to_commit(&self) -> bool {
        ["SQUASH_MSG", "MERGE_MSG"].iter().any(|name| self.git_dir.join(name).exists())
    }

    /// Whether some branch or tag has had the file in this `new` version.
    pub fn is_on_a_branch(&self, delta: &Delta) -> bool {
        delta.new.as_ref().is_some_and(|file| {
            let log = [
                "log",
                "-1",
                "--format=%H",
                "--branches",
                "--remotes",
                "--tags",
                &format!("--find-object={}", file.id),
            ];
            self.git.command(log).paths(&[&delta.path]).run().is_ok_and(|found| !found.is_empty())
        })
    }

    /// Ends a merge or the like that was left half done, and keeps the files as they are.
    pub fn quit_unfinished_operation(&self) -> Result<()> {
        for command in self.unfinished_operations() {
            self.git.command([command, "--quit"]).output()?;
        }
        Ok(())
    }

    /// A file as a checkout of this commit would write it. `None` if the commit has no such file.
    pub fn committed_file(&self, commit: &CommitId, path: &str) -> Option<Vec<u8>> {
        self.git
            .command(["cat-file", "--filters"])
            .arg(super::git::to_os(&format!("{commit}:{path}")))
            .bytes()
            .ok()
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
        let now = self.project.head()?;
        if now == *start {
            return Ok((now, false));
        }
        let kept = Head {
            branch: start.branch.clone(),
            commit: self.without_agent_commits(start, self.project.moves_since(start))?,
        };
        if kept != *start {
            // The branch may have moved without the index, as by `git reset --soft`.
            self.first_scan.plain_index = None;
        }
        if now == kept {
            return Ok((now, false));
        }
        if now.branch != start.branch {
            self.undo_checkout()?;
        }
        let git = &self.project.git;
        let update = ["update-ref", "--no-deref", "-m", UNDO_ACTION];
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
    fn without_agent_commits(&self, start: &Head, moves: Vec<Move>) -> Result<Option<CommitId>> {
        let mut tip = start.commit.clone();
        let mut previous = start.commit.clone();
        if moves.is_empty() {
            // With no reflog to go by, keep every commit.
            return Ok(self.project.resolve(start.reference()).or(tip));
        }
        for Move { to, by, .. } in moves {
            tip = match by {
                Actor::Agent => tip,
                _ if by == Actor::OurUndo || previous == tip => Some(to.clone()),
                _ => Some(self.replay(previous.as_ref(), &to, tip.as_ref())?),
            };
            previous = Some(to);
        }
        Ok(tip)
    }

    /// Makes a commit again on another parent, with its author and message, and signed if it was.
    fn replay(
        &self,
        parent: Option<&CommitId>,
        commit: &CommitId,
        onto: Option<&CommitId>,
    ) -> Result<CommitId> {
        let deltas = self.objects.diff_commits(parent, Some(commit))?;
        let tree = self.overlay(&self.objects.tree_of(onto)?, &deltas)?;
        let format = "--format=%an%x00%ae%x00%aI%x00%P%x00%B";
        let fields =
            self.project.git.command(["log", "-1", "--no-show-signature", format, commit, "--"]).list()?;
        let [name, email, date, parents, message] = &fields[..] else { bail!("cannot read commit {commit}") };
        let make = |signing: &str| {
            let mut command = self.project.git.command(["commit-tree", signing, &tree]);
            // A merge keeps what it merged.
            for parent in onto.map(|onto| &**onto).into_iter().chain(parents.split(' ').skip(1)) {
                command = command.arg("-p").arg(parent);
            }
            let author = command
                .env("GIT_AUTHOR_NAME", name)
                .env("GIT_AUTHOR_EMAIL", email)
                .env("GIT_AUTHOR_DATE", date);
            author.input(format!("{}\n", message.trim_end()).into_bytes()).id()
        };
        let object = self.project.git.command(["cat-file", "commit", commit]).run()?;
        let was_signed =
            object.lines().take_while(|line| !line.is_empty()).any(|line| line.starts_with("gpgsig"));
        // A key that can't be used just now must not cost the user their commit.
        if was_signed && let Ok(signed) = make("--gpg-sign") { Ok(signed) } else { make("--no-gpg-sign") }
    }

    /// Takes back what switching branches did to the files, so that it does not pass for the story's work.
    fn undo_checkout(&mut self) -> Result<()> {
        let log = self.project.reflog("HEAD");
        if let Some([Move { to: arrived, .. }, Move { to: left, .. }]) =
            log.windows(2).find(|pair| pair[0].is_switch())
        {
            let back = self.transplant_here(&self.objects.diff_commits(Some(arrived), Some(left))?)?;
            self.write(&back.clean)?;
        }
        Ok(())
    }
}
