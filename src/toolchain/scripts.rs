//! Choosing among a project's own scripts: in a manifest, a Makefile or a justfile.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::Value;

use super::folder::{Folder, matches};
use super::gate::{Gate, Gates};
use super::recipes::{JUSTFILES, MAKEFILES, Recipe, Recipes};
use super::{spelling, taskfile};
use crate::base::shell;

/// The names that each gate's script goes by, best first.
const NAMES: &[(Gate, &str)] = &[
    (
        Gate::Typecheck,
        "typecheck type-check type_check check-types check:types types:check type:check test:types",
    ),
    (Gate::Typecheck, "lint:types ts:check check:ts tsc mypy pyright phpstan analyse"),
    (Gate::Test, "test test:ci test:run test:unit test-unit unit-test tests"),
    (Gate::Lint, "lint lint:check lint-check lint:ci check:lint eslint clippy"),
    (Gate::Build, "build compile"),
    (
        Gate::Format,
        "format:check fmt:check format-check fmt-check check-format check:format check-fmt prettier:check",
    ),
    (Gate::Format, "format fmt prettier"),
];
const TYPE_CHECKERS: &str = "tsc vue-tsc tsgo svelte-check mypy pyright";
const WATCHERS: &str = "--watch --watchAll --watch=true --watchAll=true watch nodemon watchexec cargo-watch \
    ptw entr --ui --looponfail";
const DOWNLOADERS: &str = "dlx uvx *@latest";
const WRITERS: &str =
    "--fix --write --apply --autocorrect --auto-correct --updateSnapshot --update-snapshots";
const READ_ONLY: &str = "--check* -check -c -l --list-different --dry-run --diff --verify-no-changes --test \
    --set-exit-if-changed";
/// Words of a script that acts on the world beyond the project.
const HARMFUL: &str = "publish deploy kubectl ssh scp dropdb db:drop db:reset --force-reset --push gh-pages";
const HARMFUL_PAIRS: &[[&str; 2]] = &[
    ["git docker", "push"],
    ["terraform", "apply destroy"],
    ["migrate", "reset"],
    ["DROP drop", "DATABASE database"],
];
const PRINTERS: &str = "echo @echo printf @printf";
/// Package templates fill unused scripts with these commands. A recipe has them only by its author's choice, so there
/// they count as checks.
const PLACEHOLDERS: &str = "true exit :";
/// How many levels of scripts calling scripts are looked through.
const DEPTH: usize = 3;

/// What each script runs, by name.
pub struct Scripts {
    bodies: BTreeMap<String, String>,
    /// Programs that do not count as checking something.
    idle: &'static str,
    /// What stands before a script's name in the command that runs it.
    runner: &'static str,
}

impl Scripts {
    /// Reads scripts from a JSON object whose values are a command, a list of them, or `{"command": ...}`.
    fn from_json(runner: &'static str, object: &Value) -> Self {
        let text = |value: &Value| match value.get("command").unwrap_or(value) {
            Value::Array(steps) => steps.iter().filter_map(Value::as_str).join(" && "),
            other => other.as_str().unwrap_or_default().to_owned(),
        };
        let bodies =
            object.as_object().into_iter().flatten().map(|(name, value)| (name.clone(), text(value)));
        Self { bodies: bodies.collect(), idle: PLACEHOLDERS, runner }
    }

    fn from_rules(runner: &'static str, rules: impl Iterator<Item = (String, Recipe)>) -> Self {
        let script = |needs: &[String], lines: &[String]| {
            needs.iter().map(|name| format!("{runner} {name}")).chain(lines.iter().cloned()).join("\n")
        };
        let bodies = rules.map(|(name, rule)| (name, script(&rule.prerequisites, &rule.lines)));
        Self { bodies: bodies.collect(), idle: "", runner }
    }

    pub fn body(&self, name: &str) -> &str {
        self.bodies.get(name).map_or("", String::as_str)
    }

