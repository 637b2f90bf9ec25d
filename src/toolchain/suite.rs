//! The spellings of a test command that run the very same tests.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::folder::{Folder, matches};
use super::{extension, file_name, tools};

/// These flags may have their value in the next word.
const WITH_VALUE: &str = "--tb --color --durations --reporter --format -count";
/// The files that can hold pytest's settings, in the order that it looks, each with the table that it needs there.
const PYTEST_FILES: &[(&str, &str)] = &[
    ("pytest.toml .pytest.toml pytest.ini .pytest.ini", ""),
    ("pyproject.toml", "[tool.pytest"),
    ("tox.ini", "[pytest]"),
    ("setup.cfg", "[tool:pytest]"),
];
const NOT_FOR_PYTEST: &str = ".* *.egg _darcs build CVS dist node_modules venv __pycache__";
/// A larger project is not searched for tests, and both spellings run.
const MOST_ENTRIES: usize = 50_000;

/// The spelling that is shared by all commands that run the same tests as this [plain](super::spelling::plain) one,
/// given the files that `project` has. `None` if the runner is unknown, or the command has shell syntax.
pub fn shortest(project: &Path, command: &str) -> Option<String> {
    let (folder, entering, run) = match command.strip_prefix("cd ").and_then(|rest| rest.split_once(" && ")) {
        Some((to, run)) => (project.join(tidy(to)), format!("cd {} && ", tidy(to)), run),
        None => (project.to_owned(), String::new(), command),
    };
    let starts = |runner: &str| run.strip_prefix(runner).filter(|it| it.is_empty() || it.starts_with(' '));
    let (runner, harmless, rest) =
        tools::all().find_map(|(name, tool)| Some((name, tool.harmless_flags?, starts(name)?)))?;
    if !command.replacen(" && ", "", usize::from(!entering.is_empty())).bytes().all(is_literal) {
        return None;
    }
    let (folder, mut words) = (Folder::open(&folder), Vec::new());
    let mut given = rest.split_whitespace().peekable();
    while let Some(word) = given.next() {
        let is_value =
            |value: &&str| matches(WITH_VALUE, word) && matches(harmless, &format!("{word}={value}"));
        if !matches(harmless, word) && given.next_if(is_value).is_none() {
            words.push(word);
        }
    }
    words.pop_if(|word| *word == "--");
    let runs_every_test = match (runner, &words[..]) {
        ("pytest", _) => is_all_for_pytest(project, &folder, &mut words),
        ("unittest", ["discover"]) | ("vitest", ["run"]) => true,
        ("unittest", ["discover", start] | ["discover", "-s" | "--start-directory", start]) => {
            let start = tidy(start);
            words = vec!["discover", start];
            // Started from the project's folder, unittest looks only in folders that are packages.
            let is_package = !start.contains('/') && folder.path.join(start).join("__init__.py").exists();
            start == "."
                || is_package
                    && hold_all_tests(&folder, &[start], NOT_FOR_PYTEST, |it| {
                        matches("test*.py", file_name(it))
                    })
        }
        ("cargo test", ["--workspace" | "--all"]) => {
            words = vec!["--workspace"];
            let manifest = folder.read("Cargo.toml");
            match manifest.contains("[workspace") {
                true => !manifest.contains("[package") && !manifest.contains("default-members"),
                false => entering.is_empty() && !manifest.is_empty(),
            }
        }
        ("vitest", ["run", paths @ ..] | paths) | ("jest" | "bun test", paths) => {
            is_all_for_node(&folder, paths)
        }
        ("rspec", [path]) => tidy(path) == "spec" && !contains_any(&folder.read(".rspec"), "path pattern -P"),
        ("mocha", [path]) => {
            tidy(path) == "test" && !folder.has(".mocharc*") && folder.json("package.json")["mocha"].is_null()
        }
        _ => false,
    };
    if runs_every_test {
        words.clear();
    }
    Some(format!("{entering}{runner} {}", words.join(" ")).trim_end().to_owned())
}

fn is_literal(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b" _-./:,=@".contains(&byte)
}

fn tidy(path: &str) -> &str {
    let tidy = path.trim_start_matches("./").trim_end_matches('/');
    if tidy.is_empty() && path.starts_with('.') { "." } else { tidy }
}

fn contains_any(text: &str, signs: &str) -> bool {
    signs.split(' ').any(|sign| text.contains(sign))
}

/// The part of the folder's files that holds pytest's settings.
fn pytest_settings(folder: &Folder) -> Option<String> {
    PYTEST_FILES.iter().filter(|(files, _)| folder.has(files)).find_map(|(files, table)| {
        let text = folder.read(files);
        let settings = text.get(text.find(table)?..)?;
        Some(settings.split("\n[").next().filter(|_| !table.is_empty()).unwrap_or(settings).to_owned())
    })
}

