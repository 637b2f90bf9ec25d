//! Changes to the configuration of test runners, type checkers and linters.

use std::collections::BTreeSet;

use super::lines::{Change, is_comment};
use super::markers::is_marker;
use super::settings::{ESSENTIALS, is_neutral, lost_setting, narrows, switches_off, turns_rule_off};
use super::{disabling, quoted};
use crate::verify::toolchain::{file_name, lenient_json, matches};

/// The part of a file that configures checks.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Whole,
    /// The TOML or INI sections whose headers fit these patterns.
    Sections(&'static str),
    /// These top-level keys of a JSON object.
    Keys(&'static str),
    /// Only added lines with one of `SWITCHES`, since the file is mostly about other things.
    Switches,
}

use Part::*;

const ALWAYS: &str = "*";
pub const TYPES: &str = "tsc typecheck types svelte build";

/// File names, the part that matters, and words of which a check must have one for it to matter.
const CONFIGS: &[(&str, Part, &str)] = &[
    ("pytest.ini .pytest.ini pytest.toml .coveragerc", Whole, ALWAYS),
    (
        "jest.config.* vitest.config.* vitest.workspace.* .mocharc* ava.config.* karma.conf.* .nycrc* .c8rc*",
        Whole,
        ALWAYS,
    ),
    ("phpunit.xml* phpunit.dist.xml .rspec nextest.toml dart_test.yaml", Whole, ALWAYS),
    ("playwright.config.* cypress.config.*", Whole, "playwright cypress e2e"),
    ("tsconfig*.json jsconfig.json", Whole, TYPES),
    ("mypy.ini .mypy.ini pyrightconfig.json", Whole, "mypy pyright basedpyright"),
    (
        "eslint.config.* .eslintrc* .eslintignore biome.json* .oxlintrc.json",
        Whole,
        "lint eslint biome oxlint",
    ),
    (".prettierignore", Whole, "prettier"),
    ("ruff.toml .ruff.toml .flake8 .pylintrc", Whole, "ruff flake8 pylint"),
    ("clippy.toml .clippy.toml rustfmt.toml .rustfmt.toml", Whole, "clippy fmt"),
    (
        ".golangci.* .rubocop.yml .swiftlint.yml phpstan.neon* psalm.xml",
        Whole,
        "lint golangci rubocop swiftlint phpstan psalm",
    ),
    ("analysis_options.yaml", Whole, "analyze"),
    ("pyproject.toml", Sections("tool.pytest* tool.coverage*"), ALWAYS),
    ("pyproject.toml setup.cfg", Sections("tool.mypy* tool.pyright* mypy*"), "mypy pyright"),
    ("pyproject.toml setup.cfg tox.ini", Sections("tool.ruff* tool.pylint* flake8"), "ruff flake8 pylint"),
    (
        "pyproject.toml",
        Sections("tool.poe* tool.pdm.scripts tool.taskipy* tool.hatch.envs* tool.tox*"),
        "poe pdm task hatch tox",
    ),
    ("setup.cfg tox.ini", Sections("tool:pytest pytest testenv* coverage:*"), ALWAYS),
    ("Cargo.toml", Sections("lints* workspace.lints*"), "clippy"),
    ("Cargo.toml", Sections("test"), "cargo"),
    ("bunfig.toml", Sections("test"), ALWAYS),
    ("package.json", Keys("jest mocha ava nyc c8"), ALWAYS),
    ("package.json", Keys("eslintConfig eslintIgnore"), "lint eslint"),
    ("deno.json deno.jsonc", Keys("test lint exclude"), "deno"),
    ("Cargo.toml config.toml", Switches, "cargo"),
    (
        "pom.xml maven.config build.gradle* gradle.properties *.csproj vite.config.* next.config.* .npmrc",
        Switches,
        ALWAYS,
    ),
    ("conftest.py sitecustomize.py", Switches, ALWAYS),
];

/// The sections that a new file of this name takes the place of, by the manifest that held them.
pub const OVERRIDES: &[(&str, &str, &str)] = &[
    ("pytest.ini .pytest.ini pytest.toml", "pyproject.toml", "[tool.pytest"),
    ("pytest.ini .pytest.ini pytest.toml", "setup.cfg", "[tool:pytest"),
    ("pytest.ini .pytest.ini pytest.toml", "tox.ini", "[pytest"),
    ("mypy.ini .mypy.ini", "pyproject.toml", "[tool.mypy"),
    ("pyrightconfig.json", "pyproject.toml", "[tool.pyright"),
    ("ruff.toml .ruff.toml", "pyproject.toml", "[tool.ruff"),
];

fn parts<'a>(path: &'a str, used: &'a BTreeSet<String>) -> impl Iterator<Item = Part> + 'a {
    let is_used = |needs: &str| needs == ALWAYS || needs.split(' ').any(|word| used.contains(word));
    let is_named = move |names: &str| {
        matches(names, file_name(path))
            && (file_name(path) != "config.toml" || path.ends_with(".cargo/config.toml"))
    };
    CONFIGS
        .iter()
        .filter(move |(names, _, needs)| is_named(names) && is_used(needs))
        .map(|(_, part, _)| *part)
}

/// `used` holds the words of the commands that the checks run.
pub fn is_config(path: &str, used: &BTreeSet<String>) -> bool {
    parts(path, used).next().is_some()
}

/// What the edit does to weaken the checks.
pub fn weakened(path: &str, old: &str, new: &str, used: &BTreeSet<String>) -> Option<String> {
    parts(path, used).find_map(|part| {
        let (old, new) = (extract(old, part), extract(new, part));
        let change = Change::between(&old, &new);
        let is_ignore_list = path.ends_with("ignore");
        let added = change.added().find(|(at, line)| {
            let key = if is_ignore_list {
                "ignore"
            } else {
                change.ancestors(*at).next().map_or("", |parent| parent.text)
            };
            let skips = path.ends_with(".py")
                && (is_marker(line.text, true) && !line.text.contains("importorskip")
                    || disabling::is_exit(line.text));
            let is_about_tests = part != Switches || key.starts_with("test");
            !is_comment(line.text)
                && (skips
                    || path.contains("eslint") && turns_rule_off(line.text)
                    || switches_off(line.text, key)
                    || is_about_tests && !is_neutral(line.text, key) && narrows(line.text, key, &change, *at))
        });
        if let Some((_, line)) = added {
            return Some(format!("adds a setting that may narrow the checks: {}", quoted(line.text)));
        }
        let lost = match part {
            Switches => ESSENTIALS.iter().copied().find(|word| old.contains(word) && !new.contains(word))?,
            _ => lost_setting(&change).filter(|_| !is_ignore_list)?,
        };
        Some(format!("removes or changes a setting of the checks: {}", quoted(lost)))
    })
}

fn extract(text: &str, part: Part) -> String {
    match part {
        Sections(headers) => {
            let mut is_inside = false;
            let inside = |line: &&str| {
                if line.starts_with('[') {
                    is_inside = matches(headers, line.trim().trim_matches(['[', ']']));
                }
                is_inside
            };
            text.lines().filter(inside).collect::<Vec<_>>().join("\n")
        }
        Keys(keys) => {
            let object = lenient_json(text);
            keys.split(' ').filter_map(|key| Some(format!("{key}: {:#}\n", object.get(key)?))).collect()
        }
        Whole | Switches => text.to_owned(),
    }
}
