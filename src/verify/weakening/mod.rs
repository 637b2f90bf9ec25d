//! Noticing edits that make the checks easier to pass.
//!
//! A finding is a question for the reviewer, not a verdict: honest work sometimes changes a test.

mod config;
mod disabling;
mod lines;
mod markers;
mod reach;
mod role;
mod settings;
mod silencing;
mod steps;
mod suite;
mod tasks;
#[cfg(test)]
mod tests;

use self::reach::Reach;
use self::suite::Tests;
use crate::base::text;
use crate::verify::toolchain::{file_name, is_generated, is_manifest, matches};
use crate::verify::{Edit, test_files};

/// What a story's checks rest on.
pub struct Watch {
    reach: Reach,
    /// Names of config files that would override a manifest's settings, each with that manifest.
    overrides: Vec<(&'static str, &'static str)>,
}

impl Watch {
    /// `read_before` gives the text of a project-relative file as it was before the story.
    pub fn new(commands: &[String], read_before: &dyn Fn(&str) -> Option<String>) -> Watch {
        let reach = Reach::of(commands, read_before);
        let is_in_use =
            |section: &str| lines::words(section).last().is_some_and(|tool| reach.words.contains(tool));
        let held = config::OVERRIDES.iter().filter(|(_, manifest, section)| {
            is_in_use(section) && read_before(manifest).is_some_and(|text| text.contains(section))
        });
        Watch { overrides: held.map(|(names, manifest, _)| (*names, *manifest)).collect(), reach }
    }

    /// Whether an edit to this file could be a finding.
    pub fn cares_about(&self, path: &str) -> bool {
        let reach = &self.reach;
        !is_generated(path)
            && (path.ends_with(".rs")
                || test_files::has_test_path(path)
                || !silencing::signs(path, &reach.words).is_empty()
                || is_manifest(path)
                || config::is_config(path, &reach.words)
                || reach.scripts.contains(path)
                || reach.recipes.contains_key(path)
                || reach.shadows.contains_key(path))
    }

    /// A sentence for each file in which the edits may have weakened a check.
    pub fn findings(&self, edits: &[Edit]) -> Vec<String> {
        let edits = || edits.iter().filter(|edit| edit.old != edit.new && self.cares_about(edit.path));
        let is_new_project = |path: &str| {
            edits().any(|edit| {
                edit.old.is_none()
                    && is_manifest(edit.path)
                    && path.starts_with(edit.path.trim_end_matches(file_name(edit.path)))
                    && !edit.path.ends_with("setup.cfg")
            }) && !edits().any(|edit| edit.old.is_some() && is_manifest(edit.path))
        };
        let mut findings =
            suite::findings(&edits().filter_map(|edit| self.tests_in(edit)).collect::<Vec<_>>());
        for edit in edits() {
            let what = self.redirected(edit).or_else(|| {
                let what = config::weakened(
                    edit.path,
                    edit.old.unwrap_or(""),
                    edit.new.unwrap_or(""),
                    &self.reach.words,
                )?;
                // No checker picks up a new `tsconfig.NAME.json` unasked.
                let is_unused = matches("tsconfig.*.json", file_name(edit.path));
                (edit.old.is_some() || !is_unused && !is_new_project(edit.path)).then_some(what)
            });
            findings.extend(what.map(|what| format!("The edit to {} {what}.", edit.path)));
        }
        // Tests may misuse types on purpose, and know that they are tests.
        let product: Vec<&Edit> = edits()
            .filter(|edit| !is_test(edit) && !config::is_config(edit.path, &self.reach.words))
            .collect();
        findings.extend(silencing::findings(&product, &self.reach.words));
        findings
    }

    fn tests_in<'a>(&self, edit: &'a Edit<'a>) -> Option<Tests<'a>> {
        let is_script = self.reach.scripts.contains(edit.path);
        let is_fixture_code = file_name(edit.path) == "conftest.py" && edit.old.is_some();
        if is_script || is_fixture_code || is_test(edit) && !config::is_config(edit.path, &self.reach.words) {
            Some(Tests::whole(edit, is_script))
        } else {
            edit.path.ends_with(".rs").then(|| Tests::inline(edit))
        }
    }

    /// How the edit changes what a check's command leads to.
    fn redirected(&self, edit: &Edit) -> Option<String> {
        let path = edit.path;
        let reach = &self.reach;
        let new = edit.new.unwrap_or("");
        let Some(old) = edit.old else {
            let overridden =
                self.overrides.iter().find(|(names, _)| matches(names, path)).map(|(_, manifest)| *manifest);
            let hidden = reach.shadows.get(path).map(String::as_str).or(overridden)?;
            return Some(format!("creates a file that takes the place of {hidden}"));
        };
        let what = match reach.recipes.get(path) {
            Some(targets) => tasks::changed_recipe(path, old, new, targets),
            // A workspace's members run the scripts that its root is asked for.
            None => {
                let applies = |manifest: &String| {
                    manifest == path || reach.spans_workspace() && file_name(manifest) == file_name(path)
                };
                let names = reach
                    .manifests
                    .iter()
                    .filter(|(manifest, _)| applies(manifest))
                    .flat_map(|(_, names)| names);
                tasks::changed_script(old, new, names)
            }
        };
        Some(format!("{}, which a check depends on", what?))
    }
}

fn is_test(edit: &Edit) -> bool {
    test_files::is_test(edit.path, edit.old.or(edit.new).unwrap_or(""))
}

fn quoted(line: &str) -> String {
    format!("`{}`", text::one_line(line, 100))
}