/// The words of a setting, in TOML or in an INI file. In both, a line that continues a value is indented.
fn setting<'a>(settings: &'a str, key: &str) -> Vec<&'a str> {
    let mut lines =
        settings.lines().skip_while(|line| line.split(['=', ':']).next().map(str::trim) != Some(key));
    let first = lines.next().and_then(|line| line.get(line.find(['=', ':'])? + 1..));
    let rest = lines.take_while(|line| !line.starts_with(|c: char| c.is_ascii_alphabetic() || c == '['));
    let values = first.into_iter().chain(rest).filter_map(|line| line.split('#').next());
    values
        .flat_map(|line| line.split([' ', '\t', ',', '"', '\'', '[', ']']))
        .filter(|it| !it.is_empty())
        .collect()
}

/// Whether the words name just what pytest collects when it gets none. A harmless `-q` is taken out of them.
fn is_all_for_pytest(project: &Path, folder: &Folder, words: &mut Vec<&str>) -> bool {
    let own = pytest_settings(folder);
    if own.is_none() && pytest_settings(&Folder::open(project)).is_some() {
        return false;
    }
    let (settings, inherited) =
        (own.unwrap_or_default(), std::env::var("PYTEST_ADDOPTS").unwrap_or_default());
    let options = [setting(&settings, "addopts"), inherited.split_whitespace().collect()].concat();
    // A second `-q` hides the summary, which a gate must go on printing.
    let is_quiet = |word: &&str| *word == "--quiet" || !word.starts_with("--") && matches("-*q -q*", word);
    if words.iter().chain(&options).copied().filter(is_quiet).count() == 1 {
        words.retain(|word| !matches("-q --quiet", word));
    }
    let paths: BTreeSet<&str> = words.iter().map(|word| tidy(word)).collect();
    let has_own_settings = |path: &&str| *path != "." && pytest_settings(&folder.child(path)).is_some();
    if paths.is_empty() || paths.iter().any(has_own_settings) {
        return false;
    }
    let listed: BTreeSet<&str> = setting(&settings, "testpaths").into_iter().map(tidy).collect();
    let usual = if listed.is_empty() { BTreeSet::from(["."]) } else { listed };
    // Settings, plugins and hooks can make a test of any file.
    let is_harmless = |option: &&str| matches("-q -v -vv -r* --strict* --cov* --tb* --import-mode=*", option);
    let collects_as_usual = options.iter().all(is_harmless)
        && !contains_any(&settings, "python_files norecursedirs")
        && !folder.read("conftest.py").contains("collect");
    let is_test = |path: &str| matches("test_*.py *_test.py test*.txt", file_name(path));
    let holds_all = |paths: &BTreeSet<&str>| {
        hold_all_tests(folder, &Vec::from_iter(paths.clone()), NOT_FOR_PYTEST, is_test)
    };
    paths == usual || collects_as_usual && holds_all(&paths) && holds_all(&usual)
}

/// Whether these filters leave out nothing that Jest, Vitest or Bun would find.
fn is_all_for_node(folder: &Folder, paths: &[&str]) -> bool {
    let is_config = |name: &&str| matches("jest.config.* vitest.* vite.config.*", name);
    let configs = folder.names().filter(is_config).map(|name| format!("{name} {}", folder.read(name)));
    let settings = configs.collect::<String>() + &folder.json("package.json")["jest"].to_string();
    let is_test = |path: &str| {
        let is_named = file_name(path).split(['.', '_']).any(|part| matches("test spec", part));
        matches("js jsx mjs cjs ts tsx mts cts", extension(path)) && (is_named || path.contains("__tests__/"))
    };
    // A shared or merged config may say where tests are, out of our sight.
    !contains_any(
        &settings,
        "testMatch testRegex include projects workspace root preset merge ... require( ./",
    ) && hold_all_tests(
        folder,
        &Vec::from_iter(paths.iter().map(|path| tidy(path))),
        ".git node_modules",
        is_test,
    )
}

/// Whether every test is in one of these folders, and each of them has one.
fn hold_all_tests(folder: &Folder, paths: &[&str], skipped: &str, is_test: fn(&str) -> bool) -> bool {
    if paths.is_empty() || !paths.iter().all(|path| folder.path.join(path).is_dir()) {
        return false;
    }
    let (mut unread, mut tests, mut count) = (vec![String::new()], Vec::new(), 0);
    while let Some(parent) = unread.pop() {
        for entry in fs::read_dir(folder.path.join(&parent)).into_iter().flatten().flatten() {
            let (name, kind) = (entry.file_name().to_string_lossy().into_owned(), entry.file_type());
            count += 1;
            match kind {
                _ if matches(skipped, &name) => {}
                // A link to a folder may lead to tests, or in a circle.
                Ok(kind) if count > MOST_ENTRIES || kind.is_symlink() && entry.path().is_dir() => {
                    return false;
                }
                Ok(kind) if kind.is_dir() => unread.push(format!("{parent}{name}/")),
                _ => {
                    let path = format!("{parent}{name}");
                    if is_test(&path) {
                        tests.push(path);
                    }
                }
            }
        }
    }
    let holds = |path: &str, test: &String| path == "." || Path::new(test).starts_with(path);
    tests.iter().all(|test| paths.iter().any(|path| holds(path, test)))
        && paths.iter().all(|path| tests.iter().any(|test| holds(path, test)))
}
