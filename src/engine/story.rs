//! A story in progress: beginning it, recording its attempts, and the ways of putting it down.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::preview;
use super::records::Records;
use super::scheduler::Setback;
use crate::attempt::{AttemptInput, AttemptNumber, AttemptOutput, EarlierStory, Templates, Verdict};
use crate::backlog::{Backlog, Story};
use crate::base::text;
use crate::journal::{AttemptReport, Event, Start, Step, StoryName};
use crate::progress;
use crate::settings::Options;
use crate::stop::Stop;
use crate::tree::{RolledBack, Slot, Tree};
use crate::verify::{Baseline, Failure};
use crate::workspace::{RepoPath, ShelfId};

/// How many of the stories that passed last are looked at for what a later one may break.
const MOST_EARLIER: usize = 200;

/// What the journal does not hold of a story in progress.
#[derive(Default)]
pub struct ActiveStory {
    pub story: Story,
    pub name: StoryName,
    pub slot: Slot,
    pub number: AttemptNumber,
    /// The folder for the logs of its current attempt.
    pub logs: PathBuf,
    /// The attempt that is waiting to land.
    pub passed: Option<AttemptOutput>,
    /// How often that attempt's commit has had to be tried again.
    pub commit_retries: u32,
}

pub fn logs_folder(of_run: &Path, story: &Story, number: AttemptNumber) -> PathBuf {
    of_run.join(format!("{:03}-{}", number.of_run, text::slug(&story.id)))
}

impl ActiveStory {
    /// Starts from the tree as it is, less any edits that an earlier run left there for this story.
    pub fn begin(&self, records: &mut Records, tree: &mut Tree, baseline: Baseline) -> Result<()> {
        let record = records.record(&self.name);
        let earlier = record.start.zip(record.left).filter(|_| !tree.slot().is_worktree());
        let edits = if tree.slot().is_worktree() { &[] } else { records.history().left_edits(&self.name) };
        let mut remarks = Vec::new();
        let base = tree.base_without(
            earlier.as_ref().map(|(start, left)| (&start.base, left)),
            edits,
            &mut remarks,
        )?;
        self.remark(records, remarks);
        let mut start = Start::new(base, tree, baseline);
        if let Some((earlier, _)) = earlier {
            start = start.after(earlier);
        }
        tree.begin(start.base.clone())?;
        records.begin_story(&self.name, start, tree)
    }

    /// Records that the story goes on from the tree's present base, and is not being landed.
    pub fn begin_again(&self, records: &mut Records, tree: &Tree) -> Result<()> {
        let earlier = records.record(&self.name).start.context("the story has not begun")?;
        let start = Start::new(tree.base().clone(), tree, Baseline::default()).after(earlier);
        records.begin_story(&self.name, start, tree)
    }

    /// Whether a person's commit has taken the story out of the backlog, or put another in its place.
    pub fn is_withdrawn(&self, backlog: &Backlog) -> bool {
        backlog.by_key(&self.story.key).is_none_or(|story| story.title != self.story.title)
    }

    pub fn input(
        &self,
        options: &Options,
        templates: &Templates,
        records: &Records,
        tree: &mut Tree,
    ) -> Result<AttemptInput> {
        let record = records.record(&self.name);
        let input = preview::input(options, templates, records.backlog(), &self.story, &record);
        let start = record.start.context("the story has not begun")?;
        Ok(AttemptInput {
            number: self.number,
            start: tree.now()?.snapshot.tree,
            base: tree.base().head.commit.clone(),
            tooling: start.detected.configured(&input.rules.gates),
            passed: if input.rules.has_reviewer { self.passed_before(records) } else { Vec::new() },
            baseline: start.baseline,
            ..input
        })
    }

    /// The stories that it could break: the latest to have passed, and those that it waited for.
    fn passed_before(&self, records: &Records) -> Vec<EarlierStory> {
        let mut stories: Vec<_> = records.passed().into_iter().take(MOST_EARLIER).collect();
        let is_missing = |story: &&Story| stories.iter().all(|(known, _)| known.key != story.key);
        let blockers = self.story.blocked_by.iter().filter_map(|id| records.backlog().by_id(id));
        let blockers: Vec<_> = blockers.filter(is_missing).map(|story| (story, &[][..])).collect();
        stories.extend(blockers);
        let earlier = |(story, files): (&Story, &[RepoPath])| {
            let criteria = story.criteria.iter().map(|criterion| &criterion.text);
            EarlierStory {
                id: story.id.clone(),
                criteria: criteria
                    .chain(story.criteria.is_empty().then_some(&story.title))
                    .cloned()
                    .collect(),
                blocks: self.story.blocked_by.contains(&story.id),
                files: files.to_vec(),
            }
        };
        stories.into_iter().map(earlier).collect()
    }

    pub fn passed(&self) -> Result<&AttemptOutput> {
        self.passed.as_ref().context("the story has not passed")
    }

    pub fn report(&self, records: &Records, output: &AttemptOutput) -> AttemptReport {
        let findings = &output.findings;
        AttemptReport {
            story: self.story.id.clone(),
            title: self.story.title.clone(),
            attempt: self.number.of_story,
            passed: false,
            failure: None,
            summary: output.answer.summary.clone(),
            learnings: output.answer.learnings.clone(),
            files: output.files.clone(),
            checks: findings.checks().cloned().collect(),
            criteria: findings.criteria(),
            unchecked: if output.end == Ok(Verdict::Pass) { findings.unchecked() } else { Vec::new() },
            proof: findings.proof(),
            screenshots: findings
                .screenshots()
                .map(|name| records.project.stored_path(&self.logs.join(name)))
                .collect(),
            remarks: output.remarks.clone(),
        }
    }

