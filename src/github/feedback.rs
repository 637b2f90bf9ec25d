//! What people have said of a pull request, as stories to repair it with.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;

use super::gh::{Gh, User};
use super::pull::PullRequest;
use super::{issue_text, tone};
use crate::backlog::convert::DraftStory;
use crate::base::text;

/// Our replies are posted under the user's login, so this marker tells them from the user's own comments.
const OUR_REPLY: &str = "<!-- ralph-flow: reply -->";
/// Only the GraphQL API says which threads are resolved, and which comments are hidden.
const THREAD: &str = "isResolved comments(first: 1) { nodes { fullDatabaseId } }";
const REMARK: &str = "fullDatabaseId body isMinimized authorAssociation author { login __typename }";

/// A comment in a thread or in the conversation, or a review.
#[derive(Default, Deserialize)]
struct Comment {
    id: u64,
    in_reply_to_id: Option<u64>,
    user: Option<User>,
    author_association: Option<String>,
    body: Option<String>,
    path: Option<String>,
    line: Option<u64>,
    /// Only a review has a state.
    state: Option<String>,
}

/// Where to say that a comment has been dealt with.
#[derive(Clone, Copy)]
pub enum ReplyPlace {
    /// In a review thread. Holds the id of the thread's first comment.
    InThread(u64),
    /// In the pull request's conversation. Holds the id of the comment.
    InConversation(u64),
}

#[derive(Default)]
pub struct Feedback {
    /// These stories have no ids yet.
    pub repairs: Vec<(DraftStory, Option<ReplyPlace>)>,
    /// The logins of those without write access, whose words are not read.
    pub strangers: BTreeSet<String>,
    /// The logins of those who may have write access, though GitHub won't say.
    pub doubtful: BTreeSet<String>,
    /// The logins of writers whose comment in the conversation does not read as a request.
    pub remarking: BTreeSet<String>,
}

struct Reader<'a> {
    gh: &'a Gh,
    pull: &'a PullRequest,
    found: Feedback,
}

impl PullRequest {
    pub fn feedback(&self, gh: &Gh) -> Result<Feedback> {
        let mut reader = Reader { gh, pull: self, found: Feedback::default() };
        reader.threads()?;
        reader.reviews()?;
        reader.conversation()?;
        Ok(reader.found)
    }

    pub fn reply(&self, gh: &Gh, reply: ReplyPlace, commit: &str) -> Result<()> {
        let number = self.address.number;
        let (path, what) = match reply {
            ReplyPlace::InThread(first) => {
                (format!("pulls/{number}/comments/{first}/replies"), "this".to_owned())
            }
            ReplyPlace::InConversation(id) => {
                (format!("issues/{number}/comments"), self.link("issuecomment-", id))
            }
        };
        let body = format!("ralph-flow has addressed {what}, as of {commit}.\n\n{OUR_REPLY}");
        gh.api(&self.address, &path, &["--field=body=@-"], &body)??;
        Ok(())
    }

    fn link(&self, anchor: &str, id: u64) -> String {
        format!("{}#{anchor}{id}", self.url)
    }
}

