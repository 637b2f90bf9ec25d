//! Changes to existing tests: in test files, in their data, and in Rust's inline modules.

use std::borrow::Cow;
use std::collections::HashMap;

use super::lines::{Change, Line, is_comment, squeezed, starts_with_any, words, words_of};
use super::{Edit, disabling, quoted};
use crate::base::text;
use crate::verify::toolchain::{file_name, is_generated, is_lock_file, is_manifest, matches};

const FOLDERS: &str = "test tests Tests __tests__ spec specs e2e cypress testdata __snapshots__ \
    __fixtures__ __mocks__ androidTest *Tests *.Test integration_test *-tests *_tests";
const STEMS: &str =
    "test_* test-* *_test *-test *.test *_tests *_spec *.spec *.cy *.e2e-spec *Test *Tests test tests";
const CODE: &str = "rs py js jsx mjs cjs ts tsx mts cts go rb php java kt scala cs fs swift dart ex exs c \
    cc cpp h hpp lua sh bash bats zsh pl t r R zig hs clj sol vue svelte";
const IMPORTS: &[&str] = &[
    "import ",
    "from ",
    "use ",
    "pub use ",
    "using ",
    "require ",
    "require_relative ",
    "#include",
    "} from ",
];

fn extension(path: &str) -> &str {
    file_name(path).rsplit_once('.').map_or("", |(_, extension)| extension)
}

/// Whether a runner would find the file by its name.
fn is_named_as_test(path: &str) -> bool {
    file_name(path)
        .rsplit_once('.')
        .is_some_and(|(stem, extension)| matches(CODE, extension) && matches(STEMS, stem))
}

pub fn is_test_file(path: &str) -> bool {
    let is_data = !matches(CODE, extension(path));
    // `specs/` as often holds the documents that a project is planned in.
    let holds_tests = |folder: &str| {
        matches(FOLDERS, folder)
            && !(is_data && matches("spec specs", folder) && !path.contains("/fixtures/"))
    };
    let is_aside = is_generated(path)
        || is_lock_file(path)
        || is_manifest(path)
        || matches("README* AGENTS.md CLAUDE.md .git* *.log", file_name(path));
    (is_named_as_test(path) || path.ends_with(".snap") || path.split('/').rev().skip(1).any(holds_tests))
        && !is_aside
}

pub fn is_shell(path: &str, text: &str) -> bool {
    matches("sh bash bats zsh", extension(path))
        || text.lines().next().is_some_and(|line| line.starts_with("#!") && line.ends_with("sh"))
}

/// The items of a Rust file that are compiled only for tests, with their attributes.
fn inline_tests(source: &str) -> String {
    let is_test_attribute = |line: &str| {
        starts_with_any(line, &["#[cfg(test)", "#[cfg(all(test", "#[test]", "#[rstest"])
            || line.starts_with("#[") && line.contains("::test")
    };
    let mut kept = String::new();
    let mut lines = source.lines();
    let mut attributes = Vec::new();
    while let Some(line) = lines.next() {
        if line.trim_start().starts_with("#[") && line.trim_end().ends_with(']') {
            attributes.push(line);
            continue;
        }
        if attributes.iter().copied().chain([line]).any(|line| is_test_attribute(line.trim_start())) {
            let closing = format!("{}}}", &line[..line.len() - line.trim_start().len()]);
            let mut is_open = !line.trim_end().ends_with([';', '}', ',']);
            let body = std::iter::from_fn(|| {
                let line = is_open.then(|| lines.next())??;
                // A brace in a string may stand at the margin too, but then more of the module follows.
                let next = || lines.clone().find(|line| !line.trim().is_empty()).unwrap_or("");
                is_open = line.trim_end() != closing
                    || next().starts_with('"')
                    || next().starts_with(&closing.replace('}', " "));
                Some(line)
            });
            attributes.iter().copied().chain([line]).chain(body).for_each(|line| kept.extend([line, "\n"]));
        }
        attributes.clear();
    }
    kept
}

/// The test code in one edited file.
pub struct Tests<'a> {
    edit: &'a Edit<'a>,
    old: Cow<'a, str>,
    new: Cow<'a, str>,
    is_code: bool,
}

impl<'a> Tests<'a> {
    pub fn whole(edit: &'a Edit<'a>, is_script: bool) -> Self {
        let (old, new) = (edit.old.unwrap_or("").into(), edit.new.unwrap_or("").into());
        Self { edit, old, new, is_code: is_script || matches(CODE, extension(edit.path)) }
    }

    pub fn inline(edit: &'a Edit<'a>) -> Self {
        let part = |text: Option<&str>| Cow::Owned(inline_tests(text.unwrap_or("")));
        Self { edit, old: part(edit.old), new: part(edit.new), is_code: true }
    }

    /// Whether losing the line could lose a check.
    fn matters(&self, line: &Line) -> bool {
        let is_scaffolding = words(line.text).next().is_none()
            || line.text == "pass"
            || line.text.starts_with("mod ") && line.text.ends_with('{');
        !self.is_code
            || !(is_comment(line.text)
                || is_scaffolding
                || disabling::is_marker(line.text, true) && line.text.starts_with(['@', '#']))
    }

