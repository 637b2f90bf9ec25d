//! Taking one story's work out of the branch, in one new commit.
//!
//! The commit is made as a person's would be, on an index of its own. So a live run follows it like any other.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};

use super::records::Records;
use crate::backlog::Story;
use crate::base::text;
use crate::journal::{Pass, StoryRecord};
use crate::settings::Options;
use crate::tree::{CommitOutcome, NewCommit, Nobody, Reserved, Tree};
use crate::workspace::{CommitId, Committed, Committer, Delta, Project};

pub(super) struct Revert {
    tree: Tree,
    story: Story,
    /// The story's commits, as far as they are known.
    commits: Vec<CommitId>,
    to_commit: Vec<Delta>,
    /// The same change with the user's uncommitted work around it.
    on_disk: Vec<Delta>,
    timeout: Duration,
}

fn apart(project: &Project) -> Project {
    project.clone().with_scratch(project.scratch().join("revert"))
}

/// Puts back the work that a hook had stashed when a revert was killed.
pub(super) fn recover(project: &Project) -> Result<Vec<String>> {
    Tree::recover_commit(&apart(project), Reserved::default())
}

impl Revert {
    /// Fails, with nothing changed, if the work can't be taken out cleanly.
    pub fn plan(records: &Records, options: &Options, story: &Story) -> Result<Self> {
        let record = records.record(&records.name_of(story));
        refuse_unfit(records, story, &record)?;
        let project = apart(&records.project);
        project.prepare()?;
        let reserved = records.files.reserved()?;
        let mut tree = Tree::in_use(&project, reserved.clone(), Default::default())?;
        let checkout = tree.checkout();
        let id = &story.id;
        let conflict = |paths: &[_], with: &str, fix: &str| {
            anyhow!(
                "{id} can't be taken out, because {with} overlaps it in {}; {fix}",
                text::listed(paths, 10)
            )
        };

        let head = checkout.head_tree()?;
        let mut without = head.clone();
        for Pass { change, commit, .. } in record.passes.iter().rev() {
            // A hook may have changed the files on their way into the commit.
            let committed = commit.as_ref().and_then(|commit| checkout.objects.change_of(commit).ok());
            let mut change = committed.unwrap_or_else(|| change.clone());
            change.retain(|delta| {
                !reserved.is_run_file(&delta.path) && !records.history().is_archived(&delta.path)
            });
            let undone = checkout.take_out(&change, &without)?;
            if !undone.conflicts.is_empty() {
                let fix = "revert the later story first, or send this one back with `reopen` alone";
                return Err(conflict(&Delta::paths(&undone.conflicts), "later work", fix));
            }
            without = checkout.build(&without, &undone.clean)?;
        }
        let to_commit = checkout.objects.diff(&head, &without)?;
        if to_commit.is_empty() {
            bail!(
                "{id} has no work on this branch to take out; switch to the one that has it, or use `reopen` alone"
            );
        }
        let on_disk = tree.fit(&to_commit)?.map_err(|paths| {
            conflict(&paths, "uncommitted work", "try again when that is committed or put aside")
        })?;
        let commits = record.passes.into_iter().filter_map(|pass| pass.commit).collect();
        Ok(Self {
            tree,
            story: story.clone(),
            commits,
            to_commit,
            on_disk,
            timeout: options.limits.check_timeout(),
        })
    }

    /// Also marks the story not done, and adds the `entry` to progress.txt. If git refuses, all of that is undone.
    /// Gives the commit, and what its hooks did to the user's work.
    pub fn carry_out(
        mut self,
        records: &mut Records,
        entry: &str,
        reason: Option<&str>,
    ) -> Result<(CommitId, Vec<String>)> {
        let commit = NewCommit {
            message: self.message(reason),
            deltas: self.to_commit,
            from_disk: records.history().uncommitted_archive().to_vec(),
            parent: records.project.head()?.commit,
            by: Committer::Person,
            timeout: self.timeout,
        };
        // The marker goes first, so that no kill can leave a story done without its work.
        records.files.trusted.begin_commit(&self.story.key, false, entry)?;
        let made =
            self.tree.receive(&self.on_disk, None).and_then(|()| self.tree.commit(&mut Nobody, &commit));
        let said = match made {
            Ok((CommitOutcome::Git(Committed::Made(commit)), mut written)) => {
                records.end_commit(true)?;
                written
                    .remarks
                    .extend(self.tree.project().is_index_behind().then(|| super::STALE_INDEX.into()));
                return Ok((commit, written.remarks));
            }
            Ok((CommitOutcome::BranchMoved, _)) => "somebody else committed first".to_owned(),
            Ok((CommitOutcome::Git(Committed::Halted), _)) => "it was interrupted".to_owned(),
            Ok((
                CommitOutcome::Git(Committed::ContentRefused(said) | Committed::Failed(said))
                | CommitOutcome::FixedByHook(said),
                _,
            )) => text::one_line(&said, 600),
            Err(error) => format!("{error:#}"),
        };
        let withdrawn = self.tree.withdraw(&self.on_disk);
        records.end_commit(false)?;
        let remark = withdrawn?.map(|remark| format!("\n{remark}")).unwrap_or_default();
        bail!("git would not commit the revert, so {} stays as it was: {said}{remark}", self.story.id)
    }

    fn message(&self, reason: Option<&str>) -> String {
        let subject = text::one_line(&format!("revert: [{}] - {}", self.story.id, self.story.title), 200);
        let commits = self.commits.iter().map(|commit| format!("This reverts commit {commit}.\n"));
        let reason = reason.map(|reason| format!("{}\n\n", textwrap::fill(reason, 72))).unwrap_or_default();
        format!("{subject}\n\n{reason}{}", commits.collect::<String>())
    }
}

fn refuse_unfit(records: &Records, story: &Story, record: &StoryRecord) -> Result<()> {
    let Records { project, .. } = records;
    let id = &story.id;
    let instead =
        format!("`ralph-flow reopen {} TEXT` sends it back with its work in place", shell_words::quote(id));
    if !project.in_git {
        bail!("--revert needs a git repository; {instead}");
    }
    if record.passes.is_empty() {
        bail!(
            "{id} has no work to take out, since ralph-flow has not passed it here, or has reverted it; {instead}"
        );
    }
    let is_running = |story: &Story| records.record(&records.name_of(story)).is_running();
    if is_running(story) {
        bail!("an agent is at work on {id}; try again when its attempt has ended");
    }
    let mut dependants = records.backlog().dependants(story);
    dependants.retain(|other| other.done || is_running(other));
    if !dependants.is_empty() {
        let ids: Vec<_> = dependants.iter().map(|other| &other.id).collect();
        bail!(
            "{id} can't be taken out from under {}; revert what depends on it first",
            text::listed(&ids, 10)
        );
    }
    let uncommitted = records.history().own_changes.uncommitted_passes(project)?;
    let is_uncommitted = |delta: &Delta| uncommitted.contains(&delta.path);
    if record.passes.iter().any(|pass| pass.commit.is_none() && pass.change.iter().any(is_uncommitted)) {
        bail!(
            "{id} has no commit to revert; commit its work, as `ralph-flow --commit` does, or use `reopen` alone"
        );
    }
    project.refuse_unfinished_operation().and_then(|()| project.refuse_unknown_committer())
}
