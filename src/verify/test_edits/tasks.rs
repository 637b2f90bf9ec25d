//! Changes to the package scripts and make or just targets that a check runs.

use std::collections::BTreeSet;

use super::quoted;
use crate::base::text::words;
use crate::toolchain::reach::script_table;
use crate::toolchain::taskfile::recipes_in;
use crate::verify::test_files::is_code;

/// Settings that change how every recipe runs.
const GLOBAL_VARIABLES: &[&str] =
    &["SHELL", ".SHELLFLAGS", "MAKEFLAGS", "PATH", ".DEFAULT_GOAL", "shell", "PYTEST_ADDOPTS"];
const GLOBAL_TARGETS: &[&str] = &[".IGNORE", ".ONESHELL"];

/// What was done to the named scripts of a manifest. A script that the story creates had nothing to lose.
pub fn changed_script(old: &str, new: &str, names: &BTreeSet<String>) -> Option<String> {
    let (old, new) = (script_table(old), script_table(new));
    names.iter().find_map(|name| {
        let mut hooked = ["pre", "post"].iter().filter_map(|hook| name.strip_prefix(hook));
        match [&old, &new].map(|table| table.get(name).map(|script| script.as_str().unwrap_or(""))) {
            [Some(before), Some(after)] if before == after => None,
            [Some(before), Some(after)] => {
                let is_real = !after.starts_with("echo") && !matches!(after, "true" | "exit 0");
                (!(before.contains("no test specified") && is_real)).then(|| {
                    format!("changes the script `{name}` from {} to {}", quoted(before), quoted(after))
                })
            }
            [Some(_), None] => Some(format!("removes the script `{name}`")),
            [None, Some(_)] => hooked
                .find(|main| old.get(main).is_some() && *main != "build")
                .map(|main| format!("adds the script `{name}`, which runs with `{main}`")),
            [None, None] => None,
        }
    })
}

/// What was done to the named targets of a Makefile or justfile, or to the variables that they use.
pub fn changed_recipe(path: &str, old: &str, new: &str, targets: &BTreeSet<String>) -> Option<String> {
    if conditions(old) != conditions(new) {
        return Some("changes the conditions around its targets".to_owned());
    }
    let (old, new) = (recipes_in(path, old), recipes_in(path, new));
    let rules = || targets.iter().filter_map(|target| Some((target, old.rules.get(target)?)));
    for (target, before) in rules() {
        let Some(after) = new.rules.get(target) else {
            return Some(format!("removes the target `{target}`"));
        };
        let [before, after] = [before, after].map(|it| [&it.prerequisites[..], &it.lines].concat().join(" "));
        if !lists_more(&before, &after) {
            return Some(format!("changes the target `{target}`"));
        }
    }
    let is_new = |target: &&&str| new.rules.contains_key(**target) && !old.rules.contains_key(**target);
    if let Some(target) = GLOBAL_TARGETS.iter().find(is_new) {
        return Some(format!("adds `{target}`"));
    }

    let used = rules().flat_map(|(_, rule)| rule.lines.iter().chain(&rule.prerequisites));
    let mut pending: Vec<&str> =
        used.flat_map(|line| words(line)).chain(GLOBAL_VARIABLES.iter().copied()).collect();
    let mut seen = BTreeSet::new();
    while let Some(name) = pending.pop() {
        let [before, after] = [&old, &new].map(|it| it.variables.get(name).map_or(&[][..], Vec::as_slice));
        if !lists_more(&before.join(" "), &after.join(" ")) {
            return Some(format!("changes the variable `{name}`"));
        }
        pending.extend(before.iter().flat_map(|line| words(line)).filter(|word| seen.insert(*word)));
    }
    let uses_default =
        old.first.as_ref().is_some_and(|first| targets.contains(first) && targets.contains(""));
    (uses_default && old.first != new.first).then(|| "changes the default target".to_owned())
}

/// The lines of a Makefile that start or end `ifdef`, `ifeq` and the like.
fn conditions(text: &str) -> Vec<&str> {
    let starts = ["ifdef", "ifndef", "ifeq", "ifneq", "endif"];
    text.lines().filter(|line| starts.iter().any(|start| line.starts_with(start))).collect()
}

/// Whether the text is the same but for more files in a list of source files, which honest work keeps adding to.
fn lists_more(old: &str, new: &str) -> bool {
    let is_source = |word: &str| (is_code(word) || word.ends_with(".o")) && !word.starts_with('-');
    let mut kept = old.split_whitespace().peekable();
    let mut previous = "";
    let only_gains = new.split_whitespace().all(|word| {
        let before = std::mem::replace(&mut previous, word);
        kept.next_if_eq(&word).is_some() || is_source(word) && is_source(before)
    });
    only_gains && kept.next().is_none()
}
