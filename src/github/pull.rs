//! Pushing the branch, and opening or updating its one pull request.

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::json;

use super::address::Address;
use super::gh::{Gh, User};
use crate::base::text;
use crate::engine::commands::status;
use crate::engine::users_code;
use crate::git;
use crate::journal::Journal;
use crate::report;
use crate::report::history::RunHistory;
use crate::report::page::Page;
use crate::report::view::Overview;
use crate::settings::Options;
use crate::tree::hindered::HookRelaxer;

/// Our part of a description lies between these two markers. What people write outside them survives an update.
const BEGIN: &str = "<!-- ralph-flow: begin -->";
const END: &str = "<!-- ralph-flow: end -->";
/// GitHub takes 65,536 characters. The rest is left for masked secrets, whose masks may be longer than they are.
const LONGEST_DESCRIPTION: usize = 65_000;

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
    #[serde(default)]
    base_ref_name: String,
    head_repository_owner: Option<User>,
}

/// A branch that may be proposed, and where it goes.
pub struct Proposal<'a> {
    gh: &'a Gh,
    options: &'a Options,
    pub branch: String,
    pub remote: String,
    pub base: String,
    /// Whether `--base` named the base. If not, an open pull request keeps the base that it has.
    is_base_chosen: bool,
    repository_url: String,
    repository: Address,
    fork: Option<Fork>,
}

/// The repository that is pushed to, if it is not the one that gets the pull request.
struct Fork {
    address: Address,
    is_organisations: bool,
}

pub struct PullRequest {
    pub url: String,
    pub address: Address,
    pub is_new: bool,
}

impl<'a> Proposal<'a> {
    /// Fails, with nothing pushed, if the branch is not one to propose.
    pub fn new(gh: &'a Gh, options: &'a Options, base: Option<&str>) -> Result<Self> {
        let project = &options.project;
        if !project.in_git {
            bail!("a pull request needs a git repository, and {} is in none", project.dir.display());
        }
        git::readiness::refuse_unfinished_operation(project)?;
        let head = project.head()?;
        let branch = head
            .branch_name()
            .context("no branch is checked out; make one with `git switch -c NAME`")?
            .to_owned();
        let remote = git::remote::for_pushing(project, &branch)?;
        let repository: Repository = gh.json(&["repo", "view", "--json=url,defaultBranchRef"])?;
        let default = repository.default_branch_ref.map(|it| it.name).filter(|name| !name.is_empty());
        let default = default.context("the repository has no default branch yet; push one first")?;
        if branch == default || git::remote::is_default_branch(project, &remote, &branch) {
            bail!(
                "{branch} is the default branch, which is never pushed; make another with `git switch -c NAME`, and next \
                 time run with --checkout-branch"
            );
        }
        let key = format!("branch.{branch}.gh-merge-base");
        let set = project.config()?.get(&key);
        let (is_base_chosen, base) = (base.is_some(), base.or(set).unwrap_or(&default).to_owned());
        if branch == base {
            bail!("{branch} can't be proposed to itself; name another branch with --base");
        }
        let uncommitted = Journal::history(&project.journal())?.own_changes.uncommitted_passes(project)?;
        if !uncommitted.is_empty() {
            bail!(
                "work that has passed is not committed ({}); `ralph-flow --commit` commits it",
                text::listed(&uncommitted, 5)
            );
        }
        let repository_url = repository.url;
        let repository = Address::parse(&format!("{repository_url}/issues/1"))
            .with_context(|| format!("gh gave {repository_url:?} for the repository's address"))?;
        let fork = Fork::at(gh, &git::remote::push_url(project, &remote)?, &repository)?;
        Ok(Self { gh, options, branch, remote, base, is_base_chosen, repository_url, repository, fork })
    }

    /// Where git can fetch the base from.
    pub fn base_url(&self) -> Result<String> {
        let project = &self.options.project;
        if self.fork.is_none() {
            return git::remote::push_url(project, &self.remote);
        }
        // One of the user's own remotes is preferred, because its URL uses a protocol and a login that work for them.
        let urls = project
            .config()?
            .all()
            .iter()
            .filter(|(key, _)| key.starts_with("remote.") && key.ends_with(".url"));
        let mut urls =
            urls.map(|(_, url)| url).filter(|url| repo_in(url).is_some_and(|it| it == self.repository.repo));
        Ok(urls.next().unwrap_or(&self.repository_url).clone())
    }

    /// The title, and our part of the description. `others` is how many characters of it other people have written.
    pub fn text(&self, others: usize) -> Result<(String, String)> {
        let overview = status::overview(self.options)?;
        let history = RunHistory::read(&self.options.project.journal(), &overview.backlog)?;
        let title = match &overview.stories[..] {
            [only] => &only.story.title,
            _ if overview.project.trim().is_empty() => &self.branch,
            _ => &overview.project,
        };
        let start = format!("{BEGIN}\n{}", self.closing_lines(&overview));
        let room = LONGEST_DESCRIPTION.saturating_sub(others + start.len() + END.len());
        let report = Page::new(&overview, &history).markdown_within(room)?;
        Ok((text::one_line(title, 200), format!("{start}{}\n{END}", text::head(&report, room).trim_end())))
    }

    /// Only a story that ralph-flow has passed closes its issue, and not while a criterion waits for a person.
    fn closing_lines(&self, overview: &Overview) -> String {
        let passed = overview
            .stories
            .iter()
            .filter(|view| view.is_proven() && !view.record.awaits_approval())
            .filter_map(|view| view.story.origin.as_ref());
        let mut issues: Vec<Address> =
            passed.filter(|url| url.contains("/issues/")).filter_map(|url| Address::parse(url)).collect();
        issues.sort();
        issues.dedup();
        let line = |issue: &Address| match issue.is_in_repo_of(&self.repository) {
            true => format!("Closes #{}\n", issue.number),
            false => format!("Closes {}\n", issue.issue_url()),
        };
        issues.iter().map(line).chain(issues.first().map(|_| "\n".to_owned())).collect()
    }

