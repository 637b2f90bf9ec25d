//! Open issues as stories: which to add, and which of those that were added before have changed.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use petgraph::algo::has_path_connecting;
use petgraph::graph::DiGraph;
use serde::Deserialize;

use super::address::Address;
use super::gh::{Gh, User};
use super::issue_text;
use crate::backlog::convert::DraftStory;
use crate::backlog::{Backlog, Story};
use crate::base::text;

/// `gh` stops at 30 unless it is given a limit. A search, which `--label` makes, stops at 1,000 whatever it is given.
const MOST_ISSUES: usize = 10_000;
const MOST_FOUND: usize = 1000;
const FOR_A_PERSON: &str = "This issue blocks others, and was not imported. Deal with it on GitHub.";
/// The status of a story whose issue is closed. Unlike `cancelled`, it is lifted if the issue is opened again.
const CLOSED: &str = "issue closed";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Issue {
    url: String,
    title: String,
    body: String,
    author: Option<User>,
    #[serde(default)]
    blocked_by: Option<Blockers>,
}

impl Issue {
    fn listed_blockers(&self) -> &[BlockingIssue] {
        self.blocked_by.as_ref().and_then(|it| it.nodes.as_deref()).unwrap_or_default()
    }

    fn has_unlisted_blockers(&self) -> bool {
        self.blocked_by.as_ref().is_some_and(|it| it.total_count > self.listed_blockers().len())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Blockers {
    nodes: Option<Vec<BlockingIssue>>,
    total_count: usize,
}

#[derive(Deserialize)]
struct BlockingIssue {
    url: Address,
    state: String,
}

#[derive(Default)]
pub struct Import {
    /// The stories to add, and the new form of those that came from issues before.
    pub stories: Vec<DraftStory>,
    pub remarks: Vec<String>,
}

type Issues = BTreeMap<Address, Issue>;

fn list(gh: &Gh, repo: Option<&str>, labels: &[String]) -> Result<Issues> {
    let limit = format!("--limit={MOST_ISSUES}");
    let filters = repo
        .map(|repo| format!("--repo={repo}"))
        .into_iter()
        .chain(labels.iter().map(|it| format!("--label={it}")));
    let filters: Vec<String> = filters.collect();
    let mut args = vec!["issue", "list", "--state=open", &limit, "--json=url,title,body,author,blockedBy"];
    args.extend(filters.iter().map(String::as_str));
    let issues: Vec<Issue> = gh.json(&args)?;
    Ok(issues.into_iter().filter_map(|issue| Some((Address::parse(&issue.url)?, issue))).collect())
}

pub fn plan(gh: &Gh, backlog: &Backlog, repo: Option<&str>, labels: &[String]) -> Result<Import> {
    let open = list(gh, repo, &[])?;
    let labelled = (!labels.is_empty()).then(|| list(gh, repo, labels)).transpose()?;
    let mut import = Import::default();
    if open.len() >= MOST_ISSUES || labelled.as_ref().is_some_and(|it| it.len() >= MOST_FOUND) {
        import.remarks.push(
            "GitHub lists only so many issues, so some may be missing; narrow them with --label.".to_owned(),
        );
    }
    let mut chosen = Vec::new();
    let mut left_out = Vec::new();
    for (address, issue) in labelled.as_ref().unwrap_or(&open) {
        // A labelled issue is trusted, because only somebody who looks after the repository can set a label.
        if labelled.is_some() || gh.can_write(address, issue.author.as_ref())? == Some(true) {
            chosen.push((address, issue));
        } else {
            left_out.push(format!(
                "#{} (by {})",
                address.number,
                issue.author.as_ref().map_or("nobody known", |it| &it.login)
            ));
        }
    }
    if !left_out.is_empty() {
        import.remarks.push(format!(
            "Left out, because their authors are not known to have write access: {}. To take one, read it, label it, and pass --label.",
            text::listed(&left_out, 100)
        ));
    }
    let mut importer = Importer::new(gh, backlog, &open);
    import.stories = importer.stories(&chosen)?;
    let is_open = |address: &Address| importer.earlier.get(address).is_none_or(|story| !story.done);
    for (address, _) in
        chosen.iter().filter(|(address, issue)| issue.has_unlisted_blockers() && is_open(address))
    {
        import
            .remarks
            .push(format!("#{} has more blockers than gh lists, so add the rest by hand.", address.number));
    }
    break_cycles(&mut import, backlog);
    Ok(import)
}

struct Importer<'a> {
    gh: &'a Gh,
    open: &'a Issues,
    /// The stories that came from issues before.
    earlier: HashMap<Address, &'a Story>,
    ids: HashMap<Address, String>,
    taken: HashSet<String>,
}

impl<'a> Importer<'a> {
    fn new(gh: &'a Gh, backlog: &'a Backlog, open: &'a Issues) -> Self {
        let earlier = backlog
            .stories
            .iter()
            .rev()
            .filter_map(|story| Some((Address::parse(story.origin.as_ref()?)?, story)));
        let earlier: HashMap<_, _> = earlier.collect();
        let ids = earlier.iter().map(|(address, story)| (address.clone(), story.id.to_string())).collect();
        Self {
            gh,
            open,
            earlier,
            ids,
            taken: backlog.stories.iter().map(|story| story.id.to_uppercase()).collect(),
        }
    }

