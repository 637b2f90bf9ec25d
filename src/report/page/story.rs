//! What the report says of one story: where it stands, and the evidence for that. It does no I/O.

use std::collections::HashSet;

use chrono::{DateTime, Local};
use serde::Serialize;

use super::{dollars, line, moment, tokens};
use crate::attempt::FromPerson;
use crate::base::text::{self, seconds};
use crate::git::{CommitId, Delta};
use crate::journal::{AttemptReport, Pass, Stamped};
use crate::report::history::{PastAttempt, RunHistory, SignOff};
use crate::report::view::{State, StoryView};
use crate::verify::proof::Proof;
use crate::verify::{
    CheckResult, CriterionResult, CriterionStanding, FailureKind, GuardingTest, Reviewed, output,
};

const MOST_ATTEMPTS: usize = 20;
const MOST_FILES: usize = 30;

#[derive(Serialize)]
pub struct Account<'a> {
    /// The story's index in the backlog. Links use this, since an id can be any text.
    pub number: usize,
    pub id: String,
    title: String,
    description: String,
    state: Label,
    why: Option<String>,
    /// Why the story needs a person, if it does.
    urgency: Option<Urgency>,
    after: String,
    /// The stories that this one waits for, up to `MOST_BLOCKERS`.
    pub blockers: Vec<BlockerLink>,
    is_signed_off: bool,
    criteria: Vec<ShownCriterion<'a>>,
    #[serde(flatten)]
    sign_off: SignOff,
    words: &'a [FromPerson],
    proof: Proof,
    /// The checks that no criterion names.
    other_checks: Vec<ShownCheck<'a>>,
    /// The agent's own summary of its work.
    summary: &'a str,
    remarks: &'a [String],
    pub changes: Vec<Change<'a>>,
    shelf: Option<&'a str>,
    attempt_count: usize,
    /// The latest attempts, up to `MOST_ATTEMPTS`.
    attempts: Vec<Try<'a>>,
    time: String,
    tokens: Option<String>,
    cost: Option<String>,
    pub screenshots: Vec<Screenshot>,
    #[serde(skip)]
    pub view: &'a StoryView,
    /// The attempt that the criteria come from.
    #[serde(skip)]
    pub judged: Option<&'a AttemptReport>,
    #[serde(skip)]
    pub spans: Vec<Span>,
}

/// A story's state as the report shows it, which tells three ways of being done apart.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
enum Label {
    Passed,
    /// Done on a person's word.
    Approved,
    /// Marked done by something else, with no evidence.
    Unproven,
    #[serde(untagged)]
    Open(State),
}

/// Why a story needs a person, the most pressing first.
///
/// The templates get the number and sort by it. It starts at 1, since they would take 0 for no urgency.
#[derive(Clone, Copy, Serialize)]
#[serde(into = "u8")]
enum Urgency {
    Parked = 1,
    Human,
    Stranded,
    SignOff,
}

#[derive(Serialize)]
pub struct BlockerLink {
    pub id: String,
    /// `None` if the backlog has no such story.
    pub number: Option<usize>,
}

impl From<Urgency> for u8 {
    fn from(urgency: Urgency) -> Self {
        urgency as Self
    }
}

/// How an attempt ended, or that it has not.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum AttemptOutcome {
    Passed,
    Failed,
    Partial,
    Running,
    Interrupted,
}

/// The work of one pass, or of the latest attempt if that did not pass.
#[derive(Serialize)]
pub struct Change<'a> {
    commit: Option<&'a str>,
    has_passed: bool,
    /// The shelf entry that holds the work, if it was taken out of the tree.
    shelf: Option<&'a str>,
    files: String,
    pub diff: Vec<Lines>,
    #[serde(skip)]
    pub deltas: &'a [Delta],
}

/// The time that one attempt took.
pub struct Span {
    pub start: DateTime<Local>,
    pub end: DateTime<Local>,
    pub outcome: AttemptOutcome,
}

#[derive(Serialize)]
struct ShownCriterion<'a> {
    text: String,
    standing: CriterionStanding,
    checks: Vec<ShownCheck<'a>>,
    review: Option<&'a str>,
    /// The test that guards the criterion.
    test: Option<&'a GuardingTest>,
    /// If no test guards the criterion, the files whose change would have it reviewed again.
    files: String,
    browser: bool,
}

#[derive(Serialize)]
struct ShownCheck<'a> {
    command: &'a str,
    standing: CriterionStanding,
    outcome: String,
    time: String,
    /// What a long output has before its first failure.
    earlier: &'a str,
    output: &'a str,
}

