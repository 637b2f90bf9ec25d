//! Following a check command to the scripts and recipes that it runs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::Value;

use super::folder::Folder;
use super::paths::is_shell;
use super::recipes::{JUSTFILES, MAKEFILES, Recipes};
use super::role::{FileUse, is_checker_word};
use super::scripts::is_harmful;
use super::steps::{ScriptStep, joined, steps};
use super::taskfile::TASKFILES;
use super::{file_name, lenient_json, matches, node, sub_projects};
use crate::base::files;
use crate::base::text::words;

/// No real chain of scripts is longer, and a cycle ends here at the latest.
const MAX_DEPTH: usize = 12;
/// `python -m` looks for these modules in the project first, so a new file could take the place of one.
const PYTHON_CHECKERS: &[&str] = &["pytest", "unittest", "mypy", "ruff", "flake8"];
/// The flags before the name or the path of a workspace's member.
const SELECTING: &str = "--workspace -w workspace --filter -F --scope";
/// The words that run a script in every member, unless some are selected.
const ACROSS: &str =
    "--workspaces -ws --ws workspaces -r --recursive recursive turbo nx lerna --workspace-root";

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

/// The scripts, recipes and words that some commands lead to, directly or through each other.
#[derive(Default)]
pub struct Reach {
    /// Script files that do the checking, as opposed to programs that are checked.
    pub scripts: BTreeSet<String>,
    /// The names of the scripts that are used, by the path of their manifest.
    pub manifests: BTreeMap<String, BTreeSet<String>>,
    /// The targets used from each Makefile or justfile.
    pub recipes: BTreeMap<String, BTreeSet<String>>,
    /// Files that would take the place of something that a check uses if they were created, each with what it would
    /// hide.
    pub shadows: BTreeMap<String, String>,
    /// Every word of every command that was reached.
    pub words: BTreeSet<String>,
    /// The code of each manifest script and recipe that the commands run, other than through a script file.
    pub bodies: Vec<String>,
}

struct ScriptTracer<'a> {
    reach: Reach,
    project: &'a Path,
    read: &'a dyn Fn(&str) -> Option<String>,
    texts: BTreeMap<String, Option<String>>,
    depth: usize,
    is_in_script: bool,
}

impl Reach {
    /// `read` gives the text of a file by its path from `project`, where a workspace's members are looked for.
    pub fn of(commands: &[String], project: &Path, read: &dyn Fn(&str) -> Option<String>) -> Self {
        let (reach, texts) = Default::default();
        let mut tracer = ScriptTracer { reach, project, read, texts, depth: 0, is_in_script: false };
        commands.iter().for_each(|command| tracer.shell(command, ""));
        for module in PYTHON_CHECKERS.iter().filter(|module| tracer.reach.words.contains(**module)) {
            let paths = [format!("{module}.py"), format!("{module}/__main__.py")];
            tracer.reach.shadows.extend(paths.map(|path| (path, format!("Python's {module}"))));
        }
        tracer.reach
    }
}

/// The table of scripts in a `package.json`, `composer.json` or `deno.json`.
pub fn script_table(text: &str) -> Value {
    let mut manifest = lenient_json(text);
    let key = if manifest.get("tasks").is_some() { "tasks" } else { "scripts" };
    manifest.get_mut(key).map(Value::take).unwrap_or_default()
}

/// What follows each of these flags, as in `--flag value`, `--flag=value` and `-Fvalue`.
fn values<'a>(flags: &str, words: &[&'a str]) -> Vec<&'a str> {
    let value = |(at, word): (usize, &&'a str)| match word.split_once('=') {
        _ if matches(flags, word) => words.get(at + 1).copied(),
        Some((flag, value)) => matches(flags, flag).then_some(value),
        None => word.split_at_checked(2).filter(|(flag, _)| matches(flags, flag)).map(|(_, value)| value),
    };
    words.iter().enumerate().filter_map(value).collect()
}

/// The folder that these flags lead to.
fn entered(folder: &str, flags: &str, words: &[&str]) -> String {
    values(flags, words).into_iter().fold(folder.to_owned(), |from, to| joined(&from, to))
}

