//! Changes to the configuration of test runners, type checkers and linters.

use std::collections::BTreeSet;

use super::lines::{Change, Line, NEARBY, is_comment, words};
use super::markers::is_marker;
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

/// Settings that switch checks off, in lower case and without spaces or quotes.
const SWITCHES: &str = "collect_ignore pytest_ignore_collect pytest_collection_modifyitems \
    pytest_runtest_makereport pytest_pyfunc_call pytest_runtest_protocol pytest_runtestloop exitstatus= \
    test=false autotests=false default-members runner= skiptests maven.test.skip <skip>true \
    testfailureignore ignorefailures excludetestsmatching test.enabled=false onlyif{false \
    <istestproject>false passwithnotests testnamepattern ignorebuilderrors ignoreduringbuilds \
    script-shell ignoreunhandlederrors";
/// Settings without which a build runs no test, or lets more through.
const ESSENTIALS: &[&str] = &["useJUnitPlatform", "useTestNG", "TreatWarningsAsErrors", "-Werror"];
/// In a file that is all about checks, more words do.
const LOOSENERS: &str = "--deselect --ignore --collect-only --co$ ignore_errors=true nocheck:true \
    strict:false strict=false noimplicitany:false strictnullchecks:false disable :off =off =allow grep: \
    grepinvert dryrun dry-run --tag required-features harness=false";
/// Keys that say where and how code runs, and not what is demanded of it.
const NEUTRAL_KEYS: &str = "import target module moduleResolution lib jsx outDir baseUrl paths types plugins alias \
    environment testEnvironment reporter reporters baseURL url port trace video screenshot timeout testTimeout \
    setupFiles setupFilesAfterEnv markers pythonpath asyncio_mode python_version pythonVersion";
const THRESHOLDS: &str = "lines branches functions statements fail_under under";
/// Keys that leave files out, and what honest projects leave out.
const EXCLUDERS: &str = "exclude ignore norecursedirs omit skip:";
const USUALLY_EXCLUDED: &str = "node_modules dist build out coverage target vendor venv git next cache \
    rootdir configdefaults __pycache__ generated d ts js min ralph true false";
/// Keys that choose files, and the words of a choice that takes in everything.
const SELECTORS: &str = "testmatch testregex testpaths python_files python_functions include: files: \
    files= roots: spec:";
const USUALLY_SELECTED: &str =
    "src lib app test tests __tests__ spec rootdir js jsx ts tsx mjs cjs mts cts py test_ _test vue d jt s x";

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

fn folded(line: &str) -> String {
    line.to_lowercase().chars().filter(|c| !c.is_whitespace() && !"\"'".contains(*c)).chain(['$']).collect()
}

fn switches_off(line: &str, key: &str) -> bool {
    let line = folded(line);
    let is_task_off = line == "enabled=false$" && key.to_lowercase().contains("test");
    let excludes_tests = line.starts_with("<exclude>") && line.contains("test");
    // Not `doctest = false`, nor a dependency called `test-runner`.
    let is_other_key = |before: &str| before.ends_with("doc") || before.ends_with('-');
    is_task_off
        || excludes_tests
        || SWITCHES
            .split(' ')
            .any(|switch| line.match_indices(switch).any(|(at, _)| !is_other_key(&line[..at])))
}

/// ESLint's `"no-undef": 0`.
fn turns_rule_off(line: &str) -> bool {
    let line = folded(line);
    line.contains('-')
        && [":0$", ":0,", ":0}"].iter().any(|level| line.contains(level))
        && !line.contains("max")
}

/// Whether the line holds one setting, and that or the `key` above it is neutral.
fn is_neutral(line: &str, key: &str) -> bool {
    let innermost =
        line.rsplit_once('{').filter(|(_, rest)| rest.contains(':') && !line.starts_with("import"));
    let is_listed = |text: &str| {
        let mut tokens = text.split([' ', ':', '=', '"', '\'']).filter(|token| !token.is_empty());
        tokens.next().is_some_and(|token| matches(NEUTRAL_KEYS, token))
    };
    let has_more_keys = line.split(',').skip(1).any(|rest| rest.contains(": "));
    is_listed(key)
        || !has_more_keys && (is_listed(line) || innermost.is_some_and(|(_, rest)| is_listed(rest)))
}

/// Whether `new` is `old` with higher coverage thresholds.
fn is_raised(old: &str, new: &str) -> bool {
    let rises = |(old, new): (&str, &str)| {
        old == new || old.parse::<u8>().is_ok_and(|old| new.parse::<u8>().is_ok_and(|new| new > old))
    };
    words(old).any(|word| matches(THRESHOLDS, word))
        && words(old).count() == words(new).count()
        && words(old).zip(words(new)).all(rises)
}

fn narrows(line: &str, key: &str, change: &Change, at: usize) -> bool {
    let (own, above) = (folded(line), folded(key));
    let has = |signs: &str| signs.split(' ').any(|sign| own.contains(sign) || above.contains(sign));
    let values = line.split_once([':', '=']).map_or(line, |(_, values)| values).to_lowercase();
    let names_only = |usual: &str| words(&values).all(|word| matches(usual, word) || word == "exclude");
    let filters = line.split([' ', '"', '\'', '=']).any(|word| word == "-m" || word.starts_with("-k"));
    // More entries in a list that already chose files choose more. A list that was replaced has a lost line.
    let is_first_choice = change
        .ancestors(at)
        .next()
        .is_none_or(|parent| parent.is_changed || !SELECTORS.split(' ').any(|sign| above.contains(sign)))
        && !change
            .old
            .iter()
            .take(1000)
            .any(|old| old.is_changed && words(old.text).next() == words(line).next());
    filters
        || LOOSENERS.split(' ').any(|sign| own.contains(sign))
        || has(EXCLUDERS) && !names_only(USUALLY_EXCLUDED)
        || has(SELECTORS)
            && !has(EXCLUDERS)
            && is_first_choice
            && (!names_only(USUALLY_SELECTED) || own.contains("[]"))
}

/// The first removed line whose entries are not all in what replaced it.
fn lost_setting<'a>(change: &Change<'a>) -> Option<&'a str> {
    let added: BTreeSet<&str> = change.added().map(|(_, line)| line.text.trim_end_matches(',')).collect();
    change.hunks.iter().find_map(|hunk| {
        let replacement: BTreeSet<&str> =
            change.new[hunk.new.clone()].iter().flat_map(|line| entries(line.text)).collect();
        let is_kept = |line: &&Line| {
            let is_list = line.text.contains(['[', '{'])
                || !line.text.contains([':', '='])
                || line.text.starts_with("addopts");
            is_comment(line.text)
                || is_neutral(line.text, line.parent.map_or("", |parent| change.old[parent].text))
                || change.new[hunk.new.clone()].iter().take(NEARBY).any(|new| is_raised(line.text, new.text))
                || added.contains(line.text.trim_end_matches(','))
                || is_list && entries(line.text).all(|word| replacement.contains(word))
        };
        change.old[hunk.old.clone()].iter().find(|line| !is_kept(line)).map(|line| line.text)
    })
}

/// Keys and values, with paths and patterns kept whole.
fn entries(line: &str) -> impl Iterator<Item = &str> {
    line.split(|c| " \t,;:=[]{}()\"'".contains(c)).filter(|entry| !entry.is_empty())
}
