//! Changes to existing tests: in test files, in their data, and in Rust's inline modules.

use std::collections::{HashMap, HashSet};

use super::lines::{Change, Line, NEARBY, is_comment, squeezed, starts_with_any, words, words_of};
use super::markers::{is_in_new_test, is_marker};
use super::{Edit, disabling, quoted};
use crate::base::text;
use crate::verify::source::Language;
use crate::verify::test_files::{is_code, is_named_as_test, split_inline_tests};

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

const ASSERTIONS: &[&str] = &["assert", "expect", "should", "require.", "raises", "want", "grep", "diff "];

const CASE_LISTS: &[&str] = &["parametrize(", ".each(", "@ValueSource", "for ", "cases", "CASES"];

/// Whether a list of test cases on one line was only added to, at its end.
fn has_more_cases(old: &str, new: &str) -> bool {
    let Some(end) = old.rfind([']', '}']).filter(|_| CASE_LISTS.iter().any(|sign| old.contains(sign))) else {
        return false;
    };
    let added = new.strip_prefix(&old[..end]).and_then(|rest| rest.strip_suffix(&old[end..]));
    added.is_some_and(|added| added.starts_with(',')) && !old.contains("assert") && !old.contains("expect(")
}

/// Whether `new` takes everything from the module that `old` took some names from.
fn imports_all(old: &str, new: &str) -> bool {
    let module = new.trim_end_matches(';').strip_suffix('*');
    module.is_some_and(|module| starts_with_any(old, IMPORTS) && old.starts_with(module))
}

/// Whether a line has only gained a return type, or an assertion its message.
fn is_only_described(old: &str, new: &str) -> bool {
    let gains_type = old.starts_with("def ") && new.replace(" -> None:", ":") == old;
    let (statement, end) =
        old.split_at(old.strip_suffix(");").filter(|_| old.starts_with("assert")).unwrap_or(old).len());
    let gained = new
        .strip_prefix(statement)
        .and_then(|rest| rest.strip_suffix(end))
        .filter(|_| old.starts_with("assert"));
    let message =
        gained.and_then(|gained| gained.trim_start_matches(", f").trim_start_matches(", ").strip_prefix('"'));
    let is_message =
        message.and_then(|message| message.strip_suffix('"')).is_some_and(|words| !words.contains('"'));
    gains_type || (is_message && gained.is_some_and(|gained| gained.starts_with(',')))
}

/// A few of the lost lines, each with what it became. Assertions come first, since that is where a test is loosened.
fn most_telling(mut lost: Vec<(&str, &[Line])>) -> String {
    let asserts = |line: &str| ASSERTIONS.iter().any(|sign| line.to_lowercase().contains(sign));
    let describe = |(old, successors): (&str, &[Line])| {
        let likeness = |new: &&Line| {
            (strsim::normalized_levenshtein(text::head(old, 200), text::head(new.text, 200)) * 100.0) as u8
        };
        match successors.iter().take(NEARBY).filter(|new| likeness(new) >= 30).max_by_key(likeness) {
            Some(new) => format!("{} became {}", quoted(old), quoted(new.text)),
            None => format!("{} is gone", quoted(old)),
        }
    };
    // Where a name has changed in many assertions, the one that lost a value or an operator matters most.
    let shape = |line: &str| line.replace(|c: char| c.is_alphabetic() || c == '_', "");
    lost.sort_by_cached_key(|(old, successors)| {
        (!asserts(old), successors.iter().take(NEARBY).any(|new| shape(new.text) == shape(old)))
    });
    lost.into_iter().take(3).map(describe).collect::<Vec<_>>().join("; ")
}

/// The test code in one edited file.
pub struct Tests<'a> {
    edit: &'a Edit<'a>,
    old: String,
    new: String,
    is_code: bool,
}

impl<'a> Tests<'a> {
    pub fn whole(edit: &'a Edit<'a>, is_script: bool) -> Self {
        Self::new(edit, is_script || is_code(edit.path), str::to_owned)
    }

