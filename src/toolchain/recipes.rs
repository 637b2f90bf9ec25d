//! The rules and variables of a Makefile or justfile, read without running anything.
//!
//! One reader serves both, since their rules look alike. A crate that parses Makefiles would refuse a justfile.

use std::collections::BTreeMap;

/// The file names are in the order in which make and just look for them.
pub const MAKEFILES: &str = "GNUmakefile makefile Makefile";
pub const JUSTFILES: &str = "justfile Justfile .justfile";

#[derive(Debug, Default, PartialEq)]
pub struct Recipe {
    pub prerequisites: Vec<String>,
    pub lines: Vec<String>,
    /// Whether it can't run without arguments, as with a just recipe whose parameter has no default.
    pub needs_arguments: bool,
}

#[derive(Default)]
pub struct Recipes {
    pub rules: BTreeMap<String, Recipe>,
    /// Every assignment to each variable, in order.
    pub variables: BTreeMap<String, Vec<String>>,
    pub includes: Vec<String>,
    /// The target that runs when none is named.
    pub first: Option<String>,
}

impl Recipes {
    pub fn parse(text: &str) -> Self {
        let mut recipes = Self::default();
        let mut open: Vec<String> = Vec::new();
        let mut has_lines = false;
        for line in text.replace("\\\r\n", " ").replace("\\\n", " ").lines() {
            let content = line.trim();
            if content.is_empty() || content.starts_with('#') {
                continue;
            }
            if line.starts_with([' ', '\t']) && !open.is_empty() {
                recipes.add_line(&open, content, !has_lines);
                has_lines = true;
            } else if !is_conditional(content) {
                let (header, inline) = content
                    .split_once(';')
                    .filter(|(header, _)| !header.contains('='))
                    .unwrap_or((content, ""));
                open = recipes.add_header(header.split(" #").next().unwrap_or(header));
                has_lines = !inline.trim().is_empty() || header.contains("::");
                if !inline.trim().is_empty() {
                    recipes.add_line(&open, inline.trim(), true);
                }
            }
        }
        recipes
    }

    /// The line with its variables' last values filled in, one level deep.
    pub fn expanded(&self, line: &str) -> String {
        let mut pieces = line.split("$(");
        let start = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(start, |text, piece| {
            let value = piece
                .split_once(')')
                .and_then(|(name, rest)| Some((self.variables.get(name)?.last()?.split_once('=')?.1, rest)));
            match value {
                Some((value, rest)) => text + value.trim() + rest,
                None => text + "$(" + piece,
            }
        })
    }

    /// A later recipe for a target replaces the earlier one, as in make.
    fn add_line(&mut self, targets: &[String], line: &str, replaces: bool) {
        for target in targets {
            let lines = &mut self.rules.entry(target.clone()).or_default().lines;
            if replaces {
                lines.clear();
            }
            lines.push(line.to_owned());
        }
    }

    /// Reads a line that starts a rule, sets a variable or includes files. Returns the targets that the lines below it
    /// belong to.
    fn add_header(&mut self, line: &str) -> Vec<String> {
        if let Some(files) = line.trim_start_matches('-').strip_prefix("include ") {
            self.includes.extend(files.split_whitespace().map(str::to_owned));
            return Vec::new();
        }
        if let Some((left, _)) = line.split_once('=') {
            let words: Vec<&str> = left.trim_end_matches([':', '?', '+', '!']).split_whitespace().collect();
            if let [name] | ["export" | "override" | "set", name] = words[..] {
                self.variables.entry(name.to_owned()).or_default().push(line.to_owned());
                return Vec::new();
            }
        }
        let Some((left, right)) = line.split_once(':') else { return Vec::new() };
        let names: Vec<&str> = left.trim_start_matches('@').split_whitespace().collect();
        // `a b:` is two targets to make, but a recipe and its parameter to just.
        let is_optional = |word: &&str| word.contains('=') || word.starts_with('*');
        let targets: Vec<String> =
            names.iter().filter(|word| !is_optional(word)).map(|name| (*name).to_owned()).collect();
        for target in &targets {
            let rule = self.rules.entry(target.clone()).or_default();
            rule.prerequisites.extend(right.trim_start_matches(':').split_whitespace().map(str::to_owned));
            rule.needs_arguments = targets.len() > 1;
        }
        if self.first.is_none() {
            self.first = targets.iter().find(|target| !target.starts_with('.')).cloned();
        }
        targets
    }
}

fn is_conditional(line: &str) -> bool {
    matches!(
        line.split([' ', '\t', '(']).next(),
        Some("ifeq" | "ifneq" | "ifdef" | "ifndef" | "else" | "endif")
    )
}

#[test]
fn a_target_may_start_like_a_conditional() {
    let recipes = Recipes::parse("test:\nifeq($(CI),1)\n\ta\nelse\n\tb\nendif\nelsewhere:\n\tc\n");
    assert_eq!(recipes.rules["test"].lines, ["a", "b"]);
    assert_eq!(recipes.rules["elsewhere"].lines, ["c"]);
}
