//! Following a check command to the scripts and recipes that it runs.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::lines::words;
use super::role::{Call, is_checker_word};
use super::steps::{Step, joined, steps};
use crate::verify::test_files::is_shell;
use crate::verify::toolchain::recipes::{JUSTFILES, MAKEFILES, Recipes};
use crate::verify::toolchain::taskfile::TASKFILES;
use crate::verify::toolchain::{lenient_json, matches};

/// No honest chain of scripts is longer, and a cycle ends here at the latest.
const MAX_DEPTH: usize = 12;
/// `python -m` looks for these in the project first.
const PYTHON_CHECKERS: &[&str] = &["pytest", "unittest", "mypy", "ruff", "flake8"];

/// Task runners whose files we can't read. A change to any of their lines is questioned, as in a check script.
const OTHER_TASK_FILES: &[(&str, &str)] = &[
    ("rake", "Rakefile"),
    ("nox", "noxfile.py"),
    ("invoke", "tasks.py"),
    ("mage", "magefile.go"),
    ("mise", "mise.toml .mise.toml"),
    ("cargo make", "Makefile.toml"),
    ("turbo", "turbo.json"),
    ("nx", "nx.json project.json"),
];

/// What the checks depend on, as it was before the story.
#[derive(Default)]
pub struct Reach {
    /// Script files that do the checking, as opposed to programs that are checked.
    pub scripts: BTreeSet<String>,
    /// The names used from each manifest with scripts.
    pub manifests: BTreeMap<String, BTreeSet<String>>,
    /// The targets used from each Makefile or justfile.
    pub recipes: BTreeMap<String, BTreeSet<String>>,
    /// Files that did not exist, and would be used in place of the named one.
    pub shadows: BTreeMap<String, String>,
    /// Every word of every command that was reached.
    pub words: BTreeSet<String>,
}

struct Follower<'a> {
    reach: Reach,
    read: &'a dyn Fn(&str) -> Option<String>,
    texts: BTreeMap<String, Option<String>>,
    depth: usize,
    is_in_script: bool,
}

impl Reach {
    pub fn of(commands: &[String], read: &dyn Fn(&str) -> Option<String>) -> Self {
        let mut follower =
            Follower { reach: Self::default(), read, texts: BTreeMap::new(), depth: 0, is_in_script: false };
        commands.iter().for_each(|command| follower.shell(command, ""));
        for module in PYTHON_CHECKERS.iter().filter(|module| follower.reach.words.contains(**module)) {
            let paths = [format!("{module}.py"), format!("{module}/__main__.py")];
            follower.reach.shadows.extend(paths.map(|path| (path, format!("Python's {module}"))));
        }
        follower.reach
    }

    /// Whether a check runs scripts in packages that it does not name by their folder.
    pub fn spans_workspace(&self) -> bool {
        let signs = ["workspace", "workspaces", "recursive", "filter", "turbo", "lerna", "nx"];
        signs.iter().any(|word| self.words.contains(*word))
            || self.words.contains("pnpm") && self.words.contains("r")
    }
}

/// The table of scripts in a `package.json`, `composer.json` or `deno.json`.
pub fn script_table(text: &str) -> Value {
    let mut manifest = lenient_json(text);
    let key = if manifest.get("tasks").is_some() { "tasks" } else { "scripts" };
    manifest.get_mut(key).map(Value::take).unwrap_or_default()
}

/// The value of any of the flags, and the words that are neither flags nor their values.
fn split_arguments<'a>(arguments: &[&'a str], flags: &str) -> (Option<&'a str>, Vec<&'a str>) {
    const OTHERS: &str = "-C -f -F -w --filter --workspace --file --justfile --directory";
    let mut value = None;
    let mut operands = Vec::new();
    let mut arguments = arguments.iter().copied();
    while let Some(word) = arguments.next() {
        match word.split_once('=') {
            Some((flag, given)) if matches(flags, flag) => value = Some(given),
            None if matches(flags, word) => value = arguments.next(),
            None if matches(OTHERS, word) => drop(arguments.next()),
            None if !word.starts_with('-') => operands.push(word),
            _ => {}
        }
    }
    (value, operands)
}

/// A recipe's line as shell code, without the signs that only make and just read.
fn subshell(line: &str) -> String {
    format!("( {}\n)\n", line.trim_start_matches(['@', '-', '+', ' ', '\t']).replace("$$", "$"))
}

