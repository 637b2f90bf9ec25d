//! Following a check command to the scripts and recipes that it runs.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::lines::words;
use super::suite::is_shell;
use crate::verify::toolchain::recipes::{JUSTFILES, MAKEFILES, Recipes};
use crate::verify::toolchain::{file_name, lenient_json, matches};

/// No honest chain of scripts is longer, and a cycle ends here at the latest.
const MAX_DEPTH: usize = 12;
const PREFIXES: &str = "! if then do else exec time env command nice timeout cross-env npx bunx uv poetry \
    pdm pipenv bundle run xvfb-run";
const INTERPRETERS: &str = "sh bash zsh dash python python3* node ruby php perl tsx ts-node pwsh deno bun";
const CHECKER_WORDS: &str = "test* *test *tests check* *check verif* validat* lint* ci smoke gate* assert* \
    accept* spec e2e qa grade* judge*";
const TOOL_FOLDERS: &str = "scripts script ci .ci hack tools checks .github";
const ASSERTIONS: &[&str] =
    &["grep -", "test -", "test \"", "[ -", "cmp ", "diff ", "pytest", " test", "assert"];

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
}

impl Reach {
    pub fn of(commands: &[String], read: &dyn Fn(&str) -> Option<String>) -> Self {
        let mut follower = Follower { reach: Self::default(), read, texts: BTreeMap::new(), depth: 0 };
        commands.iter().for_each(|command| follower.shell(command, ""));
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

/// `path` seen from `folder`, without `.` and needless `..`.
fn joined(folder: &str, path: &str) -> String {
    let mut parts: Vec<&str> = Vec::new();
    for part in folder.split('/').chain(path.split('/')).filter(|part| !matches!(*part, "" | ".")) {
        if part != ".." || parts.pop_if(|last| *last != "..").is_none() {
            parts.push(part);
        }
    }
    parts.join("/")
}

/// The value of any of the flags, and the words that are neither flags nor their values.
fn split_arguments<'a>(arguments: &[&'a str], flags: &str) -> (Option<&'a str>, Vec<&'a str>) {
    const OTHERS: &str = "-C -f -F -w --filter --workspace --file --justfile --directory";
    let (mut value, mut operands) = (None, Vec::new());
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
        let code =
            code.replace("$(MAKE)", "make").replace("\\\n", " ").replace("||", ";").replace("2>&1", "");
        let mut folders = vec![folder.to_owned()];
        let mut is_captured = false;
        for piece in code.split_inclusive(['&', ';', '|', '\n', '(', ')', '`']) {
            let step = piece
                .trim_end_matches(['&', ';', '|', '\n', '(', ')', '`'])
                .trim()
                .trim_start_matches(['@', '-', '+']);
            let owned = shell_words::split(step)
                .unwrap_or_else(|_| step.split_whitespace().map(str::to_owned).collect());
            let step: Vec<&str> = owned.iter().map(String::as_str).collect();
            let here = folders.last().cloned().unwrap_or_default();
            match (&step[..], folders.last_mut()) {
                (["cd", to], Some(folder)) if !to.contains('$') => *folder = joined(&here, to),
                _ => self.step(
                    &step,
                    &here,
                    is_captured
                        || piece.ends_with('|')
                        || piece.contains(" >") && !piece.contains("/dev/null"),
                ),
            }
            is_captured = piece.ends_with("$(");
            if piece.ends_with('(') {
                folders.push(folders.last().cloned().unwrap_or_default());
            } else if piece.ends_with(')') && folders.len() > 1 {
                folders.pop();
            }
        }
        self.depth -= 1;
    }

    /// `is_examined`: something else looks at what this step prints.
    fn step(&mut self, step: &[&str], folder: &str, is_examined: bool) {
        let is_prefix = |word: &str| {
            matches(PREFIXES, word) || word.contains('=') || word.starts_with(|c: char| c.is_ascii_digit())
        };
        let Some(start) = step.iter().position(|word| !is_prefix(word)) else { return };
        let (program, arguments) = (step[start], &step[start + 1..]);
        match program {
            "make" | "gmake" => self.recipes(MAKEFILES, arguments, folder),
            "just" => self.recipes(JUSTFILES, arguments, folder),
            "npm" | "pnpm" | "yarn" | "bun" | "run-s" | "run-p" | "npm-run-all" | "turbo" => {
                self.package("package.json", arguments, folder)
            }
            "composer" => self.package("composer.json", arguments, folder),
            "deno" => {
                ["deno.json", "deno.jsonc"].iter().for_each(|name| self.package(name, arguments, folder))
            }
            "." | "source" => arguments.iter().take(1).for_each(|path| self.script(path, folder, |_| true)),
            _ => {}
        }
        let (path, has_arguments) = match arguments {
            ["-c", code, ..] if matches("sh bash", program) => return self.shell(code, folder),
            _ if matches(INTERPRETERS, file_name(program)) => {
                let mut operands = arguments.iter().filter(|word| !word.starts_with('-') && **word != "run");
                (operands.next().copied().unwrap_or(""), operands.next().is_some())
            }
            _ if program.contains('/') || start > 0 => (program, !arguments.is_empty()),
            _ => return,
        };
        let name = file_name(path).to_lowercase();
        let is_named = name.split(|c: char| !c.is_alphanumeric()).any(|word| matches(CHECKER_WORDS, word))
            || matches("gradlew mvnw", &name);
        let is_tool = path.split('/').rev().skip(1).any(|folder| matches(TOOL_FOLDERS, folder));
        let asserts = |text: &str| is_shell(path, text) && ASSERTIONS.iter().any(|sign| text.contains(sign));
        let is_program = matches("app.* main.* cli.* server.* install.*", &name);
        self.script(path, folder, |text| {
            is_named
                || !is_examined
                    && !is_program
                    && (is_tool && !has_arguments || asserts(text) && (is_tool || !has_arguments))
        });
    }

    fn script(&mut self, path: &str, folder: &str, is_checker: impl Fn(&str) -> bool) {
        if path.is_empty() || path.starts_with('/') || path.contains(['$', '\n']) {
            return;
        }
        let path = joined(folder, path);
        let Some(text) = self.text(&path).filter(|text| is_checker(text)) else { return };
        if self.reach.scripts.insert(path.clone()) && is_shell(&path, &text) {
            let up = "../".repeat(folder.split('/').filter(|part| !part.is_empty()).count());
            let own = format!("./{up}{}", joined(&path, ".."));
            self.shell(&text.replace("$(dirname \"$0\")", &own).replace("$(dirname $0)", &own), folder);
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
        let (inside, targets) = split_arguments(arguments, "-C --directory");
        let (named, _) = split_arguments(arguments, "-f --file --justfile");
        let folder = joined(folder, inside.unwrap_or(""));
        let paths: Vec<String> =
            named.unwrap_or(candidates).split(' ').map(|name| joined(&folder, name)).collect();
        let Some((found, text)) =
            paths.iter().enumerate().find_map(|(at, path)| Some((at, self.text(path)?)))
        else {
            return;
        };
        self.reach.shadows.extend(paths[..found].iter().map(|path| (path.clone(), paths[found].clone())));

        let main = Recipes::parse(&text);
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
                rule.lines.iter().for_each(|line| self.shell(&recipes.expanded(line), &folder));
                // Unless it is phony, a file of the target's name makes make skip it.
                let is_phony =
                    recipes.rules.get(".PHONY").is_some_and(|phony| phony.prerequisites.contains(&target));
                if candidates == MAKEFILES
                    && !is_phony
                    && !target.contains('.')
                    && matches(CHECKER_WORDS, &target)
                    && !rule.lines.iter().any(|line| line.contains(" -o ") || line.contains("$@"))
                {
                    self.reach.shadows.insert(joined(&folder, &target), format!("the target in {path}"));
                }
            }
        }
    }
}
