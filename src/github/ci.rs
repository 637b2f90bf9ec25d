//! How CI stands on a pull request's commit, and a story that repairs it.

use std::collections::HashSet;

use anyhow::{Result, bail};
use serde::Deserialize;

use super::gh::{Gh, Refusal};
use super::pull::PullRequest;
use crate::backlog::convert::DraftStory;
use crate::base::text;
use crate::verify::output;

const MOST_LOGS: usize = 5;

/// The commit, base branch and state that GitHub has for the pull request.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PullHead {
    pub head_ref_oid: String,
    pub base_ref_name: String,
    state: String,
    mergeable: String,
}

impl PullHead {
    /// `None` while GitHub is still working that out.
    pub fn has_conflict(&self) -> Option<bool> {
        (self.mergeable != "UNKNOWN").then_some(self.mergeable == "CONFLICTING")
    }
}

/// A check, or a whole workflow.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct CiCheck {
    pub name: String,
    state: String,
    link: String,
    description: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WorkflowRun {
    name: Option<String>,
    workflow_id: u64,
    event: String,
    status: Option<String>,
    conclusion: Option<String>,
    html_url: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CiStanding {
    Passed,
    Skipped,
    Running,
    Failed,
    /// The check won't end, or won't pass, until a person does something.
    Held,
}

impl CiCheck {
    /// Goes by the state, because `gh`'s own buckets count a check that needs approval as failed, and a deployment that
    /// waits for approval as running.
    fn standing(&self) -> CiStanding {
        match &*self.state.to_lowercase() {
            "success" => CiStanding::Passed,
            "skipped" | "neutral" => CiStanding::Skipped,
            "failure" | "error" | "timed_out" | "startup_failure" => CiStanding::Failed,
            "action_required" | "waiting" | "stale" | "cancelled" => CiStanding::Held,
            _ => CiStanding::Running,
        }
    }

    pub fn with_state(&self) -> String {
        format!("“{}” ({})", text::one_line(&self.name, 80), self.state.to_lowercase().replace('_', " "))
    }
}

pub struct Ci {
    checks: Vec<CiCheck>,
    /// The workflows are kept too, because one that is queued, waits for approval or can't start has no checks. `None`
    /// if GitHub does not list them.
    workflows: Option<Vec<CiCheck>>,
}

impl Ci {
    pub fn checks(&self, standing: CiStanding) -> Vec<&CiCheck> {
        self.checks.iter().filter(|it| it.standing() == standing).collect()
    }

    /// The checks with this standing or, if there are none, the workflows with it.
    pub fn all(&self, standing: CiStanding) -> Vec<&CiCheck> {
        let checks = self.checks(standing);
        if !checks.is_empty() {
            return checks;
        }
        self.workflows.iter().flatten().filter(|it| it.standing() == standing).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.checks.is_empty() && self.workflows.as_ref().is_none_or(Vec::is_empty)
    }

    pub fn lacks_workflows(&self) -> bool {
        self.workflows.as_ref().is_some_and(Vec::is_empty)
    }
}

impl PullRequest {
    pub fn head(&self, gh: &Gh) -> Result<PullHead> {
        let head: PullHead =
            gh.json(&["pr", "view", &self.url, "--json=headRefOid,baseRefName,state,mergeable"])?;
        if head.state != "OPEN" {
            bail!("{} is {}, so there is nothing to repair", self.url, head.state.to_lowercase());
        }
        Ok(head)
    }

    pub fn ci(&self, gh: &Gh, commit: &str) -> Result<Ci> {
        // The workflows are read first, so that one which is seen to have ended has all its checks in the list.
        let workflows = self.workflows(gh, commit)?;
        let checks =
            match gh.try_run(&["pr", "checks", &self.url, "--json=name,state,link,description"], "")? {
                Ok(json) => serde_json::from_str(&json)?,
                Err(Refusal(said)) if said.contains("no checks reported") => Vec::new(),
                Err(refusal) => return Err(refusal.into()),
            };
        Ok(Ci { checks, workflows })
    }

    fn workflows(&self, gh: &Gh, commit: &str) -> Result<Option<Vec<CiCheck>>> {
        let answer = gh.get(&self.address, &format!("actions/runs?head_sha={commit}&per_page=100"))?;
        let Some(runs) = answer.as_ref().and_then(|answer| answer.get("workflow_runs")) else {
            return Ok(None);
        };
        let mut runs = Vec::<WorkflowRun>::deserialize(runs)?;
        // Only each workflow's latest run is kept, which is listed first. An earlier one was usually cancelled for it.
        let mut seen = HashSet::new();
        runs.retain(|run| seen.insert((run.workflow_id, run.name.clone(), run.event.clone())));
        let as_check = |WorkflowRun { name, status, conclusion, html_url, .. }| CiCheck {
            name: name.unwrap_or_else(|| "a workflow".to_owned()),
            state: conclusion
                .filter(|_| status.as_deref() == Some("completed"))
                .or(status)
                .unwrap_or_default(),
            link: html_url,
            description: "The workflow has failed outside its jobs, as it does when its file is invalid."
                .to_owned(),
        };
        Ok(Some(runs.into_iter().map(as_check).collect()))
    }

    /// Makes one story for all the failed checks, since one fault often fails several. `tell` is told of each log that
    /// can't be read.
    pub fn repair_of_checks(
        &self,
        gh: &Gh,
        commit: &str,
        failed: &[&CiCheck],
        tell: &dyn Fn(&str),
    ) -> Result<DraftStory> {
        let names: Vec<String> = failed.iter().map(|check| text::one_line(&check.name, 80)).collect();
        let mut description =
            "These checks failed on the pull request. Fix the cause, and weaken no check.".to_owned();
        for ((check, name), place) in failed.iter().zip(&names).zip(0..) {
            let log = match place < MOST_LOGS {
                true => self.log(gh, check)?,
                false => Err(Refusal(format!("only {MOST_LOGS} logs are read"))),
            };
            let log =
                log.inspect_err(|why| tell(&format!("warning: The agent gets no log of “{name}”: {why}.")));
            let said = text::one_line(&format!("{name}: {} {}", check.description, check.link), 600);
            description += &format!("\n\n{said}\n{}", log.unwrap_or_default());
        }
        Ok(DraftStory {
            title: format!("Make CI pass: {}", text::listed(&names, 3)),
            description,
            acceptance_criteria: names
                .iter()
                .map(|name| format!("What made the CI check “{name}” fail is fixed"))
                .collect(),
            source: Some(format!("{}/commits/{commit}", self.url)),
            ..DraftStory::default()
        })
    }

    fn log(&self, gh: &Gh, check: &CiCheck) -> Result<Result<String, Refusal>> {
        let job = check.link.split_once("/actions/runs/").and_then(|(_, rest)| rest.split_once("/job/"));
        let Some(job) = job.and_then(|(_, rest)| rest.split(['?', '#', '/']).next()?.parse::<u64>().ok())
        else {
            return Ok(Err(Refusal("only a job of GitHub Actions has one that gh can read".to_owned())));
        };
        // Without the flag, gh prints nothing of a log that has colours.
        let log =
            gh.api(&self.address, &format!("actions/jobs/{job}/logs"), &["--allow-escape-sequences"], "")?;
        let log = log.and_then(|log| {
            if log.trim().is_empty() { Err(Refusal("it is empty".to_owned())) } else { Ok(log) }
        });
        Ok(log.map(|log| text::fenced(&failing_part(&log), "")))
    }
}

fn failing_part(log: &str) -> String {
    // The job's clean-up follows the error, and each line starts with its time.
    let end =
        log.rfind("##[error]").map_or(log.len(), |at| at + log[at..].lines().next().map_or(0, str::len));
    let untimed =
        |line| str::split_once(line, "Z ").filter(|(time, _)| time.len() < 34).map_or(line, |(_, rest)| rest);
    let lines: Vec<&str> = text::tail(&log[..end], 1 << 20).lines().map(untimed).collect();
    output::failing_part(&text::safe(&lines.join("\n")), 4000).to_string()
}
