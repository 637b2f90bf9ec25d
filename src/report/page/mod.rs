//! `report`: one account of the runs so far, as a page or as Markdown.

mod attachments;
mod graph;
mod render;
mod story;
mod timeline;

use std::collections::HashMap;

use anyhow::Result;
use chrono::{DateTime, Local};
use serde::Serialize;
use serde_json::json;

use self::story::{Account, BlockerLink};
use super::history::RunHistory;
use super::view::{Overview, StoryView};
use crate::backlog::StoryId;
use crate::base::text::{self, seconds};
use crate::git::Project;
use crate::journal::{Pace, Stamped, Summary};

/// GitHub refuses a pull request's description of over 65,536 characters.
const LONGEST_MARKDOWN: usize = 60_000;
const MOST_RUNS: usize = 20;
const MOST_BLOCKERS: usize = 30;

#[derive(Serialize)]
pub struct Page<'a> {
    name: &'a str,
    backlog: &'a str,
    written: String,
    version: &'static str,
    is_live: bool,
    waiting: Option<String>,
    tokens: Option<String>,
    tokens_by_kind: Option<String>,
    cost: Option<String>,
    steering: &'a [String],
    notices: &'a [String],
    /// The PRD, if this page is about a loop or plan that has run beside it.
    pub beside: Option<String>,
    owes_closing_pass: bool,
    run_count: usize,
    /// The most recent runs, latest first.
    runs: Vec<PastRun<'a>>,
    stories: Vec<Account<'a>>,
}

#[derive(Serialize)]
struct PastRun<'a> {
    started: String,
    /// Why the run stopped, and its iterations, time and tokens.
    ending: String,
    summary: Option<&'a Summary>,
}

impl<'a> Page<'a> {
    pub fn new(overview: &'a Overview, history: &'a RunHistory) -> Self {
        let is_live = overview.running && history.is_latest;
        let run = |(age, (started, summary)): (usize, &'a (DateTime<Local>, Option<Summary>))| PastRun {
            started: moment(*started),
            ending: match summary {
                Some(summary) => ending(summary),
                None if is_live && age == 0 => "still at work".to_owned(),
                None => "killed before it could finish".to_owned(),
            },
            summary: summary.as_ref(),
        };
        let numbers: HashMap<&StoryId, usize> =
            overview.stories.iter().map(|view| &view.story.id).zip(0..).collect();
        let account = |(number, view): (usize, &'a StoryView)| {
            let blocker = |id: &StoryId| BlockerLink { id: line(id, 60), number: numbers.get(id).copied() };
            let mut account = Account::new(number, view, history);
            account.blockers = view.story.blocked_by.iter().take(MOST_BLOCKERS).map(blocker).collect();
            account
        };
        let waiting = history.latest_run.outage.as_ref().filter(|_| is_live);
        Self {
            name: if overview.project.trim().is_empty() { &overview.backlog } else { &overview.project },
            backlog: &overview.backlog,
            written: moment(Local::now()),
            version: env!("CARGO_PKG_VERSION"),
            is_live,
            waiting: match waiting {
                Some((reason, until)) => Some(format!("It waits until {}: {reason}.", moment(*until))),
                None if !is_live => None,
                None if history.latest_run.pace == Pace::Paused => Some("It is paused.".to_owned()),
                None => {
                    history.latest_run.waiting_for_person.is_some().then(|| "It waits for you.".to_owned())
                }
            },
            tokens: tokens(history.spent.tokens),
            tokens_by_kind: history.spent.by_kind(),
            cost: history.spent.cost_usd.map(dollars),
            steering: &overview.steering,
            notices: &overview.notices,
            beside: None,
            run_count: history.runs.len(),
            runs: history.runs.iter().rev().take(MOST_RUNS).enumerate().map(run).collect(),
            owes_closing_pass: overview.owes_closing_pass,
            stories: overview.stories.iter().enumerate().map(account).collect(),
        }
    }

    pub fn html(mut self, project: &Project) -> Result<String> {
        attachments::attach(&mut self.stories, project);
        let extras = json!({
            "graph": graph::draw(&self.stories),
            "timeline": timeline::draw(&self.stories),
            "nonce": text::digest(format!("{:?}", Local::now())),
        });
        render::html(&self, &extras)
    }

    /// The page as Markdown that is short enough for a pull request's description.
    pub fn markdown(&self) -> Result<String> {
        self.markdown_within(LONGEST_MARKDOWN)
    }

    /// The page as Markdown. Its lists are shortened until it has at most this many bytes, or until they are gone.
    pub fn markdown_within(&self, bytes: usize) -> Result<String> {
        let markdown = render::Markdown::of(self)?;
        // The lists grow from short to long, so that the time depends on what fits and not on the number of stories.
        let (mut most, mut fitting) = (0, markdown.with_lists_of(0)?);
        while most < self.stories.len().max(1) {
            most += most / 2 + 1;
            let longer = markdown.with_lists_of(most)?;
            if longer.len() > bytes {
                break;
            }
            fitting = longer;
        }
        Ok(fitting)
    }
}

/// One story's account, for `status ID`.
pub fn story_text(view: &StoryView, history: &RunHistory) -> Result<String> {
    render::text(&Account::new(0, view, history))
}

fn ending(summary: &Summary) -> String {
    let iterations = text::counted(summary.iterations as usize, "iteration");
    let spent = (summary.usage.tokens > 0).then(|| format!("; tokens: {}", summary.usage));
    format!(
        "{}, after {iterations} in {}{}",
        summary.reason,
        seconds(summary.seconds),
        spent.unwrap_or_default()
    )
}

fn moment(time: DateTime<Local>) -> String {
    time.format("%a %-d %b %Y, %H:%M").to_string()
}

fn tokens(count: u64) -> Option<String> {
    (count > 0).then(|| text::thousands(count))
}

fn dollars(cost: f64) -> String {
    format!("${cost:.2}")
}

/// The text on one line of at most `limit`, masked as the text of an event is.
fn line(raw: &str, limit: usize) -> String {
    text::one_line(&Stamped::safe(raw), limit)
}
