//! The lines that an edit removed and added, with what encloses each.

use std::collections::HashSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag};

/// After this, the diff is coarser but still true.
const DIFF_TIME: Duration = Duration::from_secs(1);
/// How many of the lines that replaced a line are searched for its new form.
pub const NEARBY: usize = 20;

pub struct Line<'a> {
    /// Trimmed, and never empty.
    pub text: &'a str,
    pub indent: usize,
    /// The nearest earlier line that is indented less.
    pub parent: Option<usize>,
    pub is_changed: bool,
}

pub struct Hunk {
    pub old: Range<usize>,
    pub new: Range<usize>,
}

/// Blank lines and indentation make no difference, nor does wrapping the same code differently.
pub struct Change<'a> {
    pub old: Vec<Line<'a>>,
    pub new: Vec<Line<'a>>,
    pub hunks: Vec<Hunk>,
}

impl<'a> Change<'a> {
    pub fn between(old: &'a str, new: &'a str) -> Self {
        let (mut old, mut new) = (outline(old), outline(new));
        let keys = |lines: &[Line]| lines.iter().map(|line| squeezed(line.text)).collect::<Vec<_>>();
        let (old_keys, new_keys) = (keys(&old), keys(&new));
        let deadline = Some(Instant::now() + DIFF_TIME);
        let mut hunks = Vec::new();
        for step in similar::capture_diff_slices_deadline(Algorithm::Patience, &old_keys, &new_keys, deadline)
        {
            let (tag, removed, added) = step.as_tag_tuple();
            if tag != DiffTag::Equal && old_keys[removed.clone()].concat() != new_keys[added.clone()].concat()
            {
                old[removed.clone()]
                    .iter_mut()
                    .chain(&mut new[added.clone()])
                    .for_each(|line| line.is_changed = true);
                hunks.push(Hunk { old: removed, new: added });
            }
        }
        Self { old, new, hunks }
    }

    pub fn added(&self) -> impl Iterator<Item = (usize, &Line<'a>)> {
        self.new.iter().enumerate().filter(|(_, line)| line.is_changed)
    }

    /// The new lines that enclose the one at `at`, innermost first.
    pub fn ancestors(&self, at: usize) -> impl Iterator<Item = &Line<'a>> {
        let parent = |line: &Line| line.parent.map(|parent| &self.new[parent]);
        std::iter::successors(parent(&self.new[at]), move |line| parent(line))
    }
}

fn outline(text: &str) -> Vec<Line<'_>> {
    let mut lines: Vec<Line> = Vec::new();
    for raw in text.lines().filter(|line| !line.trim().is_empty()) {
        let indent = raw.len() - raw.trim_start().len();
        let mut enclosing = std::iter::successors(lines.len().checked_sub(1), |&at| lines[at].parent);
        let parent = enclosing.find(|&at| lines[at].indent < indent);
        lines.push(Line { text: raw.trim(), indent, parent, is_changed: false });
    }
    lines
}

/// The line without what formatters change: spaces outside strings, the kind of quote, and separators.
pub fn squeezed(line: &str) -> String {
    let mut quote = None;
    let mut kept = String::with_capacity(line.len());
    for c in line.trim_end_matches([',', ';']).chars() {
        match quote {
            Some(open) if c == open => quote = None,
            None if c == '\'' || c == '"' => quote = Some(c),
            None if c.is_whitespace() || c == ',' => continue,
            _ => {}
        }
        kept.push(if c == '\'' { '"' } else { c });
    }
    kept
}

/// The line without spaces, between `^` and `$`.
pub fn compact(line: &str) -> String {
    std::iter::once('^').chain(line.chars().filter(|c| !c.is_whitespace())).chain(['$']).collect()
}

pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

pub fn words_of<'a>(lines: &[Line<'a>]) -> HashSet<&'a str> {
    lines.iter().flat_map(|line| words(line.text)).collect()
}

pub fn starts_with_any(text: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| text.starts_with(start))
}

/// Whether the line is only a comment, and no attribute or directive.
pub fn is_comment(line: &str) -> bool {
    let is_hash = line.starts_with('#')
        && !starts_with_any(line, &["#[", "#!", "#if", "#include", "#define", "#expect", "#require"]);
    is_hash
        || line.starts_with("//") && !starts_with_any(line, &["//go:", "// +build", "// Output:"])
        || starts_with_any(line, &["/*", "* ", "*/"])
}
