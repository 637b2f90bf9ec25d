//! A story in progress: beginning it, recording its attempts, and the ways of putting it down.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::preview;
use super::records::Records;
use super::scheduler::Setback;
use crate::attempt::{Answer, AttemptInput, AttemptNumber, AttemptOutput, Handover, Templates, Verdict};
use crate::backlog::{Backlog, Story};
use crate::base::text;
use crate::journal::{AttemptReport, Event, Start, Step, StoryName};
use crate::progress;
use crate::settings::Options;
use crate::stop::Stop;
use crate::tree::{RolledBack, Slot, Tree};
use crate::verify::{Baseline, Failure, FailureKind};
use crate::workspace::{CommitId, Delta, RepoPath, ShelfId, TreeId};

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
    /// Set while its tree stands on stories that have yet to land.
    pub ahead: Option<Ahead>,
    /// The commit that it was last put on in the queue, and the files that it makes of that.
    pub would_land: Option<(Option<CommitId>, TreeId)>,
    /// Whether the queue has had its commands run again.
    pub was_checked_in_queue: bool,
    /// How many of the story's [directions](super::briefing::Known::directions) its current attempt was given.
    pub directions_seen: usize,
    /// How often that attempt's commit has had to be tried again.
    pub commit_retries: u32,
}

pub struct Ahead {
    pub own_base: Option<CommitId>,
    /// The change to that commit. Put on other stories, it loses whatever they do too.
    pub own_change: Vec<Delta>,
    /// What its commands gave there, if they failed.
    pub failure: Option<AttemptOutput>,
    /// The pool's [`copies`](crate::tree::Pool::copies) at that time.
    pub copies: usize,
}

pub fn logs_folder(of_run: &Path, story: &Story, number: AttemptNumber) -> PathBuf {
    of_run.join(format!("{:03}-{}", number.of_run, text::slug(&story.id)))
}

fn handover(failure: &Failure, answer: &Answer) -> Handover {
    Handover {
        failure: failure.summary.clone(),
        // The failure of a blocked agent is its summary.
        summary: if answer.why_blocked().is_some() { String::new() } else { answer.summary.clone() },
        learnings: answer.learnings.clone(),
        assumptions: answer.assumptions.clone(),
        veto: (failure.kind == FailureKind::Veto).then(|| failure.detail.clone()),
        is_partial: failure.kind == FailureKind::Partial,
    }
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
        self.name.find_in(backlog).is_none()
    }

    pub fn input(
        &self,
        options: &Options,
        templates: &Templates,
        records: &Records,
        tree: &mut Tree,
    ) -> Result<AttemptInput> {
        let input = preview::input(options, templates, records.known(), &self.story);
        let start = records.record(&self.name).start.context("the story has not begun")?;
        Ok(AttemptInput {
            number: self.number,
            start: tree.now()?.snapshot.tree,
            base: tree.base().head.commit.clone(),
            tooling: start.detected.configured(&input.rules.gates),
            passed: if input.rules.has_reviewer { records.known().at_risk(&self.story) } else { Vec::new() },
            baseline: start.baseline,
            ..input
        })
    }

    pub fn passed(&self) -> Result<&AttemptOutput> {
        self.passed.as_ref().context("the story has not passed")
    }

    /// The change that has passed, without regard to stories that have yet to land.
    pub fn own_change(&self) -> Result<&[Delta]> {
        Ok(match &self.ahead {
            Some(ahead) => &ahead.own_change,
            None => &self.passed()?.files,
        })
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
            concerns: findings.concerns(),
            assumptions: output.answer.assumptions.clone(),
            proof: findings.proof(),
            screenshots: findings
                .screenshots()
                .map(|name| records.project.stored_path(&self.logs.join(name)))
                .collect(),
            remarks: output.remarks.clone(),
        }
    }

    /// The report of the attempt that is waiting to land. It speaks for the attempts that did part of the work too.
    pub fn report_of_pass(&self, records: &Records) -> Result<AttemptReport> {
        let mut report = AttemptReport { passed: true, ..self.report(records, self.passed()?) };
        let add = |known: &mut Vec<String>, more: Vec<String>| {
            more.into_iter().for_each(|text| known.extend((!known.contains(&text)).then_some(text)));
        };
        for earlier in records.record(&self.name).attempts.into_iter().filter(|attempt| attempt.is_partial) {
            add(&mut report.assumptions, earlier.assumptions);
            add(&mut report.learnings, earlier.learnings);
        }
        Ok(report)
    }

    /// The failure of an attempt that began before a person's latest words on its story, if this one did.
    pub fn overtaken(&self, records: &Records) -> Option<Failure> {
        let directions = records.known().directions(&self.story);
        let failure =
            || Failure::stopped("a person has said more of the story meanwhile", "take that into account");
        (directions > self.directions_seen).then(failure)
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
            Ok(Verdict::Park(reason)) => Failure::stopped(reason, "see the reason"),
            Ok(Verdict::Pass) => Failure::default(),
            Err(stop) => Failure::stopped(format!("the run stopped first ({})", stop.reason), "run again"),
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

        records.step(Step::Attempted {
            story: self.name.clone(),
            handover: handover(&failure, &output.answer),
        })?;

        Ok(Ok(Setback {
            has_advanced: failure.kind == FailureKind::Partial && output.has_written,
            failure,
            is_final: matches!(output.end, Ok(Verdict::Park(_))),
            fingerprint: output.fingerprint.clone(),
            agent_error: output.agent_error.clone(),
            broken_gate: None,
            may_split: false,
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
        let shelf = shelf.or(records.record(&self.name).shelf);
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
