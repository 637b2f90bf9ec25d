//! Finding the secrets in a project's `.env` files.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use regex::Regex;

use super::{Checkout, Project, is_installed, leaks};
use crate::base::{files, secrets};

/// How many folders are searched, the nearest to the top first.
const MOST_FOLDERS: usize = 150;

/// Matches an assignment in any tool's dialect of `.env`. The `dotenvy` crate reads only one dialect: it drops what
/// follows a `$`, and refuses a value with a space, which would leave those secrets unknown.
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    let value = r#""((?:\\.|[^"\\])*)"|'([^']*)'|`([^`]*)`|(.*?)(?:[ \t]+#.*|[ \t]*)$"#;
    Regex::new(&format!(r"(?mR)^[ \t]*(?:export[ \t]+)?([A-Za-z0-9_.-]+)[ \t]*[=:][ \t]*(?:{value})"))
        .expect("it is valid")
});

fn variables(text: &str) -> Vec<(String, String)> {
    let read = |found: regex::Captures| {
        let (_, [name, value]) = found.extract();
        let is_escaped = found.get(2).is_some();
        let value =
            if is_escaped { value.replace(r"\n", "\n").replace("\\\"", "\"") } else { value.to_owned() };
        // Of `${OTHER:-value}` only the default is a value, and Node's dialect ends a bare one at any `#`.
        let default = value
            .strip_prefix("${")
            .map(|rest| rest.split_once(":-").map_or("", |(_, it)| it.trim_end_matches('}')));
        let value = default.unwrap_or(&value);
        let cut = value.split_once('#').filter(|_| found.get(5).is_some()).map(|(start, _)| start);
        [value].into_iter().chain(cut).map(|value| (name.to_owned(), value.to_owned())).collect::<Vec<_>>()
    };
    ASSIGNMENT.captures_iter(text).flat_map(read).collect()
}

fn is_dotenv(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".env")) && path.is_file()
}

/// The `.env` files in these folders and under them, but not among installed packages.
fn search(tops: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
    let (mut waiting, mut found): (VecDeque<PathBuf>, _) = (tops.collect(), Vec::new());
    for _ in 0..MOST_FOLDERS {
        let Some(folder) = waiting.pop_front() else { break };
        let entries =
            std::fs::read_dir(&folder).ok().filter(|_| !folder.ends_with(".git") && !is_installed(&folder));
        for entry in entries.into_iter().flatten().flatten() {
            match entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                true => waiting.push_back(entry.path()),
                false => found.extend(Some(entry.path()).filter(|path| is_dotenv(path))),
            }
        }
    }
    found
}

/// Learns the secrets in the `.env` files near the top of the project and of its repository.
pub fn learn_secrets(project: &Project) {
    let is_private = |path: &PathBuf| match project.in_git {
        true => {
            path.ends_with(".env")
                || project.git.command(["check-ignore", "-q", "--"]).arg(path).run().is_ok()
        }
        false => path
            .extension()
            .is_none_or(|it| !["dist", "example", "sample", "template"].iter().any(|name| it == *name)),
    };
    let mut tops = vec![project.dir.clone(), project.root.clone()];
    tops.dedup();
    learn_from(project, search(tops.into_iter()).into_iter().filter(is_private));
}

fn learn_from(project: &Project, paths: impl Iterator<Item = PathBuf>) {
    let found: Vec<_> =
        paths.flat_map(|path| variables(&files::read_text(&path).unwrap_or_default())).collect();
    if found.is_empty() {
        return;
    }
    let (project, commit) = (project.clone(), project.head().ok().and_then(|head| head.commit));
    let is_public =
        move |value: &str| commit.as_ref().is_some_and(|commit| leaks::has_text(&project, commit, value));
    secrets::learn(found, &(Arc::new(is_public) as _));
}

/// Learns the secrets in every `.env` file that git ignores, as the `users` project has them now.
pub fn learn_ignored_secrets(checkout: &Checkout, users: &Project) {
    let (folders, others): (Vec<_>, Vec<_>) =
        checkout.excluded.paths().map(|path| users.absolute(path)).partition(|path| path.is_dir());
    let inside = search(folders.into_iter().filter(|folder| !is_installed(folder)));
    learn_from(users, others.into_iter().filter(|path| is_dotenv(path)).chain(inside));
}

#[test]
fn every_dialect_is_read() {
    let text = "# A=1\r\nexport B = two words # why\r\nC='a$b#c'\nD=\"1\\n2\"\nE=\"1\n2\"\nF: a#b\nG=${B:-c}\nH=\"open\nI=";
    let expected = [
        ("B", "two words"),
        ("C", "a$b#c"),
        ("D", "1\n2"),
        ("E", "1\n2"),
        ("F", "a#b"),
        ("F", "a"),
        ("G", "c"),
        ("H", "\"open"),
        ("I", ""),
    ];
    assert_eq!(variables(text), expected.map(|(name, value)| (name.to_owned(), value.to_owned())));
}
