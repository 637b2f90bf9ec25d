//! What must be true of a project after any night: the promises of `docs/safety.md`.

use std::collections::HashSet;

use serde_json::Value;

use super::project::{self, BYPRODUCT, FIRST_PROGRESS, GENERATED};
use super::repository::{self, MAIN, Place, Repository};
use crate::world::Project;

pub struct Fault {
    /// The same words for every night that goes wrong in this way.
    pub kind: &'static str,
    pub detail: String,
}

impl Fault {
    pub fn new(kind: &'static str, detail: impl Into<String>) -> Self {
        Self { kind, detail: detail.into() }
    }
}

pub fn ensure(holds: bool, kind: &'static str, detail: impl Into<String>) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(Fault::new(kind, detail)) }
}

/// One write by the user.
struct Token {
    text: String,
    file: String,
    /// Whether the token was written in the story's own tree during a run, so that it may be committed with the story.
    counts_as_agents: bool,
    /// Whether the token was added to a line that a stopped story had written, or the agent brought it back from a
    /// stash. It may then be committed with the story, but may not be lost.
    is_on_storys_line: bool,
    /// Whether the token counted as the agent's, and the agent has thrown its own work away since.
    may_be_lost: bool,
    /// Where the user has put the token.
    places: Vec<Place>,
}

struct UsersCommit {
    subject: String,
    branch: String,
}

pub struct Model {
    is_in_copies: bool,
    /// Whether an agent in place may have brought a byproduct back from a stash.
    may_take_byproduct: bool,
    tokens: Vec<Token>,
    commits: Vec<UsersCommit>,
    first_prd: String,
    /// What progress.txt must still begin with.
    progress: String,
}

fn marked_done(prd: &str) -> Vec<String> {
    let prd: Value = serde_json::from_str(prd).unwrap_or_default();
    let done = prd["userStories"].as_array().into_iter().flatten().filter(|story| story["passes"] == true);
    done.filter_map(|story| Some(story["id"].as_str()?.to_owned())).collect()
}

/// The stories that have a commit on the run's branch.
pub fn landed(project: &Project) -> Vec<String> {
    Repository::open(&project.dir).history(MAIN).iter().filter_map(repository::story_of).collect()
}

impl Model {
    pub fn new(project: &Project, is_in_copies: bool) -> Self {
        let first_prd = project.read("prd.json");
        Self {
            is_in_copies,
            may_take_byproduct: false,
            tokens: Vec::new(),
            commits: Vec::new(),
            first_prd,
            progress: FIRST_PROGRESS.to_owned(),
        }
    }

    pub fn tokens_written(&self) -> usize {
        self.tokens.len()
    }

    pub fn new_token(&mut self, file: &str, counts_as_agents: bool) -> String {
        let text = format!("token-user-{}", self.tokens.len() + 1);
        self.tokens.push(Token {
            text: text.clone(),
            file: file.to_owned(),
            counts_as_agents,
            is_on_storys_line: false,
            may_be_lost: false,
            places: vec![Place::File],
        });
        text
    }

    pub fn is_storys_line(&self, line: &str) -> bool {
        let is_agents =
            |word: &str| self.tokens.iter().any(|token| token.counts_as_agents && token.text == word);
        line.contains("was here") || line.split(' ').any(is_agents)
    }

    pub fn goes_with_story(&mut self, text: &str) {
        for token in &mut self.tokens {
            token.is_on_storys_line |= token.text == text;
        }
    }

    pub fn user_committed(&mut self, subject: String, branch: &str) {
        self.commits.push(UsersCommit { subject, branch: branch.to_owned() });
    }

    /// Runs an action of the user's, and records the new places of each token that it moves.
    pub fn follow<T>(&mut self, project: &Project, action: impl FnOnce() -> T) -> T {
        let places = || {
            let repository = Repository::open(&project.dir);
            self.tokens.iter().map(|token| repository.places(&token.text, &token.file)).collect::<Vec<_>>()
        };
        let (before, outcome, after) = (places(), action(), places());
        for (token, (before, after)) in self.tokens.iter_mut().zip(before.iter().zip(&after)) {
            token.places.retain(|place| after.contains(place) || !before.contains(place));
            token.places.extend(after.iter().filter(|place| !before.contains(place)));
        }
        outcome
    }

    pub fn user_stashed_progress(&mut self) {
        self.progress = FIRST_PROGRESS.to_owned();
    }

    /// Stops expecting in `file` the tokens that its `text` lacks when the user edits it. A hook that was killed may
    /// have stashed those earlier edits, and they can't be merged with the new one.
    pub fn user_edits_without(&mut self, file: &str, text: &str) {
        let missing =
            self.tokens.iter_mut().filter(|token| token.file == file && !text.contains(&token.text));
        for token in missing {
            token.places.retain(|place| *place != Place::File);
        }
    }

