//! Pushing the branch, and opening or updating its one pull request.

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use super::address::Address;
use super::gh::{Gh, User};
use crate::base::text;
use crate::engine::status;
use crate::journal::Journal;
use crate::report::history::RunHistory;
use crate::report::page::Page;
use crate::report::view::Overview;
use crate::settings::Options;

/// What people write outside these two stays when the description is updated.
const BEGIN: &str = "<!-- ralph-flow: begin -->";
const END: &str = "<!-- ralph-flow: end -->";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Repository {
    url: String,
    default_branch_ref: Option<Named>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Existing {
    url: String,
    body: String,
    head_repository_owner: Option<User>,
}

/// A branch that may be proposed, and where it goes.
pub struct Proposal<'a> {
    gh: &'a Gh,
    options: &'a Options,
    pub branch: String,
    pub remote: String,
    base: String,
    repository_url: String,
    /// The owner of the repository that is pushed to, which may be a fork.
    head_owner: String,
}

pub struct PullRequest {
    pub url: String,
    pub address: Address,
    pub is_new: bool,
}

impl<'a> Proposal<'a> {
    /// Fails, with nothing pushed, if the branch is not one to propose.
    pub fn new(gh: &'a Gh, options: &'a Options) -> Result<Self> {
        let project = &options.project;
        if !project.in_git {
            bail!("a pull request needs a git repository, and {} is in none", project.dir.display());
        }
        project.refuse_unfinished_operation()?;
        let head = project.head()?;
        let branch = head
            .branch_name()
            .context("no branch is checked out; make one with `git switch -c NAME`")?
            .to_owned();
        let remote = project.push_remote(&branch)?;
        let repository: Repository = gh.json(&["repo", "view", "--json=url,defaultBranchRef"])?;
        let base = repository.default_branch_ref.map(|it| it.name).filter(|name| !name.is_empty());
        let base = base.context("the repository has no default branch yet; push one first")?;
        if branch == base || project.is_default_branch(&remote, &branch) {
            bail!(
                "{branch} is the default branch, which is never pushed; make another with `git switch -c NAME`, and next \
                 time run with --checkout-branch"
            );
        }
        let uncommitted = Journal::history(&project.journal())?.own_changes.uncommitted_passes(project)?;
        if !uncommitted.is_empty() {
            bail!(
                "work that has passed is not committed ({}); `ralph-flow --commit` commits it",
                text::listed(&uncommitted, 5)
            );
        }
        let pushed_to = project.push_url(&remote)?;
        let head_owner = owner_in(&pushed_to).or(owner_in(&repository.url)).unwrap_or_default().to_owned();
        Ok(Self { gh, options, branch, remote, base, repository_url: repository.url, head_owner })
    }

    /// The title, and our part of the description.
    pub fn text(&self) -> Result<(String, String)> {
        let overview = status::overview(self.options)?;
        let history = RunHistory::read(&self.options.project.journal(), &overview.backlog)?;
        let title = match &overview.stories[..] {
            [only] => &only.story.title,
            _ if overview.project.trim().is_empty() => &self.branch,
            _ => &overview.project,
        };
        let report = Page::new(&overview, &history).markdown()?;
        Ok((
            text::one_line(title, 200),
            format!("{BEGIN}\n{}{}\n{END}", self.closing_lines(&overview), report.trim_end()),
        ))
    }

    /// Only a story that ralph-flow has passed closes its issue.
    fn closing_lines(&self, overview: &Overview) -> String {
        let passed = overview
            .stories
            .iter()
            .filter(|view| view.is_proven())
            .filter_map(|view| view.story.origin.as_ref());
        let mut issues: Vec<Address> =
            passed.filter(|url| url.contains("/issues/")).filter_map(|url| Address::parse(url)).collect();
        issues.sort();
        issues.dedup();
        let here = Address::parse(&format!("{}/issues/1", self.repository_url));
        let line = |issue: &Address| match here.as_ref().is_some_and(|here| issue.is_in_repo_of(here)) {
            true => format!("Closes #{}\n", issue.number),
            false => format!("Closes {}\n", issue.issue_url()),
        };
        issues.iter().map(line).chain(issues.first().map(|_| "\n".to_owned())).collect()
    }

    pub fn publish(&self, as_draft: bool) -> Result<PullRequest> {
        let (title, ours) = self.text()?;
        let repo = format!("--repo={}", self.repository_url);
        let head = format!("--head={}", self.branch);
        let mut existing: Vec<Existing> = self.gh.json(&[
            "pr",
            "list",
            &repo,
            &head,
            "--state=open",
            "--json=url,body,headRepositoryOwner",
        ])?;
        // Somebody else's fork may have a branch of the same name.
        let is_ours =
            |owner: &User| owner.login.is_empty() || owner.login.eq_ignore_ascii_case(&self.head_owner);
        existing.retain(|pull| pull.head_repository_owner.as_ref().is_none_or(is_ours));

        self.options.project.push(&self.remote, &self.branch, self.options.limits.check_timeout())?;
        let is_new = existing.is_empty();
        let url = if let Some(Existing { url, body, .. }) = existing.into_iter().next() {
            self.gh.run(&["pr", "edit", &url, "--body-file=-"], &with_our_part(&body, &ours))?;
            url
        } else {
            let is_fork =
                owner_in(&self.repository_url).is_some_and(|it| !it.eq_ignore_ascii_case(&self.head_owner));
            let head = if is_fork { format!("--head={}:{}", self.head_owner, self.branch) } else { head };
            let [base, title] = [format!("--base={}", self.base), format!("--title={title}")];
            let mut args = vec!["pr", "create", &repo, &head, &base, &title, "--body-file=-"];
            args.extend(as_draft.then_some("--draft"));
            self.gh.run(&args, &ours)?.lines().last().unwrap_or_default().to_owned()
        };
        let address = Address::parse(&url)
            .with_context(|| format!("gh gave {url:?} for the pull request's address"))?;
        Ok(PullRequest { url, address, is_new })
    }
}

/// `owner` of `https://host/owner/name` or `git@host:owner/name`. `None` for a folder.
fn owner_in(url: &str) -> Option<&str> {
    let is_remote = url.contains(':') && !url.starts_with("file:");
    url.trim_end_matches('/').rsplit(['/', ':']).nth(1).filter(|_| is_remote)
}

fn with_our_part(body: &str, ours: &str) -> String {
    match body.split_once(BEGIN).and_then(|(before, rest)| Some((before, rest.rsplit_once(END)?.1))) {
        Some((before, after)) => format!("{before}{ours}{after}"),
        None => format!("{body}\n\n{ours}").trim_start().to_owned(),
    }
}
