//! What the report says of one story: where it stands, and the evidence for that. Pure.

use std::collections::HashSet;

use chrono::{DateTime, Local};
use serde::Serialize;

use super::attachments::Attachments;
use super::{dollars, line, moment, seconds, tokens};
use crate::base::text;
use crate::journal::{AttemptReport, Stamped};
use crate::report::history::{PastAttempt, RunHistory};
use crate::report::view::{State, StoryView};
use crate::verify::proof::Proof;
use crate::verify::{CheckResult, CriterionResult, Standing};
use crate::workspace::Delta;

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
    unchecked: Vec<String>,
    proof: Proof,
    /// The checks that no criterion names.
    other_checks: Vec<Check<'a>>,
    /// The agent's own account.
    summary: &'a str,
    remarks: &'a [String],
    files: String,
    commit: Option<&'a str>,
    shelf: Option<&'a str>,
    attempt_count: usize,
    /// The latest ones.
    attempts: Vec<Try<'a>>,
    time: String,
    tokens: Option<String>,
    cost: Option<String>,
    pub attachments: Attachments,
    #[serde(skip)]
    pub view: &'a StoryView,
    /// The attempt that the criteria and the diff come from.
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
    Unchecked,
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
    Running,
    Interrupted,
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
    outcome: Outcome,
    failure: Option<&'a str>,
}

impl<'a> Account<'a> {
    pub fn new(number: usize, view: &'a StoryView, history: &'a RunHistory) -> Self {
        let past = history.attempts_at(&view.story);
        let state = match view.state {
            State::Passed if view.is_proven => Label::Passed,
            State::Passed if history.is_approved(&view.story) => Label::Approved,
            State::Passed => Label::Unproven,
            state => Label::Open(state),
        };
        let mut finished = past.iter().filter_map(|attempt| Some(&attempt.finished.as_ref()?.1));
        // A repair after the closing pass is judged by commands alone, so the first pass has the criteria.
        let full_pass = finished.clone().rfind(|it| view.is_proven && it.passed && !it.criteria.is_empty());
        let judged = full_pass.or(finished.next_back());
        let criteria = criteria(view, judged);
        let unchecked = criteria.iter().filter(|it| view.is_proven && it.standing == Standing::Unchecked);
        let mut unchecked: Vec<String> = unchecked.map(|criterion| line(&criterion.text, 300)).collect();
        let listed = judged.iter().filter(|_| view.is_proven).flat_map(|attempt| &attempt.unchecked);
        let is_criterion =
            |text: &&String| criteria.iter().any(|criterion| line(&criterion.text, 300) == line(text, 300));
        unchecked.extend(listed.filter(|text| !is_criterion(text)).map(|text| line(text, 300)));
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
            urgency: urgency(state, !unchecked.is_empty()),
            proof: view.proof,
            after: text::listed(&view.story.blocked_by, 12),
            other_checks: judged.map(other_checks).unwrap_or_default(),
            summary: judged.map_or("", |attempt| &attempt.summary),
            remarks: judged.map_or(&[], |attempt| &attempt.remarks),
            files: judged.map(|it| text::listed(&Delta::paths(&it.files), MOST_FILES)).unwrap_or_default(),
            commit: past.last().and_then(|it| it.commit.as_deref()).map(|id| text::head(id, 10)),
            shelf: past.last().and_then(|it| it.shelf.as_deref()).filter(|_| !view.story.done),
            attempt_count: past.len(),
            attempts: tries.map(|((attempt, span), number)| Try::new(number, attempt, span)).collect(),
            time: seconds(spans.iter().map(Span::seconds).sum()),
            tokens: tokens(past.iter().fold(0, |sum, attempt| sum.saturating_add(attempt.tokens))),
            cost: past.iter().filter_map(|attempt| attempt.cost_usd).reduce(|a, b| a + b).map(dollars),
            attachments: Attachments::default(),
            criteria,
            unchecked,
            view,
            judged,
            spans,
        }
    }
}

fn urgency(state: Label, has_unchecked: bool) -> Option<Urgency> {
    match state {
        Label::Open(State::Parked) => Some(Urgency::Parked),
        Label::Open(State::Human) => Some(Urgency::Human),
        Label::Unproven => Some(Urgency::Unproven),
        _ => has_unchecked.then_some(Urgency::Unchecked),
    }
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
            Some((end, report)) => (*end, if report.passed { Outcome::Passed } else { Outcome::Failed }),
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
        let failure = attempt.finished.as_ref().and_then(|(_, report)| report.failure.as_ref());
        Self {
            number,
            started: moment(span.start),
            time: seconds(span.seconds()),
            outcome: span.outcome,
            failure: failure.map(|failure| &*failure.summary),
        }
    }
}
