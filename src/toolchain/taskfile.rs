//! The tasks of a Taskfile, in the form of a Makefile's rules.

use yaml_rust2::Yaml;

use super::recipes::{Recipe, Recipes};
use crate::base::yaml;

/// The file names are in the order in which Task looks for them.
pub const TASKFILES: &str = "Taskfile.yml taskfile.yml Taskfile.yaml taskfile.yaml Taskfile.dist.yml \
    taskfile.dist.yml Taskfile.dist.yaml taskfile.dist.yaml";

/// These keys of a task are not settings: they are read separately, or have no effect on whether it fails.
const NO_SETTINGS: &[&str] = &["cmds", "cmd", "deps", "desc", "summary", "aliases", "silent", "label"];

/// The recipes of a Taskfile, or else of a Makefile or justfile.
pub fn recipes_in(path: &str, text: &str) -> Recipes {
    if path.ends_with(".yml") || path.ends_with(".yaml") { parse(text) } else { Recipes::parse(text) }
}

/// Reads a Taskfile. One that is not YAML, or is too large or complex to load safely, has no tasks.
pub(super) fn parse(text: &str) -> Recipes {
    let mut recipes = Recipes { first: Some("default".to_owned()), ..Recipes::default() };
    let file = yaml::parse(text);
    for (name, value) in members(&file["vars"]).chain(members(&file["env"])) {
        recipes.variables.insert(name.to_owned(), vec![format!("{name} = {}", shown(value))]);
    }
    recipes.rules.extend(members(&file["tasks"]).map(|(name, task)| (name.to_owned(), rule(task))));
    recipes
}

fn rule(task: &Yaml) -> Recipe {
    let commands =
        if task.is_hash() { [items(&task["cmds"]), items(&task["cmd"])].concat() } else { items(task) };
    let called = |item: &Yaml| item["task"].as_str().map(str::to_owned);
    let deps =
        items(&task["deps"]).into_iter().filter_map(|dep| called(dep).or(dep.as_str().map(str::to_owned)));
    // A setting such as `ignore_error` or `status` changes what every step means, so each step carries them.
    let with_settings = |command: &Yaml| {
        let settings = members(task).chain(members(command)).filter(|(key, _)| !NO_SETTINGS.contains(key));
        let settings: String = settings.map(|(key, value)| format!(" # {key}: {}", shown(value))).collect();
        format!("{}{settings}", command.as_str().or(command["cmd"].as_str()).unwrap_or_default().trim())
    };
    Recipe {
        prerequisites: deps.chain(commands.iter().copied().filter_map(called)).collect(),
        lines: commands.into_iter().map(with_settings).collect(),
        needs_arguments: !task["requires"].is_badvalue(),
    }
}

fn members(value: &Yaml) -> impl Iterator<Item = (&str, &Yaml)> {
    value.as_hash().into_iter().flatten().filter_map(|(key, value)| Some((key.as_str()?, value)))
}

fn items(value: &Yaml) -> Vec<&Yaml> {
    match value {
        Yaml::Array(items) => items.iter().collect(),
        Yaml::BadValue | Yaml::Null => Vec::new(),
        one => vec![one],
    }
}

fn shown(value: &Yaml) -> String {
    value.as_str().map_or_else(|| format!("{value:?}"), str::to_owned)
}