#[derive(Serialize)]
struct Try<'a> {
    number: usize,
    started: String,
    time: String,
    agent: &'a str,
    outcome: AttemptOutcome,
    failure: Option<&'a str>,
}

impl<'a> Account<'a> {
    pub fn new(number: usize, view: &'a StoryView, history: &'a RunHistory) -> Self {
        let past = history.attempts_at(view);
        let state = match view.state {
            State::Passed if view.is_proven() => Label::Passed,
            State::Passed if view.is_approved() => Label::Approved,
            State::Passed => Label::Unproven,
            state => Label::Open(state),
        };
        let judged = history.judged(view);
        let sign_off = history.sign_off(view);
        let is_live = |index: usize| view.state == State::Running && index + 1 == past.len();
        let spans: Vec<Span> = past.iter().enumerate().map(|(n, it)| Span::of(it, is_live(n))).collect();
        let tries = past.iter().zip(&spans).zip(1..).skip(past.len().saturating_sub(MOST_ATTEMPTS));
        Self {
            number,
            id: line(&view.story.id, 60),
            title: line(&view.story.title, 300),
            description: text::abridged(Stamped::safe(&view.story.description).trim(), 3000),
            state,
            why: view.why.as_ref().map(|why| line(why, 600)),
            urgency: urgency(view),
            blockers: Vec::new(),
            is_signed_off: view.is_proven() && view.record.is_signed_off,
            proof: view.proof(),
            after: text::listed(&view.story.blocked_by, 12),
            other_checks: judged.map(other_checks).unwrap_or_default(),
            summary: judged.map_or("", |attempt| &attempt.summary),
            remarks: judged.map_or(&[], |attempt| &attempt.remarks),
            changes: changes(view, &past),
            shelf: past.last().and_then(|it| it.shelf.as_deref()).filter(|_| !view.story.done),
            attempt_count: past.len(),
            attempts: tries.map(|((attempt, span), number)| Try::new(number, attempt, span)).collect(),
            time: seconds(spans.iter().map(Span::seconds).sum()),
            tokens: tokens(past.iter().fold(0, |sum, attempt| sum.saturating_add(attempt.spent.tokens))),
            cost: past.iter().filter_map(|attempt| attempt.spent.cost_usd).reduce(|a, b| a + b).map(dollars),
            screenshots: Vec::new(),
            criteria: criteria(view, judged),
            words: &view.record.words,
            sign_off,
            view,
            judged,
            spans,
        }
    }
}

fn urgency(view: &StoryView) -> Option<Urgency> {
    view.needs_person().then_some(match view.state {
        State::Parked => Urgency::Parked,
        State::Human => Urgency::Human,
        State::Blocked => Urgency::Stranded,
        _ => Urgency::SignOff,
    })
}

/// Every pass that still stands, and then any work since.
fn changes<'a>(view: &'a StoryView, past: &[&'a PastAttempt]) -> Vec<Change<'a>> {
    let change = |deltas: &'a [Delta], commit: Option<&'a CommitId>| Change {
        commit: commit.map(|id| text::head(id, 10)),
        has_passed: true,
        shelf: None,
        files: text::listed(&Delta::paths(deltas), MOST_FILES),
        diff: Vec::new(),
        deltas,
    };
    let reports =
        || past.iter().filter_map(|attempt| Some((attempt.commit.as_ref(), &attempt.finished.as_ref()?.1)));
    // Journals of the first release have a pass's commit only in their events, so look for it there too.
    let commit_in_events =
        |pass: &Pass| reports().find(|(_, report)| report.passed && report.files == pass.change)?.0;
    let passes = view
        .record
        .passes
        .iter()
        .map(|pass| change(&pass.change, pass.commit.as_ref().or_else(|| commit_in_events(pass))));
    let since = reports().next_back().filter(|(_, report)| !report.passed && !view.is_proven());
    let shelf = view.record.shelf.as_deref();
    let all = passes.chain(since.map(|(_, report)| Change {
        has_passed: false,
        shelf,
        ..change(&report.files, None)
    }));
    all.filter(|change| change.commit.is_some() || !change.deltas.is_empty()).collect()
}

/// The criteria that the attempt was judged on, and then any of the story's that it was not.
fn criteria<'a>(view: &'a StoryView, attempt: Option<&'a AttemptReport>) -> Vec<ShownCriterion<'a>> {
    let (results, checks) = attempt.map_or((&[][..], &[][..]), |it| (&it.criteria, &it.checks));
    let judged = results.iter().map(|result| ShownCriterion {
        text: result.text.clone(),
        standing: result.standing,
        checks: checks.iter().filter(|check| is_check_for(check, result)).map(ShownCheck::new).collect(),
        review: result.review.as_deref(),
        test: None,
        files: String::new(),
        browser: result.browser,
    });
    let known: HashSet<&str> = results.iter().map(|result| result.text.trim()).collect();
    let texts = view.story.criteria.iter().map(|criterion| Stamped::safe(&criterion.text));
    let unjudged = texts.filter(|text| !known.contains(text.trim())).map(|text| ShownCriterion {
        text,
        standing: CriterionStanding::Unchecked,
        checks: Vec::new(),
        review: None,
        test: None,
        files: String::new(),
        browser: false,
    });
    // The closing pass may have had a criterion reviewed since the attempt.
    let as_it_stands = |criterion: ShownCriterion<'a>| {
        let evidence = &view.record.evidence;
        match evidence.of(&criterion.text) {
            _ if !view.is_proven() => criterion,
            _ if evidence.unchecked.contains(&criterion.text) => {
                ShownCriterion { standing: CriterionStanding::Unchecked, ..criterion }
            }
            Some(Reviewed { words, test, files, .. }) => ShownCriterion {
                standing: if criterion.browser { criterion.standing } else { CriterionStanding::Met },
                review: Some(words),
                test: test.as_ref(),
                files: text::listed(files, 5),
                ..criterion
            },
            None => criterion,
        }
    };
    judged.chain(unjudged).map(as_it_stands).collect()
}