    /// The script that is this gate, if there is one that ends, writes nothing and checks something.
    pub fn pick(&self, gate: Gate) -> Option<&'static str> {
        let mut names = NAMES.iter().filter(|(of, _)| *of == gate).flat_map(|(_, names)| names.split(' '));
        let is_type_check = || {
            gate == Gate::Typecheck
                && self.body("check").split_whitespace().any(|word| matches(TYPE_CHECKERS, word))
        };
        names
            .find(|name| self.bodies.contains_key(*name) && self.is_usable(name, gate))
            .or_else(|| (is_type_check() && self.is_usable("check", gate)).then_some("check"))
    }

    fn is_usable(&self, name: &str, gate: Gate) -> bool {
        let steps = self.steps(name);
        let has = |patterns| has(&steps, patterns);
        let has_pair = |first, second| has_pair(&steps, first, second);
        let formats = gate == Gate::Format && !name.contains("check")
            || has_pair("cargo ruff go deno", "fmt format")
            || has("black");
        let writes = has(WRITERS) || formats && !has(READ_ONLY);
        let is_idle = |step: &Vec<&str>| {
            step.first().is_none_or(|program| {
                matches(self.idle, program)
                    || matches(PRINTERS, program) && !step.iter().any(|word| word.starts_with('>'))
            })
        };
        !steps.iter().all(is_idle)
            && !watches(&steps)
            && !writes
            && !has(DOWNLOADERS)
            && !has_pair("npx", "-y --yes")
    }

    /// The words of each command that the script runs, itself or through other scripts.
    fn steps(&self, name: &str) -> Vec<Vec<&str>> {
        let mut steps = Vec::new();
        let mut seen = vec![name];
        let mut level = vec![self.body(name)];
        for _ in 0..DEPTH {
            let found = level.drain(..).flat_map(|body| body.split(['&', ';', '|', '\n']));
            let found: Vec<Vec<&str>> = found.map(|step| step.split_whitespace().collect()).collect();
            for step in &found {
                let calls = step.first().is_some_and(|program| {
                    matches("npm pnpm yarn bun make just task run-s run-p npm-run-all", program)
                });
                for word in step.iter().skip(1).filter(|word| calls && self.bodies.contains_key(**word)) {
                    if !seen.contains(word) {
                        seen.push(word);
                        level.push(self.body(word));
                    }
                }
            }
            steps.extend(found);
        }
        steps
    }

    /// Whether a script starts this program, itself or through another.
    pub fn runs(&self, name: &str, program: &str) -> bool {
        has(&self.steps(name), program)
    }

    /// Each gate that has a script.
    pub fn gates(&self) -> Gates {
        Gate::ALL.into_iter().filter_map(|gate| Some((gate, self.command(self.pick(gate)?)))).collect()
    }

    fn command(&self, name: &str) -> String {
        format!("{} {name}", self.runner)
    }

    /// The gates' scripts that do nothing but run one command, each with that command.
    pub fn aliases(&self) -> impl Iterator<Item = (String, String)> {
        let is_alias = |name: &&str| {
            let has_hook =
                ["pre", "post"].iter().any(|hook| self.bodies.contains_key(&format!("{hook}{name}")));
            !has_hook && !self.body(name).contains(['&', ';', '|', '$', '\n'])
        };
        let names = Gate::ALL.into_iter().filter_map(|gate| self.pick(gate)).filter(is_alias);
        names.map(|name| {
            (spelling::plain(&self.command(name)), spelling::plain(self.body(name).trim_start_matches('@')))
        })
    }

    /// The lines of the script that this command runs, if it runs one.
    pub fn lines_behind(&self, command: &str) -> Vec<&str> {
        let command = spelling::plain(command);
        let script = self.bodies.iter().find(|(name, _)| spelling::plain(&self.command(name)) == command);
        script
            .into_iter()
            .flat_map(|(_, body)| body.lines())
            .map(|line| line.trim_start_matches('@'))
            .collect()
    }
}

fn has(steps: &[Vec<&str>], patterns: &str) -> bool {
    steps.iter().flatten().any(|word| matches(patterns, word))
}

fn has_pair(steps: &[Vec<&str>], first: &str, second: &str) -> bool {
    let follows = |step: &Vec<&str>| {
        step.iter().skip_while(|word| !matches(first, word)).skip(1).any(|word| matches(second, word))
    };
    steps.iter().any(follows)
}

fn watches(steps: &[Vec<&str>]) -> bool {
    has(steps, WATCHERS) && !has(steps, "false")
        || has_pair(steps, "tsc vue-tsc mocha vitest rollup webpack gofmt prettier", "-w")
        || has_pair(steps, "cypress", "open")
        || (has_pair(steps, "ng", "test") || has_pair(steps, "karma", "start"))
            && !has(steps, "--watch=false --no-watch --single-run")
}

/// Whether the script acts on something outside the project.
pub fn acts_outside(scripts: &Scripts, name: &str) -> bool {
    leaves_project(&scripts.steps(name))
}

fn leaves_project(steps: &[Vec<&str>]) -> bool {
    has(steps, HARMFUL) || HARMFUL_PAIRS.iter().any(|[first, second]| has_pair(steps, first, second))
}

pub(super) fn is_harmful(body: &str) -> bool {
    let commands = shell::commands(body);
    let mut steps: Vec<Vec<&str>> =
        commands.iter().map(|it| it.words.iter().flat_map(|word| word.split(' ')).collect()).collect();
    steps.retain(|step| {
        step.first().is_some_and(|word| !matches(PRINTERS, word)) && !step.contains(&"--dry-run")
    });
    let writes = has_pair(&steps, "gofmt prettier", "-w");
    (watches(&steps) && !writes) || leaves_project(&steps)
}

pub fn all(folder: &Folder) -> [Scripts; 6] {
    [package, deno, composer, make, just, task].map(|read| read(folder))
}

pub fn package(folder: &Folder) -> Scripts {
    Scripts::from_json("npm run", &folder.json("package.json")["scripts"])
}

pub fn make(folder: &Folder) -> Scripts {
    Scripts::from_rules("make", Recipes::parse(&folder.read(MAKEFILES)).rules.into_iter())
}

pub fn just(folder: &Folder) -> Scripts {
    let rules = Recipes::parse(&folder.read(JUSTFILES)).rules.into_iter();
    Scripts::from_rules("just", rules.filter(|(_, rule)| !rule.needs_arguments))
}

pub fn task(folder: &Folder) -> Scripts {
    let rules = taskfile::parse(&folder.read(taskfile::TASKFILES)).rules.into_iter();
    Scripts::from_rules("task", rules.filter(|(_, rule)| !rule.needs_arguments))
}

pub fn composer(folder: &Folder) -> Scripts {
    Scripts::from_json("composer run-script", &folder.json("composer.json")["scripts"])
}

pub fn deno(folder: &Folder) -> Scripts {
    Scripts::from_json("deno task", &folder.json("deno.json deno.jsonc")["tasks"])
}
