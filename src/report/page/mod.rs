//! `report`: one account of the runs so far, as a page or as Markdown.

mod attachments;
mod graph;
mod render;
mod story;
mod timeline;

use anyhow::Result;
use chrono::{DateTime, Local};
use serde::Serialize;
use serde_json::json;

use self::story::Account;
use super::closing;
use super::history::RunHistory;
use super::view::{Overview, StoryView};
use crate::base::text;
use crate::journal::{Stamped, Summary};
use crate::workspace::Project;

/// GitHub refuses a pull request's description of over 65,536 characters.
const LONGEST_MARKDOWN: usize = 60_000;
const MOST_RUNS: usize = 20;

#[derive(Serialize)]
pub struct Page<'a> {
    name: &'a str,
    backlog: &'a str,
    written: String,
    version: &'static str,
    is_live: bool,
    waiting: Option<String>,
    tokens: Option<String>,
    cost: Option<String>,
    steering: &'a [String],
    notices: &'a [String],
    /// The PRD, if this page is about a loop or plan that has run beside it.
    pub beside: Option<String>,
    run_count: usize,
    /// Latest first.
    runs: Vec<PastRun<'a>>,
    stories: Vec<Account<'a>>,
}

#[derive(Serialize)]
struct PastRun<'a> {
    started: String,
    /// Why it stopped, and what it took.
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
        let waiting = history.waiting.as_ref().filter(|_| is_live);
        Self {
            name: if overview.project.trim().is_empty() { &overview.backlog } else { &overview.project },
            backlog: &overview.backlog,
            written: moment(Local::now()),
            version: env!("CARGO_PKG_VERSION"),
            is_live,
            waiting: match waiting {
                Some((reason, until)) => Some(format!("It waits until {}: {reason}.", moment(*until))),
                None => (is_live && history.is_waiting_for_person).then(|| "It waits for you.".to_owned()),
            },
            tokens: tokens(history.tokens),
            cost: history.cost_usd.map(dollars),
            steering: &overview.steering,
            notices: &overview.notices,
            beside: None,
            run_count: history.runs.len(),
            runs: history.runs.iter().rev().take(MOST_RUNS).enumerate().map(run).collect(),
            stories: overview
                .stories
                .iter()
                .enumerate()
                .map(|(n, view)| Account::new(n, view, history))
                .collect(),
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

    /// Its lists are shortened until it fits.
    pub fn markdown(&self) -> Result<String> {
        let mut most = self.stories.len().max(1);
        loop {
            let text = render::markdown(self, &json!({ "most": most }))?;
            if text.len() <= LONGEST_MARKDOWN || most == 0 {
                return Ok(text);
            }
            most = most * 2 / 3;
        }
    }
}

/// One story's account, for `status ID`.
pub fn story_text(view: &StoryView, history: &RunHistory) -> Result<String> {
    render::text(&Account::new(0, view, history))
}

fn ending(summary: &Summary) -> String {
    let iterations = text::counted(summary.iterations as usize, "iteration");
    let spent = (summary.tokens > 0)
        .then(|| format!("; tokens: {}", closing::spending(summary.tokens, summary.cost_usd)));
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

fn seconds(seconds: f64) -> String {
    text::duration(std::time::Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

fn tokens(count: u64) -> Option<String> {
    (count > 0).then(|| text::thousands(count))
}

fn dollars(cost: f64) -> String {
    format!("${cost:.2}")
}

/// One line of the text as an event would hold it.
fn line(raw: &str, limit: usize) -> String {
    text::one_line(&Stamped::safe(raw), limit)
}