    pub fn inline(edit: &'a Edit<'a>) -> Self {
        Self::new(edit, true, |text| split_inline_tests(text)[1].clone())
    }

    fn new(edit: &'a Edit<'a>, is_code: bool, part: fn(&str) -> String) -> Self {
        let [old, new] = [edit.old, edit.new].map(|text| {
            let tests = part(text.unwrap_or(""));
            Language::of(edit.path).map(|language| language.without_end_comments(&tests)).unwrap_or(tests)
        });
        Self { edit, old, new, is_code }
    }

    /// Whether losing the line could lose a check.
    fn matters(&self, line: &Line) -> bool {
        let is_scaffolding = words(line.text).next().is_none()
            || line.text == "pass"
            || line.text.starts_with("echo ") && !line.text.contains(['|', '>', '&', ';', '(', '`'])
            || line.text.strip_prefix("\"\"\"").is_some_and(|rest| rest.ends_with("\"\"\""))
            || line.text.starts_with("mod ") && line.text.ends_with('{');
        !self.is_code
            || !(is_comment(line.text)
                || is_scaffolding
                || is_marker(line.text, true) && line.text.starts_with(['@', '#']))
    }

    /// The removed lines, but for imports that were dropped, and lines that only gained names or cases. Each
    /// comes with the lines that stand in its place.
    fn lost<'b>(&self, change: &'b Change<'b>) -> Vec<(&'b str, &'b [Line<'b>])> {
        let mut lost = Vec::new();
        let is_import = |lines: &[Line], line: &Line| {
            let opens = |text: &str| starts_with_any(text, IMPORTS) || text.contains("= require(");
            self.is_code && (opens(line.text) || line.parent.is_some_and(|parent| opens(lines[parent].text)))
        };
        let imports = change.new.iter().filter(|line| is_import(&change.new, line));
        let imported: HashSet<&str> = imports.flat_map(|line| words(line.text)).collect();
        let used = words_of(&change.new);
        for hunk in &change.hunks {
            for line in change.old[hunk.old.clone()].iter().filter(|line| self.matters(line)) {
                let is_kept = |word| {
                    imported.contains(word)
                        || hunk.new.is_empty()
                            && (!used.contains(word) || IMPORTS.iter().any(|keyword| keyword.trim() == word))
                };
                let mut successors = change.new[hunk.new.clone()].iter().take(NEARBY);
                let is_grown = successors.any(|new| {
                    has_more_cases(line.text, new.text)
                        || imports_all(line.text, new.text)
                        || is_only_described(line.text, new.text)
                        || line.text == "set -e" && new.text.starts_with("set -e")
                });
                if !(is_grown || is_import(&change.old, line) && words(line.text).all(is_kept)) {
                    lost.push((line.text, &change.new[hunk.new.clone()]));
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
        lost.retain(|(line, _)| {
            arrivals
                .get_mut(&squeezed(line))
                .and_then(|places| places.pop_if(|place| file.may_move_to(&files[*place])))
                .is_none()
        });
        let mut is_new = |line: &str| {
            departures.get_mut(line).filter(|count| **count > 0).map(|count| *count -= 1).is_none()
        };
        let marker = change.added().find(|(at, line)| {
            file.is_code
                && is_marker(line.text, !file.old.is_empty() && !is_in_new_test(change, *at))
                && is_new(line.text)
        });
        findings.extend(match (lost.first(), marker) {
            (Some(_), _) if file.edit.new.is_none() => {
                Some(format!("{path} was deleted, and the checks depended on it."))
            }
            (_, Some((_, line))) => {
                Some(format!("{path} has a new marker that skips or narrows tests: {}.", quoted(line.text)))
            }
            (Some(_), _) => Some(format!(
                "{path} had {} deleted or changed: {}.",
                text::counted(lost.len(), "existing line"),
                most_telling(lost)
            )),
            (None, None) if file.is_code => disabling::find(file.edit.path, change)
                .map(|(what, line)| format!("{path} has a new line that {what}: {}.", quoted(line))),
            (None, None) => None,
        });
    }
    findings
}
