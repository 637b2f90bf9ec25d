//! Sorting a story's edits of tests and settings into those that can be tried and those that the reviewer must vouch
//! for. An edit is tried by reverting it and running the checks.

mod config;
mod silencing;
mod tasks;
#[cfg(test)]
mod tests;

use std::path::Path;

use similar::DiffTag;

use super::test_files::{self, split_inline_tests};
use super::{Edit, declarations};
use crate::base::diff;
use crate::base::text::{self, words};
use crate::toolchain::reach::Reach;
use crate::toolchain::source::Language;
use crate::toolchain::{is_generated, is_manifest, matches};

/// How many of an edit's lines the reviewer is pointed to.
const SHOWN_LINES: usize = 3;

/// What a story's checks rest on.
pub struct Foundations {
    reach: Reach,
    /// Names of config files that would override a manifest's settings, each with that manifest.
    overrides: Vec<(&'static str, &'static str)>,
}

/// How a file that a story has changed bears on its checks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EditKind {
    /// A new test or new data, which takes nothing from the old tests.
    NewTest,
    /// A file of old tests has gained new ones, and nothing else in it has changed.
    MoreTests,
    /// Any other edit of a file with old tests, or of their data.
    Test,
    /// Settings, or a script that does the checking. Any check may depend on it.
    Settings,
}

impl Foundations {
    /// `read_before` gives the text of a project-relative file as it was before the story.
    pub fn new(commands: &[String], project: &Path, read_before: &dyn Fn(&str) -> Option<String>) -> Self {
        let reach = Reach::of(commands, project, read_before);
        let is_in_use = |section: &str| words(section).last().is_some_and(|tool| reach.words.contains(tool));
        let held = config::OVERRIDES.iter().filter(|(_, manifest, section)| {
            is_in_use(section) && read_before(manifest).is_some_and(|text| text.contains(section))
        });
        Self { overrides: held.map(|(names, manifest, _)| (*names, *manifest)).collect(), reach }
    }

    /// Whether an edit to this file could bear on a check.
    pub fn include(&self, path: &str) -> bool {
        let reach = &self.reach;
        !is_generated(path)
            && (path.ends_with(".rs")
                || test_files::has_test_path(path)
                || !silencing::signs(path, &reach.words).is_empty()
                || is_manifest(path)
                || config::is_settings(path, &reach.words)
                || config::has_settings(path, &reach.words)
                || reach.scripts.contains(path)
                || reach.recipes.contains_key(path)
                || reach.shadows.contains_key(path))
    }

    /// The kind of the edit, or `None` if reverting it would show nothing.
    pub fn kind(&self, edit: &Edit) -> Option<EditKind> {
        if edit.old == edit.new || !self.include(edit.path) {
            return None;
        }
        if self.reach.scripts.contains(edit.path) || config::is_settings(edit.path, &self.reach.words) {
            return Some(EditKind::Settings);
        }
        let [old, new] = tests_in(edit)?;
        Some(match old.trim().is_empty() {
            true => EditKind::NewTest,
            false if declarations::without_new_tests(&new, &old) == lines(&old) => EditKind::MoreTests,
            false => EditKind::Test,
        })
    }

    /// A sentence for each edit that changes what a check runs, or hides code from one. Trying such an edit could not
    /// clear it.
    pub fn doubts(&self, edits: &[Edit]) -> Vec<String> {
        let edits = || edits.iter().filter(|edit| edit.old != edit.new && self.include(edit.path));
        let doubt = |edit: &Edit| {
            let what = self.redirected(edit).or_else(|| config::changed_section(edit, &self.reach.words))?;
            Some(format!("The edit to {} {what}.", edit.path))
        };
        // Tests are exempt, because they may misuse types on purpose and may know that they are tests. Go's are not,
        // since a `TestMain` can keep the others from running.
        let product: Vec<&Edit> =
            edits().filter(|edit| !is_test(edit) || edit.path.ends_with(".go")).collect();
        edits().filter_map(doubt).chain(silencing::findings(&product, &self.reach.words)).collect()
    }

