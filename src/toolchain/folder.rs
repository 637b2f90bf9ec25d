//! A folder of a project, listed once so that its files can be looked up by pattern.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use jsonc_parser::JsonValue;
use serde_json::Value;

use crate::base::files;

pub struct Folder {
    pub path: PathBuf,
    /// This folder's path from the project's root; empty for the root itself.
    pub relative: String,
    names: BTreeSet<String>,
}

impl Folder {
    pub fn open(path: &Path) -> Self {
        let listing = fs::read_dir(path).into_iter().flatten().flatten();
        let names = listing.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        Self { path: path.to_owned(), relative: String::new(), names }
    }

    pub fn child(&self, name: &str) -> Self {
        let relative =
            if self.relative.is_empty() { name.to_owned() } else { format!("{}/{name}", self.relative) };
        Self { relative, ..Self::open(&self.path.join(name)) }
    }

    /// The project's root, unless this is it.
    pub fn root(&self) -> Option<Self> {
        let depth = self.relative.split('/').filter(|name| !name.is_empty()).count();
        self.path.ancestors().nth(depth).filter(|_| depth > 0).map(Self::open)
    }

    /// The visible folders in this one. Names with a dot are taken for files, which saves a system call each.
    pub fn children(&self) -> impl Iterator<Item = &str> {
        self.names().filter(|name| !name.contains('.') && self.path.join(name).is_dir())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(String::as_str)
    }

    /// Whether any of the space-separated patterns names an entry.
    pub fn has(&self, patterns: &str) -> bool {
        self.find(patterns).is_some()
    }

    pub fn find(&self, patterns: &str) -> Option<&str> {
        patterns.split(' ').find_map(|pattern| match pattern.split_once('*') {
            Some(ends) => self.names().find(|name| has_ends(name, ends)),
            None => self.names.get(pattern).map(String::as_str),
        })
    }

    /// The text of the first file that a pattern names; empty if there is none.
    pub fn read(&self, patterns: &str) -> String {
        let file = self.find(patterns).map(|name| self.path.join(name));
        file.and_then(|file| files::read_text(&file).ok()).unwrap_or_default()
    }

    /// Like [`Self::read`], but parsed as JSON.
    pub fn json(&self, patterns: &str) -> Value {
        lenient_json(&self.read(patterns))
    }

    /// The command with a `cd` into this folder before it, so that it can be run from the project's root.
    pub fn entered(&self, command: &str) -> String {
        match self.relative.as_str() {
            "" => command.to_owned(),
            folder if folder.starts_with('-') => format!("cd ./{} && {command}", shell_words::quote(folder)),
            folder => format!("cd {} && {command}", shell_words::quote(folder)),
        }
    }
}

/// JSON that may have comments and trailing commas, as config files do; null if it is broken.
pub fn lenient_json(text: &str) -> Value {
    fn convert(value: JsonValue) -> Value {
        match value {
            JsonValue::Null => Value::Null,
            JsonValue::Boolean(flag) => flag.into(),
            JsonValue::Number(digits) => digits.parse().unwrap_or_default(),
            JsonValue::String(text) => text.into(),
            JsonValue::Array(items) => items.into_iter().map(convert).collect(),
            JsonValue::Object(members) => {
                // The members are sorted, so that two readings of the same text are equal.
                let sorted: BTreeMap<_, _> = members.into_iter().collect();
                sorted.into_iter().map(|(key, value)| (key, convert(value))).collect()
            }
        }
    }
    let parsed = jsonc_parser::parse_to_value(text.trim_start_matches('\u{feff}'), &Default::default());
    parsed.ok().flatten().map(convert).unwrap_or_default()
}

/// Whether the name fits any of the space-separated patterns, each with at most one `*`.
///
/// globset would have to compile each of the many small tables, and refuses names such as `[`.
pub fn matches(patterns: &str, name: &str) -> bool {
    patterns.split(' ').any(|pattern| match pattern.split_once('*') {
        Some(ends) => has_ends(name, ends),
        None => name == pattern,
    })
}

fn has_ends(name: &str, (start, end): (&str, &str)) -> bool {
    name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end))
}

/// One command that runs each of these, from the same folder, until one fails.
pub fn in_turn(commands: &[String]) -> Option<String> {
    match commands {
        [] => None,
        [only] => Some(only.clone()),
        _ => Some(commands.iter().map(|command| format!("({command})")).join(" && ")),
    }
}
