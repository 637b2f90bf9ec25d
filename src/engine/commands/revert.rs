//! Taking one story's work out of the branch, in one new commit.

use anyhow::{Result, anyhow, bail};

use crate::backlog::Story;
use crate::base::text;
use crate::engine::records::Records;
use crate::git::{self, Commit, CommitId, Committer, Delta, NotCommitted};
use crate::journal::{Pass, StoryRecord};
use crate::progress;
use crate::settings::Options;
use crate::tree::Ledger;
use crate::tree::land::{Delivery, Landed};

/// A revert whose commit is being made.
pub struct Revert {
    /// The story as it was before the revert marked it not done.
    pub story: Story,
    pub reason: Option<String>,
}

impl Revert {
    /// Marks the story not done, and adds an entry to progress.txt. Fails, with nothing changed, if the work can't be
    /// taken out cleanly.
    pub fn begin(
        records: &mut Records,
        options: &Options,
        story: Story,
        reason: Option<String>,
        users: &mut Ledger,
    ) -> Result<(Self, Delivery)> {
        let record = records.record(&records.name_of(&story));
        refuse_unfit(records, &story, &record)?;
        let parent = records.project.head()?;
        let change = change_without(records, &story, &record, users)?;
        if users.fit(&change)?.is_none() {
            bail!(
                "{} can't be taken out, because uncommitted work overlaps it in {}; try again when that is committed or put aside",
                story.id,
                text::listed(
                    &Delta::paths(
                        &git::merge::transplant(users.checkout(), &change, &users.snapshot().tree)?.conflicts
                    ),
                    10
                )
            );
        }
        let commit = Commit {
            message: text::safe(&message(&story, &record, reason.as_deref())),
            parent,
            deltas: change.clone(),
            from_disk: [&records.files.reserved()?.run_files, records.history().uncommitted_archive()]
                .concat(),
            by: Committer::Person,
            timeout: options.limits.check_timeout(),
        };
        // The done marker is removed first, so that no kill can leave a story marked done without its work.
        let entry = progress::from_person(&story.id, progress::REVERTED, reason.as_deref());
        records.files.trusted.begin_commit(&story.key, false, &entry)?;
        Ok((
            Self { story, reason },
            Delivery { name: "revert".to_owned(), files: change, commit: Some(commit), can_wait: false },
        ))
    }

    /// Returns the revert's commit. If none was made, puts the story's marker back as it was, and fails.
    pub fn end(&self, records: &mut Records, landed: Landed) -> Result<CommitId> {
        let said = match landed {
            Landed::Done(Some(commit)) => {
                records.files.note_own_commit(&commit);
                return records.end_commit(true).map(|()| commit);
            }
            Landed::FixedByHook(said)
            | Landed::NotCommitted(NotCommitted::ContentRefused(said) | NotCommitted::Failed(said)) => {
                text::one_line(&said, 600)
            }
            Landed::NotCommitted(NotCommitted::BranchMoved) => "somebody else committed first".to_owned(),
            Landed::Conflict(_) => "its files were edited meanwhile".to_owned(),
            _ => "it was interrupted".to_owned(),
        };
        records.end_commit(false)?;
        bail!("git would not commit the revert, so {} stays as it was: {said}", self.story.id)
    }
}

/// The change that takes every pass of the story out of `HEAD`.
fn change_without(
    records: &Records,
    story: &Story,
    record: &StoryRecord,
    users: &Ledger,
) -> Result<Vec<Delta>> {
    let (checkout, reserved, id) = (users.checkout(), records.files.reserved()?, &story.id);
    let head = checkout.head_tree()?;
    let mut without = head.clone();
    for Pass { change, commit, .. } in record.passes.iter().rev() {
        // A hook may have changed the files on their way into the commit.
        let committed = commit.as_ref().and_then(|commit| checkout.objects.change_of(commit).ok());
        let mut change = committed.unwrap_or_else(|| change.clone());
        change.retain(|delta| {
            !reserved.is_run_file(&delta.path) && !records.history().is_archived(&delta.path)
        });
        let undone = git::merge::take_out(checkout, &change, &without)?;
        if !undone.conflicts.is_empty() {
            return Err(anyhow!(
                "{id} can't be taken out, because later work overlaps it in {}; revert the later story first, or send this one back with `reopen` alone",
                text::listed(&Delta::paths(&undone.conflicts), 10)
            ));
        }
        without = checkout.build(&without, &undone.clean)?;
    }
    let change = checkout.objects.diff(&head, &without)?;
    if change.is_empty() {
        bail!(
            "{id} has no work on this branch to take out; switch to the one that has it, or use `reopen` alone"
        );
    }
    Ok(change)
}

fn message(story: &Story, record: &StoryRecord, reason: Option<&str>) -> String {
    let subject = text::one_line(&format!("revert: [{}] - {}", story.id, story.title), 97);
    let commits = record.passes.iter().filter_map(|pass| pass.commit.as_ref());
    let commits: String = commits.map(|commit| format!("This reverts commit {commit}.\n")).collect();
    let reason = reason.map(|reason| format!("{}\n\n", textwrap::fill(reason, 72))).unwrap_or_default();
    format!("{subject}\n\n{reason}{commits}")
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
    git::readiness::refuse_unfinished_operation(project)
        .and_then(|()| git::readiness::refuse_unknown_committer(project))
}