/// The folder and those above it, in which every runner but make looks for its file.
fn upwards(folder: &str) -> impl Iterator<Item = &str> {
    Path::new(folder).ancestors().filter_map(Path::to_str)
}

/// A recipe's line as shell code, without the signs that only make and just read.
fn subshell(line: &str) -> String {
    format!("( {}\n)\n", line.trim_start_matches(['@', '-', '+', ' ', '\t']).replace("$$", "$"))
}

impl ScriptTracer<'_> {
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

    fn body(&mut self, code: &str, folder: &str) {
        if !self.is_in_script {
            self.reach.bodies.push(code.to_owned());
        }
        self.shell(code, folder);
    }

    fn step(&mut self, step: &ScriptStep) {
        let arguments: Vec<&str> = step.arguments.iter().map(String::as_str).collect();
        let arguments = &arguments[..];
        let folder = step.folder.as_str();
        match (file_name(&step.program), arguments) {
            ("make" | "gmake", _) => self.recipes(MAKEFILES, arguments, folder),
            ("just", _) => self.recipes(JUSTFILES, arguments, folder),
            ("task" | "go-task", _) => self.recipes(TASKFILES, arguments, folder),
            (
                manager @ ("npm" | "pnpm" | "yarn" | "bun" | "run-s" | "run-p" | "npm-run-all" | "turbo"
                | "nx" | "lerna"),
                _,
            ) => {
                let folder = entered(folder, "--prefix --cwd --dir -C", arguments);
                for package in self.packages(&folder, &[&[manager], arguments].concat()) {
                    self.scripts(&joined(&package, "package.json"), arguments, manager == "nx");
                }
            }
            ("composer", _) => {
                let folder = entered(folder, "-d --working-dir", arguments);
                self.scripts(&joined(&folder, "composer.json"), arguments, false)
            }
            ("deno", _) => {
                let folder = entered(folder, "--cwd", arguments);
                let names = values("-c --config", arguments).pop().unwrap_or("deno.json deno.jsonc");
                let found = self.first(upwards(&folder), names);
                if let Some(path) = found {
                    self.scripts(&path, arguments, false);
                }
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
        if let Some(call) = FileUse::of(step) {
            self.script(&call, folder);
        }
    }

    fn script(&mut self, call: &FileUse, folder: &str) {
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

    /// The first file that is in one of the folders and has one of the names.
    fn first<'f>(&mut self, folders: impl Iterator<Item = &'f str>, names: &str) -> Option<String> {
        let mut paths = folders.flat_map(|folder| names.split(' ').map(|name| joined(folder, name)));
        paths.find(|path| self.text(path).is_some())
    }

    /// The folders of the packages in which a package manager's command runs a script.
    fn packages(&mut self, folder: &str, words: &[&str]) -> Vec<String> {
        let own = self.first(upwards(folder), "package.json").map(|path| joined(&path, ".."));
        let selectors = values(SELECTING, words);
        if selectors.is_empty() && !words.iter().any(|word| matches(ACROSS, word)) {
            return vec![own.unwrap_or_else(|| folder.to_owned())];
        }
        let root = Folder::open(self.project);
        let mut members: Vec<Folder> =
            upwards(folder).flat_map(|it| node::members(&root.child(it))).collect();
        if members.is_empty() {
            members = sub_projects(&root.child(folder));
        }
        members.extend(
            selectors.iter().map(|it| root.child(&joined(folder, it))).filter(|it| it.has("package.json")),
        );
        let selects = |selector: &str, member: &Folder| {
            let (selector, manifest) = (joined("", selector), member.json("package.json"));
            let name = manifest["name"].as_str().unwrap_or_default();
            matches(&selector, name) || file_name(name) == selector || member.path.ends_with(&selector)
        };
        // A selector that is not understood, such as `web...`, may choose any member, or the root.
        let is_understood = |selector: &&str| members.iter().any(|member| selects(selector, member));
        let is_narrowed = !selectors.is_empty() && selectors.iter().all(is_understood);
        members.retain(|member| !is_narrowed || selectors.iter().any(|selector| selects(selector, member)));
        let above = upwards(folder).filter(|_| !is_narrowed || words.contains(&"--include-workspace-root"));
        above.map(str::to_owned).chain(members.into_iter().map(|member| member.relative)).collect()
    }

    /// Follows the manifest's scripts that the arguments name, with their hooks.
    fn scripts(&mut self, manifest: &str, arguments: &[&str], is_nx: bool) {
        let table = self.text(manifest).map(|text| script_table(&text)).unwrap_or_default();
        // Nx writes `member:script`, and Turbo `member#script`.
        let bare =
            arguments.iter().filter_map(|word| Some(word.split_once(if is_nx { ':' } else { '#' })?.1));
        for name in arguments.iter().copied().chain(bare).map(|name| if name == "t" { "test" } else { name })
        {
            for name in [format!("pre{name}"), name.to_owned(), format!("post{name}")] {
                if self.reach.manifests.entry(manifest.to_owned()).or_default().insert(name.clone()) {
                    self.body(table[&name].as_str().unwrap_or(""), &joined(manifest, ".."));
                }
            }
        }
    }

    fn recipes(&mut self, candidates: &str, arguments: &[&str], folder: &str) {
        const FOLDER_FLAGS: &str = "-C --directory -d --dir";
        const FILE_FLAGS: &str = "-f --file --makefile --justfile -t --taskfile";
        let folder = entered(folder, FOLDER_FLAGS, arguments);
        let names = values(FILE_FLAGS, arguments).pop().unwrap_or(candidates);
        let is_make = candidates == MAKEFILES;
        let Some(file) = self.first(upwards(&folder).take(if is_make { 1 } else { MAX_DEPTH }), names) else {
            return;
        };
        let (text, home) = (self.text(&file).unwrap_or_default(), joined(&file, ".."));
        // make runs recipes in the current folder, whereas just and Task run them in their file's folder.
        let folder = if is_make { folder } else { home.clone() };
        let preferred = names.split(' ').take_while(|name| file_name(name) != file_name(&file));
        self.reach.shadows.extend(preferred.map(|name| (joined(&home, name), file.clone())));
        let flags_values = [values(FOLDER_FLAGS, arguments), values(FILE_FLAGS, arguments)].concat();
        let targets = arguments
            .iter()
            .filter(|it| !it.starts_with('-') && !it.contains('=') && !flags_values.contains(it));

        let main = super::taskfile::recipes_in(&file, &text);
        if main.rules.is_empty() {
            self.reach.scripts.insert(file.clone());
        }
        let mut pending: Vec<String> = targets.map(|target| (*target).to_owned()).collect();
        if pending.is_empty() {
            // The empty name records that the default target is used.
            pending.extend([String::new(), main.first.clone().unwrap_or_default()]);
        }
        let included = main.includes.iter().map(|name| joined(&folder, name));
        let mut files: Vec<_> =
            included.filter_map(|path| Some((Recipes::parse(&self.text(&path)?), path))).collect();
        files.push((main, file.clone()));
        while let Some(target) = pending.pop() {
            for (recipes, path) in &files {
                let is_new = self.reach.recipes.entry(path.clone()).or_default().insert(target.clone());
                let Some(rule) = recipes.rules.get(&target).filter(|_| is_new) else { continue };
                pending.extend(rule.prerequisites.iter().cloned());
                // Each line has a shell of its own.
                let code: String = rule.lines.iter().map(|line| subshell(&recipes.expanded(line))).collect();
                self.body(&code, &folder);
                // Unless it is phony, a file of the target's name makes make skip it.
                let is_phony =
                    recipes.rules.get(".PHONY").is_some_and(|phony| phony.prerequisites.contains(&target));
                if is_make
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

/// Whether the command, run in `project`, starts a script that never ends, or acts on something outside the project.
pub fn reaches_harm(project: &Path, command: &str) -> bool {
    let read = |path: &str| files::read_text(&project.join(path)).ok();
    Reach::of(&[command.to_owned()], project, &read).bodies.iter().any(|body| is_harmful(body))
}
