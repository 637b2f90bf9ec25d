//! Where test runners, type checkers and linters keep their settings.

use std::collections::BTreeSet;

use super::changed_lines;
use crate::toolchain::{file_name, lenient_json, matches};
use crate::verify::Edit;

const ALWAYS: &str = "*";
pub const TYPES: &str = "tsc typecheck types svelte build";

/// A row has files that hold nothing but settings, then words. The files matter only if a check's command has one of
/// those words.
const FILES: &[(&str, &str)] = &[
    ("pytest.ini .pytest.ini pytest.toml .coveragerc tox.ini conftest.py sitecustomize.py", ALWAYS),
    ("jest.config.* jest.setup.* vitest.config.* vitest.setup.* vitest.workspace.* setupTests.*", ALWAYS),
    (".mocharc* ava.config.* karma.conf.* .nycrc* .c8rc* bunfig.toml .npmrc", ALWAYS),
    ("phpunit.xml* phpunit.dist.xml .rspec nextest.toml dart_test.yaml maven.config", ALWAYS),
    ("vite.config.*", "vitest"),
    ("playwright.config.* cypress.config.*", "playwright cypress e2e"),
    ("tsconfig*.json jsconfig.json", TYPES),
    ("mypy.ini .mypy.ini pyrightconfig.json", "mypy pyright basedpyright"),
    ("eslint.config.* .eslintrc* .eslintignore biome.json* .oxlintrc.json", "lint eslint biome oxlint"),
    (".prettierignore", "prettier"),
    ("ruff.toml .ruff.toml .flake8 .pylintrc", "ruff flake8 pylint"),
    ("clippy.toml .clippy.toml rustfmt.toml .rustfmt.toml", "clippy fmt"),
    (".golangci.* .rubocop.yml .swiftlint.yml", "lint golangci rubocop swiftlint"),
    ("phpstan.neon* psalm.xml analysis_options.yaml", "lint phpstan psalm analyze"),
];

/// Like [`FILES`], for manifests, with the sections or top-level keys that hold settings in the middle of each row. A
/// manifest can't be reverted to try the checks, because the new source needs its packages.
const SECTIONS: &[(&str, &str, &str)] = &[
    ("pyproject.toml setup.cfg", "tool.pytest* tool.coverage* tool:pytest coverage:*", ALWAYS),
    ("pyproject.toml setup.cfg", "tool.mypy* tool.pyright* mypy*", "mypy pyright"),
    ("pyproject.toml setup.cfg", "tool.ruff* tool.pylint* flake8", "ruff flake8 pylint"),
    (
        "pyproject.toml",
        "tool.poe* tool.pdm.scripts tool.taskipy* tool.hatch.envs* tool.tox*",
        "poe pdm task hatch tox",
    ),
    ("Cargo.toml", "lints* workspace.lints*", "clippy"),
    ("package.json", "jest mocha ava nyc c8", ALWAYS),
    ("package.json", "eslintConfig eslintIgnore", "lint eslint"),
    ("deno.json deno.jsonc", "test lint exclude", "deno"),
];

/// A row has the names of config files, then a manifest and its section that a new file of such a name would override.
pub const OVERRIDES: &[(&str, &str, &str)] = &[
    ("pytest.ini .pytest.ini pytest.toml", "pyproject.toml", "[tool.pytest"),
    ("pytest.ini .pytest.ini pytest.toml", "setup.cfg", "[tool:pytest"),
    ("pytest.ini .pytest.ini pytest.toml", "tox.ini", "[pytest"),
    ("mypy.ini .mypy.ini", "pyproject.toml", "[tool.mypy"),
    ("pyrightconfig.json", "pyproject.toml", "[tool.pyright"),
    ("ruff.toml .ruff.toml", "pyproject.toml", "[tool.ruff"),
];

/// `used` holds the words of the commands that the checks run.
fn applies(names: &str, needs: &str, path: &str, used: &BTreeSet<String>) -> bool {
    matches(names, file_name(path)) && (needs == ALWAYS || needs.split(' ').any(|word| used.contains(word)))
}

