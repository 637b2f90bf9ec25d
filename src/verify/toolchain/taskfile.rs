//! The tasks of a Taskfile, in the form of a Makefile's rules.

use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::{Yaml, YamlLoader};

use super::recipes::{Recipes, Rule};

/// In the order that Task looks for them.
pub const TASKFILES: &str = "Taskfile.yml taskfile.yml Taskfile.yaml taskfile.yaml Taskfile.dist.yml \
    taskfile.dist.yml Taskfile.dist.yaml taskfile.dist.yaml";

/// The keys of a task that are read apart, or that don't bear on whether it fails.
const NO_SETTINGS: &[&str] = &["cmds", "cmd", "deps", "desc", "summary", "aliases", "silent", "label"];
/// The loader copies what an alias names, so a few nested ones could fill the memory.
const MOST_ALIASES: usize = 20;
const LARGEST: usize = 200_000;
const DEEPEST: usize = 50;

/// A file that is not YAML has no tasks.
pub fn parse(text: &str) -> Recipes {
    let mut recipes = Recipes { first: Some("default".to_owned()), ..Recipes::default() };
    let document = (text.len() <= LARGEST && is_modest(text))
        .then(|| YamlLoader::load_from_str(text).ok()?.into_iter().next());
    let Some(file) = document.flatten() else { return recipes };
    for (name, value) in members(&file["vars"]).chain(members(&file["env"])) {
        recipes.variables.insert(name.to_owned(), vec![format!("{name} = {}", shown(value))]);
    }
    recipes.rules.extend(members(&file["tasks"]).map(|(name, task)| (name.to_owned(), rule(task))));
    recipes
}

fn is_modest(text: &str) -> bool {
    let mut parser = Parser::new_from_str(text);
    let mut aliases = 0;
    let mut depth = 0;
    while let Ok((event, _)) = parser.next_token() {
        match event {
            Event::Alias(_) => aliases += 1,
            Event::MappingStart(..) | Event::SequenceStart(..) => depth += 1,
            Event::MappingEnd | Event::SequenceEnd => depth -= 1,
            Event::StreamEnd => return true,
            _ => {}
        }
        if aliases > MOST_ALIASES || depth > DEEPEST {
            break;
        }
    }
    false
}

fn rule(task: &Yaml) -> Rule {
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
    Rule {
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
