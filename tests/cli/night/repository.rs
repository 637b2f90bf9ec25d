//! Reading what a night has left in the project. It starts no process, which keeps a night cheap.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use git2::{Commit, ObjectType, Oid, Sort, TreeWalkMode, TreeWalkResult};

use super::{project, user};

pub type Tokens = BTreeSet<String>;

pub const MAIN: &str = "refs/heads/main";

/// Where the user can put their work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    File,
    Index,
    Stash,
}

pub struct Repository {
    git: git2::Repository,
    dir: PathBuf,
}

/// The story that a commit says it is for.
pub fn story_of(commit: &Commit) -> Option<String> {
    Some(subject(commit).strip_prefix("feat: [")?.split_once(']')?.0.to_owned())
}

pub fn subject(commit: &Commit) -> String {
    String::from_utf8_lossy(commit.summary_bytes().unwrap_or_default()).into_owned()
}

pub fn is_users(commit: &Commit) -> bool {
    commit.author().name_bytes() == user::NAME.as_bytes()
}

fn tokens_in(text: &str) -> Tokens {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-');
    words.filter(|word| word.starts_with("token-")).map(Into::into).collect()
}

fn tokens_under(folder: &Path, skipped: &[&str]) -> Tokens {
    let walk = walkdir::WalkDir::new(folder).into_iter();
    let entries = walk.filter_entry(|entry| !skipped.iter().any(|name| entry.file_name() == *name)).flatten();
    entries
        .filter(|entry| entry.file_type().is_file())
        .flat_map(|file| tokens_in(&project::read(file.path())))
        .collect()
}

impl Repository {
    pub fn open(dir: &Path) -> Self {
        Self { git: git2::Repository::open(dir).unwrap(), dir: dir.to_owned() }
    }

    /// The commits of a branch, oldest first. A branch that is gone has none.
    pub fn history(&self, branch: &str) -> Vec<Commit<'_>> {
        let mut walk = self.git.revwalk().unwrap();
        walk.set_sorting(Sort::TOPOLOGICAL | Sort::REVERSE).unwrap();
        let _ = walk.push_ref(branch);
        walk.map(|id| self.git.find_commit(id.unwrap()).unwrap()).collect()
    }

    pub fn has_conflicts(&self) -> bool {
        self.git.index().unwrap().has_conflicts()
    }

    pub fn file(&self, commit: &Commit, name: &str) -> String {
        commit.tree().unwrap().get_name(name).map(|entry| self.text(entry.id())).unwrap_or_default()
    }

    fn text(&self, blob: Oid) -> String {
        self.git
            .find_blob(blob)
            .map(|blob| String::from_utf8_lossy(blob.content()).into_owned())
            .unwrap_or_default()
    }

    pub fn added_tokens(&self, commit: &Commit) -> Tokens {
        &self.tokens(commit) - &self.tokens(&commit.parent(0).unwrap())
    }

    fn tokens(&self, commit: &Commit) -> Tokens {
        let mut tokens = Tokens::new();
        let visit = |_: &str, entry: &git2::TreeEntry| {
            if entry.kind() == Some(ObjectType::Blob) {
                tokens.extend(tokens_in(&self.text(entry.id())));
            }
            TreeWalkResult::Ok
        };
        commit.tree().unwrap().walk(TreeWalkMode::PreOrder, visit).unwrap();
        tokens
    }

    /// The places in which `file` holds `token`: on disk, in the index, or in a stash of the user's.
    pub fn places(&self, token: &str, file: &str) -> Vec<Place> {
        let staged = self.git.index().unwrap().get_path(file.as_ref(), 0).map(|entry| self.text(entry.id));
        let texts = [
            (Place::File, project::read(self.dir.join(file))),
            (Place::Index, staged.unwrap_or_default()),
            (Place::Stash, self.users_stashes().iter().map(|commit| self.file(commit, file)).collect()),
        ];
        texts
            .into_iter()
            .filter(|(_, text)| tokens_in(text).contains(token))
            .map(|(place, _)| place)
            .collect()
    }

    /// Each stash entry of the user's, and its later parents, which hold what was staged and what was untracked.
    fn users_stashes(&self) -> Vec<Commit<'_>> {
        let log = self.git.reflog("refs/stash").unwrap();
        let entries = log.iter().flat_map(|entry| self.git.find_commit(entry.id_new())).filter(is_users);
        let ids: Vec<Oid> =
            entries.flat_map(|it| it.parent_ids().skip(1).chain([it.id()]).collect::<Vec<_>>()).collect();
        ids.into_iter().flat_map(|id| self.git.find_commit(id)).collect()
    }

    /// Every token that the user can recover. One that is only quoted in a log, or is in the agent's stash, is lost.
    pub fn kept_tokens(&self) -> Tokens {
        let mut tokens = tokens_under(&self.dir, &[".git", ".ralph", "progress.txt"]);
        tokens.extend(tokens_under(&self.dir.join(".git/ralph-flow"), &["journal.jsonl", "runs"]));
        tokens.extend(self.git.index().unwrap().iter().flat_map(|entry| tokens_in(&self.text(entry.id))));

        for entry in self.git.references_glob("refs/ralph-flow/shelf/*").unwrap() {
            tokens.extend(self.added_tokens(&entry.unwrap().peel_to_commit().unwrap()));
        }
        let mut commits = self.history(MAIN);
        let mut branches = self.git.revwalk().unwrap();
        branches.push_glob("refs/heads/*").unwrap();
        commits.extend(branches.flat_map(|id| self.git.find_commit(id.unwrap())).filter(is_users));
        commits.extend(self.users_stashes());
        tokens.extend(commits.iter().flat_map(|commit| self.tokens(commit)));
        tokens
    }
}
