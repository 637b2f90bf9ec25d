//! A story in progress: beginning it, recording its attempts, and parking, leaving or shelving it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;

use super::rebase;
use crate::attempt::{
    Answer, AttemptInput, AttemptNumber, AttemptOutput, Conversations, Handover, Templates, Unresolved,
    Verdict,
};
use crate::backlog::{Backlog, Story, TestGate};
use crate::base::text;
use crate::engine::commands::preview;
use crate::engine::records::Records;
use crate::engine::scheduler::Setback;
use crate::git::{self, Checkout, CommitId, Delta, RepoPath, ShelfId, shelf};
use crate::journal::{AttemptReport, Event, Start, Step, StoryName, StoryStatus};
use crate::progress;
use crate::settings::Options;
use crate::stop::Stop;
use crate::tree::{Conflicts, PrivateCopy, RolledBack, Slot, Tree};
use crate::verify::{Baseline, Failure, FailureKind};

/// How many of a failed attempt's files the journal keeps, to tell later whether its work has landed.
const MOST_HANDED_OVER: usize = 50;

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
    /// Set while the story's tree is on top of queued stories that have yet to land.
    pub ahead: Option<Ahead>,
    /// A commit of what the branch would hold if the story landed on the base that the queue last gave it.
    pub would_land: Option<CommitId>,
    /// Whether the queue has had its commands run again.
    pub was_checked_in_queue: bool,
    /// How many of the story's [directions](super::briefing::Known::directions) its current attempt was given.
    pub directions_seen: usize,
    /// The agent's answer, if its work needs no further call of the agent and is only to be judged again.
    pub to_judge: Option<Answer>,
    /// How often the commit of the passed attempt has had to be tried again.
    pub commit_retries: u32,
    pub conversations: Conversations,
    /// The files that both this story and work which came first have changed. While there are any, a failure only
    /// counts as a lost race.
    pub contested: Vec<RepoPath>,
}

/// What is kept of a story while it is checked on top of queued stories that have yet to land.
pub struct Ahead {
    /// The commit that the story was on before it was put on top of the others.
    pub own_base: Option<CommitId>,
    /// The story's change to `own_base`. It is kept because, on top of other stories, the change no longer shows an
    /// edit that they make too.
    pub own_change: Vec<Delta>,
    /// The output of the story's commands on top of the others, if they failed.
    pub failure: Option<AttemptOutput>,
}

pub fn logs_folder(of_run: &Path, story: &Story, number: AttemptNumber) -> PathBuf {
    of_run.join(format!("{:03}-{}", number.of_run, text::slug(&story.id)))
}

fn handover(
    failure: &Failure,
    AttemptOutput { answer, findings, has_written, files, .. }: &AttemptOutput,
) -> Handover {
    Handover {
        failure: failure.summary.clone(),
        // A blocked agent's summary is already the failure, so it is not repeated.
        summary: if answer.why_blocked().is_some() { String::new() } else { answer.summary.clone() },
        learnings: answer.learnings.clone(),
        assumptions: answer.assumptions.clone(),
        veto: (failure.kind == FailureKind::Veto).then(|| failure.detail.clone()),
        is_partial: failure.kind == FailureKind::Partial,
        concerns: findings.concerns(),
        work: files.iter().filter(|_| *has_written).take(MOST_HANDED_OVER).cloned().collect(),
    }
}

impl ActiveStory {
    /// Begins the story. Its base is the tree as it is, without any edits that an earlier run left there for this
    /// story.
    pub fn begin(&mut self, records: &mut Records, tree: &mut dyn Tree, baseline: Baseline) -> Result<()> {
        let record = records.record(&self.name);
        let earlier = record.start.zip(record.left).filter(|_| !tree.slot().is_copy());
        let edits = if tree.slot().is_copy() { &[] } else { records.history().left_edits(&self.name) };
        let stopped = earlier.as_ref().map(|(start, left)| (&start.base, left));
        let (base, remarks) = tree.ledger_mut().base_without(stopped, edits)?;
        self.remark(records, remarks);
        let mut start = Start::new(base, tree, baseline);
        if let Some((earlier, _)) = earlier {
            start = start.after(earlier);
        }
        tree.begin(start.base.clone())?;
        records.begin_story(&self.name, start, tree)?;
        self.take_up_shelved_work(records, tree)
    }

    /// Applies the story's shelved work, if that was cut short. If the work no longer fits, a copy gets conflict
    /// markers. The user's own tree gets none, so there the agent is shown a patch instead.
    fn take_up_shelved_work(&mut self, records: &mut Records, tree: &mut dyn Tree) -> Result<()> {
        let record = records.record(&self.name);
        let entry = record
            .shelf
            .filter(|_| record.is_unfinished)
            .and_then(|id| shelf::find(&records.project, &id).ok());
        let Some(entry) = entry.filter(|entry| entry.is_work_of(&records.project, &self.story.id)) else {
            return Ok(());
        };
        let work = entry.deltas(&tree.ledger().checkout().objects)?;
        let conflicts = if let Some(copy) = tree.as_copy() {
            copy.apply_with_markers(&work)?
        } else {
            let Some(edits) = tree.ledger_mut().fit(&work)? else { return Ok(()) };
            tree.apply(&edits).map(|()| Conflicts::default())?
        };
        records.note(format!("{}: going on with its unfinished work, {}.", self.story.id, entry.id));
        records.step(Step::Unshelved { story: self.name.clone() })?;
        self.tell_of_conflicts(records, tree, conflicts)
    }

