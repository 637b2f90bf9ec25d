//! What a project's own gates leave out: its other languages, and the projects in its folders.

use std::collections::BTreeSet;

use super::defaults::TOOLCHAINS;
use super::folder::{Folder, matches};
use super::gate::Gates;
use super::tooling::Part;
use super::{gates_in, has_manifest, node, python, scripts, spelling};

/// A manifest under one of these folders is test data, or belongs to somebody else's project.
const NO_PROJECTS: &str = "node_modules vendor third_party target dist build out venv test tests fixtures \
    __fixtures__ testdata template templates tmp archive .*";
/// Manifests whose tool covers the folders below it that have one too.
const WITH_MODULES: &[&str] =
    &["pom.xml", "settings.gradle* build.gradle*", "*.sln *.slnx *.csproj *.fsproj", "mix.exs"];
const MOST_FOLDERS: usize = 500;

/// The gates of each language in the folder, with the extensions of its files.
fn languages(folder: &Folder) -> Vec<(&'static str, Gates)> {
    let own = [
        (node::EXTENSIONS, node::scripts(folder)),
        (node::EXTENSIONS, scripts::deno(folder).gates()),
        ("php", scripts::composer(folder).gates()),
    ];
    let present = TOOLCHAINS.iter().filter(|toolchain| folder.has(toolchain.manifests));
    let standard = present.map(|toolchain| (toolchain.extensions, toolchain.gates(folder)));
    let tools = [(node::EXTENSIONS, node::tools(folder)), ("py pyi", python::gates(folder))];
    let mut languages: Vec<(&str, Gates)> = Vec::new();
    for (extensions, gates) in own.into_iter().chain(standard).chain(tools) {
        match languages.iter_mut().find(|(known, _)| *known == extensions) {
            Some((_, known)) => {
                for (gate, command) in gates {
                    known.entry(gate).or_insert(command);
                }
            }
            None => languages.push((extensions, gates)),
        }
    }
    languages
}

/// The languages that the folder's `gates` do not check.
pub fn other_languages(folder: &Folder, gates: &Gates) -> Vec<Part> {
    let package = scripts::package(folder);
    let mut parts = Vec::new();
    for (extensions, mut others) in languages(folder) {
        others.retain(|gate, other| {
            let Some(first) = gates.get(gate) else { return false };
            let first = spelling::plain(first);
            let tool = spelling::plain(other);
            let tool = tool.split(' ').next().unwrap_or_default();
            let is_run_by_script = first.strip_prefix("run ").is_some_and(|name| package.runs(name, tool));
            // A target of make or just is written for the whole project, so it covers every language.
            first != spelling::plain(other) && !matches("make* just*", &first) && !is_run_by_script
        });
        others.values_mut().for_each(|command| *command = folder.entered(command));
        if !others.is_empty() {
            parts.push(Part {
                folder: folder.relative.clone(),
                extensions: extensions.to_owned(),
                gates: others,
            });
        }
    }
    parts
}

/// The folders above these paths that hold a project.
pub fn around(root: &Folder, paths: &[String]) -> Vec<Folder> {
    let above = paths.iter().flat_map(|path| path.match_indices('/').map(|(end, _)| &path[..end]));
    let folders: BTreeSet<&str> =
        above.filter(|folder| !folder.split('/').any(|name| matches(NO_PROJECTS, name))).collect();
    folders.into_iter().take(MOST_FOLDERS).map(|folder| root.child(folder)).filter(has_manifest).collect()
}

/// The gates of a project in a folder, less those that the root's `gates` run already.
pub fn nested(root: &Folder, gates: &Gates, folder: &Folder) -> Vec<Part> {
    let is_crate = folder.has("Cargo.toml") && !folder.read("Cargo.toml").contains("[workspace");
    let is_module = WITH_MODULES.iter().any(|manifests| root.has(manifests) && folder.has(manifests))
        || (is_crate && root.read("Cargo.toml").contains("[workspace"));
    if is_module {
        return Vec::new();
    }
    let mut own = gates_in(folder);
    let mut parts = other_languages(folder, &own);
    own.values_mut().for_each(|command| *command = folder.entered(command));
    own.retain(|gate, command| {
        gates.get(gate).is_none_or(|roots| !roots.contains(&*command) && !node::reaches(root, roots, folder))
    });
    if !own.is_empty() {
        parts.insert(0, Part { folder: folder.relative.clone(), extensions: String::new(), gates: own });
    }
    parts
}