    fn push(&self) -> Result<()> {
        let (project, timeout) = (&self.options.project, self.options.limits.check_timeout());
        git::leaks::refuse_in_commits(project, &self.remote, &self.base)?;
        users_code::find(self.options);
        let mut hooks = HookRelaxer::new(project, timeout);
        let pushed = git::remote::push(project, &self.remote, &self.branch, timeout, &mut |hook, output| {
            hooks.relax(hook, output)
        });
        hooks.remarks.iter().for_each(|remark| report::err(&text::safe(&format!("warning: {remark}"))));
        pushed
    }

    fn existing(&self) -> Result<Option<Existing>> {
        let [repo, head] = [format!("--repo={}", self.repository_url), format!("--head={}", self.branch)];
        let fields = "--json=url,body,baseRefName,headRepositoryOwner";
        let open: Vec<Existing> = self.gh.json(&["pr", "list", &repo, &head, "--state=open", fields])?;
        // Somebody else's fork may have a branch of the same name.
        let ours = self.fork.as_ref().map_or(&self.repository, |fork| &fork.address).owner();
        let is_ours = |owner: &User| owner.login.is_empty() || owner.login.eq_ignore_ascii_case(ours);
        let open = open.into_iter().filter(|pull| pull.head_repository_owner.as_ref().is_none_or(is_ours));
        Ok(open.min_by_key(|pull| pull.base_ref_name != self.base))
    }

    pub fn publish(&self, as_draft: bool) -> Result<PullRequest> {
        let existing = self.existing()?;
        let others = existing.as_ref().map_or(0, |pull| with_our_part(&pull.body, "").chars().count());
        let (title, ours) = self.text(others)?;
        self.push()?;
        let is_new = existing.is_none();
        let url = match existing {
            Some(Existing { url, body, base_ref_name, .. }) => {
                let base = format!("--base={}", self.base);
                let mut args = vec!["pr", "edit", &url, "--body-file=-"];
                args.extend((self.is_base_chosen && base_ref_name != self.base).then_some(&*base));
                self.gh.run(&args, &with_our_part(&body, &ours))?;
                url
            }
            // GitHub may have made the pull request even though it answered with an error.
            None => match self.create(&title, &ours, as_draft) {
                Ok(url) => url,
                Err(why) => self.existing().ok().flatten().ok_or(why)?.url,
            },
        };
        let address = Address::parse(&url)
            .with_context(|| format!("gh gave {url:?} for the pull request's address"))?;
        Ok(PullRequest { url, address, is_new })
    }

    /// Gives the new pull request's address.
    fn create(&self, title: &str, body: &str, as_draft: bool) -> Result<String> {
        let owner = self.fork.as_ref().map(|fork| format!("{}:", fork.address.owner()));
        let head = owner.unwrap_or_default() + &self.branch;
        let said = match self.fork.as_ref().filter(|fork| fork.is_organisations) {
            // `gh pr create` can't name an organisation's fork.
            Some(Fork { address, .. }) => {
                let pull = json!({
                    "title": title, "body": body, "base": self.base, "head": head, "head_repo": address.repo, "draft": as_draft
                });
                self.gh.api(
                    &self.repository,
                    "pulls",
                    &["--input=-", "--jq=.html_url"],
                    &pull.to_string(),
                )??
            }
            None => {
                let named = [
                    ("repo", &*self.repository_url),
                    ("head", &head),
                    ("base", &self.base),
                    ("title", title),
                ];
                let named = named.map(|(name, value)| format!("--{name}={value}"));
                let mut args = vec!["pr", "create", "--body-file=-"];
                args.extend(named.iter().map(String::as_str).chain(as_draft.then_some("--draft")));
                self.gh.run(&args, body)?
            }
        };
        Ok(said.lines().last().unwrap_or_default().to_owned())
    }
}

impl Fork {
    /// `None` if the URL leads to the `upstream` repository itself.
    fn at(gh: &Gh, url: &str, upstream: &Address) -> Result<Option<Self>> {
        let named = repo_in(url).and_then(|repo| Address::of_repo(&upstream.host, &repo));
        let Some(named) = named.filter(|named| !named.is_in_repo_of(upstream)) else { return Ok(None) };
        // A clone keeps its old address when the repository is renamed or changes hands, so only GitHub knows.
        let about = gh.get(&named, "")?.unwrap_or_default();
        let address = about["full_name"]
            .as_str()
            .and_then(|repo| Address::of_repo(&upstream.host, repo))
            .unwrap_or(named);
        let is_organisations = about["owner"]["type"] == "Organization";
        Ok((!address.is_in_repo_of(upstream)).then_some(Self { address, is_organisations }))
    }
}

/// `owner/name` of `https://host/owner/name` or `git@host:owner/name.git`, in lower case. `None` for a folder.
fn repo_in(url: &str) -> Option<String> {
    if !url.contains(':') || url.starts_with("file:") {
        return None;
    }
    let mut parts = url.trim_end_matches('/').trim_end_matches(".git").rsplit(['/', ':']);
    let (name, owner) = (parts.next()?, parts.next()?);
    Some(format!("{owner}/{name}").to_lowercase())
}

fn with_our_part(body: &str, ours: &str) -> String {
    match body.split_once(BEGIN).and_then(|(before, rest)| Some((before, rest.rsplit_once(END)?.1))) {
        Some((before, after)) => format!("{before}{ours}{after}"),
        None => format!("{body}\n\n{ours}").trim_start().to_owned(),
    }
}
