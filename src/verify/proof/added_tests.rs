//! The tests that a story has added.

use super::{FileRole, role};
use crate::toolchain::matches;
use crate::toolchain::source::Language;
use crate::verify::test_files::{is_code, is_end_to_end, is_named_as_test, split_inline_tests};
use crate::verify::{Edit, declarations};

#[derive(Default)]
pub struct AddedTests {
    /// Whether there are more tests than there were.
    pub exist: bool,
    /// The test files that the story has added or changed.
    pub files: Vec<String>,
    /// The Rust source files in which it has added or changed tests.
    pub inline_files: Vec<String>,
    /// New files that assert something, and in which no runner would find a test.
    pub strays: Vec<String>,
    /// Whether any of the files has a word with which tests are skipped.
    pub may_be_skipped: bool,
    pub(super) languages: Vec<Language>,
    /// The names that are new. An empty one stands for a test whose name can't be read.
    names: Vec<String>,
}

impl AddedTests {
    /// `commands` are those that run tests. A test that drives the whole product counts only if one of them does.
    pub fn of(edits: &[Edit], commands: &[String]) -> Self {
        let runs_end_to_end = commands.iter().any(|command| is_end_to_end(command));
        let mut added = Self::default();
        let [mut before, mut after] = [0, 0];
        for edit in edits {
            let texts = [edit.old, edit.new].map(Option::unwrap_or_default);
            let [old, new] = match role(edit) {
                FileRole::Test if is_end_to_end(edit.path) && !runs_end_to_end => continue,
                FileRole::Test if is_code(edit.path) => texts.map(str::to_owned),
                FileRole::Source(Language::Rust) => texts.map(|text| split_inline_tests(text)[1].clone()),
                _ => continue,
            };
            if old == new {
                continue;
            }
            let [old_names, new_names] = [&old, &new].map(|text| names(edit.path, text));
            (before, after) = (before + old_names.len(), after + new_names.len());
            let is_new = |name: &&str| name.is_empty() || !old_names.contains(name);
            added.names.extend(new_names.into_iter().filter(is_new).map(str::to_owned));
            if edit.new.is_some() && is_named_as_test(edit.path) {
                added.files.push(edit.path.to_owned());
            }
            if role(edit) != FileRole::Test && !new.is_empty() {
                added.inline_files.push(edit.path.to_owned());
            }
            if is_stray(edit, &new) {
                added.strays.push(edit.path.to_owned());
            }
            added.languages.extend(Language::of(edit.path));
            added.may_be_skipped |= declarations::speaks_of_skipping(&new);
        }
        Self { exist: after > before, ..added }
    }

    pub fn are_only_strays(&self) -> bool {
        !self.strays.is_empty() && self.files.is_empty() && self.inline_files.is_empty()
    }

    /// Whether a runner may mean one of the new tests by this name.
    pub fn include(&self, test: &str) -> bool {
        self.names.iter().any(|name| name.is_empty() || declarations::is_named(test, name))
    }
}

/// The names of the file's tests. A file that is one test as a whole, as a shell script is, gets one empty name.
fn names<'a>(path: &str, text: &'a str) -> Vec<&'a str> {
    let tests = declarations::tests(&text.lines().collect::<Vec<_>>());
    let is_whole = tests.is_empty() && !text.trim().is_empty() && is_named_as_test(path);
    tests.iter().map(|test| test.name).chain(is_whole.then_some("")).collect()
}

/// Whether this is a new file among the tests that asserts something, but that no runner would find. Python's runners
/// find tests by the file's name. Other runners may be given any file, so theirs must also declare no test.
fn is_stray(edit: &Edit, text: &str) -> bool {
    let is_python = Language::of(edit.path) == Some(Language::Python);
    let is_beside_tests =
        edit.path.rsplit('/').nth(1).is_some_and(|folder| matches("test tests __tests__ spec", folder));
    edit.old.is_none()
        && is_beside_tests
        && Language::of(edit.path).is_some()
        && !is_named_as_test(edit.path)
        && text.lines().any(is_assertion)
        && (is_python || declarations::count(text) == 0)
}

fn is_assertion(line: &str) -> bool {
    ["assert", "self.assert", "expect("].iter().any(|start| line.trim_start().starts_with(start))
}

/// The text with a call of a function that does not exist in the place of each assertion.
pub fn failing(text: &str) -> String {
    let broken = |line: &str| format!("{}no_such_function()", &line[..line.len() - line.trim_start().len()]);
    text.lines().map(|line| if is_assertion(line) { broken(line) } else { line.to_owned() } + "\n").collect()
}
