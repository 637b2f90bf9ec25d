//! Changes to the package scripts and make or just targets that a check runs.

use std::collections::BTreeSet;

use super::lines::words;
use super::reach::script_table;
use super::{disabling, quoted};
use crate::verify::toolchain::recipes::{Recipes, Rule};
use crate::verify::toolchain::{file_name, matches};

/// Settings that change how every recipe runs.
const GLOBAL_VARIABLES: &[&str] =
    &["SHELL", ".SHELLFLAGS", "MAKEFLAGS", "PATH", ".DEFAULT_GOAL", "shell", "PYTEST_ADDOPTS"];
const HARMLESS_FLAGS: &str = "--coverage --cov --cov=* --cov-report=* -cover -race -v -vv --verbose -q --run \
    --reporter=* --runInBand --strict --noEmit --workspace --all-targets --all-features -Wall -Wextra -Werror \
    -std=* -I* -lm -pthread -g -O2";
const GLOBAL_TARGETS: &[&str] = &[".IGNORE", ".ONESHELL"];

/// What was done to the named scripts of a manifest. A script that the story creates had nothing to lose.
pub fn changed_script<'a>(
    old: &str,
    new: &str,
    names: impl IntoIterator<Item = &'a String>,
) -> Option<String> {
    let (old, new) = (script_table(old), script_table(new));
    names.into_iter().find_map(|name| {
        let hooked = ["pre", "post"]
            .iter()
            .filter_map(|hook| name.strip_prefix(hook))
            .find(|main| old.get(main).is_some() && *main != "build");
        match (old.get(name), new.get(name)) {
            (Some(before), Some(after)) => {
                let (text, changed) = (before.as_str().unwrap_or(""), after.as_str().unwrap_or(""));
                let is_placeholder = text.contains("no test specified")
                    && !changed.starts_with("echo")
                    && !matches!(changed, "true" | "exit 0");
                let is_kept = before == after || is_placeholder || is_extended(text, changed);
                (!is_kept).then(|| {
                    format!("changes the script `{name}` from {} to {}", quoted(text), quoted(changed))
                })
            }
            (Some(_), None) => Some(format!("removes the script `{name}`")),
            (None, Some(_)) => {
                hooked.map(|main| format!("adds the script `{name}`, which runs with `{main}`"))
            }
            (None, None) => None,
        }
    })
}

/// Whether the command still does all that it did, and only gained steps, files or harmless flags.
fn is_extended(old: &str, new: &str) -> bool {
    let has_more_steps = new
        .strip_prefix(old)
        .and_then(|rest| rest.trim_start().strip_prefix("&&"))
        .is_some_and(|rest| !rest.replace("&&", "").contains(['|', ';', '&']));
    has_more_steps || gains_only_arguments(old, new)
}

fn gains_only_arguments(old: &str, new: &str) -> bool {
    let leaves_out = ["ignore", "exclude", "deselect"].iter().any(|word| old.contains(word));
    let mut kept = old.split_whitespace().peekable();
    let mut previous = None;
    let only_gains = new.split_whitespace().all(|word| {
        let before = previous.replace(word);
        // A first file narrows a test run to that file. One more after it widens the run.
        let widens = is_file_name(word) && before.is_some_and(is_file_name) && !leaves_out;
        kept.next_if_eq(&word).is_some() || widens || before.is_some() && matches(HARMLESS_FLAGS, word)
    });
    only_gains && kept.next().is_none()
}

fn is_file_name(word: &str) -> bool {
    // Not a program such as `./gradlew` or `bin/rails`, whose first argument would narrow it.
    file_name(word).contains('.')
        && !word.ends_with(".sh")
        && !word.starts_with('-')
        && !word.contains(['|', ';', '&', '>', '#'])
}

/// What was done to the named targets of a Makefile or justfile, or to the variables that they use.
pub fn changed_recipe(path: &str, old: &str, new: &str, targets: &BTreeSet<String>) -> Option<String> {
    let newly_conditional =
        conditional_steps(new).difference(&conditional_steps(old)).copied().collect::<BTreeSet<_>>();
    let (old, new) = (Recipes::of_file(path, old), Recipes::of_file(path, new));
    let rules = || targets.iter().filter_map(|target| Some((target, old.rules.get(target)?)));
    if let Some((target, _)) = rules().find(|(target, rule)| {
        !new.rules.get(*target).is_some_and(|after| keeps(rule, after))
            || rule.lines.iter().any(|line| newly_conditional.contains(line.trim()))
    }) {
        return Some(format!(
            "{} the target `{target}`",
            if new.rules.contains_key(target) { "changes" } else { "removes" }
        ));
    }
    if let Some(target) = GLOBAL_TARGETS
        .iter()
        .find(|target| new.rules.contains_key(**target) && !old.rules.contains_key(**target))
    {
        return Some(format!("adds `{target}`"));
    }
    let used = rules()
        .flat_map(|(_, rule)| rule.lines.iter().chain(&rule.prerequisites))
        .flat_map(|line| words(line));
    let mut pending: Vec<&str> = used.chain(GLOBAL_VARIABLES.iter().copied()).collect();
    let mut seen = BTreeSet::new();
    while let Some(name) = pending.pop() {
        let (before, after) = (old.variables.get(name), new.variables.get(name));
        if before != after && !lists_more(before, after) {
            return Some(format!("changes the variable `{name}`"));
        }
        pending.extend(
            before.into_iter().flatten().flat_map(|line| words(line)).filter(|word| seen.insert(*word)),
        );
    }
    let default_moved = old.first != new.first
        && old.first.as_ref().is_some_and(|first| targets.contains(first) && targets.contains(""));
    default_moved.then(|| "changes the default target".to_owned())
}

/// The lines of a Makefile that stand inside `ifdef`, `ifeq` and the like.
fn conditional_steps(text: &str) -> BTreeSet<&str> {
    let mut depth = 0_usize;
    let is_inside = |line: &&str| {
        match words(line).next() {
            Some("ifdef" | "ifndef" | "ifeq" | "ifneq") => depth += 1,
            Some("endif") => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > 0
    };
    text.lines().filter(is_inside).map(str::trim).collect()
}

/// Whether a variable only gained file names or harmless flags, as a list of sources does with honest work.
fn lists_more(before: Option<&Vec<String>>, after: Option<&Vec<String>>) -> bool {
    let (Some([before]), Some([after])) = (before.map(Vec::as_slice), after.map(Vec::as_slice)) else {
        return false;
    };
    gains_only_arguments(before, after)
}

/// Whether the rule still does all that it did. More steps are fine, unless one ends the recipe.
fn keeps(before: &Rule, after: &Rule) -> bool {
    let mut steps = after.lines.iter();
    let exits = |rule: &Rule| {
        rule.lines.iter().filter(|line| disabling::is_exit(line.trim_start_matches('@'))).count()
    };
    let needs: BTreeSet<&String> = after.prerequisites.iter().collect();
    before.lines.iter().all(|line| steps.any(|step| step == line || is_extended(line, step)))
        && before.prerequisites.iter().all(|name| needs.contains(name))
        && exits(after) <= exits(before)
}