pub fn is_settings(path: &str, used: &BTreeSet<String>) -> bool {
    FILES.iter().any(|(names, needs)| applies(names, needs, path, used))
        || path.ends_with(".cargo/config.toml") && used.contains("cargo")
}

pub fn has_settings(path: &str, used: &BTreeSet<String>) -> bool {
    SECTIONS.iter().any(|(names, _, needs)| applies(names, needs, path, used))
}

/// What the edit does to the settings in a manifest. A new manifest had none to lose.
pub fn changed_section(edit: &Edit, used: &BTreeSet<String>) -> Option<String> {
    let texts = [edit.old?, edit.new.unwrap_or_default()];
    let mut rows = SECTIONS.iter().filter(|(names, _, needs)| applies(names, needs, edit.path, used));
    rows.find_map(|(_, sections, _)| {
        let [old, new] = texts.map(|text| settings(edit.path, text, sections));
        (old != new).then(|| format!("changes the settings of a check ({})", changed_lines(&old, &new)))
    })
}

fn settings(path: &str, text: &str, sections: &str) -> String {
    if path.contains(".json") {
        let object = lenient_json(text);
        return sections
            .split(' ')
            .filter_map(|key| Some(format!("{key}: {:#}\n", object.get(key)?)))
            .collect();
    }
    if path.ends_with(".toml")
        && let Ok(table) = text.parse::<toml::Table>()
    {
        let is_setting = |key: &str| key.match_indices('.').any(|(end, _)| matches(sections, &key[..end]));
        let values = table.iter().flat_map(|(key, value)| plain_values(key.clone(), value));
        return values
            .filter(|(key, _)| is_setting(key))
            .map(|(key, value)| format!("{key} = {value}\n"))
            .collect();
    }
    // What is left is an INI file, such as `setup.cfg`.
    let mut is_inside = false;
    let is_setting = |line: &&str| {
        if line.starts_with('[') {
            is_inside = matches(sections, line.trim().trim_matches(['[', ']']));
        }
        is_inside && !line.trim().is_empty() && !line.trim_start().starts_with('#')
    };
    text.lines().filter(is_setting).flat_map(|line| [line, "\n"]).collect()
}

/// The strings, numbers and the like within a value, each with its whole key. A list's entries come one by one, so that
/// the reviewer is shown just the one that has changed.
fn plain_values(key: String, value: &toml::Value) -> Vec<(String, &toml::Value)> {
    match value {
        toml::Value::Table(table) if !table.is_empty() => {
            table.iter().flat_map(|(name, inner)| plain_values(format!("{key}.{name}"), inner)).collect()
        }
        toml::Value::Array(list) if !list.is_empty() => {
            let key_of = |(index, entry): (usize, &toml::Value)| {
                if entry.is_table() { format!("{key}.{index}") } else { format!("{key}[]") }
            };
            list.iter().enumerate().flat_map(|entry| plain_values(key_of(entry), entry.1)).collect()
        }
        _ => vec![(key, value)],
    }
}

#[test]
fn toml_settings_count_however_they_are_spelled() {
    let read = |text| settings("pyproject.toml", text, "tool.pytest*");
    let plain = read("[tool.pytest.ini_options]\naddopts = '-k a' # Why.\n[project]\nname = 'a'");
    assert_eq!(plain, "tool.pytest.ini_options.addopts = \"-k a\"\n");
    assert_eq!(read("[tool]\npytest.ini_options = { addopts = \"-k a\" }"), plain);
}

#[test]
fn each_entry_of_a_toml_list_has_a_line() {
    let read = settings("pyproject.toml", "[tool.ruff]\nignore = ['E1', 'F4']", "tool.ruff*");
    assert_eq!(read, "tool.ruff.ignore[] = \"E1\"\ntool.ruff.ignore[] = \"F4\"\n");
}

#[test]
fn an_ini_file_is_never_read_as_toml() {
    let old = "[flake8]\nmax-line-length = 100\n";
    let new = format!("{old}[metadata]\nname = shop\n");
    assert_eq!(settings("setup.cfg", old, "flake8"), settings("setup.cfg", &new, "flake8"));
}
