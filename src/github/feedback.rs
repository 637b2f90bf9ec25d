//! What CI and reviewers say of a pull request, as stories to repair it with.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use serde::Deserialize;

use super::gh::{Gh, Refusal, User};
use super::issue_text;
use super::pull::PullRequest;
use crate::backlog::convert::DraftStory;
use crate::base::text;
use crate::verify::output;

/// Our replies are posted under the user's login, and this tells them from the user's own.
const OUR_REPLY: &str = "<!-- ralph-flow: reply -->";
const MOST_LOGS: usize = 5;

#[derive(Deserialize)]
pub struct Check {
    pub name: String,
    bucket: String,
    link: String,
    description: String,
}

pub enum Ci {
    /// GitHub has not seen the commit yet, or has started no check on it.
    Absent,
    Pending,
    Green,
    Failed(Vec<Check>),
    Cancelled(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Head {
    head_ref_oid: String,
    state: String,
}

#[derive(Deserialize)]
struct Comment {
    id: u64,
    in_reply_to_id: Option<u64>,
    user: Option<User>,
    body: Option<String>,
    path: Option<String>,
    line: Option<u64>,
    /// Only a review has one.
    state: Option<String>,
}

pub struct Repair {
    /// It has no id yet.
    pub story: DraftStory,
    /// The first comment of the thread to reply in.
    pub thread: Option<u64>,
}

impl PullRequest {
    /// The commit that GitHub has for its branch.
    pub fn head(&self, gh: &Gh) -> Result<String> {
        let head: Head = gh.json(&["pr", "view", &self.url, "--json=headRefOid,state"])?;
        if head.state != "OPEN" {
            bail!("{} is {}, so there is nothing to repair", self.url, head.state.to_lowercase());
        }
        Ok(head.head_ref_oid)
    }

    pub fn ci(&self, gh: &Gh) -> Result<Ci> {
        let checks: Vec<Check> =
            match gh.try_run(&["pr", "checks", &self.url, "--json=name,bucket,link,description"], "")? {
                Ok(json) => serde_json::from_str(&json)?,
                Err(Refusal(said)) if said.contains("no checks reported") => Vec::new(),
                Err(Refusal(said)) => bail!(said),
            };
        let in_bucket = |bucket: &str| checks.iter().find(|check| check.bucket == bucket);
        Ok(match () {
            () if checks.is_empty() => Ci::Absent,
            () if in_bucket("pending").is_some() => Ci::Pending,
            () if in_bucket("fail").is_some() => {
                Ci::Failed(checks.into_iter().filter(|it| it.bucket == "fail").collect())
            }
            () => in_bucket("cancel").map_or(Ci::Green, |check| Ci::Cancelled(check.name.clone())),
        })
    }

    /// One story for them all, since one fault often fails several.
    pub fn repair_of_checks(&self, gh: &Gh, commit: &str, failed: &[Check]) -> Result<Repair> {
        let names: Vec<String> = failed.iter().map(|check| text::one_line(&check.name, 80)).collect();
        let mut description =
            "These checks failed on the pull request. Fix the cause, and weaken no check.".to_owned();
        for (check, place) in failed.iter().zip(0..) {
            let log = if place < MOST_LOGS { self.log(gh, check)? } else { None };
            let said = text::one_line(&format!("{}: {} {}", check.name, check.description, check.link), 600);
            description += &format!("\n\n{said}\n{}", log.unwrap_or_default());
        }
        let story = DraftStory {
            title: format!("Make CI pass: {}", text::listed(&names, 3)),
            description,
            acceptance_criteria: names
                .iter()
                .map(|name| format!("What made the CI check “{name}” fail is fixed"))
                .collect(),
            source: Some(format!("{}/commits/{commit}", self.url)),
            ..DraftStory::default()
        };
        Ok(Repair { story, thread: None })
    }

    /// Only GitHub Actions has logs that `gh` can read.
    fn log(&self, gh: &Gh, check: &Check) -> Result<Option<String>> {
        let job = check
            .link
            .split_once("/actions/runs/")
            .and_then(|(_, rest)| rest.rsplit('/').next()?.parse::<u64>().ok());
        let Some(job) = job else { return Ok(None) };
        let path = format!("repos/{}/actions/jobs/{job}/logs", self.address.repo);
        let log = gh.try_run(&["api", "--hostname", &self.address.host, &path], "")?.unwrap_or_default();
        // Each line starts with its time, and the job's clean-up follows the error.
        let log = &log[..log
            .rfind("##[error]")
            .map_or(log.len(), |at| at + log[at..].lines().next().map_or(0, str::len))];
        let untimed = |line| {
            str::split_once(line, "Z ").filter(|(time, _)| time.len() < 32).map_or(line, |(_, rest)| rest)
        };
        let log = text::safe(&text::tail(log, 1 << 20).lines().map(untimed).collect::<Vec<_>>().join("\n"));
        Ok(Some(text::fenced(&output::failing_part(&log, 4000), "")).filter(|_| !log.is_empty()))
    }

    /// A story for each thread and review whose last word is from somebody with write access. Also gives the
    /// logins of the others.
    pub fn repairs_of_comments(&self, gh: &Gh) -> Result<(Vec<Repair>, Vec<String>)> {
        let mut strangers = Vec::new();
        let mut from_writers = |kind: &str| {
            let path =
                format!("repos/{}/pulls/{}/{kind}?per_page=100", self.address.repo, self.address.number);
            let pages: Vec<Vec<Comment>> =
                gh.json(&["api", "--hostname", &self.address.host, "--paginate", "--slurp", &path])?;
            let mut trusted = Vec::new();
            for comment in pages.into_iter().flatten() {
                match gh.can_write(&self.address, comment.user.as_ref())? {
                    true => trusted.push(comment),
                    false => strangers.push(comment.login().to_owned()),
                }
            }
            anyhow::Ok(trusted)
        };
        let mut threads: BTreeMap<u64, Vec<Comment>> = BTreeMap::new();
        for comment in from_writers("comments")? {
            threads.entry(comment.in_reply_to_id.unwrap_or(comment.id)).or_default().push(comment);
        }
        let mut repairs = Vec::new();
        for (first, comments) in threads {
            let is_answered = comments
                .last()
                .is_some_and(|it| it.body.as_ref().is_some_and(|body| body.contains(OUR_REPLY)));
            repairs.extend(
                self.story("discussion_r", &comments)
                    .filter(|_| !is_answered)
                    .map(|story| Repair { story, thread: Some(first) }),
            );
        }
        let reviews = from_writers("reviews")?;
        for (place, review) in reviews.iter().enumerate() {
            let is = |review: &Comment, state: &str| review.state.as_deref() == Some(state);
            let is_withdrawn =
                reviews[place..].iter().any(|later| later.login() == review.login() && is(later, "APPROVED"));
            let asks = (is(review, "CHANGES_REQUESTED") || is(review, "COMMENTED")) && !is_withdrawn;
            let story = self.story("pullrequestreview-", std::slice::from_ref(review)).filter(|_| asks);
            repairs.extend(story.map(|story| Repair { story, thread: None }));
        }
        strangers.sort();
        strangers.dedup();
        Ok((repairs, strangers))
    }

    /// `None` if the last comment has no words.
    fn story(&self, anchor: &str, comments: &[Comment]) -> Option<DraftStory> {
        let last = comments.last().filter(|comment| !comment.words().is_empty())?;
        let line = last.line.map(|line| format!(", line {line}")).unwrap_or_default();
        let place =
            last.path.as_ref().map_or("the pull request".to_owned(), |path| text::one_line(path, 200));
        let said: String =
            comments.iter().map(|it| format!("\n\n{} wrote:\n{}", it.login(), it.words())).collect();
        Some(DraftStory {
            title: format!("Address {}'s review of {place}", last.login()),
            description: format!("A review of {place}{line}.{said}"),
            acceptance_criteria: vec![format!(
                "What the review asks for is done: “{}”",
                text::one_line(&last.words(), 500)
            )],
            source: Some(format!("{}#{anchor}{}", self.url, last.id)),
            ..DraftStory::default()
        })
    }

    pub fn reply(&self, gh: &Gh, thread: u64, commit: &str) -> Result<()> {
        let path =
            format!("repos/{}/pulls/{}/comments/{thread}/replies", self.address.repo, self.address.number);
        let body = format!("ralph-flow has addressed this, as of {commit}.\n\n{OUR_REPLY}");
        gh.run(&["api", "--hostname", &self.address.host, &path, "--field=body=@-"], &body).map(drop)
    }
}

impl Comment {
    fn login(&self) -> &str {
        self.user.as_ref().map_or("nobody known", |user| &user.login)
    }

    fn words(&self) -> String {
        issue_text::visible(self.body.as_deref().unwrap_or_default())
    }
}