    /// Records the conflicts as a failure, so that the next prompt says what there is to resolve.
    pub fn tell_of_conflicts(
        &mut self,
        records: &mut Records,
        tree: &dyn Tree,
        conflicts: Conflicts,
    ) -> Result<()> {
        let unmerged = rebase::about_unmerged(tree.ledger(), &conflicts);
        let news = rebase::about_markers(tree.ledger(), &conflicts).into_iter().chain(unmerged.clone());
        let Some(news) = news.reduce(|first, second| format!("{first}\n\n{second}")) else { return Ok(()) };
        let record = records.record(&self.name);
        let failure = match record
            .failure
            .filter(|it| matches!(it.kind, FailureKind::Fault | FailureKind::Veto))
        {
            Some(failure) => Failure { detail: format!("{}\n\n{news}", failure.detail), ..failure },
            None => Failure::new("its work so far conflicts with later work", news, "resolve the conflicts"),
        };
        let unresolved = Unresolved { marked: conflicts.marked, unmerged: Vec::from_iter(unmerged) };
        records.step(Step::Conflicted { story: self.name.clone(), unresolved })?;
        self.to_judge = None;
        records.step(Step::Failed { story: self.name.clone(), failure, shelf: record.shelf })
    }

    /// Puts the story's `change` on top of `commit`. If they conflict, returns the conflicts and leaves the story where
    /// it is.
    pub fn move_onto(
        &self,
        commit: Option<&CommitId>,
        records: &mut Records,
        copy: &mut PrivateCopy,
        change: &[Delta],
    ) -> Result<Vec<Delta>> {
        let conflicts = copy.move_to(commit, change)?;
        if conflicts.is_empty() {
            self.begin_again(records, copy as &dyn Tree)?;
        }
        Ok(conflicts)
    }

    /// Records that the story goes on from the tree's present base, and is not being landed.
    pub fn begin_again(&self, records: &mut Records, tree: &dyn Tree) -> Result<()> {
        let earlier = records.record(&self.name).start.context("the story has not begun")?;
        let start = Start::new(tree.ledger().base().clone(), tree, Baseline::default()).after(earlier);
        records.begin_story(&self.name, start, tree)
    }

    /// Whether a person has taken the story out of the backlog, or put another in its place.
    pub fn is_withdrawn(&self, backlog: &Backlog) -> bool {
        self.name.find_in(backlog).is_none()
    }