    /// How the edit changes what a check's command leads to.
    fn redirected(&self, edit: &Edit) -> Option<String> {
        let (path, reach) = (edit.path, &self.reach);
        let new = edit.new.unwrap_or("");
        let Some(old) = edit.old else {
            let overridden = self.overrides.iter().find(|(names, _)| matches(names, path));
            let hidden = reach.shadows.get(path).map(String::as_str).or(overridden.map(|(_, it)| *it))?;
            return Some(format!("creates a file that takes the place of {hidden}"));
        };
        let what = match reach.recipes.get(path) {
            Some(targets) => tasks::changed_recipe(path, old, new, targets),
            // A script that is a test is tried like any other test, and so is one that has only grown at its end.
            None if reach.scripts.contains(path) => {
                let is_tried = is_test(edit) || lines(new).starts_with(&lines(old));
                (!is_tried).then(|| format!("changes the script ({})", changed_lines(old, new)))
            }
            None => tasks::changed_script(old, new, reach.manifests.get(path)?),
        };
        Some(format!("{}, which a check depends on", what?))
    }
}

/// The text of a Rust file's new code with its old tests. `None` for any other file, which is taken back whole.
pub fn with_old_tests(edit: &Edit) -> Option<String> {
    let [code, _] = split_inline_tests(edit.new.filter(|_| edit.path.ends_with(".rs") && !is_test(edit))?);
    let [_, tests] = split_inline_tests(edit.old.unwrap_or_default());
    Some(code + &tests)
}

/// Whether an edit that can't be tried does no more than add a file, tests, what they import and remarks.
pub fn only_adds(edit: &Edit) -> bool {
    let Some([old, new]) = tests_in(edit).filter(|_| edit.old.is_some()) else { return edit.old.is_none() };
    let [old, new] =
        [old, new].map(|text| Language::of(edit.path).map(|it| it.without_remarks(&text)).unwrap_or(text));
    let is_import = |line: &&str| {
        let line = line.trim_start();
        ["import ", "from ", "use "].iter().any(|it| line.starts_with(it)) || line.contains(" = require(")
    };
    let [(old_imports, old), (new_imports, new)] = [lines(&old), declarations::without_new_tests(&new, &old)]
        .map(|lines| lines.into_iter().partition::<Vec<_>, _>(is_import));
    let is_kept =
        |old: &&str| new_imports.iter().any(|new| words(old).all(|it| words(new).any(|word| word == it)));
    old == new && old_imports.iter().all(is_kept)
}

/// The file with the lines of its tests or settings that the edit has changed.
pub fn describe(edit: &Edit) -> String {
    let [old, new] =
        tests_in(edit).unwrap_or_else(|| [edit.old, edit.new].map(|it| it.unwrap_or("").to_owned()));
    match (edit.old, edit.new) {
        (None, _) => format!("{} (new)", edit.path),
        (_, None) => format!("{} (deleted)", edit.path),
        _ => format!("{} ({})", edit.path, changed_lines(&old, &new)),
    }
}

/// How many tests the files declare before and after the edits.
pub fn declared(edits: &[Edit]) -> [usize; 2] {
    let counts = edits.iter().filter_map(tests_in).map(|texts| texts.map(|text| declarations::count(&text)));
    counts.fold([0, 0], |[before, after], [old, new]| [before + old, after + new])
}

/// The tests in a file before and after the edit, if they differ.
fn tests_in(edit: &Edit) -> Option<[String; 2]> {
    let texts = [edit.old, edit.new].map(Option::unwrap_or_default);
    let tests = match is_test(edit) {
        true => texts.map(str::to_owned),
        false if edit.path.ends_with(".rs") => texts.map(|text| split_inline_tests(text)[1].clone()),
        false => return None,
    };
    (tests[0] != tests[1]).then_some(tests)
}

/// The first lines that were removed, or else the first that were added.
fn changed_lines(old: &str, new: &str) -> String {
    let (old, new) = (lines(old), lines(new));
    let (mut removed, mut added) = (Vec::new(), Vec::new());
    for (_, before, after) in diff::steps(&old, &new).into_iter().filter(|(tag, ..)| *tag != DiffTag::Equal) {
        removed.extend_from_slice(&old[before]);
        added.extend_from_slice(&new[after]);
    }
    let (verb, changed) = if removed.is_empty() { ("gains", added) } else { ("loses", removed) };
    format!("{verb} {}", text::listed(&Vec::from_iter(changed.into_iter().map(quoted)), SHOWN_LINES))
}

fn is_test(edit: &Edit) -> bool {
    test_files::is_test(edit.path, edit.old.or(edit.new).unwrap_or(""))
}

fn lines(text: &str) -> Vec<&str> {
    text.lines().filter(|line| !line.trim().is_empty()).collect()
}

fn quoted(line: &str) -> String {
    format!("`{}`", text::one_line(line, 100))
}
