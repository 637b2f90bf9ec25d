//! Choosing among a project's own scripts: in a manifest, a Makefile or a justfile.

use std::collections::BTreeMap;

use serde_json::Value;

use super::folder::{Folder, matches};
use super::recipes::{JUSTFILES, MAKEFILES, Recipes, Rule};
use crate::verify::gate::{Gate, Gates};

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
const PRINTERS: &str = "echo @echo printf @printf";
/// Package templates fill scripts with these, where a recipe has them only by its author's choice.
const PLACEHOLDERS: &str = "true exit :";
/// How many levels of scripts calling scripts are looked through.
const DEPTH: usize = 3;

/// What each script runs, by name.
pub struct Scripts {
    bodies: BTreeMap<String, String>,
    /// Programs that do not count as checking something.
    idle: &'static str,
}

impl Scripts {
    /// From a JSON object whose values are a command, a list of them, or `{"command": ...}`.
    pub fn from_json(object: &Value) -> Self {
        let text = |value: &Value| match value.get("command").unwrap_or(value) {
            Value::Array(steps) => steps.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" && "),
            other => other.as_str().unwrap_or_default().to_owned(),
        };
        let bodies =
            object.as_object().into_iter().flatten().map(|(name, value)| (name.clone(), text(value)));
        Self { bodies: bodies.collect(), idle: PLACEHOLDERS }
    }

    fn from_rules(rules: impl Iterator<Item = (String, Rule)>) -> Self {
        let script = |needs: &[String], lines: &[String]| {
            needs
                .iter()
                .map(|name| format!("make {name}"))
                .chain(lines.iter().cloned())
                .collect::<Vec<_>>()
                .join("\n")
        };
        let bodies = rules.map(|(name, rule)| (name, script(&rule.prerequisites, &rule.lines)));
        Self { bodies: bodies.collect(), idle: "" }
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
            .find(|name| self.is_usable(name, gate))
            .or_else(|| (is_type_check() && self.is_usable("check", gate)).then_some("check"))
    }

    fn is_usable(&self, name: &str, gate: Gate) -> bool {
        let steps = self.steps(name);
        let has = |patterns: &str| steps.iter().flatten().any(|word| matches(patterns, word));
        let has_pair = |first: &str, second: &str| {
            steps.iter().any(|step| {
                step.iter().skip_while(|word| !matches(first, word)).skip(1).any(|word| matches(second, word))
            })
        };
        let watches = has(WATCHERS) && !has("false")
            || has_pair("tsc vue-tsc mocha vitest rollup webpack gofmt prettier", "-w")
            || has_pair("cypress", "open")
            || (has_pair("ng", "test") || has_pair("karma", "start"))
                && !has("--watch=false --no-watch --single-run");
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
        !steps.iter().all(is_idle) && !watches && !writes && !has(DOWNLOADERS) && !has_pair("npx", "-y --yes")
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
                    matches("npm pnpm yarn bun make just run-s run-p npm-run-all", program)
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

    /// Each gate that has a script, run as `RUNNER NAME`.
    pub fn gates(&self, runner: &str) -> Gates {
        Gate::ALL
            .into_iter()
            .filter_map(|gate| Some((gate, format!("{runner} {}", self.pick(gate)?))))
            .collect()
    }
}

pub fn make(folder: &Folder) -> Gates {
    Scripts::from_rules(Recipes::parse(&folder.read(MAKEFILES)).rules.into_iter()).gates("make")
}

pub fn just(folder: &Folder) -> Gates {
    let rules = Recipes::parse(&folder.read(JUSTFILES)).rules.into_iter();
    Scripts::from_rules(rules.filter(|(_, rule)| !rule.needs_arguments)).gates("just")
}

pub fn composer(folder: &Folder) -> Gates {
    Scripts::from_json(&folder.json("composer.json")["scripts"]).gates("composer run-script")
}

pub fn deno(folder: &Folder) -> Gates {
    Scripts::from_json(&folder.json("deno.json deno.jsonc")["tasks"]).gates("deno task")
}