    pub fn input(&self, options: &Options, templates: &Templates, records: &Records) -> Result<AttemptInput> {
        let input = preview::input(options, templates, records.known(), &self.story);
        let mut start = records.record(&self.name).start.context("the story has not begun")?;
        if self.story.test_gate == TestGate::Required {
            records.known().left_failing().for_each(|(_, left)| start.baseline.demand_green(left));
        }
        Ok(AttemptInput {
            number: self.number,
            conversations: self.conversations.clone(),
            tooling: start.detected.configured(&input.rules.gates),
            passed: records.known().at_risk(&self.story),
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
            is_repair: records.history().get(&self.name).is_some_and(|it| it.status == StoryStatus::Broken),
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

    /// The report of the attempt that is waiting to land. It includes the summaries, assumptions and learnings of the
    /// earlier attempts whose work lands with it.
    pub fn report_of_pass(&self, records: &Records, checkout: &Checkout) -> Result<AttemptReport> {
        let report = self.report(records, self.passed()?);
        let mut earlier = records.record(&self.name).attempts;
        let lands = |edit: &Delta| {
            report
                .files
                .iter()
                .any(|it| it.path == edit.path && git::merge::has_kept_some(checkout, edit, &it.new))
        };
        earlier.retain(|it| it.work.iter().any(lands) || it.is_partial && it.work.is_empty());
        let all = |of: fn(&Handover) -> &[String], last: &[String]| -> Vec<String> {
            earlier
                .iter()
                .flat_map(of)
                .chain(last)
                .filter(|text| !text.is_empty())
                .unique()
                .cloned()
                .collect()
        };
        let summaries = all(|it| std::slice::from_ref(&it.summary), std::slice::from_ref(&report.summary));
        Ok(AttemptReport {
            passed: true,
            summary: text::one_line(&summaries.join(" Then: "), 2000),
            assumptions: all(|it| &it.assumptions, &report.assumptions),
            learnings: all(|it| &it.learnings, &report.learnings),
            ..report
        })
    }

    /// A failure for the current attempt, if a person has said more about the story since the attempt began.
    pub fn overtaken(&self, records: &Records) -> Option<Failure> {
        let directions = records.known().directions(&self.story);
        let failure =
            || Failure::stopped("a person has said more of the story meanwhile", "take that into account");
        (directions > self.directions_seen).then(failure)
    }

    /// Records an attempt that did not pass.
    pub fn record_failure(
        &self,
        records: &mut Records,
        output: &AttemptOutput,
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
        if output.end.is_ok() || output.has_written && !output.answer.summary.is_empty() {
            records
                .step(Step::Attempted { story: self.name.clone(), handover: handover(&failure, output) })?;
        }
        if let Err(stop) = &output.end {
            return Ok(Err(stop.clone()));
        }

        let record = records.record(&self.name);
        let remarks: String = output.remarks.iter().map(|remark| format!("\n\n{remark}")).collect();
        let detail = format!("{}{}", failure.detail, text::abridged(&remarks, 3000));
        // An earlier shelved patch is shown until the tree has work of the story's own again.
        let shelf = record.shelf.filter(|_| output.files.is_empty());
        records.step(Step::Failed {
            story: self.name.clone(),
            failure: Failure { detail, ..failure.clone() },
            shelf,
        })?;

        Ok(Ok(Setback {
            has_advanced: failure.kind == FailureKind::Partial && output.has_written,
            failure,
            is_final: matches!(output.end, Ok(Verdict::Park(_))),
            fingerprint: output.fingerprint.clone(),
            agent_error: output.agent_error.clone(),
            broken_gate: None,
            may_split: false,
            contested: self.contested.clone(),
        }))
    }

    /// Moves the story's edits to the shelf. Returns the shelf entry and its paths.
    pub fn roll_back(
        &self,
        records: &mut Records,
        tree: &mut dyn Tree,
        reason: &str,
    ) -> Result<(Option<ShelfId>, Vec<RepoPath>)> {
        if !tree.slot().is_copy() {
            self.tell_of_nested_changes(records, tree, "shelved");
        }
        let RolledBack { shelf, paths, remarks } = tree.roll_back(&self.story.id, reason)?;
        self.remark(records, remarks);
        records.note_own_changes(tree)?;
        Ok((shelf, paths))
    }

    pub fn remark(&self, records: &mut Records, remarks: impl IntoIterator<Item = String>) {
        records.remarks(remarks.into_iter().map(|remark| format!("{}: {remark}", self.story.id)));
    }

    pub fn tell_of_nested_changes(&self, records: &mut Records, tree: &dyn Tree, verb: &str) {
        let nested = tree.ledger().nested_changes();
        if !nested.is_empty() {
            let paths = text::listed(&nested, 10);
            let id = &self.story.id;
            records.remark(format!(
                "{id}: edits inside {paths} are another repository's, so they could not be {verb}."
            ));
        }
    }

    /// Shelves a failed attempt's edits, and has the next attempt shown them as a patch.
    pub fn start_clean(&mut self, records: &mut Records, tree: &mut dyn Tree) -> Result<()> {
        self.conversations = Conversations::default();
        let failure = records.record(&self.name).failure.unwrap_or_default();
        match self.roll_back(records, tree, &failure.summary)? {
            (shelf @ Some(_), _) => records.step(Step::Failed { story: self.name.clone(), failure, shelf }),
            (None, _) => Ok(()),
        }
    }

    /// Gives up on the story for this run.
    pub fn park(&self, records: &mut Records, tree: &mut dyn Tree, reason: &str) -> Result<()> {
        let (shelf, files) = self.roll_back(records, tree, reason)?;
        let shelf = shelf.or(records.record(&self.name).shelf);
        let reason = reason.to_owned();
        let parked = Step::Parked { story: self.name.clone(), reason: reason.clone(), shelf: shelf.clone() };
        records.end_story(&self.name, parked)?;
        let Story { id, title, .. } = self.story.clone();
        records.emit(Event::StoryParked { story: id, title, reason, shelf, files });
        Ok(())
    }

    /// Stops work on the story, and leaves its edits in the tree for later.
    pub fn leave(&self, records: &mut Records, tree: &mut dyn Tree) -> Result<()> {
        let now = tree.ledger_mut().rescan()?;
        if tree.ledger().differences()?.is_empty() && now.nested == tree.ledger().base().snapshot.nested {
            return records.end_story(&self.name, Step::Dropped { story: self.name.clone(), shelf: None });
        }
        records.leave_story(&self.name, now.tree, tree.ledger().change()?)
    }

    /// Stops work on the story, and moves its edits to the shelf because its tree can't keep them.
    pub fn shelve(&self, records: &mut Records, tree: &mut dyn Tree) -> Result<()> {
        if records.record(&self.name).landing.is_some() {
            // The story has passed and its files are in the user's tree, where the next run lands it.
            let remark = tree.as_copy().map(|copy| copy.put_away_left_out()).transpose()?.flatten();
            self.remark(records, remark);
            return records.leave_story(&self.name, tree.ledger().snapshot().tree.clone(), Vec::new());
        }
        let (shelf, _) = self.roll_back(records, tree, "the run stopped before it was done")?;
        if let Some(id) = &shelf {
            records.remark(format!("{}: its unfinished work is on the shelf as {id}.", self.story.id));
        }
        records.end_story(&self.name, Step::Dropped { story: self.name.clone(), shelf })
    }
}