    fn stories(&mut self, chosen: &[(&Address, &Issue)]) -> Result<Vec<DraftStory>> {
        // The chosen issues get their ids first, so that none is taken for a blocker that was not imported.
        for (address, _) in chosen {
            self.id(address, address);
        }
        let from_issues: HashSet<&str> = self.earlier.values().map(|story| &*story.id).collect();
        let mut stories = Vec::new();
        for (address, issue) in chosen {
            let earlier = self.earlier.get(*address).copied();
            if earlier.is_some_and(|story| story.done) {
                continue;
            }
            let body = issue_text::visible(&issue.body);
            let mut story = earlier.map(DraftStory::of).unwrap_or_default();
            // A person may have added blockers of their own, and kept or skipped the story.
            story.blocked_by.retain(|id| !from_issues.contains(&**id));
            story.skip.take_if(|why| why == CLOSED);
            story.needs_human &= story.description != FOR_A_PERSON;
            for blocker in self.open_blockers(address, issue, &body)? {
                let is_new = !self.ids.contains_key(&blocker);
                let id = self.id(&blocker, address);
                if is_new {
                    stories.push(for_a_person(&id, &blocker));
                }
                story.blocked_by.push(id);
            }
            story.id = self.id(address, address);
            let title = text::unmasked_one_line(&issue.title, 300);
            story.title = if title.is_empty() { story.id.clone() } else { title };
            story.acceptance_criteria = issue_text::criteria(&body);
            story.description = body;
            story.source = Some(issue.url.clone());
            stories.push(story);
        }
        for (address, earlier) in self.earlier.iter().filter(|(_, story)| story.is_open()) {
            if self.is_closed(address)? {
                stories.push(DraftStory { skip: Some(CLOSED.to_owned()), ..DraftStory::of(earlier) });
            }
        }
        Ok(stories)
    }

    /// The id of an issue's story, such as `GH-12`. The repository's name is added if it is not that of `from`, or if
    /// the short id is taken.
    fn id(&mut self, address: &Address, from: &Address) -> String {
        if let Some(known) = self.ids.get(address) {
            return known.clone();
        }
        let short = address.is_in_repo_of(from).then(|| format!("GH-{}", address.number));
        let long = format!("GH-{}-{}", text::slug(&address.repo), address.number);
        let mut forms =
            short.into_iter().chain([long.clone()]).chain((2..).map(|nth| format!("{long}-{nth}")));
        let id = forms.find(|id| self.taken.insert(id.to_uppercase())).unwrap_or_default();
        self.ids.insert(address.clone(), id.clone());
        id
    }

    fn open_blockers(&self, address: &Address, issue: &Issue, body: &str) -> Result<Vec<Address>> {
        let listed =
            issue.listed_blockers().iter().filter(|blocker| blocker.state.eq_ignore_ascii_case("open"));
        let mut blockers: Vec<Address> = listed.map(|blocker| blocker.url.clone()).collect();
        for named in issue_text::blockers(body).into_iter().filter_map(|it| address.resolve(it)).take(50) {
            if !blockers.contains(&named) && self.state(&named)?.as_deref() == Some("open") {
                blockers.push(named);
            }
        }
        blockers.retain(|blocker| blocker != address);
        Ok(blockers)
    }

    /// An issue's state. The list of open issues has neither pull requests nor other repositories' issues, so GitHub is
    /// asked about whatever is not in it.
    fn state(&self, address: &Address) -> Result<Option<String>> {
        if self.open.contains_key(address) {
            return Ok(Some("open".to_owned()));
        }
        let issue = self.gh.get(address, &format!("issues/{}", address.number))?.unwrap_or_default();
        Ok(issue["state"].as_str().map(str::to_lowercase))
    }

    fn is_closed(&self, address: &Address) -> Result<bool> {
        let listed = self.open.keys().next();
        // A PRD may name any host, so only the host of the listed issues is asked, or github.com if none was listed.
        let Some(listed) = listed.filter(|it| it.host == address.host) else {
            return Ok(listed.is_none()
                && address.host == "github.com"
                && self.state(address)?.as_deref() == Some("closed"));
        };
        // An issue of the listed repository that can't be found has been deleted, which counts as closed.
        Ok(self.state(address)?.map_or(address.is_in_repo_of(listed), |state| state == "closed"))
    }
}

/// A story that stands for a blocker which was not imported. It has none of the issue's words, because nobody has
/// chosen to trust them.
fn for_a_person(id: &str, address: &Address) -> DraftStory {
    DraftStory {
        id: id.to_owned(),
        title: format!("Issue {} of {}", address.number, address.repo),
        description: FOR_A_PERSON.to_owned(),
        needs_human: true,
        source: Some(address.issue_url()),
        ..DraftStory::default()
    }
}

/// A PRD with a cycle would not load, so the link that would close one is left out.
fn break_cycles(Import { stories, remarks }: &mut Import, backlog: &Backlog) {
    let replaced: HashSet<&str> = stories.iter().map(|story| &*story.id).collect();
    let kept: Vec<&Story> = backlog.stories.iter().filter(|story| !replaced.contains(&*story.id)).collect();
    let mut graph = DiGraph::<(), ()>::new();
    let ids =
        kept.iter().map(|story| story.id.to_string()).chain(stories.iter().map(|story| story.id.clone()));
    let nodes: HashMap<String, _> = ids.map(|id| (id, graph.add_node(()))).collect();
    for story in kept {
        story.blocked_by.iter().for_each(|id| _ = graph.add_edge(nodes[&*story.id], nodes[&**id], ()));
    }
    for DraftStory { id, blocked_by, .. } in stories {
        blocked_by.retain(|blocker| {
            let closes_cycle = has_path_connecting(&graph, nodes[blocker], nodes[id], None);
            if closes_cycle {
                remarks.push(format!("{id} and {blocker} block each other, so {id} does not wait."));
            } else {
                graph.add_edge(nodes[id], nodes[blocker], ());
            }
            !closes_cycle
        });
    }
}
