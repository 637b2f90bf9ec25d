//! Finding the lines of source that a story has written, and the lines that enclose each.

use std::collections::{HashMap, HashSet};

use similar::DiffTag;

use crate::base::{diff, text};
use crate::toolchain::source::{IN_STRING, Language};
use crate::verify::Edit;
use crate::verify::test_files::inline_test_lines;

/// A longer line is data, or was made by a tool.
const LONGEST_LINE: usize = 500;

pub struct SourceFile<'a> {
    pub path: &'a str,
    pub text: &'a str,
    pub language: Language,
    /// Every line that has code.
    pub lines: Vec<SourceLine<'a>>,
}

pub struct SourceLine<'a> {
    /// The line's number, counted from 1.
    pub number: usize,
    /// Where its code starts in the file.
    pub offset: usize,
    /// The line without its indentation and comment.
    pub text: &'a str,
    /// The same text, with its strings [masked](Language::masked).
    pub code: String,
    pub indent: usize,
    /// The nearest earlier line that is indented less.
    pub parent: Option<usize>,
    pub is_written: bool,
}

/// The files with lines of code that are new, and not just moved, wrapped or shortened.
pub fn written<'a>(edits: &[(&'a Edit<'a>, Language)]) -> Vec<SourceFile<'a>> {
    let mut files = Vec::new();
    let mut removed: HashMap<String, usize> = HashMap::new();
    for (edit, language) in edits {
        let [old, mut new] = [edit.old, edit.new].map(|text| code_lines(text.unwrap_or_default(), *language));
        let [old_keys, new_keys] = [&old, &new].map(|lines| lines.iter().map(key).collect::<Vec<_>>());
        for (tag, old_range, new_range) in diff::steps(&old_keys, &new_keys) {
            if tag == DiffTag::Equal
                || old_keys[old_range.clone()].concat() == new_keys[new_range.clone()].concat()
            {
                continue;
            }
            old_keys[old_range.clone()].iter().for_each(|key| *removed.entry(key.clone()).or_default() += 1);
            for at in new_range {
                let is_shortened =
                    old[old_range.clone()].iter().take(20).any(|old| is_shortened(old, &new[at]));
                new[at].is_written = !is_shortened && !may_not_be_compiled(&new, at);
            }
        }
        files.push(SourceFile {
            path: edit.path,
            text: edit.new.unwrap_or_default(),
            language: *language,
            lines: new,
        });
    }
    for line in files.iter_mut().flat_map(|file| &mut file.lines).filter(|line| line.is_written) {
        let moved = removed.get_mut(&key(line)).filter(|count| **count > 0).map(|count| *count -= 1);
        let has_code = line.code.contains(char::is_alphanumeric) && !line.code.starts_with("#[");
        line.is_written = moved.is_none() && has_code;
    }
    files.retain(|file| file.lines.iter().any(|line| line.is_written));
    files
}

/// Whether the line is Rust for a feature or a system, which the tests may well be built without.
fn may_not_be_compiled(lines: &[SourceLine], at: usize) -> bool {
    let is_conditional = |line: &SourceLine| {
        ["#[cfg(feature", "#[cfg(windows", "#[cfg(target_", "#[cfg(not(unix"]
            .iter()
            .any(|it| line.code.starts_with(it))
    };
    let mut outwards = std::iter::successors(Some(at), |&at| lines[at].parent);
    outwards
        .any(|at| lines[..at].iter().rev().take_while(|line| line.code.starts_with("#[")).any(is_conditional))
}

/// The line without what formatters change.
fn key(line: &SourceLine) -> String {
    let kept = line.text.chars().filter(|c| !c.is_whitespace() && !matches!(c, ',' | ';'));
    kept.map(|c| if c == '\'' { '"' } else { c }).collect()
}

/// Whether the line is a list that has only lost names, as an import or export does when code is removed.
fn is_shortened(old: &SourceLine, new: &SourceLine) -> bool {
    let words = |line: &SourceLine| text::words(line.text).map(str::to_owned).collect::<HashSet<_>>();
    let commas = |line: &SourceLine| line.code.matches(',').count();
    commas(new) < commas(old) && words(new).is_subset(&words(old))
}

fn code_lines(text: &str, language: Language) -> Vec<SourceLine<'_>> {
    let masked = language.masked(text);
    let is_test = if language == Language::Rust { inline_test_lines(text) } else { Vec::new() };
    let mut lines: Vec<SourceLine> = Vec::new();
    let mut start = 0;
    for (index, raw) in masked.split('\n').enumerate() {
        let code = raw.trim();
        let indent = raw.len() - raw.trim_start().len();
        let offset = start + indent;
        start += raw.len() + 1;
        let is_inside_string = code.trim_end_matches(['"', '\'', '`']).chars().all(|c| c == IN_STRING);
        if is_inside_string || code.len() > LONGEST_LINE || is_test.get(index) == Some(&true) {
            continue;
        }
        let mut enclosing = std::iter::successors(lines.len().checked_sub(1), |&at| lines[at].parent);
        let parent = enclosing.find(|&at| lines[at].indent < indent);
        let text = &text[offset..offset + code.len()];
        lines.push(SourceLine {
            number: index + 1,
            offset,
            text,
            code: code.to_owned(),
            indent,
            parent,
            is_written: false,
        });
    }
    lines
}