impl Reader<'_> {
    fn list(&self, what: &str) -> Result<Vec<Comment>> {
        self.gh.list(&self.pull.address, &format!("pulls/{}/{what}", self.pull.address.number))
    }

    /// Whether the comment's author may write to the repository. Any other author is noted as a stranger or as
    /// doubtful.
    fn is_trusted(&mut self, comment: &Comment) -> Result<bool> {
        let can_write = self.gh.can_write(&self.pull.address, comment.user.as_ref())?;
        let others = match (can_write, comment.author_association.as_deref()) {
            (Some(true), _) | (None, Some("OWNER")) => return Ok(true),
            (None, Some("MEMBER" | "COLLABORATOR")) => &mut self.found.doubtful,
            _ => &mut self.found.strangers,
        };
        others.insert(comment.login().to_owned());
        Ok(false)
    }

    /// These fields of every item in one of the pull request's GraphQL lists.
    fn nodes(&self, list: &str, fields: &str) -> Result<Vec<Value>> {
        let query = format!(
            "query {list}($owner: String!, $name: String!, $number: Int!, $endCursor: String) {{ \
             repository(owner: $owner, name: $name) {{ pullRequest(number: $number) {{ \
             {list}(first: 100, after: $endCursor) {{ nodes {{ {fields} }} pageInfo {{ hasNextPage endCursor }} }} }} }} }}"
        );
        let address = &self.pull.address;
        let (owner, name) = address.repo.split_once('/').unwrap_or_default();
        let texts = [format!("query={query}"), format!("owner={owner}"), format!("name={name}")];
        let number = format!("number={}", address.number);
        let mut args =
            vec!["api", "graphql", "--hostname", &address.host, "--paginate", "--slurp", "--field", &number];
        args.extend(texts.iter().flat_map(|text| ["--raw-field", text]));
        let pages: Vec<Value> = self.gh.json(&args)?;
        let pointer = format!("/data/repository/pullRequest/{list}/nodes");
        Ok(pages.iter().filter_map(|page| page.pointer(&pointer)?.as_array()).flatten().cloned().collect())
    }

    /// The ids of the first comments of the resolved threads.
    fn resolved(&self) -> Result<HashSet<u64>> {
        let threads = self.nodes("reviewThreads", THREAD)?;
        let resolved = threads.iter().filter(|thread| thread["isResolved"] == true);
        Ok(resolved.filter_map(|thread| id_of(&thread["comments"]["nodes"][0])).collect())
    }

    fn threads(&mut self) -> Result<()> {
        let mut threads: BTreeMap<u64, Vec<Comment>> = BTreeMap::new();
        for comment in self.list("comments")? {
            threads.entry(comment.in_reply_to_id.unwrap_or(comment.id)).or_default().push(comment);
        }
        let resolved = if threads.is_empty() { HashSet::new() } else { self.resolved()? };
        for (first, comments) in
            threads.iter().filter(|(first, it)| !resolved.contains(first) && !is_settled(it))
        {
            let open = comments.iter().rposition(Comment::is_ours).map_or(0, |ours| ours + 1);
            if !comments[open..].iter().any(Comment::may_ask) {
                continue;
            }
            let (mut said, mut asks) = (Vec::new(), Vec::new());
            for (place, comment) in comments.iter().enumerate().filter(|(_, it)| it.may_ask()) {
                if self.is_trusted(comment)? {
                    if place < open { said.push(comment) } else { asks.push(comment) }
                }
            }
            self.add("discussion_r", &said, &asks, Some(ReplyPlace::InThread(*first)));
        }
        Ok(())
    }

    fn reviews(&mut self) -> Result<()> {
        let reviews = self.list("reviews")?;
        let is = |review: &Comment, state: &str| review.state.as_deref() == Some(state);
        for (place, review) in reviews.iter().enumerate().filter(|(_, it)| it.may_ask()) {
            let is_withdrawn =
                reviews[place..].iter().any(|later| later.login() == review.login() && is(later, "APPROVED"));
            let asks = (is(review, "CHANGES_REQUESTED") || is(review, "COMMENTED")) && !is_withdrawn;
            if asks && self.is_trusted(review)? {
                self.add("pullrequestreview-", &[], &[review], None);
            }
        }
        Ok(())
    }

    /// People also chat in the conversation, so only a comment that reads as a request is worth an agent's call.
    fn conversation(&mut self) -> Result<()> {
        let nodes = self.nodes("comments", REMARK)?;
        let shown =
            nodes.iter().filter(|it| it["isMinimized"] != true && it["author"]["__typename"] != "Bot");
        let comments: Vec<Comment> = shown.filter_map(Comment::from_node).collect();
        let replies: Vec<&str> =
            comments.iter().filter(|it| it.is_ours()).filter_map(|it| it.body.as_deref()).collect();
        for comment in comments.iter().filter(|it| it.may_ask()) {
            let is_answered =
                replies.iter().any(|reply| reply.contains(&format!("#issuecomment-{},", comment.id)));
            if is_answered || !self.is_trusted(comment)? {
                continue;
            }
            if tone::is_request(&comment.words()) {
                self.add("issuecomment-", &[], &[comment], Some(ReplyPlace::InConversation(comment.id)));
            } else {
                self.found.remarking.insert(comment.login().to_owned());
            }
        }
        Ok(())
    }

    /// Adds a story for what these comments ask, after the `earlier` ones that have been answered.
    fn add(&mut self, anchor: &str, earlier: &[&Comment], asks: &[&Comment], reply: Option<ReplyPlace>) {
        let Some(last) = asks.last() else { return };
        let line = last.line.map(|line| format!(", line {line}")).unwrap_or_default();
        let place =
            last.path.as_ref().map_or("the pull request".to_owned(), |path| text::one_line(path, 200));
        let said: String = earlier
            .iter()
            .chain(asks)
            .map(|it| format!("\n\n{} wrote:\n{}", it.login(), it.words()))
            .collect();
        let asked: Vec<String> = asks.iter().map(|it| it.words()).collect();
        let story = DraftStory {
            title: format!("Address {}'s review of {place}", last.login()),
            description: format!("A review of {place}{line}.{said}"),
            acceptance_criteria: vec![format!(
                "What the review asks for is done: “{}”",
                text::one_line(&asked.join(" / "), 500)
            )],
            source: Some(self.pull.link(anchor, last.id)),
            ..DraftStory::default()
        };
        self.found.repairs.push((story, reply));
    }
}

/// Whether the person who opened the thread has ended it with thanks for somebody's answer.
fn is_settled(thread: &[Comment]) -> bool {
    let [first, between @ .., last] = thread else { return false };
    last.login() == first.login()
        && tone::is_thanks(&last.words())
        && between.iter().any(|it| it.login() != first.login())
}

/// The id that the REST API and links use.
fn id_of(node: &Value) -> Option<u64> {
    node["fullDatabaseId"].as_str()?.parse().ok()
}

impl Comment {
    fn from_node(node: &Value) -> Option<Self> {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        Some(Self {
            id: id_of(node)?,
            user: text(&node["author"]["login"]).map(|login| User { login }),
            author_association: text(&node["authorAssociation"]),
            body: text(&node["body"]),
            ..Self::default()
        })
    }

    fn login(&self) -> &str {
        self.user.as_ref().map_or("nobody known", |user| &user.login)
    }

    fn words(&self) -> String {
        issue_text::visible(self.body.as_deref().unwrap_or_default())
    }

    fn is_ours(&self) -> bool {
        self.body.as_ref().is_some_and(|body| body.contains(OUR_REPLY))
    }

    fn may_ask(&self) -> bool {
        !self.is_ours() && !tone::is_thanks(&self.words())
    }
}