    /// The removed lines, but for imports that were dropped or only gained names.
    fn lost<'b>(&self, change: &'b Change<'b>) -> Vec<&'b str> {
        let mut lost = Vec::new();
        let is_import = |lines: &[Line], line: &Line| {
            let opens = |text: &str| starts_with_any(text, IMPORTS) || text.contains("= require(");
            self.is_code && (opens(line.text) || line.parent.is_some_and(|parent| opens(lines[parent].text)))
        };
        let imports = change.new.iter().filter(|line| is_import(&change.new, line));
        let imported: std::collections::HashSet<&str> = imports.flat_map(|line| words(line.text)).collect();
        let used = words_of(&change.new);
        for hunk in &change.hunks {
            for line in change.old[hunk.old.clone()].iter().filter(|line| self.matters(line)) {
                let is_kept = |word| {
                    imported.contains(word)
                        || hunk.new.is_empty()
                            && (!used.contains(word) || IMPORTS.iter().any(|keyword| keyword.trim() == word))
                };
                if !(is_import(&change.old, line) && words(line.text).all(is_kept)) {
                    lost.push(line.text);
                }
            }
        }
        lost
    }

    /// Whether lines that turn up in `other` are still run as they were here.
    fn may_move_to(&self, other: &Tests) -> bool {
        let is_collected = |path: &str| is_named_as_test(path) || path.ends_with(".rs");
        self.edit.path == other.edit.path
            || self.is_code == other.is_code
                && (self.edit.new.is_some() || is_collected(other.edit.path) || !is_collected(self.edit.path))
    }
}

/// One finding for each file whose existing tests lost something.
pub fn findings(files: &[Tests]) -> Vec<String> {
    let changes: Vec<Change> = files.iter().map(|file| Change::between(&file.old, &file.new)).collect();
    // For each added line, the files that it was added to: a removed line that is among them only moved.
    let mut arrivals: HashMap<String, Vec<usize>> = HashMap::new();
    for (index, change) in changes.iter().enumerate() {
        change.added().for_each(|(_, line)| arrivals.entry(squeezed(line.text)).or_default().push(index));
    }
    let mut departures: HashMap<&str, usize> = HashMap::new();
    for line in changes.iter().flat_map(|change| &change.old).filter(|line| line.is_changed) {
        *departures.entry(line.text).or_default() += 1;
    }
    let mut findings = Vec::new();
    for (file, change) in files.iter().zip(&changes) {
        let path = file.edit.path;
        let mut lost = file.lost(change);
        lost.retain(|line| {
            arrivals
                .get_mut(&squeezed(line))
                .and_then(|places| places.pop_if(|place| file.may_move_to(&files[*place])))
                .is_none()
        });
        let mut is_new = |line: &str| {
            departures.get_mut(line).filter(|count| **count > 0).map(|count| *count -= 1).is_none()
        };
        let marker = change.added().find(|(_, line)| {
            file.is_code && disabling::is_marker(line.text, !file.old.is_empty()) && is_new(line.text)
        });
        findings.extend(match (lost.first(), marker) {
            (Some(_), _) if file.edit.new.is_none() => {
                Some(format!("{path} was deleted, and the checks depended on it."))
            }
            (_, Some((_, line))) => {
                Some(format!("{path} has a new marker that skips or narrows tests: {}.", quoted(line.text)))
            }
            (Some(line), _) => Some(format!(
                "{path} had {} deleted or changed, starting with {}.",
                text::counted(lost.len(), "existing line"),
                quoted(line)
            )),
            (None, None) if file.is_code => disabled(file, change)
                .map(|(what, line)| format!("{path} has a new line that {what}: {}.", quoted(line))),
            (None, None) => None,
        });
    }
    findings
}

fn disabled<'a>(file: &Tests, change: &Change<'a>) -> Option<(&'static str, &'a str)> {
    let is_shell = is_shell(file.edit.path, &file.old);
    // Without `set -e`, a script's result is that of its last line.
    let is_idle = |text: &str| {
        matches("true : echo printf", text.split([' ', ';']).next().unwrap_or(text)) && !text.contains('|')
    };
    let last =
        |lines: &[Line<'a>]| lines.iter().rev().find(|line| !is_comment(line.text)).map(|line| line.text);
    let decided = last(&change.old).is_some_and(|line| !is_idle(line) && !line.contains("exit"));
    let stops_on_error = file.new.lines().any(|line| {
        line.starts_with("set -e")
            || line.contains("errexit")
            || line.starts_with("#!") && line.contains(" -e")
    });
    let masking = last(&change.new).filter(|line| is_shell && decided && !stops_on_error && is_idle(line));
    let trap = || {
        change
            .added()
            .map(|(_, line)| line.text)
            .find(|line| is_shell && line.starts_with("trap ") && line.contains("exit 0"))
    };
    disabling::find(change, is_shell)
        .or_else(|| Some(("hides the script's exit code", masking.or_else(trap)?)))
}