fn other_checks(attempt: &AttemptReport) -> Vec<ShownCheck<'_>> {
    let is_named = |check: &CheckResult| attempt.criteria.iter().any(|result| is_check_for(check, result));
    attempt.checks.iter().filter(|check| !is_named(check)).map(ShownCheck::new).collect()
}

fn is_check_for(check: &CheckResult, criterion: &CriterionResult) -> bool {
    criterion.commands.contains(&check.command) || (criterion.browser && check.is_browser_check())
}

impl<'a> ShownCheck<'a> {
    fn new(result: &'a CheckResult) -> Self {
        let whole = result.output.trim_end();
        let (earlier, output) = if result.passed { ("", whole) } else { output::split_at_failure(whole) };
        Self {
            command: &result.command,
            standing: match (result.is_evidence(), result.passed || result.is_excused) {
                (true, _) => CriterionStanding::Met,
                (false, true) => CriterionStanding::Unchecked,
                (false, false) => CriterionStanding::NotMet,
            },
            outcome: result.outcome(),
            time: seconds(result.seconds),
            earlier,
            output,
        }
    }
}

impl Span {
    fn of(attempt: &PastAttempt, is_live: bool) -> Self {
        let (end, outcome) = match &attempt.finished {
            Some((end, report)) => match &report.failure {
                None => (*end, AttemptOutcome::Passed),
                Some(failure) if failure.kind == FailureKind::Partial => (*end, AttemptOutcome::Partial),
                Some(_) => (*end, AttemptOutcome::Failed),
            },
            None if is_live => (Local::now(), AttemptOutcome::Running),
            None => (attempt.started, AttemptOutcome::Interrupted),
        };
        Self { start: attempt.started, end: end.max(attempt.started), outcome }
    }

    pub fn seconds(&self) -> f64 {
        (self.end - self.start).as_seconds_f64()
    }
}

impl<'a> Try<'a> {
    fn new(number: usize, attempt: &'a PastAttempt, span: &Span) -> Self {
        let report = attempt.finished.as_ref().map(|(_, report)| report);
        let failure = report.and_then(|report| match report.failure.as_ref()? {
            failure if failure.kind == FailureKind::Partial => Some(&*report.summary),
            failure => Some(&*failure.summary),
        });
        Self {
            number,
            agent: &attempt.agent,
            started: moment(span.start),
            time: seconds(span.seconds()),
            outcome: span.outcome,
            failure,
        }
    }
}

/// Neighbouring lines of a diff that are of one kind. They share one HTML element, which keeps a large page quick.
#[derive(Serialize)]
pub struct Lines {
    pub(super) kind: &'static str,
    pub(super) text: String,
}

#[derive(Serialize)]
pub struct Screenshot {
    pub(super) path: String,
    /// `None` if the file is gone, or over the budget.
    pub(super) base64: Option<String>,
}
