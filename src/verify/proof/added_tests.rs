//! The tests that a story has added.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;

use super::{Role, role};
use crate::verify::Edit;
use crate::verify::output::Summary;
use crate::verify::source::Language;
use crate::verify::test_files::{is_code, is_named_as_test, split_inline_tests};
use crate::verify::toolchain::matches;

/// These drive the running product, and the `test` gate seldom runs them.
const END_TO_END: &str = "*e2e playwright cypress";

/// A line that declares a test, with the test's name where that is on the same line.
static DECLARATION: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        r"(?:async |public )?(?:def|func|function) ((?:test|Test|Example|Fuzz)[[:word:]]*)",
        r#"(?:await )?(?:t\.|Deno\.)?(?:it|test|specify|scenario)(?:\.[a-zA-Z]+)*[ (]+['"`]([^'"`%$\\]*)"#,
        r"(?:it|test)(?:\.[a-zA-Z]+)*[(`]",
        r"#\[(?:[a-z_]+::)?(?:test|rstest|test_case)[\](]|@(?:Test|ParameterizedTest|test)|\[(?:Fact|Theory|Test)",
        r"TEST(?:_F|_P|_CASE)?\(",
    ];
    Regex::new(&format!("^(?:{})", forms.join("|"))).expect("the patterns are valid")
});

#[derive(Default)]
pub struct AddedTests {
    /// Whether there are more tests than there were.
    pub exist: bool,
    /// The test files that the story has added or changed.
    pub files: Vec<String>,
    /// The lines that it has added to tests.
    pub(super) text: String,
    pub(super) languages: Vec<Language>,
    /// The tests that those lines may bear on. An empty name stands for any.
    touched: HashSet<String>,
}

impl AddedTests {
    /// `commands` are those that run tests. A test that drives the whole product counts only if one of them does.
    pub fn of(edits: &[Edit], commands: &[String]) -> Self {
        let is_end_to_end = |text: &str| text.split([' ', '/', '.']).any(|word| matches(END_TO_END, word));
        let runs_end_to_end = commands.iter().any(|command| is_end_to_end(command));
        let mut added = Self::default();
        let mut gained = 0;
        for edit in edits {
            let texts = [edit.old, edit.new].map(Option::unwrap_or_default);
            let [old, new] = match role(edit) {
                Role::Test if is_end_to_end(edit.path) && !runs_end_to_end => continue,
                Role::Test if is_code(edit.path) => texts.map(str::to_owned),
                Role::Source(Language::Rust) => texts.map(|text| split_inline_tests(text)[1].clone()),
                Role::Test => {
                    added.touched.insert(String::new());
                    continue;
                }
                _ => continue,
            };
            if old == new {
                continue;
            }
            // A file that is a test as a whole, as a shell script is, declares nothing.
            let count = |text: &str| {
                let declared = text.lines().filter(|line| DECLARATION.is_match(line.trim_start())).count();
                declared.max(usize::from(!text.trim().is_empty() && is_named_as_test(edit.path))) as isize
            };
            gained += count(&new) - count(&old);
            added
                .files
                .extend((edit.new.is_some() && is_named_as_test(edit.path)).then(|| edit.path.to_owned()));
            added.languages.extend(Language::of(edit.path));
            added.note_lines(&old, &new);
        }
        Self { exist: gained > 0, ..added }
    }

    fn note_lines(&mut self, old: &str, new: &str) {
        let earlier: HashSet<&str> = old.lines().map(str::trim).collect();
        let lines: Vec<&str> = new.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let mut test = None;
        let mut has_new_decorator = false;
        for (at, line) in lines.iter().enumerate() {
            let is_new = !earlier.contains(line);
            if is_new {
                self.text.extend([*line, "\n"]);
            }
            if let Some(declared) = DECLARATION.captures(line) {
                let function =
                    lines[at..].iter().take(4).find_map(|line| line.split_once("fn ")?.1.split_once('('));
                let name = declared.get(1).or(declared.get(2)).map(|name| name.as_str());
                test = Some(name.or(function.map(|(name, _)| name)).unwrap_or_default());
            } else if line.starts_with('@') {
                has_new_decorator |= is_new;
                continue;
            }
            let is_import = ["import ", "from ", "use "].iter().any(|it| line.starts_with(it))
                || line.contains("require(");
            // What stands above the tests of an old file may bear on any of them.
            let touched = test.or((!old.is_empty() && !is_import).then_some(""));
            if std::mem::take(&mut has_new_decorator) || is_new {
                self.touched.extend(touched.map(str::to_owned));
            }
        }
    }

    /// Whether a run on the old source has failed only in tests that the story left alone, as a flaky one may.
    pub fn passed_anyway(&self, on_old: &Summary, on_new: &Summary) -> bool {
        let is_touched = |line: &String| self.touched.iter().any(|name| line.contains(name));
        let all_ran = on_old.is_printed && on_old.size == on_new.size;
        all_ran
            && !self.touched.is_empty()
            && !on_old.failed.is_empty()
            && !on_old.failed.iter().any(is_touched)
    }
}