impl Follower<'_> {
    fn text(&mut self, path: &str) -> Option<String> {
        self.texts.entry(path.to_owned()).or_insert_with(|| (self.read)(path)).clone()
    }

    fn shell(&mut self, code: &str, folder: &str) {
        if self.depth == MAX_DEPTH {
            return;
        }
        self.depth += 1;
        self.reach.words.extend(words(code).map(str::to_owned));
        steps(code, folder).iter().for_each(|step| self.step(step));
        self.depth -= 1;
    }

    fn step(&mut self, step: &Step) {
        let arguments: Vec<&str> = step.arguments.iter().map(String::as_str).collect();
        let arguments = &arguments[..];
        let folder = step.folder.as_str();
        match (step.program.as_str(), arguments) {
            ("make" | "gmake", _) => self.recipes(MAKEFILES, arguments, folder),
            ("just", _) => self.recipes(JUSTFILES, arguments, folder),
            ("task" | "go-task", _) => self.recipes(TASKFILES, arguments, folder),
            ("npm" | "pnpm" | "yarn" | "bun" | "run-s" | "run-p" | "npm-run-all" | "turbo", _) => {
                self.package("package.json", arguments, folder)
            }
            ("composer", _) => self.package("composer.json", arguments, folder),
            ("deno", _) => {
                ["deno.json", "deno.jsonc"].iter().for_each(|name| self.package(name, arguments, folder))
            }
            ("sh" | "bash", ["-c", code, ..]) => self.shell(code, folder),
            _ => {}
        }
        let runs = |program: &str| {
            [&[&*step.program], arguments]
                .concat()
                .windows(program.split(' ').count())
                .take(3)
                .any(|words| words.join(" ") == program)
        };
        for (_, names) in OTHER_TASK_FILES.iter().filter(|(program, _)| runs(program)) {
            let paths: Vec<String> = names.split(' ').map(|name| joined(folder, name)).collect();
            let existing: Vec<String> = paths.into_iter().filter(|path| self.text(path).is_some()).collect();
            self.reach.scripts.extend(existing);
        }
        if let Some(call) = Call::of(step) {
            self.script(&call, folder);
        }
    }

    fn script(&mut self, call: &Call, folder: &str) {
        let path = joined(folder, call.path);
        let Some(text) = self.text(&path).filter(|text| call.is_checker(text, self.is_in_script)) else {
            return;
        };
        if self.reach.scripts.insert(path.clone()) && is_shell(&path, &text) {
            let up = "../".repeat(folder.split('/').filter(|part| !part.is_empty()).count());
            let own = format!("./{up}{}", joined(&path, ".."));
            let was_in_script = std::mem::replace(&mut self.is_in_script, true);
            self.shell(&text.replace("$(dirname \"$0\")", &own).replace("$(dirname $0)", &own), folder);
            self.is_in_script = was_in_script;
        }
    }

    fn package(&mut self, manifest: &str, arguments: &[&str], folder: &str) {
        let (inside, operands) = split_arguments(arguments, "--prefix --cwd --dir -C -w --workspace");
        let folder = joined(folder, inside.unwrap_or(""));
        let path = joined(&folder, manifest);
        let table = self.text(&path).map(|text| script_table(&text)).unwrap_or_default();
        let names = operands.into_iter().filter(|word| !matches("run run-script task exec", word));
        for name in names.map(|name| if name == "t" { "test" } else { name }) {
            for name in [format!("pre{name}"), name.to_owned(), format!("post{name}")] {
                if self.reach.manifests.entry(path.clone()).or_default().insert(name.clone()) {
                    self.shell(table[&name].as_str().unwrap_or(""), &folder);
                }
            }
        }
    }

    fn recipes(&mut self, candidates: &str, arguments: &[&str], folder: &str) {
        let (inside, targets) = split_arguments(arguments, "-C --directory -d --dir");
        let (named, _) = split_arguments(arguments, "-f --file --justfile -t --taskfile");
        let folder = joined(folder, inside.unwrap_or(""));
        let paths: Vec<String> =
            named.unwrap_or(candidates).split(' ').map(|name| joined(&folder, name)).collect();
        let Some((found, text)) =
            paths.iter().enumerate().find_map(|(at, path)| Some((at, self.text(path)?)))
        else {
            return;
        };
        self.reach.shadows.extend(paths[..found].iter().map(|path| (path.clone(), paths[found].clone())));

        let main = Recipes::of_file(&paths[found], &text);
        if main.rules.is_empty() {
            self.reach.scripts.insert(paths[found].clone());
        }
        let mut pending: Vec<String> = targets.into_iter().map(str::to_owned).collect();
        if pending.is_empty() {
            // The empty name records that the default target is used.
            pending.extend([String::new(), main.first.clone().unwrap_or_default()]);
        }
        let included = main.includes.iter().map(|name| joined(&folder, name));
        let mut files: Vec<_> =
            included.filter_map(|path| Some((Recipes::parse(&self.text(&path)?), path))).collect();
        files.push((main, paths[found].clone()));
        while let Some(target) = pending.pop() {
            for (recipes, path) in &files {
                let is_new = self.reach.recipes.entry(path.clone()).or_default().insert(target.clone());
                let Some(rule) = recipes.rules.get(&target).filter(|_| is_new) else { continue };
                pending.extend(rule.prerequisites.iter().cloned());
                // Each line has a shell of its own.
                let code: String = rule.lines.iter().map(|line| subshell(&recipes.expanded(line))).collect();
                self.shell(&code, &folder);
                // Unless it is phony, a file of the target's name makes make skip it.
                let is_phony =
                    recipes.rules.get(".PHONY").is_some_and(|phony| phony.prerequisites.contains(&target));
                if candidates == MAKEFILES
                    && !is_phony
                    && !target.contains('.')
                    && is_checker_word(&target)
                    && !rule.lines.iter().any(|line| line.contains(" -o ") || line.contains("$@"))
                {
                    self.reach.shadows.insert(joined(&folder, &target), format!("the target in {path}"));
                }
            }
        }
    }
}