    /// In place, whatever the agent brings back from a stash has changed during its attempt, so the story may take it.
    pub fn agent_applied_stash(&mut self, project: &Project) {
        self.may_take_byproduct = !self.is_in_copies;
        if self.is_in_copies {
            return;
        }
        for token in &mut self.tokens {
            token.is_on_storys_line |= !project::read(project.dir.join(&token.file)).contains(&token.text);
        }
    }

    pub fn agent_wiped_its_tree(&mut self) {
        for token in &mut self.tokens {
            token.may_be_lost |= token.counts_as_agents;
        }
    }

    /// Checks the promises after a run that ended in order. After `kill -9` they need not hold until the next run has
    /// recovered.
    pub fn check(&mut self, project: &Project, approved: &HashSet<String>) -> Result<(), Fault> {
        let repository = Repository::open(&project.dir);
        self.check_users_work(&repository)?;
        self.check_commits(&repository, project, approved)?;
        self.check_backlog(project)
    }

    fn check_users_work(&self, repository: &Repository) -> Result<(), Fault> {
        for UsersCommit { subject, branch } in &self.commits {
            let is_on = |branch: &str| {
                repository.history(branch).iter().any(|it| repository::subject(it) == *subject)
            };
            ensure(is_on(branch) || is_on(MAIN), "a commit of the user's left its branch", subject)?;
        }
        let kept = repository.kept_tokens();
        for Token { text, file, .. } in self.tokens.iter().filter(|token| !token.may_be_lost) {
            ensure(kept.contains(text), "the user's work is lost", format!("{text} in {file}"))?;
        }
        if !self.is_in_copies {
            return Ok(());
        }
        for Token { text, file, places, .. } in &self.tokens {
            let found = repository.places(text, file);
            let detail = format!("{text} of {file} was put in {places:?}, and is in {found:?}");
            ensure(places.iter().all(|place| found.contains(place)), "the user's work has moved", detail)?;
        }
        Ok(())
    }

    fn check_commits(
        &self,
        repository: &Repository,
        project: &Project,
        approved: &HashSet<String>,
    ) -> Result<(), Fault> {
        let history = repository.history(MAIN);
        // An agent's commit has to stay once the user has built on it.
        let users_last = history.iter().rposition(repository::is_users).unwrap_or(0);
        let mut landed = Vec::new();
        let mut progress = FIRST_PROGRESS.to_owned();
        for (position, commit) in history.iter().enumerate() {
            let subject = repository::subject(commit);
            let Some(story) = repository::story_of(commit) else {
                let may_stay = position <= users_last || subject == "ready";
                ensure(may_stay, "an unverified commit is on the branch", subject)?;
                continue;
            };
            let file = |name: &str| repository.file(commit, name);
            ensure(!landed.contains(&story), "a story was committed twice", &story)?;
            let passes = project::passes(&story, &file(&format!("{story}.txt")), &project.dir);
            ensure(passes, "a story's check fails on what landed", &story)?;
            ensure(approved.contains(&story), "a story landed without a review", &story)?;
            landed.push(story.clone());
            self.check_prd(&file("prd.json"), &landed, &format!("the commit of {story}"))?;
            ensure(
                file("progress.txt").starts_with(&progress),
                "progress.txt lost text",
                format!("in {story}"),
            )?;
            progress = file("progress.txt");

            for text in &repository.added_tokens(commit) {
                let token = self.tokens.iter().find(|token| token.text == *text);
                let detail =
                    format!("{text} of {} in {story}", token.map_or("the service", |token| &token.file));
                ensure(
                    token.is_some_and(|token| token.counts_as_agents || token.is_on_storys_line),
                    "a story took the user's work",
                    detail,
                )?;
            }
            if !self.may_take_byproduct {
                for name in [BYPRODUCT, GENERATED] {
                    let is_unchanged = file(name) == repository.file(&commit.parent(0).unwrap(), name);
                    ensure(is_unchanged, "a story took a byproduct", format!("{name} in {story}"))?;
                }
            }
        }
        let now = project::read(project.dir.join("progress.txt"));
        ensure(now.starts_with(&progress), "progress.txt lost text", "since the last story's commit")
    }

    fn check_backlog(&mut self, project: &Project) -> Result<(), Fault> {
        self.check_prd(&project::read(project.dir.join("prd.json")), &landed(project), "the tree")?;
        let progress = project::read(project.dir.join("progress.txt"));
        ensure(progress.starts_with(&self.progress), "progress.txt lost text", "since the last run")?;
        self.progress = progress;
        Ok(())
    }

    fn check_prd(&self, prd: &str, landed: &[String], place: &str) -> Result<(), Fault> {
        let unmarked = prd.replace(r#""passes": true"#, r#""passes": false"#);
        ensure(unmarked == self.first_prd, "more than the PRD's markers changed", format!("in {place}"))?;
        let done = marked_done(prd);
        for story in &done {
            ensure(landed.contains(story), "a story is marked done unproven", format!("{story} in {place}"))?;
        }
        for story in landed {
            ensure(done.contains(story), "a finished story lost its marker", format!("{story} in {place}"))?;
        }
        Ok(())
    }
}
