//! What the report says of one story: where it stands, and the evidence for that. Pure.

use std::collections::HashSet;

use chrono::{DateTime, Local};
use serde::Serialize;

use super::attachments::{Lines, Screenshot};
use super::{dollars, line, moment, seconds, tokens};
use crate::attempt::FromPerson;
use crate::base::text;
use crate::journal::{AttemptReport, Pass, Stamped};
use crate::report::history::{PastAttempt, RunHistory, SignOff};
use crate::report::view::{State, StoryView};
use crate::verify::proof::Proof;
use crate::verify::{CheckResult, CriterionResult, FailureKind, Standing};
use crate::workspace::{CommitId, Delta};

const MOST_ATTEMPTS: usize = 20;
const MOST_FILES: usize = 30;

#[derive(Serialize)]
pub struct Account<'a> {
    /// Its place in the backlog, which links go by, since an id can be any text.
    pub number: usize,
    pub id: String,
    title: String,
    description: String,
    state: Label,
    why: Option<String>,
    /// Set for a story that needs a person.
    urgency: Option<Urgency>,
    after: String,
    criteria: Vec<Criterion<'a>>,
    #[serde(flatten)]
    sign_off: SignOff,
    words: &'a [FromPerson],
    proof: Proof,
    /// The checks that no criterion names.
    other_checks: Vec<Check<'a>>,
    /// The agent's own account.
    summary: &'a str,
    remarks: &'a [String],
    pub changes: Vec<Change<'a>>,
    shelf: Option<&'a str>,
    attempt_count: usize,
    /// The latest ones.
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
/// The templates get the number. They sort by it, and would take 0 for no urgency.
#[derive(Clone, Copy, Serialize)]
#[serde(into = "u8")]
enum Urgency {
    Parked = 1,
    Human,
    SignOff,
    Unproven,
}

impl From<Urgency> for u8 {
    fn from(urgency: Urgency) -> Self {
        urgency as Self
    }
}

/// How an attempt ended, or that it has not.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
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
    files: String,
    pub diff: Vec<Lines>,
    #[serde(skip)]
    pub deltas: &'a [Delta],
}

/// The time that one attempt took.
pub struct Span {
    pub start: DateTime<Local>,
    pub end: DateTime<Local>,
    pub outcome: Outcome,
}

#[derive(Serialize)]
struct Criterion<'a> {
    text: String,
    standing: Standing,
    checks: Vec<Check<'a>>,
    review: Option<&'a str>,
    browser: bool,
}

#[derive(Serialize)]
struct Check<'a> {
    command: &'a str,
    standing: Standing,
    outcome: String,
    time: String,
    output: &'a str,
}

#[derive(Serialize)]
struct Try<'a> {
    number: usize,
    started: String,
    time: String,
    agent: &'a str,
    outcome: Outcome,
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
            urgency: urgency(state, !sign_off.is_empty()),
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
            tokens: tokens(past.iter().fold(0, |sum, attempt| sum.saturating_add(attempt.tokens))),
            cost: past.iter().filter_map(|attempt| attempt.cost_usd).reduce(|a, b| a + b).map(dollars),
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

fn urgency(state: Label, awaits_sign_off: bool) -> Option<Urgency> {
    match state {
        Label::Open(State::Parked) => Some(Urgency::Parked),
        Label::Open(State::Human) => Some(Urgency::Human),
        Label::Unproven => Some(Urgency::Unproven),
        _ => awaits_sign_off.then_some(Urgency::SignOff),
    }
}

/// Every pass that still stands, and then any work since.
fn changes<'a>(view: &'a StoryView, past: &[&'a PastAttempt]) -> Vec<Change<'a>> {
    let change = |deltas: &'a [Delta], commit: Option<&'a CommitId>| Change {
        commit: commit.map(|id| text::head(id, 10)),
        files: text::listed(&Delta::paths(deltas), MOST_FILES),
        diff: Vec::new(),
        deltas,
    };
    let reports =
        || past.iter().filter_map(|attempt| Some((attempt.commit.as_ref(), &attempt.finished.as_ref()?.1)));
    // The first release told of a commit only in its events.
    let told = |pass: &Pass| reports().find(|(_, report)| report.passed && report.files == pass.change)?.0;
    let passes = view
        .record
        .passes
        .iter()
        .map(|pass| change(&pass.change, pass.commit.as_ref().or_else(|| told(pass))));
    let since = reports().next_back().filter(|(_, report)| !report.passed && !view.is_proven());
    let all = passes.chain(since.map(|(_, report)| change(&report.files, None)));
    all.filter(|change| change.commit.is_some() || !change.deltas.is_empty()).collect()
}

/// Those that were judged, then any of the story's that were not.
fn criteria<'a>(view: &StoryView, attempt: Option<&'a AttemptReport>) -> Vec<Criterion<'a>> {
    let (results, checks) = attempt.map_or((&[][..], &[][..]), |it| (&it.criteria, &it.checks));
    let judged = results.iter().map(|result| Criterion {
        text: result.text.clone(),
        standing: result.standing,
        checks: checks.iter().filter(|check| speaks_to(check, result)).map(Check::new).collect(),
        review: result.review.as_deref(),
        browser: result.browser,
    });
    let known: HashSet<&str> = results.iter().map(|result| result.text.trim()).collect();
    let texts = view.story.criteria.iter().map(|criterion| Stamped::safe(&criterion.text));
    let unjudged = texts.filter(|text| !known.contains(text.trim())).map(|text| Criterion {
        text,
        standing: Standing::Unchecked,
        checks: Vec::new(),
        review: None,
        browser: false,
    });
    judged.chain(unjudged).collect()
}

fn other_checks(attempt: &AttemptReport) -> Vec<Check<'_>> {
    let is_named = |check: &CheckResult| attempt.criteria.iter().any(|result| speaks_to(check, result));
    attempt.checks.iter().filter(|check| !is_named(check)).map(Check::new).collect()
}

fn speaks_to(check: &CheckResult, criterion: &CriterionResult) -> bool {
    criterion.commands.contains(&check.command) || (criterion.browser && check.is_browser_check())
}

impl<'a> Check<'a> {
    fn new(result: &'a CheckResult) -> Self {
        Self {
            command: &result.command,
            standing: match (result.is_evidence(), result.passed) {
                (true, _) => Standing::Met,
                (false, true) => Standing::Unchecked,
                (false, false) => Standing::NotMet,
            },
            outcome: result.outcome(),
            time: seconds(result.seconds),
            output: result.output.trim_end(),
        }
    }
}

impl Span {
    fn of(attempt: &PastAttempt, is_live: bool) -> Self {
        let (end, outcome) = match &attempt.finished {
            Some((end, report)) => match &report.failure {
                None => (*end, Outcome::Passed),
                Some(failure) if failure.kind == FailureKind::Partial => (*end, Outcome::Partial),
                Some(_) => (*end, Outcome::Failed),
            },
            None if is_live => (Local::now(), Outcome::Running),
            None => (attempt.started, Outcome::Interrupted),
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