    /// Records an attempt that did not pass. `shelved` is where its edits are, if they have left the tree.
    pub fn record_failure(
        &self,
        records: &mut Records,
        output: &AttemptOutput,
        shelved: Option<ShelfId>,
    ) -> Result<Result<Setback, Stop>> {
        let failure = match &output.end {
            Ok(Verdict::Fail(failure)) => failure.clone(),
            Ok(Verdict::Park(reason)) => Failure::new(reason, "", "see the reason"),
            Ok(Verdict::Pass) => Failure::default(),
            Err(stop) => Failure::new(format!("the run stopped first ({})", stop.reason), "", "run again"),
        };
        let report = AttemptReport { failure: Some(failure.clone()), ..self.report(records, output) };
        records.add_progress(&progress::entry(&report))?;
        records.emit(Event::AttemptFinished(report));
        if let Err(stop) = &output.end {
            return Ok(Err(stop.clone()));
        }

        let record = records.record(&self.name);
        let remarks: String = output.remarks.iter().map(|remark| format!("\n\n{remark}")).collect();
        let detail = format!("{}{}", failure.detail, text::abridged(&remarks, 3000));
        // An earlier shelved patch is shown until the tree has work of the story's own again.
        let shelf = shelved.or(record.shelf.filter(|_| output.files.is_empty()));
        records.step(Step::Failed {
            story: self.name.clone(),
            failure: Failure { detail, ..failure.clone() },
            shelf,
        })?;

        Ok(Ok(Setback {
            failure,
            is_final: matches!(output.end, Ok(Verdict::Park(_))),
            fingerprint: output.fingerprint.clone(),
            agent_error: output.agent_error.clone(),
            broken_gate: None,
        }))
    }

    /// Moves the story's edits to the shelf. Gives the entry and its paths.
    pub fn roll_back(
        &self,
        records: &mut Records,
        tree: &mut Tree,
        reason: &str,
    ) -> Result<(Option<ShelfId>, Vec<RepoPath>)> {
        if tree.project().in_git && !tree.slot().is_worktree() {
            self.name_nested_changes(records, tree, "shelved");
        }
        let RolledBack { shelf, paths, remarks } = tree.roll_back(&self.story.id, reason)?;
        self.remark(records, remarks);
        records.note_own_changes(tree)?;
        Ok((shelf, paths))
    }

    pub fn remark(&self, records: &mut Records, remarks: impl IntoIterator<Item = String>) {
        records.remarks(remarks.into_iter().map(|remark| format!("{}: {remark}", self.story.id)));
    }

    pub fn name_nested_changes(&self, records: &mut Records, tree: &Tree, verb: &str) {
        let nested = tree.nested_changes();
        if !nested.is_empty() {
            let paths = text::listed(&nested, 10);
            let id = &self.story.id;
            records.remark(format!(
                "{id}: edits inside {paths} are another repository's, so they could not be {verb}."
            ));
        }
    }

    /// Shelves a failed attempt's edits, and has the next attempt shown them as a patch.
    pub fn start_clean(&self, records: &mut Records, tree: &mut Tree) -> Result<()> {
        let failure = records.record(&self.name).failure.unwrap_or_default();
        match self.roll_back(records, tree, &failure.summary)? {
            (shelf @ Some(_), _) => records.step(Step::Failed { story: self.name.clone(), failure, shelf }),
            (None, _) => Ok(()),
        }
    }

    /// Gives up on the story for this run.
    pub fn park(&self, records: &mut Records, tree: &mut Tree, reason: &str) -> Result<()> {
        let (shelf, files) = self.roll_back(records, tree, reason)?;
        let reason = reason.to_owned();
        let parked = Step::Parked { story: self.name.clone(), reason: reason.clone(), shelf: shelf.clone() };
        records.end_story(&self.name, parked)?;
        let Story { id, title, .. } = self.story.clone();
        records.emit(Event::StoryParked { story: id, title, reason, shelf, files });
        Ok(())
    }

    /// Puts the story down with its edits in the tree, for later.
    pub fn leave(&self, records: &mut Records, tree: &mut Tree) -> Result<()> {
        let now = tree.rescan()?;
        if tree.differences()?.is_empty() && now.nested == tree.base().snapshot.nested {
            return records.end_story(&self.name, Step::Dropped { story: self.name.clone(), shelf: None });
        }
        records.leave_story(&self.name, now.tree, tree.change()?)
    }

    /// Puts the story down with its edits on the shelf, for a tree that can't keep them.
    pub fn shelve(&self, records: &mut Records, tree: &mut Tree) -> Result<()> {
        if records.record(&self.name).landing.is_some() {
            // It has passed and its files are in the user's tree, where the next run lands it.
            return records.leave_story(&self.name, tree.snapshot().tree.clone(), Vec::new());
        }
        let (shelf, _) = self.roll_back(records, tree, "the run stopped before it was done")?;
        if let Some(id) = &shelf {
            records.remark(format!("{}: its unfinished work is on the shelf as {id}.", self.story.id));
        }
        records.end_story(&self.name, Step::Dropped { story: self.name.clone(), shelf })
    }
}
